"""bus.erase: nothing of the entity is served from its reply on, and in the end nothing is stored."""

import json
import random
import sqlite3
import time
from contextlib import closing

import pytest
from erasing import erase, traces, wait_for_erasures
from faulty_disk import fill
from harness import HOUR_MS, assert_succeeded, code, wait_until
from plant import JAMMED, OPEN, STORES, THEN, WORKERS, Plant, serve, store_table
from query_model import found_keys, index, wait_for_indexes

LEFT = {"plugin": "oven", "key": "left"}
TO_LEFT = {"command": "oven.tell", "key": "left"}
LATER = {"after_ms": HOUR_MS}
RETRY = "[retry]\nattempts = 1\n"
BY_NAME, BY_TOWN = index("name", "name", plugin="oven"), index("town", "town", plugin="oven")


class Confidences:
    """Tells the oven `left` a different text in each place where the store can hold one of its texts."""

    def __init__(self, plant):
        self.plant, self.texts, self.ids = plant, set(), []
        plant.reload(RETRY + BY_NAME + BY_TOWN)
        wait_for_indexes(plant.client)
        self.in_commands()
        self.in_schedules()
        self.in_follow_ups_to_it()
        self.in_what_it_sent()

    def text(self, place):
        self.texts.add(f"<<{place}>>")
        return f"<<{place}>>"

    def data(self, place):
        return {"data": {"text": self.text(place)}}

    def bake(self, name, key="left", **report):
        own = self.data(f"data of {name}") | {"meta": {"m": self.text(f"meta of {name}")}} if key == "left" else {}
        self.ids.append(name)
        self.plant.bake(key, own | {"id": name}, **report)

    def in_commands(self):
        text = self.text
        self.bake("an earlier life", state={"name": text("earlier state"), "town": text("earlier town")})
        self.bake("a deletion", delete=True, notices=[{"name": "left", **self.data("last words")}])
        self.bake("a large state", state=["x" * 300_000, text("overflow"), "y" * 300_000])
        seq = self.plant.inspect()["version"]
        self.plant.client.read("put", **LEFT, state={"name": text("repaired state")}, expect=seq)
        view = {"name": text("indexed name"), "town": text("name in a dropped index")}
        self.bake("a view", state={"pin": text("hidden state")}, view=view, result=text("result"))
        self.bake("no change", result=text("idle result"))
        self.bake("a refusal", refuse=JAMMED | {"message": text("refusal")})

    def in_schedules(self):
        client = self.plant.client
        for name, place in [("a", "replaced schedule"), ("a", "schedule"), ("b", "removed schedule")]:
            request = {"name": name, **TO_LEFT, **LATER, **self.data(place)}
            client.must("bus.schedule", data=request, id=place, meta={"m": self.text(f"meta of {place}")})
            self.ids.append(place)
        client.read("unschedule", name="b")
        client.read("schedule", name="c", **TO_LEFT, after_ms=1, **self.data("fired schedule"))
        client.report(client.take())

    def in_follow_ups_to_it(self):
        client = self.plant.client

        def send(place, **more):
            self.bake(place, f"sender of {place}", state="kept", send=[TO_LEFT | self.data(place) | more])

        for place, more, report in [
            ("finished follow-up", {"meta": {"m": self.text("follow-up's meta")}}, {}),
            ("refused follow-up", {}, {"refuse": JAMMED | {"message": self.text("follow-up's refusal")}}),
            ("given-up follow-up", {"attempts": 1}, {"fail": "No."}),
            ("discarded follow-up", {}, {"reject": {"code": "bad_data", "message": self.text("discarded error")}}),
            ("parked follow-up", {}, {"fail": self.text("failure's detail")}),
            ("parked timer", {"after_ms": 1}, {"reject": {"code": "bad_data", "message": self.text("parked error")}}),
        ]:
            send(place, **more)
            client.report(client.take(), **report)
        client.read("discard", id=self.plant.parked()[0]["id"])
        send("timer", **LATER)
        send("cancelled timer", name="t", **LATER)
        self.plant.bake("sender of cancelled timer", cancel=["t"])

    def in_what_it_sent(self):
        timers = [
            OPEN | LATER | self.data("own timer"),
            OPEN | LATER | self.data("own cancelled timer") | {"name": "t"},
        ]
        follow_ups = [OPEN | THEN | {"context": self.text(f"context {number}")} for number in range(2)]
        self.plant.bake(send=timers + follow_ups)
        self.plant.bake(cancel=["t"])
        self.plant.client.report(self.plant.client.take("valve"))
        self.plant.heard()

    def served(self):
        """Those of the texts that some read shows."""
        client = self.plant.client
        reads = [(verb, {}) for verb in ("timers", "pending", "parked", "stats")]
        reads += [(verb, {"plugin": "oven"}) for verb in ("list", "find")] + [
            ("count", {"plugin": "oven", "by": "name"})
        ]
        reads += [("get", LEFT | {"raw": True}), ("inspect", LEFT), ("inspect", {"plugin": "valve", "key": "gas"})]
        reads += [("history", LEFT | {"all": True}), ("changes", {"raw": True})]
        changes = client.read("changes", topic="oven/left/")["changes"]
        reads += [("get", LEFT | {"at": change["time"], "raw": True}) for change in changes]
        steps = [step for id in self.ids if "schedule" not in id for step in self.plant.steps(id)]
        ids = self.ids + [each["id"] for step in steps for each in [step, *step.get("timers", [])]]
        reads += [(verb, {"id": id}) for verb in ("status", "trace") for id in ids]
        said = json.dumps([client.ask(f"bus.{verb}", data=data) for verb, data in reads])
        return {text for text in self.texts if text in said}


def fill_journal(client, count=2000):
    client.pour(("kv.set", f"k{number % 50}", {"value": [number, "x" * 1000]}) for number in range(count))


@pytest.fixture
def plant(new_bus):
    return Plant(new_bus(), RETRY)


# The bytes


@pytest.mark.parametrize(
    ("store", "history"),
    [*(("sqlite", each) for each in ("running", "stopped", "killed")), ("postgres", "stopped"), ("postgres", "killed")],
)
def test_no_place_has_an_erased_text(request, new_bus, store, history):
    plant = Plant(new_bus(), store=store_table(request, store))
    plant.bake("left/", state={"name": "<<neighbour>>"})
    told = Confidences(plant)
    fill_journal(plant.client)
    if history == "stopped":
        plant.bus.down()
        plant.start()
    plant.reload(RETRY + BY_NAME)
    assert traces(request, plant.bus, told.texts) == told.texts
    assert len(told.served()) > 25

    head = plant.client.read("erase", **LEFT)["seq"]
    if history == "killed":
        plant.restart()
    assert told.served() == set()
    wait_for_erasures(plant.client)
    assert traces(request, plant.bus, told.texts | {"<<neighbour>>"}) == {"<<neighbour>>"}
    assert_succeeded(plant.bus.tool("verify"))

    plant.restart()
    assert (told.served(), traces(request, plant.bus, told.texts)) == (set(), set())
    assert found_keys(plant.client, "oven", where={"name": {"gte": ""}}) == ["left/"]
    assert plant.client.state("oven", "sender of timer") == "kept"
    assert plant.client.read("stats")["head"] == head
    assert (plant.timers(), plant.parked(), [each["key"] for each in plant.pending()]) == ([], [], ["gas"])


def test_what_retention_has_pruned_is_not_left_in_free_pages(request, plant):
    told = Confidences(plant)
    fill_journal(plant.client)
    plant.reload(RETRY + '[retention]\nage = "1ms"')
    wait_until(lambda: (stats := plant.client.read("stats"))["oldest"] > stats["head"])
    erase(plant.client)
    assert traces(request, plant.bus, told.texts) == set()
    assert_succeeded(plant.bus.tool("verify"))


def test_rows_that_sqlite_has_moved_between_pages_leave_no_copies(request, new_bus):
    plant, chance = Plant(new_bus(), index("value", "value") + '[retention]\nage = "1ms"'), random.Random(19)
    for _ in range(3):
        numbers = chance.sample(range(1500), 800)
        values = {f"k{number}": f"<<{number}>>" + "x" * chance.randrange(400) for number in numbers}
        plant.client.pour(("kv.set", key, {"value": value}) for key, value in values.items())
        plant.bus.down()
        plant.start()
    erased = numbers[:200]
    plant.client.pour(("bus.erase", None, {"plugin": "kv", "key": f"k{number}"}) for number in erased)
    wait_for_erasures(plant.client)
    assert traces(request, plant.bus, [f"<<{number}>>" for number in numbers[:201]]) == {f"<<{numbers[200]}>>"}


def test_many_erasures_amid_writes_and_power_cuts_all_end(request, new_disk):
    disk, chance, lives = new_disk(), random.Random(19), dict.fromkeys(range(20), 0)
    erased = set()
    for _ in range(5):
        client = disk.boot()
        for _ in range(3):
            keys = chance.choices(list(lives), k=300)
            client.pour(("kv.set", str(key), {"value": [f"<<{key} {lives[key]}>>", chance.random()]}) for key in keys)
            for key in chance.sample(keys, 2):
                client.read("erase", plugin="kv", key=str(key))
                erased.add(f"<<{key} {lives[key]}>>")
                lives[key] += 1
        disk.cut_power()
    client = disk.boot()
    wait_for_erasures(client)
    assert traces(request, disk.bus, erased) == set()
    changes = client.read("changes", limit=10_000)["changes"]
    assert [change["seq"] for change in changes] == list(range(1, 4531))
    last_erasure = {change["key"]: change["seq"] for change in changes if change["command"] == "bus.erase"}
    assert all(("erased" in each) == (each["seq"] <= last_erasure.get(each["key"], 0)) for each in changes)
    assert_succeeded(disk.bus.tool("verify"))


def test_an_erasure_is_not_done_while_a_backup_keeps_the_old_pages(request, plant):
    plant.bake(state="<<state>>")
    with closing(sqlite3.connect(f"file:{plant.bus.data}/busbar.db?mode=ro", uri=True)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM journal").fetchone()
        plant.client.read("erase", **LEFT)
        time.sleep(1)
        plant.client.count("door")
        assert plant.client.read("stats")["erasing"] == 1 and plant.client.read("get", **LEFT, raw=True)["erasing"]
        assert "erasing" not in plant.client.read("get", plugin="oven", key="right", raw=True)
    wait_for_erasures(plant.client)
    assert "erasing" not in plant.client.read("get", **LEFT, raw=True)
    assert traces(request, plant.bus, ["<<state>>"]) == set()


def test_a_backup_that_was_made_during_an_erasure_finishes_it_when_restored(request, new_bus, plant):
    plant.bake(state="<<state>>")
    fill_journal(plant.client, 10_000)
    plant.client.read("erase", **LEFT)
    plant.bus.crash()
    assert_succeeded(plant.bus.tool("backup", plant.bus.folder / "copy"))
    restored = new_bus(WORKERS)
    assert_succeeded(restored.tool("restore", plant.bus.folder / "copy"))
    wait_for_erasures(restored.up().connect())
    assert traces(request, restored, ["<<state>>"]) == set()


def test_on_a_full_disk_an_erasure_is_refused_whole_or_finished_later(request, new_disk):
    disk = new_disk()
    client = disk.boot()
    client.must("kv.set", "k", {"value": "<<state>>"})
    disk.set("capacity", disk.used() + (2 << 20))
    fill(client)
    request_to_erase = {"data": {"plugin": "kv", "key": "k"}, "id": "erase"}
    reply = client.ask("bus.erase", **request_to_erase)
    assert (code(reply), client.state("kv", "k")) in [("ok", None), ("unavailable", {"value": "<<state>>"})]
    disk.clear("capacity")
    client.insist("bus.erase", **request_to_erase)
    wait_for_erasures(client)
    assert traces(request, disk.bus, ["<<state>>"]) == set()


# What is under way


def test_a_reply_that_waited_for_its_flow_shows_nothing_that_was_erased_meanwhile(plant):
    plant.caller.post("oven.bake", "left", wait="flow")
    plant.client.report(plant.client.take(), state="<<state>>", result="<<result>>", send=[OPEN])
    plant.client.read("erase", **LEFT)
    plant.client.report(plant.client.take("valve"))
    reply = plant.caller.reply()
    assert reply["ok"] and "<<" not in json.dumps(reply)


def test_its_timer_that_is_with_another_entitys_worker_never_takes_effect(plant):
    plant.send(OPEN | {"after_ms": 1})
    task = plant.client.take("valve")
    plant.client.read("erase", **LEFT)
    assert plant.client.report(task, state="open")["stale"] == [task["task"]]
    assert plant.steps()[0]["timers"][0]["status"] == "discarded" and plant.is_at_rest()


def test_its_follow_up_that_is_with_a_worker_ends_without_its_then(plant):
    plant.send(OPEN | THEN | {"context": "<<context>>"})
    task = plant.client.take("valve")
    plant.client.read("erase", **LEFT)
    assert plant.client.report(task, state="open")["stale"] == []
    assert plant.client.state("valve", "gas") == "open" and plant.is_at_rest()


def test_its_follow_up_that_fails_after_the_erasure_does_not_store_its_context_again(request, plant):
    plant.send(OPEN | THEN | {"context": "<<context>>"})
    task = plant.client.take("valve")
    erase(plant.client)
    plant.client.report(task, fail="The valve is stuck.")
    plant.client.read("discard", id=wait_until(plant.parked)[0]["id"])
    assert plant.is_at_rest() and traces(request, plant.bus, ["<<context>>"]) == set()


@pytest.mark.parametrize("store", STORES)
def test_each_sender_of_what_is_dropped_hears_of_it_once_with_its_context(request, new_bus, store):
    plant = Plant(new_bus(), store=store_table(request, store))
    plant.send(*(OPEN | THEN | {"context": number} for number in range(3)), OPEN | THEN | LATER | {"context": 3})
    plant.park()
    plant.client.read("erase", plugin="valve", key="gas")
    assert [step["status"] for step in plant.steps()[1:4]] == ["discarded"] * 3
    plant.restart()
    heard = sorted((reply["context"], reply["error"]["reason"]) for reply in (plant.heard() for _ in range(4)))
    assert heard == [(number, "discarded") for number in range(4)] and plant.is_at_rest()
    wait_for_erasures(plant.client)
    assert [step["status"] for step in plant.steps()[1:4]] == ["discarded"] * 3


def test_thousands_of_follow_ups_are_dropped_together(plant):
    plant.send(*[OPEN] * 3000, *[OPEN | LATER] * 3000)
    plant.client.read("erase", plugin="valve", key="gas")
    assert plant.is_at_rest()


def test_what_it_sent_to_others_is_theirs(plant):
    plant.send(OPEN | {"data": {"sent": "<<gift>>"}}, meta={"m": "<<meta>>"})
    plant.bake("right", send=[TO_LEFT | THEN])
    plant.client.report(plant.client.take(), state="<<answer>>")
    erase(plant.client)
    plant.restart()
    sent, answer = plant.client.take("valve"), plant.client.take()
    assert (sent["data"], sent["meta"], answer["data"]["state"]) == (
        {"sent": "<<gift>>"},
        {"m": "<<meta>>"},
        "<<answer>>",
    )


# Ids and rights


def test_a_secret_command_and_a_repair_are_still_not_repeated(plant):
    serve(plant.caller, plant.client, "oven.unlock", "left", {"id": "unlock", "data": {"pin": 1}}, state=1)
    put = {"data": LEFT | {"state": 2, "expect": 1}, "id": "put"}
    plant.client.must("bus.put", **put)
    erase(plant.client)
    for reply in [
        plant.client.must("oven.unlock", "left", {"pin": 2}, id="unlock"),
        plant.client.must("bus.put", **put),
    ]:
        assert reply["duplicate"] and reply["erased"]
    assert code(plant.client.ask("oven.unlock", "right", {"pin": 1}, id="unlock")) == "id_reused"
    assert plant.client.read("ping")["head"] == 3


def test_an_entity_of_a_plugin_that_is_no_longer_served_can_be_erased(request, plant):
    plant.bake(request={"data": {"text": "<<data>>"}}, state="<<state>>")
    plant.bake("right", state="kept")
    plant.bus.write_config()
    plant.client.read("reload")
    assert plant.client.outcome("get", **LEFT) == plant.client.outcome("erase", plugin="oven", key="x") == "not_found"
    erase(plant.client)
    assert traces(request, plant.bus, ["<<data>>", "<<state>>"]) == set()
    plant.reload("")
    assert [plant.client.state("oven", key) for key in ("left", "right")] == [None, "kept"]
    assert_succeeded(plant.bus.tool("verify"))


def test_an_erased_schedule_is_not_set_again_by_its_repeat(plant):
    schedule = {"data": {"name": "n", **TO_LEFT, **LATER}, "id": "plan"}
    plant.client.must("bus.schedule", **schedule)
    erase(plant.client)
    assert plant.client.must("bus.schedule", **schedule)["duplicate"] and plant.timers() == []
    assert plant.client.outcome("unschedule", name="n") == "not_found"


def test_every_clients_ids_are_erased_and_the_change_names_who_did_it(new_site):
    site = new_site(panel='send = "*"\nread = ""', eraser='repair = "kv"').up()
    panel = site.connect("panel")
    panel.must("kv.set", "k", {"value": "<<state>>"}, id="set")
    site.connect("eraser").read("erase", plugin="kv", key="k")
    assert panel.must("kv.set", "k", {"value": 2}, id="set")["erased"]
    assert [change["client"] for change in panel.read("changes")["changes"]] == ["panel", "eraser"]
