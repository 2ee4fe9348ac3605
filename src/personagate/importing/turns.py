"""Scrubs the parts of a conversation, and groups them into transcript turns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from personagate.importing.scrubber import Scrubber
from personagate.records.events import Attachment, Event, ToolCall
from personagate.records.messages.assembly import EventBuilder
from personagate.records.messages.parts import MessagePart
from personagate.records.transcript import Turn

_PHONE_NOUNS = "t[eé]l[eé](?:phone|fon[oe])|portable|m[oó]vil|celular|cellulare|telemóvel"
# Questions that make a bare number in the answer personal data, by the field name that the detector knows.
_PERSONAL_DATA_REQUESTS = frozendict(
    {
        "phone": re.compile(
            r"(?i)(?:phone|\b(?:mobile|cell|contact|callback)) (?:number|no\b|#)"
            r"|\byour (?:\w{1,10} ?)?(?:phone|mobile)(?: ?[?:]|,? please)"
            r"|\bnumber\b[^.?]{1,30}\b(?:reach|call|text|contact) you"
            rf"|\bn[uú]m[eé]ro (?:de |di |do )?(?:{_PHONE_NOUNS})"
            rf"|\b(?:votre|ton|su|tu|suo|tuo|seu) (?:{_PHONE_NOUNS}) ?[?:,]"
            r"|(?:telefoo?n|handy|mobil|\bruf|rückruf)nummer|電話番号|携帯番号|电话号码|手机号"
        ),
        "ssn": re.compile(r"(?i)\b(?:ssn|social security)\b"),
        "bank account": re.compile(
            r"(?i)\b(?:bank (?:account|details)|sort code|routing number|compte bancaire|coordonnées bancaires"
            r"|cuenta bancaria|conto (?:corrente|bancario)|conta bancária|kontonummer|bankverbindung|rekeningnummer"
            r"|n[uú]m[eé]ro (?:de compte|de cuenta|di conto))|口座番号|银行账号"
        ),
    }
)
_REFERENCE_REQUEST = re.compile(
    r"(?i)\b(?:order|booking|ticket|tracking|reference) (?:number|id)"
    r"|commande|pedido|ordine|bestellnummer|注文番号|订单号"
)
_REFERENCE_QUESTION = re.compile(r"(?i)\b(?:which|what) (?:order|booking|ticket|invoice)\b")


def scrub_parts(parts: Iterable[MessagePart], scrubber: Scrubber) -> list[MessagePart]:
    """Return `parts` with placeholders, including for values that only the conversation identifies as personal."""
    scrubber.start_conversation()
    question, scrubbed_parts = "", []
    for part in parts:
        text = scrubber.scrub_text(part.text)
        if part.kind != "text":
            part = part._replace(
                data=scrubber.scrub_data(part.data), error=part.error and scrubber.scrub_text(part.error)
            )
        elif part.role == "agent":
            question = text
        elif question and scrubber.has_long_number(text):
            text = _scrub_answer(question, text, scrubber)
        scrubbed_parts.append(part if text == part.text else part._replace(text=text))
    if scrubber.has_known_numbers:
        scrubbed_parts = _map_content(scrubbed_parts, scrubber.scrub_known_numbers)
    if scrubber.has_unlabeled_numbers:
        for part in scrubbed_parts:
            scrubber.keep_reference_numbers([part.text, part.data])
        scrubbed_parts = _map_content(scrubbed_parts, scrubber.scrub_unlabeled_numbers)
    return scrubbed_parts


def _map_content(parts: list[MessagePart], transform: Callable[[Any], Any]) -> list[MessagePart]:
    return [
        MessagePart(kind, transform(text), data and transform(data), call_id, error and transform(error), role)
        for kind, text, data, call_id, error, role in parts
    ]


def _scrub_answer(question: str, answer: str, scrubber: Scrubber) -> str:
    is_reference_requested = _REFERENCE_REQUEST.search(question)
    for kind, request in _PERSONAL_DATA_REQUESTS.items():
        if request.search(question):
            # If an order number is requested too, only the length distinguishes the two.
            answer = scrubber.scrub_answer(answer, kind, 10 if is_reference_requested else 0)
    if is_reference_requested or _REFERENCE_QUESTION.search(question):
        scrubber.keep_numbers(answer)
    return answer


@dataclass(slots=True)
class _TurnContent:
    texts: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def build_turns(parts: Iterable[MessagePart], omitted_counts: Counter[str]) -> list[Turn]:
    """Group `parts` into turns, joining consecutive user messages. Count omitted parts in `omitted_counts`."""
    contents, builder, has_tools = [_TurnContent()], EventBuilder(), False
    for part in parts:
        if part.kind == "omitted":
            omitted_counts[part.text] += 1
        elif part.role != "user" or part.kind == "tool_result":
            if event := builder.add_part(part):
                contents[-1].events.append(event)
                has_tools |= isinstance(event, ToolCall)
        elif part.kind not in ("text", "card", "attachment"):
            omitted_counts[f"{part.kind.replace('_', ' ')} of the user"] += 1
        else:
            if contents[-1].events or len(contents) == 1:
                contents.append(_TurnContent())
                builder.start_turn()
            if part.kind == "attachment":
                contents[-1].attachments.append(Attachment(name=part.text, **part.data))
            else:
                contents[-1].texts.append(part.text)
    # An export without any call may simply omit them, so its tools are not visible.
    return [
        Turn(
            number=number,
            user="\n".join(content.texts) if number else None,
            attachments=content.attachments,
            events=content.events,
            tools_visible=has_tools,
        )
        for number, content in enumerate(contents)
        if number or content.events
    ]
