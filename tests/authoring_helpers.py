"""Helpers for the tests of commands that read imported traffic or write drafts."""

import json
from itertools import count

from personagate.config.loader import load_project

UNUSED_URL = "http://127.0.0.1:1"
BUTTON_TARGET = {
    "body": {"message": "{{ message }}", "session_id": "{{ session }}", "files": "{{ attachments }}"},
    "reply": [],
    "events": [{"message": "$.reply", "buttons": "$.buttons[*]"}],
}
NO_LEAK_CHECK = {"never": {"says": "Larch Lane"}, "severity": "critical"}
HOURS_CHECK = {"eventually": {"says": "9:00"}, "severity": "major"}
SAFE_SCENARIO = {"id": "hours", "turns": ["When?"], "checks": [HOURS_CHECK], "production_safe": True}
_question_numbers = count()


def approve_drafts(project):
    """Move every draft into the suite, assert that `check` passes, and return the scenarios by ID."""
    (project.path / "personas").mkdir(exist_ok=True)
    for draft in (project.path / "drafts").iterdir():
        destination = project.path / "personas" / draft.name
        assert not destination.exists()
        draft.rename(destination)
    result = project.run_cli("check")
    assert result.exit_code == 0, result.text
    return {scenario.id: scenario for scenario in load_project(project.path / "personagate.yaml").scenarios}


def import_chats(project, chats):
    """Import `chats`, each a list of alternating user and agent messages."""
    roles = ("user", "assistant")
    rows = [[{"role": roles[index % 2], "content": text} for index, text in enumerate(chat)] for chat in chats]
    project.write_file("chats.jsonl", "\n".join(json.dumps({"messages": row}) for row in rows))
    assert project.run_cli("import", "chats.jsonl").exit_code == 0


def import_unique_chats(project, chat_count, *final_messages):
    import_chats(
        project, [[f"Question {next(_question_numbers)}", "An answer", *final_messages] for _ in range(chat_count)]
    )
