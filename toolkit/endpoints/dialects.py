"""How servers differ in what they want to be sent."""

from dataclasses import dataclass

from ..errors import InputError


@dataclass(frozen=True)
class Dialect:
    """The request fields that a kind of server reads."""

    reasoning_field: str = "reasoning_content"
    max_tokens_field: str = "max_tokens"
    cache_control: str | None = "cache_salt"


PRESETS = {
    "vllm": Dialect(reasoning_field="reasoning"),
    "sglang": Dialect(),
    "llama.cpp": Dialect(cache_control="cache_prompt"),
    "ollama": Dialect(reasoning_field="reasoning", cache_control=None),
    "openai": Dialect(reasoning_field="strip", max_tokens_field="max_completion_tokens", cache_control=None),
}


def dialect(preset: str | None) -> Dialect:
    """Return a preset's dialect, or the default one."""
    if preset is None:
        return Dialect()
    if preset not in PRESETS:
        raise InputError(f"No preset {preset!r}. Pass one of {list(PRESETS)}, or leave preset= out.")
    return PRESETS[preset]
