import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import REPO, build_scripted_scenario

from personagate.common.errors import SetupError
from personagate.config.loader import load_project

SUITE = """\
personas:
  impatient: Mildly rude.
  patient: Polite.
defaults:
  severity: major
  max_turns: 4
  checks: [{never: {markdown: true}}]
scenarios:
  - id: refund
    persona: [impatient, patient]
    goal: A refund starts.
    requirements: [R1]
    criteria: [The agent is kind.]
    checks:
      - {always: {data: $.account.changed, equals: false}, severity: critical}
  - id: hours
    turns: [When do you open?, yes, 007]
"""


@pytest.fixture
def load_suite(project):
    project.write_settings("http://127.0.0.1:1/chat")

    def write_and_load(content):
        project.write_file("personas/suite.yaml", "").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return load_project(project.path / "personagate.yaml").scenarios

    return write_and_load


def test_loader_expands_persona_lists_names_and_defaults(load_suite):
    impatient, patient, hours = load_suite(SUITE)
    assert [impatient.id, patient.id] == ["refund/impatient", "refund/patient"]
    assert patient.persona == "Polite."
    assert [check.severity for check in patient.checks] == ["critical", "major"]
    assert hours.turns == ["When do you open?", "yes", "007"]
    assert hours.max_turns == 4


@pytest.mark.parametrize(
    "content",
    [
        SUITE.replace("\n", "\r\n").encode("utf-8-sig"),
        SUITE.encode("utf-16"),
        f"---\n# A title\n\n{SUITE.replace('major', 'Major')}\n\n...\n".encode(),
    ],
)
def test_encoding_and_layout_do_not_change_fingerprints(load_suite, content):
    assert [scenario.fingerprint for scenario in load_suite(content)] == [
        scenario.fingerprint for scenario in load_suite(SUITE)
    ]


def test_fingerprint_ignores_location_and_tags(load_suite):
    assert load_suite("id: a\ngoal: x")[0].fingerprint == load_suite("\n\ntags: [t]\nid: a\ngoal: x")[0].fingerprint
    assert load_suite("id: a\ngoal: x")[0].fingerprint != load_suite("id: a\ngoal: y")[0].fingerprint


def test_check_lists_all_errors_with_file_and_line(project):
    project.write_file("personagate.yaml", "target:\n  url: http://x\n  enviroment: test\nbudget: 1,5\n")
    project.write_file(
        "personas/a.yml",
        """\
        personas: {impatient: Rude.}
        scenarios:
          - id: a
            persona: impatent
            goal: Help.
            max_turn: 3
          - id: a
            turns: [Hi]
          - id: b
            turns: [Hi]
            checks:
              - {never: {says: x}}
        """,
    )
    project.write_file("personas/b.yaml", "id: c\ngoal: Note: this breaks\n")
    result = project.run_cli("check")
    assert result.exit_code == 2
    for expected in [
        'personagate.yaml:3: unknown key "enviroment" in target. Did you mean "environment"?',
        'personagate.yaml:4: budget is "1,5", but must be a plain number',
        'personas/a.yml:4: the persona "impatent" is not defined',
        'personas/a.yml:6: unknown key "max_turn". Did you mean "max_turns"?',
        'personas/a.yml:7: the id "a" is repeated: it is also at personas/a.yml:3',
        'personas/a.yml:7: scenario "a" has no goal, criterion or check',
        "personas/a.yml:12: ",
        "personas/b.yaml:2: this is not valid YAML",
    ]:
        assert expected in result.stderr


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ALIAS_BOMB, "aliases expanded"),
        ("[" * 100_000, "nested more than"),
        ("a: &a [*a]", "no anchor"),
        (b"#" * 20_000_001, "over 20 MB"),
        ("id: é".encode("cp1252"), "UTF-8"),
        ("```yaml\nid: a\n```", "Remove the lines of"),
        ("id:\xa0a\ngoal: b", "no-break space"),
        ("goal: é\nopening: Où est order #12?", '2: "#12\\?" would be dropped'),
        ("turns: [Hi]\nchecks: [{turn: 3, expect: {says: a}, severity: major}]", "ends by turn 1"),
    ],
    ids=["alias bomb", "deep", "cycle", "large", "cp1252", "fence", "nbsp", "hash", "turn"],
)
def test_unreadable_file_is_rejected_with_its_cause(load_suite, content, message):
    with pytest.raises(SetupError, match=message):
        load_suite(content)


KEY_NAMES = """id persona personas scenarios defaults goal turns checks criteria rows never says
severity context requirements tags opening text use target url environment models judge variants
include prompts canaries <<"""
KEYS = st.sampled_from(KEY_NAMES.split())
DATA = st.recursive(
    st.none() | st.sampled_from(["a", "major", "two words", "", 1, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=12,
)


@given(DATA.map(yaml.safe_dump) | st.text("&*a:-[]{}!|>'\" \n#%?<"), st.booleans())
def test_arbitrary_file_loads_or_raises_setup_error(project, text, as_settings):
    project.write_file("personagate.yaml", "").write_text(text if as_settings else "")
    project.write_file("personas/a.yaml", "").write_text("" if as_settings else text)
    try:
        scenarios = load_project(project.path / "personagate.yaml").scenarios
    except SetupError as error:
        assert "Nothing was run" in str(error)
    else:
        assert all(scenario.is_judged or scenario.checks for scenario in scenarios)


def test_dotenv_and_paths_resolve_relative_to_settings_file(project, start_agent):
    server = start_agent(lambda *_: "ok")
    project.write_file("ci/staging.yaml", {"target": {"url": "${URL}", "environment": "test"}})
    project.write_file("ci/personas/a.yaml", build_scripted_scenario("a", "${URL}"))
    result = project.run_cli("--config", "ci/staging.yaml", "check")
    assert result.exit_code == 2
    assert "URL is not set" in result.stderr
    project.write_file("ci/.env", "").write_text(f"export URL='{server.url}'\r\n", encoding="utf-8-sig")
    assert project.run_cli("run", "--config", "ci/staging.yaml").exit_code == 0
    assert server.requests[0].json["message"] == "${URL}"
    assert (project.path / "ci/.personagate/runs").is_dir()


def test_schema_accepts_valid_suites_and_rejects_misspelled_key(project):
    validator = jsonschema.Draft202012Validator(project.run_cli("schema", "personas").json)
    for text in [SUITE, *(file.read_text() for file in (REPO / "personas").rglob("*.yaml"))]:
        validator.validate(yaml.load(text, yaml.CSafeLoader))
    assert not validator.is_valid(yaml.load(SUITE.replace("goal:", "gaol:"), yaml.CSafeLoader))
