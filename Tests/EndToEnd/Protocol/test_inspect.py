"""bus.inspect: one entity's state, what waits for it or comes from it, and its latest failures."""

import json
import random

import pytest
from harness import HOUR_MS, ONE, code, wait_until
from plant import JAMMED, OPEN, STORES, THEN, Plant, serve, store_table

LISTS = ("timers", "pending", "parked")
NOTHING = {"version": 0, "state": None, "waiting": 0, "timers": [], "pending": [], "parked": [], "failures": []}


@pytest.fixture
def plant(new_bus):
    return Plant(new_bus(), "[retry]\nattempts = 1")


def test_an_absent_entity_has_nothing_and_an_absent_plugin_is_not_found(plant):
    assert plant.inspect() == plant.inspect("counter", "door") == NOTHING
    assert plant.client.outcome("inspect", plugin="fridge", key="k") == "not_found"


def test_the_state_is_the_view(plant):
    plant.bake(state={"pin": 7450}, view="locked")
    assert plant.inspect() == NOTHING | {"version": 1, "state": "locked"}


@pytest.mark.parametrize("store", STORES)
def test_the_lists_are_the_entitys_share_of_the_whole_lists_whatever_has_happened(request, new_bus, store):
    plant, chance = Plant(new_bus(), store=store_table(request, store)), random.Random(18)
    keys = ["a", "a/", "a/b", "ab", "é"]

    def follow_up(sender):
        entry = {"command": "valve.open", "key": chance.choice(keys), "data": {"by": sender}}
        timer = {"after_ms": chance.randint(1, 9) * HOUR_MS}
        named = timer | {"name": chance.choice("xy")}
        return entry | chance.choice([{}, {}, timer, named, named | {"command": "oven.cool"}])

    def assert_shares():
        whole = {name: getattr(plant, name)() for name in LISTS}
        assert all(whole.values())
        for entity in ({"plugin": plugin, "key": key} for plugin in ("oven", "valve") for key in keys):
            seen = plant.inspect(**entity)
            for name, entries in whole.items():
                assert all(each["from"] == {"plugin": "oven", "key": each["data"]["by"]} for each in entries)
                share = [each for each in entries if entity in (each["from"], target(each))]
                assert seen[name] == share, (entity, name)

    def target(entry):
        return {"plugin": entry["command"].partition(".")[0], "key": entry["key"]}

    for _ in range(2):
        for _ in range(30):
            sender = chance.choice(keys)
            ending = chance.choice([{"state": 1}, {"state": 2, "cancel": ["x"]}, {"delete": True}])
            plant.bake(sender, send=[follow_up(sender) for _ in range(3)], **ending)
        parked = [plant.park() for _ in range(4)]
        plant.client.read("retry", id=parked[0])
        for entry in [{"id": parked[1]}, chance.choice(plant.timers()), plant.pending()[-1]]:
            plant.client.read("discard", id=entry["id"])
        plant.client.report(plant.client.take("valve"), state=1)
        assert_shares()
        plant.restart()
        assert_shares()


def test_a_timer_for_itself_is_listed_once_and_a_schedule_comes_from_no_entity(plant):
    plant.client.must("kv.set", "k", {"value": 1, "ttl_ms": HOUR_MS})
    plant.client.read("schedule", name="nightly", command="kv.set", key="k", data={"value": 2}, after_ms=2 * HOUR_MS)
    own, schedule = plant.inspect("kv", "k")["timers"]
    assert (own["command"], own["from"]) == ("kv.expire", {"plugin": "kv", "key": "k"})
    assert (schedule["name"], schedule["data"], "from" in schedule) == ("nightly", {"value": 2}, False)
    plant.client.read("unschedule", name="nightly")
    plant.client.must("kv.delete", "k")
    assert plant.inspect("kv", "k") == NOTHING


def test_each_list_has_the_first_hundred(plant):
    timers = [OPEN | {"after_ms": (200 - number) * HOUR_MS} for number in range(130)]
    hopeless = [{"command": "no.such", "key": f"k{number}"} for number in range(130)]
    plant.send(*timers, *[OPEN] * 130, *hopeless)
    wait_until(lambda: plant.client.read("stats")["parked"] == 130)
    seen = plant.inspect()
    for name in LISTS:
        assert seen[name] == getattr(plant, name)()[:100], name


def test_large_follow_ups_make_no_reply_too_large_to_deliver(plant):
    for batch in range(5):
        bulky = OPEN | {"after_ms": HOUR_MS, "data": {"bulk": "x" * 1_000_000}}
        assert plant.send(*[bulky] * 8, id=str(batch))["ok"]
    assert 0 < len(json.dumps(plant.inspect()["timers"])) < 6 << 20


def test_waiting_counts_the_clients_commands_that_run_or_are_in_line(plant):
    plant.send(OPEN, OPEN)
    for _ in range(3):
        plant.caller.submit("valve.shut", "gas")
    plant.caller.submit("valve.shut", "water")
    assert [plant.inspect("valve", key)["waiting"] for key in ("gas", "water", "air")] == [3, 1, 0]
    for _ in range(6):
        plant.client.report(plant.client.take("valve"))
    assert plant.inspect("valve", "gas") == NOTHING


def test_failures_are_the_errors_that_are_not_stored(plant):
    plant.bake(request={"id": "refused"}, refuse=JAMMED)
    plant.bake(request={"id": "failed"}, fail="The fan is stuck.")
    plant.bake(request={"id": "rejected"}, reject={"code": "bad_data", "message": "Too hot."})
    plant.client.ask("oven.bake", "left", id="late", expect=9)
    plant.bake(request={"id": "failed"}, state=1)
    failures = plant.inspect()["failures"]
    assert [(each["id"], each["command"], each["error"]["code"]) for each in failures] == [
        ("late", "oven.bake", "conflict"),
        ("rejected", "oven.bake", "bad_data"),
        ("failed", "oven.bake", "internal"),
    ]
    assert "The fan is stuck." in failures[2]["detail"] and "fan" not in failures[2]["error"]["message"]
    assert plant.inspect(key="right")["failures"] == []
    plant.restart()
    assert plant.inspect()["failures"] == []


def test_twenty_failures_are_kept_for_each_of_the_latest_ten_thousand_entities(client):
    def fail(keys):
        for number, key in enumerate(keys):
            client.post("counter.add", key, ONE, id=f"try-{number}", expect=9)
        assert {code(client.reply()) for _ in keys} == {"conflict"}

    def failures(key):
        return [each["id"] for each in client.read("inspect", plugin="counter", key=key)["failures"]]

    fail(["renewed", *["forgotten"] * 25])
    assert failures("forgotten") == [f"try-{number}" for number in range(25, 5, -1)]
    fail([*(f"k{number}" for number in range(9998)), "renewed", "last"])
    assert [len(failures(key)) for key in ("forgotten", "renewed", "k0", "last")] == [0, 2, 1, 1]


def test_a_secret_commands_data_is_in_no_failure_and_no_history(new_bus, plant):
    secret = {"data": {"pin": "7450-7450"}}
    for number, outcome in enumerate([{"fail": "Not 7450-7450."}, {"refuse": JAMMED}, {}, {"state": 1}]):
        serve(plant.caller, plant.client, "oven.unlock", "left", secret | {"id": str(number)}, **outcome)
    diner = new_bus(program="diner").up().connect()
    for password in ["7450-7450", ["7450-7450"], 74507450]:
        assert not diner.ask("account.logIn", "ann", {"password": password})["ok"]
    for client, entity, counts in [
        (plant.client, {"plugin": "oven", "key": "left"}, (1, 3)),
        (diner, {"plugin": "account", "key": "ann"}, (2, 1)),
    ]:
        seen, history = client.read("inspect", **entity), client.read("history", all=True, **entity)
        assert (len(seen["failures"]), len(history["entries"])) == counts
        assert not any(text in json.dumps([seen, history]) for text in ("7450-7450", "74507450"))


def test_it_takes_admin_and_the_right_to_read_the_entity(new_site):
    rights = {"keeper": "admin = true", "reader": 'read = ""', "both": 'admin = true\nread = "oven/left/"'}
    site = new_site(**rights).up()
    outcomes = [site.connect(name).outcome("inspect", plugin="oven", key="left") for name in rights]
    assert outcomes == ["forbidden", "forbidden", "ok"]
    assert site.connect("both").outcome("inspect", plugin="oven", key="left-2") == "forbidden"


def test_no_list_shows_data_that_is_for_or_from_an_entity_which_the_admin_may_not_read(new_site):
    site = new_site("[workers.valve]", keeper='admin = true\nread = "oven/"').up()
    hidden = {"data": {"value": "HIDDEN"}}
    sends = [OPEN | hidden, OPEN | hidden | {"after_ms": HOUR_MS}, {"command": "counter.add", "key": "k"} | hidden]
    sends.append({"command": "kv.set", "key": "salary"} | hidden | THEN)
    serve(site.connect("operator"), site.operator, "oven.bake", "left", send=sends)
    wait_until(lambda: [each["command"] for each in site.operator.read("pending")["pending"]][1:] == ["oven.heard"])
    keeper, entity = site.connect("keeper"), {"plugin": "oven", "key": "left"}
    for verb, arguments, times in [("inspect", entity, 4), ("timers", {}, 1), ("pending", {}, 2), ("parked", {}, 1)]:
        assert json.dumps(site.operator.read(verb, **arguments)).count("HIDDEN") == times, verb
        assert "HIDDEN" not in json.dumps(keeper.read(verb, **arguments)), verb
    assert [len(keeper.read("inspect", **entity)[name]) for name in LISTS] == [1, 2, 1]
