"""JSON as the daemon takes it: UTF-8, with no NaN and no lone surrogate, and with every digit of a number kept."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from datetime import datetime, timezone
from decimal import Decimal
from enum import Enum
from typing import Any

from ._numbers import ExactFloat, exact_floats_exist, exact_value, parse_float

Object = dict[str, Any]

NESTING_LIMIT = 64

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d:\d\d)(?:\.(\d+))?(?:[Zz]|([+-]\d\d:\d\d))", re.ASCII)


def member_name(identifier: str) -> str:
    """The JSON name of a parameter or field, so that `from_` can stand for `from`."""
    return identifier.removesuffix("_")


def parse_time(text: str) -> datetime:
    """Reads RFC 3339, of which `datetime.fromisoformat` takes too little in Python 3.10 and too much later."""
    match = _TIME.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not an RFC 3339 time.")
    day, clock, fraction, offset = match.groups()
    return datetime.fromisoformat(f"{day}T{clock}.{fraction or '':0<6.6}{offset or '+00:00'}")


class _HasDecimal(Exception):
    """The standard encoder has met a number that only `_write_exactly` can write."""


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        raise _HasDecimal
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(f"The time {value} has no time zone.")
        return value.astimezone(timezone.utc).isoformat().replace("+00:00", "Z")
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {member_name(field.name): getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"A value of type {type(value).__name__} cannot be written as JSON.")


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)


def _write_exactly(value: object) -> str:
    """Writes what `_encoder` does, but more slowly. That one cannot be told how to write a number."""
    if type(value) in (int, ExactFloat) or (type(value) is float and math.isfinite(value)):
        return repr(value)
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError(f"JSON cannot hold the number {value}.")
        return str(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{_write_name(name)}:{_write_exactly(each)}" for name, each in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([_write_exactly(each) for each in value]) + "]"
    if value is None or isinstance(value, str | int | float):
        return _encoder.encode(value)
    return _write_exactly(_plain(value))


def _write_name(name: object) -> str:
    return _encoder.encode(name) if isinstance(name, str) else _encoder.encode({name: 0})[1:-3]


def _write(value: object) -> str:
    if not exact_floats_exist():
        try:
            return _encoder.encode(value)
        except _HasDecimal:
            pass
    try:
        return _write_exactly(value)
    except RecursionError:
        raise ValueError("A value contains itself, or nests too deep for JSON.") from None


def encode(value: object) -> bytes:
    """Raises `TypeError` or `ValueError` for what JSON cannot hold."""
    text = _write(value)
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"A string has the lone surrogate {text[error.start]!a}, which JSON cannot hold.") from None


def _parse_long_integer(digits: str) -> int | Decimal:
    try:
        return int(digits)
    except ValueError:
        return Decimal(digits)


_decoder = json.JSONDecoder(parse_float=parse_float)
_decoder_of_long_integers = json.JSONDecoder(parse_float=parse_float, parse_int=_parse_long_integer)


def decode(text: bytes) -> Any:
    try:
        return _decoder.decode(text.decode())
    except ValueError:
        # Python refuses integers of more than 4,300 digits. One such value must not make a whole page unreadable.
        return _decoder_of_long_integers.decode(text.decode())


def is_same(one: object, other: object) -> bool:
    """Equality of decoded values as the daemon sees it: 1 is 1.0, but not `true`."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(value, other[name]) for name, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, bool) or isinstance(other, bool):
        return one is other
    if isinstance(one, int | float | Decimal) and isinstance(other, int | float | Decimal):
        return exact_value(one) == exact_value(other)
    return one == other


def nests_too_deep(text: bytes) -> bool:
    if len(text) <= 2 * NESTING_LIMIT or text.count(b"[") + text.count(b"{") <= NESTING_LIMIT:
        return False
    level = [decode(text)]
    for _ in range(NESTING_LIMIT):
        members = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in members if isinstance(item, dict | list)]
    return bool(level)
