"""Reads the deployed version of the agent, and rejects an unexpected one."""

import re

from personagate.common.text import to_text
from personagate.config.instrumentation import VersionProbe
from personagate.target.errors import TargetError
from personagate.target.instrumentation.backend import BackendClient
from personagate.target.responses.paths import find_first

MAX_VERSION_LENGTH = 200
_COMMIT_HASH = re.compile(r"[0-9a-f]{7,64}")


async def probe_version(probe: VersionProbe, backend: BackendClient) -> str:
    """Return the version that `probe` reads. Raise TargetError if there is none or it differs from `probe.expect`."""
    result = await backend.execute_call("The version probe (target.version)", probe, {})
    value, format_excerpt = find_first(probe.path, result), backend.http_client.format_excerpt
    version = to_text(value).strip() if isinstance(value, str | int | float) else ""
    if not version or len(version) > MAX_VERSION_LENGTH or "\n" in version or version[0] == "<":
        detail = f"target.version found no version at {probe.path} in: {format_excerpt(result)}."
        raise TargetError("setup", f"{detail} Set its url, and its path, such as $.version.")
    if probe.expect and not _is_same_version(version, probe.expect.strip()):
        detail = f'The deployed version is "{format_excerpt(version)}", but target.version.expect is "{probe.expect}".'
        hint = "Wait for the deployment to finish, or correct target.url. Nothing was tested."
        raise TargetError("setup", f"{detail} {hint}")
    return version


def _is_same_version(actual: str, expected: str) -> bool:
    """An abbreviated commit hash matches the full hash, but the build number 1234567 does not match 12345678."""
    shorter, longer = sorted((actual.lower(), expected.lower()), key=len)
    are_hex = _COMMIT_HASH.fullmatch(shorter) and _COMMIT_HASH.fullmatch(longer)
    are_hashes = are_hex and (len(longer) >= 40 or not longer.isdigit())
    return actual == expected or bool(are_hashes and longer.startswith(shorter))
