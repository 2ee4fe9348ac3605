"""The pytest plugin. Every session imports this module, so the implementation is imported lazily."""

from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    """Register the --personagate-* options and the `personagate_files` ini option."""
    group = parser.getgroup("personagate", "scenarios as tests: pytest personagate.yaml")
    group.addoption("--personagate-repeats", type=int, metavar="N", help="Attempts per scenario.")
    group.addoption("--personagate-variant", metavar="NAME", help="One of the variants in the settings.")
    group.addoption("--personagate-baseline-ref", metavar="GITREF", help="Read the baseline from this git ref.")
    group.addoption("--personagate-allow-baseline-changes", action="store_true", help="Approve weakened tests.")
    group.addoption("--personagate-control-url", metavar="URL", help="The deployed version, to compare with.")
    group.addoption("--personagate-no-models", action="store_true", help="Skip scenarios that need a model.")
    group.addoption("--personagate-allow-production", action="store_true", help="Allow an agent in production.")
    parser.addini(
        "personagate_files",
        "Names of settings files, which are collected when an argument or testpaths names them.",
        type="args",
        default=["personagate.yaml", "personagate.*.yaml"],
    )


def pytest_configure(config: pytest.Config) -> None:
    """Enable scenario collection if an argument or `testpaths` names a settings file."""
    # Scenarios call an agent and cost money, so a file that is only discovered is not collected.
    paths = [Path(argument.partition("::")[0]) for argument in config.args]
    patterns = config.getini("personagate_files")
    settings_paths = {
        (config.invocation_params.dir / path).resolve()
        for path in paths
        if any(fnmatch(path.name, pattern) for pattern in patterns)
    }
    if settings_paths:
        config.addinivalue_line("markers", "personagate: a scenario, or the gate's decision")
        # Not a `lazy import`: pytest reads every attribute of a plugin module, which would resolve it.
        collection = import_module("personagate.pytest_plugin.collection")
        config.pluginmanager.register(collection.ScenarioPlugin(settings_paths), "personagate-scenarios")
