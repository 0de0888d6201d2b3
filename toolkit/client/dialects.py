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
    hosted: ClassVar[bool] = False
    """Whether it is a service, which has no pages about its build."""
    host: ClassVar[str | None] = None
    """How the name of that service's host ends."""
    renamed: ClassVar[Mapping[str, str | None]] = {}
    """Request fields that it knows by another name, or refuses."""
    most_logprobs: ClassVar[int] = 20
    ignored: ClassVar[tuple[str, ...]] = ()
    """Request fields that it accepts and drops."""

    def adapted(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return a request with the fields that the server takes."""
        return {own: value for name, value in body.items() if (own := self.renamed.get(name, name))}

    def in_history(self, message: dict[str, Any]) -> None:
        """Add to a message what the server demands of its history."""

    def enforced(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return a judge's request so that its `response_format` is enforced. It is no part of the request's hash."""
        return body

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
    ignored = ("chat_template_kwargs", "top_k", "min_p", "tool_choice")

    def for_structured_output(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        # It holds the format back until the model has thought, and a local model's template makes it wait for ever.
        return {"reasoning_effort": "none"} if facts.get("renders_reasoning") else {}


@dataclass(frozen=True)
class Hosted(Dialect):
    reasoning_field: str = "strip"
    cache_control: str | None = None

    hosted = True


@dataclass(frozen=True)
class OpenAI(Hosted):
    max_tokens_field: str = "max_completion_tokens"

    host = "api.openai.com"

    def enforced(self, body: dict[str, Any]) -> dict[str, Any]:
        described = body.get("response_format", {}).get("json_schema")
        if not described or not _is_flat(schema := described["schema"]):
            return body
        fields = {name: {"type": "string"} | each for name, each in schema["properties"].items()}
        strict = described | {"strict": True, "schema": schema | {"properties": fields, "additionalProperties": False}}
        return body | {"response_format": body["response_format"] | {"json_schema": strict}}


class Azure(OpenAI):
    host = ".azure.com"


class Anthropic(Hosted):
    host, ignored = "api.anthropic.com", ("response_format", "logprobs", "presence_penalty", "frequency_penalty")


class Gemini(Hosted):
    host, renamed = "generativelanguage.googleapis.com", {"seed": None}

    def in_history(self, message: dict[str, Any]) -> None:
        # Google's stand-in for a call that Gemini did not make, and so did not sign.
        unsigned = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [unsigned | calls[0], *calls[1:]]


class Mistral(Hosted):
    host, renamed = "api.mistral.ai", {"seed": "random_seed", "stream_options": None}


class Cerebras(Hosted):
    host = "api.cerebras.ai"


@dataclass(frozen=True)
class DeepSeek(Hosted):
    reasoning_field: str = "reasoning_content"

    host = "api.deepseek.com"

    def in_history(self, message: dict[str, Any]) -> None:
        if message.get("tool_calls"):
            message.setdefault("reasoning_content", "")


@dataclass(frozen=True)
class Fireworks(Hosted):
    reasoning_field: str = "reasoning_content"

    host, most_logprobs = "api.fireworks.ai", 5


@dataclass(frozen=True)
class OpenRouter(Hosted):
    reasoning_field: str = "reasoning"

    host = "openrouter.ai"


PRESETS = {"vllm": VLLM(), "sglang": SGLang(), "llama.cpp": LlamaCpp(), "ollama": Ollama()} | {
    kind.__name__.lower(): kind()
    for kind in (OpenAI, Azure, Anthropic, Gemini, Mistral, Cerebras, DeepSeek, Fireworks, OpenRouter)
}


def _is_flat(schema: dict[str, Any]) -> bool:
    """OpenAI's strict mode refuses optional fields and many keywords. These it is sure to take."""
    fields = schema["properties"]
    plain = all(
        isinstance(each, dict)
        and (each.get("type") in ("string", "number", "integer", "boolean") or _lists_words(each))
        and each.keys() <= {"type", "enum", "description", "title", "minimum", "maximum"}
        for each in fields.values()
    )
    keywords = {"type", "properties", "required", "additionalProperties", "description", "title"}
    return plain and schema.keys() <= keywords and set(schema.get("required", ())) == set(fields)


def _lists_words(field: dict[str, Any]) -> bool:
    return "type" not in field and all(isinstance(each, str) for each in field.get("enum", [None]))


def dialect(preset: str | None) -> Dialect:
    """Return a preset's dialect, or the default one."""
    if preset is None:
        return Dialect()
    if preset not in PRESETS:
        raise InputError(f"No preset {preset!r}. Pass one of {list(PRESETS)}, or leave preset= out.")
    return PRESETS[preset]
