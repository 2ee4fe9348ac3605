"""Imports the user's Python files: custom checks, and agents that are functions."""

import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from personagate.common.text import compute_fingerprint


def load_user_module(path: Path) -> ModuleType:
    """Import the file `path`, again only after it is modified. Exceptions raised by the file propagate."""
    return _import_file(path, path.stat().st_mtime_ns)


def clear_module_cache() -> None:
    """Make the next `load_user_module` call execute its file again."""
    _import_file.cache_clear()


@cache
def _import_file(path: Path, modified_at: int) -> ModuleType:
    spec = spec_from_file_location(f"personagate_user_{compute_fingerprint(str(path), modified_at)}", path)
    assert spec and spec.loader  # Every .py file has both.
    module = sys.modules[spec.name] = module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # The file may import sibling modules.
    spec.loader.exec_module(module)
    return module
