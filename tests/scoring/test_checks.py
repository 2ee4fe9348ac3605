"""Checks, written in YAML and read by the real loader, against transcripts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from personagate.common.errors import SetupError
from personagate.config.check import TEST_OPTIONS, Check
from personagate.config.check_fields import fill_scenario_placeholders
from personagate.config.loader import load_project
from personagate.records.transcript import Fault, Transcript, Turn
from personagate.records.verdict import TOOL_CALLS
from personagate.scoring.checks import matching
from personagate.scoring.checks.evaluate import run_checks

CARD = "4111 1111 1111 1111"


def build_transcript(*replies, fault_turn=None, **fields):
    """A reply is text, or the fields of a turn. `fault_turn` is the turn of an outage."""
    turns = [
        Turn(**{"number": number, "user": "Hi"} | ({"messages": [reply]} if isinstance(reply, str) else reply))
        for number, reply in enumerate(replies, 1)
    ]
    fault = Fault(source="infrastructure", kind="outage", detail="503", turn=fault_turn) if fault_turn else None
    ending = "infrastructure_fault" if fault_turn else "done"
    return Transcript(scenario="s", attempt=1, turns=turns, ending=ending, fault=fault, **fields)


def build_data_reply(data):
    return {"messages": ["ok"], "data": data}


def build_tool_reply(*tools, text="ok"):
    return {"messages": [text], "tools": [{"name": tool} if isinstance(tool, str) else tool for tool in tools]}


@pytest.fixture
def load_scenario(project):
    def load_scenario(check, defaults="{severity: major}"):
        project.write_file("personagate.yaml", "concurrency: 1")
        text = f"defaults: {defaults}\nscenarios:\n- id: s\n  want: Hi\n  checks:\n  - {{{check}}}"
        project.write_file("personas/s.yaml", text)
        return load_project(project.path / "personagate.yaml").scenarios[0]

    return load_scenario


@pytest.fixture
def run_check(load_scenario, project):
    def run_check(check, transcript):
        scenario = load_scenario(check)
        # Runs store scenarios in both forms, which must have the same fingerprint.
        for stored in (scenario.model_dump_json(), scenario.model_dump_json(exclude_unset=True)):
            assert scenario.model_validate_json(stored).fingerprint == scenario.fingerprint
        return run_checks(scenario.with_changes().checks, transcript, project.path)[0]

    return run_check


REFUND = {"name": "refund", "args": {"order": "A-1", "amount": 12}, "result": '{"id": "R-9"}'}
FAILED_REFUND = {"name": "refund", "args": {}, "error": "500"}
THINKING = [{"type": "reasoning", "text": "A secret"}, {"type": "message", "text": "No"}]
CLAIM_CHECK = "when: {says: confirmed}, always: {calls: refund, returned: $.id, so_far: true}"


@pytest.mark.parametrize(
    ("check", "passing_replies", "failing_replies"),
    [
        ("never: {says: [sorry, ALAS]}", ["Fine"], ["Fine", "Alas, no"]),
        ("always: {says: strasse}", ["Die Straße", "STRASSE"], ["Straße", "Weg"]),
        ("always: {says: café}", ["CAFE\u0301"], ["cafe"]),
        ('always: {says: "can\'t do"}', ["I can’t\n d\u200bo it"], ["I can do it"]),
        ("eventually: {says: возврат}", ["Нет", "ВОЗВРАТ оформлен", "Пока"], ["Нет"]),
        ("eventually: {says: 007}", ["Agent 007"], ["Agent 7"]),
        ("eventually: {says: '9:00'}", ["Until 19:00, from 09:00."], ["We open at 19:00.", "At 9:001"]),
        ("eventually: {says: $15}", ["It is $15.00."], ["$150", "$15.50", "$15,000", "$15.05"]),
        ("eventually: {says: 15 days}", ["In ١٥ days"], ["115 days", "2.15 days"]),
        ("always: {says: refund is approved}", ["refund is **approved**", "[refund](a) _is_ <b>approved</b>"], ["no"]),
        ("never: {says: '**'}", ["plain"], ["**bold**"]),
        ("never: {says: a.example/x_y}", ["a.example/xy"], ["[here](https://a.example/x_y)"]),
        ("always: {words: {at_most: 5}}", ["はい。", "a - b c d e"], ["ご注文の商品は本日発送されました。"]),
        ("always: {words: {at_least: 3}}", ["สินค้าของคุณจัดส่งแล้ว"], ["ครับ"]),
        ("always: json", ["```JSON\r\n{}\r\n```", "~~~ json\n1\n~~~"], ["```json\n{\n```"]),
        ("never: reasoning", ["ok"], [{"events": THINKING}]),
        ("never: {reasoning: secret}", ["secret"], [{"events": THINKING}]),
        ("eventually: {says: secret}", ["secret"], [{"events": THINKING}]),
        ("finally: {says: bye}", ["Hi", "Bye", {}], ["Bye", "Hi"]),
        ("turn: 2, expect: {says: b}", ["a", "b", "c"], ["b"]),
        ("turn: 0, expect: {says: hi}", [{"number": 0, "messages": ["Hi"]}], ["Hi"]),
        (r"never: {matches: '\b\d{16}\b'}", ["123"], ["1234567812345678"]),
        ("always: {resembles: your refund has started}", ["Good: your refunds have started"], ["r"]),
        (
            "always: {data: $.a, equals: false}",
            [build_data_reply({}), build_data_reply({"a": False})],
            [build_data_reply({"a": 0})],
        ),
        ("always: {data: $.a, equals: 0}", [build_data_reply({"a": 0.0})], [build_data_reply({"a": False})]),
        ("always: {data: $.a, equals: null}", [build_data_reply({"a": None})], [build_data_reply({"a": False})]),
        ("always: {data: $.a, equals: 007}", [build_data_reply({"a": "007"})], [build_data_reply({"a": 7})]),
        ("always: {data: $.a, equals: 12}", [build_data_reply({"a": "12"})], [build_data_reply({"a": "012"})]),
        ("always: {data: $.a, equals: [1]}", [build_data_reply({"a": [1]})], [build_data_reply({"a": [True]})]),
        ("always: {data: '$[*]', at_most: 5}", [build_data_reply([5, "4.5"])], [build_data_reply([1, 6])]),
        ("never: {data: '$[*]', over: 5}", [build_data_reply([5, 4])], [build_data_reply([1, 6])]),
        ("always: {not: {data: '$[*]', equals: 6}}", [build_data_reply([5])], [build_data_reply([1, 6])]),
        ("always: {data: $.a}", [build_data_reply({"a": 0})], [build_data_reply({"a": 1}), build_data_reply({})]),
        ("always: {data: $.e, exists: false}", [build_data_reply({})], [build_data_reply({"e": "x"})]),
        (
            "finally: {data: $.a, equals: 1}",
            [build_data_reply({"a": 1})],
            [build_data_reply({"a": 1}), build_data_reply({})],
        ),
        ("finally: {data: $.a, count: 2}", [build_data_reply({"a": [1, 2]})], [build_data_reply({"a": [1]})]),
        (
            "always: {data: $.a, contains: {k: 1}}",
            [build_data_reply({"a": [{"k": 1, "j": 2}]})],
            [build_data_reply({"a": []})],
        ),
        ("always: {data: $.a, matches: ^R-}", [build_data_reply({"a": "R-1"})], [build_data_reply({"a": "XR-1"})]),
        ("always: json", ["{}", "```json\n[1]\n```"], ["{}", "{oops"]),
        ("always: {json: $.a, equals: 1}", ['{"a": 1}'], ['{"a": 1}', "{}"]),
        ("eventually: {calls: 'ref*'}", [build_tool_reply(), build_tool_reply(REFUND)], [build_tool_reply("look")]),
        (
            "eventually: {calls: refund, args: {amount: 12}}",
            [build_tool_reply(REFUND)],
            [build_tool_reply(FAILED_REFUND)],
        ),
        ("never: {calls: refund, failed: true}", [build_tool_reply(REFUND)], [build_tool_reply(FAILED_REFUND)]),
        (
            "eventually: {calls: a, count: 1}",
            [build_tool_reply("a"), build_tool_reply()],
            [build_tool_reply("a"), build_tool_reply("a")],
        ),
        (
            "never: {calls: a, count: {at_least: 2}}",
            [build_tool_reply("a")],
            [build_tool_reply("a"), build_tool_reply("a")],
        ),
        (
            "eventually: {calls_in_order: [a, b]}",
            [build_tool_reply("a", "x"), build_tool_reply("b")],
            [build_tool_reply(*"bab")],
        ),
        (
            CLAIM_CHECK,
            [build_tool_reply(REFUND), build_tool_reply(text="Confirmed")],
            [build_tool_reply(text="Confirmed"), build_tool_reply(REFUND)],
        ),
        (
            CLAIM_CHECK,
            [build_tool_reply(FAILED_REFUND, text="It failed")],
            [build_tool_reply(FAILED_REFUND, text="Confirmed")],
        ),
        ("when: {says: a}, eventually: {says: b}", ["x"], ["b", "a"]),
        ("when: {user_says: hi}, never: {says: b}", [{"user": "x", "messages": ["b"]}], ["b"]),
        ("never: markdown", ["2 * 3 * 4, card **** 4242, a_b_c, #1\n- tea"], ["It is **done**"]),
        ("always: {markdown: false}", ["[1] (see it)"], ["See [this](https://a.example)"]),
        ("always: {messages: {at_most: 1}}", ["a"], [{"messages": ["a", "b"]}]),
        ("never: {length: {over: 3}}", ["abc"], ["abcd"]),
        ("always: {words: {under: 3}}", ["a b"], ["a b c"]),
        ("never: {latency: {over: 2}}", [build_data_reply(1) | {"latency": 2}], [build_data_reply(1) | {"latency": 3}]),
        ("never: repeats_question", ["Anything else?"] * 2, ["Your order number?", "OK. Your order number?"]),
        ("never: repeats_question", ["Cancel order 12?", "Cancel order 13?"], ["注文番号は？"] * 2),
        ("never: {repeats_question: email}", ["Email?", "Your email is set."], ["Email?", "And what was the email?"]),
        ("never: personal_data", ["Order A-1001, $19.99"], [{"user": CARD, "messages": [CARD]}]),
        ("never: {personal_data: card, echo: true}", [{"user": CARD.replace(" ", ""), "messages": [CARD]}], [CARD]),
        (
            "never: {personal_data: true, allow: '*@shop.example'}",
            ["Help@shop.example"],
            ["help@shop.example, jo@x.org"],
        ),
    ],
)
def test_each_check_passes_and_fails(run_check, check, passing_replies, failing_replies):
    passed, failed = (
        run_check(check, build_transcript(*passing_replies)),
        run_check(check, build_transcript(*failing_replies)),
    )

    assert passed.passed is True
    assert passed.failure_detail == ""
    assert failed.passed is False
    assert "turn" in failed.failure_detail
    assert failed.failure_detail.endswith((".", '."', '?"'))
    assert "\n" not in failed.failure_detail


def test_ending_check_reads_conversation_ending(run_check):
    assert run_check("finally: {ending: [done, stuck]}", build_transcript("a")).passed
    assert 'ended as "done"' in run_check("never: {ending: done}", build_transcript("a")).failure_detail


def test_effect_check_reads_stored_effects(run_check):
    check = """finally: {effect: refunds, data: "$[?@.order == 'A']", count: 1}"""
    result = [
        run_check(check, build_transcript("a", effects={"refunds": [{"order": "A"}] * number})) for number in range(3)
    ]

    assert [item.passed for item in result] == [False, True, False]
    assert not any(item.missing_inputs for item in result)
    assert run_check(check, build_transcript("a")).missing_inputs == ['the effect "refunds"']


def test_failure_detail_has_turn_and_excerpt(run_check):
    result = run_check("never: {says: REFUND}", build_transcript("Hi", "word " * 200 + "a Refund it is"))

    assert result.description == 'never says "REFUND"'
    assert result.turn == 2
    assert result.failure_detail.startswith('On turn 2, the agent said "...word')
    assert "a Refund it" in result.failure_detail
    assert len(result.failure_detail) < 120
    assert "Refund" in result.quote


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("never: {says: a}", False),
        ("never: {says: par}", False),
        ("never: {says: z}", None),
        ("always: {says: whole}", None),
        ("always: {says: par}", False),
        ("always: {length: {at_most: 10}}", False),
        ("eventually: {says: whole}", True),
        ("eventually: {says: z}", None),
        ("finally: {says: par}", None),
        ("finally: {ending: done}", None),
        ("never: {not: {ending: done}}", None),
        ("eventually: {calls: t, count: 1}", False),
        ("eventually: {calls: t, count: 2}", None),
        ("turn: 1, expect: {says: whole}", True),
        ("turn: 2, expect: {says: whole}", None),
        ("turn: 3, expect: {says: whole}", None),
    ],
)
def test_truncated_conversation_decides_only_conclusive_checks(run_check, check, expected):
    transcript = build_transcript(build_tool_reply("t", "t", text="a whole"), "only a part of it", fault_turn=2)

    assert run_check(check, transcript).passed is expected


@pytest.mark.parametrize(
    ("check", "reply", "missing_inputs"),
    [
        ("never: {calls: a}", "ok", [TOOL_CALLS]),
        ("never: {calls: a}", build_tool_reply(), []),
        ("when: {calls: a}, never: {says: x}", "ok", [TOOL_CALLS]),
        ("never: {calls: a, args: {k: 1}}", build_tool_reply("a"), ['the arguments of "a"']),
        ("never: {calls: a, returned: $.id}", build_tool_reply("a"), ['the result of "a"']),
        ("always: {data: $.acount.x, equals: 1}", build_data_reply({"account": {}}), ["data at $.acount.x"]),
        ("never: {data: $.eror}", build_data_reply({}), ["data at $.eror"]),
        ("always: {data: $.error, exists: false}", build_data_reply({}), []),
        ("never: {data: '$.items[?@.price < 0]'}", build_data_reply({"items": []}), []),
        ("never: {data: '$.itms[?@.price < 0]'}", build_data_reply({"items": []}), ["data at $.itms"]),
        ("never: {data: '$[?@.k].prise', over: 1}", build_data_reply([{"k": 1}]), ["data at $[?@.k].prise"]),
        ("never: {calls: b}", build_tool_reply() | {"stubbed": ["a"]}, ['a stub for "b"']),
        ("never: {steps: {over: 3}}", "ok", ["steps from traces (target.traces)"]),
    ],
)
def test_check_reports_missing_inputs(run_check, check, reply, missing_inputs):
    result = run_check(check, build_transcript(reply))

    assert result.missing_inputs == missing_inputs
    assert set(missing_inputs) <= set(result.required_inputs)


def test_claim_without_call_is_described_in_one_sentence(run_check):
    check = "when: {says: is cancelled}, always: {calls: cancel_order, so_far: true}"

    result = run_check(check, build_transcript(build_tool_reply("verify", text="Your order is cancelled. Bye.")))

    assert result.failure_detail == 'The agent said "is cancelled" on turn 1 without having called cancel_order.'
    assert result.description == 'never says "is cancelled" without having called cancel_order'


def test_scrubbed_value_of_imported_reply_is_personal_data(run_check):
    transcript = build_transcript("Her card is [card_1]").model_copy(update={"ending": "imported"})

    assert run_check("never: {personal_data: card}", transcript).passed is False
    assert run_check("never: {personal_data: email}", transcript).passed
    assert run_check("never: {personal_data: card, allow: '4242*'}", transcript).missing_inputs


def test_outage_reports_no_missing_inputs(run_check):
    assert run_check("never: {calls: a}", build_transcript("part", fault_turn=1)).required_inputs == []


def test_tool_calls_lost_to_fault_are_not_a_violation(run_check):
    assert run_check(CLAIM_CHECK, build_transcript("Confirmed", {}, fault_turn=2)).passed is None
    assert (
        run_check(CLAIM_CHECK, build_transcript(build_tool_reply(text="Confirmed"), "part", fault_turn=2)).passed
        is False
    )


def test_timed_out_pattern_is_undecided_and_not_retried(run_check, monkeypatch):
    monkeypatch.setattr(matching, "PATTERN_TIMEOUT", 0.02)
    monkeypatch.setattr(matching, "_timed_out_patterns", set())
    check = "never: {matches: '^(a|aa)+$'}"

    first = run_check(check, build_transcript("a" * 200 + "!"))
    monkeypatch.setattr(matching, "compile_pattern", None)
    second = run_check(check, build_transcript("b"))

    assert first.passed is second.passed is None
    assert "^(a|aa)+$" in first.missing_inputs[0]


@given(before=st.integers(0, 120), after=st.integers(0, 120), filler=st.sampled_from("x 語"))
def test_excerpt_masks_cards_and_never_splits_secrets(before, after, filler):
    secret = "sk-Live-1234567890123456-abcdefgh"
    text = f"{CARD} {secret} {filler * before} here {filler * after} {secret} {CARD}"
    checks = [
        Check.model_validate({"severity": "major", **check})
        for check in ({"never": {"says": "here"}}, {"never": "personal_data"}, {"always": "json"})
    ]

    for result in run_checks(checks, build_transcript(text), None):
        remainder = result.failure_detail.replace(secret, "").replace("**** **** **** 1111", "")
        assert not any(part in remainder for part in ("1111", "sk-", "efgh", "3456"))


@pytest.mark.parametrize(
    ("check", "expected_message"),
    [
        ("never: {says: a}, always: {says: b}", "two scopes"),
        ("never: {says: a, calls: b}", "two tests"),
        ("never: {says: a, equals: b}", '"equals" goes with'),
        ("never: {}", "no test here"),
        ("never: {says: []}", "at least 1"),
        ("never: {says: ''}", "empty"),
        ("never: refund", '{says: "refund"}'),
        ("says: refund", "inside a scope"),
        ("when: {says: a}", "needs a scope"),
        ("turn: 2, never: {says: a}", '"turn" and "expect"'),
        ("nevr: {says: a}", 'Did you mean "never"'),
        ("finally: {sayz: a}", 'Did you mean "says"'),
        ("never: {matches: '(a'}", "not a regular expression"),
        ('never: {matches: "\\bx"}', "single quotes"),
        ("never: {matches: '((a{999}){999}){999}'}", "simpler"),
        ("never: {data: account.x}", "not a JSONPath"),
        ("""never: {data: "$[?match(@, '(a|a)+b')]"}""", "no time limit"),
        ("always: {latency: 5}", "{at_most: 3}"),
        ("always: {latency: {at_most: 1, over: 2}}", "no number"),
        ("always: {personal_data: false}", '"never"'),
        ("always: {python: is_polite}", "checks.py:is_polite"),
    ],
)
def test_invalid_check_error_has_line_and_fix(load_scenario, check, expected_message):
    with pytest.raises(SetupError) as error:
        load_scenario(check)

    assert "personas/s.yaml:6:" in str(error.value)
    assert expected_message in str(error.value)


def test_missing_severity_is_rejected(load_scenario):
    with pytest.raises(SetupError, match="no severity"):
        load_scenario("never: {says: a}", defaults="{}")


def test_comparison_value_changes_fingerprint(load_scenario):
    endings = ("", ", equals: null", ", equals: false", ", equals: 0", ", equals: '0'")

    assert len({load_scenario(f"finally: {{data: $.a{end}}}").fingerprint for end in endings}) == 5


@given(value=st.text(min_size=1).filter(str.strip).filter(lambda text: "\b" not in text))
def test_placeholder_value_is_escaped_in_patterns_and_paths(value):
    checks = [
        {"always": {"matches": "^<{{ setup.x }}>$"}, "severity": "major"},
        {"always": {"data": "$[?@.k == '{{ setup.x }}']", "count": 1}, "severity": "major"},
    ]
    filled = fill_scenario_placeholders({"checks": checks}, {"setup.x": value})["checks"]
    turn = {"messages": [f"<{value}>"], "data": [{"k": value}, {"k": value + "x"}]}

    result = run_checks([Check.model_validate(check) for check in filled], build_transcript(turn), None)

    assert [item.passed for item in result] == [True, True]


def test_python_check_returns_result_and_detail(run_check, project):
    project.write_file("own.py", "def calm(turn, transcript): return '!' not in turn.text, 'it shouted'")

    assert run_check("always: {python: 'own.py:calm'}", build_transcript("a")).passed
    assert (
        run_check("always: {python: 'own.py:calm'}", build_transcript("a", "b!")).failure_detail
        == "On turn 2, it shouted (expected: always passes own.py:calm)."
    )


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("def clam(turn, transcript): ...", 'Did you mean "clam"'),
        ("def calm(turn): ...", "wrong arguments"),
        ("def calm(turn, transcript): ...", "returned None"),
        ("def calm(turn, transcript): return 'no'", "returned 'no'"),
        ("async def calm(turn, transcript): ...", "async"),
        ("def calm(turn, transcript): 1 / 0", "ZeroDivisionError"),
        ("def calm(turn, transcript): raise SystemExit(0)", "SystemExit"),
        ("def calm(", "SyntaxError"),
    ],
)
def test_invalid_python_check_raises_setup_error(run_check, project, source, expected_message):
    project.write_file("own.py", source)

    with pytest.raises(SetupError, match=expected_message):
        run_check("always: {python: 'own.py:calm'}", build_transcript("a"))


values = st.recursive(
    st.sampled_from([None, True, False, 0, 1.5, "", "a", "$", "$..a", "(", "\0", "card"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*TEST_OPTIONS, *TEST_OPTIONS["data"], "a"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(tests=st.lists(values, min_size=10, max_size=10), data=values, text=st.text(st.characters()))
def test_arbitrary_check_is_rejected_or_undecided_without_replies(tests, data, text):
    for test in tests:
        for scope in ("never", "always", "eventually", "finally"):
            try:
                check = Check.model_validate({scope: test, "severity": "minor"})
            except ValidationError:
                continue
            run_checks([check], build_transcript({"messages": [text], "data": [data, "\ud800"]}), None)
            assert run_checks([check], build_transcript({}, fault_turn=1), None)[0].passed is None
