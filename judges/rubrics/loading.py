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
from ...toolkit.files.values import shown
from .rubric import Rubric

MAX_BYTES = 2**20
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Reads `yes`, `no` and dates as text, as YAML 1.2 does, and refuses a key that is given twice."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        word = tag == _TAG + "bool" and value.lower() not in ("true", "false")
        return _TAG + "str" if word or tag == _TAG + "timestamp" else tag

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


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
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} cannot be read as YAML: {str(error)[:200]}. Correct it.") from None
