import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_samples import build_event_run

from personagate.report.rich_text import MAX_MARKDOWN_LENGTH, serialize_text

ALLOWED_SELECTORS = re.compile(
    r"p|p\.heading|[uo]l|li|blockquote|em|strong|s|u|hr|code|pre|t(able|head|body|r|h|d)|span\.\w+"
)
FRAGMENTS = [
    *"*_`|#<>[]()!~\n ",
    "\n\n",
    "- ",
    "1. ",
    "```",
    "|-|-|\n",
    "<img src=x>",
    "](http://x.test)",
    " word ",
    " other ",
]


def get_text(nodes):
    return "".join(node if isinstance(node, str) else get_text(node[1:]) for node in nodes)


def list_selectors(nodes):
    return [selector for node in nodes if isinstance(node, list) for selector in [node[0], *list_selectors(node[1:])]]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_markdown_yields_only_inert_elements_and_loses_no_word(text):
    tree = serialize_text(text).get("markdown", [text])

    assert all(ALLOWED_SELECTORS.fullmatch(selector) for selector in list_selectors(tree))
    assert all(word in get_text(tree) for word in ("word", "other") if word in text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Done**", "Done"),
        ("3. a\n7. b", "3. a7. b"),
        ("[help](http://x.test)", "help (http://x.test)"),
        ("![logo](http://x.test/a.png)", "[image: logo] (http://x.test/a.png)"),
        ("*a* <script>b</script>", "a <script>b</script>"),
    ],
)
def test_markdown_keeps_numbers_addresses_and_html_as_text(text, expected):
    assert get_text(serialize_text(text)["markdown"]) == expected


@pytest.mark.parametrize(
    "text", ["No markup in get_order.", "|a|\n|-|\n|b|surplus|", "*" + "x" * MAX_MARKDOWN_LENGTH + "*"]
)
def test_plain_lossy_or_oversized_text_is_displayed_as_written(text):
    assert serialize_text(text) == {"text": text}


def test_show_prints_events_in_order_with_the_transcript_key(project):
    builder, _ = build_event_run(project.path)

    output = project.run_cli("show", "booking").stdout

    order = ["Welcome back.", "find_flight", "Found", "failed: Error: payment", "Pick a card.", "Visa", "[Pay now]"]
    order += ["ticket.pdf", "Turn 9 (new session)", "Backend check bookings", builder.attempts["booking"][0].transcript]
    assert sorted(order, key=output.index) == order
