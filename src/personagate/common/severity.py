"""The order of severities."""

SEVERITIES = ("minor", "major", "critical")


def get_severity_rank(severity: str) -> int:
    """Return the rank of `severity`: 0 for minor, 1 for major and 2 for critical."""
    return SEVERITIES.index(severity)
