"""Resolve a scenario name to the transcript that `show`, `record` and `shrink` use."""

from personagate.common.errors import SetupError
from personagate.common.text import format_suggestion, make_slug
from personagate.records.verdict import Verdict
from personagate.report.ranking import find_worst_attempt, rank_scenarios
from personagate.storage.run_store import RunStore


def select_transcript_key(store: RunStore, name: str | None, attempt: int | None) -> str:
    """Return the key of the worst transcript that matches.

    Args:
        name: A transcript key, scenario ID or family. None matches every scenario.
        attempt: The attempt number. None matches every attempt.

    Raises:
        SetupError: No transcript matches.
    """
    keys = store.list_keys()
    if name in keys:
        return name
    ids = [scenario.id for scenario in store.scenarios.values() if name in (None, scenario.id, scenario.family)]
    if name is not None and not ids:
        hint = f"{format_suggestion(name, store.scenarios)} To read another run, add --run RUN."
        raise SetupError(f'Run {store.id} has no scenario or transcript "{name}". {hint}')
    result = store.read_result()
    worst = next((scenario for scenario in rank_scenarios(result) if scenario.id in ids), None) if result else None
    if worst and attempt is None and (worst_attempt := find_worst_attempt(worst)):
        return worst_attempt.transcript
    slugs = {make_slug(worst.id)} if worst else set(map(make_slug, ids))
    candidates = [
        (_rank_verdict(store.read_verdict(key)), int(number), -int(retry), key)
        for key, (slug, number, retry) in ((key, key.split(".")) for key in keys)
        if slug in slugs and attempt in (None, int(number))
    ]
    if not candidates:
        subject = f"attempt {attempt}" if attempt else "transcript"
        raise SetupError(f"Run {store.id} has no {subject}" + (f' of "{name}".' if name else "."))
    return min(candidates)[-1]


def _rank_verdict(verdict: Verdict | None) -> int:
    """Order failures first, then errors, then other verdicts, and retried transcripts last."""
    if verdict is None:
        return 2
    return 3 if verdict.retried else {"fail": 0, "error": 1}.get(verdict.status, 2)
