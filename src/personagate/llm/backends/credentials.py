"""Finds a model's API key."""

from collections.abc import Iterable, Mapping

from personagate.common.errors import SetupError
from personagate.config.settings import ModelSettings


def find_variable(variables: Mapping[str, str], names: Iterable[str]) -> str:
    """Return the value of the first of `names` that is set in `variables`, or an empty string."""
    return next(filter(None, map(variables.get, names)), "")


def validate_api_key(api_key: str, section: str) -> str:
    """Return `api_key` without surrounding whitespace, or raise a SetupError for `section` if it is malformed."""
    if not (api_key.strip().isascii() and api_key.strip().isprintable()):
        raise SetupError(f"{section}: the API key contains a non-ASCII or control character. Paste it again.")
    return api_key.strip()


def build_missing_key_error(model: ModelSettings, section: str, variable_name: str) -> SetupError:
    """Return the error for a `model` that has no key in `section` or in `variable_name`."""
    fix = f"Export {variable_name} or add it to .env, or set {section}.api_key."
    return SetupError(f"{section}: there is no key for {model.name}. {fix}")
