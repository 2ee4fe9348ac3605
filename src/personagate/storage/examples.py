"""Reading the passing examples that are committed with the baseline."""

from pathlib import Path

from personagate.common.errors import SetupError
from personagate.records.example import PassingExample
from personagate.storage.json_lines import read_json_lines

EXAMPLES_FILENAME = "personagate.examples.jsonl"


def read_examples(root: Path) -> dict[tuple[str, str], PassingExample]:
    """Return the examples in project directory `root`, by scenario id and fingerprint."""
    try:
        examples = read_json_lines(PassingExample, root / EXAMPLES_FILENAME)
    except SetupError:
        return {}  # Examples are only illustrations, so a corrupt file must not prevent a decision.
    return {(example.id, example.scenario_fingerprint): example for example in examples}
