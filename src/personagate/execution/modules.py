"""Unloads a project's Python files in processes that outlive one command."""

import sys
import sysconfig
from importlib import invalidate_caches
from pathlib import Path

from personagate.config.user_modules import clear_module_cache


def unload_project_modules(root: Path) -> None:
    """Remove the modules below `root` from `sys.modules`, so that the next run imports their current source."""
    clear_module_cache()
    invalidate_caches()
    # The virtual environment and this package are often below `root`.
    installed_paths = [Path(__file__).parents[1], *map(sysconfig.get_path, ("stdlib", "purelib", "scripts"))]
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if file.suffix == ".py" and file.is_relative_to(root):
            is_installed = "site-packages" in file.parts or any(file.is_relative_to(str(p)) for p in installed_paths)
            if not is_installed:
                sys.modules.pop(name, None)
