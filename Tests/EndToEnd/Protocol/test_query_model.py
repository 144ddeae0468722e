"""Random queries get the answers of a naive model, whichever indexes there are and whenever the daemon is killed."""

import json
import random
from decimal import Decimal

import pytest
import query_model as model
from harness import assert_succeeded
from plant import Plant, store_table
from query_model import index, wait_for_indexes

INDEXES = [["value.a"], ["value.b", "value.a"], ["value.a", "value.b", "value.c"], ["value.c.0"], ["value"]]
INDEXES += [["value.b"], ["value.c", "value.d\\.\\\\", "value.a", "value.b"]]


class Trial:
    """A daemon, and the states that it should have."""

    def __init__(self, plant, seed):
        self.plant, self.chance = plant, random.Random(seed)
        self.states, self.served = {}, set()

    def post(self, request):
        self.plant.client.socket.send(model.spell(request, self.chance).encode())

    def result(self):
        reply = json.loads(self.plant.client.socket.recv(), parse_int=Decimal, parse_float=Decimal)
        assert reply["ok"], reply
        return reply.get("result")

    def read(self, verb, query):
        self.post({"command": f"bus.{verb}", "data": query})
        result = self.result()
        self.served.add(result["index"])
        return result

    def write(self, count):
        for _ in range(count):
            key = f"{self.chance.choice(model.PREFIXES)}{self.chance.randrange(40)}"
            if self.chance.random() < 0.15:
                self.states.pop(key, None)
                self.post({"command": "kv.delete", "key": key})
            else:
                self.states[key] = model.random_state(self.chance)
                self.post({"command": "kv.set", "key": key, "data": self.states[key]})
        for _ in range(count):
            self.result()

    def choose_indexes(self):
        """Under the same names, so that a reload changes indexes as well as adding and dropping them."""
        chosen = self.chance.sample(INDEXES, self.chance.randint(3, 5))
        self.plant.reload("".join(index(f"i{number}", *fields) for number, fields in enumerate(chosen)))

    def check_find(self, between_pages=lambda: None):
        order = self.chance.choice([None, model.random_path(self.chance), model.random_path(self.chance)])
        query = model.random_query(self.chance) | {"order": order, "descending": self.chance.random() < 0.5}
        expected = model.find(self.states, query)
        limit = max(1, len(expected) // self.chance.randint(1, 4))
        entities, after = [], None
        while len(entities) <= len(expected):
            page = self.read("find", query | {"limit": limit, "after": after})
            entities += page["entities"]
            if (after := page["next"]) is None:
                break
            assert len(page["entities"]) == limit, query
            between_pages()
        assert [entity["key"] for entity in entities] == expected, (query, page["index"])
        assert all(model.identity(each["state"]) == model.identity(self.states[each["key"]]) for each in entities)

    def check_count(self):
        query = model.random_query(self.chance)
        assert self.read("count", query)["count"] == len(model.matching(self.states, query)), query
        query["by"] = model.random_path(self.chance)
        result, expected = self.read("count", query), model.groups(self.states, query)
        assert {model.identity(group["value"]): group["count"] for group in result["groups"]} == expected, query
        order = [(-group["count"], model.rank(group["value"])) for group in result["groups"]]
        assert (order, len(order), result["count"]) == (sorted(order), len(expected), expected.total()), query

    def check(self, queries):
        for _ in range(queries):
            self.check_find()
            self.check_count()


@pytest.mark.parametrize(
    ("store", "is_indexed", "seed"),
    [("sqlite", False, 1), ("sqlite", True, 2), ("sqlite", True, 3), ("postgres", True, 4)],
)
def test_queries_agree_with_the_model(request, new_bus, store, is_indexed, seed):
    plant = Plant(new_bus(), store=store_table(request, store))
    trial = Trial(plant, seed)
    for life in range(3):
        trial.write(250)
        if is_indexed:
            trial.choose_indexes()
        trial.write(30)
        trial.check(10)
        if life == 1:
            plant.bus.down()
            plant.start()
        else:
            plant.restart()
        wait_for_indexes(plant.client)
        trial.check(30)
        trial.write(100)
        trial.check(30)
    assert len(trial.served) > 3 if is_indexed else trial.served == {None}
    assert_succeeded(plant.bus.tool("verify"))


def test_a_cursor_outlives_any_change_of_the_indexes(new_bus):
    trial = Trial(Plant(new_bus()), 5)
    trial.write(300)

    def change_indexes():
        trial.choose_indexes()
        wait_for_indexes(trial.plant.client)

    for _ in range(20):
        trial.check_find(between_pages=change_indexes)
    assert None in trial.served and len(trial.served) > 2
