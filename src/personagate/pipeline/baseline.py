"""Loads the baseline from the working tree or from a git ref."""

lazy import subprocess

from personagate.common.errors import SetupError
from personagate.common.text import truncate_text
from personagate.config.project import Project
from personagate.records.baseline import Baseline
from personagate.storage.baseline import parse_baseline
from personagate.storage.run_store import RunStore
from personagate.storage.transaction import recover_transaction


def load_baseline(project: Project, ref: str | None = None, run: RunStore | None = None) -> Baseline | None:
    """Load the baseline from `ref`, else from the ref that `run` used, else from the working tree.

    Returns:
        None if the working tree has no baseline file. A ref without one gives an empty baseline with `ref` set.

    Raises:
        SetupError: git cannot read the ref, or the file is invalid.
    """
    if ref is None and run:
        ref = run.manifest.baseline_ref
    path = project.baseline_path
    if ref is None:
        recover_transaction(project.root)
        return parse_baseline(path.read_bytes(), path.name) if path.exists() else None
    commit = _run_git(project, ref, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    baseline = Baseline(scenarios=[])
    if _run_git(project, ref, "ls-tree", commit, "--", path.name):
        content = _run_git(project, ref, "cat-file", "blob", f"{commit}:./{path.name}")
        baseline = parse_baseline(content, f"{ref}:{path.name}")
    baseline.ref = ref
    return baseline


def _run_git(project: Project, ref: str, *arguments: str) -> bytes:
    try:
        process = subprocess.run(["git", *arguments], cwd=project.root, capture_output=True)
    except FileNotFoundError:
        raise SetupError("--baseline-ref needs git, and git is not on the PATH.") from None
    if process.returncode:
        stderr = truncate_text(process.stderr.decode(errors="replace"), 200)
        raise SetupError(
            f'--baseline-ref "{ref}": git cannot read it ({stderr}). Name a branch, tag or commit. '
            "A shallow clone in CI must fetch it first, such as with: git fetch origin main:main"
        )
    return process.stdout
