"""Applying scorers to replies, and the score table."""

import inspect
import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...analyses.scores.annotations import written_bounds
from ..errors import InputError
from ..store.reader import KEY, replies_in

TRAITS = ("unit", "bounds", "higher_is_better", "load_sensitive", "caveat")
References = Callable[[str, int], Any]  # from a case and turn to what it is scored against, or None
Prompts = Callable[[str, str, int, int], list[dict[str, Any]]]  # from condition, case, turn and sample to messages


def metric_names(scorers: Sequence[Any]) -> list[str]:
    """Return each scorer's name in the score table."""
    for scorer in scorers:
        if isinstance(scorer, type):
            raise InputError(f"{scorer.__name__} is a class. Pass an instance: {scorer.__name__}().")
        if not callable(scorer):
            raise InputError(f"{scorer!r} is no scorer. Pass a function (reply, reference), or one such as Contains().")
    names, seen = [], Counter[str]()
    for scorer in scorers:
        named = scorer.func if isinstance(scorer, partial) else scorer
        name = str(getattr(scorer, "metric", None) or getattr(named, "__name__", type(named).__name__)).strip("<>")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def traits_of(scorer: Any) -> dict[str, Any]:
    """Return what a scorer says about its metric."""
    traits = {name: getattr(scorer, name) for name in TRAITS if getattr(scorer, name, None) is not None}
    return traits | ({"bounds": written_bounds(traits["bounds"])} if "bounds" in traits else {})


def traits_in(scored: pd.DataFrame, taken: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return the metrics in a `RunScorer`'s table, with what its columns say about each."""
    firsts = scored.drop_duplicates("metric").set_index("metric").filter(TRAITS).to_dict("index")
    if clashes := [name for name in firsts if name in taken]:
        raise InputError(f"Two scorers give the metric {clashes[0]!r}. Give one of them another name.")
    return {str(name): {str(k): v for k, v in row.items() if pd.notna(v)} for name, row in firsts.items()}


def apply_scorer(scorer: Any, metric: str, rows: pd.DataFrame, references: References) -> pd.DataFrame:
    """Return `KEY, metric, score, status` for each successful reply among the rows."""
    rows = rows[rows["status"] == "ok"]
    needs_reference = wants_reference(scorer)
    results: list[tuple[float, str]] = []
    errors: list[Exception] = []
    for case, turn, reply in zip(rows["case"].tolist(), rows["turn"].tolist(), replies_in(rows), strict=True):
        arguments = (reply, references(case, turn)) if needs_reference else (reply,)
        try:
            score = None if arguments[-1] is None else scorer(*arguments)
            results.append((math.nan, "unscorable") if score is None else (_finite(score), "ok"))
        except Exception as error:
            error.add_note(f"The scorer {metric} was given turn {turn} of {case!r}.")
            errors = errors or [error]
            results.append((math.nan, "scorer_error"))
    scored = pd.DataFrame(results, columns=["score", "status"], index=rows.index).astype({"score": float})
    if errors:
        if not (scored["status"] == "ok").any():
            raise errors[0]
        count = (scored["status"] == "scorer_error").sum()
        message = f"{count} replies have no {metric} score. {errors[0].__notes__[-1]} It raised {errors[0]!r}."
        warnings.warn(message, stacklevel=4)
    return rows[KEY].assign(metric=metric).join(scored)


def score_table(rows: pd.DataFrame, scored: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return a row for every planned turn and metric. A failed request keeps its status and has no score."""
    planned = rows[["condition", "item", "case", "turn", "sample", "status"]].rename(columns={"status": "request"})
    table = pd.DataFrame({"metric": list(metrics)}).merge(planned, how="cross")
    table = table.merge(scored.astype(table[[*KEY, "metric"]].dtypes), how="left", on=[*KEY, "metric"])
    status = table["status"].astype(object).fillna("unscored").where(table["request"] == "ok", table["request"])
    table = table.assign(status=status.astype(str), score=table["score"].astype(float))
    return table[["condition", "item", "case", "turn", "sample", "metric", "score", "status"]]


def wants_reference(scorer: Any) -> bool:
    try:
        inspect.signature(scorer).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature
        pass
    return True


def _finite(score: object) -> float:
    if not isinstance(score, Real | np.bool_) or not math.isfinite(score):
        raise InputError(f"A scorer must return a finite number, or None for an unscorable turn, not {score!r:.80}.")
    return float(score)
