"""The release decisions of other statistical gates, at their default settings, for `gate.py peers`.

    pip install agentassay==0.2.3 agentrial==0.2.0 holdline==0.2.1

Each function takes the baseline and the candidate as one (passes, attempts) pair per scenario. The peers' tests of
one scenario depend only on its counts, so their results are cached.
"""

import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from agentassay.statistics.hypothesis import fisher_exact_regression
from agentassay.verdicts.gate import DeploymentGate, GateConfig
from agentassay.verdicts.verdict import VerdictFunction
from agentrial.metrics.statistical import benjamini_hochberg_correction, detect_regression
from agentrial.reporters.json_report import compare_reports
from holdline.gate import gate
from holdline.importers import load_results

type Sample = tuple[int, int]
type Run = Sequence[Sample]


def expand_sample(sample: Sample) -> list[bool]:
    return [index < sample[0] for index in range(sample[1])]


@cache
def get_agentassay_verdict(baseline: Sample, candidate: Sample):
    return VerdictFunction().evaluate_regression(expand_sample(baseline), expand_sample(candidate))


def run_agentassay_gate(baseline: Run, candidate: Run) -> bool:
    verdicts = {
        str(index): get_agentassay_verdict(*pair) for index, pair in enumerate(zip(baseline, candidate, strict=True))
    }
    return DeploymentGate(GateConfig()).evaluate_suite(verdicts)[0] == "block"


@cache
def run_pooled_fisher_test(baseline: Sample, candidate: Sample) -> bool:
    result = fisher_exact_regression(
        baseline_passes=baseline[0],
        baseline_n=baseline[1],
        current_passes=candidate[0],
        current_n=candidate[1],
        alpha=0.05,
    )
    return bool(result.significant)


def run_agentassay_compare(baseline: Run, candidate: Run) -> bool:
    return run_pooled_fisher_test(*(tuple(map(sum, zip(*run, strict=True))) for run in (baseline, candidate)))


@cache
def get_agentrial_result(baseline: Sample, candidate: Sample) -> dict:
    return detect_regression(*candidate, *baseline)


def run_agentrial_snapshot(baseline: Run, candidate: Run) -> bool:
    """The command also tests cost and latency, which are left out here."""
    results = list(map(get_agentrial_result, baseline, candidate, strict=True))
    rejections = benjamini_hochberg_correction([result["p_value"] for result in results], alpha=0.05)[0]
    return any(result["rate_delta"] < 0 for result, is_rejected in zip(results, rejections, strict=True) if is_rejected)


def run_agentrial_compare(baseline: Run, candidate: Run) -> bool:
    reports = [
        {
            "suite": {"name": "benchmark"},
            "summary": {
                "passed": True,
                "overall_pass_rate": sum(passes for passes, _ in run) / sum(total for _, total in run),
            },
            "results": [
                {"test_case": {"name": str(index)}, "pass_rate": passes / total}
                for index, (passes, total) in enumerate(run)
            ],
        }
        for run in (candidate, baseline)
    ]
    return "regression" in {comparison["status"] for comparison in compare_reports(*reports)["comparisons"]}


def load_holdline_run(run: Run):
    lines = [
        f"s{case},{trial},{passed:d}\n"
        for case, sample in enumerate(run)
        for trial, passed in enumerate(expand_sample(sample))
    ]
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "run.csv")).write_text("".join(["case_id,trial,passed\n", *lines]))
        return load_results(str(path))


def run_holdline_compare(baseline: Run, candidate: Run) -> bool:
    return not gate(load_holdline_run(candidate), load_holdline_run(baseline)).passed


# The decision function, and whether the peer needs as many attempts in the baseline as in the candidate.
PEERS = frozendict(
    {
        "agentrial `snapshot check`": (run_agentrial_snapshot, False),
        "agentrial `compare`": (run_agentrial_compare, False),
        "agentassay gate": (run_agentassay_gate, False),
        "agentassay `compare`": (run_agentassay_compare, False),
        "holdline `compare`": (run_holdline_compare, True),
    }
)
