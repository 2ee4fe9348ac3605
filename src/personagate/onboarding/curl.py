"""Splits a curl command into the options that describe its request."""

import re
import shlex

from personagate.common.errors import SetupError

_FLAGS_BY_KIND = frozendict(
    header="-H --header",
    method="-X --request",
    data="-d --data --data-raw --data-binary --data-ascii --json",
    field="--data-urlencode",
    user="-u --user",
    cookie="-b --cookie",
    url="--url",
    ca="--cacert",
    proxy="-x --proxy",
    bearer="--oauth2-bearer",
    upload="-F --form -T --upload-file",
    ignored="-A --user-agent -e --referer -o --output -w --write-out -m --max-time --connect-timeout --retry "
    "-c --cookie-jar -D",
)
_KIND_BY_FLAG = frozendict({flag: kind for kind, flags in _FLAGS_BY_KIND.items() for flag in flags.split()})
# Browsers copy an argument that contains an apostrophe as $'...'.
_ANSI_C_STRING = re.compile(r"(?<=\s)\$'((?:[^'\\]|\\.)*)'", re.S)


def parse_curl_options(command: str) -> dict[str, list[str]]:
    """Return the option values of `command` for each kind in _FLAGS_BY_KIND. Raise SetupError for bad quoting."""
    try:
        single_line = re.sub(r"[\\^`][ \t]*\r?\n", " ", command)
        arguments = iter(shlex.split(_ANSI_C_STRING.sub(_requote_string, single_line))[1:])
    except ValueError as error:
        raise SetupError(f"The curl command cannot be parsed ({error}). Copy it for bash.") from None
    options: dict[str, list[str]] = {kind: [] for kind in _FLAGS_BY_KIND}
    for argument in arguments:
        if argument in ("|", ">", "&&", ";"):
            break
        flag, _, value = argument.partition("=")
        if short_flag := re.fullmatch(r"-[sSLikvfgN]*([A-Za-z])(.*)", argument, re.S):
            flag, value = f"-{short_flag[1]}", short_flag[2]
        if flag in _KIND_BY_FLAG:
            options[_KIND_BY_FLAG[flag]].append(value or next(arguments, ""))
        elif flag in ("-G", "--get"):
            options["method"].append("GET")
        elif not argument.startswith("-"):
            options["url"].append(argument)
    return options


def _requote_string(match: re.Match[str]) -> str:
    return shlex.quote(match[1].encode("latin-1", "backslashreplace").decode("unicode_escape"))
