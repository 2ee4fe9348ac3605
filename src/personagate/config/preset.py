"""Presets: the `target` settings of known platforms, stored as YAML files."""

from functools import cache
from pathlib import Path
from typing import Any

from personagate.common.templates import find_placeholders
from personagate.config.yaml_loader import read_yaml

_PRESET_DIRECTORY = Path(__file__).parent / "presets"
_MERGED_KEYS = ("values", "signature", "poll", "attach", "keep", "socket")


def has_message_placeholder(template: Any) -> bool:
    """Return whether `template` sends the user's message, through `{{ message }}` or `{{ history }}`."""
    return bool(find_placeholders(template) & {"message", "history"})


@cache
def list_preset_names() -> list[str]:
    """Return the names of all presets, sorted."""
    return sorted(path.stem for path in _PRESET_DIRECTORY.glob("*.yaml"))


@cache
def _load_preset(name: str) -> dict[str, Any]:
    return apply_preset(read_yaml(_PRESET_DIRECTORY / f"{name}.yaml", [])[0])


def apply_preset(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the raw target `settings` merged over the preset that they name. A preset can extend another."""
    name = str(settings.get("preset")).strip().lower()
    if name not in list_preset_names():
        return settings
    preset = _load_preset(name)
    merged = preset | settings
    for key in _MERGED_KEYS:
        if isinstance(preset.get(key), dict) and isinstance(settings.get(key), dict):
            merged[key] = preset[key] | settings[key]
    if isinstance(headers := settings.get("headers"), dict):
        overridden = {header.lower() for header in headers}
        inherited = {key: value for key, value in preset.get("headers", {}).items() if key.lower() not in overridden}
        merged["headers"] = inherited | headers
    # A body without the message is not a complete request, so it adds fields to the preset's body.
    if "body" in preset and isinstance(body := settings.get("body"), dict) and not has_message_placeholder(body):
        merged["body"] = merge_recursively(preset["body"], body)
    return merged


def merge_recursively(base: Any, overrides: Any) -> Any:
    """Return `base` with `overrides` applied. Mappings are merged by key; any other value is replaced."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: merge_recursively(base.get(key), value) for key, value in overrides.items()}
