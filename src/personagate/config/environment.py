"""Expansion of `${NAME}` in the settings file, from the environment or `.env`."""

import os
import re
from collections.abc import Callable
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

lazy from dotenv import dotenv_values

from personagate.common.files import read_text_file
from personagate.common.redaction import is_credential_name, list_url_credentials
from personagate.config.validation import ErrorCollector
from personagate.config.yaml_loader import YamlMapping, YamlSequence

VARIABLE_PATTERN = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_PROVIDER_KEY_NAME = re.compile(
    r"_(API_?KEY|(AUTH|API|AD|SESSION)_TOKEN|SECRET_ACCESS_KEY)$|^(HF_TOKEN|AWS_BEARER_TOKEN_BEDROCK)$"
)
# Reports display these settings, so their values are not secrets, unless they are nested in user-defined data.
_PUBLIC_KEYS = {"environment", "preset", "name", "version", "expect", "model", "guide", "personas"}
_USER_DATA_KEYS = {"headers", "body", "backend", "auth", "options"}
_DESCRIPTIVE_NAME = re.compile(
    r"(?i)(^|[-_])(tenant|org|organi[sz]ation|region|locale|lang|language|brand|channel|workspace|project|env|stage"
    r"|environment|version|model|country|currency|timezone)([-_]?(id|name|slug))?$"
)
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,15}")

type KeyPath = tuple[str | int, ...]


class MissingVariable(NamedTuple):
    """A reference to the unset variable `name`, at the key `path` and `line` of the settings file."""

    path: KeyPath
    line: int
    name: str


class EnvironmentVariables:
    """The process environment merged over the `.env` file in `directory`.

    Attributes:
        values: All non-empty variables.
        secrets: The variables whose values must be redacted.
        missing: References to unset variables in the settings file, which errors call `config_name`.
    """

    def __init__(self, directory: Path, config_name: str = "personagate.yaml") -> None:
        self._config_name = config_name
        self.values = _read_dotenv(directory / ".env") | {name: value for name, value in os.environ.items() if value}
        self.secrets = {name: value for name, value in self.values.items() if _PROVIDER_KEY_NAME.search(name)}
        self.missing: list[MissingVariable] = []
        self._credential_names = set(self.secrets)
        base_url_names = [name for name in self.values if name.endswith(("_BASE_URL", "_API_BASE"))]
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", *base_url_names):
            for value in filter(None, map(self.values.get, (name, name.lower()))):
                for credential in list_url_credentials(value if "://" in value else f"http://{value}"):
                    self.secrets[name] = credential
                    self._credential_names.add(name)

    def expand_in_place(self, data: Any, path: KeyPath = ()) -> None:
        """Expand variables in `data`, which is parsed YAML so that no value can change its structure."""
        if not isinstance(data, YamlMapping | YamlSequence):
            return
        container: Any = data
        for key, line in data.lines.items():
            if isinstance(value := container[key], str) and "${" in value:
                container[key] = self._expand_text(value, (*path, key), line)
            else:
                self.expand_in_place(value, (*path, key))

    def release_public_values(self, is_public: Callable[[str], bool]) -> None:
        """Stop treating a variable as a secret if `is_public` accepts its value, unless it is used as a credential."""
        self.secrets = {
            name: value
            for name, value in self.secrets.items()
            if name in self._credential_names or not is_public(value)
        }

    def report_missing(self, errors: ErrorCollector, *sections: tuple[str, ...]) -> None:
        """Add an error to `errors` for each unset variable under any of the key paths `sections`."""
        for path, line, name in self.missing:
            if any(path[: len(section)] == section for section in sections):
                errors.add_error(self._config_name, line, f"{name} is not set. Export it, or add {name}=... to .env")

    def require_sections(self, *sections: tuple[str, ...]) -> None:
        """Raise SetupError if a setting under any of the key paths `sections` uses an unset variable."""
        self.report_missing(errors := ErrorCollector(), *sections)
        errors.raise_if_errors()

    def _expand_text(self, text: str, path: KeyPath, line: int) -> str:
        is_model_name = path[0] == "models" and len(path) == 2
        is_public = _USER_DATA_KEYS.isdisjoint(path) and (path[-1] in _PUBLIC_KEYS or is_model_name)
        for name in VARIABLE_PATTERN.findall(text):
            if name not in self.values:
                self.missing.append(MissingVariable(path, line, name))
                continue
            value, key = self.values[name].strip(), str(path[-1])
            if is_credential_name(name) or is_credential_name(key) or path[0] == "canaries":
                self._credential_names.add(name)
            # A value of unknown purpose is a secret, unless its name or form shows that it is only a label.
            is_descriptive = (
                _DESCRIPTIVE_NAME.search(name) or _DESCRIPTIVE_NAME.search(key) or _PLAIN_WORD.fullmatch(value)
            )
            if not is_public and (name in self._credential_names or not is_descriptive):
                self.secrets[name] = value
        # A newline pasted along with a token would make its header invalid.
        return VARIABLE_PATTERN.sub(lambda match: self.values.get(match[1], match[0]).strip(), text)


def _read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    values = dotenv_values(stream=StringIO(read_text_file(path)), interpolate=False)
    return {name: value for name, value in values.items() if value}
