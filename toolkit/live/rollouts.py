"""The rollouts that a judging would need."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from ...judges.judging.judge import Judge
from ...judges.judging.strategies import Slot
from ...judges.judging.units import Unit, pair_units, run_units, transcript_units
from ..conversations.load import load_conversations
from ..runs.opening import open_run
from ..store.database import MIGRATIONS, opened
from .pieces import Paid, Piece, cap_of, prompt_size


def units_of(judge: Judge, arguments: Mapping[str, Any], run: Path | None) -> tuple[list[Unit], bool]:
    """Return what `evaluate`, `prefer` or `run.score` would judge, and whether conversations are judged whole."""
    if run is None:
        whole = judge.scope != "turn"
        return list(transcript_units(load_conversations(arguments["source"]), whole)), whole
    pair, whole = _pair(arguments), judge._whole(source := open_run(run))
    units = list(run_units(source, whole, pair))
    return list(pair_units(units, *pair)) if pair else units, whole


def judge_pieces(
    judge: Judge, units: list[Unit], whole: bool, arguments: Mapping[str, Any], store: Path | None
) -> Iterator[Piece]:
    """Yield each rollout. The judge itself says what is missing, working on a copy of the calls that were paid for."""
    strategy, seen = judge._strategy(), set()
    reflections = strategy.subsets * strategy.reflections * (strategy.name == "reflection")
    most = judge.attempts * (1 + len(judge.fallbacks))
    most *= judge.max_turns * judge.max_steps if judge.multi_turn else 1
    with closing(_copy_of_calls(store)) as connection:
        sender = judge._sender(connection, units, whole, _pair(arguments))
        waiting = {unit for unit, _, _ in sender._missing(strategy)}
        for number, (unit, done) in enumerate(zip(units, sender._done, strict=True)):
            if not done and number not in waiting:
                continue
            key, body = next(sender._calls(number, Slot(None, 0), 0))
            if key[-1] in seen:  # arms with the same reply share its rollouts
                continue
            seen.add(key[-1])
            piece = Piece(unit.condition, judge.endpoint.model, None, prompt_size(body), cap_of(body))
            first = piece._replace(most_requests=most)
            second = first._replace(echoes=strategy.subset_size)
            for rollout in done:
                paid = Paid(len(rollout.calls), rollout.prompt_tokens, rollout.completion_tokens)
                yield (first if rollout.subset is None else second)._replace(paid=paid)
            if number in waiting:
                firsts = sum(rollout.subset is None for rollout in done)
                yield from [first] * (strategy.rollouts - firsts) + [second] * (reflections - len(done) + firsts)


def _pair(arguments: Mapping[str, Any]) -> tuple[str, str] | None:
    return (arguments["baseline"], arguments["candidate"]) if "baseline" in arguments else None


def _copy_of_calls(store: Path | None) -> sqlite3.Connection:
    copy = sqlite3.connect("", isolation_level=None)  # a temporary database, which spills to disk if it is large
    copy.executescript("".join(MIGRATIONS))
    if store is not None and store.exists() and store.stat().st_size:
        with opened(store) as connection:
            calls = map(tuple, connection.execute("SELECT * FROM judge_calls"))
            copy.execute("BEGIN")
            copy.executemany("INSERT INTO judge_calls VALUES (?, ?, ?, ?, ?, ?)", calls)
            copy.commit()
    return copy
