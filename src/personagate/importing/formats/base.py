"""The interface of a reader, and helpers that several readers use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Any, NamedTuple, override

from personagate.common.text import to_text, truncate_text
from personagate.importing.fields import FieldMapping
from personagate.importing.ordering import SortKey
from personagate.importing.traces import TraceSpan
from personagate.records.messages.parts import MessagePart, Speaker

type Record = dict[str, Any]


class Entry(NamedTuple):
    """A complete conversation, or a piece of one if it has a `sort_key` or a `span`.

    The pieces of a conversation share a `group_id`. Groups that share a `session_id` are one conversation.
    """

    group_id: str | None
    parts: list[MessagePart]
    sort_key: SortKey | None = None
    span: TraceSpan | None = None
    session_id: str | None = None
    is_exchange: bool = False  # `parts` may repeat earlier turns.


@dataclass(frozen=True)
class ExportFormat:
    """A reader, with the texts of its row in the manual's table of formats.

    Attributes:
        name: The value of `--format`.
        has_real_samples: The reader was tested on files that the product wrote, not only on its documented shape.
        hint: Options that are useful with this format.
    """

    name: str
    title: str
    description: str
    is_record: Callable[[Record], bool]
    read_record: Callable[[Record, FieldMapping], Iterable[Entry]]
    has_real_samples: bool = False
    hint: str = ""


def omit_event(event_type: Any) -> list[MessagePart]:
    """Return the part that counts an event without speech."""
    return [MessagePart("omitted", f'event "{truncate_text(to_text(event_type), 40)}"')]


def assign_speaker(parts: Iterable[MessagePart], speaker: Speaker) -> list[MessagePart]:
    """Return `parts` as a message of `speaker`, or the part that counts an empty message."""
    return [part._replace(role=speaker) for part in parts] or [MessagePart("omitted", "empty message")]


def parse_html(html: Any) -> list[MessagePart]:
    """Return the text of an HTML message body, with its link targets, followed by its images."""
    parser = _HtmlTextParser()
    parser.feed(html if isinstance(html, str) else "")
    parser.close()
    text = "\n".join(filter(None, map(str.strip, "".join(parser.pieces).splitlines())))
    return [MessagePart("text", text), *parser.images] if text else parser.images


class _HtmlTextParser(HTMLParser):
    _BLOCK_TAGS = frozenset({"p", "br", "div", "li", "tr", "td", "h1", "h2", "h3", "h4", "pre", "blockquote"})

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.images: list[MessagePart] = []
        self._link_url: str | None = None

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self._link_url = dict(attrs).get("href")
        elif tag == "img":
            url = dict(attrs).get("src") or ""
            self.images.append(MessagePart("attachment", "image", {"url": url if url.startswith("http") else None}))
        elif tag in self._BLOCK_TAGS:
            self.pieces.append("\n")

    @override
    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self._link_url and self.pieces[-1:] != [self._link_url.removeprefix("mailto:")]:
            self.pieces.append(f" ({self._link_url})")
        elif tag in self._BLOCK_TAGS:
            self.pieces.append("\n")

    @override
    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.pieces.append(data)
