"""The model clients of one command, which share a budget and a connection pool."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from personagate.config.settings import ModelSettings, Settings
from personagate.llm.budget import Budget
from personagate.llm.client import ModelClient, ModelContext
from personagate.transport.client import HttpClient


@dataclass(kw_only=True)
class ModelRegistry(ModelContext):
    """Creates one client per role and model, on first use."""

    require_role: Callable[[str], None]
    _clients: dict[str, ModelClient] = field(default_factory=dict)

    def get_client(self, settings: ModelSettings, role: str | None = None) -> ModelClient:
        """Return the client for `settings`, or raise a SetupError that names `models.<role>`."""
        role = role or ("judge" if settings in self.settings.models.judge else "simulator")
        key = role + settings.model_dump_json()
        if key not in self._clients:
            self.require_role(role)
            self._clients[key] = ModelClient(settings, f"models.{role}", self)
        return self._clients[key]


@asynccontextmanager
async def open_model_registry(
    settings: Settings,
    variables: Mapping[str, str],
    redact: Callable[[str], str],
    *,
    settings_file: str,
    require_role: Callable[[str], None],
) -> AsyncIterator[ModelRegistry]:
    """Yield a registry, and close its connections on exit.

    Args:
        settings: The models, the budget and the concurrency limit.
        variables: The environment, which holds the API keys.
        redact: Removes secrets from the provider's text in error messages.
        settings_file: The file name for error messages.
        require_role: Raises SetupError if the settings of a role use an unset variable.
    """
    budget = None if settings.budget is None else Budget(settings.budget)
    async with HttpClient() as http_client:
        yield ModelRegistry(settings, settings_file, variables, redact, http_client, budget, require_role=require_role)
