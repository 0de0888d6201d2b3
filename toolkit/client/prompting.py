"""The settings by which a condition changes the prompt: `system`, `examples`, `tools` and `transform`."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from ..core import InputError, Message

PROMPT_SETTINGS = ("system", "examples", "tools", "transform")
Transform = Callable[[list[Message]], list[Message]]


def example_messages(examples: Any) -> list[Message] | None:
    """Return examples as messages, given (question, answer) pairs, messages or conversations."""
    if isinstance(examples, str | os.PathLike) or hasattr(examples, "columns"):
        raise InputError("examples= needs a list. For a file or a DataFrame, pass load_conversations(...) of it.")
    messages: list[Any] = []
    for each in _listed("examples", examples):
        if hasattr(each, "turns"):
            messages += [message for message in each.messages if message["role"] != "system"]
            continue
        if isinstance(each, Mapping) and each.keys() == {"question", "answer"}:
            each = each["question"], each["answer"]
        if isinstance(each, list | tuple) and len(each) == 2 and all(isinstance(part, str | Real) for part in each):
            messages += [{"role": "user", "content": str(each[0])}, {"role": "assistant", "content": str(each[1])}]
        elif isinstance(each, Mapping) and each.get("role") in ("user", "assistant", "tool"):
            messages.append(dict(each))
        else:
            raise InputError(f"examples= needs (question, answer) pairs, or messages of theirs, not {each!r:.80}.")
    if messages and messages[-1]["role"] != "assistant":
        raise InputError("examples= ends on a question. Give each example its answer.")
    return _copy("examples=", messages) or None


def tool_schemas(tools: Any) -> list[dict[str, Any]]:
    """Return tools as OpenAI's API has them. A bare function schema is wrapped."""
    schemas = []
    for each in _copy("tools=", _listed("tools", tools)):
        function = each.get("function", each) if isinstance(each, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise InputError(f"tools= needs function schemas, each with a 'name', not {each!r:.80}.")
        schemas.append({"type": "function", "function": {key: part for key, part in function.items() if key != "type"}})
    return schemas


def prompted(messages: Sequence[Message], system: str | None, examples: Sequence[Message] | None) -> list[Message]:
    """Return messages with `system` in place of their system prompt, and the examples after it. "" leaves none."""
    start = next((at for at, each in enumerate(messages) if each["role"] not in ("system", "developer")), len(messages))
    own = [{"role": "system", "content": system}] if system else []
    return [*(messages[:start] if system is None else own), *(examples or ()), *messages[start:]]


def transformed(messages: list[Message], transform: Transform, condition: str) -> list[Message]:
    """Return what a transform makes of a copy of the messages, so that it may change them in place."""
    owner = f"The transform of {condition!r}"
    result = transform(_copy(owner, messages))
    if not (isinstance(result, list | tuple) and result and all(isinstance(m, dict) and "role" in m for m in result)):
        raise InputError(f"{owner} must return a list of messages, each with a 'role', not {result!r:.80}.")
    return _copy(owner, result)


def _listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{name}= needs a list, not {value!r:.80}.")
    return list(value)


def _copy(owner: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{owner} must hold only JSON values: {error}.") from None
