"""Typed columns from a table's raw cells, with errors that name the line."""

import math
import re
from typing import Any

import pandas as pd

from ..core import InputError
from .numbers import MISSING, TRUTH, read_numbers
from .values import Place, as_int, fold, shown

_CANONICAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+(e[+-]\d\d)?|e-\d\d)?", re.ASCII)


class Columns:
    """A table from `read_table`, read column by column."""

    def __init__(self, table: pd.DataFrame, source: str) -> None:
        self.table, self.source = table, source
        self.names: list[str] = list(table.columns)

    def find(self, wanted: str) -> str | None:
        """Return the column of that name, or else the one that differs only in letter case or spacing."""
        if wanted in self.names:
            return wanted
        matches = [name for name in self.names if fold(name) == fold(wanted)]
        if len(matches) > 1:
            raise InputError(f"{self.source}: {wanted!r} could be any of the columns {matches}. Rename all but one.")
        return matches[0] if matches else None

    def error(self, name: str, position: int, problem: str) -> InputError:
        place = Place(self.source, str(self.table.index.name), self.table.index[position])
        return place.at(f"column {shown(name)}").error(problem)

    def is_blank(self, name: str) -> bool:
        return all(cell is None or cell == "" for cell in self.table[name])

    def labels(self, name: str, *, required: bool = False) -> pd.Series:
        """Return names and ids as text. `007` and `NA` stay as they are."""
        texts = []
        for position, cell in enumerate(self.table[name]):
            if isinstance(cell, list | dict):
                raise self.error(name, position, f"{shown(cell)} is not a name. Give one value a row.")
            text = "" if cell is None else str(as_int(cell)).strip()
            if required and not text:
                raise self.error(name, position, "the value is missing. Fill it in, or remove the row.")
            texts.append(text or None)
        return pd.Series(texts, dtype=object).infer_objects()

    def numbers(self, *names: str) -> pd.Series:
        """Return the numbers of the columns end to end. They share one decimal mark."""
        rows = len(self.table)
        numbers = read_numbers(
            [cell for name in names for cell in self.table[name]],
            lambda position, problem: self.error(names[position // rows], position % rows, problem),
            point_is_usual=self.table.attrs.get("delimiter") != ";",
        )
        return pd.Series(numbers, dtype=float)

    def integers(self, name: str) -> pd.Series:
        numbers = self.numbers(name)
        for position, number in enumerate(numbers):
            if not math.isnan(number) and not isinstance(as_int(number), int):
                raise self.error(name, position, f"{number:g} is not a whole number. Count in whole numbers.")
        return numbers.astype("Int64" if numbers.hasnans else "int64")

    def flags(self, name: str) -> pd.Series:
        known: dict[str, bool | None] = dict.fromkeys(MISSING) | TRUTH | {"1": True, "1.0": True}
        known |= {"0": False, "0.0": False}
        texts = [str(cell).strip().lower() for cell in self.table[name]]
        for position, text in enumerate(texts):
            if text not in known:
                raise self.error(name, position, f"{shown(text)} is neither true nor false. Write one of the two.")
        flags = pd.Series([known[text] for text in texts], dtype="boolean")
        return flags if flags.hasnans else flags.astype(bool)

    def inferred(self, name: str) -> pd.Series:
        """Return a column of unknown meaning. Text becomes numbers or booleans only where nothing is lost by it."""
        cells: list[Any] = [cell.strip() or None if isinstance(cell, str) else cell for cell in self.table[name]]
        if "delimiter" in self.table.attrs:
            texts = {cell for cell in cells if cell is not None}
            if texts and {text.lower() for text in texts} <= {"true", "false"}:
                return self.flags(name)
            # Versions 3.1 and 3.10 are two values, so they are no numbers.
            if all(map(_CANONICAL.fullmatch, texts)) and len(set(map(float, texts))) == len(texts):
                cells = [cell and (int(cell) if cell.lstrip("-").isdigit() else float(cell)) for cell in cells]
        return pd.Series(cells, dtype=object).infer_objects()
