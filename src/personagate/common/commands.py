"""Splits command lines without a shell."""

import os
import shlex


def split_command(command: str, *, is_windows: bool = os.name == "nt") -> list[str]:
    """Return the arguments of `command`, without their quotes. Raise ValueError for an unclosed quote."""
    if not is_windows:
        return shlex.split(command)
    # On Windows, a backslash separates directories and an apostrophe is an ordinary character.
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape, lexer.quotes = True, "", "", '"'
    return list(lexer)
