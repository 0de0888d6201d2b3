"""What a call would send and cost, worked out without sending anything."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...judges.judging.judge import Judge
from ..arguments import number
from ..engine.plan import Plan
from ..errors import InputError
from ..runs.run import Run
from ..store.reader import UNFINISHED
from ..viewing.text import brief, line
from ..workloads.playing import play
from ..workloads.replaying import replay
from ..workloads.solving import solve
from .calls import Call, bind
from .estimates import ABOUT, AT_LEAST, AT_MOST, EXACT, UNKNOWN, Amount, added, estimate
from .pieces import Piece, play_pieces, replay_pieces, solve_pieces
from .rollouts import judge_pieces, units_of
from .status import NAME_CHARACTERS, html_table

Price = tuple[float, float]
_WORKLOADS = {
    replay: (replay_pieces, "replies as long as the recorded ones"),
    solve: (solve_pieces, "replies as long as the reference solutions"),
    play: (play_pieces, "that each reply is a bare call"),
}
_PILOT = "For better figures, run a few items into the same store first. They are not sent again."


@dataclass(frozen=True, repr=False, eq=False)
class Forecast:
    """What is still to be sent.

    Attributes:
        table: A row per condition: `stored` (requests that are taken off), `requests`, `prompt_tokens`,
            `completion_tokens`, `completion_limit` (what `max_tokens` allows) and, with prices, `cost`. NaN is unknown.
        total: The same, summed.
        basis: For each of those figures, with the total's last: "exact", "about", "perhaps" (a guess), "at most",
            "up to about", "at least about" or "unknown".
        notes: Where the figures come from, and what they leave out.
    """

    table: pd.DataFrame
    total: pd.Series
    basis: pd.DataFrame
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        heads, rows = self._cells(brief)
        return "\n".join([pd.DataFrame(rows, columns=heads).to_string(index=False), *self.notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{line(note, 1000)}</li>" for note in self.notes)
        return f'<div>{html_table(*self._cells(line))}<ul style="opacity:.75">{notes}</ul></div>'

    def _cells(self, name: Callable[[str, int], str]) -> tuple[list[str], list[list[str]]]:
        figures = [*self.table.to_numpy(), self.total.to_numpy()]
        rows = [
            [name(label, NAME_CHARACTERS), *map(_figure, self.table.columns, values, bases)]
            for label, values, bases in zip(self.basis.index, figures, self.basis.to_numpy(), strict=True)
        ]
        return ["condition", *(column.replace("_", " ") for column in self.table.columns)], rows


def forecast(
    call: Callable[..., Any], /, *args: Any, prices: Price | Mapping[str, Price] | None = None, **kwargs: Any
) -> Forecast:
    """Estimate what a call would still send, given the arguments of `start`. It sends nothing and writes nothing.

    Args:
        call: `replay`, `solve`, `play`, `run.score` with judges, `judge.evaluate` or `judge.prefer`.
        prices: Of a million prompt and a million completion tokens, such as (0.15, 0.6), in any currency. A dict
            gives them by condition or by model.
    """
    wanted = bind("forecast", call, args, kwargs)
    if wanted.function in _WORKLOADS:
        pieces, reference = _WORKLOADS[wanted.function]
        plan = Plan.of(wanted.arguments, episodes=wanted.function is play)
        jobs, notes = [list(pieces(plan, wanted.arguments, wanted.store))], _plan_notes(plan)
        fixed, may_end = wanted.function is not play, bool(plan.early_stop or plan.token_budget)
        repeats = plan.repeats
    else:
        jobs, notes = _judgings(wanted)
        reference, fixed, may_end, repeats = "", False, False, {}
    parts: dict[str, list[dict[str, Amount]]] = defaultdict(list)
    for job in jobs:
        arms: dict[str, list[Piece]] = defaultdict(list)
        for piece in job:
            arms[piece.condition].append(piece)
        for name, own in arms.items():
            model = own[0].model
            row = estimate(own, [each for each in job if each.model == model and each.paid], reference, fixed)
            if may_end and row["requests"].basis == EXACT and row["requests"].value:
                row["requests"] = row["requests"]._replace(basis=AT_MOST)
            if prices is not None:
                row["cost"] = _cost(row, _price(prices, [name, repeats.get(name), model]) if model else (0, 0))
            stored = sum(each.paid.requests for each in own if each.paid and model)
            parts[name].append({"stored": Amount(stored, EXACT), **row})
    return _assembled(parts, notes, priced=prices is not None)


def _judgings(call: Call) -> tuple[list[list[Piece]], list[str]]:
    if isinstance(call.owner, Run) and call.name == "score":
        judges = [each for each in call.arguments["scorers"] if isinstance(each, Judge)]
    elif isinstance(call.owner, Judge) and call.name in ("evaluate", "prefer"):
        judges = [call.owner]
    else:
        raise InputError(
            f"There is no forecast for {call.name}(). Pass replay, solve, play, run.score, judge.evaluate or "
            "judge.prefer, and then its arguments."
        )
    jobs, notes = [], []
    for judge in judges:
        units, whole = units_of(judge, call.arguments, call.reads)
        jobs.append(list(judge_pieces(judge, units, whole, call.arguments, call.store)))
        notes.append("A rollout is one request, or more if its answer is unreadable or the judge works in steps.")
        notes.append("Replies that are the same in two conditions are judged once, and counted under the first.")
        notes += ["stop_early= may save up to half of the rollouts."] * judge.stop_early
        if waiting := sum(unit.status in UNFINISHED for unit in units):
            notes.append(f"The run is unfinished: {waiting:,} more will need judging, and are not counted.")
    return jobs, notes if judges else ["Only a judge sends requests. Rules and tests run on this machine."]


def _plan_notes(plan: Plan) -> list[str]:
    notes = {
        "early_stop= may end the run sooner. The figures are for all of it.": plan.early_stop,
        "token_budget= may end the run sooner. The figures are for all of it.": plan.token_budget,
        "The few tiny requests of probe= are not counted.": plan.probe,
    }
    return [note for note, applies in notes.items() if applies]


def _price(prices: Any, names: Sequence[str | None]) -> Price:
    if isinstance(prices, Mapping):
        if not (found := [prices[name] for name in names if name in prices]):
            raise InputError(f"prices= has neither the condition {names[0]!r} nor its model {names[-1]!r}. Add one.")
        prices = found[0]
    if not isinstance(prices, tuple | list) or len(prices) != 2:
        raise InputError(
            f"prices= needs the price of a million prompt and of a million completion tokens, such as (0.15, 0.6), "
            f"not {prices!r:.80}."
        )
    return number("prices", prices[0], least=0), number("prices", prices[1], least=0)


def _cost(row: Mapping[str, Amount], price: Price) -> Amount:
    prompt, completion = (
        Amount(row[name].value * rate / 1e6, row[name].basis) if rate else Amount(0, EXACT)
        for name, rate in zip(("prompt_tokens", "completion_tokens"), price, strict=True)
    )
    if completion.basis == UNKNOWN and prompt.basis in (ABOUT, AT_LEAST):
        return Amount(prompt.value, AT_LEAST)
    return added([prompt, completion])


def _assembled(parts: Mapping[str, Sequence[Mapping[str, Amount]]], notes: list[str], priced: bool) -> Forecast:
    columns = ["stored", "requests", "prompt_tokens", "completion_tokens", "completion_limit", *["cost"] * priced]
    rows = [[added(part[column] for part in each) for column in columns] for each in parts.values()]
    rows.append([added(row[at] for row in rows) for at in range(len(columns))])
    index = pd.Index([*parts, "total"], name="condition")
    values = pd.DataFrame([[each.value for each in row] for row in rows], index, columns, dtype=float)
    values = values.round(dict.fromkeys(columns[:5], 0))
    basis = pd.DataFrame([[each.basis for each in row] for row in rows], index, columns)
    sources: dict[str, list[str]] = defaultdict(list)
    for name, each in parts.items():
        for source in dict.fromkeys(amount.source for part in each for amount in part.values() if amount.source):
            sources[source].append(f'"{brief(name, NAME_CHARACTERS)}"')
    told = [text if len(arms) == len(parts) else f"On {', '.join(arms)}: {text}" for text, arms in sources.items()]
    notes = [*told, *dict.fromkeys(notes)]
    if sources:
        notes.append("Retries are not counted" + ", nor any discount for cached tokens" * priced + ".")
        notes += [_PILOT] * (not values["stored"].any())
    return Forecast(values.iloc[:-1], values.iloc[-1], basis, tuple(notes))


def _figure(column: str, value: float, basis: str) -> str:
    if math.isnan(value):
        return UNKNOWN
    if basis not in (EXACT, AT_MOST):
        value = float(f"{value:.2g}")  # more digits would claim too much
    text = f"{value:,.0f}" if column != "cost" or value >= 10 else f"{value:.2g}" if value < 0.1 else f"{value:.2f}"
    return text if basis == EXACT or column == "completion_limit" else f"{basis} {text}"
