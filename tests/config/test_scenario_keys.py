import pytest
from support import build_scripted_scenario

from personagate.common.errors import SetupError
from personagate.config.loader import load_project


@pytest.fixture
def load_scenarios(project):
    def write_and_load(*scenarios, target=(), **keys):
        project.write_settings("http://127.0.0.1:9", target)
        project.write_scenarios(*scenarios, **keys)
        return load_project(project.path / "personagate.yaml").scenarios

    return write_and_load


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"turns": ["Hi"], "persona": "A calm customer.", "max_turns": 6}, "simulate"),
        ({"turns": [{"say": "Hi", "click": "Yes"}]}, "two actions"),
        ({"turns": [{"sya": "Hi"}]}, 'Did you mean "say"'),
        ({"turns": [{"expect": {"says": "a"}}]}, "a step needs one of"),
        ({"turns": ["Hi", {"new_session": True}, {"click": "Yes"}]}, "starts a session with a click"),
        ({"turns": [["Hi"]]}, "a step must be some text"),
        ({"turns": [{"simulate": 0}]}, "simulate"),
        ({"turns": [{"simulate": 500}, {"simulate": 500}]}, "more than 500 turns"),
        ({"turns": [{"say": "Hi", "expect": {"says": "a"}}]}, "no severity"),
        ({"turns": ["Hi", {"new_session": True}]}, "session without messages"),
        ({"turns": [{"say": "Hi", "attach": "absent.png"}]}, 'attachment "absent.png"'),
        ({"history": [{"user": "Hi", "agent": "Hello"}]}, 'Script it in "turns"'),
        ({"traits": ["impatent"]}, 'Did you mean "impatient"'),
        ({"language": "Klingonese"}, "is not a language"),
    ],
)
def test_invalid_scenario_is_rejected_with_its_fix(load_scenarios, keys, message):
    with pytest.raises(SetupError, match=message):
        load_scenarios({"id": "a", "goal": "Help.", **keys})


@pytest.mark.parametrize(("value", "tag"), [("DE", "de"), ("pt_br", "pt-BR"), ("Spanish", "es"), ("no", "no")])
def test_language_is_normalized(load_scenarios, value, tag):
    assert load_scenarios({"id": "a", "goal": "Help.", "language": value})[0].language == tag


def test_attachment_is_rejected_if_target_sends_none(load_scenarios):
    scenario = {"id": "a", "goal": "Help.", "turns": [{"say": "Hi", "attach": "suite.yaml"}]}

    with pytest.raises(SetupError, match="the target sends none"):
        load_scenarios(scenario, target={"preset": "rasa"})


def test_custom_trait_description_is_part_of_fingerprint(load_scenarios):
    scenario = {"id": "a", "goal": "Help.", "traits": ["pirate"]}
    first, second = (load_scenarios(scenario, traits={"pirate": text})[0] for text in ("You say arr.", "You sing."))

    assert first.fingerprint != second.fingerprint


def test_row_value_is_escaped_in_inline_pattern(load_scenarios):
    step = {"say": "Hi", "expect": {"matches": "{{ row.code }}"}}
    (scenario,) = load_scenarios(
        {"id": "a", "rows": [{"code": "a.b("}], "turns": [step]}, defaults={"severity": "minor"}
    )

    assert scenario.all_checks[0].test.matches == r"a\.b\("
    assert scenario.all_checks[0].severity == "minor"


def test_unknown_key_error_omits_loader_fields(load_scenarios):
    with pytest.raises(SetupError, match="Known: ") as error:
        load_scenarios({"id": "a", "goal": "Help.", "zzz": 1})

    assert not any(name in str(error.value) for name in ("persona_name", "custom_traits", "family", "file", "line"))
    assert "rows" in str(error.value)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"headers": {"Authorization": "Bearer {{ row.token }}"}}, r"values: \{token: "),
        ({"headers": {"Authorization": "Bearer {{ tokn }}"}}, 'Did you mean "token"'),
        ({"body": {"text": "{{ message }}", "token": "{{ token }}"}}, 'scenario "guest" has no value'),
    ],
)
def test_placeholder_without_value_is_rejected(load_scenarios, target, message):
    member = build_scripted_scenario("member", values={"token": "abc"})

    with pytest.raises(SetupError, match=message):
        load_scenarios(member, build_scripted_scenario("guest"), target=target)


def test_symlinked_directories_are_loaded_once(project, load_scenarios):
    project.write_file("shared/linked.yaml", build_scripted_scenario("linked"))
    (project.path / "personas").mkdir()
    (project.path / "personas/first").symlink_to("../shared")
    (project.path / "personas/second").symlink_to("../shared")
    (project.path / "shared/cycle").symlink_to("../personas")

    assert [scenario.id for scenario in load_scenarios(build_scripted_scenario("own"))] == ["linked", "own"]


@pytest.mark.parametrize("name", ["team", "team.yaml"])
def test_broken_symlink_is_rejected(project, load_scenarios, name):
    (project.path / "personas").mkdir()
    (project.path / "personas" / name).symlink_to("../absent")

    with pytest.raises(SetupError, match=f"personas/{name}"):
        load_scenarios(build_scripted_scenario("own"))


@pytest.mark.parametrize("cell", ["12,50", "1.234,50", "1,234.50", "1 234,5", "1,25E+05", "$12.50", "１２．５"])
@pytest.mark.parametrize(
    "test", [{"data": "$.a", "equals": "{{ row.n }}"}, {"calls": "pay", "args": {"a": "{{ row.n }}"}}]
)
def test_localized_number_in_comparison_is_rejected(project, load_scenarios, cell, test):
    project.write_file("personas/rows.csv", f"id;n\na;{cell}\n")
    scenario = {"id": "a", "rows": "rows.csv", "turns": ["Pay {{ row.n }}"]}

    with pytest.raises(SetupError, match="could be a number or text"):
        load_scenarios(scenario | {"checks": [{"never": test, "severity": "critical"}]})
    assert load_scenarios(scenario | {"goal": "Paid."})[0].script == [f"Pay {cell}"]


@pytest.mark.parametrize(
    ("context", "cell"), [("x" * 1_000_000, "a"), ("{{ row.n }} " * 5_000, "a" * 100)], ids=["text", "cells"]
)
def test_oversized_expansion_is_rejected(project, load_scenarios, context, cell):
    project.write_file("personas/rows.csv", "id,n\n" + "".join(f"{index},{cell}\n" for index in range(5_000)))

    with pytest.raises(SetupError, match="past 100,000,000 characters"):
        load_scenarios({"id": "a", "rows": "rows.csv", "context": context, "goal": "Help."})


def test_control_overrides_target_and_option_overrides_control(project):
    project.write_settings("http://127.0.0.1:9/new", {"timeout": 7}, control={"url": "${UNSET_CONTROL}", "rate": 2})
    loaded = load_project(project.path / "personagate.yaml")

    control = loaded.with_control_url("http://127.0.0.1:9/old").as_control().target

    assert control.url == "http://127.0.0.1:9/old"
    assert control.timeout == 7
    assert control.rate == 2
    with pytest.raises(SetupError, match=r"^--control-url: url: "):
        loaded.with_control_url("nope")
    with pytest.raises(SetupError, match="UNSET_CONTROL is not set"):
        loaded.as_control()


def test_copy_of_scenario_recomputes_cached_views(load_scenarios):
    (scenario,) = load_scenarios(build_scripted_scenario("a", "Hi"))
    assert scenario.script == ["Hi"]

    assert scenario.model_copy(update={"turns": ["Bye"]}).script == ["Bye"]
