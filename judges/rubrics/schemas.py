"""Checking a rubric's JSON schema, and finding the fields that can be voted on."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry

from ...toolkit.core import InputError
from ...toolkit.files.values import MAX_DEPTH, shown

MAX_CHARACTERS = 100_000
MAX_PARTS = 20_000
Schema = dict[str, Any]


@dataclass(frozen=True)
class Field:
    """A top-level property. Its kind is "choice" (booleans too), "number", "text" or "other"."""

    name: str
    kind: str
    required: bool
    choices: tuple[Any, ...] = ()
    bounds: tuple[float, float] = (-math.inf, math.inf)
    cited: bool = False

    @property
    def voted(self) -> bool:
        return self.kind in ("choice", "number")


def spelled(value: Any) -> str:
    """Return a value as it stands in JSON, less any quotes."""
    return value if isinstance(value, str) else json.dumps(value)


def json_copy(name: str, value: Any) -> Any:
    """Return a copy made of JSON's types. It is built piece by piece, since YAML's aliases can make a value vast."""
    text = ""
    try:
        for piece in json.JSONEncoder(allow_nan=False, default=_as_dict).iterencode(value):
            if len(text := text + piece) > MAX_CHARACTERS:
                raise ValueError(f"it passes the limit of {MAX_CHARACTERS:,} characters")
        return json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name}= cannot be used: {error}. Write it with text, numbers, lists and dicts.") from None


def validator(schema: Schema) -> Any:
    """Return a validator that fetches nothing: with its default registry, jsonschema would follow a URL."""
    return Draft202012Validator(schema, registry=Registry())


def fields_of(schema: Any) -> dict[str, Field]:
    """Return a schema's top-level fields, or refuse the schema."""
    if not isinstance(schema, dict) or schema.get("type", "object") != "object" or not schema.get("properties"):
        raise InputError(
            f"schema= needs a JSON schema of an object, not {shown(schema)}. "
            'Write it like {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}.'
        )
    targets: dict[str, Schema] = {}
    if len(list(islice(_parts(schema, schema, targets), MAX_PARTS + 1))) > MAX_PARTS:
        raise InputError(f"With its references written out, the schema passes the limit of {MAX_PARTS:,} values.")
    try:
        for part in (schema, *targets.values()):
            Draft202012Validator.check_schema(part)
    except SchemaError as error:
        raise InputError(f"The schema is wrong at {error.json_path}: {error.message[:300]}. Correct it.") from None
    required = schema.get("required", [])
    if unknown := [name for name in required if name not in schema["properties"]]:
        raise InputError(f"The schema requires {unknown[0]!r}, which is not in its properties. Add it, or respell it.")
    return {name: _field(name, part, schema, name in required) for name, part in schema["properties"].items()}


def portable(schema: Schema) -> Schema:
    """Return the schema without the keyword `citations`, which no server knows."""
    properties = {
        name: {key: value for key, value in part.items() if key != "citations"} if isinstance(part, dict) else part
        for name, part in schema["properties"].items()
    }
    return {"type": "object", **schema, "properties": properties}


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{shown(value)} is not JSON")
    return dict(value)


def _parts(value: Any, schema: Schema, targets: dict[str, Schema], depth: int = 0) -> Iterator[Any]:
    """Yield every value, with references written out. What each leads to is noted in `targets`."""
    if depth > MAX_DEPTH // 2:
        raise InputError(
            f"The schema refers to itself, or is nested more than the limit of {MAX_DEPTH // 2} levels. Flatten it."
        )
    yield value
    inner = list(value.values()) if isinstance(value, dict) else list(value) if isinstance(value, list) else []
    if isinstance(value, dict):
        if depth and isinstance(value.get("$id"), str):
            raise InputError("An '$id' within the schema would change where its references lead. Remove it.")
        for address in (value.get("$ref"), value.get("$dynamicRef")):
            if isinstance(address, str):
                inner.append(targets.setdefault(address, _target(address, schema)))
    for each in inner:
        yield from _parts(each, schema, targets, depth + 1)


def _target(address: str, schema: Schema) -> Schema:
    root, *steps = address.split("/")
    target: Any = schema if root == "#" and not re.search("[~%]", address) else None
    for step in steps:
        target = target.get(step) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise InputError(f"The schema's reference {shown(address)} leads nowhere within it. Use '#/$defs/name'.")
    return target


def _followed(part: Any, schema: Schema) -> Schema:
    """Return a part with what it refers to merged in."""
    part = dict(part) if isinstance(part, dict) else {}
    while address := part.pop("$ref", None) or part.pop("$dynamicRef", None):
        part = {**_target(address, schema), **part}
    return part


def _field(name: str, part: Any, schema: Schema, required: bool) -> Field:
    part = _followed(part, schema)
    options = [each for each in part.get("anyOf", []) if each != {"type": "null"}]
    if len(options) == 1:  # how Pydantic writes an optional value
        part = {**_followed(options[0], schema), **part}
    types = {part["type"]} if isinstance(part.get("type"), str) else set(part.get("type", ()))
    types.discard("null")
    if "enum" in part:
        choices = tuple(each for each in part["enum"] if each is not None)
        check = validator(schema).evolve(schema=part)
        if not choices or any(isinstance(each, dict | list) or not check.is_valid(each) for each in choices):
            raise InputError(f"The choices of {name!r}, {shown(part['enum'])}, must be plain values of its type.")
        choices = tuple(dict.fromkeys(choices))
        if all(type(each) in (int, float) for each in choices):
            return Field(name, "number", required, choices, (min(choices), max(choices)))
        return Field(name, "choice", required, choices)
    if types == {"boolean"}:
        return Field(name, "choice", required, (True, False))
    if types and types <= {"number", "integer"}:
        low = part.get("minimum", part.get("exclusiveMinimum", -math.inf))
        high = part.get("maximum", part.get("exclusiveMaximum", math.inf))
        if low > high:
            raise InputError(f"The minimum of {name!r}, {low}, is above its maximum, {high}. Swap them.")
        return Field(name, "number", required, bounds=(low, high))
    return Field(name, "text" if types == {"string"} else "other", required, cited=part.get("citations") is True)
