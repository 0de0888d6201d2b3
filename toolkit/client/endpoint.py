"""Where a model is served."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field

from ...analyses.showing import Shown
from ..core import Count, EndpointError, InputError, Name, validate
from .dialects import dialect

if TYPE_CHECKING:
    import pandas as pd

_RATES = ("requests_per_minute", "tokens_per_minute")


@dataclass(frozen=True)
class Endpoint(Shown):
    """An OpenAI-compatible server and a model on it.

    Args:
        url: The base URL, such as `http://localhost:8000/v1`, or a list of replicas. A conversation stays on one.
        model: The name that the server knows the model by.
        api_key_env: The *name* of the environment variable that holds the key. With none, no key is sent.
        concurrency: The most conversations in flight at once.
        timeout: Seconds that one attempt may take, from connecting to the last token.
        retries: Further attempts after a transient failure.
        requests_per_minute: A limit on attempts. All arms and judges with these URLs and this key share it.
        tokens_per_minute: A limit on prompt and output tokens together, shared in the same way.
        preset: The kind of server: "vllm", "sglang", "llama.cpp", "ollama" or "openai".
        headers: Extra HTTP headers. Their values are never stored or shown.
        facts: What is known of the model and server, such as `context_length`. They are stored and checked.
    """

    url: str | Sequence[str]
    model: Name
    _: KW_ONLY
    api_key_env: str | None = None
    concurrency: Count = 8
    timeout: Annotated[float, Field(ge=0.001)] = 600.0
    retries: Annotated[int, Field(ge=0)] = 3
    requests_per_minute: Annotated[float, Field(ge=1)] | None = None
    tokens_per_minute: Annotated[float, Field(ge=1)] | None = None
    preset: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    facts: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.url, str | list | tuple) or not self.url:
            raise InputError("url= needs a base URL such as 'http://localhost:8000/v1', or a list of them.")
        validate(self)
        # The value is not shown: it is most likely the key itself.
        if self.api_key_env is not None and not _is_variable_name(str(self.api_key_env)):
            raise InputError("api_key_env= takes the name of an environment variable, such as 'OPENAI_API_KEY'.")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w.!#$%&'*+^`|~-]+", str(name), re.ASCII) or not _fits_a_header(value):
                raise InputError(f"The header {name!r} cannot be sent. Use printable ASCII text on one line.")
        dialect(self.preset)
        url = _base_url(self.url) if isinstance(self.url, str) else tuple(map(_base_url, self.url))
        for name, value in (("url", url), ("headers", dict(self.headers)), ("facts", dict(self.facts))):
            object.__setattr__(self, name, value)

    @property
    def urls(self) -> tuple[str, ...]:
        """The base URL of each replica."""
        return (self.url,) if isinstance(self.url, str) else tuple(self.url)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON-safe values. The key and the headers are left out."""
        names = ("model", "api_key_env", "concurrency", "timeout", "retries", *_RATES, "preset", "facts")
        url = self.url if isinstance(self.url, str) else list(self.url)
        return {"url": url} | {name: value for name in names if (value := getattr(self, name)) not in (None, {})}

    def probe(self) -> "pd.DataFrame":
        """Find what the server supports, in about ten tiny requests.

        Returns a row per `feature`, with `supported` ("yes", "no" or "unknown") and the evidence in `detail`.
        """
        from .probe import probe

        return probe(self)


def api_key(endpoint: Endpoint) -> str | None:
    """Return the endpoint's key from the environment, or None if it needs none."""
    if (name := endpoint.api_key_env) is None:
        return None
    key = os.environ.get(name, "").strip()
    if not key:
        raise EndpointError(f"The environment variable {name} is not set. Put the key in it, or drop api_key_env=.")
    if not _fits_a_header(key):
        raise EndpointError(f"The environment variable {name} holds a line break or non-ASCII text. Set it again.")
    return key


def _is_variable_name(name: str) -> bool:
    """Some keys are valid names too, and a name is stored. So a long one must be set, or have the usual look."""
    usual = len(name) < 16 or (name.isupper() and "_" in name)
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name)) and (usual or name in os.environ)


def _fits_a_header(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable()


def _base_url(url: str) -> str:
    url = str(url).strip()
    if "@" in url or "?" in url or "#" in url:
        raise InputError("A URL is stored, so it cannot hold a password or query. Use api_key_env= or headers=.")
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in url:
        raise InputError(f"{url!r} is no base URL. Write it like 'http://localhost:8000/v1'.")
    return url.rstrip("/").removesuffix("/chat/completions")
