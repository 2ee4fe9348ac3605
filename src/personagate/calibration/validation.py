"""Determines from the calibration record whether the judge is validated. Every run calls it, so imports are light."""

from personagate.common.errors import SetupError
from personagate.common.text import format_count
from personagate.config.settings import JudgeSettings
from personagate.records.label import CalibrationRecord
from personagate.records.manifest import Manifest
from personagate.records.result import JudgeStatus
from personagate.scoring.config import ScoringConfig
from personagate.storage.files import read_record


def read_calibration(config: ScoringConfig) -> CalibrationRecord | None:
    """Return the project's calibration record, or None if there is none. Raises SetupError if it is corrupt."""
    return read_record(CalibrationRecord, config.calibration_path) if config.calibration_path.is_file() else None


def assess_judge(config: ScoringConfig, manifest: Manifest, judged_pass_rate: float | None = None) -> JudgeStatus:
    """Return the validation status of the judge that scored the run of `manifest`.

    Args:
        judged_pass_rate: The fraction of transcripts that the judge passed, or None if it scored none.
    """
    fingerprint = manifest.judge_fingerprint
    status = JudgeStatus(used=judged_pass_rate is not None, models=manifest.judge_models, fingerprint=fingerprint)
    if fingerprint is None:
        status.why = "No judge scored this run."
        return status
    try:
        record = read_calibration(config)
    except SetupError as error:  # a merge conflict in the record invalidates the judge, not the run
        status.why = str(error).replace(str(config.calibration_path), config.calibration_path.name)
        return status
    if record is None:
        status.why = (
            "The judge has not been compared with people. "
            "Label conversations with: personagate review, then run: personagate calibrate"
        )
    elif fingerprint != config.judge_fingerprint:
        status.why = (
            "The judge's model, prompt or guide has changed since it scored this run. "
            "Run: personagate judge, then: personagate calibrate"
        )
    elif record.judge_fingerprint != fingerprint:
        status.why = (
            "The judge's model, prompt or guide has changed since it was calibrated. "
            "On a labelled run, run: personagate judge RUN, then: personagate calibrate RUN"
        )
    else:
        status.kappa, status.labels = record.kappa, record.pass_count + record.fail_count
        problem = _find_validation_problem(record, config.judge)
        status.validated = problem is None
        status.why = problem or f"Kappa is {record.kappa:.2f} on {format_count(status.labels, 'label')}."
        if status.validated and judged_pass_rate is not None:
            status.corrected_pass_rate = record.correct_pass_rate(judged_pass_rate)
    return status


def _find_validation_problem(record: CalibrationRecord, settings: JudgeSettings) -> str | None:
    if record.kappa is None or min(record.pass_count, record.fail_count) < settings.min_labels:
        return (
            f"Validation needs {settings.min_labels} passes and {settings.min_labels} fails labelled by people, "
            f"and there are {record.pass_count} and {record.fail_count}. Label more with: personagate review"
        )
    if record.kappa < settings.min_kappa:
        return (
            f"Kappa is {record.kappa:.3f}, below judge.min_kappa ({settings.min_kappa:g}). "
            "Read the disagreements in: personagate calibrate, then improve judge.guide or the model."
        )
    return None
