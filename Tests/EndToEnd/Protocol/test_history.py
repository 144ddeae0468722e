"""An entity's history with its refusals, and between two times."""

import json
import random
from datetime import timedelta

import pytest
from clocks import Machine, moment
from harness import ONE, wait_until
from plant import JAMMED, OPEN, STORES, THEN, Plant, serve, store_table

LEFT = {"plugin": "oven", "key": "left"}


@pytest.fixture
def plant(new_bus):
    return Plant(new_bus())


def history(client, entity=LEFT, **arguments):
    name = "entries" if arguments.get("all") else "changes"
    return [entry for page in client.pages("history", "before", **entity, **arguments) for entry in page[name]]


def outcomes(client, entity=LEFT):
    return [(entry["id"], entry.get("outcome")) for entry in history(client, entity, all=True)]


@pytest.mark.parametrize("store", STORES)
def test_every_stored_outcome_is_in_its_place_by_any_page_size_and_between_any_times(request, new_bus, store):
    plant, chance = Plant(new_bus(), store=store_table(request, store)), random.Random(18)
    expected = {key: [] for key in ("left", "left/", "right")}
    for number in range(150):
        key = chance.choice(list(expected))
        report = chance.choice([{"state": number}, {"delete": True}, {}, {"refuse": JAMMED}, {"fail": "No."}])
        reply = plant.bake(key, {"id": str(number), "data": {"n": number}}, **report)
        if "fail" not in report:
            outcome = None if "seq" in reply else "unchanged" if reply["ok"] else "refused"
            expected[key].insert(0, (str(number), {"n": number}, outcome, reply.get("error")))
        if number == 90:
            plant.restart()

    for key, known in expected.items():
        entity = LEFT | {"key": key}
        whole = history(plant.client, entity, all=True)
        assert [(each["id"], each["data"], each.get("outcome"), each.get("error")) for each in whole] == known
        assert [each for each in whole if "seq" in each] == history(plant.client, entity)
        for _ in range(12):
            since, until = sorted(each["time"] for each in chance.sample(whole, 2))
            bounds = chance.choice([{"since": since}, {"until": until}, {"since": since, "until": until}, {}])
            within = [each for each in whole if bounds.get("since", "") <= each["time"] <= bounds.get("until", "~")]
            paging = {"limit": chance.choice([1, 2, 7, 100]), **bounds}
            assert history(plant.client, entity, all=True, **paging) == within, paging
            assert history(plant.client, entity, **paging) == [each for each in within if "seq" in each], paging
    assert plant.bus.tool("verify").returncode == 0


def test_a_repeat_adds_nothing_and_nor_does_a_success_that_changed_nothing_and_had_no_id(plant):
    plant.bake()
    refusal = plant.bake(refuse=JAMMED)
    plant.bake(request={"id": "idle"})
    assert plant.client.must("oven.bake", "left", id="idle")["duplicate"]
    assert outcomes(plant.client) == [("idle", "unchanged"), (refusal["id"], "refused")]
    assert plant.inspect()["version"] == 0


def test_the_refusals_of_follow_ups_and_timers_are_in_their_targets_history(plant):
    plant.send(OPEN, OPEN | {"after_ms": 1})
    refused = []
    for _ in range(2):
        task = plant.client.take("valve")
        plant.client.report(task, refuse=JAMMED)
        refused.insert(0, (task["id"], "refused"))
    assert outcomes(plant.client, {"plugin": "valve", "key": "gas"}) == refused


def test_a_cursor_keeps_its_place_through_new_outcomes_and_a_crash(plant):
    for number in range(4):
        plant.bake(request={"id": str(number)}, refuse=JAMMED)
    cursor = plant.client.read("history", **LEFT, all=True, limit=2)["next"]
    plant.bake(state=1)
    plant.bake(refuse=JAMMED)
    plant.restart()
    assert [entry["id"] for entry in history(plant.client, all=True, before=cursor)] == ["1", "0"]


def test_another_entitys_cursor_shows_nothing_of_that_entity(plant):
    for key in ["right", "left", "right", "right"]:
        plant.bake(key, {"data": {"for": key}}, refuse=JAMMED)
    cursor = plant.client.read("history", plugin="oven", key="right", all=True, limit=1)["next"]
    reply = plant.client.ask("bus.history", data=LEFT | {"all": True, "before": cursor})
    assert "right" not in json.dumps(reply)
    for bad in ["", "no cursor", -1]:
        assert plant.client.outcome("history", **LEFT, all=True, before=bad) == "bad_data", bad


def test_refusals_outlast_their_ids_and_go_with_the_journal(plant):
    plant.bake(request={"id": "old"}, refuse=JAMMED)
    plant.reload('[retention]\nid_age = "1ms"')
    wait_until(lambda: plant.client.read("status", id="old")["status"] == "unknown")
    assert outcomes(plant.client) == [("old", "refused")]
    plant.client.count("door")
    plant.reload('[retention]\nage = "1ms"')
    wait_until(lambda: plant.client.read("stats")["oldest"] == 2)
    plant.reload("")
    plant.bake(request={"id": "new"}, refuse=JAMMED)
    assert outcomes(plant.client) == [("new", "refused")]


def test_a_page_of_large_refusals_ends_at_four_mebibytes(plant):
    for number in range(7):
        plant.bake(request={"id": str(number), "data": {"bulk": "x" * 1_000_000}}, refuse=JAMMED)
    assert [len(page["entries"]) for page in plant.client.pages("history", "before", **LEFT, all=True)] == [5, 2]


def test_no_entry_outside_the_times_is_shown_after_the_clock_was_set_back(new_bus):
    machine = Machine(new_bus())
    client, door = machine.start(), {"plugin": "counter", "key": "door"}
    for hours in (0, 4, 2, 6):
        machine.set_clock(timedelta(hours=hours))
        client.must("counter.add", "door", ONE, id=str(hours))
    start = moment(history(client, door)[-1]["time"])
    bounds = {"since": (start + timedelta(hours=1)).isoformat(), "until": (start + timedelta(hours=3)).isoformat()}
    assert [change["id"] for change in history(client, door, **bounds)] == ["2"]


def test_a_refused_then_lacks_what_the_reader_may_not_read(new_site):
    site = new_site(panel='read = "oven/left/"').up()
    send = [{"command": "kv.set", "key": "salary", "data": {"value": "HIDDEN"}} | THEN]
    serve(site.connect("operator"), site.operator, "oven.bake", "left", send=send)
    site.operator.report(site.operator.take(), refuse=JAMMED)
    panel = site.connect("panel")
    assert history(site.operator, all=True)[0]["data"]["state"] == {"value": "HIDDEN"}
    assert history(panel, all=True)[0]["data"].keys() == {"ok", "id", "seq", "version"}
    assert panel.outcome("history", plugin="oven", key="right", all=True) == "forbidden"
