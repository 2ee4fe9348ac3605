"""The documentation's examples load, its commands and links exist, and its site builds."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest
import yaml
from docs_helpers import DOCS, get_file_name, iter_shell_lines, parse_code_blocks
from support import REPO

from personagate.config.environment import VARIABLE_PATTERN
from personagate.config.loader import load_project

PAGES = sorted([REPO / "README.md", *REPO.glob("docs/**/*.md"), *REPO.glob("skills/**/*.md")])
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: f"{path.parent.name}/{path.name}")


def list_code_blocks(page, language=None):
    return [(kind, text) for kind, text in parse_code_blocks(page.read_text("utf-8")) if language in (None, kind)]


@for_each_page
def test_yaml_examples_load(project, page, monkeypatch):
    """Each settings block loads alone; scenarios load with all of their page's settings."""
    base = {"url": "http://127.0.0.1:1", "environment": "test"}
    body = {"message": "{{ message }}", "history": "{{ history }}", "files": "{{ attachments }}"}
    combined_settings, suites = {"target": base | {"body": body}}, {}
    for kind, block in list_code_blocks(page):
        for name in VARIABLE_PATTERN.findall(block):
            monkeypatch.setenv(name, "http://127.0.0.1:1" if "URL" in name else "x" * 20)
        if kind == "yaml" and get_file_name(block).startswith("personas/"):
            suites[get_file_name(block)] = block
        elif kind == "yaml" and get_file_name(block) == "personagate.yaml":
            settings = yaml.load(block, yaml.CSafeLoader)
            target = settings.pop("target", {})
            defaults = {"environment": "test"} if target.keys() & {"command", "python"} else base
            project.write_file("personagate.yaml", settings | {"target": defaults | target})
            load_project(project.path / "personagate.yaml")
            backend = combined_settings["target"].get("backend", {}) | target.get("backend", {})
            combined_settings = combined_settings | settings | {"target": base | {"backend": backend, "body": body}}
    project.write_file("personagate.yaml", combined_settings)
    for name, block in suites.items():
        project.write_file(name, block)
    scenarios = load_project(project.path / "personagate.yaml").scenarios
    assert {scenario.file for scenario in scenarios} >= suites.keys()


def iter_commands(page):
    for _, block in list_code_blocks(page, "sh"):
        for line in iter_shell_lines(block):
            if line.startswith("personagate "):
                yield shlex.split(line, comments=True)[1:], line


@for_each_page
def test_commands_and_their_options_exist(project, page):
    for args, line in iter_commands(page):
        usage = project.run_cli(*[word for word in args[:1] if word[0] != "-"], "--help")
        command_args = args[: args.index("&&")] if "&&" in args else args
        options = {word.split("=")[0] for word in command_args if re.match(r"--\w", word)}
        assert usage.exit_code == 0, line
        assert [option for option in options if option not in usage.stdout] == [], line


@for_each_page
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_generated_reference_is_current():
    files = runpy.run_path(str(REPO / "docs" / "make_reference.py"))["build_files"]()
    stale = [name for name, text in files.items() if (REPO / "docs" / name).read_text("utf-8") != text]
    assert not stale, "Run: python docs/make_reference.py"


def test_navigation_and_index_list_every_page():
    pages = {path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md")}

    assert set(re.findall(r"- (\S+\.md)", (REPO / "mkdocs.yml").read_text("utf-8"))) == pages
    assert set(re.findall(r"\((\S+\.md)\)", (DOCS / "index.md").read_text("utf-8"))) == pages - {"index.md"}


@pytest.mark.slow
def test_site_builds_without_warnings(tmp_path):
    pytest.importorskip("mkdocs")

    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path], cwd=REPO, check=True)

    assert (tmp_path / "tutorial" / "index.html").is_file()
