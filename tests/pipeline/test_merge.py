"""`merge`, `compare` and `history`: commands that read several runs."""

import shutil

import pytest
from gate_harness import GateHarness
from support import Response

from personagate.execution.plan import compute_shard

SCENARIO_IDS = list("abcdef")


@pytest.fixture
def harness(project, start_agent):
    return GateHarness(project, start_agent)


def run_shards(harness, count=2, **patterns):
    indices = range(1, count + 1)
    return [harness.run_suite("--shard", f"{i}/{count}", **patterns).json["path"] for i in indices]


def summarize_result(result):
    fields = ("id", "outcome", "passed", "failed", "change", "blocks")
    scenarios = [[scenario[field] for field in fields] for scenario in result["scenarios"]]
    return result["decision"], result["pass_rate"], result["weakened"], scenarios


@pytest.mark.parametrize(("pattern", "code"), [("x" + "." * 30, 0), (".x", 1)])
def test_merged_shards_give_same_decision_as_single_run(harness, pattern, code):
    harness.write_suite(*SCENARIO_IDS)
    harness.create_baseline("--as-is")
    single_run = harness.run_suite(a=pattern)

    merged = harness.run_cli("merge", *run_shards(harness, 4, a=pattern), "--json")

    assert merged.exit_code == code
    assert summarize_result(merged.json) == summarize_result(single_run.json)
    assert summarize_result(harness.run_cli("gate", "--json").json) == summarize_result(single_run.json)


def test_shards_are_found_in_artifact_directory_and_merge_can_be_accepted(harness):
    harness.write_suite(*SCENARIO_IDS)
    for index, path in enumerate(run_shards(harness)):
        shutil.move(path, harness.project.path / "artifacts" / f"job-{index}" / ".personagate" / "run")

    assert harness.run_cli("merge", "artifacts").exit_code == 0
    assert harness.accept_run("--as-is").exit_code == 0
    assert list(harness.read_counts()) == SCENARIO_IDS


def test_attempts_count_once_across_repeated_merges(harness):
    harness.write_suite(*SCENARIO_IDS)
    harness.create_baseline("--as-is")
    directories = run_shards(harness)
    assert harness.accept_run(directories[0], "--as-is").exit_code == 0

    for _ in range(2):
        harness.run_cli("merge", *directories)
        assert harness.accept_run("--as-is").exit_code == 0

    assert harness.read_counts() == dict.fromkeys(SCENARIO_IDS, (10, 0))


def test_missing_or_repeated_shard_exits_3_and_stays_incomplete(harness):
    harness.write_suite(*SCENARIO_IDS)
    first, second = run_shards(harness)

    repeated = harness.run_cli("merge", first, second, first, "--json")
    missing = harness.run_cli("merge", first, "nowhere", "--json")

    assert repeated.exit_code == 3
    assert missing.exit_code == 3
    assert missing.json["decision"] == "inconclusive"
    assert "repeats shard 1" in repeated.stderr
    assert "Shard 2 of 2 is missing" in missing.stderr
    assert (
        harness.run_cli("gate").exit_code,
        harness.accept_run().exit_code,
        harness.run_cli("merge", "nowhere").exit_code,
    ) == (3,) * 3


def test_block_takes_precedence_over_missing_shard(harness):
    harness.write_suite(*SCENARIO_IDS)
    path = harness.run_suite("--shard", f"{compute_shard('a', 2)}/2", a="x").json["path"]

    assert harness.run_cli("merge", path).exit_code == 1


@pytest.mark.parametrize("difference", ["the suite", "the agent's version", "the number of shards"])
def test_shards_of_different_runs_exit_3(harness, difference):
    harness.write_suite(*SCENARIO_IDS)
    first = harness.run_suite("--shard", "1/2").json["path"]
    if difference == "the suite":
        harness.write_suite(*SCENARIO_IDS, "g")
    harness.write_settings(target={"version": "2"} if "version" in difference else {})
    second = harness.run_suite("--shard", "2/3" if "number" in difference else "2/2").json["path"]

    result = harness.run_cli("merge", first, second)

    assert result.exit_code == 3
    assert f"they differ in {difference}" in result.stdout


def test_compare_reports_verdicts_and_ranks_variants(harness):
    variants = {name: {"version": name} for name in ("old", "same", "bad", "down")}
    harness.write_settings(variants=variants, gate={"confirm": 0})
    harness.write_suite("a", "b", "c")
    harness.run_suite("--variant", "old")
    harness.run_suite("--variant", "same", a="x....")
    harness.run_suite("--variant", "bad", a="x", b="x.")
    harness.run_suite("--variant", "down", **dict.fromkeys(["a", "b", "c"], lambda _: Response(status=503)))

    result = harness.run_cli("compare", "old", "down", "bad", "same", "--json").json
    text = harness.run_cli("compare", "bad", "old").stdout

    assert [run["verdict"] for run in result["runs"]] == [None, "inconclusive", "worse", "inconclusive"]
    assert result["ranking"] == ["old", "same", "bad", "down"]
    assert result["runs"][2]["worse"] == ["a"]
    assert result["runs"][0]["latency"] > 0
    assert text.startswith("old is better than bad. Up: a.")


def test_compare_excludes_modified_scenarios(harness):
    harness.write_suite("a", "b")
    assert harness.run_cli("compare").exit_code == 2
    harness.run_suite()
    harness.write_suite("a", "b", a={"turns": ["a", "a"]})
    harness.run_suite(a="x")

    result = harness.run_cli("compare", "--json").json

    assert [row["id"] for row in result["scenarios"]] == ["b"]
    assert result["runs"][1]["verdict"] == "inconclusive"
    assert result["notes"][0].endswith("the same judge: a.")


def test_history_shows_audit_log_trend_and_requirements_by_version(harness):
    assert "Nothing has been accepted" in harness.run_cli("history").stdout
    sections = {"requirements": {"R": "Helps"}, "gate": {"confirm": 0}}
    harness.write_settings(target={"version": "v1"}, **sections)
    harness.write_suite("a", a={"requirements": ["R"]})
    harness.run_suite()
    harness.accept_run("--as-is", reason="[bold]first[/bold] :smile:")
    harness.write_settings(target={"version": "v2"}, **sections)
    harness.run_suite(a="xx...")

    result, text = harness.run_cli("history", "--json").json, harness.run_cli("history").stdout

    assert [(r["decision"], r["accepted"]) for r in result["runs"]] == [("ship", True), ("block", False)]
    assert result["requirements"] == {"R": {"v1": 1.0, "v2": 0.6}}
    assert "[bold]first[/bold] :smile:" in text


def test_empty_shard_exits_0_without_shipping_and_merges(harness):
    harness.write_settings(gate={"on_error": "block"})
    harness.write_suite("a")
    result = [harness.run_suite("--shard", f"{index}/2") for index in (1, 2)]

    assert sorted((d.exit_code, d.json["decision"]) for d in result) == [(0, "inconclusive"), (0, "ship")]
    assert sum("This shard has no scenarios" in d.stderr for d in result) == 1
    assert harness.run_cli("merge", *(d.json["run"] for d in result), "--json").json["decision"] == "ship"


def test_scenarios_that_share_lock_run_in_one_shard(harness):
    harness.write_suite(*SCENARIO_IDS, **{scenario_id: {"locks": ["account"]} for scenario_id in SCENARIO_IDS})

    sizes = [len(harness.run_suite("--shard", f"{index}/2", "--repeats", 1).json["scenarios"]) for index in (1, 2)]

    assert sorted(sizes) == [0, 6]
