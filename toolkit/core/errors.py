"""The errors that stop a call. A single failed request is no error: it is a row with a status."""

from collections.abc import Iterable

from ...analyses.errors import InputError

__all__ = ["EndpointError", "InputError", "StoreError", "some"]


class EndpointError(RuntimeError):
    """A server cannot be used: a wrong URL, key or model, or a local server that did not start."""


class StoreError(RuntimeError):
    """A store cannot be opened or written, or holds results that this call would contradict."""


def some(names: Iterable[object], most: int = 3) -> str:
    """Return the first few of some ids, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(map(repr, distinct[:most])) + more
