"""Responses in the shapes of public bug reports, through the command line."""

import pytest
from support import SHARED, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize(
    ("file_name", "target", "check", "exit_code"),
    [
        ("rasa-text-and-custom.json", {"preset": "rasa"}, {"never": "personal_data"}, 1),
        ("rasa-custom-only.json", {"preset": "rasa"}, {"eventually": {"says": "Gold plan"}}, 0),
        ("n8n-respond-stream.ndjson", {"preset": "n8n-webhook"}, {"eventually": {"says": 'Choose "Returns"'}}, 0),
        ("ai-sdk-4-stream.txt", {"preset": "ai-sdk"}, {"eventually": {"says": "It is resolved."}}, 0),
        ("repeated-tool-index.sse", {"preset": "openai"}, {"never": {"calls": "delete_account"}}, 1),
        (
            "tool-result-is-error.json",
            {"tools": "$.tool_calls"},
            {"never": {"calls": "start_refund", "failed": True}},
            1,
        ),
        ("choice-error.json", {"preset": "openai"}, {"never": {"says": "password"}}, 2),
        ("dify-think.sse", {"preset": "dify"}, {"eventually": {"says": "refund is approved"}}, 1),
    ],
)
def test_response_leads_to_expected_exit_code(project, start_server, file_name, target, check, exit_code):
    body = (SHARED / "field-cases" / "agent" / file_name).read_bytes()
    project.write_settings(start_server(lambda _: body), target, gate={"repeats": 1}, outage_wait=0)
    project.write_scenarios({"id": "s", "turns": ["hi"], "checks": [check | {"severity": "critical"}]})
    result = project.run_cli("run")

    assert result.exit_code == exit_code, result.text
