"""The templates in ci/, with their shell steps run for real against a mock agent."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml
from support import REPO, Response

CI = REPO / "ci"
ACTION = yaml.safe_load((CI / "action.yml").read_text())
WORKFLOWS = sorted((CI / "github").glob("*.yml"))
CHECKS = [{"eventually": {"says": "9:00"}, "severity": "major"}]
pytestmark = pytest.mark.skipif(os.name == "nt", reason="the templates are for POSIX shells")


def find_executable(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


def find_step(steps, name):
    return next(s for s in steps if s.get("name", "").startswith(name))


class CiJob:
    """A clone of the user's repository, and as much of a CI runner as its shell steps need."""

    def __init__(self, project, temp):
        self.project, self.temp = project, temp
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PERSONAGATE_WAIT": "0",
            "GIT_CONFIG_GLOBAL": str(temp / "gitconfig"),
            "RUNNER_TEMP": str(temp),
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(CI),
            **{f"GITHUB_{n}": str(temp / n) for n in ("OUTPUT", "STEP_SUMMARY", "PATH")},
        }

    def run_shell(self, script, **env):
        command = [find_executable("bash"), "-eo", "pipefail", "-c", script]
        options = {"cwd": self.project.path, "capture_output": True, "text": True}
        return subprocess.run(command, env=self.env | env, **options)

    def push_main(self):
        """Push the project as main, and delete the remote-tracking ref."""
        script = """
            git config --global user.name Test; git config --global user.email test@example.com
            git init -q --bare -b main "$RUNNER_TEMP/origin"; git init -q -b main
            git add .; git commit -qm first
            git remote add origin "$RUNNER_TEMP/origin"; git push -qu origin main
            git update-ref -d refs/remotes/origin/main
        """
        self.run_shell(script).check_returncode()

    def run_action_step(self, name, context=(), /, **inputs):
        """Run one of the action's steps. `context` has the values of other expressions."""
        script, env = self.resolve_action_step(name, context, inputs)
        return self.run_shell(script, **env)

    def resolve_action_step(self, name, context, inputs):
        """Return the script of a step, and its environment."""
        values_by_name = {key: spec["default"] for key, spec in ACTION["inputs"].items()}
        values_by_name |= {"baseline-branch": ""} | {k.replace("_", "-"): v for k, v in inputs.items()}
        values = {f"inputs.{k}": v for k, v in values_by_name.items()} | {"runner.temp": str(self.temp)}
        values |= dict(context)
        step = find_step(ACTION["runs"]["steps"], name)
        env = {
            key: re.sub(r"\$\{\{ (.+?) \}\}", lambda match: values[match[1]], text) for key, text in step["env"].items()
        }
        return step["run"], env

    @property
    def outputs(self):
        return dict(line.split("=", 1) for line in (self.temp / "OUTPUT").read_text().splitlines())

    @property
    def result(self):
        return json.loads((self.temp / "personagate-report" / "result.json").read_text())


@pytest.fixture
def job(project, start_agent, tmp_path_factory):
    """The agent returns `job.replies` in order, then repeats the last."""
    job = CiJob(project, tmp_path_factory.mktemp("runner"))
    job.replies = ["At 9:00."]
    job.agent = start_agent(lambda *_: job.replies.pop(0) if job.replies[1:] else job.replies[0])
    fast_settings = {"gate": {"repeats": 1, "depth": 2}, "retries": 0, "outage_wait": 0}
    project.write_settings(job.agent, concurrency=1, **fast_settings)
    project.write_scenarios(*({"id": name, "turns": ["Hours?"], "checks": CHECKS} for name in "abcd"))
    return job


def accept_baseline(project):
    assert project.run_cli("run").exit_code == 0
    assert project.run_cli("accept", "--by", "Ada", "--reason", "first").exit_code == 0


@pytest.mark.slow
def test_outage_is_retried_and_only_final_result_is_annotated(job, project, start_agent):
    def reply_after_first_decision(*_):
        return "At 9:00." if any(project.path.rglob("result.json")) else Response(status=503)

    project.write_settings(start_agent(reply_after_first_decision), gate={"repeats": 1}, retries=0, outage_wait=0)

    process = job.run_action_step("Run the gate")

    assert process.returncode == 0, process.stderr
    assert job.outputs["decision"] == "ship", process.stderr
    assert "Retrying" in process.stderr
    assert "::warning" not in process.stderr
    assert (job.temp / "STEP_SUMMARY").read_text("utf-8").count("personagate:") == 1
    assert len(list((job.temp / "personagate-report").iterdir())) == 4


@pytest.mark.slow
def test_failure_before_outage_is_retried_and_does_not_block(job, project):
    accept_baseline(project)
    job.replies[:] = ["Closed.", Response(status=503)]

    process = job.run_action_step("Run the gate")

    assert process.returncode == 0
    assert job.outputs["decision"] == "inconclusive"
    assert "Retrying" in process.stderr


@pytest.mark.slow
def test_pull_request_uses_target_branch_baseline(job, project):
    accept_baseline(project)
    job.push_main()
    (project.path / "personagate.baseline.json").unlink()
    job.replies[:] = ["Closed."]

    process = job.run_action_step("Run the gate", baseline_branch="main", only="a\n b\n", no_models="true")

    assert process.returncode == 1, process.stderr
    assert [s["change"] for s in job.result["scenarios"]] == ["regressed"] * 2


@pytest.mark.slow
def test_weakened_suite_blocks_until_approved(job, project):
    accept_baseline(project)
    job.push_main()
    project.write_scenarios({"id": "a", "turns": ["Hours?"], "checks": CHECKS})

    assert job.run_action_step("Run the gate", baseline_branch="main").returncode == 1
    assert job.run_action_step("Run the gate", baseline_branch="main", allow_baseline_changes="true").returncode == 0


@pytest.mark.slow
def test_control_url_input_turns_regression_into_drift(job, project, start_agent):
    accept_baseline(project)
    job.replies[:] = ["Closed."]

    process = job.run_action_step("Run the gate", only="a", control_url=start_agent(lambda *_: "Closed.").url)

    assert process.returncode == 0, process.stderr
    assert job.result["drifted"] == ["a"]


@pytest.mark.parametrize("signal_name", ["SIGINT", pytest.param("SIGTERM", marks=pytest.mark.slow)])
def test_cancelling_the_step_runs_teardown(job, project, start_agent, start_server, signal_name):
    has_started, may_reply = threading.Event(), threading.Event()
    agent = start_agent(lambda *_: has_started.set() or (may_reply.wait(60) and "At 9:00."))
    backend = start_server(lambda _: {})
    project.write_settings(agent, {"backend": {"clean": {"url": backend.url}}}, gate={"repeats": 1})
    project.write_scenarios({"id": "a", "turns": ["Hours?"], "checks": CHECKS, "teardown": "clean"})
    script, env = job.resolve_action_step("Run the gate", (), {})
    # A shell cannot trap a signal that it inherited as ignored, as SIGINT is in a background test run.
    inherited_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(["bash", "-ec", script], cwd=project.path, env=job.env | env, stdin=subprocess.DEVNULL)
    signal.signal(signal.SIGINT, inherited_handler)

    assert has_started.wait(60)
    process.send_signal(getattr(signal, signal_name))
    exit_code = process.wait(60)
    may_reply.set()

    assert exit_code == 130
    assert len(backend.requests) == 1


def test_setup_error_removes_stale_reports(job, project):
    project.write_file("personagate-report/result.json", '{"decision": "ship"}')
    project.write_file("personagate.yaml", "targt: {}")

    process = job.run_shell(str(CI / "gate.sh"))

    assert process.returncode == 2
    assert not list((project.path / "personagate-report").iterdir())


@pytest.mark.slow
def test_exhausted_budget_is_not_retried(job, project, start_model):
    judge = start_model(lambda body: {}, price={"input": 1000, "output": 1000})
    project.write_settings(job.agent, models={"judge": judge.settings}, budget=0.0001)
    project.write_scenarios({"id": "a", "turns": ["Hours?"], "goal": "It answers."})

    process = job.run_shell(str(CI / "gate.sh"))

    assert process.returncode == 3
    assert "Retrying" not in process.stderr


@pytest.mark.slow
def test_shards_merge_and_missing_shard_fails(job):
    shards = job.temp / "shards"
    for number, code in ((1, 3), (2, 0)):
        job.run_action_step("Run the gate", shard=f"{number}/2", name="part").check_returncode()
        shutil.move(job.outputs["path"], shards / f"shard-{number}")

        assert job.run_action_step("Run the gate", merge=str(shards)).returncode == code
    assert len(job.result["scenarios"]) == 4


@pytest.mark.slow
def test_accept_workflow_records_merging_user_and_waivers(job):
    job.push_main()
    job.replies[:] = ["Closed."]
    assert job.run_action_step("Run the gate").returncode == 1
    steps = yaml.safe_load((CI / "github" / "accept.yml").read_text())["jobs"]["accept"]["steps"]
    values_by_name = {"RUN": job.outputs["path"], "REASON": 'a "$(reason)"', "GITHUB_ACTOR": "merger"}

    process = job.run_shell(find_step(steps, "Accept")["run"], GITHUB_ACTOR_ID="1", WAIVE="*", **values_by_name)

    assert process.returncode == 0, process.stderr
    baseline = job.run_shell('git -C "$RUNNER_TEMP/origin" show main:personagate.baseline.json').stdout
    assert "merger" in baseline
    assert "$(reason)" in baseline
    assert job.run_shell("git status --porcelain").stdout == ""


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "code"), [("At 9:00.", 0), ("Closed.", 1), (Response(status=503), 75)])
def test_gitlab_job_distinguishes_pass_block_and_outage(job, project, reply, code):
    accept_baseline(project)
    job.push_main()
    job.replies[:] = [reply]
    (script,) = yaml.safe_load((CI / "gitlab-ci.yml").read_text())[".personagate"]["script"]

    process = job.run_shell(script, source_directory=str(REPO), CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main")

    assert process.returncode == code, process.stderr
    assert (project.path / "personagate-report" / "junit.xml").is_file()


@pytest.mark.slow
def test_action_installs_from_its_checkout(job):
    job.run_action_step("Install", {"steps.python.outputs.python-path": sys.executable}).check_returncode()
    installed = (job.temp / "PATH").read_text().strip()
    job.env["PATH"] = f"{installed}{os.pathsep}{job.env['PATH']}"

    assert job.run_shell("command -v personagate").stdout.startswith(installed)
    assert job.run_action_step("Run the gate").returncode == 0


@pytest.fixture
def post_comment(job, start_server):
    def run_comment_step(handle_request, has_summary=True):
        api = start_server(handle_request)
        job.env |= {"GITHUB_API_URL": api.url, "GITHUB_REPOSITORY": "o/r"}
        if has_summary:
            (job.temp / "personagate-report").mkdir()
            (job.temp / "personagate-report" / "summary.md").write_text("Ship")
        context = {
            "github.token": "token",
            "github.event.pull_request.number": "7",
            "steps.upload.outputs.artifact-url": "http://example.com/artifact",
        }
        return job.run_action_step("Comment", context)

    return run_comment_step


def test_comment_script_updates_only_its_own_comment(post_comment):
    bot, marker = {"login": "github-actions[bot]"}, "<!-- personagate: personagate -->"
    comments = [{"id": n, "user": bot, "body": "Coverage"} for n in range(1, 100)]
    comments.append({"id": 100, "user": {"login": "someone"}, "body": marker})

    def handle_request(request):
        if request.method == "GET":
            start = (int(request.path.rsplit("=", 1)[1]) - 1) * 100
            return comments[start : start + 100]
        if (request.method, request.path) == ("POST", "/repos/o/r/issues/7/comments"):
            comments.append({"id": len(comments) + 1, "user": bot, **request.json})
        elif (request.method, request.path) == ("PATCH", "/repos/o/r/issues/comments/101"):
            comments[100] |= request.json
        return {}

    post_comment(handle_request, has_summary=False)
    assert "no decision" in comments[100]["body"]
    post_comment(handle_request)

    assert len(comments) == 101
    assert "Ship" in comments[100]["body"]
    assert "(http://example.com/artifact)" in comments[100]["body"]


def test_read_only_token_produces_warning(post_comment):
    process = post_comment(lambda request: Response(status=403))

    assert process.returncode == 0
    assert process.stdout.startswith("::warning::No comment was posted")


def test_shell_steps_contain_no_expressions():
    jobs = [j for file in WORKFLOWS for j in yaml.safe_load(file.read_text())["jobs"].values()]
    scripts = [s["run"] for job in [*jobs, ACTION["runs"]] for s in job["steps"] if "run" in s]

    assert scripts
    assert not [script for script in scripts if "${{" in script]


def test_gate_script_passes_shellcheck():
    subprocess.run([find_executable("shellcheck"), CI / "gate.sh"], check=True)


def test_workflows_and_action_pass_actionlint(project):
    """actionlint checks the inputs of local actions only, and the steps of workflows only."""
    actionlint = find_executable("actionlint")
    project.write_file("ci/action.yml", ACTION)
    for file in WORKFLOWS:
        text = file.read_text().replace("YOUR_ORG/personagate/ci@main", "./ci")
        project.write_file(f".github/workflows/{file.name}", text)
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    jobs = {"steps": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": jobs}
    project.write_file(".github/workflows/steps.yml", steps)
    (project.path / ".git").mkdir()

    subprocess.run([actionlint], cwd=project.path, check=True)
