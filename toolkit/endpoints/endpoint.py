"""Where a model is served."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server and a model on it."""

    url: str | Sequence[str]
    model: str
    _: KW_ONLY
    api_key_env: str | None = None
    concurrency: int = 8
    timeout: float = 600.0
    retries: int = 3
    preset: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    facts: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
