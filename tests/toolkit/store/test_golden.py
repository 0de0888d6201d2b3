"""Internals that are really the store's format: hashes by which paid work is found, and the fields of stored records.

`formats/golden.json` was written by the first release, and is never rewritten: a value that changes would make users
pay again, or leave a store unreadable. The replies are scripted.
"""

import hashlib
import json
import sqlite3
import sys
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from diptych import judges, toolkit
from diptych.toolkit import Condition, clarification
from diptych.toolkit.coding.sandbox import WORKER
from diptych.toolkit.testing import Response, ScriptedServer

GOLDEN = Path(__file__).with_name("formats") / "golden.json"
CALL = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
TOOL = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Who? " * 300},
    {"role": "assistant", "content": "Zoë", "reasoning_content": "Easy."},
    {"role": "user", "content": "List the files."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
]
CHATS = [{"id": "a", "family": "names", "messages": MESSAGES, "tools": [TOOL]}]
PROBLEM = toolkit.Problem("one", prompt="def one():\n", tests="assert one() == 1", entry_point="one")
TOKENS = [{"token": each, "logprob": -0.1, "top_logprobs": [{"token": each, "logprob": -0.1}]} for each in "{}"]
ANSWERS = {
    "m": Response("Zoë 🎉", reasoning="Easy."),
    "other": Response(tool_calls=[CALL]),
    "judge": Response('{"reason": "It says so.", "label": "yes"}', logprobs=TOKENS),
    "coder": "```python\ndef one():\n    return 1\n```",
    "player": 'ask_question("What is the budget?")',
}


def column(store, query):
    with closing(sqlite3.connect(store)) as connection:
        return [value for (value,) in connection.execute(query)]


def artifacts(store, kind):
    values = column(store, f"SELECT value FROM artifacts WHERE kind = '{kind}' ORDER BY condition, turn")
    return [json.loads(zlib.decompress(each)) for each in values]


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def identities(store):
    return {
        "cases": column(store, "SELECT id || ' ' || rank || ' ' || hash FROM cases ORDER BY id"),
        "conditions": [json.loads(each) for each in column(store, "SELECT settings FROM conditions ORDER BY name")],
    }


def judge_on(server, rubric=None, **settings):
    endpoint = server.endpoint("judge", facts={"sha256": "0", "renders_reasoning": True}, **settings.pop("served", {}))
    return judges.Judge(rubric or judges.Rubric("Is it right?"), endpoint, **{"rollouts": 1, "attempts": 1} | settings)


def judge_calls(store, judging):
    before = set(column(store, "SELECT request FROM judge_calls"))
    judging()
    added = sorted(set(column(store, "SELECT request FROM judge_calls")) - before)
    return [len(added), digest(added)]


def imported_arms(server, store):
    rows = [
        {"item": "a", "turn": 1, "content": "Zoë", "reasoning": "Easy.", "latency": 0.5, "logprobs": TOKENS},
        {"item": "a", "turn": 2, "tool_calls": [CALL], "prompt_tokens": 7, "finish_reason": "tool_calls"},
    ]
    toolkit.import_replies(rows, CHATS, name="whole", store=store)
    toolkit.import_replies(rows[:1], CHATS, name="partial", store=store, partial=True, turns="requests")
    solutions = [{"task_id": "one", "completion": "    return 1", "passed": True}, {"task_id": "one", "error": "x"}]
    solved = toolkit.import_solutions(solutions, [PROBLEM], store=store.with_name("solved.db"), mode="raw", model="m")
    return [identities(store), identities(solved.path), column(store, "SELECT name FROM pragma_table_info('replies')")]


def conversation_formats(server, store):
    flat = [
        {"conversation_id": "flat", "turn": 1, "role": "user", "content": "Hi", "system": "Be brief.", "seed": 3},
        {"conversation_id": "flat", "turn": 2, "role": "assistant", "tool_calls": [CALL], "intent_codes": ["I001"]},
        {"conversation_id": "flat", "turn": 3, "role": "tool", "content": "a.py", "tools": [TOOL], "max_tokens": 9},
    ]
    weighted = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2", "weight": 0}] * 2
    others = [
        *CHATS,
        {"id": "extras", "messages": weighted, "temperature": 0.5, "tool_choice": "none", "stop": ["x"]},
        {"id": "sharegpt", "conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
        {"task_id": 1, "trial": 0, "reward": 1.0, "traj": MESSAGES},
        {"question_id": 81, "turns": ["One?", "Two?"], "reference": ["1", "2"]},
    ]
    data = [*toolkit.load_conversations(flat), *toolkit.load_conversations(others), toolkit.demo_conversations()[0]]
    toolkit.replay(data, [Condition("plain", server.endpoint("m"))], store=store)
    return [identities(store), digest(sorted(json.dumps(each, sort_keys=True) for each in server.requests))]


def conditions(server, store):
    presets = (None, "vllm", "sglang", "llama.cpp", "ollama", "openai")
    arms = [Condition(str(each), server.endpoint("m", preset=each), max_tokens=9) for each in presets]
    arms += [Condition(f"{each} native", server.endpoint("m", preset=each), salt="native") for each in presets[:4]]
    arms += [Condition(each, server.endpoint("m"), salt=each, nonce=1) for each in ("suffix", "mlcommons", "prefix")]
    settings = {"temperature": 1, "seed": 4, "logprobs": True, "stream": 1, "history": "live", "extra": {"top_k": 5}}
    arms += [Condition("all", server.endpoint("m"), chat_template_kwargs={"enable_thinking": False}, **settings)]
    toolkit.replay(CHATS, arms, samples=2, store=store)
    return [identities(store), digest(sorted(json.dumps(each, sort_keys=True) for each in server.requests))]


def judge_prompts(server, store):
    arms = [Condition("a", server.endpoint("m"), history="live"), Condition("b", server.endpoint("other"))]
    run = toolkit.replay(CHATS, arms, store=store)
    shipped = ("same_action", "correctness", "instruction_following", "degenerate_output")
    kinds = {name: {"rubric": judges.load_rubric(name)} for name in shipped} | {
        "majority": {"rollouts": 3, "seed": 1},
        "reflection": {"rollouts": 2, "strategy": "reflection"},
        "logprobs": {"strategy": "logprobs"},
        "steps": {"multi_turn": True, "max_turns": 2, "rubric": judges.load_rubric("correctness")},
        "reasoning": {"show_reasoning": True, "structured": False, "max_tokens": 50, "extra": {"top_k": 5}},
        "shortened": {"max_characters": 1000},
        "ollama": {"served": {"preset": "ollama"}},
    }
    found = {name: judge_calls(store, lambda k=k: judge_on(server, **k).evaluate(run)) for name, k in kinds.items()}
    pairwise = judge_on(server, judges.load_rubric("pairwise_preference"))
    with pytest.raises(toolkit.InputError):  # one item gives no win rate, but is judged
        pairwise.prefer(run, "a", "b")
    found["transcripts"] = judge_calls(store, lambda: judge_on(server).evaluate(CHATS, store=store))
    found["all"] = digest(column(store, "SELECT request FROM judge_calls ORDER BY request"))
    judging = json.loads(column(store, "SELECT record FROM judgings")[0])
    rollout, call = (column(store, f"SELECT {each}")[0] for each in ("record FROM rollouts", "reply FROM judge_calls"))
    return [found, judging["strategy"], judging["units"], list(json.loads(rollout)), list(json.loads(call))]


def grades(server, store):
    arms = [Condition(each, server.endpoint("coder"), prompting=each) for each in ("chat", "raw")]
    run = toolkit.solve([PROBLEM], arms, store=store)
    sent = digest(sorted(json.dumps(each, sort_keys=True) for each in server.requests))
    run.score()
    stored, worker = artifacts(store, "execution/robust"), WORKER.read_text("utf-8")
    seconds, memory = (artifacts(store, "harness")[0][name] for name in ("seconds", "memory_mb"))
    assert {each["harness"] for each in stored} == {
        digest([seconds, memory, "bubblewrap", sys.version_info[:2], worker])
    }
    executions = [[type(cell).__name__ for cell in each["execution"]] + each["execution"][:1] for each in stored]
    programs = sorted(digest(each["program"]) for each in stored)
    judged = judge_calls(store, lambda: judge_on(server).evaluate(run))
    return [identities(store), sent, digest(worker), [seconds, memory], programs, executions[0], judged]


def episodes(server, store):
    arms = [Condition("policy", policy=clarification.baseline)]
    arms += [Condition(each, server.endpoint("player"), calls=each) for each in ("text", "native")]
    run = toolkit.play(clarification.scenarios(1), arms, store=store, max_steps=3)
    traces = [each | {"seconds": 0} for each in artifacts(store, "trace")]
    fields = [list(traces[0]), list(traces[0]["scenario"]), list(traces[0]["steps"][0])]
    judged = judge_calls(store, lambda: judge_on(server).evaluate(run))
    return [identities(store), fields, digest(traces), artifacts(store, "request"), judged]


PINNED = [imported_arms, conversation_formats, conditions, judge_prompts, grades, episodes]


def observed(pinned, store):
    with ScriptedServer(lambda request: ANSWERS[request["model"]]) as server:
        return pinned(server, store)


@pytest.mark.parametrize("pinned", PINNED)
def test_what_the_store_depends_on_is_as_first_released(pinned, store, need):
    if pinned is grades:
        need("bwrap")
    assert observed(pinned, store) == json.loads(GOLDEN.read_text("utf-8"))[pinned.__name__]
