"""Checks on what was served: is each model the one that its name says?"""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
from scipy.special import bdtr

from ..store.reader import Arm, Snapshot
from .finding import Finding, Result, some, worst
from .replies import texts
from .traffic import traffic_checks

FEW_REPLIES = 4
NEARLY_ALL = 0.9
SAME_LOGPROB = 0.02  # batching moves a log-probability by less than this, and other weights by more


def serving_checks(snapshot: Snapshot) -> Iterator[Finding]:
    """Yield findings on each arm's weights, on arms that were meant to be different models, and on the traffic."""
    arms = list(snapshot.arms.values())
    for position, arm in enumerate(arms):
        if "tensor_types" in (facts := arm.endpoint.get("facts", {})):
            yield Finding("weights", arm.name, *_weights(facts))
        if len(builds := snapshot.replies(arm.name)["system_fingerprint"].dropna().unique()) > 1:
            detail = f"The replies came from {len(builds)} builds or configurations of the server: {some(builds)}."
            yield Finding("server_changed", arm.name, "warning", detail)
        others = {_served(other): other for other in reversed(arms[:position]) if _served(other) != _served(arm)}
        results = [_distinct(snapshot, arm, other) for other in others.values() if other.endpoint and arm.endpoint]
        if results and all(_served(other) != _served(arm) for other in arms[:position]):
            yield Finding("same_model", arm.name, *worst(results))
    yield from traffic_checks(snapshot)


def _served(arm: Arm) -> str:
    return repr((arm.endpoint.get("url"), arm.endpoint.get("model")))


def _weights(facts: dict[str, Any]) -> Result:
    shares = sorted(facts["tensor_types"].items(), key=lambda pair: -pair[1])
    mix = ", ".join(f"{share:.0%} {kind}" for kind, share in shares if share >= 0.005)
    detail = f"The file is {mix}" + (
        f": {facts['bits_per_weight']:.1f} bits a weight." if "bits_per_weight" in facts else "."
    )
    edition = str(facts.get("edition", "")).upper()
    named = re.sub(r"(?<=_K)_[SML]$", "", edition)
    if not re.fullmatch(r"B?F\d+|Q\d_[K01]", named):
        return "unknown", f"{detail} Its name promises no one type."
    if facts["tensor_types"].get(named, 0) < 0.5:
        return "warning", f"{detail} It is called {edition}, but its results say little about {named}."
    return "ok", detail


def _distinct(snapshot: Snapshot, arm: Arm, other: Arm) -> Result:
    renamed = arm.endpoint["model"] != other.endpoint["model"]
    files = [each.settings.get("sha256") for each in (arm, other)]
    if all(files) and files[0] != files[1]:
        return "ok", f"Its weights file is not that of {other.name!r}."
    if all(files):
        return "warning" if renamed else "ok", f"It serves the same weights file as {other.name!r}."
    if renamed and arm.model is not None and arm.model == other.model:
        return "warning", f"It asked for another model than {other.name!r}, but both answer as {arm.model!r}."
    pairs = _differing(snapshot, arm.name, other.name)
    if differing := pairs.sum():
        detail = f"{differing} of {len(pairs)} replies differ from those of {other.name!r}"
        repeats = [each for each in snapshot.arms.values() if each.repeat_of in (arm.name, other.name)]
        if not repeats:
            if pairs.mean() >= NEARLY_ALL:
                return "ok", f"{detail}."
            return "unknown", f"{detail}, as a noisy server's might. Pass noise_floor=True."
        noise = _differing(snapshot, repeats[0].name, repeats[0].repeat_of or "").sum()
        beyond = bdtr(noise, noise + differing, 0.5) < 0.05
        return "ok" if beyond else "unknown", f"{detail}, against {noise} for the repeat {repeats[0].name!r}."
    detail = f"All {len(pairs)} replies are the same as those of {other.name!r}."
    if len(pairs) < FEW_REPLIES:
        return "unknown", f"{detail} That is too few to tell."
    if not renamed:
        return "unknown", f"{detail} That is expected only if the two servers run the same weights."
    return "warning", f"{detail} Both names may lead to one model: logprobs= would show a small difference."


def _differing(snapshot: Snapshot, one: str, other: str) -> pd.Series:
    """Return, for each request that both arms answered, whether the text or its log-probabilities differ."""
    ours, theirs = (rows.assign(text=texts(rows)) for rows in map(snapshot.replies, (one, other)))
    pairs = ours.merge(theirs, on=["case", "turn", "sample"])
    gaps = [
        max((abs(a["logprob"] - b["logprob"]) for a, b in zip(x or [], y or [], strict=False)), default=0)
        for x, y in zip(pairs["logprobs_x"], pairs["logprobs_y"], strict=True)
    ]
    return (pairs["text_x"] != pairs["text_y"]) | (pd.Series(gaps, pairs.index, dtype=float) > SAME_LOGPROB)
