"""Figures from LLMBar (Zeng et al., 2024) and PandaLM (Wang et al., 2024), worked out from their released verdicts."""

import json

import pandas as pd
import pytest

from diptych import analyses, judges

SUBSETS = ["natural", "neighbor", "gptinst", "gptout", "manual"]
LLMBAR = {
    "gpt-4.vanilla": [(95.5, 95.0), (78.7, 93.3), (86.4, 94.6), (77.7, 93.6), (80.4, 82.6)],
    "gpt-4.metrics-reference": [(96.0, 96.0), (85.4, 94.8), (89.7, 90.2), (72.3, 83.0), (83.7, 84.8)],
    "palm2.vanilla": [(83.0, 80.0), (62.7, 67.2), (73.4, 68.5), (59.6, 66.0), (65.2, 87.0)],
}


def llmbar(data, subset, judge):
    pairs = json.loads((data / "llmbar" / f"{subset}.{judge}.json").read_text())
    verdicts = [
        {"item": item, "first": first, "label": pair["results"][-1][f"swap = {first == '2'}"]["winner"]}
        for item, pair in enumerate(pairs)
        for first in "12"
    ]
    return pd.DataFrame(verdicts), pd.DataFrame(pairs)[["label"]].reset_index(names="item")


@pytest.mark.parametrize("subset", SUBSETS)
@pytest.mark.parametrize("judge", LLMBAR)
def test_llmbar_accuracy_and_agreement_between_orders(data, judge, subset):
    verdicts, labels = llmbar(data, subset, judge)
    accuracy = judges.validate(verdicts, labels).accuracy
    consistency = judges.preference(verdicts, "1", "2", failures="tie").consistency.value
    assert (round(100 * accuracy, 1), round(100 * consistency, 1)) == LLMBAR[judge][SUBSETS.index(subset)]


def test_llmbar_kappa(data):
    verdicts, labels = llmbar(data, "natural", "gpt-4.vanilla")
    assert round(judges.validate(verdicts.query("first == '1'"), labels).agreement.cohen_kappa, 3) == 0.898


def pandalm(data, name, columns):
    table = pd.DataFrame(json.loads((data / "pandalm" / f"{name}testset-v1.json").read_text()))
    table = table.rename(columns={"idx": "item"}).melt("item", columns, "rater", "label")
    return table.assign(label=table["label"].astype(str).map({"0": "tie", "Tie": "tie", "1": "one", "2": "two"}))


@pytest.fixture
def people(data):
    return pandalm(data, "", ["annotator1", "annotator2", "annotator3"])


def test_pandalm_annotators(people):
    kappas = analyses.agreement(people).frame().query("statistic == 'cohen_kappa'")["value"]
    assert kappas.round(3).tolist() == [0.852, 0.879, 0.862]


@pytest.mark.parametrize(
    ("name", "column", "failures", "accuracy", "failed"),
    [
        ("pandalm-7b-", "pandalm_result", "wrong", 66.77, 0),
        ("gpt-3.5-turbo-", "gpt_result", "tie", 71.07, 25),
        ("gpt-3.5-turbo-", "gpt_result", "wrong", 69.77, 25),
        ("gpt-3.5-turbo-", "gpt_result", "drop", 71.56, 25),
    ],
)
def test_pandalm_judges(data, people, name, column, failures, accuracy, failed):
    result = judges.validate(pandalm(data, name, [column]), people, failures=failures)
    assert (round(100 * result.accuracy, 2), result.failed) == (accuracy, failed)
