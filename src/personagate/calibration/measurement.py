"""Measures the judge against the labels of a run, and updates the calibration record."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from statistics import fmean
from typing import Literal

from pydantic import Field

from personagate.calibration.agreement import Agreement, compute_agreement
from personagate.calibration.cases import LabeledCase, iter_labeled_cases
from personagate.calibration.validation import assess_judge, read_calibration
from personagate.common.errors import SetupError
from personagate.common.text import format_count
from personagate.records.base import RecordPart
from personagate.records.label import CalibrationRecord, ConfusionCell
from personagate.scoring.config import ScoringConfig
from personagate.storage.files import write_record
from personagate.storage.run_store import RunStore

_CELLS: dict[tuple[bool, bool], ConfusionCell] = {
    (True, True): "pass_pass",
    (True, False): "pass_fail",
    (False, True): "fail_pass",
    (False, False): "fail_fail",
}
_PAIRS = {cell: pair for pair, cell in _CELLS.items()}


class Disagreement(RecordPart):
    """A transcript whose label differs from the judge's majority."""

    transcript: str
    split: Literal["dev", "test"]
    label: Literal["pass", "fail"] = Field(alias="person")
    reviewer_comments: str = Field(alias="person_said")
    judge_reasoning: str = Field(alias="judge_said")


class ReviewerAgreement(Agreement):
    """The agreement of two reviewers."""

    reviewers: tuple[str, str]


class JudgeMeasurement(Agreement):
    """The output of `calibrate`. The inherited statistics cover every usable label of the run."""

    run: str
    judge_fingerprint: str = Field(alias="judge")
    models: list[str]
    validated: bool
    explanation: str = Field(alias="why")
    corrected_pass_rate: float | None
    splits: dict[str, Agreement]  # dev and test; random and triage
    criteria: dict[str, Agreement]
    between_reviewers: list[ReviewerAgreement]
    between_votes: Agreement
    disagreements: list[Disagreement]
    excluded_counts: dict[str, int] = Field(alias="left_out")
    notes: list[str]


def calibrate_judge(config: ScoringConfig, store: RunStore) -> JudgeMeasurement:
    """Compare the stored verdicts of `store` with its labels, and update the calibration record. Calls no model.

    Raises:
        SetupError: The run has no labels, or the judge has scored none of the labeled transcripts.
    """
    cases, fingerprint = list(iter_labeled_cases(store)), store.manifest.judge_fingerprint
    if not any(case.passed_by_reviewer or case.label_passed is not None for case in cases):
        raise SetupError(
            f"Run {store.id} has no labels. Label it with: personagate review, "
            "or import labelled conversations with --label-field."
        )
    if not fingerprint or all(case.judge_passed is None for case in cases):
        raise SetupError(
            f"The judge has scored none of the labelled conversations of run {store.id}. "
            f"Run: personagate judge {store.id}, which shows its cost first, then calibrate again."
        )
    usable = [case for case in cases if not case.exclusion_reason]
    overall = compute_agreement(case.pair for case in usable)
    notes = [*_iter_warnings(usable, overall), *update_calibration(config, fingerprint, cases)]
    if unjudged_count := sum(case.exclusion_reason == "not judged" for case in cases):
        notes.append(f"To add the {unjudged_count:,} missing verdicts, run: personagate judge {store.id}")
    if any(case.exclusion_reason == "disputed" for case in cases):
        notes.append("Reviewers disagree on some conversations. Decide them with: personagate review --disputes")
    vote_agreement, pass_rate = _summarize_votes(store)
    status = assess_judge(config, store.manifest, pass_rate)
    splits = {
        "dev": [case.pair for case in usable if not case.is_test_split],
        "test": [case.pair for case in usable if case.is_test_split],
        "random": [case.pair for case in usable if not case.is_triage],
        "triage": [case.pair for case in usable if case.is_triage],
    }
    return JudgeMeasurement(
        **dict(overall),
        run=store.id,
        judge_fingerprint=fingerprint,
        models=store.manifest.judge_models,
        validated=status.validated,
        explanation=status.why,
        corrected_pass_rate=status.corrected_pass_rate,
        splits={name: compute_agreement(pairs) for name, pairs in splits.items()},
        criteria=_compare_criteria(cases),
        between_reviewers=_compare_reviewers(cases),
        between_votes=vote_agreement,
        disagreements=[_build_disagreement(case) for case in usable if case.label_passed != case.judge_passed],
        excluded_counts=Counter(case.exclusion_reason for case in cases if case.exclusion_reason),
        notes=notes,
    )


def _iter_warnings(usable: list[LabeledCase], overall: Agreement) -> Iterator[str]:
    if overall.kappa is None and usable:
        present, missing = ("pass", "fail") if usable[0].label_passed else ("fail", "pass")
        yield (
            f"Kappa is undefined: every label is a {present}, so none shows whether the judge detects a {missing}. "
            f"Label conversations that {missing}: raise --sample in personagate review, or import both kinds."
        )
    if duplicate_count := sum(not case.id.endswith(".1") for case in usable):
        yield f"{duplicate_count:,} conversations are duplicates, so the interval is too narrow. Label varied ones."


def update_calibration(config: ScoringConfig, fingerprint: str, cases: list[LabeledCase]) -> Iterator[str]:
    """Merge `cases` into the record, and yield notes. Labels accumulate, so a few new ones cannot replace a record."""
    file_name, settings, stored = config.calibration_path.name, config.judge, read_calibration(config)
    if stored and fingerprint != stored.judge_fingerprint == config.judge_fingerprint:
        yield f"{file_name} was not updated: it describes the current judge, and a different judge scored this run."
        return
    tuning_cases = set(config.alignment.tuning_cases)
    if tuned_count := sum(case.conversation_hash in tuning_cases for case in cases):
        yield f"The judge was aligned on {tuned_count:,} of these labels, so only the others validate it."
        cases = [case for case in cases if case.conversation_hash not in tuning_cases]
    current = {case.id: _CELLS[case.pair] for case in cases if not case.exclusion_reason and not case.is_triage}
    # A judge outage removes no stored case, but a withdrawn or disputed label does.
    superseded_ids = {case.id for case in cases if case.judge_passed is not None and not case.is_triage}
    stored_cells = stored.cases if stored and stored.judge_fingerprint == fingerprint else {}
    previous = {case_id: cell for case_id, cell in stored_cells.items() if case_id not in superseded_ids}
    current_record, current_agreement = _build_record(fingerprint, current)
    has_enough_labels = min(current_record.pass_count, current_record.fail_count) >= settings.min_labels
    interval = current_agreement.interval
    if previous and has_enough_labels and interval and interval[1] < settings.min_kappa:
        previous_kappa = _build_record(fingerprint, previous)[0].kappa
        if previous_kappa is not None and previous_kappa >= settings.min_kappa:
            yield "The interval of this run is below judge.min_kappa, so the labels of earlier runs were discarded."
            previous = {}
    record, _ = _build_record(fingerprint, previous | current)
    if not stored or stored.judge_fingerprint != fingerprint or stored.cases != record.cases:
        write_record(config.calibration_path, record, indent=1)
    if any(case.is_triage for case in cases):
        yield "Triage labels count in the overall figures, but only random and imported labels validate the judge."
    if previous:
        yield f"Validation also counts {format_count(len(previous), 'label')} from earlier calibrations."
    yield f"The record is {file_name}. Commit it with the baseline, so that CI can read it."


def _build_record(fingerprint: str, cells: Mapping[str, ConfusionCell]) -> tuple[CalibrationRecord, Agreement]:
    agreement = compute_agreement(_PAIRS[cell] for cell in cells.values())
    record = CalibrationRecord(
        judge_fingerprint=fingerprint,
        kappa=agreement.kappa,
        cases=dict(sorted(cells.items())),
        **dict(agreement.confusion),
    )
    return record, agreement


def _summarize_votes(store: RunStore) -> tuple[Agreement, float | None]:
    """Return the agreement of the first two votes, and the judge's pass rate as a mean over scenarios."""
    pairs: Counter[tuple[bool, bool]] = Counter()
    judged_counts: Counter[str] = Counter()
    pass_counts: Counter[str] = Counter()
    for verdict in store.iter_verdicts():
        if verdict.judge_fingerprint != store.manifest.judge_fingerprint or verdict.retried:
            continue
        # Later votes are requested only after a split, and would bias the agreement downward.
        votes = [vote.passed for vote in verdict.votes if vote.passed is not None]
        if len(votes) > 1:
            pairs[votes[0], votes[1]] += 1
        if verdict.judge_passed is not None:
            judged_counts[verdict.scenario] += 1
            pass_counts[verdict.scenario] += verdict.judge_passed
    rates = [pass_counts[scenario] / count for scenario, count in judged_counts.items()]
    return compute_agreement(pairs.elements(), symmetric=True), fmean(rates) if rates else None


def _compare_criteria(cases: list[LabeledCase]) -> dict[str, Agreement]:
    pairs = defaultdict(list)
    for case in cases:
        for name, pair in case.criteria.items():
            pairs[name].append(pair)
    return {name: compute_agreement(pairs[name]) for name in sorted(pairs)}


def _compare_reviewers(cases: list[LabeledCase]) -> list[ReviewerAgreement]:
    pairs = defaultdict(list)
    for case in cases:
        for first, second in combinations(sorted(case.passed_by_reviewer), 2):
            pairs[first, second].append((case.passed_by_reviewer[first], case.passed_by_reviewer[second]))
    return [
        ReviewerAgreement(reviewers=names, **dict(compute_agreement(pairs[names], symmetric=True)))
        for names in sorted(pairs)
    ]


def _build_disagreement(case: LabeledCase) -> Disagreement:
    return Disagreement(
        transcript=case.transcript_key,
        split="test" if case.is_test_split else "dev",
        label="pass" if case.label_passed else "fail",
        reviewer_comments=case.reviewer_comments,
        judge_reasoning=case.judge_reasoning,
    )
