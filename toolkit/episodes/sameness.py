"""Refusing to add to a store whose episodes were played in another environment."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from ..engine.blocking import wait_for
from ..errors import StoreError
from ..files.values import shown
from ..store.moves import best_scored
from ..store.reader import read_contents
from ..store.writer import Writer
from .episode import Episode
from .playthrough import Rules
from .scenarios import reset_of
from .session import Fault

WITNESSES = 2  # stored episodes that are played again
CONFIRMATIONS = 2  # further replays that must agree before a difference counts as a change
_VOLATILE = re.compile(r"(^|_)(id|uuid|time|timestamp|at|elapsed|duration|latency|seconds|ms)$", re.IGNORECASE)


def refuse_other_rules(rules: Rules, writer: Writer, unfinished: bool) -> None:
    """Raise if the step limit has changed, or if the environment no longer answers stored calls as it did."""
    if not writer.connection.execute("SELECT 1 FROM replies WHERE status = 'ok'").fetchone():
        writer.connection.execute("DELETE FROM meta WHERE key = 'max_steps'")
    refusal = "was played with max_steps={old}, which the scores depend on. Pass that again, or use a new store."
    writer.fix("max_steps", rules.max_steps, refusal.replace("{old}", "{old} (null is the default)"))
    launches = read_contents(writer.path).launches
    if unfinished or (launches and launches[-1].get("env") != rules.environment.address):
        for trace in best_scored(writer, WITNESSES):
            if change := wait_for(partial(_change, rules, stored := Episode.from_dict(trace))):
                raise StoreError(
                    f"{writer.path} was played in another environment: in {stored.scenario.id}, {change}. "
                    "Pass the same env=, or use a new store."
                )


def steady(value: Any) -> Any:
    """Return a value without the ids and times that differ on every play."""
    if isinstance(value, dict):
        return {key: steady(each) for key, each in value.items() if not _VOLATILE.search(key)}
    return [steady(each) for each in value] if isinstance(value, list) else value


async def _change(rules: Rules, stored: Episode) -> str | None:
    """Say what has changed. An environment that doesn't even agree with itself can only be held to its tools."""
    old, new = _course(stored), await _replayed(rules, stored)
    if new is None or new == old:
        return None
    for _ in range(CONFIRMATIONS):
        if (again := await _replayed(rules, stored)) is None:
            return None
        if again != new:
            new = old | {"the list of tools": again["the list of tools"]} if _same_tools(again, new) else old
            break
    part = next((part for part in old if old[part] != new.get(part)), None)
    return part and f"{part} {_difference(old[part], new.get(part))}"


def _same_tools(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return one["the list of tools"] == other["the list of tools"]


async def _replayed(rules: Rules, stored: Episode) -> dict[str, Any] | None:
    try:
        async with rules.environment.session(reset_of(stored.scenario)) as session:
            with anyio.move_on_after(rules.timeout):
                opening, tools = session.opening, await session.tools()
                fresh = replace(stored, opening=opening.result, environment=opening.metadata, tools=tools, steps=[])
                for step in stored.steps if tools == stored.tools else []:
                    if step.tool and not fresh.done:
                        seen = await session.call(step.tool, step.arguments)
                        fresh.steps.append(replace(step, result=seen.result, reward=seen.reward, done=seen.done))
                return _course(fresh)
    except Fault:  # the episodes will meet it too, and report it
        pass
    return None


def _course(episode: Episode) -> dict[str, Any]:
    course = {
        "the list of tools": {tool["name"]: tool for tool in episode.tools},
        "the start": steady(episode.opening),
        "the metadata": steady(episode.environment),
    }
    for number, step in enumerate((step for step in episode.steps if step.tool), 1):
        course[f"the answer to call {number}"] = {
            "reward": step.reward,
            "done": step.done,
            "result": steady(step.result),
        }
    return course


def _difference(old: Any, new: Any) -> str:
    while isinstance(old, dict) and isinstance(new, dict):
        key = next(key for key in old | new if (key in old, old.get(key)) != (key in new, new.get(key)))
        if not isinstance(old.get(key), dict) or not isinstance(new.get(key), dict):
            return f"had {shown(key)} as {shown(old.get(key))}, and now has {shown(new.get(key))}"
        old, new = old[key], new[key]
    return f"was {shown(old)}, and is now {shown(new)}"
