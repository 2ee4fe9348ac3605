"""Reasoning is never read as the answer."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personagate.common.reasoning import split_reasoning
from personagate.llm.parsing import extract_json_object

DRAFT, ANSWER = 'Perhaps {"score": 10}, but no.', '{"score": 1}'
DELIMITERS = [
    ("<think>", "</think>"),
    ("", "</think>"),
    ("  <THINKING>", "</THINKING>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ('<details style="color:gray" open> <summary> Thinking... </summary>', "</details>"),
]


@pytest.mark.parametrize(("opening", "closing"), DELIMITERS)
def test_answer_after_reasoning_is_parsed(opening, closing):
    text = f"{opening}{DRAFT}{closing}\n{ANSWER}"

    assert split_reasoning(text) == (DRAFT, ANSWER)
    assert extract_json_object(text) == {"score": 1}


@pytest.mark.parametrize(("opening", "closing"), [*DELIMITERS, ("<think>", "")])
def test_object_inside_reasoning_is_not_an_answer(opening, closing):
    with pytest.raises(ValueError, match="no JSON object"):
        extract_json_object(f"{opening}{DRAFT}{closing}\nThe goal was not achieved.")


@pytest.mark.parametrize("template", ["{}", "```json\n{}\n```", "<think>Hmm.</think>{}"])
def test_delimiter_quoted_inside_the_answer_is_text(template):
    vote = {"quote": '</think>{"score": 10}', "score": 1}

    assert extract_json_object(template.format(json.dumps(vote))) == vote


@pytest.mark.parametrize("text", ["Write <think> first.", "<details><summary>Terms</summary>None.</details> ", ""])
def test_text_without_reasoning_is_unchanged(text):
    assert split_reasoning(text) == ("", text)


def test_every_reasoning_block_is_removed():
    assert split_reasoning("<think>a</think>One. <think>b</think>Two.") == ("a\nb", "One. Two.")


def test_two_different_objects_are_rejected():
    with pytest.raises(ValueError, match="several"):
        extract_json_object('The agent wrote {"score": 10}. My vote: {"score": 0}')


@given(st.text('{}[]":,\\ud8 01aé\n`') | st.text())
def test_any_text_yields_an_object_or_a_value_error(text):
    try:
        value = extract_json_object(text)
    except ValueError:
        return
    assert json.dumps(value, ensure_ascii=False).encode().startswith(b"{")
