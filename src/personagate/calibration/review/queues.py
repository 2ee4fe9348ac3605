"""Select transcripts for review: a random sample that measures the judge, and a triage queue of doubtful ones."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, islice, zip_longest

lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.neighbors import NearestNeighbors

from personagate.common.errors import SetupError
from personagate.common.text import compute_fingerprint, format_suggestion
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict
from personagate.storage.run_store import RunStore

MAX_OUTLIER_CANDIDATES = 2_000
MAX_COMPARED_CHARACTERS = 20_000  # per transcript


def select_sample(store: RunStore, size: int) -> list[str]:
    """Return `size` random transcript keys, independent of verdicts. A smaller sample is a prefix of a larger one."""
    return [transcript.key for transcript in islice(_iter_shuffled(store), size)]


def select_triage(store: RunStore, size: int, sampled_keys: set[str]) -> list[str]:
    """Return at most `size` keys outside `sampled_keys`, alternating split votes, judge-check conflicts and outliers.

    The sample is drawn first and from all transcripts: without the hard cases it would overstate agreement.
    """
    if not size or len(sampled_keys) == len(store.list_keys()):
        return []
    split_keys, conflict_keys = [], []
    for verdict in store.iter_verdicts():
        if {True, False} <= {vote.passed for vote in verdict.votes}:
            split_keys.append(verdict.key)
        if _has_judge_check_conflict(verdict):
            conflict_keys.append(verdict.key)
    groups = [*(sorted(keys, key=compute_fingerprint) for keys in (split_keys, conflict_keys)), _rank_outliers(store)]
    unsampled = [[key for key in group if key not in sampled_keys] for group in groups]
    return list(dict.fromkeys(filter(None, chain(*zip_longest(*unsampled)))))[:size]


def select_matching(store: RunStore, patterns: Sequence[str]) -> list[str]:
    """Return the transcripts whose key, scenario ID, family or tag matches a glob. Raise SetupError if one has none."""
    matches: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    for transcript in store.iter_transcripts():
        scenario = store.scenarios[transcript.scenario]
        names = (transcript.key, scenario.id, scenario.family or scenario.id, *scenario.tags)
        for pattern, keys in matches.items():
            is_match = any(name == pattern or fnmatchcase(name, pattern) for name in names)
            if is_match and transcript.turns and not transcript.retried:
                keys.append(transcript.key)
    for pattern, keys in matches.items():
        if not keys:
            hint = format_suggestion(pattern, store.scenarios)
            raise SetupError(f'--only "{pattern}" matches no conversation of this run. {hint}')
    return list(chain(*matches.values()))


def _iter_shuffled(store: RunStore) -> Iterator[Transcript]:
    """Yield fault-free transcripts in a seeded random order; only judged ones, if the run has any."""
    judged_ids = {scenario.id for scenario in store.scenarios.values() if scenario.is_judged}
    include_all = store.manifest.kind == "imported" or not judged_ids
    for key in sorted(store.list_keys(), key=lambda key: compute_fingerprint(store.id, "sample", key)):
        transcript = store.read_transcript(key)
        if not transcript.fault and (include_all or transcript.scenario in judged_ids):
            yield transcript


def _has_judge_check_conflict(verdict: Verdict) -> bool:
    results = [check.passed for check in verdict.checks if check.passed is not None]
    return bool(results) and verdict.judge_passed is (not all(results))


def _rank_outliers(store: RunStore) -> list[str]:
    """Return transcript keys by descending TF-IDF cosine distance to their nearest neighbour."""
    texts = {
        transcript.key: " ".join(
            " ".join([turn.user or "", turn.text, *(call.name for call in turn.tools or [])])
            for turn in transcript.turns
        )[:MAX_COMPARED_CHARACTERS]
        for transcript in islice(_iter_shuffled(store), MAX_OUTLIER_CANDIDATES)
    }
    # Digits are ignored: a new order number does not make a transcript an outlier.
    vectorizer = TfidfVectorizer(token_pattern=r"[^\W\d]{2,}", sublinear_tf=True)
    if len(texts) < 3 or not any(map(vectorizer.build_analyzer(), texts.values())):
        return []
    neighbors = NearestNeighbors(n_neighbors=1, metric="cosine").fit(vectorizer.fit_transform(texts.values()))
    ranked = sorted(zip(neighbors.kneighbors()[0][:, 0], texts, strict=True), reverse=True)
    return [key for distance, key in ranked if distance > 1e-6]
