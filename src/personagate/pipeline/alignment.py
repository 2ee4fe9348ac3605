"""The `calibrate --align` operation: learns from the dev split, and adopts the result if the test split confirms it."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median_high

from personagate.calibration.agreement import compute_agreement
from personagate.calibration.alignment.distillation import (
    MAX_DISAGREEMENTS,
    MAX_EXAMPLE_LENGTH,
    TuningCase,
    distill_guidelines,
    select_stored_examples,
)
from personagate.calibration.alignment.result import AlignmentResult
from personagate.calibration.alignment.tuning import (
    CHANGE_PENALTY,
    compute_kappa,
    is_gain_significant,
    resolve_predictions,
    tune_candidate,
)
from personagate.calibration.cases import iter_labeled_cases
from personagate.calibration.measurement import update_calibration
from personagate.common.concurrency import run_worker_pool
from personagate.common.errors import IncompleteError, SetupError
from personagate.common.text import truncate_text
from personagate.config.project import Project
from personagate.execution.progress import Progress
from personagate.llm.registry import ModelRegistry
from personagate.pipeline.estimate import CostEstimator
from personagate.pipeline.judge import merge_current_scenarios
from personagate.pipeline.models import open_project_models
from personagate.pipeline.scoring_config import build_scoring_config
from personagate.records.alignment import ALIGNMENT_FILENAME, Alignment, AlignmentHistory
from personagate.records.verdict import Vote
from personagate.scoring.config import ScoringConfig
from personagate.scoring.judge.rendering import render_transcript
from personagate.scoring.judge.voting import VoteResult
from personagate.scoring.scorer import Scorer
from personagate.storage.alignment import append_cached_vote, read_cached_votes
from personagate.storage.files import read_record, write_record
from personagate.storage.run_store import RunStore

MAX_CASES_PER_SPLIT = 200


async def align_judge(
    project: Project, store: RunStore, progress: Progress, *, use_examples: bool = True
) -> AlignmentResult:
    """Learn a candidate judge from the labels of `store`, and save it if its kappa on the test split is higher.

    Args:
        use_examples: Whether a candidate may store conversations as examples.

    Raises:
        SetupError: There is no judge, or a split lacks labels.
        IncompleteError: The budget is exhausted or the judge is unavailable. The votes so far are kept.
    """
    config = build_scoring_config(project)
    with store.acquire_lock():
        dev, test = _load_splits(project, store)
        async with open_project_models(project) as models:
            Scorer(config, models).validate_judge()
            progress.note(_describe_cost(project, dev, test, use_examples=use_examples))
            evaluator = _Evaluator(config, store, models, progress, project.settings.max_concurrency)
            dev_results = await evaluator.judge_cases(dev)
            before = [result.passed for result in await evaluator.judge_cases(test)]
            candidate = await _learn_candidate(evaluator, dev, dev_results, use_examples=use_examples)
            after = [result.passed for result in await evaluator.judge_cases(test, candidate)] if candidate else before
        labels, alignment = _list_labels(test), candidate or config.alignment
        uses = _record_test_use(project, config, test, increment=int(candidate is not None))
        evaluation_count = median_high(uses[case.labeled.id] for case in test)
        old, new = resolve_predictions(labels, before), resolve_predictions(labels, after)
        adopted, why = False, "Not adopted: no candidate agreed better with the dev labels than the current judge."
        if candidate:
            adopted, why = _decide_adoption(labels, old, new, evaluation_count)
        if adopted:
            tuning_cases = sorted({*alignment.tuning_cases, *(case.labeled.conversation_hash for case in dev)})
            alignment = alignment.model_copy(update={"tuning_cases": tuning_cases, "test_case_uses": uses})
            write_record(config.alignment_path, alignment, indent=1)
            aligned = copy.replace(config, candidate_alignment=alignment)
            cases = [copy.replace(case.labeled, judge_passed=passed) for case, passed in zip(test, after, strict=True)]
            list(update_calibration(aligned, str(aligned.judge_fingerprint), cases))
    return AlignmentResult(
        run=store.id,
        adopted=adopted,
        why=why,
        before=compute_agreement(zip(labels, old, strict=True)),
        after=compute_agreement(zip(labels, new, strict=True)),
        dev_labels=len(dev),
        test_evaluations=evaluation_count,
        requirements=alignment.requirements,
        notes=alignment.notes,
        threshold=copy.replace(config, candidate_alignment=alignment).threshold,
        examples=len(alignment.examples),
        cost=models.usage,
    )


@dataclass
class _Evaluator:
    """Collects the votes of the current judge and of candidates, without changing the run's verdicts."""

    config: ScoringConfig
    store: RunStore
    models: ModelRegistry
    progress: Progress
    concurrency: int

    async def judge_cases(
        self, cases: Sequence[TuningCase], candidate: Alignment | None = None, vote_count: int | None = None
    ) -> list[VoteResult]:
        judge = self.config.judge.model_copy(update={"votes": vote_count or self.config.judge.votes})
        scorer = Scorer(copy.replace(self.config, candidate_alignment=candidate, judge=judge), self.models)
        results: dict[str, VoteResult] = {}

        async def judge_case(case: TuningCase) -> None:
            key = case.labeled.transcript_key
            verdict = self.store.read_verdict(key)
            history = [*verdict.previous_verdicts, verdict] if verdict else []
            cached_votes = [
                *read_cached_votes(self.store.path, key),
                *(vote for item in history for vote in item.votes),
            ]
            save_vote = partial(self._save_vote, key)
            results[key] = await scorer.collect_votes(case.scenario, case.transcript, cached_votes, save_vote)
            if results[key].error == "outage":
                raise IncompleteError(f"{results[key].error_message} Run the command again: the votes so far are kept.")
            self.progress.advance(self.models.usage)

        self.progress.add(len(cases))
        await run_worker_pool(cases, judge_case, self.concurrency)
        if all(result.passed is None for result in results.values()) and not candidate:
            message = next(iter(results.values())).error_message
            raise SetupError(f"The judge has given no usable vote. Check models.judge. {message}")
        return [results[case.labeled.transcript_key] for case in cases]

    def _save_vote(self, key: str, vote: Vote) -> None:
        append_cached_vote(self.store.path, key, self.config.redactor.redact_record(vote))


def _load_splits(project: Project, store: RunStore) -> tuple[list[TuningCase], list[TuningCase]]:
    scenarios = merge_current_scenarios(project, store)
    dev: list[TuningCase] = []
    test: list[TuningCase] = []
    # Sorting by hash makes the cases within the limit a stable random sample.
    for case in sorted(iter_labeled_cases(store), key=lambda case: case.id):
        split = test if case.is_test_split else dev
        if case.label_passed is None or (case.is_test_split and case.is_triage) or len(split) == MAX_CASES_PER_SPLIT:
            continue
        if not (transcript := store.read_transcript(case.transcript_key)).fault:
            split.append(TuningCase(case, scenarios[transcript.scenario], transcript))
    if not dev or len(set(_list_labels(test))) < 2:
        pass_count = sum(_list_labels(test))
        raise SetupError(
            f"Run {store.id} has too few labels to align the judge: {len(dev)} in the dev split, and {pass_count} "
            f"passing and {len(test) - pass_count} failing in the test split, which needs both. "
            "Label more with: personagate review"
        )
    return dev, test


def _list_labels(cases: Sequence[TuningCase]) -> list[bool]:
    return [bool(case.labeled.label_passed) for case in cases]


def _describe_cost(project: Project, dev: list[TuningCase], test: list[TuningCase], *, use_examples: bool) -> str:
    example_length = 2 * MAX_EXAMPLE_LENGTH if use_examples else 0
    unjudged = [case for case in (*dev, *test) if case.labeled.judge_passed is None]
    passes = [(unjudged, 0), (dev, 0), (dev if use_examples else [], example_length), (test, example_length)]
    sizes = [
        (case.scenario, len(render_transcript(case.transcript)) + extra) for cases, extra in passes for case in cases
    ]
    distillation = [(dev[0].scenario, 2 * MAX_DISAGREEMENTS * MAX_EXAMPLE_LENGTH)] * 2
    estimate = CostEstimator(project).estimate_judging([*sizes, *distillation])
    estimate.planned = len(dev) + len(test)
    return f"{estimate} Stored votes are reused at no cost."


async def _learn_candidate(
    evaluator: _Evaluator, dev: list[TuningCase], results: list[VoteResult], *, use_examples: bool
) -> Alignment | None:
    """Return the simplest candidate with the best kappa on `dev`, or None if none beats the current judge."""
    config, current, labels = evaluator.config, evaluator.config.alignment, _list_labels(dev)
    for case, result in zip(dev, results, strict=True):
        reasons = (vote.reasoning for vote in result.votes if vote.passed is result.passed)
        case.labeled.judge_passed, case.labeled.judge_reasoning = result.passed, truncate_text(next(reasons, ""), 200)
    # The threshold alone needs no model call.
    options = [tune_candidate(current, labels, [result.votes for result in results], config)]
    current_kappa = compute_kappa(labels, [result.passed for result in results])
    if options[0].objective < 1 - CHANGE_PENALTY:
        clients = (evaluator.models.get_client(model, "judge") for model in config.models.judge)
        model = next((client for client in clients if not client.is_decision_model), None)
        requirements = await distill_guidelines(dev, "requirements", model, config)
        notes = await distill_guidelines(dev, "notes", model, config)
        guided = current.model_copy(
            update={
                "requirements": list(dict.fromkeys([*current.requirements, *requirements])),
                "notes": list(dict.fromkeys([*current.notes, *notes])),
            }
        )
        candidates = [guided] if guided != current else []
        if use_examples:
            candidates.append(guided.model_copy(update={"examples": select_stored_examples(dev, config.redactor)}))
        for candidate in candidates:
            votes = [result.votes for result in await evaluator.judge_cases(dev, candidate, vote_count=1)]
            option = tune_candidate(candidate, labels, votes, config)
            # Examples lengthen every prompt, so they must gain as much as a requirement.
            options.append(option._replace(objective=option.objective - CHANGE_PENALTY * (candidate is not guided)))
            if option.objective >= 1 - 2 * CHANGE_PENALTY:
                break
    best = max(options, key=lambda option: option.objective)
    return best.alignment if best.objective > current_kappa and best.alignment != current else None


def _record_test_use(
    project: Project, config: ScoringConfig, test: list[TuningCase], *, increment: int
) -> dict[str, int]:
    """Return the use count of each test case. The committed alignment carries the counts to other checkouts."""
    path = project.runs_directory.parent / "alignment-history.json"
    local = read_record(AlignmentHistory, path).test_case_uses if path.is_file() else {}
    uses = Counter(local) | Counter(config.alignment.test_case_uses)
    uses.update(dict.fromkeys((case.labeled.id for case in test), increment))
    path.parent.mkdir(exist_ok=True)
    write_record(path, AlignmentHistory(test_case_uses=uses))
    return dict(sorted(uses.items()))


def _decide_adoption(
    labels: list[bool], before: list[bool], after: list[bool], evaluation_count: int
) -> tuple[bool, str]:
    changes = [new == label for label, old, new in zip(labels, before, after, strict=True) if old != new]
    fixed_count, broken_count = changes.count(True), changes.count(False)
    counts = f"On the test split, the candidate has {fixed_count:,} newly right and {broken_count:,} newly wrong."
    if evaluation_count > 1:
        counts += (
            f" These test labels have now been used {evaluation_count} times, so the figures are optimistic and "
            "each use needs a larger gain. Label new conversations to reset this."
        )
    if compute_kappa(labels, after) <= compute_kappa(labels, before):
        return False, f"Not adopted: kappa did not rise. {counts}"
    if not is_gain_significant(fixed_count, broken_count, evaluation_count):
        return False, f"Not adopted: the gain could be chance. {counts}"
    return (True, f"Adopted. {counts} Read and commit {ALIGNMENT_FILENAME}. Apply it with: personagate judge")
