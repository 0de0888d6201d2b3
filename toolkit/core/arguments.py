"""Validation of settings and arguments by pydantic, with errors that name the argument and what it needs."""

from collections.abc import Collection
from dataclasses import fields
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from .errors import InputError

Count = Annotated[int, Field(ge=1)]
Name = Annotated[str, Field(pattern=r"\S")]
_CONFIG = ConfigDict(strict=True, allow_inf_nan=False)
_WORDS = {
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "keys with values",
    "array": "a list",
}


def validate(settings: Any) -> None:
    """Check each field of a dataclass that has a constraint or choices, and store it as a plain value."""
    for field in fields(settings):
        if any(get_origin(each) in (Annotated, Literal) for each in (field.type, *get_args(field.type))):
            object.__setattr__(settings, field.name, checked(field.name, getattr(settings, field.name), field.type))


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Return a value that fits an annotation. NumPy's numbers become Python's, and no text is read as a number."""
    try:
        return _adapter(annotation).validate_python(_plain(value))
    except ValidationError:
        options = json_schemas(annotation)
    if choices := [each for option in options for each in option.get("enum", ())]:
        check_choice(name, value, [None, *choices] if type(None) in get_args(annotation) else choices)
    raise InputError(f"{name}= needs {' or '.join(map(described, options))}, not {value!r:.80}.")


def check_int(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Return an integer within limits."""
    return checked(name, value, _limited(int, least, most))


def check_number(name: str, value: Any, least: float) -> float:
    """Return a finite number as a float."""
    return checked(name, value, _limited(float, least, None))


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    """Refuse a value that is none of the choices."""
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name}={value!r} is not known. Pass one of {list(choices)}.")


def json_schemas(annotation: Any) -> list[dict[str, Any]]:
    """Return the JSON Schema of each alternative of an annotation, None aside."""
    schema = _adapter(annotation).json_schema()
    return [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]


def described(schema: dict[str, Any]) -> str:
    """Say in words what a schema allows, such as "a whole number from 0 to 20"."""
    if "const" in schema:
        return repr(schema["const"])
    words, least, most = _WORDS[schema["type"]], schema.get("minimum"), schema.get("maximum")
    if least is None:
        return "some text" if "pattern" in schema else words
    return f"{words} of at least {least}" if most is None else f"{words} from {least} to {most}"


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=_CONFIG)


@cache
def _limited(kind: type, least: float, most: float | None) -> Any:
    return Annotated[kind, Field(ge=least, le=most)]


def _plain(value: Any) -> Any:
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else float(value)
    return str.__str__(value) if isinstance(value, str) else value
