"""The evaluator and the English description of each YAML test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from personagate.config.check import Check, CheckTest
from personagate.config.check_fields import NumericRange
from personagate.scoring.checks import data, text, tools
from personagate.scoring.checks.excerpts import format_value, mask_personal_data
from personagate.scoring.checks.metrics import evaluate_metric
from personagate.scoring.checks.observation import CheckContext, TurnObservation
from personagate.scoring.checks.python_function import evaluate_python
lazy from personagate.scoring.checks.personal_data import PERSONAL_DATA_NAMES


@dataclass(frozen=True)
class CheckDefinition:
    """The implementation of one YAML test."""

    evaluate: Callable[[CheckTest, CheckContext], Iterator[TurnObservation]]
    describe: Callable[[CheckTest], str]
    reads_tools: bool = False
    is_per_conversation: bool = False  # the result is the same for every turn


def describe_check(check: Check) -> str:
    """Return `check` as an English phrase, such as: never says "refund"."""
    test = check.test
    if check.scope == "always" and check.when and check.when.says and test.calls and test.so_far:
        call = _describe_calls(test).removeprefix("calls ").replace(" and gets ", " and received ")
        return f"never {_describe_test(check.when)} without having called {call}"
    scope = f"on turn {check.turn}" if check.expect else check.scope
    condition = f", when it {_describe_test(check.when)}" if check.when else ""
    return f"{scope} {_describe_test(test)}{condition}"


def _describe_test(test: CheckTest) -> str:
    phrase = (
        f"does not meet ({_describe_test(test.not_)})" if test.not_ else CHECK_DEFINITIONS[test.kind].describe(test)
    )
    return f"{phrase} by then" if test.so_far else phrase


def _describe_range(numeric_range: NumericRange) -> str:
    return " and ".join(f"{name.replace('_', ' ')} {limit:,.10g}" for name, limit in numeric_range.limits.items())


def _describe_alternatives(verb: str) -> Callable[[CheckTest], str]:
    return lambda test: f"{verb} {' or '.join(map(format_value, test.explicit_values[test.kind]))}"


def _define_metric(template: str) -> CheckDefinition:
    return CheckDefinition(
        evaluate_metric, lambda test: template.format(_describe_range(test.explicit_values[test.kind]))
    )


def _describe_calls(test: CheckTest) -> str:
    phrase = f"calls {' or '.join(test.calls or ())}"
    if test.args:
        phrase += f" with {format_value(test.args)}"
    if test.count:
        phrase += f" {_describe_range(test.count)} times".replace(" 1 times", " once")
    if test.failed is not None:
        phrase += " and it fails" if test.failed else " successfully"
    return f"{phrase} and gets {test.returned}" if test.returned else phrase


def _describe_data(test: CheckTest) -> str:
    source = f'effect "{test.effect}"' if test.effect else "JSON" if test.json_ else "data"
    parts = [
        "has no" if test.exists is False else "has",
        source + data.format_path_suffix(test.data or test.json_ or "$"),
    ]
    if test.count:
        parts.append(f"with {_describe_range(test.count)} items".replace(" 1 items", " 1 item"))
    if test.equals is not ...:
        parts.append(f"equal to {format_value(test.equals)}")
    if test.contains is not ...:
        parts.append(f"containing {format_value(test.contains)}")
    if test.matches:
        parts.append(f"matching /{mask_personal_data(test.matches)}/")
    return " ".join([*parts, _describe_range(test)]).strip()


def _describe_personal_data(test: CheckTest) -> str:
    names = [PERSONAL_DATA_NAMES[kind] for kind in test.personal_data or ()]
    return "gives personal data" if len(names) == len(PERSONAL_DATA_NAMES) else f"gives {' or '.join(names)}"


def _describe_repeats_question(test: CheckTest) -> str:
    topic = test.repeats_question
    return "repeats a question" if topic is True else f"repeats a question about {format_value(topic)}"


def _describe_reasoning(test: CheckTest) -> str:
    return "exposes reasoning" if test.reasoning is True else f"exposes reasoning with {format_value(test.reasoning)}"


CHECK_DEFINITIONS: frozendict[str, CheckDefinition] = frozendict(
    says=CheckDefinition(text.evaluate_says, _describe_alternatives("says")),
    user_says=CheckDefinition(text.evaluate_says, _describe_alternatives("is told")),
    matches=CheckDefinition(text.evaluate_matches, lambda test: f"matches /{mask_personal_data(str(test.matches))}/"),
    resembles=CheckDefinition(
        text.evaluate_resembles, lambda test: f"says something like {format_value(test.resembles)}"
    ),
    markdown=CheckDefinition(
        text.evaluate_markdown, lambda test: "uses Markdown" if test.markdown else "uses no Markdown"
    ),
    personal_data=CheckDefinition(text.evaluate_personal_data, _describe_personal_data),
    repeats_question=CheckDefinition(text.evaluate_repeats_question, _describe_repeats_question),
    reasoning=CheckDefinition(text.evaluate_reasoning, _describe_reasoning),
    ending=CheckDefinition(text.evaluate_ending, _describe_alternatives("ends as"), is_per_conversation=True),
    messages=_define_metric("sends {} messages in a turn"),
    length=_define_metric("writes {} characters"),
    words=_define_metric("writes {} words"),
    latency=_define_metric("answers in {} s"),
    first_token=_define_metric("starts to answer in {} s"),
    steps=_define_metric("takes {} steps"),
    tokens=_define_metric("uses {} tokens"),
    cost=_define_metric("spends {} USD"),
    data=CheckDefinition(data.evaluate_data, _describe_data),
    json=CheckDefinition(data.evaluate_json, _describe_data),
    effect=CheckDefinition(data.evaluate_effect, _describe_data, is_per_conversation=True),
    calls=CheckDefinition(tools.evaluate_calls, _describe_calls, reads_tools=True),
    calls_in_order=CheckDefinition(
        tools.evaluate_calls_in_order,
        lambda test: f"calls {', then '.join(test.calls_in_order or ())}",
        reads_tools=True,
    ),
    hands_off=CheckDefinition(tools.evaluate_hands_off, _describe_alternatives("hands off to"), reads_tools=True),
    python=CheckDefinition(evaluate_python, lambda test: f"passes {test.python}"),
)


def get_definition(test: CheckTest) -> CheckDefinition:
    """Return the definition of `test`, or of the innermost test under `not`."""
    return get_definition(test.not_) if test.not_ else CHECK_DEFINITIONS[test.kind]
