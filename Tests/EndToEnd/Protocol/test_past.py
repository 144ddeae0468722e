"""An entity as it was at a time, and the changes since one."""

import random
from datetime import timedelta

import pytest
from clocks import Machine, moment
from harness import ONE, wait_until
from plant import STORES, Plant, store_table

TICK = timedelta(microseconds=1)


def journal(client, **place):
    changes, page = [], client.read("changes", limit=10_000, **place)
    while page["next"] < page["head"]:
        changes += page["changes"]
        page = client.read("changes", limit=10_000, after=page["next"])
    return changes + page["changes"]


def as_of(client, plugin, key, time):
    return client.read("get", plugin=plugin, key=key, at=time.isoformat())


@pytest.mark.parametrize("store", STORES)
def test_the_past_is_what_the_journal_says(request, new_bus, store):
    plant, chance = Plant(new_bus(), store=store_table(request, store)), random.Random(19)
    for _ in range(80):
        keys = chance.choices(["busy", "a", "a/b", "rare"], [40, 5, 5, 0.2], k=chance.randint(1, 40))
        commands = [("kv.set", key, {"value": chance.random()}) for key in keys]
        plant.client.pour(each if chance.random() < 0.8 else ("kv.delete", each[1]) for each in commands)
    plant.restart()
    changes = [(moment(change["time"]), change) for change in journal(plant.client)]
    for _ in range(30):
        time = chance.choice(changes)[0] + chance.choice([-1, 0, 1]) * TICK
        for key in ("busy", "a", "rare", "never"):
            earlier = [change for at, change in changes if at <= time and change["key"] == key]
            last = earlier[-1] if earlier and earlier[-1]["state"] else {"seq": 0, "state": None}
            assert as_of(plant.client, "kv", key, time) == {"version": last["seq"], "state": last["state"]}
        later = [change for at, change in changes if at >= time]
        assert plant.client.read("changes", since=time.isoformat(), limit=3)["changes"] == later[:3]


def test_a_change_counts_from_the_time_that_its_task_was_given(new_bus):
    plant = Plant(new_bus())
    plant.caller.post("oven.bake", "left")
    task = plant.client.take()
    wait_until(lambda: plant.client.count("door") or journal(plant.client)[-1]["time"] > task["time"])
    later = journal(plant.client)[-1]
    plant.client.report(task, state=1)
    assert as_of(plant.client, "oven", "left", moment(task["time"]))["state"] == 1
    assert journal(plant.client, since=later["time"])[0] == later


def test_a_batch_has_the_time_at_which_it_began_so_the_past_shows_no_part_of_it(new_bus):
    plant = Plant(new_bus())
    steps = [{"command": "oven.bake", "key": key} for key in ("left", "right")]
    plant.caller.post(
        "bus.batch", data={"commands": [*steps, {"command": "counter.add", "key": "loaves", "data": ONE}]}
    )
    first = plant.client.take()
    wait_until(lambda: plant.client.count("door") or journal(plant.client)[-1]["time"] > first["time"])
    plant.client.report(first, state=1)
    plant.client.report(second := plant.client.take(), state=2)
    assert plant.caller.reply()["ok"]
    assert {each["time"] for each in (second, *journal(plant.client)[-3:])} == {first["time"]}
    entities, begun = [("oven", "left"), ("oven", "right"), ("counter", "loaves")], moment(first["time"])
    for time, states in [(begun - TICK, [None] * 3), (begun, [1, 2, {"value": 1}])]:
        assert [as_of(plant.client, *entity, time)["state"] for entity in entities] == states
        assert sum("batch" in change for change in journal(plant.client, since=time.isoformat())) == 3
    assert sum("batch" in change for change in journal(plant.client, since=(begun + TICK).isoformat())) in (0, 3)


def test_after_the_clock_was_set_back_the_last_change_by_seq_counts_and_since_skips_nothing(new_bus):
    machine = Machine(new_bus())
    client, start = machine.start(), machine.now()
    for hours in [0, 6, *[2] * 20, 8]:
        machine.set_clock(timedelta(hours=hours))
        client.must("counter.add", "door", ONE)
    assert [as_of(client, "counter", "door", start + timedelta(hours=h))["version"] for h in (1, 3, 7)] == [1, 22, 22]
    assert journal(client, since=(start + timedelta(hours=5)).isoformat())[0]["seq"] == 2


def test_since_waits_like_any_poll_and_gives_a_place_to_go_on_from(bus, client):
    client.count("old")
    since = (moment(journal(client)[0]["time"]) + TICK).isoformat()
    reader = bus.connect().submit("bus.changes", data={"since": since, "topic": "kv/", "wait_ms": 20_000})
    client.must("kv.set", "new", {"value": 1})
    page = reader.reply()["result"]
    assert ([change["key"] for change in page["changes"]], page["next"]) == (["new"], 2)


def test_the_past_needs_the_right_to_read_now(new_site):
    site = new_site(panel='read = "counter/mine/"').up()
    site.operator.count("mine", "theirs")
    panel, past = site.connect("panel"), {"plugin": "counter", "at": "2999-01-01T00:00:00Z"}
    assert [panel.outcome("get", key=key, **past) for key in ("mine", "theirs")] == ["ok", "forbidden"]
    assert panel.outcome("get", key="mine", raw=True, **past) == "forbidden"
    assert [change["key"] for change in journal(panel, since="2001-01-01T00:00:00Z")] == ["mine"]
