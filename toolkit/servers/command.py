"""A server's command and environment: reading them, and showing them without their secrets."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..client.redaction import HIDDEN
from ..core import InputError

PORT = "{port}"
# Servers read these from the shell too, so they are part of what was run, unless they only say where or how loudly.
SERVER_VARIABLE = re.compile(r"(VLLM|SGLANG|SGL|LLAMA_ARG|GGML|OLLAMA)_\w+")
HARMLESS_VARIABLE = re.compile(r"_(HOST|IP|PORT|LOG|LOGGING|DEBUG|DIR|ROOT|MODELS|USAGE)(_|$)")
_SECRET_VARIABLE = re.compile(r"(^|_)((API)?KEYS?|TOKEN|SECRETS?|PASS(WORD)?|CREDENTIALS?|AUTH)(_|$)", re.IGNORECASE)
_SECRET_FLAG = re.compile(r"-hft|--([\w-]*[-_])?(api[-_]?keys?|(hf|auth|access)[-_]token|secret|password)|--token")
_SECRET_TEXT = re.compile(r"(?<![\w/.-])(?:sk-(?=[\w-]*\d)[\w-]{20,}|hf_[A-Za-z0-9]{30,})|(?<=://)[^/\s@]+(?=@)")
_OPERATOR = re.compile(r"\|\|?|&&?|;|\d?>>?(&\d|[\w./-]+)?|<")


def words_of(name: str, command: Any) -> tuple[str, ...]:
    """Return a list's entries as text, or split a string as a shell would."""
    if isinstance(command, str):
        try:
            words = shlex.split(re.sub(r"\\\r?\n", " ", command))
        except ValueError as error:
            raise InputError(f"{name} cannot be split into words ({error}). Pass a list of them.") from None
        if operator := next(filter(_OPERATOR.fullmatch, words), None):
            raise InputError(f"{name} runs with no shell, so {operator!r} would be an argument. Leave it out.")
        return tuple(os.path.expanduser(word) if word.startswith("~/") else word for word in words)  # noqa: PTH111
    if not isinstance(command, list | tuple):
        raise InputError(f"{name} needs a list of words or a string, not a {type(command).__name__}.")
    return tuple(_text(name, word) for word in command)


def variables_of(name: str, env: Any) -> dict[str, str]:
    """Return environment variables with their values as text."""
    if not isinstance(env, Mapping) or not all(isinstance(key, str) and re.fullmatch(r"[^=\0]+", key) for key in env):
        raise InputError(f"{name} needs a dict from variables' names to their values.")
    return {key: _text(f"{key} in {name}", value) for key, value in env.items()}


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike) or "\0" in str(value):
        raise InputError(f"{name} takes text, numbers and paths, not {value!r:.40}.")
    return str(value)


def secrets_in(words: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Return what looks secret in a command, in its variables and in those that it inherits, longest first."""
    found, flag = set(), ""
    for word in words:
        name, _, value = word.partition("=")
        flag = name if word.startswith("-") else flag
        if _SECRET_FLAG.fullmatch(flag):
            found.add(value if word.startswith("-") else word)
            flag = "" if not word.startswith("-") and "key" not in flag else flag  # vLLM takes several keys
        elif name.isidentifier() and _is_secret(name, value):  # as in `docker run -e NAME=value`
            found.add(value)
    found |= {value for name, value in env.items() if _is_secret(name, value)}
    found |= {value for name, value in os.environ.items() if _is_secret(name, value) and len(value) >= 8}
    found |= {each for text in (*words, *env.values()) for each in _SECRET_TEXT.findall(text)}
    return sorted(found - {""}, key=lambda each: (-len(each), each))


def _is_secret(name: str, value: str) -> bool:
    """A switch or a count is a setting, whatever its name, as in `PER_TOKEN_QUANT=1`."""
    return bool(_SECRET_VARIABLE.search(name)) and not re.fullmatch(r"\d{1,5}|true|false", value, re.IGNORECASE)


def hidden(text: str, secrets: Iterable[str]) -> str:
    """Return a text without the secrets. A short one counts only as a word of its own."""
    for secret in secrets:
        if len(secret) >= 8:
            text = text.replace(secret, HIDDEN)
        elif secret in text:
            text = re.sub(rf"(?<![\w.-]){re.escape(secret)}(?![\w.-])", HIDDEN, text)
    return text
