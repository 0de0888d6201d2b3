import json

import pytest

from diptych import toolkit

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("file", "count"),
    [("humaneval/HumanEval.jsonl.gz", 164), ("mbpp/mbpp.jsonl", 974), ("mbpp/sanitized-mbpp.json", 427)],
)
def test_every_reference_solution_passes(data, store, file, count):
    problems = toolkit.load_problems(data / file)
    samples = [{"task_id": problem.id, "completion": problem.solution} for problem in problems]
    grades = toolkit.import_solutions(samples, problems, store=store).grades()
    assert grades.loc[~grades["passed"], "item"].tolist() == []
    assert len(grades) == count


@pytest.mark.parametrize(
    ("model", "lost", "gained"),
    [("wizardcoder-15b", [], [38, 50]), ("gpt-4-0613", [], [20, 20]), ("gpt-3.5-turbo-0613", [95, 114] * 3, [115] * 3)],
)
def test_published_verdicts_are_reproduced_but_for_the_documented_ones(data, humaneval, store, model, lost, gained):
    folder = data / "fasteval" / model
    run = toolkit.import_solutions(folder / "answers.json", humaneval, store=store)
    # The replies that time out never end, so a short limit gives the same grades sooner.
    ours = run.grades(toolkit.UnitTests(seconds=2)).sort_values("sample", kind="stable")
    theirs = json.loads((folder / "scores.json").read_text())["answers"]
    assert ours["item"].tolist() == [each["task_id"] for each in theirs]
    ours = ours.assign(published=[each["success"]["base"] for each in theirs], number=ours["item"].str[10:].astype(int))
    assert sorted(ours.query("published and not passed")["number"]) == sorted(lost)
    assert sorted(ours.query("passed and not published")["number"]) == gained


def test_the_audit_names_the_dropped_prompt_unprompted(data, humaneval, store):
    run = toolkit.import_solutions(data / "fasteval/gpt-3.5-turbo-0613/answers.json", humaneval, store=store)
    assert run.score(toolkit.UnitTests(extraction="prompt_dropped"))["score"].sum() == 293
    audit = run.audit(published=359 / 492, reruns=0)
    assert "the prompt's imports and helpers were lost" in audit.summary
    assert {"List", "math", "is_palindrome", "encode_shift"} <= set(audit.flips["name"])
    assert audit.gap.loc["recorded", ["harness", "noise", "left"]].tolist() == pytest.approx([63 / 492, 3 / 492, 0])
