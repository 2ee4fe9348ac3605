"""Creates .venv if it is absent, then runs one task. It needs only Python 3.15 or later.

python3 dev.py demo    the demo
python3 dev.py test    the tests that need no key, server or browser
python3 dev.py slow    the other tests
python3 dev.py docs    regenerates the reference pages and builds the site
python3 dev.py lint    ruff, mypy and the import rules

Further arguments go to the task's last command.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
# For each task, the extras that it needs and its commands.
TASKS = {
    "demo": ("", ["personagate demo"]),
    "test": ("[test]", ["pytest -q -n auto --maxprocesses 8"]),
    "slow": ("[test,browser,cluster,docs]", ["pytest -q -m slow -rs"]),
    "docs": ("[docs]", ["python docs/make_reference.py", "mkdocs build --strict"]),
    "lint": ("[test,lint]", ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]),
}


def run_command(*command):
    if exit_code := subprocess.call(command, cwd=ROOT):
        sys.exit(exit_code)


def install_package(extras):
    stamp_file = VENV / f"installed{extras}"
    pyproject_content = (ROOT / "pyproject.toml").read_bytes()
    if stamp_file.is_file() and stamp_file.read_bytes() == pyproject_content:
        return
    print("Installing into .venv, once ...", file=sys.stderr)
    if not VENV.is_dir():
        run_command(sys.executable, "-m", "venv", VENV)
    # uv takes seconds where pip takes minutes. pip is the fallback for an index that only pip is configured for.
    pip = [BIN / "python", "-m", "pip", "install", "-q"]
    run_command(*pip, "uv")
    uv = [BIN / "uv", "pip", "install", "-q", "--python", BIN / "python"]
    if subprocess.call([*uv, "-e", f".{extras}"], cwd=ROOT):
        run_command(*pip, "-e", f".{extras}")
    stamp_file.write_bytes(pyproject_content)


def main():
    if sys.version_info < (3, 15):  # noqa: UP036 (any Python may run this script)
        sys.exit("personagate needs Python 3.15 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    # The tests start hundreds of interpreters, and each would otherwise compile every import again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    extras, commands = TASKS[sys.argv[1]]
    install_package(extras)
    for command in commands:
        program, *args = command.split()
        run_command(BIN / program, *args, *(sys.argv[2:] if command == commands[-1] else []))


if __name__ == "__main__":
    main()
