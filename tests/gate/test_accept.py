"""`personagate accept`: top-ups, pooling, waivers and refusals."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from gate_harness import BASELINE_FILENAME, fail_first
from support import FAILING_VOTE, PASSING_VOTE, Response


def read_audit_log(harness):
    return harness.run_cli("history", "--json").json["audit"]


def test_accept_tops_up_shallow_run_and_records_audit_entry(harness):
    harness.write_suite("a", "b")
    harness.run_suite("--by", "Tess")

    result = harness.accept_run(reason="first baseline")

    assert harness.read_counts() == {"a": (20, 0), "b": (20, 0)}
    assert "Topping up" in result.stderr
    (line,) = read_audit_log(harness)
    assert line["by"] == "Ada"
    assert line["tested_by"] == "Tess"
    assert line["reason"] == "first baseline"
    assert harness.run_cli("gate").exit_code == 0


def test_as_is_skips_top_up_and_reports_uncertainty(harness):
    harness.write_suite("a")

    result = harness.create_baseline("--as-is")

    assert harness.read_counts() == {"a": (5, 0)}
    assert harness.request_counts["a"] == 5
    assert "5 of 5 for a fits a true rate as low as 57%" in result.stderr


def test_outage_during_top_up_gives_shallow_baseline_and_keeps_run_complete(harness):
    harness.write_suite("a")
    harness.run_suite()
    harness.set_patterns(a=lambda _: Response(status=503))

    result = harness.accept_run()

    assert result.exit_code == 0
    assert harness.read_counts() == {"a": (5, 0)}
    assert "The baseline is thin" in result.stderr
    assert harness.run_cli("gate", "--json").json["decision"] == "ship"


def test_production_agent_is_not_topped_up(harness):
    harness.write_settings(target={"environment": "production"})
    harness.write_suite("a")
    harness.run_suite("--allow-production")

    result = harness.accept_run()

    assert result.exit_code == 0
    assert harness.request_counts["a"] == 5
    assert "in production" in result.stderr
    assert (harness.project.path / "personagate.examples.jsonl").read_text() == ""


def test_setup_error_during_top_up_keeps_run_acceptable(harness):
    harness.write_suite("a")
    harness.run_suite()
    harness.set_patterns(a=lambda _: Response(status=401))

    refused = harness.accept_run()

    assert refused.exit_code == 2
    assert "--as-is" in refused.stderr
    assert harness.accept_run("--as-is").exit_code == 0


def test_top_up_requires_same_agent_version(harness):
    harness.write_settings(target={"version": "1"})
    harness.write_suite("a")
    harness.run_suite()
    harness.write_settings(target={"version": "2"})

    assert harness.accept_run().exit_code == 2
    assert harness.request_counts["a"] == 5


def test_run_before_suite_edit_is_neither_accepted_nor_shipped(harness):
    harness.write_suite("a")
    harness.run_suite()
    harness.write_suite("a", a={"turns": ["another question"]})

    gated = harness.run_cli("gate", "--json")

    assert gated.exit_code == 3
    assert gated.json["decision"] == "inconclusive"
    assert harness.accept_run().exit_code == 3
    assert harness.request_counts["a"] == 5


def test_unchanged_runs_are_pooled_and_counted_once(harness):
    harness.write_suite("a")
    first = harness.create_baseline("--as-is").json["run"]
    harness.accept_run("--as-is")
    assert harness.read_counts() == {"a": (5, 0)}
    harness.accept_run()
    assert harness.read_counts() == {"a": (20, 0)}

    harness.create_baseline()
    harness.accept_run()
    harness.accept_run(first)

    assert harness.read_counts() == {"a": (25, 0)}
    assert len(read_audit_log(harness)) == 6


def test_reimported_file_is_counted_once(harness):
    harness.write_suite("a")
    for text, passes in [("Hi", 1), ("Hi", 1), ("Hello", 2)]:
        messages = [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes?"}]
        harness.project.write_file("chats.jsonl", json.dumps({"messages": messages, "ok": True}))
        harness.run_cli("import", "chats.jsonl", "--label-field", "ok")

        assert harness.accept_run().exit_code == 0
        assert harness.read_counts() == {"imported": (passes, 0)}


def test_audit_log_is_append_only_and_written_only_by_accept(harness):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    log = harness.project.path / "personagate.audit.jsonl"
    before = log.read_bytes()
    harness.commit_all()

    harness.run_suite(a="x")
    assert harness.run_git("status", "--porcelain") == ""
    harness.accept_run("--waive", "a", by="Zoë", reason='two\nlines, "quoted" \udc80')

    assert log.read_bytes().startswith(before)
    last = json.loads(log.read_bytes().splitlines()[1])
    assert last["by"] == "Zoë"
    assert last["decision"] == "block"
    assert last["lowered"] == ["a"]


def test_unwaived_scenario_below_floor_is_refused_before_top_up(harness):
    harness.write_suite("refund", "b")
    harness.run_suite(refund="x")

    refused, typo = harness.accept_run(), harness.accept_run("--waive", "refnud")

    assert refused.exit_code == 1
    assert harness.request_counts["b"] == 5
    assert "--waive" in refused.stderr
    assert not (harness.project.path / BASELINE_FILENAME).exists()
    assert 'Did you mean "refund"?' in typo.stderr
    assert harness.accept_run("--waive", "refund").exit_code == 0


def test_top_up_below_floor_is_refused(harness):
    harness.write_suite("a")
    harness.run_suite(a="....." + "x." * 10)

    assert harness.accept_run().exit_code == 1


def test_waiver_blocks_on_regression_and_ends_on_recovery(harness):
    harness.write_suite("a")
    harness.create_baseline("--waive", "a", a="..x")

    assert harness.run_suite(a="..x").exit_code == 0
    assert harness.accept_run().exit_code == 0
    assert harness.run_suite(a="x").get_scenario("a")["blocks"]
    assert harness.accept_run().exit_code == 1
    assert harness.run_suite("--repeats", 20).get_scenario("a")["change"] == "improved"
    harness.accept_run()
    assert harness.read_counts() == {"a": (20, 0)}
    assert not harness.read_entries()["a"].waived


def test_run_with_errors_is_refused(harness):
    harness.write_suite("a", "b")
    harness.run_suite(**dict.fromkeys("ab", lambda _: Response(status=503)))

    refused = harness.accept_run("--waive", "a")

    assert refused.exit_code == 3
    assert "--rerun-errors" in refused.stderr


def test_deep_baseline_does_not_hide_unconfirmed_run_below_floor(harness):
    harness.write_suite("a")
    harness.create_baseline()
    harness.set_patterns(a="x.x.x")
    harness.run_cli("simulate")

    assert harness.accept_run("--as-is").exit_code == 1


def test_only_full_run_removes_baseline_entry(harness):
    harness.write_suite("a", "b", "c")
    harness.create_baseline("--as-is")
    assert harness.run_suite("--only", "a").json["weakened"] == []
    harness.write_suite("a", "b")

    harness.run_suite("--only", "a")
    harness.accept_run("--as-is")
    assert harness.read_counts() == {"a": (10, 0), "b": (5, 0), "c": (5, 0)}

    assert harness.run_suite().json["weakened"] == ["Removed from the suite since the baseline: c."]
    assert harness.accept_run("--as-is").json["removed"] == ["c"]
    assert list(harness.read_counts()) == ["a", "b"]


def test_changed_judge_is_not_reported_as_regression(harness, start_model):
    votes = [PASSING_VOTE]
    judge = start_model(lambda _: votes[0], price={"input": 1, "output": 1})
    sections = {"models": {"judge": judge.settings}, "gate": {"repeats": 2, "confirm": 0}}
    harness.write_settings(**sections)
    harness.write_suite("a", "b", a={"goal": "Help."})
    harness.create_baseline("--as-is")

    harness.write_settings(**sections, judge={"guide": "Be harsh."})
    stale = harness.run_cli("gate", "--json")
    votes[0] = FAILING_VOTE
    result = harness.run_suite()

    assert stale.exit_code == 3
    assert stale.json["decision"] == "inconclusive"
    assert "personagate judge" in stale.json["incomplete"][0]
    assert [s["change"] for s in result.json["scenarios"]] == ["unknown", "same"]
    assert result.exit_code == 1
    assert "changed since the baseline" in result.json["weakened"][0]


def test_concurrent_accept_is_refused(harness):
    harness.write_suite("a")
    harness.run_suite()

    with FileLock(harness.project.path / ".personagate" / "accept.lock"):
        result = harness.accept_run()

    assert result.exit_code == 2
    assert "Another accept" in result.stderr


@pytest.mark.parametrize("blank", [{"by": " "}, {"reason": ""}])
def test_blank_name_or_reason_is_refused(harness, blank):
    harness.write_suite("a")
    harness.run_suite()

    assert harness.accept_run(**blank).exit_code == 2


def test_offline_commands_need_no_variables_and_store_no_secret(harness, start_model):
    judge = start_model(lambda _: PASSING_VOTE, price={"input": 1, "output": 1})
    judge.settings |= {"api_key": "${KEY}", "name": "${JUDGE}"}
    harness.write_settings(target={"url": "${URL}"}, models={"judge": judge.settings}, gate={"repeats": 1})
    harness.write_suite("a", a={"goal": "Help."})
    env = {"URL": harness.server.url, "KEY": "sk-very-secret-1", "JUDGE": "openai/mock"}
    shard = harness.run_cli("run", "--shard", "1/1", "--json", env=env).json["path"]

    harness.run_cli("accept", "--as-is", "--by", "Ada", "--reason", f"key {env['KEY']}", env=env)
    codes = [
        harness.run_cli("merge", shard).exit_code,
        harness.run_cli("gate").exit_code,
        harness.accept_run("--as-is").exit_code,
        harness.run_cli("compare").exit_code,
        harness.run_cli("history").exit_code,
    ]

    assert codes == [0] * 5
    assert not any(env["KEY"] in f.read_text() for f in harness.project.path.glob("personagate.*"))


def test_top_up_that_exhausts_budget_writes_nothing_and_can_resume(harness, start_model):
    judge = start_model(lambda _: PASSING_VOTE, price={"input": 100, "output": 100}, max_tokens=20)
    sections = {"judge": {"votes": 1}, "gate": {"repeats": 1, "depth": 6}, "concurrency": 1}
    harness.write_settings(models={"judge": judge.settings}, **sections)
    harness.write_suite("a", a={"goal": "Help."})
    harness.run_suite()

    stopped = harness.accept_run("--budget", 0.001)

    assert stopped.exit_code == 3
    assert not (harness.project.path / BASELINE_FILENAME).exists()
    assert harness.run_cli("gate").exit_code == 0
    assert harness.accept_run().exit_code == 0
    assert harness.read_counts() == {"a": (6, 0)}
    assert harness.request_counts["a"] == 6


def test_reports_include_attempts_of_refused_top_up(harness):
    harness.write_suite("a")
    assert harness.run_suite().exit_code == 0
    harness.set_patterns(a="x")

    assert harness.accept_run().exit_code == 1
    assert harness.project.get_latest_run().read_result().decision == "block"


def test_top_up_requires_same_address(harness, start_agent):
    harness.write_suite("a")
    harness.run_suite()
    other = harness.server = start_agent(lambda *_: "good")
    harness.write_settings()

    result = harness.accept_run()

    assert result.exit_code == 2
    assert other.requests == []
    assert "another address" in result.stderr


def test_examples_mask_card_numbers(harness):
    harness.write_suite("a")
    harness.create_baseline("--as-is", a=lambda _: "good: 4111 1111 1111 1111")

    assert "good: **** **** **** 1111" in (harness.project.path / "personagate.examples.jsonl").read_text()


def test_one_glob_onboards_agent_below_floor(harness):
    harness.write_suite("weak", "lucky", "good")
    harness.run_suite(weak="x..", lucky="....." + "x." * 10)

    refused = harness.accept_run()
    accepted = harness.accept_run("--waive", "*")

    assert "--waive '*'" in refused.stderr
    assert "gate.floor" in refused.stderr
    assert [scenario["waived"] for scenario in accepted.json["scenarios"]] == [True, True, False]


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_audit_write_changes_no_file(harness, monkeypatch, error):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    harness.commit_all()
    harness.run_suite()
    replace_file = Path.replace

    def fail_on_audit_log(path, target):
        if target.name == "personagate.audit.jsonl":
            raise error
        return replace_file(path, target)

    monkeypatch.setattr(Path, "replace", fail_on_audit_log)

    assert harness.accept_run("--as-is").exit_code not in (0, 1)
    assert harness.run_git("status", "--porcelain") == ""


@pytest.mark.slow
def test_accept_that_died_between_two_files_is_completed_by_next_command(harness):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    harness.run_suite()
    script = """
import os, pathlib
from personagate.cli import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda path, to: os._exit(9) if to.name == "personagate.audit.jsonl" else replace(path, to)
main()
"""
    arguments = ["accept", "--as-is", "--by", "Ada", "--reason", "fine"]

    process = subprocess.run([sys.executable, "-c", script, *arguments], cwd=harness.project.path)

    assert process.returncode == 9
    assert len(read_audit_log(harness)) == 2
    assert harness.read_counts() == {"a": (10, 0)}


@pytest.mark.slow
def test_kill_during_top_up_leaves_result_unchanged(harness):
    harness.write_settings(concurrency=1, gate={"confirm": 0})
    harness.write_suite("a")
    expected = harness.run_suite().json

    def kill_on_fourth_request(index):
        if index == 3:
            process.kill()
        return "bad" if index < 2 else "good"

    harness.set_patterns(a=kill_on_fourth_request)
    with harness.project.spawn_cli("accept", "--by", "Ada", "--reason", "fine") as process:
        process.communicate()

    assert harness.request_counts["a"] == 4
    assert harness.run_cli("gate", "--json").json == expected
    harness.set_patterns()
    assert harness.accept_run().exit_code == 0
    assert harness.read_counts() == {"a": (18, 2)}
    assert harness.run_cli("gate", "--json").json["attempts"] == 20


def test_refused_top_up_does_not_ship_unconfirmed_run(harness):
    harness.write_settings(gate={"floor": 0.1}, concurrency=1)
    harness.write_suite("a")
    harness.run_suite(a="x.x..")
    harness.write_settings(concurrency=1)
    assert harness.run_cli("gate").exit_code == 3
    harness.set_patterns(a=fail_first(3))

    assert harness.accept_run().exit_code == 1
    gated = harness.run_cli("gate", "--json")

    assert gated.exit_code == 3
    command = gated.json["incomplete"][0].rpartition("personagate ")[2].split()
    assert harness.run_cli(*command, "--json").json["decision"] == "ship"


def test_compare_exits_1_if_later_run_is_worse(harness):
    harness.write_suite("a")
    good_id, bad_id = (harness.run_suite(a=pattern).json["run"] for pattern in ".x")

    assert harness.run_cli("compare", good_id, bad_id).exit_code == 1
    assert harness.run_cli("compare", bad_id, good_id).exit_code == 0
