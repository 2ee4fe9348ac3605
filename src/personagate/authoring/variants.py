"""Selects a version of the agent by variant name or URL."""

from copy import replace

from personagate.common.errors import SetupError
from personagate.config.project import Project


def resolve_variant(project: Project, variant_or_url: str | None) -> Project:
    """Return `project` with another target. A URL replaces only `target.url`, and None selects `target` itself.

    Raises:
        SetupError: The variant is unknown, or a URL is given and the target has none.
    """
    if variant_or_url is None or not variant_or_url.lower().startswith(("http://", "https://")):
        return project.with_variant(variant_or_url)
    if not project.target.url:
        raise SetupError(f"The target has no url that {variant_or_url} could replace. Specify a variant.")
    # A configured URL keeps its settings. Production takes priority, so that its guard still applies.
    matches = [target for target in (project.target, *project.variants.values()) if target.url == variant_or_url]
    matches.sort(key=lambda target: target.environment != "production")
    target = matches[0] if matches else project.target.model_copy(update={"url": variant_or_url})
    return replace(project, variants={variant_or_url: target}, variant=variant_or_url)
