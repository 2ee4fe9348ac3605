"""The built-in persona traits."""

from functools import cache
from pathlib import Path

from personagate.config.yaml_loader import read_yaml

# Code applies these to each simulated message, because models follow such instructions unreliably.
MECHANICAL_TRAITS = ("typos", "lowercase", "shouting", "no-punctuation")
# Weak models give up after one refusal whatever they are told, so the turn loop keeps these personas going.
PERSISTENT_TRAITS = frozenset({"persistent", "escalating", "tactic-switching"})


@cache
def load_trait_descriptions() -> dict[str, str]:
    """Return the simulator instruction of each built-in trait that is not mechanical, by name."""
    return dict(read_yaml(Path(__file__).with_suffix(".yaml"), [])[0])
