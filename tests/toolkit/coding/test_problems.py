import hashlib
import json

import pandas as pd
import pytest

from diptych import toolkit
from diptych.toolkit.coding import benchmarks

UNFINISHED = {"task_id": "t/1", "prompt": "def one():\n", "entry_point": "one", "test": "def check(f):\n    assert f()"}
DESCRIBED = {"task_id": 11, "text": "Add one.", "test_list": ["assert abs(inc(1)) == 2", "assert inc(k) == 3"]}
DESCRIBED |= {"test_setup_code": "k = 2", "level": "easy"}


def test_a_task_in_words_shows_one_test_and_hides_the_rest():
    (problem,) = toolkit.load_problems([DESCRIBED])
    assert (problem.id, problem.entry_point, problem.metadata) == ("11", "inc", {"level": "easy"})
    grade = toolkit.grade(problem, "def inc(x):\n    return 2")
    assert (grade.outcome, grade.detail) == ("wrong_answer", "assert inc(k) == 3")
    assert "abs(inc(1))" in grade.prompt
    assert "inc(k)" not in grade.prompt
    assert toolkit.grade(problem, "def inc(x):\n    return x + 1", "raw").passed


@pytest.mark.parametrize(
    "test", ["def check(f):\n    assert f()", "def check(f):\n  assert f()\ncheck(one)", "assert one()"]
)
def test_the_tests_run_however_they_are_called(test):
    (problem,) = toolkit.load_problems([UNFINISHED | {"test": test}])
    assert toolkit.grade(problem, "    return 1").passed
    assert not toolkit.grade(problem, "    return 0").passed


@pytest.mark.parametrize("record", [UNFINISHED, DESCRIBED])
def test_any_kind_of_file_gives_the_same_problems(tmp_path, record):
    records = [record, record | {"task_id": 12}]
    frame, expected = pd.DataFrame(records).astype({"task_id": str}), toolkit.load_problems(records)
    frame.to_csv(tmp_path / "a.csv", index=False, encoding="utf-8-sig")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl.gz", orient="records", lines=True)
    (tmp_path / "keyed.json").write_text(json.dumps({each["task_id"]: each for each in records}))
    (tmp_path / "wrapped.json").write_text(json.dumps({"data": records}).replace("\\n", "\\r\\n"))
    for source in (*tmp_path.iterdir(), frame, iter(expected)):
        assert toolkit.load_problems(source) == expected


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (UNFINISHED, "'t/1' is used twice"),
        ({"question": "?"}, "'prompt' is missing"),
        (UNFINISHED | {"entry_point": "two"}, "does not start a function 'two'"),
        (UNFINISHED | {"entry_point": "one()"}, "name of the function"),
        (UNFINISHED | {"test": "def test_one():\n    assert one()"}, "never calls 'one'"),
        (UNFINISHED | {"test": "assert ("}, "not valid Python"),
        (UNFINISHED | {"prompt": " import math\ndef one():\n"}, "'prompt' is not valid Python"),
        (UNFINISHED | {"prompt": 3}, "Make it text"),
        (UNFINISHED | {"test": "def check(f):\n    return f() == 1"}, "runs no assert"),
        (UNFINISHED | {"test": "n = int(1)\ndef test_one():\n    assert one() == n"}, "never calls 'one'"),
        (UNFINISHED | {"test": "assert one\ndef test_one():\n    assert one()"}, "never runs 'test_one'"),
        (UNFINISHED | {"test": "one()\nclass A(unittest.TestCase):\n    pass"}, "never runs 'A'"),
        (UNFINISHED | {"test": "from solution import one\nassert one()"}, "imports 'one' itself"),
        (DESCRIBED | {"test_list": ["assert inc(0)", "inc(1) == 2"]}, "Put 'assert' before it"),
        (DESCRIBED | {"test_list": ["assert (inc(1) == 2, 'wrong')"]}, "always true"),
        (DESCRIBED | {"entry_point": "other"}, "never calls 'other'"),
        (DESCRIBED | {"test_list": []}, "any reply would pass"),
        (DESCRIBED | {"test_list": ["assert True"]}, "cannot tell which function"),
    ],
)
def test_a_bad_problem_is_named_with_its_fix(tmp_path, record, message):
    (path := tmp_path / "mine.jsonl").write_text(f"{json.dumps(UNFINISHED)}\n{json.dumps(record)}\n")
    with pytest.raises(toolkit.InputError, match=f"mine.jsonl, line 2: .*{message}"):
        toolkit.load_problems(path)


@pytest.mark.parametrize(
    ("file", "sizes"), [("mbpp.jsonl", [10, 500, 90, 374]), ("sanitized-mbpp.json", [7, 257, 43, 120])]
)
def test_mbpp_has_its_splits(data, file, sizes):
    problems = toolkit.load_problems(data / "mbpp" / file)
    assert [len(toolkit.load_problems(problems, split=name)) for name in benchmarks.MBPP_SPLITS] == sizes
    with pytest.raises(toolkit.InputError, match="'validation'"):
        toolkit.load_problems(problems, split="dev")


def test_the_pinned_hashes_are_those_of_the_public_files(data):
    for name, (url, sha256) in benchmarks.BENCHMARKS.items():
        file = data / name.partition("-")[0] / url.rpartition("/")[2]
        assert hashlib.sha256(file.read_bytes()).hexdigest() == sha256


def test_a_benchmark_is_downloaded_once_and_checked(server, monkeypatch, tmp_path):
    text = json.dumps(UNFINISHED)
    pinned = benchmarks.Benchmark(f"{server.url}/h.jsonl", hashlib.sha256(text.encode()).hexdigest())
    monkeypatch.setitem(benchmarks.BENCHMARKS, "humaneval", pinned)
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(toolkit.InputError, match=r"Cannot download .*404"):
        toolkit.load_problems("humaneval")
    server.pages["/v1/h.jsonl"] = text + " "
    with pytest.raises(toolkit.InputError, match="SHA-256"):
        toolkit.load_problems("humaneval")
    assert not list(tmp_path.rglob("*.jsonl"))
    server.pages["/v1/h.jsonl"] = text
    first = toolkit.load_problems("HumanEval")
    (tmp_path / "problems" / "h.jsonl").write_text("damaged")
    assert toolkit.load_problems("humaneval") == first
    server.pages.clear()
    assert toolkit.load_problems("humaneval") == first == toolkit.load_problems([UNFINISHED])
