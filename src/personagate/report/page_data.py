"""The data of report.html: one JSON block per transcript and per scenario, which the page parses on demand."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from typing import BinaryIO

from pydantic_core import to_json

from personagate.common.errors import SetupError
from personagate.common.text import make_slug
from personagate.config.scenario import Scenario
from personagate.records.label import Label
from personagate.records.result import Result, ScenarioResult
from personagate.records.transcript import Transcript, Turn
from personagate.records.verdict import Verdict
from personagate.report.charts import UsageTotals
from personagate.report.ranking import find_worst_attempt
from personagate.report.transcript_data import JsonObject, format_data, serialize_transcript, serialize_turn
from personagate.report.wording import format_reproduce_command, list_status_tags
from personagate.storage.run_store import RunStore, list_run_directories

_VERDICT_FIELDS = {"status", "reason", "checks", "votes", "judge_passed", "judge_skipped", "previous_verdicts"}


def write_data_blocks(file: BinaryIO, store: RunStore, result: Result) -> UsageTotals:
    """Write the JSON blocks to `file`, and return the latency and cost totals of the verdicts that were read."""
    totals, labels_by_key, keys_by_slug = UsageTotals(), defaultdict(list), defaultdict(list)
    for label in store.iter_labels():
        labels_by_key[label.transcript].append(label)
    for key in store.list_keys():
        keys_by_slug[key.partition(".")[0]].append(key)
        try:
            transcript, verdict = store.read_transcript(key), store.read_verdict(key)
        except SetupError as error:  # one corrupt file must not prevent the report
            _write_block(file, key, {"unreadable": str(error)})
            continue
        _write_block(file, key, _serialize_attempt(transcript, verdict, labels_by_key.get(key, ())))
        if verdict:
            totals.add_verdict(verdict)
    baseline_attempts = _find_baseline_attempts(store, result)
    for scenario in result.scenarios:
        slug, definition = make_slug(scenario.id), store.scenarios.get(scenario.id)
        worst_attempt = find_worst_attempt(scenario)
        data = {
            "id": scenario.id,
            "keys": sorted(keys_by_slug[slug], key=lambda key: [part.zfill(12) for part in key.split(".")]),
            "first_key": worst_attempt and worst_attempt.transcript,
            "attempts": {attempt.transcript: attempt for attempt in scenario.attempts},
            "command": format_reproduce_command(store.manifest, scenario.id),
            "fields": _describe_scenario(definition) if definition else {},
            "filters": _list_filters(scenario, definition),
        }
        # Imported conversations have different users and tasks, so their turns do not correspond.
        if scenario.failed and store.manifest.kind != "imported":
            data["reference"] = _serialize_control(store, scenario) or _serialize_passing(
                scenario, baseline_attempts.get(scenario.id)
            )
        _write_block(file, slug, data)
    return totals


def _write_block(file: BinaryIO, name: str, data: JsonObject) -> None:
    # Without "<", no text can close the script element. `name` comes from a file name, so it is escaped too.
    body = to_json(data, by_alias=False, exclude_none=True, inf_nan_mode="null").replace(b"<", rb"\u003c")
    start_tag = f'<script type="application/json" id="data-{escape(name)}">'
    file.writelines((start_tag.encode(errors="replace"), body, b"</script>\n"))


def _serialize_attempt(transcript: Transcript, verdict: Verdict | None, labels: Sequence[Label]) -> JsonObject:
    metadata = {"Transcript key": transcript.key, "Session": transcript.session, "Started": transcript.started}
    return serialize_transcript(transcript) | {
        "fault_source": transcript.fault and transcript.fault.source,
        "goal": transcript.goal,
        "metadata": metadata | {"Source": transcript.source, "Test data": format_data(transcript.values or None)},
        "verdict": verdict and {name: getattr(verdict, name) for name in sorted(_VERDICT_FIELDS)},
        "labels": labels,
    }


def _describe_scenario(scenario: Scenario) -> JsonObject:
    fields = {
        "Goal": scenario.goal,
        "The user wants": scenario.want,
        "Persona": ": ".join(filter(None, [scenario.persona_name, scenario.persona])),
        "Traits": ", ".join(scenario.traits),
        "Language": scenario.language,
        "The user knows": format_data(scenario.context),
        "Requirements": ", ".join(scenario.requirements),
        "Tags": ", ".join(scenario.tags),
        "Written in": scenario.file and f"{scenario.file}:{scenario.line}",
    }
    return {name: text for name, text in fields.items() if text}


def _list_filters(scenario: ScenarioResult, definition: Scenario | None) -> list[str]:
    """Return the GROUP:VALUE filters of the page that select the conversations of `scenario`."""
    values: dict[str, Sequence[str | None]] = {
        "scenario": [scenario.id],
        "result": ["blocking" if scenario.blocks else None, *list_status_tags(scenario)],
    }
    if definition:
        values |= {"trait": definition.traits, "language": [definition.language], "tag": definition.tags}
        values |= {"persona": [definition.persona_name], "requirement": definition.requirements}
    return [f"{group}:{name}" for group, names in values.items() for name in names if name]


def _find_baseline_attempts(store: RunStore, result: Result) -> dict[str, tuple[RunStore, str]]:
    """Map each failing scenario's ID to a passing transcript of its baseline run, if that run is still stored."""
    ids_by_run = defaultdict(set)
    for scenario in result.scenarios:
        if scenario.failed and scenario.before and scenario.before.run not in (None, store.id):
            ids_by_run[scenario.before.run].add(scenario.id)
    attempts = {}
    for directory in list_run_directories(store.path.parent) if ids_by_run else ():
        if directory.name in ids_by_run:
            with suppress(SetupError, OSError):
                baseline_store = RunStore(directory)
                baseline_result = baseline_store.read_result()
                for scenario in baseline_result.scenarios if baseline_result else ():
                    if scenario.id in ids_by_run[directory.name] and (key := _find_passing_key(scenario)):
                        attempts[scenario.id] = baseline_store, key
    return attempts


def _find_passing_key(scenario: ScenarioResult) -> str | None:
    return next((attempt.transcript for attempt in scenario.attempts if attempt.status == "pass"), None)


def _serialize_control(store: RunStore, scenario: ScenarioResult) -> JsonObject | None:
    """Return the control's conversation for `scenario`, which may have failed too."""
    if store.control and scenario.control and (key := scenario.control.transcript):
        with suppress(SetupError, OSError):
            verdict, block = store.control.read_verdict(key), serialize_transcript(store.control.read_transcript(key))
            status = verdict.status if verdict else "pending"
            title = {"pass": "Passed on the control", "fail": "Also failed on the control"}.get(status, "The control")
            note = f"The control is the deployed version, tested in this run. {verdict.reason if verdict else ''}"
            return {"name": "the control", "status": status, "title": title, "note": note.strip(), "block": block}
    return None


def _serialize_passing(scenario: ScenarioResult, attempt: tuple[RunStore, str] | None) -> JsonObject | None:
    """Prefer the baseline's `attempt`, then the baseline's stored example, then a pass of this run."""
    baseline = {"name": "the baseline", "status": "pass", "title": "Passed in the baseline"}
    if attempt:
        store, key = attempt
        with suppress(SetupError, OSError):
            block = serialize_transcript(store.read_transcript(key))
            return baseline | {"note": f"The last accepted version, from run {store.id}.", "block": block}
    if scenario.before and (example := scenario.before.example):
        turns = [
            serialize_turn(Turn.model_validate({"number": number, "user": user or None, "messages": [agent]}))
            for number, (user, agent) in enumerate(example, 1 if example[0][0] else 0)
        ]
        return baseline | {"note": "A shortened copy from the last accepted version.", "block": {"turns": turns}}
    if passing_key := _find_passing_key(scenario):
        note = "No conversation of the baseline is available." if scenario.before else ""
        return {"name": "a pass", "status": "pass", "title": "Passed in this run", "note": note, "key": passing_key}
    return None
