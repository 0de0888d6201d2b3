"""Asking models to solve code problems."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..coding.problems import Problem, load_problems
from ..coding.prompts import RAW_MAX_TOKENS, RAW_STOPS, case_of, conversation_of
from ..conversations.requests import History
from ..conversations.salt import TEXT_SALTS
from ..endpoints.condition import OUTPUT_CAPS, Condition, endpoint_of, with_extra
from ..endpoints.routes import raw_route
from ..engine.execution import Work, execute
from ..engine.jobs import Channel, Job
from ..engine.plan import EarlyStop, Plan
from ..errors import InputError
from ..runs.solved import SolveRun

if TYPE_CHECKING:
    from ...analyses import Hypothesis


def solve(
    problems: Sequence[Problem] | Any,
    conditions: Sequence[Condition],
    samples: int = 1,
    store: str | os.PathLike[str] | None = None,
    *,
    noise_floor: bool = False,
    order: str = "interleaved",
    between: Callable[[Condition], object] | None = None,
    margin: float | None = None,
    early_stop: EarlyStop | None = None,
    token_budget: int | None = None,
    hypotheses: Sequence["Hypothesis"] = (),
    probe: bool = False,
    cache_metrics: bool = False,
    cluster: str | None = None,
    progress: bool = True,
) -> SolveRun:
    """Ask for `samples` solutions to each problem under each condition, and return the run. `run.score()` grades them.

    Only what the store lacks is sent, so calling it again resumes. `problems` is what `load_problems` returns, or
    anything that it takes. With `probe`, each raw arm is first sent a prompt of one token, whose count shows any
    template. The other arguments are those of `replay`.
    """
    plan = Plan.of(locals(), probe=False)
    for condition in plan.conditions:
        _refuse_impossible(condition)
    unprobed = {each.name for each in plan.conditions if probe and each.prompting == "raw"}
    work = Work(list(map(case_of, load_problems(problems))), partial(_perform, unprobed), {})
    return execute(SolveRun, work, plan, store)


def _refuse_impossible(condition: Condition) -> None:
    if condition.prompting != "raw":
        return
    where = f"Condition {condition.name!r} has prompting='raw'"
    if condition.salt in TEXT_SALTS:
        raise InputError(f"{where}, so there is no system prompt to salt. Use salt='native', or none.")
    if condition.chat_template_kwargs:
        raise InputError(f"{where}, so no template would read chat_template_kwargs=. Drop one of the two.")
    if "prompt" in (condition.extra or {}):
        raise InputError(f"{where}, so extra= cannot set 'prompt'. Put the text in the problems.")


async def _perform(unprobed: set[str], job: Job, channel: Channel) -> None:
    condition = job.condition
    body = History(conversation_of(job.case, condition.prompting or "chat"), condition, job.sample).request(1)
    if condition.prompting != "raw":
        await channel.ask(1, body)
        return
    route = raw_route(condition.preset or endpoint_of(condition).preset)
    if condition.name in unprobed:
        unprobed.remove(condition.name)
        tiny = await channel.client.send(route, {"model": body["model"], "prompt": "def", "max_tokens": 1})
        channel.writer.note("probes", condition.name, {"raw_prompt": {"tokens": tiny.prompt_tokens}})
    defaults = {"stop": list(RAW_STOPS)} | ({} if body.keys() & OUTPUT_CAPS else {"max_tokens": RAW_MAX_TOKENS})
    body["prompt"] = body.pop("messages")[0]["content"]
    await channel.ask(1, with_extra(condition, defaults | body), route)
