import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from personagate.common.redaction import FreeText, Redactor, find_redacted_variables
from personagate.records.transcript import Fault, ToolCall, Transcript, Turn

TOKEN = "tok-12345678"
RUNTIME_TOKENS = [f"eyJhbGciOi.{index * 7919:012d}" for index in range(300)]
RUNTIME_REDACTOR = Redactor({})
for runtime_token in RUNTIME_TOKENS:
    RUNTIME_REDACTOR.register("setup.token", runtime_token)


def test_encoded_secret_is_redacted_and_short_value_is_kept():
    redactor = Redactor({"ENV": "test", "KEY": 'p@ss/"word'})

    assert redactor.redact_text("a test of p%40ss%2F%22word") == "a test of [secret:KEY]"


def test_only_annotated_fields_are_redacted_at_any_depth():
    class Note(BaseModel):
        id: str
        text: FreeText | None

    class Notebook(BaseModel):
        notes: dict[str, list[Note]]

    notebook = Notebook(notes={"page": [Note(id=TOKEN, text=TOKEN)]})

    assert Redactor({"KEY": TOKEN}).redact_record(notebook).notes == {"page": [Note(id=TOKEN, text="[secret:KEY]")]}


def test_transcript_redaction_covers_all_text_and_round_trips():
    call = ToolCall(name=TOKEN, args={"key": TOKEN}, result=[TOKEN], error=TOKEN)
    transcript = Transcript(
        scenario="a",
        attempt=1,
        ending="agent_fault",
        turns=[Turn(number=1, user=TOKEN, messages=[TOKEN], tools=[call], data={"a": TOKEN}, handoffs=[TOKEN])],
        fault=Fault(source="agent", kind="status", detail=TOKEN),
        note=TOKEN,
        values={"setup.token": TOKEN},
        effects={"order": {"token": TOKEN}},
    )
    redactor = Redactor({"KEY": TOKEN})

    redacted = redactor.redact_record(transcript)

    assert TOKEN not in redacted.model_dump_json()
    assert find_redacted_variables(redacted) == {"KEY"}
    assert redactor.restore_record(redacted).model_dump() == transcript.model_dump()


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


ENCODERS = {
    "quote": quote,
    "quote_plus": quote_plus,
    "lower_case_percent": lambda text: re.sub("%..", lambda match: match[0].lower(), quote(text, safe="")),
    "double_quote": lambda text: quote(quote(text, safe=""), safe=""),
    "html": html.escape,
    "html_hex": lambda text: re.sub(r"[^\w.-]", lambda match: f"&#x{ord(match[0]):X};", text),
    "html_decimal": lambda text: re.sub(r"[^\w.-]", lambda match: f"&#{ord(match[0])};", text),
    "json": json.dumps,
    "php_json": lambda text: json.dumps(text).replace("/", "\\/"),
    "double_json": lambda text: json.dumps(json.dumps(text)),
    "hex": lambda text: text.encode().hex(),
    "base64": encode_base64,
    "basic_auth": lambda text: encode_base64(f"user:{text}"),
    "base64_in_json": lambda text: encode_base64(f'{{"key":"{text}"}}'[1:]),
    "base64url": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    "quoted_base64": lambda text: quote(encode_base64(text), safe=""),
}


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("secret", ['k3y/a+b= <é&"x?>~9', "sk-0123456789abcdefghij/KLMNOP+q"])
def test_secret_is_redacted_in_common_encodings(secret, encoding):
    redacted = Redactor({"KEY": secret}).redact_text(f"Invalid {ENCODERS[encoding](secret)} here")

    # Base64 leaves the characters that also depend on the adjacent bytes.
    assert re.fullmatch(r"Invalid \S{0,11}\[secret:KEY\]\S{0,10} here", redacted)


@given(st.text(max_size=20), st.text(max_size=20), st.integers(0, 299))
def test_registered_token_is_redacted_at_any_offset_and_restored(prefix, suffix, index):
    text = prefix + RUNTIME_TOKENS[index] + suffix

    redacted = RUNTIME_REDACTOR.redact_text(text)

    assert RUNTIME_TOKENS[index] not in redacted
    assert RUNTIME_REDACTOR.restore_text(redacted) == text
