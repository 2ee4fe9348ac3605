"""Convert an agent's Markdown to a tree of inert elements, which the pages build without parsing any HTML."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

MAX_MARKDOWN_LENGTH = 20_000  # characters; longer text is displayed as written
_MARKDOWN_SYNTAX = re.compile(r"[*`|]|~~|\]\(|(?<!\w)__?\w|^ {0,3}(?:[-+>]|#+|\d+[.)]) ", re.MULTILINE)
_ELEMENTS = frozenset("p ul ol li blockquote em strong s table thead tbody tr th td".split())  # noqa: SIM905

# A string, or a list of a CSS selector followed by child nodes.
type MarkdownNode = str | list[MarkdownNode]


def serialize_text(text: str) -> dict[str, Any]:
    """Return `text`, with its "markdown" tree if it uses Markdown syntax."""
    if len(text) <= MAX_MARKDOWN_LENGTH and _MARKDOWN_SYNTAX.search(text) and (tree := _parse_markdown(text)):
        return {"text": text, "markdown": tree}
    return {"text": text}


@cache
def _get_parser() -> MarkdownIt:
    # Link reference definitions are disabled, because they would vanish from the output.
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("reference")


@lru_cache(maxsize=64)
def _parse_markdown(text: str) -> list[MarkdownNode] | None:
    """Return the tree of `text`, or None if a word of `text` would be missing from it."""
    root: list[MarkdownNode] = []
    stack, addresses, strings = [root], [], []

    def append_text(content: str, selector: str = "") -> None:
        strings.append(content)
        stack[-1].append([selector, content] if selector else content)

    for token in _iter_tokens(_get_parser().parse(text)):
        if token.nesting > 0:
            element: list[MarkdownNode] = [_get_selector(token)]
            stack[-1].append(element)
            stack.append(element)
            addresses.append(_format_address(token))
            if token.type == "list_item_open" and token.info:  # the agent's own number, which <ol> would replace
                append_text(f"{token.info}{token.markup} ", "span.marker")
        elif token.nesting < 0:
            stack.pop()
            if address := addresses.pop():
                append_text(address, "span.address")
        elif token.type == "image":
            append_text(f"[image: {token.content}]{_format_address(token)}", "span.address")
        elif token.type in ("softbreak", "hardbreak"):
            append_text("\n")
        elif token.type == "hr":
            stack[-1].append(["hr"])
        elif token.content:
            if token.type == "fence" and token.info:
                append_text(token.info, "span.address")
            append_text(token.content, {"text": "", "code_inline": "code"}.get(token.type, "pre"))
    # The parser drops surplus table cells and deeply nested blocks.
    rendered = "".join(strings)
    return root if all(word in rendered for word in set(re.findall(r"(?<![&#])\b[^\W_]+", text))) else None


def _iter_tokens(blocks: Iterable[Token]) -> Iterator[Token]:
    for block in blocks:
        yield from (block.children or ()) if block.type == "inline" else [block]


def _get_selector(token: Token) -> str:
    if token.type == "heading_open":  # a real heading would enter the page's outline
        return "p.heading"
    return token.tag if token.tag in _ELEMENTS else "u"


def _format_address(token: Token) -> str:
    """Return the target and title of a link or image as text, since a transcript must not cause a request."""
    values = [str(token.attrs[name]) for name in ("href", "src", "title") if name in token.attrs]
    return f" ({' '.join(values)})" if values and token.markup != "autolink" else ""
