import hashlib
import json
import re
import shutil
import tracemalloc
from base64 import b64encode
from html.parser import HTMLParser

import pytest
from report_samples import INJECTION_TEXT, RunBuilder, build_injection_run, build_regression_fields, build_shop_run

from personagate.common.text import make_slug
from personagate.records.result import ControlCounts
from personagate.records.transcript import Transcript, Turn
from personagate.records.verdict import Verdict
from personagate.report import trend


class ParsedPage(HTMLParser):
    """The report as it is displayed without JavaScript."""

    def __init__(self, builder):
        super().__init__()
        self.tags, self.text, self.exit_code, self.data = [], "", {}, {}
        self.feed(builder.read_file("report.html"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        tag, attributes = self.tags[-1] if self.tags else ("", {})
        if self.cdata_elem not in ("script", "style"):
            self.text += text
        elif attributes.get("type") == "application/json":
            self.data[attributes["id"].removeprefix("data-")] = json.loads(text)
        else:
            self.exit_code[tag] = text

    def get_attribute_values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def build_single_scenario_run(directory, *statuses, **fields):
    builder = RunBuilder(directory, "a")
    for status in statuses:
        builder.add_attempt("a", status, f"{status} in {builder.run.id}")
    return builder, builder.write_result(**fields)


def test_decision_and_failing_turn_are_readable_without_javascript(tmp_path):
    page = ParsedPage(build_shop_run(tmp_path)[0])

    order = ["Do not release", "gate.floor", "Could you give me your order number?", "hours"]
    assert sorted(order, key=page.text.index) == order
    rows = [name for name in page.get_attribute_values("id") if name.startswith("row-")]
    assert rows[:3] == [f"row-{make_slug(s)}" for s in ("refund/impatient", "delivery", "refund/patient")]


def test_page_embeds_every_transcript_and_has_no_broken_links(tmp_path):
    builder, _ = build_shop_run(tmp_path)

    page = ParsedPage(builder)

    assert set(builder.run.list_keys()) <= page.data.keys()
    anchors = {f"#{name}" for name in (*page.data, *page.get_attribute_values("id"))}
    assert {re.split("[/?]", link)[0] for link in page.get_attribute_values("href")} <= {"#", *anchors}


def test_external_text_is_escaped_and_preserved(tmp_path):
    builder, _ = build_injection_run(tmp_path)

    page = ParsedPage(builder)

    assert page.data[builder.run.list_keys()[0]]["turns"][0]["events"][-1]["text"] == INJECTION_TEXT
    assert "img" not in [tag for tag, _ in page.tags]
    assert "hacked" not in page.exit_code["script"]
    assert '{% x %} ${HOME} Возврат оформлен 返金しました"' in builder.read_file("report.html")


def test_content_security_policy_allows_only_inline_assets(tmp_path):
    page = ParsedPage(build_shop_run(tmp_path)[0])

    policy = dict(rule.split(" ", 1) for rule in page.get_attribute_values("content")[0].split("; "))

    assert policy["default-src"] == "'none'"
    for tag, code in page.exit_code.items():
        digest = b64encode(hashlib.sha256(code.encode()).digest()).decode()
        assert policy[f"{tag}-src"] == f"'sha256-{digest}'"
    assert not page.get_attribute_values("src") + page.get_attribute_values("style")


def test_response_data_is_embedded_only_if_it_adds_information(tmp_path):
    builder = RunBuilder(tmp_path, "a")
    plain = {"messages": ["Once only"], "data": {"reply": "Once only", "tool_calls": []}}
    more = {"messages": ["Hi"], "data": {"reply": "Hi", "account": {"changed": False}}}
    key = builder.add_attempt("a", "pass", plain, more)

    builder.write_result()

    assert builder.read_file("report.html").count("Once only") == 1
    assert json.loads(ParsedPage(builder).data[key]["turns"][1]["data"]) == {"account": {"changed": False}}


@pytest.mark.parametrize(
    ("on_disk", "example", "title", "note"),
    [
        (True, [("Hello", "Short")], "Passed in the baseline", "from run"),
        (False, [("Hello", "Short")], "Passed in the baseline", "shortened copy"),
        (False, [], "Passed in this run", "No conversation of the baseline"),
    ],
)
def test_regression_includes_best_available_passing_transcript(tmp_path, on_disk, example, title, note):
    baseline = build_single_scenario_run(tmp_path, "fail", "pass")[0].run
    if not on_disk:
        shutil.rmtree(baseline.path)

    changes = {"a": build_regression_fields(baseline.id, example=example)}
    page = ParsedPage(build_single_scenario_run(tmp_path, "fail", "pass", changes=changes)[0])

    passing = page.data[make_slug("a")]["reference"]
    assert passing["title"] == title
    assert note in passing["note"]
    message = (passing.get("block") or page.data[passing["key"]])["turns"][0]["events"][0]["text"]
    assert message.startswith(f"pass in {baseline.id}" if on_disk else "Short" if example else "pass")


@pytest.mark.parametrize(
    ("status", "title"), [("pass", "Passed on the control"), ("fail", "Also failed on the control")]
)
def test_control_transcript_is_the_reference_for_a_failure(tmp_path, status, title):
    builder = RunBuilder(tmp_path, "a")
    key = builder.add_attempt("a", "fail")
    control, fields = builder.run.create_control(), {"scenario": "a", "attempt": 1, "ending": "done"}
    control.save_transcript(Transcript(turns=[Turn(number=1, user="Hello", messages=["Deployed"])], **fields))
    control.save_verdict(Verdict(status=status, **fields))

    builder.write_result({"a": {"control": ControlCounts(passed=1, failed=0, transcript=key)}})

    reference = ParsedPage(builder).data[make_slug("a")]["reference"]
    assert reference["title"] == title
    assert reference["block"]["turns"][0]["events"][0]["text"] == "Deployed"


def test_corrupt_transcript_does_not_prevent_report(tmp_path):
    builder = RunBuilder(tmp_path, "a")
    key = builder.add_attempt("a", "fail")
    (builder.run.path / "transcripts" / f"{key}.json").write_text("{")

    builder.write_result()

    assert "not a readable transcript" in ParsedPage(builder).data[key]["unreadable"]


def test_trend_omits_partial_corrupt_and_later_runs(tmp_path):
    complete, partial, damaged = (build_single_scenario_run(tmp_path, "pass")[0].run for _ in range(3))
    partial.update_manifest(only=["a"])
    (damaged.path / "result.json").write_text("[")
    builder, result = build_single_scenario_run(tmp_path, "fail")
    build_single_scenario_run(tmp_path, "pass")

    assert [run.run for run in trend.load_recent_runs(builder.run, result)] == [complete.id, builder.run.id]
    assert re.search(rf"(?s)Pass rate\s+100% → 0%.*{complete.manifest.created[:10]}", ParsedPage(builder).text)


@pytest.mark.parametrize(("limit", "value"), [("MAX_RUNS", 2), ("MAX_BYTES", 1)])
def test_trend_reads_bounded_history(tmp_path, monkeypatch, limit, value):
    runs = [build_single_scenario_run(tmp_path, "pass") for _ in range(4)]
    monkeypatch.setattr(trend, limit, value)

    assert len(trend.load_recent_runs(runs[-1][0].run, runs[-1][1])) == 2


def test_peak_memory_is_independent_of_transcript_size(tmp_path):
    build_single_scenario_run(tmp_path, "pass")  # compiles the templates
    builder = RunBuilder(tmp_path, "a")
    for number in range(200):
        builder.add_attempt("a", "pass", f"{number:05}" * 10_000)

    def measure_peak_bytes():
        tracemalloc.start()
        builder.write_result()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    # An interpreter-internal hash table occasionally resizes during a measurement.
    min_peak_bytes = min(measure_peak_bytes(), measure_peak_bytes(), measure_peak_bytes())

    assert (builder.run.path / "report.html").stat().st_size > 10_000_000
    assert min_peak_bytes < 2_000_000
