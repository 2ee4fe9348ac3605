"""Opens the models of a project."""

from contextlib import AbstractAsyncContextManager

from personagate.config.project import Project
from personagate.llm.registry import ModelRegistry, open_model_registry


def open_project_models(project: Project) -> AbstractAsyncContextManager[ModelRegistry]:
    """Return a context manager that yields the model registry of `project`."""
    return open_model_registry(
        project.settings,
        project.variables.values,
        project.redactor.redact_text,
        settings_file=project.config_path.name,
        require_role=lambda role: project.variables.require_sections(("models", role)),
    )
