"""What a reply cost. These need no reference, and give None where the server gave no figure."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ...analyses.showing import Shown
from ..core import InputError, Reply


@dataclass(frozen=True)
class Latency(Shown):
    """Seconds for the whole request, to the first token (`"ttft"`) or per later token (`"tpot"`).

    The last two need a condition with `stream=True`.
    """

    of: Literal["request", "ttft", "tpot"] = "request"

    unit: ClassVar[str] = "s"
    higher_is_better: ClassVar[bool] = False
    load_sensitive: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.of not in ("request", "ttft", "tpot"):
            raise InputError(f"No latency {self.of!r}. Pass 'request', 'ttft' or 'tpot' as of=.")

    @property
    def metric(self) -> str:
        return "latency" if self.of == "request" else self.of

    def __call__(self, reply: Reply, /) -> float | None:
        return {"request": reply.latency, "ttft": reply.ttft, "tpot": reply.tpot}[self.of]


@dataclass(frozen=True)
class OutputLength(Shown):
    """Output tokens as the server counted them, reasoning included. It is a cost: fewer is better."""

    metric: ClassVar[str] = "output_tokens"
    unit: ClassVar[str] = "tokens"
    higher_is_better: ClassVar[bool] = False

    def __call__(self, reply: Reply, /) -> float | None:
        return None if reply.completion_tokens is None else float(reply.completion_tokens)


@dataclass(frozen=True)
class CacheHitShare(Shown):
    """The share of the prompt's tokens that the server read from its cache, from 0 to 1."""

    metric: ClassVar[str] = "cache_hit_share"
    load_sensitive: ClassVar[bool] = True

    def __call__(self, reply: Reply, /) -> float | None:
        cached, prompt = reply.cached_tokens, reply.prompt_tokens
        # Counts that contradict each other are no figure either.
        if cached is None or not prompt or not 0 <= cached <= prompt:
            return None
        return cached / prompt
