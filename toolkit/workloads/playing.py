"""Playing episodes in an environment."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..arguments import number, whole
from ..clarification.protocol import BuiltIn
from ..clarification.task import completed
from ..endpoints.condition import Condition
from ..endpoints.policies import keeping_identity
from ..engine.execution import Work, execute
from ..engine.jobs import Channel, Job
from ..engine.plan import EarlyStop, Plan
from ..episodes.playthrough import Rules, play_episode
from ..episodes.remote import Remote
from ..episodes.sameness import refuse_other_rules
from ..episodes.scenarios import Scenario, case_of, load_scenarios
from ..errors import InputError
from ..runs.played import PlayRun

if TYPE_CHECKING:
    from ...analyses import Hypothesis


def play(
    scenarios: Sequence[Scenario] | Any,
    conditions: Sequence[Condition],
    env: str | None = None,
    samples: int = 1,
    store: str | os.PathLike[str] | None = None,
    *,
    max_steps: int | None = None,
    timeout: float = 600.0,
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
) -> PlayRun:
    """Play each scenario under each condition, and return the run. `run.score()` gives the final rewards.

    Calling it again resumes. An unfinished episode starts again from its seed, and no request is sent twice as long
    as the environment answers as it did. The arguments not listed here are those of `replay`.

    Args:
        scenarios: What `load_scenarios` returns, or anything that it takes.
        conditions: The players: each names an endpoint or a policy.
        env: The URL of an OpenEnv server. With none, the built-in clarification task runs in this process.
        max_steps: The most turns that a player gets, unparsed ones included. By default the environment's own
            `max_steps`, or else 30.
        timeout: Seconds that an episode may take, not counting waits for a connection, a rate limit or a retry.
    """
    plan = Plan.of(locals(), episodes=True)
    for condition in plan.conditions:
        if condition.history == "recorded" or condition.prompting == "raw":
            raise InputError(f"An episode is a live chat. Drop history= and prompting= from {condition.name!r}.")
    timeout = number("timeout", timeout, least=0.001)
    max_steps = None if max_steps is None else whole("max_steps", max_steps, least=1)
    rules = Rules(BuiltIn() if env is None else Remote(env, timeout), max_steps, timeout)
    loaded = load_scenarios(scenarios)
    by_id = {each.id: each for each in (loaded if env is not None else load_scenarios(map(completed, loaded)))}
    settings = {"env": rules.environment.address, "max_steps": max_steps, "timeout": timeout}
    cases = list(map(case_of, by_id.values()))
    work = Work(cases, partial(_perform, rules, by_id), settings, partial(refuse_other_rules, rules))
    policies = [each for arm in plan.conditions for each in (arm.policy, arm.fallback) if each is not None]
    with keeping_identity(policies):
        return execute(PlayRun, work, plan, store)


async def _perform(rules: Rules, scenarios: dict[str, Scenario], job: Job, channel: Channel) -> None:
    await play_episode(rules, scenarios[job.case.id], channel)
