"""The pieces of work that a call would do: their sizes, and what the store knows of those that are done."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from ..clarification.policy import baseline
from ..clarification.protocol import BuiltIn
from ..clarification.task import completed
from ..coding import prompts
from ..coding.problems import load_problems
from ..conversations import stored
from ..conversations.conversation import Conversation, Message
from ..conversations.load import load_conversations
from ..conversations.requests import History, is_live, refuse_impossible_history
from ..endpoints.condition import OUTPUT_CAPS, Condition, endpoint_of, fingerprint, request_settings, with_extra
from ..endpoints.reply import Reply
from ..engine.blocking import wait_for
from ..engine.plan import Plan
from ..episodes import scenarios
from ..episodes.episode import Episode, Step, call_text
from ..episodes.players import Chat
from ..episodes.playthrough import DEFAULT_STEPS
from ..errors import StoreError
from ..store.cases import Case
from ..store.database import opened

TEMPLATE_TOKENS = 5  # that a chat template puts around a message
REHEARSED = 12  # scenarios
# Short runs of letters, digits or signs, an indent, or any other character. This follows a tokeniser across prose,
# code and JSON better than a count of characters does.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,2}|\n[ \t]*|[!-/:-@\[-`{-~]{1,2}|\S")


class Paid(NamedTuple):
    """What a finished piece took."""

    requests: int
    prompt: int | None
    completion: int | None


class Piece(NamedTuple):
    """A turn, an episode or a rollout. Sizes are in estimated tokens, and NaN where nothing is known."""

    condition: str
    model: str | None
    """None for a policy."""
    paid: Paid | None
    prompt: float
    cap: float
    """On one request's completion."""
    reference: float = math.nan
    echoes: int = 0
    """How many of the model's own replies the prompt will hold besides."""
    requests: float = 1
    most_requests: float = 1


def prompt_size(body: Mapping[str, Any]) -> int:
    """Estimate a chat request's prompt tokens."""
    tools = _text_size(json.dumps(body["tools"], ensure_ascii=False)) if body.get("tools") else 0
    return tools + sum(TEMPLATE_TOKENS + _size(message) for message in body["messages"]) + TEMPLATE_TOKENS


def cap_of(body: Mapping[str, Any]) -> float:
    """Return a request's limit on completion tokens, or NaN."""
    return next((body[name] for name in OUTPUT_CAPS if isinstance(body.get(name), int) and body[name] > 0), math.nan)


def replay_pieces(plan: Plan, arguments: Mapping[str, Any], store: Path | None) -> Iterator[Piece]:
    """Yield each turn that `replay` would need."""
    conversations = load_conversations(arguments["conversations"])
    paid = _paid(store, "replay", plan, [stored.case_of(each) for each in conversations] if store else [])
    for arm in plan.conditions:
        refuse_impossible_history(arm, conversations)
        for each in conversations:
            history, live = History(each, arm, 0), is_live(each, arm.history)
            for number, turn in enumerate(each.turns, 1):
                body = history.request(number)
                reference = math.nan if each.reference(turn) is None else _size(each.messages[turn.end]) + 1
                sizes = (prompt_size(body), cap_of(body), reference, (number - 1) * live)
                yield from _samples(plan, arm, each.id, number, paid, sizes)
                if live:
                    history.answer(turn, Reply())


def solve_pieces(plan: Plan, arguments: Mapping[str, Any], store: Path | None) -> Iterator[Piece]:
    """Yield each solution that `solve` would ask for."""
    problems = load_problems(arguments["problems"])
    cases = list(map(prompts.case_of, problems))
    paid = _paid(store, "solve", plan, cases)
    for arm in plan.conditions:
        for problem, case in zip(problems, cases, strict=True):
            asked: Conversation = prompts.conversation_of(case, arm.prompting or "chat")
            body = History(asked, arm, 0).request(1)
            size, cap, solution = prompt_size(body), cap_of(body), problem.stub + (problem.solution or "")
            if arm.prompting == "raw":
                size, solution = size - 2 * TEMPLATE_TOKENS, problem.solution or ""
                cap = cap if {*body, *(arm.extra or {})} & set(OUTPUT_CAPS) else prompts.RAW_MAX_TOKENS
            reference = _text_size(solution) if problem.solution else math.nan
            yield from _samples(plan, arm, case.id, 1, paid, (size, cap, reference))


def play_pieces(plan: Plan, arguments: Mapping[str, Any], store: Path | None) -> Iterator[Piece]:
    """Yield each episode that `play` would need. Only the built-in task can be rehearsed without a connection."""
    loaded, built_in = scenarios.load_scenarios(arguments["scenarios"]), arguments["env"] is None
    loaded = scenarios.load_scenarios(map(completed, loaded)) if built_in else loaded
    paid = _paid(store, "play", plan, list(map(scenarios.case_of, loaded)))
    steps = arguments["max_steps"]
    for arm in plan.conditions:
        sizes: tuple[float, ...] = (0, 0, 0, 0, 0, 0)
        if arm.policy is None:
            cap = cap_of(with_extra(arm, request_settings(arm, "", 0)))
            sizes = (math.nan, cap, math.nan, 0, math.nan, steps or math.nan)
            if built_in:
                few = loaded[:: max(1, len(loaded) // REHEARSED)]
                played = [wait_for(partial(_rehearse, each, arm, steps)) for each in few]
                prompt, reference, requests = (sum(each) / len(few) for each in list(zip(*played, strict=True))[:3])
                sizes = (prompt, cap, reference, 0, requests, max(each[3] for each in played))
        for scenario in loaded:
            yield from _samples(plan, arm, scenario.id, 1, paid, sizes)


async def _rehearse(scenario: scenarios.Scenario, arm: Condition, steps: int | None) -> tuple[int, int, int, int]:
    """Return the prompt and completion tokens, requests and step limit of a model that plays like the baseline."""
    episode, prompt, completion = Episode(scenario, 0), 0, 0
    async with BuiltIn().session(scenarios.reset_of(scenario)) as session:
        episode.opening, episode.tools = session.opening.result, await session.tools()
        episode.max_steps = steps or episode.opening.get("max_steps", DEFAULT_STEPS)
        chat = Chat(episode, arm)
        while len(episode.steps) < episode.max_steps and not episode.done:
            call = baseline(episode)
            prompt, completion = prompt + prompt_size(chat.request()), completion + _text_size(call_text(*call))
            seen = await session.call(*call)
            episode.steps.append(Step(*call, result=seen.result, done=seen.done))
            chat.add(Reply(call_text(*call)), episode.steps[-1])
    return prompt, completion, len(episode.steps), episode.max_steps


def _samples(
    plan: Plan, arm: Condition, case: str, turn: int, paid: Mapping[Any, Paid], sizes: Sequence[Any]
) -> Iterator[Piece]:
    model = None if arm.policy is not None else endpoint_of(arm).model
    return (Piece(arm.name, model, paid.get((arm.name, case, sample, turn)), *sizes) for sample in range(plan.samples))


def _paid(store: Path | None, workload: str, plan: Plan, cases: Sequence[Case]) -> dict[Any, Paid]:
    """Return the store's successful turns or episodes. What the run would refuse to build on is refused here too."""
    if store is None or not store.exists() or not store.stat().st_size:
        return {}
    with opened(store) as connection:
        kind = connection.execute("SELECT value FROM meta WHERE key = 'workload'").fetchone()
        settings = dict(connection.execute("SELECT name, settings FROM conditions").fetchall())
        hashes = dict(connection.execute("SELECT id, hash FROM cases").fetchall())
        query = (
            "SELECT condition, case_id, sample, turn, prompt_tokens, completion_tokens FROM replies WHERE status = ?"
        )
        rows = [tuple(row) for row in connection.execute(query, ("ok",))]
    arms, answered = {row[0] for row in rows}, {row[1] for row in rows}
    clashes = ["another kind of work"] if kind and json.loads(kind[0]) != workload else []
    clashes += [
        f"other settings for the condition {arm.name!r}"
        for arm in plan.conditions
        if arm.name in arms and json.loads(settings[arm.name]) != fingerprint(arm)
    ]
    clashes += [f"other data under the id {c.id!r}" for c in cases if c.id in answered and hashes[c.id] != c.hash()]
    if clashes:
        raise StoreError(f"{store} holds {clashes[0]}, so the run would be refused. Use a new name, or a new store.")
    moves = Counter(row[:3] for row in rows if row[3] > 1)  # an episode's own row has the sums of its moves
    return {row[:4]: Paid(moves[row[:3]] if workload == "play" else 1, *row[4:]) for row in rows}


def _size(message: Message) -> int:
    content = message.get("content") or ""
    texts = [content] if isinstance(content, str) else [part.get("text") or "" for part in content]
    texts += [message.get("reasoning_content") or message.get("reasoning") or ""]
    texts += [call["function"][field] for call in message.get("tool_calls") or () for field in ("name", "arguments")]
    return sum(map(_text_size, texts))


@lru_cache(maxsize=4096)  # each turn repeats the messages before it
def _text_size(text: str) -> int:
    return _TOKEN.subn("", text)[1]
