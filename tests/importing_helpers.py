"""Helpers for the tests of `import`."""

import json

QUESTION, ANSWER = "Where is order A-1?", "It shipped today."
ARGUMENTS, RESULT = {"order": "A-1"}, {"status": "shipped"}
EXCHANGE = [f"user: {QUESTION}", f"agent: {ANSWER}"]
TOOL_EXCHANGE = [EXCHANGE[0], f"tool: get_order {ARGUMENTS} {RESULT}", EXCHANGE[1]]


def to_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def run_import(project, content, *options, name="chats.jsonl"):
    """Import `content`: bytes, text, or data to write as JSON."""
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    (project.path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return project.run_cli("import", name, *options)


def describe_event(event):
    match event.type:
        case "message":
            return f"agent: {event.text}"
        case "tool_call":
            return f"tool: {event.name} {event.args} {f'error: {event.error}' if event.error else event.result}"
        case "button":
            return f"button: {event.label}"
        case "attachment":
            return f"attachment: {event.url or event.name}"
    return f"{event.type}: {event.text}"


def read_conversations(project):
    """Return one line for each user message, attachment and event of each conversation in the latest run."""
    conversations = []
    for transcript in sorted(project.get_latest_run().iter_transcripts(), key=lambda transcript: transcript.attempt):
        conversations.append(lines := [])
        for turn in transcript.turns:
            lines += [f"user: {turn.user}"] if turn.user else []
            lines += map(describe_event, [*turn.attachments, *turn.events])
    return conversations
