import pytest

from diptych.toolkit.core import Reference, Reply
from diptych.toolkit.scorers.intents import IntentMatch


@pytest.mark.parametrize(
    ("reasoning", "content", "expected"),
    [
        ("", "INTENT:i001 then intent: I002", 1),
        ("intent: I002", "intent: I001", 0),
        ("I002", "intent: I001", 1),
        ("", "I002 or I001", 1),
        ("I001 or I002", "I001", 0),
        ("", "i001", 0),
        ("", "intent: I0012 or AI001", 0),
        ("", "", 0),
    ],
)
def test_which_code_counts(reasoning, content, expected):
    reply = Reply(content=content, reasoning=reasoning)
    assert IntentMatch()(reply, Reference(intent_codes=("i001", "I003"))) == expected


def test_turn_without_codes_is_unscorable():
    assert IntentMatch()(Reply(content="intent: I001"), Reference(content="intent: I001")) is None
