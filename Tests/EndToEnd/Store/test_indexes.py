"""Indexes are built, changed and dropped through crashes, and verify holds them against the entities."""

import random
import sqlite3
from contextlib import closing

import pytest
from harness import assert_succeeded, wait_until
from plant import STORES, Plant, store_table
from query_model import found_keys, index, wait_for_indexes

BY_COLOUR = index("colour", "value.colour")
BY_SIZE = index("colour", "value.size")


class Stock:
    """Entities of `kv`, each with one of a hundred colours."""

    def __init__(self, size):
        self.size, self.colours, self.chance = size, {}, random.Random(19)

    def paint(self, client, count=None):
        numbers = self.chance.sample(range(self.size), count or self.size)
        fresh = {f"k{number}": self.chance.randrange(100) for number in numbers}
        client.pour(("kv.set", key, {"value": {"colour": colour, "size": 1}}) for key, colour in fresh.items())
        self.colours |= fresh

    def check(self, client):
        """Returns the name of the index that served."""
        colour = self.chance.randrange(100)
        expected = sorted(key for key, own in self.colours.items() if own == colour)
        assert found_keys(client, where={"value.colour": colour}, limit=1000) == expected
        result = client.read("count", plugin="kv", where={"value.colour": {"gte": 0}})
        assert result["count"] == len(self.colours)
        return result["index"]


@pytest.mark.parametrize(("store", "kills"), [("sqlite", 4), ("postgres", 1)])
def test_an_index_that_is_changed_and_built_through_writes_and_kills_ends_whole(request, new_bus, store, kills):
    plant, stock = Plant(new_bus(), store=store_table(request, store)), Stock(20_000)
    stock.paint(plant.client)
    for _ in range(kills):
        for settings in (BY_SIZE, BY_COLOUR):
            plant.reload(settings)
            stock.paint(plant.client, 200)
        assert not plant.client.read("stats")["indexes"]["colour"]["ready"] or stock.check(plant.client) == "colour"
        plant.restart()
        stock.check(plant.client)
        assert_succeeded(plant.bus.tool("verify"))
    wait_for_indexes(plant.client)
    assert stock.check(plant.client) == "colour"
    assert_succeeded(plant.bus.tool("verify"))


def test_power_cuts_leave_an_index_in_step_with_its_entities(new_disk):
    disk, stock = new_disk(BY_COLOUR), Stock(5000)
    for _ in range(3):
        client = disk.boot()
        wait_for_indexes(client)
        assert stock.check(client) == "colour"
        stock.paint(client, 3000)
        disk.cut_power()
        assert_succeeded(disk.bus.tool("verify"))


@pytest.mark.parametrize("store", STORES)
def test_a_whole_index_is_not_built_again_at_a_start(request, new_bus, store):
    plant, stock = Plant(new_bus(), BY_COLOUR, store_table(request, store)), Stock(5000)
    stock.paint(plant.client)
    wait_for_indexes(plant.client)
    plant.restart()
    assert plant.client.read("stats")["indexes"] == {"colour": {"ready": True}}


def test_an_index_travels_with_a_backup_and_a_migration(new_bus, server, schema):
    plant, stock = Plant(new_bus(), BY_COLOUR), Stock(500)
    stock.paint(plant.client)
    wait_for_indexes(plant.client)
    assert_succeeded(plant.bus.tool("backup", plant.bus.folder / "copy"))
    restored = new_bus(BY_COLOUR)
    assert_succeeded(restored.tool("restore", plant.bus.folder / "copy"))
    assert stock.check(restored.up().connect()) == "colour"
    restored.down()
    assert_succeeded(restored.tool("migrate", "--to", server.url(), "--schema", schema))
    assert stock.check(new_bus(server.store(schema) + BY_COLOUR).up().connect_once_leading()) == "colour"


def test_the_leaders_configuration_says_which_indexes_there_are(new_daemon):
    first, stock = new_daemon(BY_COLOUR).up(), Stock(500)
    stock.paint(first.connect_once_leading())
    second = new_daemon().up()
    first.down()
    client = second.connect_once_leading()
    stock.paint(client)
    assert stock.check(client) is None
    first.up()
    second.down()
    client = first.connect_once_leading()
    wait_for_indexes(client)
    assert stock.check(client) == "colour"


@pytest.mark.parametrize("descending", [False, True])
def test_a_search_finds_what_lies_between_long_runs_of_removed_entries(new_bus, descending):
    client = new_bus(BY_COLOUR).up().connect()
    keys = [f"k{number:05}" for number in range(15_000)]
    client.pour(("kv.set", key, {"value": {"colour": 1}}) for key in keys)
    # An erasure ends only after a checkpoint, so the store has all those entries.
    client.read("erase", plugin="kv", key=keys.pop())
    wait_until(lambda: not client.read("get", plugin="kv", key="k14999", raw=True).get("erasing"))
    kept = [keys[5000], keys[5001], keys[10_000]]
    client.pour(("kv.set", key, {"value": {"colour": 2}}) for key in keys if key not in kept)
    found = found_keys(client, where={"value.colour": 1}, order="value.colour", descending=descending, limit=2)
    assert found == sorted(kept, reverse=descending)


def test_verify_names_an_index_that_lacks_an_entry(new_bus):
    plant = Plant(new_bus(), BY_COLOUR + '[retention]\nage = "1ms"')
    plant.client.must("kv.set", "k", {"value": {"colour": "vermilion"}})
    wait_until(lambda: plant.client.read("stats")["oldest"] == 2)
    wait_for_indexes(plant.client)
    plant.bus.down()
    with closing(sqlite3.connect(plant.bus.data / "busbar.db")) as database, database:
        assert database.execute("DELETE FROM rows WHERE instr(key, ?)", [b"vermilion"]).rowcount == 1
    done = plant.bus.tool("verify")
    assert done.returncode == 1 and "colour" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (index("i", "a", plugin="fridge"), "index[0].plugin"),
        (index("i", "a", plugin="bus"), "index[0].plugin"),
        (index("i", "a") + index("j", "a\\"), "index[1].fields"),
        (index("i", ""), "index[0].fields"),
        (index("", "a"), "index[0].name"),
        ('[[index]]\nname = "i"\nfields = ["a"]', "index[0].plugin"),
        ('[index]\nname = "i"\nplugin = "kv"\nfields = ["a"]', "[[index]]"),
    ],
)
def test_a_bad_index_is_named_by_check(new_bus, settings, named):
    done = new_bus(settings).tool("check")
    assert done.returncode == 78 and named in done.stderr, done.stderr
