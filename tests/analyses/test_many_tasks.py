import numpy as np
import pandas as pd
import pytest
from scipy import stats

from diptych.analyses import InputError, compare, compare_many, recovery


@pytest.fixture
def tasks(table):
    """Return a function that builds tasks from counts of (both right, baseline only, candidate only, neither)."""

    def build(*counts):
        parts = [table(a=np.repeat([1, 1, 0, 0], each), b=np.repeat([1, 0, 1, 0], each)) for each in counts]
        return pd.concat([part.assign(task=f"task {number}") for number, part in enumerate(parts)])

    return build


@pytest.fixture
def grid(graded):
    scores = graded.assign(task=graded["turn"].map({0: "maths", 1: "code", 2: "chat"}), turn=0)
    scores["bits"] = scores["condition"].map({"a": 16, "b": 4, "c": 8})
    return pd.concat([scores.assign(model="8B"), scores.assign(model="70B", score=scores["score"] ** 2)])


def test_recovery_is_the_ratio_of_the_averages_over_tasks(tasks):
    scores = tasks((54, 6, 3, 37), (150, 10, 8, 32))
    result = recovery(scores, "a", "b", by="task")
    assert (result.ratio, *result.fieller) == pytest.approx((0.971429, 0.921500, 1.023499), abs=5e-7)
    assert result.low == pytest.approx(recovery(tasks((54, 7, 3, 37), (150, 10, 8, 32)), "a", "b", "task").fieller[0])
    assert result.high == pytest.approx(recovery(tasks((54, 6, 4, 37), (150, 10, 8, 32)), "a", "b", "task").fieller[1])
    assert result.summary.startswith('"b" recovers 97.1% of the score of "a"')
    assert recovery(scores.rename(columns={"task": "metric"}), "a", "b", by="metric").low == result.low


def test_recovery_allows_for_rare_losses(tasks):
    results = [recovery(tasks((100 - lost, lost, 0, 0)), "a", "b") for lost in range(9)]
    chances = stats.binom.pmf(range(9), 100, 0.015)
    assert chances @ [each.low <= 0.985 <= each.high for each in results] > 0.99
    assert chances @ [each.fieller[0] <= 0.985 <= each.fieller[1] for each in results] < 0.8


def test_models_that_share_items_add_no_certainty(tasks):
    scores = tasks((54, 6, 3, 37), (15, 1, 8, 3)).assign(turn=1)
    both = recovery(pd.concat([scores.assign(model=name) for name in "xy"]), "a", "b", "task", models="model")
    assert both.summary == recovery(scores, "a", "b", "task").summary


def test_recovery_owns_up_to_what_it_cannot_know(tasks):
    scores = tasks((1, 0, 1, 20))
    assert "or more" in recovery(scores, "a", "b").summary
    assert "no known range" in recovery(scores.assign(score=scores["score"] + 5), "a", "b").summary
    assert "missing" in recovery(scores.iloc[:-1], "a", "b").summary
    for bad, by, message in (
        (tasks((0, 0, 5, 5)), "task", "above 0"),
        (scores.assign(higher_is_better=False), "task", "higher is better"),
        (tasks((5, 1, 1, 1), (1, 0, 0, 0)), "task", "task 1"),
        (scores, ["model", "task"], "models="),
        (scores, "suite", "no column 'suite'"),
    ):
        with pytest.raises(InputError, match=message):
            recovery(bad, "a", "b", by)


def test_slices_by_several_columns(grid):
    results = compare_many(grid, "a", "b", by=["model", "task"])
    assert results[1].slice == (("model", "task"), ("70B", "code"))
    assert results[1].low == compare(grid.query("model == '70B' and task == 'code'"), "a", "b").low
    assert "where model is 70B and task is code" in results[1].summary
    assert results.frame().groupby(["model", "task"]).ngroups == len(results.plot().get_yticklabels()) == 6


def test_a_number_is_binned_and_pairs_stay_together(graded):
    length = 10 * graded["item"].str.removeprefix("item ").astype(int) + 7 * (graded["condition"] == "b")
    scores = graded.assign(tokens=length)
    assert [(row.items, row.missing) for row in compare_many(scores, "a", "b", by="tokens")] == [
        (12, 0),
        (13, 0),
        (12, 0),
        (13, 0),
    ]
    results = compare_many(scores, "a", "b", by="tokens", bins=[105, 300])
    assert [(row.slice[1], row.items) for row in results] == [("< 105", 11), ("105 to < 300", 19), ("≥ 300", 20)]
    with pytest.raises(InputError, match="rising edges"):
        compare_many(scores, "a", by="tokens", bins=[300, 100])


def test_facets_put_each_interval_in_its_panel_and_row(grid):
    results = compare_many(grid, "a", by=["model", "task"], margin=0.05)
    figure = results.plot_facets()
    figure.draw_without_rendering()
    box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(box.x0, box.y0, width - box.x1, height - box.y1) >= 0
    assert [ax.get_title() for ax in figure.axes] == ["model 70B", "model 8B"]
    rows = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    for result in results:
        model, task = result.slice[1]
        drawn = {(*line.get_xdata(), round(line.get_ydata()[0])) for line in figure.axes[model == "8B"].lines}
        assert (result.low, result.high, rows.index(task)) in drawn
    assert len(results.plot_facets("task").axes) == 3
    with pytest.raises(InputError, match="'model', 'task'"):
        results.plot_facets("size")


def test_cost_is_a_column_a_metric_or_a_dict(graded):
    bits = {"a": 16, "b": 4, "c": 8}
    scores = graded.assign(metric="f1", bits=graded["condition"].map(bits))
    results = compare_many(
        pd.concat([scores, scores.assign(metric="latency", score=scores["bits"])]), "a", metrics=["f1"]
    )
    for cost in ("bits", "latency", bits):
        drawn = {(*line.get_xdata(), *line.get_ydata()) for line in results.plot_cost(cost).lines}
        assert {(4, results[0].difference), (4, 4, results[0].low, results[0].high), (8, 0), (16, 0)} <= drawn
    with pytest.raises(InputError, match="no cost for 'c'"):
        results.plot_cost({"a": 16, "b": 4})
    with pytest.raises(InputError, match="'latency'"):
        results.plot_cost("price")
