"""Rubrics in YAML files, the shipped ones among them."""

import dataclasses
import difflib
import os
import re
from pathlib import Path
from typing import Any

import yaml

from ...toolkit.errors import InputError
from ...toolkit.files.text import FilePath, decode, read_bytes
from ...toolkit.files.values import MAX_DEPTH, shown
from .rubric import Rubric

MAX_BYTES = 2**20
MAX_VALUES = 20_000
_TAG = "tag:yaml.org,2002:"
_PLAIN = {
    "bool": r"(?i)true|false",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "null": r"|~|null|Null|NULL",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """Reads `yes`, `no`, dates and `1:30` as text, and refuses a key that is given twice or a file that swells."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth, self._values = 0, 0
        self._sizes: dict[int, int] = {}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is not yaml.ScalarNode or not implicit[0]:
            return super().resolve(kind, value, implicit)
        return _TAG + next((name for name, pattern in _PLAIN.items() if re.fullmatch(pattern, value)), "str")

    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias counts as all that it stands for, and one within its own anchor as endless."""
        event, before = self.peek_event(), self._values
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _refusal(f"it is nested more than the limit of {MAX_DEPTH} levels deep", event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._values += self._sizes.get(id(node), MAX_VALUES) if isinstance(event, yaml.AliasEvent) else 1
        if self._values > MAX_VALUES:
            raise _refusal(f"with its aliases written out, it passes the limit of {MAX_VALUES:,} values", event)
        self._sizes.setdefault(id(node), self._values - before)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise _refusal(f"{key.value!r} is given twice", key)
            seen.add(key.value)
        return node

    def construct_scalar(self, node: Any) -> Any:
        """JSON writes a character such as an emoji as two escapes, which are joined here."""
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _refusal(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def load_rubric(source: FilePath) -> Rubric:
    """Return a shipped rubric by name, or the one in a YAML or JSON file, whose keys are `Rubric`'s arguments.

    Shipped: "same_action", "correctness", "instruction_following", "degenerate_output" and "pairwise_preference".
    """
    shipped = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
    if isinstance(source, str) and source in shipped:
        source = shipped[source]
    elif not isinstance(source, str | os.PathLike) or (
        re.fullmatch(r"[\w -]*", str(source)) and not Path(source).is_file()
    ):
        raise InputError(f"No rubric {shown(source)}. Pass a YAML file's path, or one of {list(shipped)}.")
    values = _read(source)
    known = [field.name for field in dataclasses.fields(Rubric)]
    if not isinstance(values, dict):
        raise InputError(f"{source} holds no rubric. Write keys such as 'text:' and 'schema:'.")
    if unknown := [str(key) for key in values if key not in known]:
        nearest = difflib.get_close_matches(unknown[0], known, n=1) or known
        raise InputError(f"{source}: a rubric has no key {shown(unknown[0])}. Use {' or '.join(map(repr, nearest))}.")
    try:
        return Rubric(**{"text": None, "name": Path(source).stem, **values})
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _read(path: FilePath) -> Any:
    if len(data := read_bytes(path)) > MAX_BYTES:
        raise InputError(f"{path} passes the limit of {MAX_BYTES:,} bytes for a rubric. Check that it is one.")
    text = decode(data, str(path))
    try:
        return yaml.load(text.expandtabs(2) if text.lstrip().startswith("{") else text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. Correct the YAML.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three from a misused tag
        raise InputError(f"{path} cannot be read as YAML: {str(error)[:200]}. Correct it.") from None
