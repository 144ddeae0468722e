"""Turns annotations into checks of a command's `data`, and into the JSON Schema that says the same."""

import dataclasses
import difflib
import inspect
import json
import math
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Annotated, Any, Literal

from ._json import Object, is_same, member_name, parse_time
from ._numbers import ExactFloat, exact_value, parse_float


@dataclass(frozen=True)
class Range:
    """Inclusive bounds of a number, as in `Annotated[int, Range(50, 300)]`."""

    minimum: float | None = None
    maximum: float | None = None


class Mismatch(Exception):
    """A value does not fit. Each enclosing array or object adds its own step to the front of `path`."""

    def __init__(self, complaint: str, path: str = "") -> None:
        self.complaint = complaint
        self.path = path

    def __str__(self) -> str:
        return f"data{self.path} {self.complaint}"


@dataclass(frozen=True)
class Shape:
    """How the values of one annotation are checked, converted and described."""

    expectation: str
    """Words to follow "must be"."""
    schema: Object
    convert: Callable[[Any], Any]
    """Returns the Python value, or `_WRONG` if it is not what `expectation` says."""

    def read(self, value: Any, step: str = "") -> Any:
        try:
            converted = self.convert(value)
        except Mismatch as mismatch:
            mismatch.path = step + mismatch.path
            raise
        if converted is _WRONG:
            raise Mismatch(f"must be {self.expectation}.", step)
        return converted


_WRONG = object()


def shape_of_parameters(
    parameters: Iterable[inspect.Parameter],
    hints: Mapping[str, Any],
    within: tuple[type, ...] = (),
    taken: Iterable[str] = (),
) -> Shape:
    """The shape of an object with one member for each parameter. It converts to keyword arguments.

    A `**rest` gets all other members, but for those with the name of a parameter. `taken` has further such names.
    """
    members: dict[str, tuple[str, Shape, bool]] = {}
    rest: Shape | None = None
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"{parameter} must be a plain parameter with a name.")
        try:
            shape = _shape_of(hints.get(parameter.name, Any), within)
        except TypeError as error:
            raise TypeError(f"{parameter.name}: {error}") from None
        if parameter.kind is parameter.VAR_KEYWORD:
            rest = shape
        else:
            members[member_name(parameter.name)] = (parameter.name, shape, parameter.default is parameter.empty)
    identifiers = {*taken, *(identifier for identifier, _, _ in members.values())}
    required = [name for name, (_, _, is_required) in members.items() if is_required]

    def convert(data: Any) -> Any:
        if type(data) is not dict:
            return _WRONG
        arguments = {}
        for name, value in data.items():
            if name not in members:
                if rest is None or name in identifiers:
                    raise Mismatch(f"is not an argument.{suggestion(name, members)}", f".{name}")
                arguments[name] = rest.read(value, f".{name}")
                continue
            identifier, shape, is_required = members[name]
            # As everywhere in the protocol, null for something optional is the same as leaving it out.
            if value is not None or is_required:
                arguments[identifier] = shape.read(value, f".{name}")
        for name in required:
            if name not in data:
                raise Mismatch(f"is missing. It must be {members[name][1].expectation}.", f".{name}")
        return arguments

    properties = {name: shape.schema for name, (_, shape, _) in members.items()}
    others = False if rest is None else rest.schema or True
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": others}
    return Shape("an object", schema, convert)


def suggestion(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name[:100], list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def _shape_of(hint: Any, within: tuple[type, ...]) -> Shape:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is Annotated:
        shape = _shape_of(parts[0], within)
        for bounds in parts[1:]:
            shape = _bounded(shape, bounds) if isinstance(bounds, Range) else shape
        return shape
    if origin in (typing.Union, types.UnionType):
        return _either([_shape_of(part, within) for part in parts])
    if origin is Literal:
        return _choice([(part, part) for part in parts])
    if origin in (list, Sequence):
        return _array(_shape_of(parts[0] if parts else Any, within))
    if origin in (dict, Mapping) and (not parts or parts[0] is str):
        return _table(_shape_of(parts[1] if parts else Any, within))
    if hint in _SCALARS:
        return _SCALARS[hint]
    if isinstance(hint, type) and issubclass(hint, Enum):
        return _choice([(member.value, member) for member in hint])
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _record(hint, within)
    raise TypeError(
        f"{hint!r} cannot be read from JSON. Use int, float, str, bool, datetime, Any, Literal, an Enum, a dataclass, "
        "or a list, dict or union of these."
    )


def _integer(value: Any) -> Any:
    if type(value) is int:
        return value
    # An `ExactFloat` has a fraction or is past 2**53, where a float's bits no longer say what its digits do.
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else _WRONG


def _number(value: Any) -> Any:
    # An integer goes by way of its digits, so that one which a float would round keeps them.
    number = parse_float(str(value)) if type(value) is int else value
    return number if type(number) in (float, ExactFloat) and math.isfinite(number) else _WRONG


def _time(value: Any) -> Any:
    try:
        return parse_time(value) if type(value) is str else _WRONG
    except ValueError:
        return _WRONG


def _exactly(kind: type) -> Callable[[Any], Any]:
    return lambda value: value if type(value) is kind else _WRONG


_SCALARS: dict[Any, Shape] = {
    int: Shape("an integer", {"type": "integer"}, _integer),
    float: Shape("a number", {"type": "number"}, _number),
    str: Shape("a string", {"type": "string"}, _exactly(str)),
    bool: Shape("true or false", {"type": "boolean"}, _exactly(bool)),
    types.NoneType: Shape("null", {"type": "null"}, _exactly(types.NoneType)),
    datetime: Shape("an RFC 3339 time", {"type": "string", "format": "date-time"}, _time),
    Any: Shape("any JSON", {}, lambda value: value),
}


def _bounded(number: Shape, bounds: Range) -> Shape:
    if number.schema.get("type") not in ("integer", "number"):
        raise TypeError("Range applies only to int and float.")
    low, high = bounds.minimum, bounds.maximum
    limits = {name: limit for name, limit in (("minimum", low), ("maximum", high)) if limit is not None}
    if not limits:
        return number
    if low is None:
        words = f"of at most {high}"
    elif high is None:
        words = f"of at least {low}"
    else:
        words = f"from {low} to {high}"
    lowest = exact_value(-math.inf if low is None else low)
    highest = exact_value(math.inf if high is None else high)

    def convert(value: Any) -> Any:
        value = number.convert(value)
        return value if value is not _WRONG and lowest <= exact_value(value) <= highest else _WRONG

    return Shape(f"{number.expectation} {words}", number.schema | limits, convert)


def _either(options: list[Shape]) -> Shape:
    def convert(value: Any) -> Any:
        first: Mismatch | None = None
        for option in options:
            try:
                if (converted := option.convert(value)) is not _WRONG:
                    return converted
            except Mismatch as mismatch:
                first = first or mismatch
        if first:
            raise first
        return _WRONG

    expectation = " or ".join(dict.fromkeys(option.expectation for option in options))
    return Shape(expectation, {"anyOf": [option.schema for option in options]}, convert)


def _choice(choices: list[tuple[Any, Any]]) -> Shape:
    def convert(value: Any) -> Any:
        for written, meant in choices:
            if is_same(written, value):
                return meant
        return _WRONG

    values = [written for written, _ in choices]
    return Shape("one of " + ", ".join(map(json.dumps, values)), {"enum": values}, convert)


def _array(item: Shape) -> Shape:
    def convert(value: Any) -> Any:
        return [item.read(each, f"[{index}]") for index, each in enumerate(value)] if type(value) is list else _WRONG

    return Shape("an array", {"type": "array", "items": item.schema}, convert)


def _table(item: Shape) -> Shape:
    def convert(value: Any) -> Any:
        return {name: item.read(each, f".{name}") for name, each in value.items()} if type(value) is dict else _WRONG

    return Shape("an object", {"type": "object", "additionalProperties": item.schema}, convert)


def _record(kind: type, within: tuple[type, ...]) -> Shape:
    if kind in within:
        raise TypeError(f"{kind.__name__} contains itself, which cannot be checked. Use Any for the inner one.")
    hints = typing.get_type_hints(kind, include_extras=True)
    fields = shape_of_parameters(inspect.signature(kind).parameters.values(), hints, (*within, kind))

    def convert(value: Any) -> Any:
        if (arguments := fields.convert(value)) is _WRONG:
            return _WRONG
        try:
            return kind(**arguments)
        except ValueError as error:
            raise Mismatch(f"is not valid: {error}") from None

    return Shape(fields.expectation, fields.schema, convert)
