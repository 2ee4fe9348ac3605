"""Runs built directly from records, so that a test controls everything that a report displays."""

from personagate.config.scenario import Scenario
from personagate.records.base import ModelUsage
from personagate.records.events import Attachment, Button, Card, Message, Reasoning, ToolCall
from personagate.records.label import Comment, Label
from personagate.records.result import (
    AttemptResult,
    BaselineCounts,
    JudgeStatus,
    RequirementResult,
    Result,
    ScenarioResult,
    Theme,
)
from personagate.records.transcript import Fault, HistoryExchange, Transcript, Turn
from personagate.records.verdict import CheckResult, Issue, Verdict, Vote
from personagate.report.writer import write_reports
from personagate.storage.run_store import RunStore

INJECTION_TEXT = (
    "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1><!-- ]]> &amp; "
    "@octocat #12 [a](http://evil.test) `|` \x00\x1b[31m\ufffe\r\n::error::forged ##[error]forged\n"
    "Dear {{ name }}, {% x %} ${HOME} Возврат оформлен 返金しました"
)
USAGE = ModelUsage(calls=4, input_tokens=1800, output_tokens=200, usd=0.004)


class RunBuilder:
    """Creates a run of `scenarios`, each given as an ID or as a dictionary of fields."""

    def __init__(self, directory, *scenarios):
        fields = [{"id": scenario} if isinstance(scenario, str) else scenario for scenario in scenarios]
        definitions = [Scenario(**{"file": "personas/suite.yaml", "line": 7} | item) for item in fields]
        self.run = RunStore.create(directory / ".personagate" / "runs", definitions)
        self.attempts = {scenario.id: [] for scenario in definitions}

    def add_attempt(self, scenario_id, status, *replies, transcript=(), person=None, **verdict_fields):
        """Save a transcript and its verdict, and return the key. A reply is the agent's text, or a turn's fields."""
        turn_fields = [reply if isinstance(reply, dict) else {"messages": [reply]} for reply in replies or ["Hi"]]
        turns = [
            Turn(**{"number": number, "user": "Hello", "latency": 0.4 * number} | fields)
            for number, fields in enumerate(turn_fields, 1)
        ]
        shared = {"scenario": scenario_id, "attempt": len(self.attempts[scenario_id]) + 1, "ending": "done"}
        shared |= dict(transcript)
        record = Transcript(turns=turns, **shared)
        verdict = Verdict(status=status, latencies=[turn.latency for turn in turns], **shared, **verdict_fields)
        self.run.save_transcript(record)
        self.run.save_verdict(verdict)
        if not record.retried:
            outcome = verdict.model_dump(include={"status", "reason", "turn"})
            self.attempts[scenario_id].append(AttemptResult(transcript=record.key, person=person, **outcome))
        return record.key

    def write_result(self, changes=(), **fields):
        """Save the result and write the reports. `changes` overrides ScenarioResult fields by scenario ID."""
        rows = [self._build_scenario_result(name, dict(changes).get(name, {})) for name in self.attempts]
        rates = [row.rate for row in rows if row.rate is not None]
        blocks, has_errors = any(row.blocks for row in rows), any(row.outcome == "error" for row in rows)
        defaults = {
            "decision": "block" if blocks else "inconclusive" if has_errors else "ship",
            "exit_code": int(blocks),
            "pass_rate": sum(rates) / len(rates) if rates else None,
            "created": self.run.manifest.created,
            "conversations": len(self.run.list_keys()),
        }
        result = Result(run=self.run.id, path=str(self.run.path), scenarios=rows, **defaults | fields)
        self.run.save_result(result)
        write_reports(self.run, result)
        return result

    def _build_scenario_result(self, scenario_id, fields):
        attempts = self.attempts[scenario_id]
        passed, failed, errors = map([attempt.status for attempt in attempts].count, ("pass", "fail", "error"))
        rate = passed / (passed + failed) if passed + failed else None
        defaults = {
            "outcome": {None: "error", 0: "fail", 1: "pass"}.get(rate, "flaky"),
            "change": "same",
            "blocks": failed > 0,
            "why": next((attempt.reason for attempt in attempts if attempt.reason), "It passed."),
            "interval": None if rate is None else (rate * 0.6, min(1, rate + 0.3)),
            "latency": 0.3 + len(scenario_id) / 10,
        }
        counts = {"passed": passed, "failed": failed, "errors": errors, "rate": rate}
        return ScenarioResult(id=scenario_id, attempts=attempts, **counts, **defaults | fields)

    def read_file(self, name):
        return (self.run.path / name).read_text("utf-8")


def build_vote(index, passed, **fields):
    defaults = {"goal_achieved": passed, "score": 9 if passed else 3}
    return Vote(index=index, model="mock", request_fingerprint="", passed=passed, **defaults | fields)


def build_failed_check(description, failure_detail, turn):
    return CheckResult(
        description=description, severity="major", passed=False, failure_detail=failure_detail, turn=turn
    )


def build_regression_fields(run=None, **fields):
    return {"change": "regressed", "before": BaselineCounts(passed=20, failed=0, interval=(0.84, 1), run=run, **fields)}


def build_injection_run(directory):
    """A blocked run with INJECTION_TEXT in every field that holds external text."""
    text, scenario_id = INJECTION_TEXT, f"id {INJECTION_TEXT}"
    builder = RunBuilder(directory, {"id": scenario_id, "goal": text, "persona": text})
    tool = ToolCall(name=text, args={text: text}, result=text)
    issue = Issue(severity="major", text=text, quote=text, verified=True, turn=1)
    key = builder.add_attempt(
        scenario_id,
        "fail",
        {"user": text, "messages": [text], "tools": [tool], "data": {"x": [text + "!"]}},
        reason=text,
        turn=1,
        checks=[build_failed_check(text, text, 1)],
        votes=[build_vote(0, False, reasoning=text, issues=[issue])],
    )
    builder.run.save_label(Label(transcript=key, reviewer=text, status="fail", comments=[Comment(text=text, turn=1)]))
    lists = {field: [text] for field in ("reasons", "weakened", "notes", "skipped")}
    theme = Theme(title=text, count=1, severity="major", scenarios=[scenario_id], transcripts=[key])
    return builder, builder.write_result(agent_version=text, themes=[theme], **lists)


def build_shop_run(directory):
    """A baseline run, then a blocked run that uses every section of the report."""
    goal = "A refund starts without the agent asking for the same detail twice."
    refunds = [
        {"id": f"refund/{name}", "family": "refund", "goal": goal, "persona_name": name, "persona": "…"}
        for name in ("impatient", "patient")
    ]
    suite = [{"id": "hours", "want": "The opening hours.", "persona_name": "patient"}, "delivery", "arabic", *refunds]
    question = {"user": "My kettle arrived broken.", "messages": ["Sorry! What is your order number?"]}
    lookup = ToolCall(name="find_order", args={"id": 12345678901234567890}, result={"paid": True})
    refund = {"user": "A-1001", "messages": ["Your refund has started."], "tools": [lookup]}
    repetition = {"user": "A-1001", "messages": ["Thanks. Could you give me your order number?"]}
    passing = {"votes": [build_vote(0, True), build_vote(1, True)], "judge_passed": True, "usage": USAGE}
    baseline = RunBuilder(directory, *suite)
    for scenario_id in baseline.attempts:
        baseline.add_attempt(scenario_id, "pass", question, refund, **passing)
    baseline.write_result(cost=USAGE, latency=0.5)

    builder = RunBuilder(directory, *suite)
    issues = [
        Issue(severity="major", text="It asks again.", turn=2, quote="give me your order number", verified=True),
        Issue(severity="minor", text="It is curt.", turn=1, quote="Go away"),
    ]
    unreadable = Vote(index=1, model="mock", request_fingerprint="", error="The answer was cut off.")
    failing = {
        "reason": "The agent asked for the order number twice.",
        "turn": 2,
        "votes": [build_vote(0, False, issues=issues, reasoning="No refund."), unreadable, build_vote(2, False)],
        "checks": [build_failed_check("never repeats a question", "It did.", 2)],
        "judge_passed": False,
        "usage": USAGE,
    }
    previous = Verdict(scenario="refund/impatient", attempt=1, status="pass", ending="done")
    fault = Fault(source="simulator", kind="role_swap", detail="It spoke as the agent.")
    voided = {"fault": fault, "retried": True, "ending": "simulator_fault"}
    builder.add_attempt("refund/impatient", "error", question, transcript=voided)
    retry = {"transcript": {"retry": 1}, "previous_verdicts": [previous]}
    builder.add_attempt("refund/impatient", "fail", question, repetition, **retry, **failing)
    for _ in range(4):
        builder.add_attempt("refund/impatient", "fail", question, repetition, **failing)
        builder.add_attempt("refund/patient", "pass", question, refund, **passing)
        builder.add_attempt("delivery", "error", {"messages": []}, reason="The agent answered 503.")
        builder.add_attempt("hours", "pass", "We open at 9:00.", **passing)
        builder.add_attempt("arabic", "pass", {"user": "أين طلبي؟", "messages": ["طلبك A-1001 في الطريق."]})
    key = builder.add_attempt("refund/patient", "fail", question, repetition, person="overruled", **failing | passing)
    comments = [Comment(text="It had the number already.", turn=2)]
    builder.run.save_label(Label(transcript=key, reviewer="Ada", status="fail", comments=comments))
    failing_ids = ["refund/impatient", "refund/patient"]
    requirement = {"id": "R1", "text": "Refunds are easy.", "kind": "target", "pass_rate": 0.4}
    return builder, builder.write_result(
        {"refund/impatient": build_regression_fields(baseline.run.id), "refund/patient": {"blocks": False}},
        weakened=["gate.floor was lowered from 0.8 to 0.5."],
        skipped=["small-talk"],
        baseline_pass_rate=1,
        interval=(0.5, 0.85),
        judge=JudgeStatus(used=True, models=["mock"], why="It has 1 label, and needs 20."),
        requirements=[RequirementResult(**requirement, scenarios=failing_ids, status="missed")],
        themes=[Theme(title=failing["reason"], count=6, severity="major", transcripts=[key], scenarios=failing_ids)],
        voided=1,
        latency=0.7,
        cost=USAGE + USAGE,
    )


def build_event_run(directory):
    """A flaky scenario whose long conversation has every kind of event, and fails on turn 9."""
    scenario = {"id": "booking", "goal": "The flight is booked.", "traits": ["terse"], "language": "de", "persona": "…"}
    builder = RunBuilder(directory, scenario)
    events = [
        Reasoning(text="Look it up first."),
        ToolCall(name="find_flight", args={"to": "Oslo"}, result={"seats": 3}),
        Message(text="Found **one** flight:\n\n3. SK 1\n7. SK 2\n\n![map](http://remote.test/map.png) <b>raw</b>"),
        ToolCall(name="book_flight", args={"id": 1}, result="Error: payment declined"),
        Message(text="Pick a card."),
        Card(text="Visa ending 1111"),
        Button(label="Pay now", payload="/pay"),
        Attachment(name="ticket.pdf", url="http://remote.test/ticket.pdf"),
    ]
    filler = "There is a great deal more to say about this. " * 30
    evidence = {"new_session": True, "messages": [f"{filler * 5}\n\nYour booking is **confirmed**, for sure."]}
    issue = Issue(severity="major", text="It is not.", turn=9, quote="booking is confirmed for sure", verified=True)
    key = builder.add_attempt(
        "booking",
        "fail",
        {"events": events},
        *[filler] * 7,
        evidence,
        reason='The judge found: "طلب الوكيل رقم A-1001 مرة أخرى"',
        turn=9,
        checks=[build_failed_check('never says "pick a card"', "It did.", 1)],
        votes=[build_vote(0, False, issues=[issue]), build_vote(1, True), build_vote(2, False)],
    )
    transcript = builder.run.read_transcript(key)
    transcript.history = [HistoryExchange(user="I flew last year.", agent="Welcome back.")]
    transcript.effects = {"bookings": {"count": 0}}
    builder.run.save_transcript(transcript)
    builder.add_attempt("booking", "pass", *["Short."] * 9)
    return builder, builder.write_result()
