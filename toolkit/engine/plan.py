"""What a run is asked to do, and the order in which it is done."""

import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self

from ...analyses.showing import Shown
from ..arguments import choice, number, whole
from ..cluster.address import cluster_address
from ..endpoints.condition import EPISODE_SETTINGS, Condition, endpoint_of
from ..endpoints.endpoint import Endpoint
from ..errors import InputError
from ..scorers.scorer import AnyScorer, RunScorer
from ..store.cases import Case, rank
from ..store.writer import JobKey
from .jobs import Job

if TYPE_CHECKING:
    from ...analyses import Hypothesis

_NO_TURNS: frozenset[int] = frozenset()


@dataclass(frozen=True)
class EarlyStop(Shown):
    """Stop spending once every arm has a verdict against the first, at looks that are planned beforehand.

    Args:
        scorer: What the verdict is about. With none, the workload's own score: tests passed, or the final reward.
        looks: How many times to look, at equal steps, the end included.
        bounds: The scorer's range, if it is not [0, 1].
    """

    scorer: AnyScorer | None = None
    _: KW_ONLY
    looks: int = 5
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        whole("looks", self.looks, least=2, most=20)
        if not callable(self.scorer) and not isinstance(self.scorer, RunScorer | None):
            raise InputError(f"EarlyStop needs a scorer, such as Contains(), not {self.scorer!r}.")


@dataclass
class Plan:
    """The arguments that all workloads share. `replay` documents them."""

    conditions: Sequence[Condition]
    samples: int = 1
    noise_floor: bool = False
    order: str = "interleaved"
    between: Callable[[Condition], object] | None = None
    margin: float | None = None
    early_stop: EarlyStop | None = None
    token_budget: int | None = None
    hypotheses: Sequence["Hypothesis"] = ()
    probe: bool = False
    cache_metrics: bool = False
    progress: bool = True
    cluster: str | None = None
    episodes: bool = False
    """Whether conditions may have the settings that only `play` heeds."""
    repeats: dict[str, str] = field(default_factory=dict, init=False)
    """The A/A arm's name, and the name of the condition that it repeats."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **others: Any) -> Self:
        """Return the plan among a workload's arguments, which must hold all the shared ones."""
        shared = [each.name for each in fields(cls) if each.init and each.name != "episodes"]
        return cls(**{name: arguments[name] for name in shared} | others)

    def __post_init__(self) -> None:
        given: Any = self.conditions
        conditions = list(given) if isinstance(given, Iterable) else [given]
        if not conditions or not all(isinstance(each, Condition) for each in conditions):
            raise InputError("conditions needs a list of one or more Condition(name, endpoint, ...).")
        for each in [] if self.episodes else conditions:
            if unheeded := [name for name in EPISODE_SETTINGS if getattr(each, name) is not None]:
                raise InputError(f"Condition {each.name!r} has {unheeded[0]}=, which only play() uses. Drop it.")
        if self.noise_floor:
            conditions.insert(1, replace(conditions[0], name=f"{conditions[0].name} again"))
            self.repeats[conditions[1].name] = conditions[0].name
        if twice := [name for name, count in Counter(each.name for each in conditions).items() if count > 1]:
            raise InputError(f"Two conditions are named {twice[0]!r}. Give each a name of its own.")
        self.conditions, self.samples = conditions, whole("samples", self.samples, least=1)
        cluster_address(self.cluster)
        choice("order", self.order, ("interleaved", "sequential"))
        if self.margin is not None:
            self.margin = number("margin", self.margin, least=1e-9)
        if self.token_budget is not None:
            round_float = isinstance(self.token_budget, float) and self.token_budget.is_integer()  # as in 5e6
            self.token_budget = whole("token_budget", int(self.token_budget) if round_float else self.token_budget, 1)
        if self.between is not None and self.order != "sequential":
            raise InputError("between= is called between arms, so it needs order='sequential'.")
        if self.early_stop is not None and (len(conditions) < 2 + self.noise_floor or self.order != "interleaved"):
            raise InputError("early_stop= compares as it goes, so it needs two or more conditions, interleaved.")
        lanes = {(at.urls, at.concurrency) for each in conditions if isinstance(at := each.endpoint, Endpoint)}
        if self.order == "interleaved" and len({urls for urls, _ in lanes}) < len(lanes):
            warnings.warn(
                "Interleaved arms on one server share its queue, so their different concurrency= will not hold. "
                "To study concurrency, pass order='sequential'.",
                stacklevel=5,
            )
        servers = [url for each in conditions if each.policy is None for url in endpoint_of(each).urls]
        if self.cache_metrics and self.order != "sequential" and len(set(servers)) < len(servers):
            raise InputError("A server's counters can't tell arms apart. With cache_metrics=, pass order='sequential'.")

    def record(self) -> dict[str, Any]:
        """Return what the store keeps of the plan."""
        conditions = [condition.to_dict() for condition in self.conditions]
        names = ("samples", "order", "margin", "token_budget")
        return {"conditions": conditions} | {name: getattr(self, name) for name in names}

    def jobs(self, items: Sequence[Sequence[Case]], finished: Mapping[JobKey, set[int]]) -> list[Job]:
        """Return the items' jobs in order. Within an item the arms are shuffled, so that none always goes first."""
        jobs = []
        for case in (case for cases in items for case in cases):
            for sample in range(self.samples):
                keys = [(arm, (arm.name, case.id, sample)) for arm in self.conditions]
                own = [Job(arm, case, sample, finished.get(key, _NO_TURNS)) for arm, key in keys]
                # Seeding is the dearest step of resuming a large run, so it is done only where the order matters.
                if len(own) > 1 and any(len(job.done) < case.turns for job in own):
                    own = random.Random(f"{case.id}/{sample}").sample(own, len(own))
                jobs += own
        return jobs


def shuffled_items(cases: Sequence[Case]) -> list[list[Case]]:
    """Return each item's cases, with the items in their stored random order."""
    items: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        items[case.item].append(case)
    return [items[item] for item in sorted(items, key=rank)]
