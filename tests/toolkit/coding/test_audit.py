import gzip
import json
import math

import pytest

from diptych import analyses, toolkit
from diptych.toolkit.coding import scorer

DEMO = toolkit.demo_problems()


def without_imports(problem):
    return f"```python\n{problem.prompt[problem.prompt.index('def ' + problem.entry_point) :]}{problem.solution}```"


def recorded(replies, problems, store, **options):
    rows = [{"task_id": each.id, "completion": reply} for each, reply in zip(problems, replies, strict=True)]
    return toolkit.import_solutions(rows, problems, store=store, **options)


def outcomes(audit):
    return dict(zip(audit.findings["check"], audit.findings["outcome"], strict=True))


def test_a_sound_harness_is_cleared_and_a_naive_one_is_blamed(store):
    run = recorded(map(without_imports, DEMO), DEMO, store)
    assert set(outcomes(run.audit()).values()) == {"ok"}
    run.score(toolkit.UnitTests(extraction="prompt_dropped"))
    audit = toolkit.open_run(store).audit()
    assert not audit.sound
    assert outcomes(audit)["references"] == "warning"
    assert "'prompt_dropped' fails 10 of 12" in audit.summary
    assert audit.strategies.loc["recorded"].tolist() == pytest.approx([1, 1, 2 / 12, 0])
    causes = set(zip(audit.flips["extraction"], audit.flips["cause"], strict=True))
    assert ("robust", "the prompt's imports and helpers were lost") in causes
    assert ("none", "prose or a fence stands where code was expected") in causes


def test_another_harness_is_diagnosed_from_its_verdicts(store):
    rows = [{"task_id": p.id, "completion": without_imports(p), "passed": p.prompt.count("\n\n\n") == 0} for p in DEMO]
    summary = toolkit.import_solutions(rows, DEMO, store=store).audit().summary
    assert "10 of 12 recorded verdicts" in summary
    assert "only 0 from those of 'prompt_dropped'" in summary


def test_weak_tests_and_a_wrong_reference_are_found(store):
    base = {"prompt": "def f():\n", "entry_point": "f", "canonical_solution": "    return 1\n"}
    problems = toolkit.load_problems([base | {"test": "assert f() != 0"}, base | {"test": "assert f() == 2"}])
    audit = recorded(["    return 2"] * 2, problems, store).audit()
    assert (outcomes(audit)["broken solutions"], outcomes(audit)["references"]) == ("warning", "warning")
    assert set(audit.suspects.query("outcome == 'passed'")["item"]) == {"0"}
    assert set(audit.suspects.query("outcome == 'wrong_answer'")["item"]) == {"1"}


def test_flaky_and_suspect_failures_are_pointed_out(problem, store):
    replies = [
        "def total(xs):\n    import os\n    return 2 * sum(xs) * (os.environ['PYTHONHASHSEED'] != '0')",
        "```python\ndef total(xs):\n    return sum(",
        "I would <b>add</b> them up.",
        "import nothing_such\ndef total(xs):\n    return nothing_such.total(xs)",
        "def total(xs):\n    return 0",
        "    # Your code here.\n    pass",
    ]
    rows = [{"task_id": problem.id, "completion": reply} for reply in replies]
    audit = toolkit.import_solutions(rows, [problem], store=store, name="<i>").audit()
    assert dict(zip(audit.suspects["sample"], audit.suspects["cause"], strict=True)) == {
        0: "it passed when run again",
        1: "a code fence was cut off",
        2: "prose or a fence stands where code was expected",
        3: "a package is not installed",
    }
    assert "<i>" not in audit._repr_html_()


def test_the_gap_is_split_into_parts_that_add_up(store):
    def replies(right):
        return [without_imports(each) if position < right else "No." for position, each in enumerate(DEMO)]

    recorded(replies(12), DEMO, store, name="another model", model="big")
    run = recorded(replies(3), DEMO, store, name="raw", mode="raw", model="small")
    naive = toolkit.UnitTests(extraction="prompt_dropped")
    assert math.isnan(run.audit(naive, published={"raw": 1}).gap.loc["raw", "prompting"])
    recorded(replies(6), DEMO, store, name="chat", model="small")
    gap = run.audit(naive, published={"raw": 1}).gap.loc["raw"]
    high = analyses.estimate(run.score(), "chat").high
    assert gap.tolist() == pytest.approx([1, 0, 3 / 12, 3 / 12, high - 0.5, 1 - high])
    with pytest.raises(toolkit.InputError, match=r"0\.884 for 88\.4%"):
        run.audit(published=88.4)


def test_programs_are_run_again_only_if_the_harness_changes(store, monkeypatch):
    ran, real = [], scorer.executions_of
    monkeypatch.setattr(
        scorer, "executions_of", lambda programs, *rest: ran.extend(filter(None, programs)) or real(programs, *rest)
    )
    run = recorded([f"```python\n{each.stub}{each.solution}```" for each in DEMO], DEMO, store)
    first = run.grades()
    assert run.grades().equals(first)
    assert len(ran) == 12
    run.score(toolkit.UnitTests(seconds=5))
    assert len(ran) == 24
    assert run.score(toolkit.UnitTests(extraction="none"))["score"].sum() == 0
    assert len(ran) == 36


def test_a_grade_is_not_reused_in_another_sandbox(problem, store, tmp_path):
    (file := tmp_path / "mine.txt").touch()
    run = recorded([f"def total(xs):\n    open({str(file)!r}).close()\n    return 2 * sum(xs)"], [problem], store)
    assert [run.score(toolkit.UnitTests(sandbox=kind))["score"].sum() for kind in ("none", "bubblewrap")] == [1, 0]


def test_a_strategy_that_beats_robust_is_a_fault_and_a_gain(store):
    replies = [f"{without_imports(each)}\n```python\ndef {each.entry_point}(*_):\n    return\n```" for each in DEMO[:3]]
    audit = recorded(replies, DEMO[:3], store).audit(published=1, reruns=0)
    assert "'robust' fails 3 of 3 replies that 'first_block' passes" in audit.summary
    assert audit.gap.loc["recorded", "harness"] == 1


def test_tight_limits_are_a_fault_and_a_gain(store):
    run = recorded([f"    bytearray(2**27)\n{each.solution}" for each in DEMO[:2]], DEMO[:2], store)
    audit = run.audit(toolkit.UnitTests(memory_mb=100), published=1, reruns=0)
    assert outcomes(audit)["limits"] == "warning"
    assert "2 of 2 replies fail only because" in audit.summary
    assert audit.gap.loc["recorded", "harness"] == 1


def test_failed_requests_leave_the_gap_unknown(store):
    audit = recorded([*map(without_imports, DEMO[:2]), None, None], DEMO[:4], store).audit(published=1)
    assert "Only 2 of 4 requests (50.0%)" in audit.summary
    assert outcomes(audit)["published score"] == "unknown"


def test_code_that_relies_on_the_order_of_a_set_is_no_fault_of_the_harness(store):
    problems = toolkit.load_problems({"text": "Drop repeats.", "test_list": ["assert uniq('ab') == ['a', 'b']"]})
    rows = [{"task_id": 0, "completion": f"def uniq(x): return list(set(x))[::{step}]"} for step in (1, -1)]
    audit = toolkit.import_solutions(rows, problems, store=store).audit(reruns=6)
    assert (outcomes(audit)["flaky"], audit.sound) == ("unknown", True)


@pytest.mark.parametrize("column", ["response", "output", "generation"])
def test_a_reference_is_never_taken_for_the_reply(store, column):
    rows = [{"task_id": each.id, "solution": each.solution, column: "No."} for each in DEMO]
    with pytest.raises(toolkit.InputError, match="column="):
        toolkit.import_solutions(rows, DEMO, store=store)
    assert toolkit.import_solutions(rows, DEMO, store=store, column=column).score()["score"].sum() == 0


def test_a_store_never_opts_its_reader_out_of_the_sandbox(store):
    recorded(["No."] * 12, DEMO, store).score(toolkit.UnitTests(sandbox="none", extraction="none"))
    assert scorer.last_used(store) == toolkit.UnitTests(extraction="none")


def test_an_export_runs_after_the_prompt_and_imports_again(store, tmp_path):
    run = recorded([f"Sure.\n{without_imports(each)}" for each in DEMO], DEMO, store)
    file = run.export(tmp_path / "samples.jsonl")
    assert gzip.decompress(run.export(tmp_path / "samples.jsonl.gz").read_bytes()) == file.read_bytes()
    samples = [json.loads(line) for line in file.read_text().splitlines()]
    for problem, sample in zip(DEMO, samples, strict=True):
        assert toolkit.grade(problem, sample["completion"], extraction="none").passed
    assert toolkit.import_solutions(file, DEMO, store=tmp_path / "b.db").grades().equals(run.grades())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"task_id": "demo/nope", "completion": "x"}], "record 1: there is no problem 'demo/nope'"),
        ([{"completion": "x"}], "Add 'task_id'"),
        ([{"task_id": "demo/swap", "text": "x"}], "column="),
        ([{"task_id": "demo/swap", "completion": ["x"]}], "a row for each sample"),
        ([{"task_id": "demo/swap", "completion": "x", "sample": 0}] * 2, "record 2: .*sample 0"),
        ([{"task_id": "demo/swap", "completion": "x"}], "no reply to 11 of 12"),
    ],
)
def test_bad_recordings_are_refused_before_a_store_is_made(store, rows, message):
    with pytest.raises(toolkit.InputError, match=message):
        toolkit.import_solutions(rows, DEMO, store=store)
    assert not store.exists()


def test_a_lost_reply_is_no_score_and_an_empty_one_is(store):
    rows = [{"task_id": DEMO[0].id, "completion": ""}, {"task_id": DEMO[1].id, "completion": None}]
    scores = toolkit.import_solutions(rows, DEMO[:3], store=store, partial=True).score()
    assert scores["status"].tolist() == ["ok", "missing", "missing"]
    assert scores["score"].isna().tolist() == [False, True, True]
