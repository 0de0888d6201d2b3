"""The local models of this process, for work that must have the same file on another server."""

from typing import Protocol
from weakref import WeakValueDictionary

from .endpoint import Endpoint


class Local(Protocol):
    def _on_llama_cpp(self, edition: str) -> Endpoint: ...


LOCAL_MODELS: WeakValueDictionary[str, Local] = WeakValueDictionary()
"""By the URL of each edition that they serve."""
