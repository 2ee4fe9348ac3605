import re
import xml.etree.ElementTree as ET

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report_samples import RunBuilder, build_injection_run, build_shop_run

from personagate.common.text import format_percent
from personagate.records.base import ModelUsage
from personagate.records.regression import RegressionCause
from personagate.records.result import GroupResult, JudgeStatus, Overrule, Result, ScenarioResult, Theme
from personagate.report.junit import render_junit
from personagate.report.markdown import render_markdown
from personagate.report.ranking import list_notable_scenarios
from personagate.report.terminal import format_summary

FILES = ["report.html", "junit.xml", "summary.md"]
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SYNTAX = ["`", "``", "|", "\\", "\n", "\r", "\u2028", "<b>", "@a", "#1", "[a](b)", "*", "::x::", "\0"]
TEXT = st.lists(st.sampled_from(SYNTAX) | st.text(st.characters(), max_size=4)).map("".join)


def build_result_with_text(text, scenarios=1):
    """A result with `text` in every field that can hold agent output."""
    counts = {"passed": 0, "failed": 1, "errors": 0, "outcome": "fail", "change": "new"}
    row = ScenarioResult(id=text, why=text, blocks=True, **counts)
    lists = {name: [text] * scenarios for name in ("notes", "weakened", "incomplete", "skipped")}
    defaults = {"run": "r", "path": "p", "decision": "block", "exit_code": 1, "pass_rate": 0}
    return Result(scenarios=[row] * scenarios, agent_version=text, **defaults, **lists)


def render_all_formats(builder, result):
    return [format_summary(result), *map(builder.read_file, FILES)]


def test_summary_lists_decision_then_weakening_then_blocking_scenarios(tmp_path):
    builder, result = build_shop_run(tmp_path)

    for text in (format_summary(result), builder.read_file("summary.md")):
        order = ["Do not release", "gate.floor was lowered", "refund/impatient", "delivery", "Cost"]
        assert sorted(order, key=text.index) == order
    assert str(builder.run.path / "report.html") in format_summary(result)


def test_critical_failure_ranks_above_more_frequent_failures(tmp_path):
    builder = RunBuilder(tmp_path, "always", "leak")
    for name, status in [("always", "fail"), ("leak", "pass"), ("leak", "fail")]:
        builder.add_attempt(name, status)
    leak = Theme(title="A leak", count=1, severity="critical", scenarios=["leak"], transcripts=[])

    assert [s.id for s in list_notable_scenarios(builder.write_result(themes=[leak]))] == ["leak", "always"]


def test_summary_length_is_bounded():
    assert len(format_summary(build_result_with_text("x", scenarios=5000)).splitlines()) < 80


@pytest.mark.parametrize("used", [True, False])
def test_all_formats_mention_unvalidated_judge_only_when_used(tmp_path, used):
    builder = RunBuilder(tmp_path, "a")
    builder.add_attempt("a", "pass")

    result = builder.write_result(judge=JudgeStatus(used=used))

    assert [("unvalidated" in text) for text in render_all_formats(builder, result)] == [used] * 4


def test_unknown_price_is_not_displayed_as_zero(tmp_path):
    builder = RunBuilder(tmp_path, "a")
    usage = ModelUsage(calls=2, input_tokens=10, usd=None)
    builder.add_attempt("a", "pass", usage=usage)

    for text in render_all_formats(builder, builder.write_result(cost=usage)):
        assert "unknown (2 model calls" in text
        assert "$0" not in text


@pytest.mark.parametrize("problem", ["setup_errors", "incomplete"])
def test_all_formats_report_setup_errors_and_incomplete_runs(tmp_path, problem):
    builder = RunBuilder(tmp_path, "a")
    builder.add_attempt("a", "pass")

    result = builder.write_result(decision="inconclusive", exit_code=3, **{problem: ["The cause."]})

    assert all("The cause." in text for text in render_all_formats(builder, result))
    assert ET.fromstring(builder.read_file("junit.xml")).get("errors") == "1"


@pytest.mark.parametrize(
    ("fields", "qualifier", "sentence"),
    [
        ({"weakened": ["A check was removed."]}, "tests weakened", "Tests were removed or made easier."),
        ({"suite_size": 4}, "partial run", "1 of 4 scenarios ran."),
        ({"skipped": ["b"]}, "partial run", "1 of 2 scenarios ran."),
        ({"drifted": ["a"]}, "drifted", "the deployed version does no better"),
        ({"changes": {"a": {"unfinished": 3}}}, "partly untested", "3 of 4 attempts gave no result."),
    ],
)
def test_qualified_ship_is_not_green(tmp_path, fields, qualifier, sentence):
    builder = RunBuilder(tmp_path, "a")
    builder.add_attempt("a", "pass")
    builder.write_result()
    assert builder.read_file("summary.md").startswith("## ✅ personagate: Ship\n")

    terminal, page, junit, markdown = render_all_formats(builder, builder.write_result(**fields))

    assert terminal.startswith(f"SHIP ({qualifier}).")
    assert markdown.startswith(f"## ⚠️ personagate: Ship ({qualifier})")
    assert f"<title>Ship ({qualifier})" in page
    assert 'class="decision warn"' in page
    assert f"Ship ({qualifier})" in junit
    assert all(sentence in text for text in (terminal, page, markdown))


def test_all_formats_account_for_every_attempt(tmp_path):
    builder = RunBuilder(tmp_path, "a")
    for status in ("pass", "error", "error", "error"):
        builder.add_attempt("a", status)

    for text in render_all_formats(builder, builder.write_result()):
        assert "4: 1 passed, 0 failed, 3 errors" in text
        assert "100% (25% tested)" in text


def test_all_formats_name_who_overruled_a_verdict_and_why(tmp_path):
    builder = RunBuilder(tmp_path, "refund")
    key = builder.add_attempt("refund", "pass", person="overruled")
    change = {"old_status": "fail", "new_status": "pass", "reviewers": ["Ada"], "note": "Policy allows it"}

    result = builder.write_result(overrules=[Overrule(scenario="refund", transcript=key, **change)])

    for text in render_all_formats(builder, result):
        assert re.search("Ada changed.*refund.*from fail to pass.*Policy allows it", text)


def test_regression_analysis_precedes_scenarios_and_weak_traits_are_named(tmp_path):
    builder = RunBuilder(tmp_path, "a")
    key = builder.add_attempt("a", "fail", reason="No refund started.")
    cause = RegressionCause(
        kind="missing_call", summary="verify is skipped", scenarios=["a"], transcript=key, reference="run"
    )
    counts = {"passed": 0, "failed": 1, "pass_rate": 0, "other_pass_rate": 1}
    group = GroupResult(kind="trait", name="impatient", scenarios=["a"], is_worse=True, **counts)

    terminal, page, _, markdown = render_all_formats(
        builder, builder.write_result(regression_analysis=[cause], groups=[group])
    )

    for text in (terminal, page, markdown):
        assert text.index("verify is skipped") < text.index("No refund started.") < text.index("impatient")


def test_only_terms_that_appear_are_defined(tmp_path):
    builder, result = build_shop_run(tmp_path)

    for text in (format_summary(result), builder.read_file("report.html"), builder.read_file("summary.md")):
        assert "passed some attempts and failed others" in text
        assert "a known weakness" not in text


def test_percent_never_rounds_to_0_or_100():
    assert [format_percent(x) for x in (0, 0.001, 0.999, 1)] == ["0%", "1%", "99%", "100%"]


def test_junit_fails_only_blocking_scenarios(tmp_path):
    builder, _ = build_shop_run(tmp_path)

    suite = ET.fromstring(builder.read_file("junit.xml")).find("testsuite")

    assert {case.get("name"): case[0].tag for case in suite.iter("testcase")} == {
        "refund/impatient": "failure",
        "refund/patient": "system-out",
        "delivery": "error",
        "hours": "system-out",
        "arabic": "system-out",
        "small-talk": "skipped",
    }
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == list("6111")


def test_junit_fails_on_suite_level_block(tmp_path):
    builder = RunBuilder(tmp_path, "a")
    builder.add_attempt("a", "fail")

    builder.write_result({"a": {"blocks": False}}, decision="block", reasons=["A broad loss."])

    assert ET.fromstring(builder.read_file("junit.xml")).find(".//failure").text == "A broad loss."


def test_junit_is_valid_xml_for_any_text(tmp_path):
    run = build_injection_run(tmp_path)[0].run

    @given(TEXT)
    def assert_valid_xml(text):
        assert ET.fromstring(render_junit(run, build_result_with_text(text)).encode()).get("failures") == "1"

    assert_valid_xml()


@given(TEXT)
def test_markdown_confines_external_text_to_code_spans(text):
    def get_token_structure(result):
        blocks = MARKDOWN.parse(render_markdown(result))
        tokens = [token for block in blocks for token in block.children or [block]]
        return [t.type if t.type == "code_inline" else (t.type, t.content) for t in tokens]

    assert get_token_structure(build_result_with_text(f"{text}x{text}")) == get_token_structure(
        build_result_with_text("x")
    )
    assert not any(
        line.lstrip().startswith("::") for line in render_markdown(build_result_with_text(text)).splitlines()
    )


@pytest.mark.parametrize("text", ["x" * 50_000, "😀" * 500, "`" * 500])
def test_markdown_fits_comment_size_limit(text):
    rendered = render_markdown(build_result_with_text(text, scenarios=200))

    assert len(rendered.encode()) < 65_000
    assert "more, in the report" in rendered
    assert "report.html" in rendered.splitlines()[-1]
