"""A number that is passed on keeps its digits."""

import copy
import gc
import json
import pickle
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from busbar import BadRequest, Range, Task, Worker
from busbar._json import decode, encode, is_same
from busbar._numbers import exact_floats_exist
from busbar.testing import Sandbox

BEYOND_A_FLOAT = ["1.000000000000000001", "1e400", "-1e-400", "9007199254740993.0", "1e99999999999999999999"]


@pytest.mark.parametrize("text", [*BEYOND_A_FLOAT, "7" * 30, "7" * 5000], ids=lambda text: text[:30])
@pytest.mark.parametrize("carry", [lambda value: value, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_number_is_written_as_it_was_read_also_after_being_copied(text, carry):
    document = b'{"a":[%b,0.5]}' % text.encode()
    assert encode(carry(decode(document))) == document


@pytest.mark.parametrize("text", BEYOND_A_FLOAT)
def test_such_a_number_is_a_float_that_prints_its_digits(text):
    number = decode(text.encode())
    assert (isinstance(number, float), number, str(number), type(number + 1)) == (True, float(text), text, float)


@pytest.mark.parametrize("text", ["0.1", "19.90", "1e2", "-0.0", "5e-324"])
def test_a_number_that_a_float_holds_is_a_plain_float(text):
    assert type(decode(text.encode())) is float


def test_the_slower_encoder_is_used_only_while_such_a_number_exists():
    number = decode(b"1e400")
    assert exact_floats_exist()
    del number
    gc.collect()
    assert not exact_floats_exist()


class Size(Enum):
    SMALL = "small"


@dataclass
class Leg:
    from_: datetime
    size: Size


def test_both_encoders_write_other_values_alike():
    value = {"é\n": (None, True, 1, 0.1), 2: {None: [], 1.5: {}}, "leg": Leg(datetime.now(timezone.utc), Size.SMALL)}
    assert encode([value, Decimal("1.10")]) == b"[%b,1.10]" % encode(value)


def test_the_slower_encoder_refuses_what_json_cannot_hold():
    cycle = []
    cycle.append(cycle)
    for value in (float("nan"), Decimal("Infinity"), "\ud800", cycle, object(), {(): 1}):
        with pytest.raises((ValueError, TypeError)):
            encode([Decimal(1), value])


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [("1.000000000000000001", "1", False), ("1e400", "1e401", False), ("1e400", "10e399", True), ("1e2", "100", True)],
)
def test_numbers_are_compared_by_their_digits(one, other, expected):
    assert is_same(decode(one.encode()), decode(other.encode())) == expected


def sandbox_that_stores(hint):
    def store(task: Task, x):
        task.state = x

    store.__annotations__["x"] = hint
    worker = Worker("p")
    worker.command(store)
    return Sandbox(worker)


@pytest.mark.parametrize("text", ["1.000000000000000001", "9007199254740993"])
def test_a_float_argument_keeps_its_digits(text):
    state = sandbox_that_stores(float).send("p.store", "k", {"x": Decimal(text)}).state
    assert json.loads(encode(state), parse_float=Decimal) == Decimal(text)


@pytest.mark.parametrize("hint", [int, Literal[1], Annotated[float, Range(0, 1)]])
def test_an_argument_is_not_rounded_to_make_it_fit(hint):
    with pytest.raises(BadRequest, match="bad_data"):
        sandbox_that_stores(hint).send("p.store", "k", {"x": Decimal("1.000000000000000001")})


def test_a_bound_is_the_number_that_was_written():
    assert sandbox_that_stores(Annotated[float, Range(0.1, 0.1)]).send("p.store", "k", {"x": 0.1}).state == 0.1


def test_the_sandbox_sees_a_change_in_the_last_digit():
    box = sandbox_that_stores(float)
    numbers = ["1.000000000000000001", "1.000000000000000001", "1.000000000000000002"]
    assert [box.send("p.store", "k", {"x": Decimal(each)}).seq for each in numbers] == [1, None, 2]
