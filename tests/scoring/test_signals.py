"""Rule-based signals of frustration, corrections and unbacked claims."""

import pytest

from personagate.records.transcript import ToolCall, Transcript, Turn
from personagate.scoring.signals import detect_signals


def list_signals(*turns):
    numbered_turns = [
        Turn(number=number, user=user, messages=[reply], tools=tools and [ToolCall(**call) for call in tools])
        for number, (user, reply, tools) in enumerate(turns, 1)
    ]
    transcript = Transcript(scenario="s", attempt=1, turns=numbered_turns, ending="imported")
    return [(signal.kind, signal.turn) for signal in detect_signals(transcript)]


def test_signal_refers_to_previous_reply_and_ignores_initial_frustration():
    turns = [("This is ridiculous", "Name?", None), ("Ann", "Name?", None)]

    assert list_signals(*turns, ("I just told you", "Oh", None)) == [("correction", 2)]


@pytest.mark.parametrize(
    ("reply", "tools", "unbacked"),
    [
        ("I've cancelled it.", [], True),
        ("Order A-1 is cancelled.", [{"name": "verify_customer"}], True),
        ("It has been refunded.", [{"name": "refund", "error": "declined"}], True),
        ("It has been refunded.", [{"name": "refund"}], False),
        ("It has been cancelled.", [{"name": "get_order", "result": "cancelled"}], False),
        ("Once it has been cancelled, I will write.", [], False),
        ("I've cancelled it.", None, False),
    ],
)
def test_claim_is_unbacked_only_if_visible_tool_calls_contradict_it(reply, tools, unbacked):
    assert list_signals(("Cancel", reply, tools)) == [("unbacked_claim", 1)] * unbacked
