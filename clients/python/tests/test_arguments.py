"""Arguments are checked from annotations."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from enum import Enum
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from busbar import BadRequest, Range, Task, Worker
from busbar.testing import Sandbox


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Item:
    sku: str
    quantity: Annotated[int, Range(1, 9)] = 1
    notes: list[str] = field(default_factory=list)

    def __post_init__(self):
        if not self.sku:
            raise ValueError("sku is empty.")


@dataclass
class Tree:
    children: "list[Tree]"


def deliver(hint, data):
    """What a use case with the parameter `x: hint` receives, and the schema that it announces."""
    worker, received = Worker("p"), []

    def take(task, x):
        received.append(x)

    take.__annotations__["x"] = hint
    worker.command(take)
    Sandbox(worker).send("p.take", "k", data)
    return received[0], worker._use_cases.describe()[0]["schema"]


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (int, 3.0, 3),
        (int, 2**70, 2**70),
        (float, 3, 3.0),
        (str | None, None, None),
        (int | str, "3", "3"),
        (Literal["a", 1], 1, 1),
        (Size, "large", Size.LARGE),
        (list[Item], [{"sku": "tea"}], [Item("tea")]),
        (dict[str, bool], {"é": True}, {"é": True}),
        (Any, [None], [None]),
        (datetime, "2030-01-01T01:00:00.123456789+01:00", datetime(2030, 1, 1, 0, 0, 0, 123456, timezone.utc)),
    ],
)
def test_a_fitting_value_is_converted_and_fits_the_schema(hint, given, expected):
    received, schema = deliver(hint, {"x": given})
    assert (received, type(received)) == (expected, type(expected))
    jsonschema.validate({"x": given}, schema)


@pytest.mark.parametrize(
    ("hint", "data", "message"),
    [
        (int, {}, "data.x is missing. It must be an integer."),
        (int, {"x": 1, "xx": 2}, "data.xx is not an argument. Did you mean x?"),
        (int, {"x": 3.5}, "data.x must be an integer."),
        (int, {"x": True}, "data.x must be an integer."),
        (int, {"x": "3"}, "data.x must be an integer."),
        (int, {"x": None}, "data.x must be an integer."),
        (int, {"x": 1e300}, "data.x must be an integer."),
        (float, {"x": 10**400}, "data.x must be a number."),
        (Literal[1], {"x": True}, "data.x must be one of 1."),
        (Size, {"x": "huge"}, 'data.x must be one of "small", "large".'),
        (str | None, {"x": 1}, "data.x must be a string or null."),
        (datetime, {"x": "2030-01-01T00:00:00"}, "data.x must be an RFC 3339 time."),
        (Annotated[float, Range(0)], {"x": -1}, "data.x must be a number of at least 0."),
        (list[Item] | None, {"x": [{"sku": "a", "quantity": 0}]}, "data.x[0].quantity must be an integer from 1 to 9."),
        (Item, {"x": {"sku": ""}}, "data.x is not valid: sku is empty."),
    ],
)
def test_a_misfit_is_rejected_with_its_path_and_what_was_expected(hint, data, message):
    with pytest.raises(BadRequest) as caught:
        deliver(hint, data)
    assert (caught.value.code, caught.value.message) == ("bad_data", message)


def test_null_means_the_default_and_a_trailing_underscore_escapes_a_keyword():
    worker = Worker("p")

    @worker.command
    def move(task: Task, from_: str, speed: int = 5):
        return [from_, speed]

    assert Sandbox(worker).send("p.move", "k", {"from": "a", "speed": None}).result == ["a", 5]


@pytest.mark.parametrize(
    ("hint", "complaint"),
    [
        (bytes, "cannot be read"),
        (dict[int, str], "cannot be read"),
        (Tree, "itself"),
        (Annotated[str, Range(1)], "Range"),
    ],
)
def test_an_annotation_that_json_cannot_meet_fails_at_the_definition(hint, complaint):
    with pytest.raises(TypeError, match=rf"p\.take: x: .*{complaint}"):
        deliver(hint, {})


def test_a_function_that_cannot_be_a_use_case_fails_at_the_definition():
    async def streams(task):
        yield

    def forgets_the_task(amount: int): ...
    def takes_anything(task, *data): ...

    for function, complaint in [
        (streams, "plain function"),
        (forgets_the_task, "Task"),
        (takes_anything, "with a name"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            Worker("p").command(function)
    with pytest.raises(ValueError, match="cannot name a plugin"):
        Worker("bus")


def test_rest_gets_the_other_members_and_its_annotation_checks_them():
    gauge = Worker("gauge")

    @gauge.command
    def read(task: Task, from_: str, **rest: float):
        return [from_, rest]

    @gauge.command
    def anything(task, /, **rest):
        return rest

    box = Sandbox(gauge)
    assert box.send("gauge.read", "g", {"from": "a", "hot-side": 3}).result == ["a", {"hot-side": 3}]
    assert box.send("gauge.anything", "g", {"task": None}).result == {"task": None}
    for name, value in [("cold", "very"), ("task", 1), ("from_", 1)]:
        with pytest.raises(BadRequest, match=f"bad_data: data.{name} "):
            box.send("gauge.read", "g", {"from": "a", name: value})
    schemas = [command["schema"] for command in gauge._use_cases.describe()]
    assert [schema["additionalProperties"] for schema in schemas] == [{"type": "number"}, True]
