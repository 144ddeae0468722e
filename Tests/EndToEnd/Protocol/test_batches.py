"""bus.batch: all of its commands commit, or none."""

import json
import random
from datetime import timedelta

import pytest
import zmq
from clocks import Machine
from erasing import erase, traces
from harness import HOUR_MS, MIB, ONE, assert_succeeded, code, unused_endpoint, wait_until
from plant import JAMMED, OPEN, STORES, THEN, Plant, store_table
from query_model import found_keys, index, wait_for_indexes

BAKE = {"command": "oven.bake", "key": "left"}
REFUSED = {"command": "lease.release", "key": "crane", "data": {"holder": "nobody"}}


@pytest.fixture
def plant(new_bus):
    return Plant(new_bus())


def add(key, amount=1, **more):
    return {"command": "counter.add", "key": key, "data": {"amount": amount}, **more}


def put(key, value, **more):
    return {"command": "kv.set", "key": key, "data": {"value": value, **more}}


def batch(*commands, **more):
    return {"command": "bus.batch", "data": {"commands": commands}, **more}


def fault(reply):
    return code(reply), reply["error"].get("index")


@pytest.mark.parametrize("store", STORES)
def test_random_batches_leave_what_their_commands_would_or_nothing(request, new_bus, store):
    plant = Plant(new_bus(), index("value", "value"), store_table(request, store))
    chance, values, replies, head = random.Random(20), {}, [], 0
    wait_for_indexes(plant.client)

    def random_command():
        key, value = chance.choice("abcdef"), chance.randrange(3)
        choices = [put(key, value), put(key, value, ttl_ms=HOUR_MS), {"command": "kv.delete", "key": key}, REFUSED]
        return chance.choices(choices, [6, 4, 4, 1])[0]

    def assert_stored():
        for value in range(3):
            expected = sorted(key for key, data in values.items() if data["value"] == value)
            assert found_keys(plant.client, where={"value": value}) == expected
        assert sorted(timer["key"] for timer in plant.timers()) == sorted(
            key for key in values if "ttl_ms" in values[key]
        )
        assert plant.client.read("ping")["head"] == head

    for number in range(120):
        commands = [random_command() for _ in range(chance.randint(1, 10))]
        replies.append((commands, reply := plant.client.ask(**batch(*commands, id=str(number)))))
        if REFUSED in commands:
            assert fault(reply) == ("refused", commands.index(REFUSED))
        for command, own in zip(commands, reply["result"]["replies"], strict=True) if reply["ok"] else ():
            old, new = values.pop(command["key"], {}), command.get("data", {})
            values |= {command["key"]: new} if new else {}
            is_change = old.get("value") != new.get("value")
            head += is_change
            assert (own.get("seq"), own["state"]) == (
                head if is_change else None,
                {"value": new["value"]} if new else None,
            )
        assert_stored()
    plant.restart()
    assert_stored()
    for number, (commands, reply) in enumerate(replies):
        assert plant.client.ask(**batch(*commands, id=str(number))) == reply | {"duplicate": True}
    assert_succeeded(plant.bus.tool("verify"))


def test_power_cuts_leave_no_part_of_a_batch(new_disk):
    disk, chance, acknowledged = new_disk(), random.Random(20), []
    for life in range(4):
        client = disk.boot()
        assert sum(entity["state"]["value"] for entity in client.read("list", plugin="counter")["entities"]) == 0
        assert all(client.read("status", id=id)["status"] == "done" for id in acknowledged)
        for number in range(100):
            moves = [add(f"k{chance.randrange(20)}", amount) for amount in [*[1] * 99, -99]]
            client.post(**batch(*moves, id=f"{life}-{number}"))
        acknowledged += [client.reply()["id"] for _ in range(chance.randint(1, 30))]
        disk.cut_power()
    assert_succeeded(disk.bus.tool("verify"))


def test_a_batch_past_the_limit_on_an_outcome_is_too_large_and_leaves_nothing(client):
    client.must(**put("k", {"bulk": "x" * (MIB - 1000)}))
    patches = [{"command": "kv.patch", "key": "k", "data": {"patch": {"n": number}}} for number in range(999)]
    assert code(client.ask(**batch(add("a"), *patches))) == "too_large"
    assert client.must(**batch(add("a"), *patches[:3]))["result"]["replies"][-1]["seq"] == 5


def test_a_batch_has_an_id_of_the_daemons_or_one_of_full_length(client):
    made = client.must(**batch(add("a"), add("b")))["id"]
    client.must(**batch(add("a"), id="x" * 128))
    assert [change["id"] for change in client.read("changes")["changes"]] == [
        f"{made}#0",
        f"{made}#1",
        "x" * 128 + "#0",
    ]
    assert client.read("trace", id=made)["settled"]


def test_a_repeat_joins_a_batch_that_runs(plant):
    request = batch(add("a"), BAKE, id="both")
    callers = [plant.bus.connect().submit(**request) for _ in range(2)]
    assert code(plant.client.ask(**batch(add("b"), id="both"))) == "id_reused"
    plant.client.report(plant.client.take(), state=1)
    first, second = (caller.reply() for caller in callers)
    assert (first["result"], plant.client.total("a")) == (second["result"], 1)


def test_a_batch_that_expires_in_line_frees_those_behind_it(plant):
    plant.caller.post(**BAKE)
    task = plant.client.take()
    late = plant.bus.connect().submit(**batch(add("a"), BAKE, expires_ms=300))
    assert plant.client.must(**add("a"))["state"] == {"value": 1}
    assert code(late.reply()) == "expired"
    plant.client.report(task)
    assert plant.client.read("work", plugin="oven")["tasks"] == []


def test_a_batch_that_loses_a_right_in_line_does_not_begin(new_site):
    site = new_site(panel='send = "*"').up()
    site.connect("operator").post(**BAKE)
    task = site.operator.take()
    panel = site.connect("panel").submit(**batch(BAKE, add("a")))
    site.reload(panel='send = "oven.*"')
    assert fault(panel.reply()) == ("forbidden", 1)
    site.operator.report(task)
    assert (site.operator.read("work", plugin="oven")["tasks"], site.total("a")) == ([], 0)


def test_a_batch_builds_on_no_value_whose_ttl_has_ended(new_bus):
    machine = Machine(new_bus())
    machine.start().pour(("kv.set", f"k{n}", {"value": {"old": 1}, "ttl_ms": HOUR_MS}) for n in range(5000))
    machine.bus.crash()
    machine.set_clock(timedelta(hours=2))
    patch = {"command": "kv.patch", "key": "k4999", "data": {"patch": {"new": 1}}}
    assert machine.boot().must(**batch(add("a"), patch))["result"]["replies"][1]["state"] == {"value": {"new": 1}}


def test_a_later_step_may_not_publish_what_an_earlier_one_hid(plant):
    plant.caller.post(**batch(BAKE, BAKE))
    plant.client.report(plant.client.take(), state={"pin": 1}, view="locked", state_version=2)
    task = plant.client.take()
    assert (task["has_view"], task["state_version"]) == (True, 2)
    assert plant.client.report(task, state={"pin": 2})["rejected"]
    assert fault(plant.caller.reply()) == ("internal", 1)
    assert [failure["error"]["code"] for failure in plant.inspect()["failures"]] == ["internal"]


def test_a_batch_that_fails_counts_for_the_plugin_that_failed_it_and_is_in_that_entitys_history(client):
    client.ask(**batch(add("a"), REFUSED, id="move"))
    (entry,) = client.read("history", plugin="lease", key="crane", all=True)["entries"]
    assert (entry["id"], entry["data"], entry["error"]["index"]) == ("move", REFUSED["data"], 1)
    outcomes = client.read("stats")["outcomes"]
    assert (outcomes["counter"]["ok"], outcomes["lease"].get("refused")) == (0, 1)


def test_its_follow_ups_keep_their_order_and_their_thens_through_a_crash(plant):
    plant.caller.post(**batch(BAKE, BAKE, id="bake"))
    for number in range(2):
        plant.client.report(plant.client.take(), send=[OPEN | THEN | {"context": number}])
    assert plant.caller.reply()["ok"]
    plant.restart()
    for number in range(2):
        plant.client.report(plant.client.take("valve"))
        assert plant.heard()["context"] == number
    assert plant.client.read("trace", id="bake")["settled"]


def test_a_repair_waits_for_a_batch_that_has_begun(plant):
    plant.client.count("a")
    plant.caller.post(**batch(add("a"), BAKE))
    task = plant.client.take()
    repair = {"plugin": "counter", "key": "a", "state": {"value": 9}, "expect": 1}
    mender = plant.bus.connect().submit("bus.put", data=repair)
    plant.client.report(task)
    assert (code(plant.caller.reply()), code(mender.reply()), plant.client.total("a")) == ("ok", "conflict", 2)


@pytest.mark.parametrize("store", STORES)
def test_erasing_one_of_its_entities_leaves_the_others_their_part(request, new_bus, store):
    plant = Plant(new_bus(), store=store_table(request, store))
    requests = [batch(put("gone", "<<gone>>"), put("kept", "<<kept>>"), put("gone", "<<gone>>"), id="done")]
    requests.append(batch(put("gone", "<<gone, refused>>"), REFUSED, id="refused"))
    first = [plant.client.ask(**each) for each in requests]
    plant.caller.post(**batch(add("a"), BAKE | {"data": {"to": "<<gone, data>>"}}, id="jammed"))
    plant.client.report(plant.client.take(), refuse=JAMMED | {"message": "<<gone, message>>"})
    plant.caller.reply()
    plant.client.read("erase", plugin="oven", key="left")
    erase(plant.client, "kv", "gone")
    assert traces(request, plant.bus, ["<<gone", "<<kept"]) == {"<<kept"}
    plant.restart()
    done, refused = (plant.client.ask(**each) for each in requests)
    assert done["duplicate"] and done["result"]["replies"][1] == first[0]["result"]["replies"][1]
    assert (refused["duplicate"], fault(refused)) == (True, ("refused", 1))
    assert "<<gone" not in json.dumps([done, plant.client.read("status", id="jammed")])
    assert_succeeded(plant.bus.tool("verify"))


def test_a_batch_is_not_run_again_once_one_of_its_plugins_has_lost_its_changes(plant):
    request = batch(put("probe", 1), add("a"), id="both")
    plant.client.must(**request)
    plant.reload('[retention]\nplugins.kv.age = "1ms"')
    wait_until(lambda: plant.client.outcome("changes", after=0) == "gone")
    plant.restart()
    reply = plant.client.ask(**request, age_ms=HOUR_MS)
    assert (reply.get("duplicate") or code(reply) == "id_expired") and plant.client.total("a") == 1
    assert_succeeded(plant.bus.tool("verify"))


def test_a_swift_plugins_secret_command_is_refused_and_not_quoted(new_bus):
    client = new_bus(program="diner").up().connect()
    reply = client.ask(**batch({"command": "account.logIn", "key": "ann", "data": {"password": "HIDDEN"}}))
    assert fault(reply) == ("bad_data", 0) and "HIDDEN" not in json.dumps(reply)


def test_a_batch_that_traps_is_refused_after_three_crashes(new_bus):
    bus = new_bus(program="busbar-testbed")
    request = batch(add("a"), {"command": "hazard.trap", "key": "k", "data": {"afterMilliseconds": 0}}, id="trap")
    for _ in range(3):
        client = bus.up({"SWIFT_BACKTRACE": "enable=no"}).connect()
        client.post(**request)
        assert bus.process.wait(20) != 0
        client.socket.close()
    client = bus.up().connect()
    assert (code(client.ask(**request)), client.total("a")) == ("internal", 0)


def test_an_input_without_a_reply_cannot_be_a_batch(new_bus):
    push = unused_endpoint()
    bus = new_bus(f'push = "{push}"').up()
    client = bus.connect()
    bus.open_socket(zmq.PUSH, push).send_json(batch({"command": "counter.add", "key": "a", "data": ONE}))
    wait_until(lambda: client.read("stats")["rejected_inputs"] == 1)
    assert client.total("a") == 0
