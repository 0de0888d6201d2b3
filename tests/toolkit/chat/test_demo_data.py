import hashlib
import json
from collections import Counter

from diptych.toolkit.chat.demo import demo_conversations
from diptych.toolkit.core import Reply
from diptych.toolkit.scorers.text import Contains


def test_the_data_never_changes():
    # Stores record the data's hash, so a change here orphans every stored demo run.
    records = [[each.id, dict(each.metadata), each.messages] for each in demo_conversations()]
    assert hashlib.sha256(json.dumps(records, sort_keys=True).encode()).hexdigest()[:16] == "96066aa632786262"


def test_conversations_are_distinct_and_share_one_system_prompt():
    conversations = demo_conversations()
    assert Counter(each.metadata["family"] for each in conversations) == dict.fromkeys(
        ["travel", "people", "household", "plans"], 18
    )
    assert {len(each.turns) for each in conversations} == {3}
    assert len({(each.messages[0]["role"], each.messages[0]["content"]) for each in conversations}) == 1
    assert len({each.messages[1]["content"] for each in conversations}) == 72


def test_the_answer_scores_and_an_echo_of_the_question_does_not():
    for conversation in demo_conversations():
        for turn in conversation.turns:
            reference = conversation.reference(turn)
            echo = conversation.messages[0]["content"] + " " + conversation.messages[turn.end - 1]["content"]
            assert Contains()(Reply(content=f"It is {reference.content.upper()}."), reference) == 1
            assert Contains()(Reply(content=echo), reference) == 0, (conversation.id, reference.content)


def test_later_answers_were_stated_earlier():
    for conversation in demo_conversations():
        for turn in conversation.turns[1:]:
            said = " ".join(each["content"] for each in conversation.messages[: turn.end] if each["role"] == "user")
            assert Contains()(Reply(content=said), conversation.reference(turn)) == 1
