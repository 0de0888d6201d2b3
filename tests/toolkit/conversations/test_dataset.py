import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diptych.toolkit import InputError
from diptych.toolkit.conversations.load import load_conversations


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.fixture
def conversations():
    return load_conversations(
        [{"id": "a", "system": "s", "messages": chat("uu", "aaa", "uuuu", "aaaaa")}, {"id": "b", "messages": chat("u")}]
    )


def test_slices_and_cuts_are_data_sets(conversations):
    assert repr(conversations) == "<2 conversations, 3 requests, 2 references>"
    assert repr(conversations[1:]) == "<1 conversation, 1 request, 0 references>"
    cut = conversations.first_turns(1)
    assert [(each.id, len(each.turns), len(each.messages)) for each in cut] == [("a", 1, 3), ("b", 1, 1)]
    assert len(conversations[0].messages) == 5
    with pytest.raises(InputError, match="1 or more"):
        conversations.first_turns(0)


def test_the_summary_counts_characters(conversations):
    table = conversations.summary()
    assert table.loc["turns per conversation", ["min", "max"]].tolist() == [1, 2]
    assert table.loc["input characters per request", ["min", "median", "max"]].tolist() == [1, 3, 10]
    assert table.loc["output characters per reference", ["count", "mean"]].tolist() == [2, 4]
    assert table.loc["input growth in characters per turn", ["count", "mean"]].tolist() == [1, 7]
    assert table["share"].dropna().tolist() == pytest.approx([1 / 16, 7 / 16, 8 / 16, 0], abs=0.001)


def test_the_figure_shows_the_shares(conversations):
    assert [bar.get_width() for bar in conversations.plot().axes[3].patches] == [1 / 16, 7 / 16, 8 / 16, 0]


def test_one_empty_request_can_be_described(tmp_path):
    lone = load_conversations([chat("")])
    lone.plot().savefig(tmp_path / "figure.png")
    assert lone.summary()["count"].tolist()[:4] == [1, 1, 0, 0]
    with pytest.raises(InputError, match="no conversations"):
        lone[:0].summary()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(), min_size=1, max_size=5), st.sampled_from(["seed", "role", "system_", "level"]))
def test_any_text_round_trips(tmp_path_factory, texts, field):
    loaded = load_conversations([{"messages": chat(*texts), "metadata": {field: 3}}])
    assert load_conversations(loaded.to_mlcommons(tmp_path_factory.getbasetemp() / "flat.jsonl.gz")) == loaded


def test_the_export_has_mlcommons_field_names(tmp_path):
    rows = [
        {"role": "user", "content": "a", "system": "s", "max_new_tokens": 5, "delay_seconds": 0.5},
        {"role": "assistant", "content": "b", "intent_codes": ["I001"]},
    ]
    rows = [{"conversation_id": "c", "turn": n, **row} for n, row in enumerate(rows, 1)]
    path = load_conversations(rows).to_mlcommons(tmp_path / "flat.jsonl")
    assert list(map(json.loads, path.read_text().splitlines())) == rows


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"turns": ["a", "b"]}, "follows the user's"),
        ({"messages": chat("a", "b", "c")[1:]}, "assistant comes first"),
        ({"messages": [*chat("a", "b"), {"role": "system", "content": "s"}, *chat("c")]}, "system follows"),
        ({"messages": chat([{"type": "image_url", "image_url": {"url": "data:,"}}])}, "not text"),
    ],
)
def test_a_refused_export_leaves_the_old_file(tmp_path, record, message):
    path = tmp_path / "flat.jsonl"
    path.write_text("old")
    with pytest.raises(InputError, match=f"conversation '2'.*{message}"):
        load_conversations([{"messages": chat("fine")}, record]).to_mlcommons(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
