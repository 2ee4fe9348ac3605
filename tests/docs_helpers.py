"""Extracts code blocks from the manual."""

import re
from textwrap import dedent

from support import REPO

DOCS = REPO / "docs"


def parse_code_blocks(text):
    """Return (language, content) for each fenced block of `text`."""
    return [(language, dedent(block)) for language, block in re.findall(r"(?ms)^ *```(\w+)\n(.*?)^ *```", text)]


def get_file_name(block):
    """Return the file name in the comment on the first line of `block`."""
    return re.match(r"# (\S+\.\w+)", block)[1]


def iter_shell_lines(block):
    """Yield the commands of a shell block, with continuation lines joined."""
    yield from filter(str.strip, block.replace("\\\n", " ").splitlines())
