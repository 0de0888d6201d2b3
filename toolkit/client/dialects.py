"""How servers differ in what they want to be sent: one class for each kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ..core import InputError
from .routes import COMPLETIONS, OLLAMA_RAW, Route


@dataclass(frozen=True)
class Dialect:
    """Any OpenAI-compatible server. The fields are part of a condition's fingerprint where they differ from these."""

    reasoning_field: str = "reasoning_content"
    max_tokens_field: str = "max_tokens"
    cache_control: str | None = "cache_salt"

    raw_route: ClassVar[Route] = COMPLETIONS
    """How it continues a text with no chat template."""

    def native_salt(self, value: str) -> dict[str, Any]:
        """Return the request fields that keep a conversation from sharing the prefix cache."""
        return {"cache_salt": value}

    def for_structured_output(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Return the further request fields that a judge's `response_format` needs."""
        return {}


@dataclass(frozen=True)
class VLLM(Dialect):
    reasoning_field: str = "reasoning"


@dataclass(frozen=True)
class SGLang(Dialect):
    pass


@dataclass(frozen=True)
class LlamaCpp(Dialect):
    cache_control: str | None = "cache_prompt"

    def native_salt(self, value: str) -> dict[str, Any]:
        return {"cache_prompt": False}


@dataclass(frozen=True)
class Ollama(Dialect):
    reasoning_field: str = "reasoning"
    cache_control: str | None = None

    raw_route: ClassVar[Route] = OLLAMA_RAW

    def for_structured_output(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        # It holds the format back until the model has thought, and a local model's template makes it wait for ever.
        return {"reasoning_effort": "none"} if facts.get("renders_reasoning") else {}


@dataclass(frozen=True)
class OpenAI(Dialect):
    reasoning_field: str = "strip"
    max_tokens_field: str = "max_completion_tokens"
    cache_control: str | None = None


PRESETS = {"vllm": VLLM(), "sglang": SGLang(), "llama.cpp": LlamaCpp(), "ollama": Ollama(), "openai": OpenAI()}


def dialect(preset: str | None) -> Dialect:
    """Return a preset's dialect, or the default one."""
    if preset is None:
        return Dialect()
    if preset not in PRESETS:
        raise InputError(f"No preset {preset!r}. Pass one of {list(PRESETS)}, or leave preset= out.")
    return PRESETS[preset]
