"""A store of every format opens whole and resumes. The replies in these stores are scripted.

When the format changes, add its folder with `python tests/toolkit/store/test_formats.py`. Never rewrite an older one.
"""

import json
import shutil
from pathlib import Path

import pytest

from diptych import analyses, judges, toolkit
from diptych.toolkit import Condition, clarification
from diptych.toolkit.store.database import MIGRATIONS
from diptych.toolkit.testing import Response, ScriptedServer

FORMATS = Path(__file__).with_name("formats")
VERSIONS = pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
CALL = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
ANSWERS = {
    "plain": Response("Zoë 🎉", reasoning="Easy.", logprobs=[{"token": "Zoë", "logprob": -0.5, "top_logprobs": []}]),
    "salted": Response(tool_calls=[CALL]),
    "judge": '{"reason": "It says so.", "label": "yes"}',
    "coder": "```python\ndef one():\n    return 1\n```",
    "player": 'ask_question("What is the budget?")',
}


def replay(server, store):
    chat = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Zoë"}]
    chats = [{"id": name, "family": "names", "messages": chat * 2} for name in "ab"]
    arms = [
        Condition("plain", server.endpoint("plain"), temperature=0, logprobs=1),
        Condition("salted", server.endpoint("salted"), salt="suffix", stream=True, extra={"top_k": 5}),
    ]
    claim = analyses.Hypothesis("The salt is harmless.", "plain", "salted", "contains", within=0.9)
    run = toolkit.replay(chats, arms, store=store, hypotheses=[claim])
    grader = server.endpoint("judge", facts={"sha256": "0"})  # so that it is known at another URL
    run.score(toolkit.Contains(), judges.Judge(judges.Rubric("Is it right?", name="right"), grader, rollouts=2))
    return run


def solve(server, store):
    problem = toolkit.Problem("one", prompt="def one():\n", tests="assert one() == 1", entry_point="one")
    return toolkit.solve([problem], [Condition("chat", server.endpoint("coder"))], store=store)


def play(server, store):
    arms = [Condition("policy", policy=clarification.baseline), Condition("model", server.endpoint("player"))]
    run = toolkit.play(clarification.scenarios(1), arms, store=store, max_steps=5)
    run.score()
    return run


def contents(folder):
    replayed, solved, played = (toolkit.open_run(folder / f"{each.__name__}.db") for each in (replay, solve, play))
    (judged,) = judges.open_judgements(replayed.path).values()
    tables = {"labels": replayed.labels(), "rollouts": judged.rollouts(), "steps": played.steps()}
    tables["ledger"] = replayed.ledger()[["claim", "before_data"]]
    for run in (replayed, solved, played):
        tables |= {f"{run.workload} frame": run.frame(), f"{run.workload} scores": run.scores()}
    return {name: table.astype(str).mask(table.isna(), "").to_dict("list") for name, table in tables.items()}


@VERSIONS
def test_a_store_of_each_format_opens_whole(version, tmp_path):
    folder = shutil.copytree(FORMATS / str(version), tmp_path / "copy")
    found, expected = contents(folder), json.loads((folder / "contents.json").read_text("utf-8"))
    assert {name: {column: found[name][column] for column in table} for name, table in expected.items()} == expected


@VERSIONS
@pytest.mark.parametrize("work", [replay, solve, play])
def test_and_resumes_at_no_cost(version, work, server, tmp_path):
    store = shutil.copy(FORMATS / str(version) / f"{work.__name__}.db", tmp_path)
    assert set(work(server, store).frame()["status"]) == {"ok"}
    assert server.requests == []


if __name__ == "__main__":
    (folder := FORMATS / str(len(MIGRATIONS))).mkdir(parents=True)
    with ScriptedServer(lambda request: ANSWERS[request["model"]]) as scripted:
        labeller = toolkit.label(replay(scripted, folder / "replay.db"), "Is it right?", rater="script")
        labeller._save(labeller._screen, "yes")
        solve(scripted, folder / "solve.db").score()
        play(scripted, folder / "play.db")
    (folder / "contents.json").write_text(json.dumps(contents(folder), ensure_ascii=False) + "\n", "utf-8")
