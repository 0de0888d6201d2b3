import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diptych.toolkit.episodes.calls import Unparsed, parse_native, parse_text
from diptych.toolkit.episodes.task_environment import TOOLS as TASK_TOOLS

MOVE = {"name": "move", "input_schema": {"properties": {"x": {"type": "integer"}, "y": {}}, "required": ["x"]}}
TOOLS = [*TASK_TOOLS, MOVE]
ASK = ("ask_question", {"question": "What date?"})


@pytest.mark.parametrize(
    "text",
    [
        'ask_question("What date?")',
        "ask_question('What date?')",
        "ask_question(“What date?”)",
        'ask_question("""What date?""")',
        'ask_question( question = "What date?", )',
        'ask_question(question: "What date?")',
        'ask_question({"question": "What date?"})',
        'Sure (gladly)! I will call `ask_question("What date?")` and then get_task_info().',
        '```python\nask_question(\n  "What date?"\n)\n```',
        '<think>Or propose_plan("{}")?</think>ask_question("What date?")',
        'Or propose_plan("{}")?</think>\n\nask_question("What date?")',
        'The form is ask_question(question), so: ask_question("What date?")',
        '```json\n{"name": "ask_question", "arguments": {"question": "What date?"}}\n```',
        '<tool_call>{"name": "ask_question", "arguments": "{\\"question\\": \\"What date?\\"}"}</tool_call>',
        '[{"type": "function", "function": {"name": "ask_question", "parameters": {"question": "What date?"}}}]',
        "{'tool': 'ask_question', 'question': 'What date?'}",
        '{"action": "ask_question", "action_input": "What date?"}',
        '{"note": "not propose_plan(\'{}\') yet"} ask_question("What date?")',
    ],
)
def test_each_way_of_writing_a_call_is_read(text):
    assert parse_text(text, TOOLS) == ASK


@pytest.mark.parametrize(
    "text",
    [
        """propose_plan('{"venue": "Joe's (the bar)", "n": null}')""",
        """propose_plan("{"venue": "Joe's (the bar)", "n": null}")""",
        r"""propose_plan(plan="{\"venue\": \"Joe's (the bar)\", \"n\": null}")""",
        """propose_plan({"venue": "Joe's (the bar)", "n": null})""",
        """propose_plan(plan={'venue': "Joe's (the bar)", 'n': None})""",
    ],
)
def test_a_plan_arrives_as_json_text(text):
    name, arguments = parse_text(text, TOOLS)
    assert (name, json.loads(arguments["plan"])) == ("propose_plan", {"venue": "Joe's (the bar)", "n": None})


def test_values_keep_their_types():
    assert parse_text("move(-3, y=[1.5e2, True, null])", TOOLS) == ("move", {"x": -3, "y": [150.0, True, None]})
    assert parse_text("get_task_info()", TOOLS) == parse_text("get_task_info({})", TOOLS) == ("get_task_info", {})
    assert parse_text(r'ask_question("C:\d \ud83d\ude00 \ud83d")', TOOLS)[1]["question"] == "C:\\d 😀 \ufffd"


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "no call"),
        ("What date?", "no call"),
        ('<think>ask_question("What date?")', "no call"),
        ('my_ask_question("What date?")', "no call"),
        ('ask_question("What da', "plain value"),
        ("```python\ndef get_task_info():\n", "no call"),
        ('You can use propose_plan(plan="...")', "your own text"),
        ("ask_question()", "needs the argument question"),
        ('ask_question("a", "b")', "too many"),
        ('ask_question("a", question="b")', "too many"),
        ('{"name": "fly", "arguments": {}}', "no tool 'fly'"),
        ("move(1 + 1)", "comma"),
        ("move(1e999)", "plain value"),
        ("move(" + "[" * 10_000, "nested"),
        ('ask_question("' * 50_000, "comma"),
        ("x" * 2**21, "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_no_call_says_why(text, told):
    with pytest.raises(Unparsed, match=told):
        parse_text(text, TOOLS)


def test_nothing_is_evaluated(tmp_path):
    with pytest.raises(Unparsed):
        parse_text(f"ask_question(open({str(tmp_path / 'made')!r}, 'w').name)", TOOLS)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("arguments", ['{"x": 1', "[1]", '{"x": 1}{"x": 2}', "{}"])
def test_broken_native_arguments_are_no_call(arguments):
    with pytest.raises(Unparsed):
        parse_native({"function": {"name": "move", "arguments": arguments}}, TOOLS)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(VALUES, st.booleans())
def test_any_json_value_is_read_back(value, ascii_only):
    text = json.dumps(value, ensure_ascii=ascii_only)
    assert parse_text(f"move(1, {text})", TOOLS) == ("move", {"x": 1, "y": value})


PIECES = ["move(", "ask_question(", '{"name":', '"move"', '"arguments":', *"(){}[],:=\"'\\ 1x", "null", "<think>"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_known_tool_or_a_reason(text):
    try:
        outcome = parse_text(text, TOOLS)[0] in ("move", "ask_question")
    except Unparsed as problem:
        outcome = str(problem).endswith(".")
    assert outcome
