"""Creates the missing verdicts of a run from the checks alone, without a model call."""

from personagate.config.project import Project
from personagate.pipeline.scoring_config import build_scoring_config
from personagate.storage.run_store import RunStore
lazy from personagate.scoring.scorer import Scorer


def score_missing_verdicts(project: Project, store: RunStore) -> None:
    """Score the transcripts that have no verdict. The run is locked only if there is one."""
    if store.list_unscored_keys():
        with store.acquire_lock():
            score_unscored_transcripts(project, store)


def score_unscored_transcripts(project: Project, store: RunStore) -> None:
    """Score the transcripts that have no verdict. The caller must hold the run's lock."""
    scorer = Scorer(build_scoring_config(project), None)
    for transcript in map(store.read_transcript, store.list_unscored_keys()):
        store.save_verdict(scorer.score_checks(store.scenarios[transcript.scenario], transcript))
