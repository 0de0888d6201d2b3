import json
from collections import Counter

import pandas as pd
import pytest

from diptych.toolkit import InputError, Scenario, load_scenarios

RECORDS = [
    {"seed": 12, "task_id": "easy", "family": "event_planning"},
    {"seed": 12, "task_id": "hard", "family": "event_planning"},
    {"seed": 13, "task_id": "easy", "family": "medical_intake"},
]
EXPECTED = [Scenario(*record.values()) for record in RECORDS]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS, indent=2),
        "\n".join(map(json.dumps, RECORDS)),
        json.dumps({"version": 1, "scenarios": RECORDS}),
        "\ufeffSeed;Task ID;Family\r\n"
        "12.0;easy;event_planning\r\n1.2E+01;hard;event_planning\r\n13;easy;medical_intake\r\n",
    ],
)
def test_a_file_loads_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "scenarios.txt").write_text(text)
    assert load_scenarios(path) == EXPECTED


def test_memory_loads_too():
    assert load_scenarios(RECORDS) == load_scenarios(pd.DataFrame(RECORDS)) == load_scenarios(EXPECTED) == EXPECTED
    (loaded,) = load_scenarios(load_scenarios([{"seed": str(2**60 + 1), "source": "mine"}]))
    assert (loaded.seed, loaded.metadata) == (2**60 + 1, {"source": "mine"})


def test_scenarios_of_one_seed_and_family_are_one_item():
    assert EXPECTED[0].id == "seed00012_event_planning_easy"
    assert [each.item for each in EXPECTED] == ["seed00012_event_planning"] * 2 + ["seed00013_medical_intake"]
    assert len({each.item for each in load_scenarios(RECORDS, shared_profiles=False)}) == 3
    assert {each.item for each in load_scenarios([each | {"group": "g"} for each in RECORDS])} == {"g"}
    assert Scenario(0, "chess").item != Scenario(0, "go").item


def test_a_limit_leaves_out_no_family_of_a_sorted_file():
    records = [{"seed": n, "task_id": task, "family": f} for f in "abcde" for task in "xyz" for n in range(20)]
    longest = load_scenarios(records, limit=1000)
    assert len(longest) == 300
    for limit in (3, 5, 7, 15, 50):
        kept = load_scenarios(records, limit=limit)
        assert kept == longest[:limit] == load_scenarios(records[::-1], limit=limit)
        families = Counter(each.family for each in kept)
        assert len(families) == min(limit, 5)
        assert max(families.values()) - min(families.values()) <= 1
        assert len({each.task_id for each in kept}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"seed": 1}\n{"task_id": "easy"}', "line 2: 'seed' is missing"),
        ('[{"seed": 1.5}]', "record 1: 'seed' is '1.5'"),
        ('[{"seed": "1.23457E+11"}]', "in digits"),
        ('[{"seed": -1}]', "whole number"),
        ('[{"seed": true}]', "'seed' is True"),
        ('[{"seed": 1, "family": ["a"]}]', "'family' is"),
        ('{"seed": 1}\n{"seed": "1"}', "line 2: seed00001 is already on line 1"),
        ("[]", "holds no scenarios"),
        ("[1, 2]", "expected an object"),
    ],
)
def test_bad_input_is_named(tmp_path, text, message):
    (path := tmp_path / "s.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_scenarios(path)
