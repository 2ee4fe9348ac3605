"""junit.xml: one test case per scenario. A case fails only if the scenario blocks the release."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from personagate.common.text import truncate_text
from personagate.records.result import Result, ScenarioResult
from personagate.report import wording
from personagate.report.ranking import is_notable
from personagate.storage.run_store import RunStore

# XML 1.0 cannot represent these characters, even as character references.
_INVALID_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Jenkins and GitLab attach the file that this marker names when it appears in a test case's output.
_ATTACHMENT_MARKER = re.compile(r"\[\[(?=ATTACHMENT)")


def render_junit(store: RunStore, result: Result) -> str:
    """Return `result` as a JUnit XML document."""
    suite = Element("testsuite", name="personagate")
    properties = SubElement(suite, "properties")
    values = {
        "Run": result.run,
        "Decision": result.decision,
        "Headline": wording.get_headline(result).title,
        **wording.describe_run(result),
    }
    if result.weakened:
        values["Weakened gate"] = " ".join(result.weakened)
    if result.overrules:
        values["Overruled"] = " ".join(map(str, result.overrules))
    for name, value in values.items():
        SubElement(properties, "property", name=name.lower().replace(" ", "_"), value=value)
    overrules = defaultdict(list)
    for overrule in result.overrules:
        overrules[overrule.scenario].append(str(overrule))
    for scenario in result.scenarios:
        _add_scenario_case(suite, store, scenario, overrules[scenario.id])
    for scenario_id in result.skipped:
        SubElement(_add_case(suite, store, scenario_id), "skipped", message="Not tested: it needs a model.")
    _add_gate_case(suite, store, result)
    paths = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    counts = {name: str(len(suite.findall(path))) for name, path in paths.items()}
    suite.attrib |= counts | {"skipped": str(len(result.skipped))}
    root = Element("testsuites", counts)
    root.append(suite)
    indent(root)
    xml = _ATTACHMENT_MARKER.sub("[[ ", _INVALID_XML.sub("\ufffd", tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'


def _add_case(suite: Element, store: RunStore, name: str) -> Element:
    case = SubElement(suite, "testcase", name=name, classname="personagate")
    if (scenario := store.scenarios.get(name)) and scenario.file:
        case.attrib |= {"file": scenario.file, "line": str(scenario.line)}
    return case


def _add_scenario_case(suite: Element, store: RunStore, scenario: ScenarioResult, overrules: list[str]) -> None:
    case = _add_case(suite, store, scenario.id)
    lines = [
        f"{', '.join(wording.list_status_tags(scenario))}: {wording.format_attempt_counts(scenario)}",
        scenario.why,
    ]
    reasons = (truncate_text(attempt.reason, 500) for attempt in scenario.attempts if attempt.status != "pass")
    lines += [*list(dict.fromkeys(reasons))[:5], *overrules]
    if is_notable(scenario) and (command := wording.format_reproduce_command(store.manifest, scenario.id)):
        lines.append(f"Reproduce: {command}")
    if scenario.blocks or scenario.outcome == "error":
        tag = "failure" if scenario.blocks else "error"
        body = SubElement(case, tag, message=truncate_text(scenario.why, 500), type=scenario.outcome)
    else:
        body = SubElement(case, "system-out")
    body.text = "\n".join(lines)


def _add_gate_case(suite: Element, store: RunStore, result: Result) -> None:
    """Add a failing case if something other than a single scenario stops the release."""
    if reasons := [*result.setup_errors, *result.incomplete]:
        tag = "error"
    elif result.decision == "block" and not any(scenario.blocks for scenario in result.scenarios):
        tag, reasons = "failure", result.reasons
    else:
        return
    headline = wording.get_headline(result)
    case = _add_case(suite, store, "(the gate)")
    SubElement(case, tag, message=f"{headline.title}. {headline.summary}").text = "\n".join(reasons)
