"""Making the rollouts that a judging lacks, in rounds, with every call saved as it arrives."""

import asyncio
import hashlib
import json
import sqlite3
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

from ...toolkit.endpoints.client import Client
from ...toolkit.endpoints.condition import Condition, endpoint_of, fingerprint, request_settings, with_extra
from ...toolkit.endpoints.reply import Reply
from ...toolkit.engine.blocking import wait_for
from ...toolkit.engine.pool import Task, run_tasks
from ...toolkit.engine.progress import Progress
from ...toolkit.errors import EndpointError
from ...toolkit.store.judging import CallKey, read_call, save_call, save_rollouts
from .rollouts import Asking, Request, Rollout
from .strategies import Slot, Strategy
from .transcripts import Transcript
from .units import Unit

Calls = Generator[tuple[CallKey, dict[str, Any]], Reply, Rollout]
_ANSWERED = ("ok", "judge_unparsed", "judge_cut_off", "judge_out_of_turns", "judge_no_probabilities")


class Sender:
    """One judging. `models` are the judge and then its fall-backs."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        name: str,
        units: Sequence[Unit],
        render: Callable[[Unit], Transcript],
        asking: Asking,
        models: Sequence[Condition],
        seed: int,
    ) -> None:
        self._connection, self._name, self._units = connection, name, units
        self._asking, self._models, self._seed = asking, models, seed
        self._identities = list(map(_identity, models))
        self._transcript = lru_cache(maxsize=256)(lambda unit: render(units[unit]))
        self._done: list[list[Rollout]] = [[] for _ in units]
        self._sent: set[tuple[int, int | None, int, int]] = set()
        self._arms = list(dict.fromkeys(unit.condition for unit in units))
        self._in_flight: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def finish(self, strategy: Strategy, shown: bool, cluster: str | None) -> None:
        """Send what the store lacks. A round is all that can be asked for before more answers are in."""
        if missing := self._missing(strategy):
            with Progress(dict.fromkeys(self._arms, 0), shown) as progress:
                while missing:
                    for unit, _, _ in missing:
                        progress.expect(self._units[unit].condition, 1)
                    tasks: list[Task] = [
                        (endpoint_of(self._models[model]), partial(self._send, unit, slot, model, progress))
                        for unit, slot, model in missing
                    ]
                    wait_for(partial(run_tasks, tasks, cluster), progress.draw)
                    missing = self._missing(strategy)

    def _missing(self, strategy: Strategy) -> list[tuple[int, Slot, int]]:
        """Take what the store has, and return each rollout that is due, with the model to ask."""
        missing, recalled = [], []
        for unit, each in enumerate(self._units):
            waiting = each.status != "ok"
            while not waiting and (slots := strategy.wanted(self._asking.rubric, self._done[unit], self._stem(unit))):
                for slot in slots:
                    if isinstance(outcome := self._settle(unit, slot), Rollout):
                        self._done[unit].append(outcome)
                        recalled.append((unit, vars(outcome)))
                    else:
                        missing.append((unit, slot, outcome))
                        waiting = True
        save_rollouts(self._connection, self._name, recalled)
        return missing

    def _settle(self, unit: int, slot: Slot) -> Rollout | int:
        """Return a slot's rollout if the store has it, and else which model to ask."""
        tried: list[Rollout | None] = []
        for model in range(len(self._models)):
            tried.append(rollout := self._recall(unit, slot, model))
            if rollout and rollout.status == "ok":
                break
        else:
            for model, rollout in enumerate(tried):
                # A request that failed is sent again by the next judging. A useless answer was paid for, and stands.
                if not (rollout and (rollout.status in _ANSWERED or (unit, *slot[:2], model) in self._sent)):
                    return model
        made = [rollout for rollout in tried if rollout]
        calls = [call for rollout in made for call in rollout.calls]
        return replace(made[-1], calls=calls, attempts=sum(each.attempts for each in made), **_tokens(made))

    def _recall(self, unit: int, slot: Slot, model: int) -> Rollout | None:
        calls = self._calls(unit, slot, model)
        try:
            key, _ = next(calls)
            while reply := self._stored(key):
                key, _ = calls.send(reply)
        except StopIteration as finished:
            return finished.value
        return None

    def _stored(self, key: CallKey) -> Reply | None:
        """Return what came of a request. Arms with the same reply make the same request, and share its answer."""
        own = read_call(self._connection, key)
        if not (own and own.status == "ok"):
            for arm in self._arms:
                if arm != key[0] and (twin := read_call(self._connection, (arm, *key[1:]))) and twin.status == "ok":
                    save_call(self._connection, key, twin)
                    return twin
        return own

    async def _send(self, unit: int, slot: Slot, model: int, progress: Progress, client: Client) -> None:
        calls, sent = self._calls(unit, slot, model), 0
        try:
            key, body = next(calls)
            while True:
                async with self._in_flight.setdefault(key[-1], asyncio.Lock()):
                    reply = self._stored(key)
                    if reply is None or reply.status != "ok":
                        progress.expect(key[0], bool(sent))  # one request was counted for the rollout beforehand
                        reply, sent = await self._ask(client, key, body), sent + 1
                        progress.count(key[0], reply)
                key, body = calls.send(reply)
        except StopIteration:
            progress.expect(self._units[unit].condition, -(not sent))
            self._sent.add((unit, *slot[:2], model))
        if isinstance(rollout := self._settle(unit, slot), Rollout):
            self._done[unit].append(rollout)
            save_rollouts(self._connection, self._name, [(unit, vars(rollout))])

    async def _ask(self, client: Client, key: CallKey, body: dict[str, Any]) -> Reply:
        reply = await client.chat(body, key[1])
        if self._asking.logprobs and reply.content and not any(each["top_logprobs"] for each in reply.logprobs or []):
            save_call(self._connection, key, replace(reply, status="bad_response", error="No log-probabilities."))
            raise EndpointError(f"{reply.url} returns no log-probabilities. Turn them on, or use strategy='majority'.")
        save_call(self._connection, key, reply)
        return reply

    def _calls(self, unit: int, slot: Slot, model: int) -> Calls:
        """Conduct a rollout's dialogue, giving each request a seed and a key of its own."""
        each, condition = self._units[unit], self._models[model]
        dialogue = self._asking.dialogue(self._transcript(unit), slot.answers)
        replies: dict[str, Reply] = {}
        try:
            request = next(dialogue)
            while True:
                name = f"{self._stem(unit)}/{slot.subset}/{slot.rollout}/{len(replies)}"
                body = _body(condition, name, request)
                digest = hashlib.sha256(json.dumps([self._identities[model], name, body]).encode()).hexdigest()[:32]
                replies[digest] = yield (each.condition, each.case, each.sample, each.turn, digest), body
                request = dialogue.send(replies[digest])
        except StopIteration as finished:
            answered = list(replies.values())
            origin = {"model": answered[-1].model or endpoint_of(condition).model, "fallback": model > 0}
            place = {"subset": slot.subset, "rollout": slot.rollout, "calls": list(replies)}
            return replace(finished.value, **origin, **place, **_tokens(answered))

    def _stem(self, unit: int) -> str:
        """Names what is judged but not its arm, so that the arms' rollouts have the same seeds."""
        each = self._units[unit]
        return f"{self._seed}/{each.case}/{each.turn}/{each.sample}/{each.first == each.condition}"


def _body(model: Condition, name: str, request: Request) -> dict[str, Any]:
    body, endpoint = request_settings(model, name, 0) | request, endpoint_of(model)
    if "response_format" in body and endpoint.preset == "ollama" and endpoint.facts.get("renders_reasoning"):
        # Ollama holds the format back until the model has thought, and a local model's template makes it wait for ever.
        body["reasoning_effort"] = "none"
    return with_extra(model, body)


def _identity(model: Condition) -> list[Any]:
    """Return what tells one judge model from another: the hash of its weights if known, and else its address."""
    settings = fingerprint(model)
    return [sorted(settings.items()), None if "sha256" in settings else sorted(endpoint_of(model).urls)]


def _tokens(parts: Sequence[Reply | Rollout]) -> dict[str, Any]:
    counts = {name: [getattr(part, name) for part in parts] for name in ("prompt_tokens", "completion_tokens")}
    return {name: None if set(each) == {None} else sum(filter(None, each)) for name, each in counts.items()}
