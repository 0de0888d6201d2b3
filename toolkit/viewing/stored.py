"""What a store holds about its replies, read for display. Nothing here sends, runs or saves anything."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from ..coding.extraction import STRATEGIES
from ..coding.grading import Grade
from ..coding.sandbox import Execution
from ..coding.scorer import UnitTests, harness_hash, last_used, limits_of, submissions_of
from ..conversations.conversation import Message, Reference
from ..endpoints.reply import Reply
from ..episodes.episode import Episode, answer_text, as_text
from ..episodes.playthrough import move_text
from ..errors import InputError
from ..files.values import shown
from ..runs.opening import open_run
from ..runs.played import PlayRun, transcript_of
from ..runs.run import Run
from ..store.artifacts import read_artifacts
from ..store.database import opened
from ..store.reader import KEY, read_snapshot, replies_in, stored_reply
from ..store.results import read_scores
from .votes import Judging, read_votes

Place = tuple[str, str, int, int]  # condition, case, turn, sample


class Stored:
    """A store as it was when it was read. `Run.scores` is avoided, since it records a look at the results."""

    def __init__(self, run: Run | str | os.PathLike[str], directions: Mapping[Any, bool] | None = None) -> None:
        if not isinstance(run, Run | str | os.PathLike):
            raise InputError(f"This needs a run or the path of its store, not {shown(run)}. Scores hold no replies.")
        self.run = run if isinstance(run, Run) else open_run(run)
        self.snapshot = read_snapshot(self.run.path)
        if not self.snapshot.arms:
            raise InputError(f"{self.run.path} holds no replies yet. Open it again once the run has begun.")
        self.scores, self.traits = read_scores(self.run.path)
        self.directions = directions or {}
        """Whether higher is better, for the metrics on which the user overrules the scorer."""
        self.traces = self.run._traces() if isinstance(self.run, PlayRun) else {}
        self.changes: dict[frozenset[str], list[float]] = {}
        """How much the wording differs between two arms, kept for when the metric changes or the arms swap."""

    @cached_property
    def judgings(self) -> list[Judging]:
        return read_votes(self.run.path)

    @cached_property
    def texts(self) -> list[str]:
        """For each of the snapshot's rows, all that the model wrote, or all that happened in an episode."""
        rows = self.snapshot.rows
        if self.run.workload == "play":
            keys = zip(*(rows[name].tolist() for name in ("condition", "case", "sample")), strict=True)
            return [_played(self.traces.get(key)) for key in keys]
        parts = zip(*(rows[name].tolist() for name in ("reasoning", "content", "tool_calls")), strict=True)
        return [_written(*each) for each in parts]

    def question(self, case: str, turn: int) -> str:
        """Return what a turn was asked, as recorded."""
        content = self.snapshot.cases[case].content
        if self.run.workload == "replay":
            return message_text(content["messages"][content["turns"][turn - 1] - 1])
        return content.get("chat", "")

    def trace(self, place: Place) -> Episode | None:
        return self.traces.get((place[0], place[1], place[3]))

    def moves(self, place: Place) -> list[Reply]:
        """Return the replies behind an episode's steps, which hold their reasoning and log-probabilities."""
        query = "SELECT * FROM replies WHERE (condition, case_id, sample) = (?, ?, ?) AND turn > 1 ORDER BY turn"
        with opened(self.run.path) as connection:
            return [stored_reply(row) for row in connection.execute(query, (place[0], place[1], place[3]))]

    def case(self, name: str) -> "StoredCase":
        return StoredCase(self, name)

    def grade(self, row: pd.DataFrame, metric: str | None) -> tuple[Grade, bool]:
        """Return one reply's program, and whether the store says how it ended. It is never run from here."""
        named = {UnitTests(extraction=each).metric: each for each in STRATEGIES}
        tests = replace(self._tests, extraction=named[metric]) if metric in named else self._tests
        case = row["case"].iloc[0]
        alone = replace(self.snapshot, rows=row, cases={case: self.snapshot.cases[case]})
        (submission,) = submissions_of(alone, tests).values()
        execution = self._executions.get(submission.draft.program)
        known = execution is not None or not submission.draft.program
        return submission.graded(execution) if known else submission.draft, known

    @cached_property
    def _tests(self) -> UnitTests:
        return last_used(self.run.path)

    @cached_property
    def _executions(self) -> dict[str, Execution]:
        """Those of another machine's harness count too, unless this one's are there."""
        harness = harness_hash(limits_of(self._tests))
        found = [each for name in STRATEGIES for each in read_artifacts(self.run.path, f"execution/{name}").values()]
        found.sort(key=lambda each: each["harness"] == harness)
        return {each["program"]: Execution(*each["execution"]) for each in found}

    @cached_property
    def _rows_by_case(self) -> dict[Any, Any]:
        return self.snapshot.rows.groupby("case", sort=False).indices


class StoredCase:
    """One case's replies by row, and its prompts and references, worked out without touching the other cases."""

    def __init__(self, stored: Stored, name: str) -> None:
        snapshot, self.stored, self.name = stored.snapshot, stored, name
        alone = replace(
            snapshot, cases={name: snapshot.cases[name]}, rows=snapshot.rows.take(stored._rows_by_case[name])
        )
        self.replies = dict(zip(alone.rows.index, replies_in(alone.rows), strict=True))
        self.places: dict[int, Place] = dict(
            zip(alone.rows.index, alone.rows[KEY].itertuples(False, None), strict=True)
        )
        self._references = stored.run._references(alone)
        self._prompts = None if stored.run.workload == "play" else stored.run._prompts(alone)

    def reference(self, turn: int) -> Reference | None:
        return self._references(self.name, turn)

    def prompt(self, place: Place) -> list[Message]:
        """Return the messages before a reply, as a judge is given them."""
        if self._prompts:
            return self._prompts(*place)
        episode = self.stored.trace(place)
        return transcript_of(episode) if episode else []

    def history(self, place: Place) -> list[Message]:
        """Return what the arm was given, without any salt. For an episode, that is its opening."""
        if self.stored.run.workload == "solve":
            mode = self.stored.snapshot.arms[place[0]].settings.get("prompting", "chat")
            text = self.stored.snapshot.cases[self.name].content[mode]
            return [{"role": "user" if mode == "chat" else "raw", "content": text}]
        if self._prompts:
            return self._prompts(*place)
        episode = self.stored.trace(place)
        return [{"role": "start", "content": as_text(episode.opening)}] if episode and episode.opening else []


def calls_text(calls: Sequence[dict[str, Any]]) -> str:
    """Return tool calls, one a line. Their ids are random, so they are left out."""
    functions = [call.get("function") or {} for call in calls]
    return "\n".join(f"{each.get('name')}({_as_text(each.get('arguments') or '')})" for each in functions)


def message_text(message: Message) -> str:
    """Return a message's text and calls. A picture or a sound is only named."""
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "\n".join(part.get("text") or f"[{part.get('type')}]" for part in content)
    return "\n".join(filter(None, [content, calls_text(message.get("tool_calls") or [])]))


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _written(thought: str | None, content: str | None, calls: Sequence[dict[str, Any]]) -> str:
    """The parts are named, or the same words as reasoning and as content would pass for the same reply."""
    parts = (thought and f"[reasoning] {thought}\n[reply]", content, calls and f"[calls] {calls_text(calls)}")
    return "\n".join(part for part in parts if part and isinstance(part, str))


def _played(episode: Episode | None) -> str:
    return "\n".join(f"{move_text(step)}\n→ {answer_text(step)}" for step in episode.steps) if episode else ""
