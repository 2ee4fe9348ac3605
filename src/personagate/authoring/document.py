"""Extracts requirements from a Markdown or plain-text policy document."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from personagate.authoring.draft_store import derive_id
from personagate.common.errors import SetupError
from personagate.common.files import read_text_file
from personagate.common.text import compute_fingerprint

MAX_DOCUMENT_BYTES = 2_000_000
_UNSUPPORTED_SUFFIXES = (".pdf", ".doc", ".docx", ".rtf", ".html", ".xlsx", ".csv", ".tsv", ".json")
_ID_PATTERN = r"[\[(]?([A-Z]{1,12}(?:-[A-Z]{1,12})?[-_]?\d{1,5}(?:\.\d{1,3})*)[\])]?"
# In "P1 incidents must ...", P1 is the subject of the sentence and not an ID.
_IDENTIFIED_PASSAGE = re.compile(_ID_PATTERN + r"(?:\s*[:.,;|–—-]+\s*|\s+(?![a-z])|$)(.*)")
_NORMATIVE_WORD = re.compile(
    r"(?i)\b(must|shall|should|never|always|only|can|cannot|may|will|if|unless|before|no|not|needs?|ha(s|ve) to|at most"
    r"|at least|within|require[sd]?|forbidden|prohibited|ensure|make sure|verify|confirm|escalate|refuse|avoid)\b"
    r"|n['’]t\b"
)


@dataclass(frozen=True)
class PolicyRule:
    """A requirement, with the heading of its section."""

    id: str
    text: str
    section: str


def extract_rules(path: Path) -> tuple[list[PolicyRule], list[str]]:
    """Return the rules in `path`, and the text of the remaining passages.

    A passage is a rule if it has an ID or a normative word. If no passage does, all of them are rules.

    Raises:
        SetupError: The file is unreadable, too large, empty or of an unsupported type.
    """
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise SetupError(
            f"{path}: draft reads Markdown and plain text. Save it as .md or .txt, with one requirement per line, "
            'such as "R1: The agent verifies the customer first."'
        )
    if path.is_file() and path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise SetupError(f"{path}: the file exceeds {MAX_DOCUMENT_BYTES // 10**6} MB. Split it into several files.")
    normative: dict[str, PolicyRule] = {}
    informative: dict[str, PolicyRule] = {}
    for section, passage in _iter_passages(read_text_file(path)):
        id_match = _IDENTIFIED_PASSAGE.match(passage) or _IDENTIFIED_PASSAGE.match(section)
        if id_match:
            rule_id, text = id_match[1], id_match[2] if id_match.string == passage else passage
        else:
            # An ID derived from the text is stable under edits elsewhere in the document.
            rule_id, text = f"{derive_id(section or path.stem)}-{compute_fingerprint(passage)[:4]}", passage
        rules = normative if id_match or _NORMATIVE_WORD.search(text) else informative
        if rule_id in rules and text not in rules[rule_id].text:
            text = f"{rules[rule_id].text} {text}"
        if any(map(str.isalpha, text)):
            rules[rule_id] = PolicyRule(rule_id, text, section)
    if not (normative or informative):
        raise SetupError(f"{path}: the file contains no requirements. Write one per line or list item.")
    return list((normative or informative).values()), [rule.text for rule in informative.values() if normative]


def _iter_passages(text: str) -> Iterator[tuple[str, str]]:
    """Yield the section heading and text of each paragraph, list item and table row."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable("code")
    tokens = parser.parse(text.replace("\xa0", " ").replace("•", "-"))  # Text pasted from Word has these.
    section, cells, list_prefix, prefix_level = "", [], "", 0
    for index, (previous, token) in enumerate(pairwise(tokens)):
        content = "".join("\n" if "break" in child.type else child.content for child in token.children or ()).strip()
        if previous.type == "heading_open":
            section, list_prefix = content, ""
        elif previous.type == "td_open":
            cells.append(content)
        elif token.type == "tr_close" and cells:
            yield section, " | ".join(filter(None, cells))
            cells = []
        elif previous.type == "paragraph_open" and _is_list_introduction(content, tokens[index + 3 : index + 4]):
            list_prefix, prefix_level = content, token.level  # "The agent must never:" applies to every item.
        elif previous.type == "paragraph_open":
            list_prefix = list_prefix if token.level > prefix_level else ""
            for line in _split_statements(content):
                yield section, line if _IDENTIFIED_PASSAGE.match(line) else f"{list_prefix} {line}".strip()


def _is_list_introduction(text: str, next_tokens: list[Token]) -> bool:
    return any(token.type.endswith("list_open") for token in next_tokens) and text.endswith(":") and "\n" not in text


def _split_statements(paragraph: str) -> list[str]:
    """Split `paragraph` at line breaks that end a statement: plain text often has no blank lines."""
    statements: list[list[str]] = []
    for line in filter(None, (" ".join(line.split()) for line in paragraph.split("\n"))):
        has_ended = bool(statements) and statements[-1][-1][-1] in ".。" and not line[0].islower()
        has_ended = has_ended and not _IDENTIFIED_PASSAGE.match(statements[-1][0])
        if not statements or has_ended or _IDENTIFIED_PASSAGE.match(line):
            statements.append([])
        statements[-1].append(line)
    return [" ".join(lines) for lines in statements]
