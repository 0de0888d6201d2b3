"""Records from a file, a DataFrame or a list."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from ..core import InputError
from .tables import frame_records, read_rows
from .values import Place, plain, shown


def source_values(source: Any, what: str) -> Iterator[tuple[Place, Any]]:
    """Yield each record with its place. `what` names the records in an error."""
    if isinstance(source, str | os.PathLike):
        return read_rows(source)
    if isinstance(source, pd.DataFrame):
        return frame_records(source, "The DataFrame")
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"Cannot load {what} from {shown(source)}. Pass a file's path, a DataFrame or a list.")
    places = ((Place("The list", "record", number), value) for number, value in enumerate(source, 1))
    return ((place, plain(value, place)) for place, value in places)
