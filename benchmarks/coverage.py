"""Measure how often the intervals and verdicts are wrong, and print the tables of docs/coverage.md.

    python benchmarks/coverage.py [--runs 2000]

Studies are simulated as one difference per item and given to the code that `compare` calls. The exit status is 1 if
a target is missed by more than simulation error.
"""

import argparse
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats

from diptych import analyses
from diptych.analyses.inference.bootstrap import bootstrap_interval
from diptych.analyses.inference.finding import Finding, Method
from diptych.analyses.inference.intervals import guarded_interval
from diptych.analyses.inference.looks import Design

Items = tuple[np.ndarray, np.ndarray]  # each item's mean difference, and its number of turns
Regime = Callable[[np.random.Generator, int], Items]
ALPHA = 0.05
GRADED, BINARY = Method(reach=1), Method(reach=1, binary=True)


def lengths(rng: np.random.Generator, items: int) -> np.ndarray:
    return np.maximum(1, np.rint(rng.lognormal(math.log(8), 1, items))).astype(int)


def flips(rng: np.random.Generator, items: int, worse: float, better: float = 0) -> Items:
    return rng.choice([-1.0, 1.0, 0.0], items, p=[worse, better, 1 - worse - better]), np.ones(items)


def conversations(rng: np.random.Generator, items: int, effect: float = -0.05, long_suffer: bool = False) -> Items:
    """A fifth of the turns flip either way at random, on top of an effect that varies between conversations."""
    turns = lengths(rng, items)
    own = effect + np.clip(rng.normal(0, 0.15, items), -0.45, 0.45)
    own -= 0.06 * np.clip(np.log(turns / 8), -3, 3) if long_suffer else 0
    up, down = 0.1 + np.maximum(own, 0), 0.1 + np.maximum(-own, 0)
    counts = rng.multinomial(turns, np.stack([up, down, 1 - up - down], axis=1))
    return (counts[:, 0] - counts[:, 1]) / turns, turns


def sparse(rng: np.random.Generator, items: int) -> Items:
    """One conversation in ten loses half its turns, and the rest replay identically."""
    turns = lengths(rng, items)
    return -rng.binomial(turns, 0.5 * (rng.random(items) < 0.1)) / turns, turns


def collapse(rng: np.random.Generator, items: int, longest: bool = False) -> Items:
    """Three conversations in a hundred, at random or the longest, lose everything."""
    turns = lengths(rng, items)
    return -1.0 * (turns > 52 if longest else rng.random(items) < 0.03), turns


def uneven(rng: np.random.Generator, items: int) -> Items:
    """Identical arms that pass 90% of the time, with one sample in one arm and ten in the other."""
    return rng.binomial(10, 0.9, items) / 10 - rng.binomial(1, 0.9, items), np.ones(items)


def lopsided(rng: np.random.Generator, items: int) -> Items:
    """Nine items in ten gain 0.1 and the tenth loses 0.9: a change that leaves the mean where it was."""
    return np.where(rng.random(items) < 0.1, -0.9, 0.1), np.ones(items)


# Name, items, method, true effect, and the regime.
REGIMES: list[tuple[str, int, Method, float, Regime]] = [
    ("164 binary items, 1% get worse", 164, BINARY, -0.01, partial(flips, worse=0.01)),
    ("20 binary items, 5% get worse", 20, BINARY, -0.05, partial(flips, worse=0.05)),
    ("20 conversations", 20, GRADED, -0.05, conversations),
    ("100 conversations", 100, GRADED, -0.05, conversations),
    ("20 conversations, sparse", 20, GRADED, -0.05, sparse),
    ("100 conversations, sparse", 100, GRADED, -0.05, sparse),
    ("100 conversations, 3% collapse", 100, GRADED, -0.03, collapse),
]


def studies(regime: Regime, items: int, runs: int) -> Iterator[Items]:
    rng = np.random.default_rng(0)
    return (regime(rng, items) for _ in range(runs))


def no_change(regime: Regime) -> Regime:
    """Return the regime with the same noise and no effect, by swapping each item's arms at random."""

    def draw(rng: np.random.Generator, items: int) -> Items:
        differences, turns = regime(rng, items)
        return differences * rng.choice([-1, 1], items), turns

    return draw


def stop(method: Method, differences: np.ndarray, looks: tuple[int, ...], margin: float | None) -> tuple[Finding, int]:
    """Return the finding at the first look with a verdict, or at the last, and the items used."""
    for seen in looks:
        finding = replace(method, design=Design(looks, seen)).find(differences[:seen], np.ones(seen))
        if finding.verdict(ALPHA, margin) != "inconclusive" or seen == looks[-1]:
            return finding, seen
    raise AssertionError("no looks")


def rates(intervals: Iterable[tuple[float, float]], truth: float) -> tuple[float, float]:
    """Return the coverage, and the false equivalence with the margin at the size of the true effect."""
    low, high = np.array(list(intervals)).T
    slack = 1e-12  # a bootstrap's end often equals the truth but for rounding
    covered = (low - slack <= truth) & (truth <= high + slack)
    return float(covered.mean()), float(np.mean((low - slack > -abs(truth)) & (high + slack < abs(truth))))


def percentile(differences: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    weights = np.ones(len(differences)) if weights is None else weights
    return bootstrap_interval(differences, weights, ALPHA, "percentile", resamples=1_000, seed=0)


def regime_row(items: int, method: Method, truth: float, regime: Regime, runs: int) -> np.ndarray:
    """Return coverage, false alarms and false equivalence (rows) for the bootstrap, one look and five (columns)."""
    changed = [differences for differences, _ in studies(regime, items, runs)]
    same = [differences for differences, _ in studies(no_change(regime), items, runs)]
    covered, equated = rates(map(percentile, changed), truth)
    columns = [(covered, 1 - rates(map(percentile, same), 0)[0], equated)]
    for looks in ((items,), analyses.plan_looks(items)):
        findings = [stop(method, differences, looks, abs(truth))[0] for differences in changed]
        covered, equated = rates(((finding.low, finding.high) for finding in findings), truth)
        alarms = np.mean([stop(method, differences, looks, None)[0].p_value <= ALPHA for differences in same])
        columns.append((covered, alarms, equated))
    return np.array(columns).T


def collapse_worst_case(method: Method, losses: tuple[float, ...]) -> np.ndarray:
    """Return the same table over a grid of collapses, exactly: all that matters is how many items are hit."""
    found = []
    for items, loss in itertools.product((8, 12, 20, 35, 60, 100, 164, 300, 1_000), losses):
        hits = np.arange(items + 1)
        resampled = np.nan_to_num(-loss * stats.binom.ppf([[0.975], [0.025]], items, hits / items) / items)
        designs = [{items: np.vstack([resampled, np.ones(items + 1)])}]
        for looks in ((items,), analyses.plan_looks(items)):
            designs.append({seen: _by_hits(loss, replace(method, design=Design(looks, seen))) for seen in looks})
        found += [[_exact(design, share, loss) for design in designs] for share in np.geomspace(0.002, 0.5, 300)]
    coverage, equivalence = np.array(found).transpose(2, 0, 1)
    return np.array([coverage.min(axis=0), np.full(3, np.nan), equivalence.max(axis=0)])


def _by_hits(loss: float, method: Method) -> np.ndarray:
    order = np.arange(method.design.reached)
    findings = [method.find(-loss * (order < hits), np.ones(order.size)) for hits in range(order.size + 1)]
    return np.array([(finding.low, finding.high, finding.p_value) for finding in findings]).T


def _exact(looks: dict[int, np.ndarray], share: float, loss: float) -> tuple[float, float]:
    going, before, truth = np.ones(1), 0, -share * loss
    covered = equated = 0.0
    for seen, (low, high, p_value) in looks.items():
        going = np.convolve(going, stats.binom.pmf(np.arange(seen - before + 1), seen - before, share))
        inside = (truth < low) & (high < -truth)
        ends = inside | (p_value <= ALPHA) | (seen == max(looks))
        covered += going[ends & (low <= truth) & (truth <= high)].sum()
        equated += going[inside].sum()
        going, before = going * ~ends, seen
    return covered, equated


def show(head: list[str], rows: Iterable[list[str]]) -> None:
    for cells in (head, ["---"] + ["---:"] * (len(head) - 1), *rows):
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def percents(values: Iterable[float]) -> str:
    return " / ".join("–" if math.isnan(value) else f"{100 * value:.1f}" for value in values)


def error_rates(runs: int) -> bool:
    tables = {name: regime_row(*rest, runs) for name, *rest in REGIMES}
    exact = tables["Collapse, worst case (exact)"] = collapse_worst_case(GRADED, losses=(0.25, 0.5, 1))
    tables["Binary collapse, worst case (exact)"] = collapse_worst_case(BINARY, losses=(1,))
    print("Each cell: plain bootstrap / guarded / guarded with early stopping, in percent.\n")
    head = ["Regime", "Coverage", "False alarms", "False equivalence"]
    show(head, ([name, *map(percents, table)] for name, table in tables.items()))
    slack = 2 * math.sqrt(0.05 * 0.95 / runs)
    coverage, alarms, equivalence = np.array(list(tables.values()))[:, :, 1:].transpose(1, 0, 2)
    simulated = [coverage.min() >= 0.93 - slack, np.nanmax(alarms) <= 0.06 + slack, equivalence.max() <= 0.05 + slack]
    return all([*simulated, exact[0, 1:].min() >= 0.93, exact[2, 1:].max() <= 0.05])


def savings(runs: int) -> bool:
    """Plan for an effect of 0.05, allow 6% more items for the looks, and see how many are used."""
    spread = float(conversations(np.random.default_rng(0), 200_000)[0].std())
    plans = {
        "Binary, 25% discordant": (BINARY, analyses.power_analysis(discordance=0.25), _discordant),
        "Conversations": (GRADED, analyses.power_analysis(spread=spread), conversations),
    }
    rows, met = [], True
    for name, (method, plan, regime) in plans.items():
        fixed = plan.items_to_detect(0.05)
        looks = analyses.plan_looks(math.ceil(1.06 * fixed))
        rows.append([name, f"{fixed:,}"])
        for effect in (-0.05, -0.1):
            drawn = studies(partial(regime, effect=effect), looks[-1], runs)
            stops = [stop(method, differences, looks, None) for differences, _ in drawn]
            used = float(np.mean([seen for _, seen in stops])) / fixed
            rows[-1] += [percents([np.mean([finding.p_value <= ALPHA for finding, _ in stops])]), f"{used:.2f}"]
            met &= effect > -0.1 or used <= 0.5
    show(["Design", "Fixed items", "Detected at 0.05", "Items used", "Detected at 0.10", "Items used"], rows)
    return met


def _discordant(rng: np.random.Generator, items: int, effect: float) -> Items:
    return flips(rng, items, worse=(0.25 - effect) / 2, better=(0.25 + effect) / 2)


def turn_weighting(runs: int) -> None:
    regimes: dict[str, Regime] = {
        "Conversations": conversations,
        "Long ones suffer more": partial(conversations, long_suffer=True),
        "Sparse": sparse,
        "3% collapse": collapse,
        "The longest 3% collapse": partial(collapse, longest=True),
    }
    rows = []
    for name, regime in regimes.items():
        differences, turns = regime(np.random.default_rng(1), 1_000_000)
        truth = float(np.average(differences, weights=turns))
        rows.append([name])
        for items in (20, 100, 300):
            drawn = [(differences, turns.astype(float)) for differences, turns in studies(regime, items, runs)]
            guarded = (guarded_interval(*study, (-1, 1), ALPHA) for study in drawn)
            plain = (percentile(*study) for study in drawn[: runs // 4])
            rows[-1].append(percents([rates(plain, truth)[0], rates(guarded, truth)[0]]))
    print("Coverage with weight='turn': plain bootstrap / guarded, in percent.\n")
    show(["Regime", "20 items", "100 items", "300 items"], rows)


def skewed_noise(runs: int) -> None:
    cases = [
        ("1 sample against 10, sign-flip test (not used)", GRADED, uneven),
        ("1 sample against 10, guarded t test", replace(GRADED, uneven=True), uneven),
        ("Many small gains cancel a few large losses", GRADED, lopsided),
    ]
    rows = [[name] for name, _, _ in cases]
    for (row, (_, method, regime)), items in itertools.product(zip(rows, cases, strict=True), (20, 100)):
        row.append(percents([np.mean([method.find(*s).p_value <= ALPHA for s in studies(regime, items, runs)])]))
    print("Changes detected when the true mean difference is 0, in percent.\n")
    show(["Differences", "20 items", "100 items"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description="Simulate the error rates of the intervals and verdicts.")
    parser.add_argument("--runs", type=int, default=2_000, help="simulated studies a cell")
    runs = parser.parse_args().runs
    met = [error_rates(runs), savings(runs)]
    turn_weighting(runs)
    skewed_noise(runs)
    print("All targets are met." if all(met) else "A target is missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
