"""`bus.find` and `bus.count` over the sandbox's views. A test compares their answers with the daemon's."""

import operator
import re
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from typing import Any

from ._errors import BadRequest
from ._json import Object, is_same
from ._messages import Entity
from ._numbers import exact_value

_PATH_LIMIT = 16
_IN_LIMIT = 1000
_MISSING = object()
_RANGES = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_STEP = r"(?:[^.\\]|\\[.\\])+"

# The kinds of values, in the order in which they sort.
_UNORDERED, _BOOLEAN, _NUMBER, _STRING = range(4)


def find(entities: Iterable[Entity], arguments: Object) -> list[Entity]:
    """The entities that match `where`, sorted as `order` and `descending` say."""
    where = arguments.get("where", {})
    if not isinstance(where, dict) or len(where) > _PATH_LIMIT:
        raise BadRequest("bad_data", f"where must be an object of up to {_PATH_LIMIT} paths.")
    tests = [(_steps_of(path), test) for path, condition in where.items() for test in _tests_of(path, condition)]
    order = _steps_of(arguments["order"]) if "order" in arguments else None

    def place(entity: Entity) -> tuple[object, str]:
        return order and _rank(_value_at(order, entity.state)), entity.key

    found = (each for each in entities if all(test(_value_at(steps, each.state)) for steps, test in tests))
    return sorted(found, key=place, reverse=arguments.get("descending", False))


def count_by(entities: Iterable[Entity], path: str) -> list[tuple[Any, int]]:
    steps = _steps_of(path)
    groups: dict[Hashable, list[Any]] = {}
    for entity in entities:
        found = _value_at(steps, entity.state)
        value = None if found is _MISSING else found
        groups.setdefault(_identity(value), []).append(value)
    counts = [(values[0], len(values)) for values in groups.values()]
    return sorted(counts, key=lambda group: (-group[1], _rank(group[0])))


def _steps_of(path: str) -> list[str]:
    if not re.fullmatch(rf"{_STEP}(?:\.{_STEP})*", path):
        form = r"names and array indexes joined by dots, with \. for a dot and \\ for a backslash"
        raise BadRequest("bad_data", f"The path {path!r} must be {form}.")
    return [re.sub(r"\\(.)", r"\1", step) for step in re.findall(_STEP, path)]


def _value_at(steps: list[str], value: Any) -> Any:
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step, _MISSING)
        elif isinstance(value, list) and step.isascii() and step.isdigit() and int(step) < len(value):
            value = value[int(step)]
        else:
            return _MISSING
    return value


def _tests_of(path: str, condition: Any) -> list[Callable[[Any], bool]]:
    operators = condition if isinstance(condition, dict) else {"eq": condition}
    if not operators:
        raise BadRequest("bad_data", f"The condition on {path!r} has no operator.")
    return [_test_of(path, name, operand) for name, operand in operators.items()]


def _test_of(path: str, name: str, operand: Any) -> Callable[[Any], bool]:
    bound = _rank(operand)
    match name:
        case "eq":
            return lambda value: is_same(value, operand)
        case "ne":
            return lambda value: not is_same(value, operand)
        case "contains":
            return lambda value: isinstance(value, list) and any(is_same(each, operand) for each in value)
        case "in" if isinstance(operand, list) and len(operand) <= _IN_LIMIT:
            return lambda value: any(is_same(value, each) for each in operand)
        case "in":
            complaint = f"takes an array of up to {_IN_LIMIT} values"
        case "exists" if isinstance(operand, bool):
            return lambda value: (value is not _MISSING) == operand
        case "exists":
            complaint = "takes true or false"
        case _ if name not in _RANGES:
            complaint = f"is none of eq, ne, in, {', '.join(_RANGES)}, contains and exists"
        case _ if bound[0] in (_NUMBER, _STRING):
            return lambda value: _rank(value)[0] == bound[0] and _RANGES[name](_rank(value), bound)
        case _:
            complaint = "takes a number or a string"
    raise BadRequest("bad_data", f"The operator {name} on {path!r} {complaint}.")


def _rank(value: Any) -> tuple[int, Any]:
    """Sorts as the daemon does. Code points have the order of their bytes in UTF-8."""
    if isinstance(value, bool):
        return _BOOLEAN, value
    if isinstance(value, int | float | Decimal):
        return _NUMBER, exact_value(value)
    return (_STRING, value) if isinstance(value, str) else (_UNORDERED, 0)


def _identity(value: Any) -> Hashable:
    """What values that are `is_same` have in common."""
    if isinstance(value, dict):
        return frozenset((name, _identity(each)) for name, each in value.items())
    if isinstance(value, list):
        return ("array", *map(_identity, value))
    return _rank(value)
