import pytest
from target_helpers import build_settings


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            "url: http://a\n  preset: n8n_chat",
            '4: target.preset: there is no preset "n8n_chat". Did you mean "n8n-chat"?',
        ),
        ("url: http://a\n  rate_limit_timeout: 5", 'unknown key "rate_limit_timeout"'),
        ("timeout: 5", '"url" is missing'),
        ("url: example.com/chat", "not an HTTP or WebSocket URL"),
        ("url: http://a\n  python: a.py:b", "Keep one"),
        ("url: http://a\n  body: {text: '{{ mesage }}'}", 'Did you mean "message"?'),
        ("url: http://a\n  body: {text: hello}", "does not send the message"),
        ("url: http://a\n  headers: {'A b': c}", "not a header name"),
        ("url: http://a\n  poll: {until: status is done}", "not a JSONPath filter"),
    ],
)
def test_check_reports_invalid_target_setting(project, keys, expected):
    project.write_file("personagate.yaml", f"target:\n  environment: test\n  {keys}\n")
    result = project.run_cli("check")

    assert result.exit_code == 2
    assert expected in result.stderr


def test_url_from_unset_variable_is_reported_by_name(project):
    project.write_settings("${NO_SUCH_URL}")
    project.write_scenarios({"id": "a", "turns": ["hi"], "goal": "Help"})

    assert "NO_SUCH_URL is not set" in project.run_cli("check").stderr


def test_settings_override_preset_fields():
    extended = build_settings("http://a", preset="a2a", body={"id": 2}, headers={"a2a-version": "1.1"})
    replaced = build_settings("http://a", preset="n8n-chat", body={"q": "{{ message }}"}, reply="$.x")

    assert extended.body["id"] == 2
    assert extended.body["method"] == "SendMessage"
    assert extended.headers == {"a2a-version": "1.1"}
    assert replaced.body == {"q": "{{ message }}"}
    assert replaced.reply == ["$.x"]
