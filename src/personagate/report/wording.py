"""The headline, figures, definitions and commands that all output formats share."""

import re
import shlex
from collections import Counter
from itertools import chain, filterfalse
from typing import Literal, NamedTuple

from personagate.common.text import format_count, format_list, format_percent, format_usd
from personagate.records.manifest import Manifest
from personagate.records.result import Result, ScenarioResult
from personagate.records.transcript import Transcript

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_COMMAND = re.compile(r": personagate [a-z]|\s--[a-z]")
_ENDINGS = frozendict(
    done="The user was done",
    stuck="The user gave up",
    looping="The conversation went in circles",
    turn_limit="The turn limit was reached",
    script_finished="The script finished",
    handoff="The agent handed the conversation over",
    imported="The imported conversation ends here",
    agent_fault="The agent failed to reply",
    simulator_fault="The simulated user made a mistake",
    infrastructure_fault="A fault outside the agent ended the conversation",
)
_DEFINITIONS = frozendict(
    baseline="the results of the last accepted version",
    control="the deployed version, tested in the same run",
    flaky="passed some attempts and failed others",
    error="no result, so neither a pass nor a failure",
    regressed="proven worse than before",
    drifted="worse than the baseline, but the deployed version does no better; does not block",
    suspect="looks worse than before, but that is not proven",
    improved="proven better than the baseline",
    new="not in the baseline",
    edited="the test itself changed since the baseline",
    waived="a known weakness that was accepted",
)


class AttemptCounts(NamedTuple):
    passed: int
    failed: int
    errors: int
    unfinished: int

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def tested_share(self) -> float:
        return self.scored / self.total if self.total else 0

    def __str__(self) -> str:
        text = f"{self.passed:,} passed, {self.failed:,} failed, {format_count(self.errors, 'error')}"
        return f"{text}, {self.unfinished:,} unfinished" if self.unfinished else text


def count_attempts(*scenarios: ScenarioResult) -> AttemptCounts:
    """Sum the attempts of `scenarios`. Unlike the totals of a Result, this also works for format 1 files."""
    return AttemptCounts(*(sum(getattr(scenario, name) for scenario in scenarios) for name in AttemptCounts._fields))


def count_suite(result: Result) -> int:
    """Return the number of scenarios in the suite, including those that did not run."""
    return max(result.suite_size, len(result.scenarios) + len(result.skipped))


class Headline(NamedTuple):
    """The decision's name, a one-sentence summary, a colour class, and sentences by the qualifier that they explain."""

    decision: str
    sentence: str
    tone: Literal["good", "bad", "warn"]
    qualifiers: dict[str, str]

    @property
    def title(self) -> str:
        """The decision with its qualifiers, such as "Ship (tests weakened)"."""
        return f"{self.decision} ({', '.join(self.qualifiers)})" if self.qualifiers else self.decision

    @property
    def summary(self) -> str:
        return " ".join([self.sentence, *self.qualifiers.values()])


def get_headline(result: Result) -> Headline:
    """Summarize `result`, without any external text. The tone is good only for a complete, unweakened run."""
    decision, sentence = _describe_decision(result)
    qualifiers = _describe_qualifiers(result)
    if decision == "Block":
        return Headline(decision, sentence, "bad", qualifiers)
    return Headline(decision, sentence, "good" if decision == "Ship" and not qualifiers else "warn", qualifiers)


def _describe_decision(result: Result) -> tuple[str, str]:
    total = format_count(len(result.scenarios), "scenario")
    if result.setup_errors:
        return "Set-up error", "Nothing can be concluded until the set-up is fixed."
    if result.decision == "block":
        if blocking_count := sum(scenario.blocks for scenario in result.scenarios):
            verb = "blocks" if blocking_count == 1 else "block"
            return "Block", f"Do not release: {blocking_count:,} of {total} {verb} it."
        if result.weakened_blocks:
            return "Block", "Do not release until a reviewer has approved the changes to the tests."
        return "Block", "Do not release this version."
    if result.incomplete:
        return "Incomplete", "The run did not finish its work. This is not a pass."
    if not result.scenarios:
        return "Empty", "This shard has no scenarios. The decision comes from merge."
    if result.decision == "inconclusive":
        untested_count = sum(scenario.outcome == "error" for scenario in result.scenarios)
        subject = f"{untested_count:,} of {total}" if untested_count else "Part of the suite"
        return "Inconclusive", f"{subject} could not be tested. This is not a pass."
    scope = "" if len(result.scenarios) < count_suite(result) else f" in the {total} that ran"
    return "Ship", f"Nothing blocks the release{scope}."


def _describe_qualifiers(result: Result) -> dict[str, str]:
    qualifiers, counts = {}, count_attempts(*result.scenarios)
    if result.weakened:
        approval = " A reviewer approved this." if result.weakened_approved else ""
        qualifiers["tests weakened"] = f"Tests were removed or made easier.{approval}"
    if len(result.scenarios) < (suite_size := count_suite(result)):
        qualifiers["partial run"] = f"{len(result.scenarios):,} of {format_count(suite_size, 'scenario')} ran."
    if result.drifted or result.suite_drifted:
        subject = format_count(len(result.drifted), "scenario") if result.drifted else "The suite as a whole"
        qualifiers["drifted"] = f"{subject} got worse, but the deployed version does no better."
    if untested_count := counts.total - counts.scored:
        name = "partly untested" if counts.scored else "untested"
        qualifiers[name] = f"{untested_count:,} of {format_count(counts.total, 'attempt')} gave no result."
    return qualifiers


def list_run_reasons(result: Result) -> list[str]:
    """Return the reasons for the decision, except those that repeat a scenario's `why`."""
    scenario_reasons = {f"{scenario.id}: {scenario.why}" for scenario in result.scenarios}
    reasons = dict.fromkeys([*result.setup_errors, *result.incomplete, *result.reasons])
    return [reason for reason in reasons if reason not in scenario_reasons]


def list_plain_reasons(result: Result) -> list[str]:
    """Return `list_run_reasons` without the sentences that name a command or an option."""
    sentence_lists = map(_SENTENCE_END.split, list_run_reasons(result))
    reasons = (" ".join(filterfalse(_COMMAND.search, sentences)) for sentences in sentence_lists)
    return list(filter(None, reasons))


def list_command_reasons(result: Result) -> list[str]:
    """Return, in full, the reasons that `list_plain_reasons` shortens."""
    return list(filter(_COMMAND.search, list_run_reasons(result)))


def list_regression_causes(result: Result) -> list[str]:
    """Return a sentence for each difference between failing and passing conversations, with its scenarios."""
    return [
        f"{str(cause).removesuffix('.')} ({format_list(cause.scenarios, 3)})" if cause.scenarios[1:] else str(cause)
        for cause in result.regression_analysis
    ]


def list_status_tags(scenario: ScenarioResult) -> list[str]:
    """Return the outcome of `scenario`, then its change, "suspect" and "waived" where they apply."""
    tags = {scenario.change: scenario.change not in ("same", "unknown"), "suspect": scenario.is_unconfirmed}
    return [scenario.outcome, *(tag for tag, applies in (tags | {"waived": scenario.waived}).items() if applies)]


def format_status(scenario: ScenarioResult) -> str:
    """Format the status tags of `scenario`, and its tested share unless every attempt was scored."""
    share = count_attempts(scenario).tested_share
    return ", ".join([*list_status_tags(scenario), *([f"{format_percent(share)} tested"] if share < 1 else [])])


def define_terms(scenarios: list[ScenarioResult]) -> dict[str, str]:
    """Return the definitions of the terms that describe `scenarios`."""
    terms = {tag for scenario in scenarios for tag in list_status_tags(scenario)}
    terms |= {"baseline" for scenario in scenarios if scenario.before or scenario.change in ("new", "edited")}
    terms |= {"control" for scenario in scenarios if scenario.control}
    return {term: definition for term, definition in _DEFINITIONS.items() if term in terms}


def format_ending(transcript: Transcript) -> str:
    """State how `transcript` ended, with its fault or note."""
    detail = transcript.fault.detail if transcript.fault else transcript.note
    return f"{_ENDINGS[transcript.ending]}. {detail or ''}".strip()


def format_interval(interval: tuple[float, float]) -> str:
    """Format an interval of rates as "50% to 85%"."""
    return f"{format_percent(interval[0])} to {format_percent(interval[1])}"


def format_rate(rate: float | None, tested_share: float | None) -> str:
    """Format a pass rate with the share of attempts that it is based on, if that is known."""
    if rate is None:
        return "not tested"
    return format_percent(rate) + ("" if tested_share is None else f" ({format_percent(tested_share)} tested)")


def format_seconds(seconds: float) -> str:
    """Format a duration, in milliseconds if it is under one second."""
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def format_timestamp(timestamp: str) -> str:
    """Format an ISO 8601 timestamp in UTC to the minute."""
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def format_attempt_counts(scenario: ScenarioResult) -> str:
    """Format the attempts of `scenario`, and its counts in the baseline and on the control."""
    counts = count_attempts(scenario)
    text = f"{counts.passed} of {counts.total} passed"
    if counts.scored < counts.total:
        text = f"{counts} ({format_percent(counts.tested_share)} tested)"
    for name, other in (("baseline", scenario.before), ("control", scenario.control)):
        if other:
            text += f"; {name} {other.passed} of {other.passed + other.failed}"
    return text


def format_outcome_counts(result: Result) -> str:
    """Format the number of scenarios with each outcome, such as "3 pass, 1 fail"."""
    counts = Counter(scenario.outcome for scenario in result.scenarios)
    parts = [f"{counts[outcome]:,} {outcome}" for outcome in ("pass", "flaky", "fail", "error") if counts[outcome]]
    return ", ".join(parts) or "none"


def format_judge_status(result: Result) -> str:
    """State whether the judge is validated, and what that means."""
    if result.judge.unavailable:
        return "unavailable: this scoring model was asked, but gave no usable answer."
    if not result.judge.validated:
        return "unvalidated: this scoring model has not yet been shown to agree with people."
    text = "validated: this scoring model agrees with people's labels."
    if (rate := result.judge.corrected_pass_rate) is not None:
        text += f" Corrected for its mistakes, the pass rate is {format_percent(rate)}."
    return text


def format_agent_version(result: Result) -> str:
    """Format the agent's version and variant; empty if neither is known."""
    values = {"version": result.agent_version, "variant": result.variant}
    return ", ".join(f"{name} {value}" for name, value in values.items() if value)


def list_weak_groups(result: Result) -> list[str]:
    """Return a sentence for each user trait or language that passes significantly less often than the rest."""
    return [
        f'Users with the {group.kind} "{group.name}" pass {format_rate(group.pass_rate, group.tested_share)}, '
        f"against {format_percent(group.other_pass_rate)} for the others."
        for group in result.groups
        if group.is_worse
    ]


def describe_run(result: Result) -> dict[str, str]:
    """Return the figures that accompany every decision, by display name."""
    counts = count_attempts(*result.scenarios)
    skipped = f"{format_count(len(result.skipped), 'scenario')}, not tested without a model"
    figures = {
        "Scenarios": f"{format_outcome_counts(result)}, from {_format_conversation_count(result)}",
        "Skipped": f"{skipped}: {format_list(result.skipped)}" if result.skipped else "",
        "Attempts": f"{counts.total:,}: {counts}",
        "Pass rate": _format_pass_rate(result, counts),
        "Control": _format_control(result),
        "Judge": format_judge_status(result) if result.judge.used else "",
        "Agent": format_agent_version(result),
        "Cost": _format_cost(result),
    }
    return {name: text for name, text in figures.items() if text}


def list_developer_notes(result: Result) -> list[str]:
    """Return the notes that name settings and commands."""
    return [*result.notes, *([result.judge.why] if result.judge.used and result.judge.why else [])]


def _format_pass_rate(result: Result, counts: AttemptCounts) -> str:
    if result.pass_rate is None:
        return "unknown, since nothing could be scored"
    text = format_rate(result.pass_rate, counts.tested_share)
    if len(result.scenarios) > 1:  # failing scenarios get more attempts, so this differs from passed / attempts
        text += ", averaged over scenarios"
    if result.interval:
        text += f"; likely {format_interval(result.interval)}"
    if result.baseline_pass_rate is not None:
        text += f"; baseline {format_percent(result.baseline_pass_rate)}"
    return text


def _format_control(result: Result) -> str:
    if not (control := result.control):
        return ""
    if not control.used:
        return f"not used, so the baseline decided. {control.why}".strip()
    if not control.conversations:
        return "not needed, since nothing looked worse than the baseline"
    version = f" ({control.agent_version})" if control.agent_version else ""
    return f"the deployed version{version}, in {format_count(control.conversations, 'conversation')}"


def _format_cost(result: Result) -> str:
    usage, text = result.cost, "no model was called"
    if usage.calls:
        tokens = format_count(usage.input_tokens + usage.output_tokens, "token")
        text = f"{format_usd(usage.usd)} ({format_count(usage.calls, 'model call')}, {tokens})"
    elif result.judge.used:
        text = "no model call was billed"
    if result.agent_cost is not None:
        text += f"; the agent itself spent {format_usd(result.agent_cost)}"
    return text


def _format_conversation_count(result: Result) -> str:
    counts = {"retried after a fault": result.retried, "voided because the simulated user erred": result.voided}
    details = ", ".join(f"{count:,} {description}" for description, count in counts.items() if count)
    return format_count(result.conversations, "conversation") + (f" ({details})" if details else "")


def format_reproduce_command(manifest: Manifest, scenario_id: str) -> str | None:
    """Return the shell command that runs `scenario_id` again, or None for an imported run."""
    if manifest.kind == "imported":
        return None
    options = manifest.model_dump(include={"variant", "baseline_ref", "config"})
    return format_command("run", only=scenario_id, **options)


def format_command(*arguments: str, **options: str | None) -> str:
    """Return a shell-quoted `personagate` command line. Options without a value are omitted."""
    pairs = [(f"--{name.replace('_', '-')}", value) for name, value in options.items() if value]
    return shlex.join(["personagate", *arguments, *chain(*pairs)])
