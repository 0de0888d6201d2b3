"""Opening a store as the kind of run that it holds."""

import os
from pathlib import Path

from ..errors import StoreError
from ..store.reader import read_contents
from .played import PlayRun
from .replayed import ReplayRun
from .run import Run
from .solved import SolveRun

_KINDS: dict[str, type[Run]] = {kind.workload: kind for kind in (ReplayRun, SolveRun, PlayRun)}


def open_run(store: str | os.PathLike[str]) -> Run:
    """Open a stored run. It needs no endpoint and no source file, and another process may still be writing it."""
    path = Path(store).expanduser().resolve()
    workload = read_contents(path).meta.get("workload")
    if workload is None:
        raise StoreError(f"{path} holds no run yet. Pass the path that was given as store=.")
    if workload not in _KINDS:
        raise StoreError(f"{path} holds a kind of run, {workload!r}, that this Diptych doesn't know. Upgrade Diptych.")
    return _KINDS[workload](path)
