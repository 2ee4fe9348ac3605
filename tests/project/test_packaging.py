"""Installs the package as a user would, outside the checkout. Needs uv and a package index."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import PASSING_VOTE, REPO, build_scripted_scenario, get_prompt_text

UV = os.getenv("UV") or shutil.which("uv")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not UV, reason="uv is absent")]


def run_command(*command, cwd, exit_code=0):
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert process.returncode == exit_code, process.stdout + process.stderr
    return process


@pytest.fixture(scope="module", params=["wheel", "git"])
def bin_directory(request, tmp_path_factory):
    """The scripts directory of a new environment. The git URL installs the last commit."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run_command(UV, "build", "--out-dir", directory, REPO, cwd=directory)  # by way of the sdist
        [source] = directory.glob("*.whl")
    elif (REPO / ".git").exists():
        source = f"git+{REPO.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run_command(UV, "venv", directory / "env", cwd=directory)
    run_command(UV, "pip", "install", "--python", directory / "env", source, cwd=directory)
    return directory / "env" / ("Scripts" if os.name == "nt" else "bin")


def test_every_file_of_the_package_is_installed(bin_directory, project):
    code = "import personagate; print(personagate.__path__[0])"
    package = Path(run_command(bin_directory / "python", "-c", code, cwd=project.path).stdout.strip())
    tracked = run_command("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=REPO).stdout.splitlines()
    prefixes = {"src/personagate/": "", "personas/": "bundled/"}
    expected_files = [
        name.replace(source, target, 1)
        for name in tracked
        for source, target in prefixes.items()
        if name.startswith(source) and (REPO / name).exists()
    ]

    assert not package.is_relative_to(REPO)
    assert len(expected_files) > 100
    assert [name for name in expected_files if not (package / name).is_file()] == []


def test_the_demo_works(bin_directory, project):
    assert "demo" in run_command(bin_directory / "personagate", "--help", cwd=project.path).stdout
    assert "BLOCK" in run_command(bin_directory / "personagate", "demo", cwd=project.path).stdout
    assert list(project.path.rglob("report.html"))


def test_a_run_finds_its_presets_personas_prompts_and_templates(bin_directory, project, start_server, start_model):
    def respond(body):
        is_judge_request = "goal_achieved" in get_prompt_text(body) + json.dumps(body.get("response_format"))
        return PASSING_VOTE if is_judge_request else {"message": "Thanks, that is all.", "status": "done"}

    settings = start_model(respond).settings
    project.write_settings(
        start_server(lambda _: {"output": "We open at 9:00."}),
        {"preset": "n8n-chat"},
        models={"simulator": settings, "judge": settings},
        include=["library"],
    )
    project.write_scenarios({"id": "hours", "persona": "impatient", "opening": "Open when?", "goal": "Hours given."})

    result = json.loads(run_command(bin_directory / "personagate", "run", "--json", cwd=project.path).stdout)

    assert result["decision"] == "ship"
    assert result["scenarios"][0]["passed"] == 5
    assert "hours" in (Path(result["path"]) / "report.html").read_text("utf-8")


def test_a_missing_extra_is_named(bin_directory, project):
    project.write_settings("http://127.0.0.1:1")
    project.write_scenarios(build_scripted_scenario("hours"))
    for extra, command in {"mcp": ["mcp"], "cluster": ["run", "--cluster", "127.0.0.1:1"]}.items():
        process = run_command(bin_directory / "personagate", *command, cwd=project.path, exit_code=2)
        assert f"pip install '.[{extra}]'" in process.stderr
