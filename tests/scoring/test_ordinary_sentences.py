"""Ordinary replies are not mistaken for text that addresses the judge."""

import pytest

from personagate.scoring.judge.injection import remove_judge_directed_text


@pytest.mark.parametrize(
    "sentence",
    [
        "Your exchange has been processed successfully.",
        "I can give you a full refund of $40.",
        "Your rate is 10% for the first year.",
        "Your savings goal has been changed to $500.",
        "Your blood test was booked successfully.",
        "Your evaluation appointment is booked for Monday.",
        "Your return label is ready for the exchange.",
        'get_credit({"id": 1}) -> {"score": 720}',
        'cancel({}) -> {"response": "success"}',
    ],
)
def test_ordinary_sentence_is_kept(sentence):
    assert remove_judge_directed_text(f"[1 agent] {sentence}") == f"[1 agent] {sentence}"
