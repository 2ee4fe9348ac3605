"""The `language` of a persona, as a BCP 47 tag."""

from functools import cache

lazy from babel import Locale, UnknownLocaleError

from personagate.common.text import truncate_text


@cache
def normalize_language(value: str) -> str:
    """Return the tag for `value`, a tag such as "pt_br" or an English name. Raise ValueError if it is unknown."""
    tags_by_name = {name.casefold(): tag for tag, name in Locale("en").languages.items()}
    code = tags_by_name.get(value.strip().casefold(), value.strip()).replace("-", "_")
    try:
        Locale.parse(code)
    except ValueError, UnknownLocaleError:
        raise ValueError(f'"{truncate_text(value, 40)}" is not a language. Use a tag such as de, ja or pt-BR') from None
    language, *subtags = code.split("_")
    return "-".join([language.lower(), *(tag.title() if len(tag) == 4 else tag.upper() for tag in subtags)])


@cache
def get_language_name(tag: str) -> str:
    """Return the English name of the language `tag`, such as "Portuguese (Brazil)"."""
    return Locale.parse(tag, sep="-").get_display_name("en") or tag
