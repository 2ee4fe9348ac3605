"""The baseline file, in a layout that is easy to diff and that git can merge."""

import codecs
import json
import re
from functools import partial

from personagate.common.errors import SetupError
from personagate.records.base import parse_record
from personagate.records.baseline import Baseline

_CONFLICT_MARKER = re.compile(rb"^<{7} ", re.MULTILINE)
_dump_json = partial(json.dumps, ensure_ascii=False)


def parse_baseline(content: bytes, source: str) -> Baseline:
    """Parse `content`. Raise a SetupError that names `source` if it is invalid or has a merge conflict."""
    if _CONFLICT_MARKER.search(content):
        raise SetupError(
            f"{source}: the file has a git merge conflict. Delete the <<<<<<<, ======= and >>>>>>> "
            "lines and keep both sides: the later acceptance of each scenario is used."
        )
    baseline = parse_record(Baseline, content.removeprefix(codecs.BOM_UTF8), source)
    baseline.ref = None
    return baseline


def format_baseline(baseline: Baseline) -> str:
    """Return the file content of `baseline`, with one line per scenario.

    Every entry ends in a comma and the list ends in null, so any subset of the lines is valid JSON.
    Blank lines stop git from treating changes to adjacent entries as a conflict.
    """
    settings = ",\n".join(
        f"  {_dump_json(key)}: {_dump_json(value)}" for key, value in sorted(baseline.settings.items())
    )
    entries = "".join(
        f"  {_dump_json(entry.model_dump(mode='json', exclude_defaults=True))},\n\n"
        for entry in sorted(baseline.scenarios, key=lambda entry: (entry.id, entry.accepted_at))
    )
    address = f' "address": {_dump_json(baseline.address_fingerprint)},\n' if baseline.address_fingerprint else ""
    header = f'{{\n "format": {baseline.format},\n{address} "settings": {{\n{settings}\n }},\n'
    return f'{header} "scenarios": [\n\n{entries}  null\n ]\n}}\n'
