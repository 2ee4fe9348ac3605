"""A transcript and its verdict as plain text."""

from collections.abc import Iterable, Iterator

from personagate.common.text import to_text
from personagate.records.events import Attachment, Button, Card, Event, Message, Reasoning, ToolCall
from personagate.records.label import Label
from personagate.records.result import Result
from personagate.records.transcript import Transcript, Turn
from personagate.records.verdict import Evidence, Verdict, Vote
from personagate.report.terminal import indent_text
from personagate.report.wording import format_ending, format_judge_status


def format_transcript(transcript: Transcript, verdict: Verdict | None = None) -> str:
    """Return every turn of `transcript`, with each finding of `verdict` under the turn that it cites."""
    status = verdict.status.upper() if verdict else "not scored"
    if transcript.retried:
        status = "not counted"
    lines = [f"{transcript.scenario}, attempt {transcript.attempt}: {status}"]
    if verdict and verdict.reason:
        lines.append(indent_text("  ", verdict.reason))
    findings = list(_iter_findings(verdict)) if verdict else []
    if transcript.history:
        lines += ["", "Earlier messages, supplied by the scenario and not scored"]
        for exchange in transcript.history:
            lines += [_format_line(role, text) for role, text in exchange.model_dump().items() if text]
    for turn in transcript.turns:
        lines += [
            "",
            *_format_turn(turn),
            *(_format_line("!!", text) for number, text in findings if number == turn.number),
        ]
    lines += ["", indent_text("", format_ending(transcript), 2)]
    lines += [indent_text(f"Backend check {name}: ", to_text(value), 2) for name, value in transcript.effects.items()]
    turn_numbers = {turn.number for turn in transcript.turns}
    lines += [indent_text("  !! ", text) for number, text in findings if number not in turn_numbers]
    lines += [indent_text("", _format_vote(vote), 2) for vote in (verdict.votes if verdict else [])]
    if verdict and verdict.judge_skipped:
        lines.append("The judge was not asked, because a check had already failed this attempt.")
    return "\n".join(lines)


def format_reviewed_transcript(
    transcript: Transcript, verdict: Verdict | None, labels: Iterable[Label], result: Result | None
) -> str:
    """Return `transcript` with the status that `result` counted, the judge's validation status and `labels`."""
    attempts = (attempt for scenario in (result.scenarios if result else ()) for attempt in scenario.attempts)
    labelled = next((attempt for attempt in attempts if attempt.transcript == transcript.key and attempt.person), None)
    if verdict and labelled:
        verdict = verdict.model_copy(update={"status": labelled.status, "reason": labelled.reason})
    lines = [format_transcript(transcript, verdict)]
    if verdict and verdict.votes:
        lines.append(f"Judge: {format_judge_status(result) if result else 'unvalidated.'}")
    for label in labels:
        source = "Imported label" if label.queue == "imported" else f"Label by {label.reviewer}"
        if label.final:
            source = f"Final decision by {label.reviewer}"
        lines.append(indent_text("", f"{source}: {label.status}. {label.note}".strip(), 2))
    return "\n".join([*lines, f"Transcript key: {transcript.key}"])


def _format_line(role: str, text: str) -> str:
    return indent_text(f"  {role:6} ", text)


def _format_turn(turn: Turn) -> list[str]:
    lines = [f"Turn {turn.number}" + (" (new session)" if turn.new_session else "")]
    if turn.user is not None:
        lines.append(_format_line("click" if turn.clicked else "user", turn.user))
    lines += [_format_line("user", f"(attached {attachment.name})") for attachment in turn.attachments]
    return [*lines, *(map(_format_event, turn.events) if turn.events else [_format_line("agent", "(no reply)")])]


def _format_event(event: Event) -> str:
    match event:
        case Message():
            return _format_line("agent", event.text)
        case ToolCall():
            return _format_line("tool", _format_tool_call(event))
        case Card():
            return _format_line("card", event.text)
        case Button():
            return _format_line("button", f"[{event.label}]")
        case Attachment():
            return _format_line("file", event.name or event.media_type or "(unnamed)")
        case Reasoning():
            return _format_line("hidden", event.text)


def _format_tool_call(call: ToolCall) -> str:
    text = f"{call.name}({'' if call.args is None else to_text(call.args)})"
    if call.error:
        return f"{text} failed: {call.error}"
    return text if call.result is None else f"{text} {'failed:' if call.has_failed else '->'} {to_text(call.result)}"


def _iter_findings(verdict: Verdict) -> Iterator[tuple[int | None, str]]:
    """Yield (turn number, text) for each failed check, judge issue and unmet criterion."""
    for check in verdict.checks:
        if check.passed is False:
            yield check.turn, f"check failed ({check.severity}): {check.description}. {check.failure_detail}"
    for vote in verdict.votes:
        name = f"vote {vote.index + 1}"
        for issue in vote.issues:
            yield _get_verified_turn(issue), f"{name} ({issue.severity}): {issue.text}{_format_quote(issue)}"
        for answer in vote.answers:
            if not answer.met:
                yield (
                    _get_verified_turn(answer),
                    f"{name} ({answer.severity}): not met: {answer.criterion}{_format_quote(answer)}",
                )


def _get_verified_turn(evidence: Evidence) -> int | None:
    """An unverified quote proves nothing about the turn that the judge named."""
    return None if evidence.quote and not evidence.verified else evidence.turn


def _format_quote(evidence: Evidence) -> str:
    if not evidence.quote:
        return ""
    return f' "{evidence.quote}"' + ("" if evidence.verified else " (unverified quote)")


def _format_vote(vote: Vote) -> str:
    prefix = f"Vote {vote.index + 1} ({vote.model}):"
    if vote.passed is None:
        return f"{prefix} unreadable. {vote.error}" if vote.error else f"{prefix} not counted yet."
    score = "" if vote.score is None else f", score {vote.score:g}"
    text = f"{prefix} {'pass' if vote.passed else 'fail'}{score}. {vote.reasoning}".strip()
    if vote.passed and (goal := vote.goal_evidence) and goal.turn is not None:
        text += f" Goal achieved in turn {goal.turn}.{_format_quote(goal)}"
    return text
