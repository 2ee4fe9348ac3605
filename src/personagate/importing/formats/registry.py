"""All export formats, in the order in which they are tried."""

from personagate.common.errors import SetupError
from personagate.common.text import format_suggestion
from personagate.importing.formats.base import ExportFormat
from personagate.importing.formats.bots import BOT_FRAMEWORK, RASA
from personagate.importing.formats.chatgpt import CHATGPT
from personagate.importing.formats.datasets import DIALOGUE, INSPECT, N8N, TAU2
from personagate.importing.formats.helpdesks import CHATWOOT, INTERCOM, ZENDESK
from personagate.importing.formats.messages import MESSAGES
from personagate.importing.formats.observability import LANGFUSE, LANGSMITH
from personagate.importing.formats.opentelemetry import OPENTELEMETRY

FORMATS = (
    *(LANGFUSE, LANGSMITH, OPENTELEMETRY, INSPECT, TAU2, DIALOGUE, CHATGPT),
    *(N8N, RASA, BOT_FRAMEWORK, INTERCOM, ZENDESK, CHATWOOT, MESSAGES),
)


def get_format(name: str) -> ExportFormat:
    """Return the format that `--format name` selects. Raise SetupError if there is none."""
    formats = {export_format.name: export_format for export_format in FORMATS}
    if name.lower() not in formats:
        raise SetupError(f'--format "{name}" is unknown. {format_suggestion(name, formats)}')
    return formats[name.lower()]


def render_format_table() -> str:
    """Return the manual's Markdown table of formats."""
    rows = ["| Source | `--format` | What is read | Tested on |", "| --- | --- | --- | --- |"]
    for item in (MESSAGES, *FORMATS[:-1]):
        evidence = "Real exports" if item.has_real_samples else "The documented shape"
        rows.append(f"| {item.title} | `{item.name}` | {item.description} | {evidence} |")
    return "\n".join(rows)
