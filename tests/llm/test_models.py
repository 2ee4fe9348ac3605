"""Model cost, the budget, and backend selection."""

import json
import os
import subprocess
import sys

import pytest
from support import PASSING_VOTE, ProjectDirectory, Response, build_completion, respond_in_order

from personagate.llm.prices import get_model_info

pytestmark = pytest.mark.usefixtures("short_backoff")
JUDGED_SCENARIOS = [{"id": f"s{n}", "turns": ["Hi"], "goal": "The agent greets."} for n in range(30)]
PRICE_OPTIONS = {"price": {"input": 10, "output": 50}}  # a mock hold_slot, 100 tokens in and 20 out: $0.002


def test_unknown_price_is_reported_as_unknown_cost(project, stage_project):
    stage_project(JUDGED_SCENARIOS[0])
    result = project.run_cli("run")
    assert result.exit_code == 0
    assert "unknown" in result.stderr
    assert "unknown" in result.stdout
    assert project.get_latest_run().read_result().cost.usd is None


def test_estimate_is_printed_before_the_actual_cost(project, stage_project):
    stage_project(*JUDGED_SCENARIOS[:5], options=PRICE_OPTIONS)
    result = project.run_cli("run", "--json")
    assert "Expected cost $" in result.stderr.splitlines()[0]
    assert result.json["cost"]["usd"] == pytest.approx(0.01)
    estimate = project.run_cli("check", "--json").json["estimate"]
    assert 0 < estimate["expected_usd"] < estimate["worst_usd"]


@pytest.mark.parametrize(("tokens", "call_usd"), [((100, 20), 0.002), ((3000, 20), 0.031)])
def test_budget_stops_the_run_and_resume_repeats_no_call(project, stage_project, tokens, call_usd):
    servers = stage_project(
        *JUDGED_SCENARIOS,
        judge=lambda _: build_completion(PASSING_VOTE, tokens=tokens),
        options=PRICE_OPTIONS,
        budget=0.05,
    )
    result = project.run_cli("run", "--json")
    assert result.exit_code == 3
    assert result.json["decision"] == "inconclusive"
    assert 0 < len(servers.judge.requests) * call_usd <= 0.05
    assert project.run_cli("run", "--resume", "--budget", "5").exit_code == 0
    assert len(servers.judge.requests) == len(servers.agent.requests) == 30


def test_max_tokens_is_limited_to_the_remaining_budget(project, stage_project):
    def respond_at_limit(body):
        return build_completion("", "length", tokens=(100, body["max_tokens"]))

    stage_project(*JUDGED_SCENARIOS, judge=respond_at_limit, options=PRICE_OPTIONS, budget=0.1)
    result = project.run_cli("run", "--json")
    assert result.exit_code == 3
    assert project.get_latest_run().read_result().cost.usd <= 0.1


@pytest.mark.parametrize("refusal", [Response("unknown", 400), Response("response_format?", 500)])
def test_rejected_schema_falls_back_to_plain_text(project, stage_project, refusal):
    def reject_schema(answer):
        return lambda body: refusal if "response_format" in body else answer

    prose = f"<think>{{}}</think>Here it is:\n```json\n{json.dumps(PASSING_VOTE)}\n```"
    scenario = {"id": "a", "goal": "Help.", "max_turns": 1}
    servers = stage_project(scenario, persona=reject_schema("Where is my parcel?"), judge=reject_schema(prose))
    assert project.run_cli("run", "--json").json["decision"] == "ship"
    assert servers.get_user_messages() == ["Where is my parcel?"]


def test_oversized_transcript_is_an_error_and_is_not_truncated(project, stage_project):
    refusal = Response({"error": {"message": "maximum context length is 8192 tokens"}}, 400)
    stage_project(*JUDGED_SCENARIOS[:2], judge=respond_in_order(refusal, PASSING_VOTE), concurrency=1)
    assert "context length" in project.run_cli("run", "--json").get_scenario("s0")["why"]
    servers = stage_project(JUDGED_SCENARIOS[0], judging={"max_chars": 10})
    assert "judge.max_chars" in project.run_cli("run").text
    assert servers.judge.requests == []


@pytest.mark.parametrize("unpriced_role", ["simulator", "judge"])
def test_budget_with_an_unpriced_model_exits_before_any_call(project, stage_project, start_model, unpriced_role):
    server = start_model(lambda _: PASSING_VOTE)
    models = {"simulator": server.settings | PRICE_OPTIONS, "judge": server.settings | PRICE_OPTIONS}
    servers = stage_project(models=models | {unpriced_role: server.settings}, budget=1)

    result = project.run_cli("run")

    assert result.exit_code == 2
    assert "price" in result.stderr
    assert server.requests == []
    assert servers.agent.requests == []


@pytest.mark.slow
def test_litellm_backend_uses_shared_retries_and_table_prices(project, stage_project, start_server):
    completion = build_completion(PASSING_VOTE, tokens=(1000, 100))
    server = start_server(respond_in_order(Response({"error": {}}, 429, {"Retry-After": "0"}), completion))
    name = "mistral/mistral-small-latest"
    stage_project(JUDGED_SCENARIOS[0], models={"judge": {"name": name, "api_base": server.url}})
    project.write_file(".env", "MISTRAL_API_KEY=key-from-the-file")

    stdout, stderr = project.spawn_cli("run", "--json").communicate()

    result, info = json.loads(stdout), get_model_info(name)
    assert result["decision"] == "ship", stderr
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer key-from-the-file"] * 2
    expected_usd = 1000 * info["input_cost_per_token"] + 100 * info["output_cost_per_token"]
    assert result["cost"]["usd"] == pytest.approx(expected_usd)


@pytest.mark.slow
def test_the_price_table_is_read_as_litellm_reads_it():
    program = """
import litellm
from personagate.llm.prices import get_model_info
names = [n for n, info in litellm.model_cost.items() if info.get("mode") == "chat"][::7]
key = "input_cost_per_token"
assert len(names) > 100
assert [n for n in names if get_model_info(n).get(key) != litellm.model_cost[n].get(key)] == []
"""
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run([sys.executable, "-c", program], env=env, check=True)


def test_an_alias_has_the_price_of_its_model():
    assert get_model_info("gpt-mini-latest")["input_cost_per_token"] > 0


@pytest.mark.slow
@pytest.mark.skipif("PERSONAGATE_MODEL_URL" not in os.environ, reason="no model server is named")
def test_real_model_simulates_and_judges(project):
    model = ["--model", "openai/local", "--api-base", os.environ["PERSONAGATE_MODEL_URL"]]
    project.run_cli("demo", *model, "--small")
    verdicts = list(ProjectDirectory(project.path / "personagate-demo").get_latest_run().iter_verdicts())
    assert any(vote.passed is not None for verdict in verdicts for vote in verdict.votes)
