"""What bus.find and bus.count must answer, worked out naively, and random entities and queries to ask about."""

import json
import operator
import re
from collections import Counter
from decimal import Decimal

from harness import wait_until

MISSING = object()
RANGES = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}

# Neighbours here differ only past a double's precision or range, past a NUL or a long prefix, or in normalisation.
NUMBERS = [Decimal(text) for text in ["0", "1", "-1", "10", "9", "-10", "0.1", "0.10000000000000000001", "-0.1", "2.5"]]
NUMBERS += [Decimal(text) for text in [2**53, 2**53 + 1, -(2**63) - 1, "1e400", "2e400", "-1e400", "1e-400", "-1e-400"]]
NUMBERS += [Decimal("7" * 400 + last) for last in "12"]
STRINGS = [
    "",
    "1",
    "a",
    "a\0",
    "a\0b",
    "a\x01",
    "ab",
    "\u00e9",
    "e\u0301",
    "\uff5e",
    "\U0001f600",
    "'); DROP TABLE rows",
]
STRINGS += ["x" * length + last for length in (300, 4000) for last in "ab"]
SCALARS = [None, True, False, *NUMBERS, *STRINGS]
COMMON = [None, True, Decimal(1), Decimal(10), "a"]
PATHS = ["value.a", "value.b", "value.c", "value.c.0", "value.c.a", "value.d\\.\\\\", "value"]
PREFIXES = ["", "a", "a/", "b/", "\u00e9", "e\u0301"]


def index(name, *fields, plugin="kv"):
    return f'[[index]]\nname = "{name}"\nplugin = "{plugin}"\nfields = {json.dumps(fields)}\n'


def wait_for_indexes(client):
    """Returns their names, once all are whole."""
    wait_until(lambda: all(each["ready"] for each in client.read("stats")["indexes"].values()), 60)
    return sorted(client.read("stats")["indexes"])


def found_keys(client, plugin="kv", **query):
    return [entity["key"] for page in client.pages("find", plugin=plugin, **query) for entity in page["entities"]]


# The model


def value_at(state, path):
    for step in re.findall(r"(?:\\.|[^.\\])+", path):
        name = re.sub(r"\\(.)", r"\1", step)
        if isinstance(state, dict):
            state = state.get(name, MISSING)
        elif isinstance(state, list) and name.isdigit() and int(name) < len(state):
            state = state[int(name)]
        else:
            return MISSING
    return state


def identity(value):
    """The same for values that are equal. Python alone would take `true` for 1."""
    if isinstance(value, dict):
        return frozenset((name, identity(member)) for name, member in value.items())
    if isinstance(value, list):
        return tuple(map(identity, value))
    return type(value).__name__, value


def rank(value):
    if isinstance(value, bool):
        return 1, value
    if isinstance(value, Decimal):
        return 2, value
    return (3, value.encode()) if isinstance(value, str) else (0, 0)


def holds(value, name, operand):
    match name:
        case "eq":
            return identity(value) == identity(operand)
        case "ne":
            return identity(value) != identity(operand)
        case "in":
            return identity(value) in map(identity, operand)
        case "contains":
            return isinstance(value, list) and identity(operand) in map(identity, value)
        case "exists":
            return (value is not MISSING) == operand
    return type(value) is type(operand) and RANGES[name](rank(value), rank(operand))


def matching(states, query):
    def is_match(state):
        return all(
            holds(value_at(state, path), name, operand)
            for path, condition in query["where"].items()
            for name, operand in (condition if isinstance(condition, dict) else {"eq": condition}).items()
        )

    return [key for key, state in states.items() if key.startswith(query["prefix"]) and is_match(state)]


def find(states, query):
    def place(key):
        return rank(value_at(states[key], query["order"]) if query["order"] else None), key.encode()

    return sorted(matching(states, query), key=place, reverse=query["descending"])


def groups(states, query):
    values = (value_at(states[key], query["by"]) for key in matching(states, query))
    return Counter(identity(None if value is MISSING else value) for value in values)


# Random input


def spell(value, chance):
    """One of the value's many texts in JSON."""
    if isinstance(value, dict):
        members = chance.sample(list(value.items()), len(value))
        return "{" + ",".join(f"{spell(name, chance)}: {spell(member, chance)}" for name, member in members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(spell(element, chance) for element in value) + "]"
    if isinstance(value, Decimal):
        sign, digits, exponent = value.as_tuple()
        figures = "-" * sign + "".join(map(str, digits))
        return chance.choice([str(value), f"{figures}.00e{exponent}", f"{figures}E{exponent:+}" if value else "-0"])
    return json.dumps(value, ensure_ascii=chance.random() < 0.5)


def random_value(chance):
    common = [chance.choice(COMMON) for _ in range(2)]
    nested = [[], {}, common[:1], common, {"a": common[0]}, {"0": common[0], "a": Decimal(1)}, [common[:1]]]
    return chance.choice(chance.choice([COMMON, COMMON, SCALARS, SCALARS, nested]))


def random_state(chance):
    members = {name: random_value(chance) for name in ("a", "b", "c", "d.\\") if chance.random() < 0.85}
    return {"value": members if chance.random() < 0.95 else random_value(chance)}


def random_condition(chance):
    def operand(name):
        if name in RANGES:
            return chance.choice(chance.choice([NUMBERS, STRINGS]))
        if name == "in":
            return [random_value(chance) for _ in range(chance.randint(0, 6))]
        return chance.random() < 0.7 if name == "exists" else random_value(chance)

    if chance.random() < 0.4:
        return chance.choice(COMMON)
    names = chance.sample(["eq", "ne", "in", "contains", "exists", *RANGES, *RANGES], chance.choice([1, 1, 1, 2]))
    return {name: operand(name) for name in names}


def random_path(chance):
    return chance.choice(chance.choice([PATHS[:2], PATHS[:3], PATHS]))


def random_query(chance):
    where = {random_path(chance): random_condition(chance) for _ in range(chance.choice([0, 1, 1, 1, 2, 2, 3]))}
    return {"plugin": "kv", "prefix": chance.choice(["", "", chance.choice(PREFIXES)]), "where": where}
