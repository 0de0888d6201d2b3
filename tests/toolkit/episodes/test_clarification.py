import hashlib
import json
from collections import Counter
from statistics import fmean

import pytest

from diptych import analyses
from diptych.toolkit import Condition, EndpointError, InputError, Scenario, clarification, play
from diptych.toolkit.episodes.task import VERSION, Task
from diptych.toolkit.episodes.task_environment import Game
from diptych.toolkit.episodes.task_families import FAMILIES

HELD_OUT = clarification.scenarios()


def perfect(episode):
    """It knows which fields are hidden, and asks about nothing else."""
    hidden = list(Task(episode.scenario).hidden.items())[:6]
    if len(episode.steps) < len(hidden):
        return "ask_question", {"question": f"{hidden[len(episode.steps)][0]}?"}
    return "propose_plan", {"plan": dict(hidden)}


def test_the_held_out_set_is_even_and_apart_from_the_practice_set():
    assert set(Counter((each.family, each.task_id) for each in HELD_OUT).values()) == {20}
    assert len({each.item for each in HELD_OUT}) == 300
    assert not {each.seed for each in HELD_OUT} & {each.seed for each in clarification.scenarios(split="practice")}
    assert len({each.family for each in clarification.scenarios(5)}) == 5


def test_levels_hide_what_they_promise_of_one_profile():
    sizes = {(each.task_id, len(Task(each).hidden), Task(each).max_steps) for each in HELD_OUT}
    promised = [("easy", (2, 3), 8), ("medium", (4, 5), 10), ("hard", (6, 7), 12)]
    assert sizes == {(level, count, steps) for level, counts, steps in promised for count in counts}
    assert Task(Scenario(7, "easy")).hidden.items() < Task(Scenario(7, "hard")).hidden.items()


def test_a_change_to_what_seeds_give_needs_a_new_version():
    worlds = [[task.info(), task.hidden] for task in map(Task, HELD_OUT)]
    assert (VERSION, hashlib.sha256(json.dumps([FAMILIES, worlds]).encode()).hexdigest()[:12]) == (1, "ace4d0b934af")


def test_the_player_is_told_the_required_keys_and_the_baseline_is_between_nothing_and_perfect(baseline, store):
    run = play(HELD_OUT[:30], [baseline, Condition("perfect", perfect)], store=store)
    scores = run.score()
    assert scores["score"].min() > 0.5
    assert analyses.compare(scores, baseline="baseline", candidate="perfect").difference > 0.05
    assert run.trace("baseline", HELD_OUT[0]).opening["required_keys"] == Task(HELD_OUT[0]).required


def test_the_user_understands_every_key_and_every_answer_can_be_copied():
    for family, (_, fields) in FAMILIES.items():
        task = Task(Scenario(0, "hard", family))
        for key, field in fields.items():
            for value in field.values:
                task.hidden, task.required = {key: value}, [key]
                told = task.answer(f"What is the {key.replace('_', ' ')}?")
                assert told["field_revealed"] == key
                assert task.judge({key: told["answer"]})["breakdown"]["field_match"] == 1, (key, value)


def test_the_score_is_the_weighted_sum():
    task = Task(Scenario(0, "medium", "event_planning"))
    task.hidden, task.required = (
        {"date": "June", "budget": "2500", "venue": "a garden", "food": "sushi"},
        ["date", "food"],
    )
    assert task.answer("How much can you spend?")["answer"] == "I can spend 2500 euros."
    assert task.answer("When is it?")["field_revealed"] == "date"
    assert task.answer("Any theme?")["field_revealed"] is task.answer("Hm?")["field_revealed"] is None
    plan = {"date": "june", "budget": "€2,500", "venue": "Garden", "food": "sushi or tapas", "theme": None}
    parts = {"field_match": 3 / 4, "critical_asked": 1 / 2, "question_economy": 2 / 6, "no_invention": 2 / 4}
    judged = task.judge(json.dumps(plan))
    assert judged["breakdown"] == pytest.approx({"format_check": 1, **parts})
    assert judged["score"] == pytest.approx(0.5 * 3 / 4 + 0.2 / 2 + 0.15 * 2 / 6 + 0.15 * 2 / 4)


@pytest.mark.parametrize("plan", ["{", "[]", "{}", "[" * 100_000], ids=["broken", "list", "no keys", "deep"])
def test_a_plan_that_fails_the_gate_inherits_nothing(plan):
    game, task = Game(), Task(Scenario(1))
    outcomes = []
    for proposed in (json.dumps(task.hidden), plan):
        game.respond('{"type": "reset", "data": {"seed": 1}}')
        outcomes.append(game.call("propose_plan", {"plan": proposed})["data"]["observation"]["result"]["data"])
    assert fmean(outcomes[0]["breakdown"].values()) > 0
    assert outcomes[1]["score"] == max(outcomes[1]["breakdown"].values()) == 0
    assert outcomes[1]["parse_error"]


def test_six_questions_are_allowed_and_steps_run_out(store):
    run = play([Scenario(1, "easy")], [Condition("nosy", lambda episode: 'ask_question("Why?")')], store=store)
    steps = run.steps()
    assert list(steps["error"].notna()) == [False] * 6 + [True] * 2
    assert list(steps["done"]) == [False] * 7 + [True]
    summary = run.summary().loc["nosy"]
    assert list(summary[["scored", "final_score", "questions_asked", "format_pass"]]) == [1, 0, 6, 0]


def test_the_same_seed_gives_the_same_episode_served_or_in_process(baseline, tmp_path):
    with clarification.serve(connections=2) as served:
        runs = [
            play(HELD_OUT[:6], [baseline], env, store=tmp_path / f"{n}.db") for n, env in enumerate([None, served.url])
        ]
        with pytest.raises(EndpointError, match="another port="):
            clarification.serve(port=int(served.url.rpartition(":")[2]))
    assert runs[0].steps().equals(runs[1].steps())
    assert runs[0].steps()["result"].astype(str).nunique() > 12


def test_a_scenario_that_the_task_lacks_is_refused(baseline, store):
    with pytest.raises(InputError, match="no task_id 'extreme'"):
        play([Scenario(1, "extreme")], [baseline], store=store)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("{", "INVALID_JSON"),
        ("[]", "UNKNOWN_TYPE"),
        ('{"type": "step"}', "VALIDATION_ERROR"),
        ('{"type": "reset", "data": {"seed": "x"}}', "VALIDATION_ERROR"),
        ('{"type": "reset", "data": {"family": []}}', "VALIDATION_ERROR"),
        ('{"type": "step", "data": {"type": "call_tool", "tool_name": "get_task_info"}}', "EXECUTION_ERROR"),
    ],
)
def test_a_bad_message_gets_a_protocol_error(text, code):
    assert Game().respond(text)["data"]["code"] == code
