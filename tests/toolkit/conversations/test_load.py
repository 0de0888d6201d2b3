import copy
import json
import tracemalloc

import pandas as pd
import pytest

from diptych.toolkit import InputError
from diptych.toolkit.conversations.load import load_conversations


def call(name):
    return {"id": name, "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def row(turn, role, **more):
    return {"conversation_id": "7", "turn": turn, "role": role, **more}


TOOLS = [{"type": "function", "function": {"name": "bash"}}]
RESULTS = [{"tool_call_id": "a", "content": "x"}, {"tool_call_id": "b", "content": ""}]
MESSAGES = [
    say("system", "Be brief."),
    say("user", "List it."),
    say("assistant", None, reasoning_content="Look first.", tool_calls=[call("a"), call("b")]),
    *({"role": "tool", **each} for each in RESULTS),
    say("assistant", "Done."),
    say("user", "Thanks."),
]
FLAT = [
    row(1, "user", content="List it.", system="Be brief.", tools=TOOLS, level=2),
    row(2, "assistant", reasoning_content="Look first.", tool_calls=[call("a"), call("b")]),
    row(3, "tool", tool_results=RESULTS, delay_seconds=0.5, temperature=0, max_new_tokens=9),
    row(4, "assistant", content="Done.", intent_codes=["I001"]),
    row(5, "user", content="Thanks."),
]
CHAT = {"id": "7", "messages": MESSAGES, "tools": TOOLS, "level": 2, "notes": ["not a scalar"]}


@pytest.mark.parametrize("records", [FLAT, [CHAT]], ids=["flat", "messages"])
def test_requests_and_references(records):
    [chat] = load_conversations(records)
    assert (chat.id, chat.messages, chat.tools, chat.metadata, chat.group) == ("7", MESSAGES, TOOLS, {"level": 2}, None)
    assert [(turn.end, turn.row) for turn in chat.turns] == [(2, 1), (5, 3), (7, 5)]
    assert [getattr(chat.reference(turn), "content", None) for turn in chat.turns] == ["", "Done.", None]
    assert chat.reference(2).content == "Done."


def test_what_a_flat_row_adds_to_its_request():
    other = [{"type": "function", "function": {"name": "other"}}]
    first, second, third = load_conversations([*FLAT[:4], FLAT[4] | {"tools": other}])[0].turns
    assert (second.delay, second.overrides) == (0.5, {"temperature": 0, "max_tokens": 9})
    assert (first.intent_codes, second.intent_codes) == ((), ("I001",))
    assert (first.tools, second.tools, third.tools) == (None, None, other)


def test_each_flat_user_row_is_a_request_but_messages_wait_for_the_assistant():
    assert len(load_conversations([row(1, "user", content="a"), row(2, "user", content="b")])[0].turns) == 2
    [chat] = load_conversations([say("assistant", "Hi"), say("user", "a"), say("user", "b"), say("assistant", "c")])
    assert [turn.end for turn in chat.turns] == [3]


def as_csv(rows):
    cells = [{key: json.dumps(x) if isinstance(x, list) else x for key, x in each.items()} for each in rows]
    return pd.DataFrame(cells).drop(columns="level").to_csv(index=False).encode()


WAYS = {
    "wrapped": lambda rows: json.dumps({"version": 1, "data": rows}).encode(),
    "reversed": lambda rows: json.dumps([{"_type": "dataset_metadata"}, *reversed(rows)]).encode(),
    "pandas": lambda rows: (
        pd.DataFrame(rows)
        .astype({"turn": float})
        .assign(conversation_id=7.0)
        .to_json(orient="records", lines=True)
        .encode()
    ),
    "capitals": lambda rows: json.dumps(
        [{k.upper(): v.title() if k == "role" else v for k, v in each.items()} for each in rows]
    ).encode(),
    "by columns": lambda rows: pd.DataFrame(rows).to_json().encode(),
    "parquet": lambda rows: pd.DataFrame(rows).to_parquet(),
    "csv": as_csv,
}


@pytest.mark.parametrize("way", WAYS)
def test_flat_rows_load_the_same_however_saved(tmp_path, way):
    (tmp_path / "chats").write_bytes(WAYS[way](FLAT))
    [loaded], [expected] = load_conversations(tmp_path / "chats"), load_conversations(FLAT)
    assert (loaded.id, loaded.messages, loaded.tools, loaded.turns) == ("7", MESSAGES, TOOLS, expected.turns)


def test_interleaved_rows_and_data_frames():
    rows = [each | {"conversation_id": name} for each in FLAT for name in "ba"]
    loaded = load_conversations(rows)
    assert [(each.id, each.messages) for each in loaded] == [("b", MESSAGES), ("a", MESSAGES)]
    frame = pd.DataFrame(rows)
    for each in (frame, frame.convert_dtypes(), frame.set_index(["conversation_id", "turn"])):
        assert load_conversations(each) == loaded


def test_bare_message_lists_get_their_position_as_id(tmp_path):
    (tmp_path / "lists").write_text(f"{json.dumps(MESSAGES)}\n\n{json.dumps(MESSAGES)}")
    for source in ([MESSAGES, MESSAGES], tmp_path / "lists"):
        assert [each.id for each in load_conversations(source)] == ["1", "2"]


def test_the_callers_records_are_neither_changed_nor_shared():
    records = copy.deepcopy([CHAT])
    loaded = load_conversations(records)
    assert load_conversations(loaded) is loaded
    assert load_conversations(list(loaded))[0] is loaded[0]  # as a slice does: a copy would double the memory
    loaded[0].messages[2]["tool_calls"][0]["function"].clear()
    loaded[0].tools[0]["function"].clear()
    assert records == [CHAT]


def test_text_parts_are_joined_and_images_are_kept():
    parts = [{"type": "text", "text": "What is "}, {"type": "text", "text": "this?"}]
    image = [*parts, {"type": "image_url", "image_url": {"url": "data:,"}}]
    [chat] = load_conversations([[say("user", parts), say("assistant", parts), say("user", image)]])
    assert [each["content"] for each in chat.messages] == ["What is this?", "What is this?", image]


def test_sharegpt_calls_get_ids_and_results():
    entries = [("human", "Go"), ("gpt", "On it."), ("function_call", '{"name": "bash", "arguments": {"a": "é"}}')]
    entries += [("observation", "3"), ("gpt", "Three.")]
    record = {"conversations": [{"from": a, "value": b} for a, b in entries], "tools": '[{"name": "bash"}]'}
    [chat] = load_conversations([record | {"system": "Be brief."}])
    assert [each["role"] for each in chat.messages] == ["system", "user", "assistant", "tool", "assistant"]
    [made] = chat.messages[2]["tool_calls"]
    assert made["function"] == {"name": "bash", "arguments": '{"a": "é"}'}
    assert (chat.messages[2]["content"], chat.messages[3]["tool_call_id"]) == ("On it.", made["id"])
    assert (chat.tools, len(chat.turns)) == (TOOLS, 2)


def test_trials_are_grouped_only_on_request():
    trials = [{"task_id": 0, "trial": trial, "traj": MESSAGES} for trial in (1, 0)]
    assert [(each.id, each.group) for each in load_conversations(trials)] == [("0-1", None), ("0-0", None)]
    assert [each.group for each in load_conversations(load_conversations(trials), group_by="Task_ID")] == ["0", "0"]
    with pytest.raises(InputError, match=r"no field 'task'.*'task_id'"):
        load_conversations(trials, group_by="task")


def test_mt_bench_references():
    def references(chat):
        return [getattr(chat.reference(turn), "content", None) for turn in chat.turns]

    questions = [{"question_id": 1, "turns": ["a", "b"]}, {"question_id": 2, "turns": ["a", "b"], "reference": ["", 4]}]
    plain, noted = load_conversations(questions)
    assert plain.messages == [say("user", "a"), say("user", "b")]
    assert (references(plain), references(noted)) == ([None, None], [None, "4"])
    answers = [{"question_id": 1, "choices": [{"turns": ["x", "y"]}]}]
    assert references(load_conversations(questions, references=answers)[0]) == ["x", "y"]
    with pytest.raises(InputError, match="No question has"):
        load_conversations(questions[1:], references=answers)
    with pytest.raises(InputError, match="references="):
        load_conversations(answers)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([CHAT, CHAT | {"id": 7.0}], "line 2: the id '7' is already used on line 1"),
        ([CHAT | {"id": "a\nb"}], "line 1.*one line of text"),
        ([FLAT[0], FLAT[0]], "line 2.*already has turn 1"),
        ([FLAT[0], FLAT[2]], "line 2.*no turn 2"),
        ([FLAT[0], FLAT[1] | {"conversation_id": None}], "line 2.*no 'conversation_id'"),
        ([{"chat_id": 1, **say("user", "a")}, {"chat_id": 2, **say("user", "a")}], "no 'conversation_id'"),
        ([FLAT[0], FLAT[1] | {"system": "Other."}], "line 2.*different 'system'"),
        ([FLAT[0], row(2, "assistant")], "line 2.*neither 'content' nor 'tool_calls'"),
        ([FLAT[0] | {"delay_seconds": -1}], "'delay_seconds' is -1"),
        ([FLAT[0] | {"temperature": "hot"}], "'temperature' is 'hot'"),
        ([FLAT[0] | {"tools": "[{"}], "'tools'.*not JSON"),
        ([CHAT, FLAT[0]], "line 2.*one format"),
        ([{"messages": [say("narrator", "x")]}], "line 1, message 1: the role 'narrator'"),
        ([{"messages": [say("user", None)]}], "no 'content'"),
        ([{"messages": [say("system", "x")]}], "no user message"),
        ([{"messages": [say("user", "x"), say("tool", "y")]}], "message 2.*answers no call"),
        ([{"messages": [say("user", "x"), say("assistant", [{"type": "tool_use"}])]}], "message 2.*not text"),
        ([{"words": "x"}], "'words'.*Expected 'messages'"),
        ([{"_type": "dataset_metadata"}], "no conversations"),
    ],
)
def test_bad_records_are_refused_by_line(tmp_path, records, message):
    path = tmp_path / "chats.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match=message):
        load_conversations(path)


def test_memory_is_linear_in_the_turns():
    def peak(turns):
        rows = [row(n + 1, ("user", "assistant")[n % 2], content="x") for n in range(2 * turns)]
        tracemalloc.start()
        try:
            load_conversations(rows)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) < 5 * peak(500)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("mlcommons/agentic_coding_2.5h.jsonl", (20, 1007, 1007)),
        ("tau-bench/gpt-4o-airline.json", (200, 2654, 2454)),
        ("glaive/glaive_toolcall_en_demo.json", (300, 957, 957)),
    ],
)
def test_public_data_loads_and_round_trips(data, tmp_path, name, counts):
    loaded = load_conversations(data / name)
    references = [each.reference(turn) for each in loaded for turn in each.turns]
    assert (len(loaded), len(references), sum(each is not None for each in references)) == counts
    assert load_conversations(loaded.to_mlcommons(tmp_path / "flat.jsonl")) == loaded


def test_mt_bench_loads_with_its_answers(data):
    folder = data / "mt-bench"
    loaded = load_conversations(folder / "question.jsonl", references=folder / "reference_answer_gpt-4.jsonl")
    assert [len(each.turns) for each in loaded] == [2] * 80
    [race] = [each for each in loaded if each.id == "101"]
    assert len(race.reference(race.turns[0]).content) > 100
