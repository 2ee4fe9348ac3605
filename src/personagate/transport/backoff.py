"""Exponential backoff, shared by the agent and model clients."""

import random

BASE_DELAY = 0.25  # seconds


def compute_backoff(failure_count: int, max_delay: float = 16) -> float:
    """Return the seconds to wait after `failure_count` consecutive failures, at most `max_delay`."""
    # Jitter keeps clients that failed together from retrying together.
    return min(max_delay, BASE_DELAY * 2.0**failure_count) * random.uniform(0.75, 1)
