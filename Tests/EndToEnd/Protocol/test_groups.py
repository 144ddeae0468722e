"""Consumer groups: every change is handled, each entity's in order, whatever members and the daemon do."""

import json
import random

import pytest
from erasing import erase, traces
from faulty_disk import fill
from harness import HOUR_MS, MIB, ONE, assert_succeeded, code, wait_until
from plant import STORES, Plant, serve, store_table

QUICK = '[retry]\nfirst = "1ms"\nlongest = "1ms"\nattempts = 3\n'


@pytest.fixture
def plant(new_bus):
    return Plant(new_bus(), QUICK)


def take(client, group="mail", **more):
    return client.read("consume", group=group, **{"wait_ms": 15_000} | more)["deliveries"]


def report(client, delivery, group="mail", **outcome):
    """Returns whether the report was taken."""
    done = [{"delivery": delivery["delivery"], **outcome}]
    return client.read("consume", group=group, limit=0, done=done)["stale"] == []


def seqs(*deliveries):
    return [change["seq"] for delivery in deliveries for change in delivery["changes"]]


def drain(client, group="mail", **more):
    """Handles all that the group has, and returns the changes."""
    changes = []
    client.read("consume", group=group, limit=0, **more)
    while client.read("stats")["groups"][group]["lag"]:
        for delivery in take(client, group, wait_ms=100, limit=10_000):
            assert report(client, delivery, group)
            changes += delivery["changes"]
    return sorted(changes, key=lambda change: change["seq"])


class Model:
    """Acts at random on one group, and knows what it may be given."""

    def __init__(self, plant, seed):
        self.plant, self.chance = plant, random.Random(seed)
        self.unhandled = {key: [] for key in ("a", "a/b", "b", "c", "d")}
        self.failures, self.out, self.parked = dict.fromkeys(self.unhandled, 0), {}, set()

    def write(self):
        for key in self.chance.choices(list(self.unhandled), k=self.chance.randint(1, 4)):
            self.unhandled[key].append(self.plant.client.must("counter.add", key, ONE)["seq"])
        self.plant.client.must("kv.set", "elsewhere", {"value": self.chance.random()})

    def take(self):
        limit = self.chance.choice([1, 2, 5, 100])
        deliveries = take(self.plant.client, topic="counter/", limit=limit, wait_ms=0, lease_ms=HOUR_MS)
        assert len(seqs(*deliveries)) <= limit
        for delivery in deliveries:
            key, given = delivery["changes"][0]["key"], seqs(delivery)
            assert key not in self.out.keys() | self.parked
            assert (given, delivery["attempt"]) == (self.unhandled[key][: len(given)], self.failures[key] + 1)
            assert len(given) == 1 or not self.failures[key]
            self.out[key] = delivery

    def report(self, outcomes=({}, {}, {"fail": "No."}, {"fail": "No."}, {"park": "Odd."})):
        if not self.out:
            return
        key, outcome = self.chance.choice(sorted(self.out)), self.chance.choice(outcomes)
        delivery = self.out.pop(key)
        size = len(delivery["changes"])
        handled = 0 if outcome else size
        if self.chance.random() < 0.3:
            handled = self.chance.randrange(size)
            outcome = outcome | {"handled": handled}
        assert report(self.plant.client, delivery, **outcome) and not report(self.plant.client, delivery)
        del self.unhandled[key][:handled]
        self.failures[key] = (0 if handled else self.failures[key]) + ("fail" in outcome or "park" in outcome)
        if "park" in outcome or self.failures[key] == 3:
            self.parked.add(key)

    def mend(self):
        entries = self.plant.parked()
        assert {each["key"]: each["seq"] for each in entries} == {key: self.unhandled[key][0] for key in self.parked}
        for entry in entries[:1]:
            verb = self.chance.choice(["retry", "discard"])
            self.plant.client.read(verb, id=entry["id"])
            self.parked.remove(entry["key"])
            self.failures[entry["key"]] = 0
            del self.unhandled[entry["key"]][: verb == "discard"]

    def check_stats(self):
        def agrees():
            stats = self.plant.client.read("stats")
            oldest = min((each[0] for each in self.unhandled.values() if each), default=stats["head"] + 1)
            expected = {"lag": stats["head"] - oldest + 1, "out": len(self.out), "parked": len(self.parked)}
            return stats["groups"]["mail"] == expected | {"topic": "counter/"}

        wait_until(agrees)

    def crash(self):
        self.plant.restart()
        assert not any(report(self.plant.client, delivery) for delivery in self.out.values())
        self.out = {}


@pytest.mark.parametrize(("store", "seed", "lives"), [("sqlite", 1, 2), ("sqlite", 2, 5), ("postgres", 3, 2)])
def test_a_group_gives_what_the_model_allows_and_in_the_end_everything(request, new_bus, store, seed, lives):
    model = Model(Plant(new_bus(), QUICK, store_table(request, store)), seed)
    model.take()
    for _ in range(lives):
        for step in model.chance.choices([model.write, model.take, model.report, model.mend], [2, 3, 5, 1], k=150):
            step()
        model.check_stats()
        model.crash()

    def finish_some():
        model.mend()
        model.take()
        model.report([{}])
        return not any(model.unhandled.values())

    wait_until(finish_some)
    model.check_stats()
    assert_succeeded(model.plant.bus.tool("verify"))


@pytest.mark.parametrize("store", STORES)
def test_a_backlog_behind_a_parked_change_outlives_a_crash_and_nothing_handled_comes_again(request, new_bus, store):
    plant = Plant(new_bus(), store=store_table(request, store))
    plant.client.count("stuck")
    report(plant.client, *take(plant.client), park="Odd.")
    plant.client.pour(("counter.add", "stuck" if number % 2 else f"k{number}", ONE) for number in range(6000))
    handled = 0
    while handled < 3000:
        deliveries = take(plant.client, limit=1000)
        plant.client.read(
            "consume", group="mail", limit=0, done=[{"delivery": each["delivery"]} for each in deliveries]
        )
        handled += len(seqs(*deliveries))
    plant.restart()
    plant.client.read("retry", id=plant.parked()[0]["id"])
    assert [change["seq"] for change in drain(plant.client)] == list(range(1, 6002, 2))


def test_a_power_cut_takes_back_no_report(new_disk):
    disk = new_disk()
    client = disk.boot()
    client.count("a", "b")
    report(client, *take(client, limit=1))
    disk.cut_power()
    assert seqs(*take(disk.boot())) == [2]


def test_a_report_that_a_full_disk_refused_has_not_counted(new_disk):
    disk = new_disk()
    client = disk.boot()
    client.count("a")
    (delivery,) = take(client, topic="counter/")
    disk.set("capacity", disk.used() + MIB)
    fill(client)
    reply = client.ask("bus.consume", data={"group": "mail", "limit": 0, "done": [{"delivery": delivery["delivery"]}]})
    disk.bus.crash()
    disk.clear("capacity")
    assert (code(reply), len(drain(disk.boot()))) in [("ok", 0), ("unavailable", 1)]


def test_a_reply_ends_at_four_mebibytes(plant):
    for number in range(12):
        plant.client.must("kv.set", "ab"[number % 2], {"value": [number, "x" * 900_000]})
    deliveries = take(plant.client)
    assert len(json.dumps(deliveries)) < 5 * MIB
    assert all(report(plant.client, delivery) for delivery in deliveries)
    assert len(seqs(*deliveries)) + len(drain(plant.client)) == 12


def test_a_delivery_has_neither_data_nor_hidden_state(plant):
    serve(plant.caller, plant.client, "oven.unlock", "left", {"data": {"pin": "HIDDEN"}}, state="HIDDEN", view=1)
    plant.bake(request={"data": {"to": "HIDDEN"}}, state=["HIDDEN"], view=2)
    changes = drain(plant.client)
    assert [change["state"] for change in changes] == [1, 2] and "HIDDEN" not in json.dumps(changes)


def test_a_token_is_good_only_in_its_own_group_and_not_in_a_later_one_of_that_name(plant):
    plant.client.count("a")
    (mine,), (theirs,) = take(plant.client), take(plant.client, "audit")
    assert not report(plant.client, theirs)
    plant.client.read("forget", group="mail")
    (anew,) = take(plant.client)
    assert not report(plant.client, mine)
    assert report(plant.client, anew) and report(plant.client, theirs, "audit")


def test_a_report_cannot_have_handled_more_than_its_delivery_had(plant):
    plant.client.count("a", "a")
    (delivery,) = take(plant.client)
    for outcome in [{"handled": 3}, {"handled": 2, "fail": "No."}, {"handled": 0, "extend": True}]:
        done = [{"delivery": delivery["delivery"], **outcome}]
        assert plant.client.outcome("consume", group="mail", done=done) == "bad_data", outcome
    assert report(plant.client, delivery, handled=2) and drain(plant.client) == []


def test_parked_changes_are_paged_with_the_parked_follow_ups(plant):
    plant.send(*({"command": "no.such", "key": key} for key in "abc"))
    plant.client.count("a", "b", "c")
    for group in ("mail", "audit"):
        assert all(report(plant.client, delivery, group, park="Odd.") for delivery in take(plant.client, group))
    for limit in (1, 2, 3):
        assert [each for page in plant.client.pages("parked", limit=limit) for each in page["parked"]] == plant.parked()
    assert len(plant.parked()) == plant.client.read("stats")["parked"] == 9


def test_forgetting_a_group_answers_its_waiting_members(plant):
    plant.client.read("consume", group="mail")
    plant.caller.submit("bus.consume", data={"group": "mail", "wait_ms": 60_000})
    plant.client.read("forget", group="mail")
    assert not plant.caller.reply().get("result", {}).get("deliveries")
    assert plant.client.read("stats")["groups"] == {}


def test_a_member_that_left_while_it_waited_is_given_nothing(plant):
    plant.caller.submit("bus.consume", data={"group": "mail", "wait_ms": 60_000, "lease_ms": HOUR_MS})
    plant.caller.socket.close()
    wait_until(lambda: plant.bus.connect().read("ping"))
    plant.client.count("a")
    assert seqs(*take(plant.client)) == [1]


# With the rest of the bus


@pytest.mark.parametrize("store", STORES)
def test_an_erasure_reaches_what_a_group_has_yet_to_hand_out_or_has_parked(request, new_bus, store):
    plant = Plant(new_bus(), QUICK, store_table(request, store))
    for number in range(3):
        plant.bake(state=f"<<state {number}>>")
    report(plant.client, *take(plant.client), fail="No.")
    report(plant.client, *take(plant.client, "audit"), "audit", park="Cannot mail <<state 0>>.")
    plant.client.read("erase", plugin="oven", key="left")
    assert plant.parked() == [] and "<<" not in json.dumps(plant.inspect())
    plant.restart()
    (freed,) = take(plant.client, "audit", limit=1)
    assert (freed["attempt"], seqs(freed)) == (1, [1]) and report(plant.client, freed, "audit", handled=0)
    for group in ("mail", "audit"):
        changes = drain(plant.client, group)
        assert [(change["seq"], change["erased"]) for change in changes] == [(n, True) for n in range(1, 5)]
    erase(plant.client)
    assert traces(request, plant.bus, ["<<state"]) == set()


def test_an_erasure_wakes_a_waiting_member_and_frees_no_other_entitys_change(plant):
    plant.client.count("a", "b")
    assert all(report(plant.client, delivery, park="Odd.") for delivery in take(plant.client))
    plant.caller.submit("bus.consume", data={"group": "mail", "wait_ms": 60_000})
    plant.client.read("erase", plugin="counter", key="a")
    assert seqs(*plant.caller.reply()["result"]["deliveries"])[0] == 1
    assert [(each["key"], each["detail"]) for each in plant.parked()] == [("b", "Odd.")]


def test_inspect_has_an_entitys_parked_changes_with_its_parked_follow_ups(plant):
    plant.bake(state=1, send=[{"command": "no.such", "key": "k"}])
    plant.bake("right", state=1)
    wait_until(plant.parked)
    for group in ("mail", "audit"):
        assert all(report(plant.client, delivery, group, park="Odd.") for delivery in take(plant.client, group))
    for key, keys, count in [("left", ("left", "k"), 3), ("right", ("right",), 2), ("other", (), 0)]:
        share = [each for each in plant.parked() if each["key"] in keys]
        assert (plant.inspect(key=key)["parked"], len(share)) == (share, count)


def test_a_group_holds_a_plugins_changes_past_their_own_age_and_a_new_one_takes_what_is_left(plant):
    plant.client.read("consume", group="mail", topic="kv/")
    for number in range(20):
        plant.client.must("kv.set", "probe", {"value": number})
        plant.client.count("door")
    plant.client.must("lease.acquire", "crane", {"holder": "a", "ttl_ms": HOUR_MS})
    plant.reload('[retention]\nplugins.kv.age = "1ms"\nplugins.counter.age = "1ms"')
    wait_until(lambda: not plant.client.read("stats")["plugin_bytes"].get("counter"))
    assert len(drain(plant.client)) == 20
    wait_until(lambda: not plant.client.read("stats")["plugin_bytes"].get("kv"))
    assert [change["key"] for change in drain(plant.client, "late")] == ["crane"]


def test_after_a_restore_a_group_is_where_the_backup_had_it_under_a_new_store(plant):
    plant.client.count("a", "b")
    report(plant.client, *take(plant.client, limit=1))
    assert_succeeded(plant.bus.tool("backup", "copy"))
    drain(plant.client)
    store = plant.client.read("ping")["store"]
    plant.bus.down()
    assert_succeeded(plant.bus.tool("restore", "copy", "--force"))
    plant.start()
    result = plant.client.read("consume", group="mail", wait_ms=15_000)
    assert (seqs(*result["deliveries"]), result["store"] == store) == ([2], False)


# Rights


def test_a_waiting_member_that_loses_its_right_is_told_and_takes_nothing(new_site):
    site = new_site(panel='read = "counter/"').up()
    site.operator.read("consume", group="mail", topic="counter/")
    panel = site.connect("panel").submit("bus.consume", data={"group": "mail", "wait_ms": 60_000})
    site.reload(panel='read = "kv/"')
    site.operator.count("a")
    assert code(panel.reply()) == "forbidden"
    assert [delivery["attempt"] for delivery in take(site.operator)] == [1]


def test_a_group_is_neither_forgotten_nor_described_by_one_who_may_not_read_it(new_site):
    site = new_site(panel='read = "kv/"', keeper="admin = true").up()
    site.operator.count("HIDDEN")
    report(site.operator, *take(site.operator, topic="counter/HIDDEN/"), park="It has SALARY.")
    panel, keeper = site.connect("panel"), site.connect("keeper")
    for verb, more in [("forget", {}), ("consume", {}), ("consume", {"topic": "kv/"})]:
        reply = panel.ask(f"bus.{verb}", data={"group": "mail", **more})
        assert not reply["ok"] and "HIDDEN" not in json.dumps(reply), reply
    (entry,) = keeper.read("parked")["parked"]
    assert "SALARY" not in json.dumps(entry)
    assert keeper.read("forget", group="mail") == {}
