"""A trace leads into its timers and says when a flow is stuck, and a discard tells the sender."""

import pytest
from harness import HOUR_MS, ONE, wait_until
from plant import JAMMED, OPEN, STORES, THEN, Plant, serve, store_table

SOON, LATER = {"after_ms": 1}, {"after_ms": HOUR_MS}
HOPELESS = {"command": "no.such", "key": "k"}


@pytest.fixture
def plant(new_bus):
    return Plant(new_bus(), '[retry]\nfirst = "1h"')


def is_stuck(plant, id="bake"):
    return plant.client.read("trace", id=id).get("stuck", False)


# Timers in a trace


@pytest.mark.parametrize("store", STORES)
def test_a_step_says_what_became_of_each_timer_that_it_set(request, new_bus, store):
    plant = Plant(new_bus(), store=store_table(request, store))
    timers = {
        "set": OPEN | LATER,
        "pending": OPEN | SOON,
        "parked": HOPELESS | SOON,
        "done": {"command": "counter.add", "data": ONE} | SOON,
        "refused": {"command": "lease.release", "data": {"holder": "nobody"}} | SOON,
        "gave_up": HOPELESS | SOON | {"attempts": 1},
        "discarded": OPEN | LATER,
        "cancelled": OPEN | LATER | {"name": "cancelled"},
    }
    plant.send(*(timer | {"key": status} for status, timer in timers.items()))
    (step,) = plant.steps()
    plant.client.read("discard", id=step["timers"][6]["id"])
    plant.bake(cancel=["cancelled"])

    def statuses():
        return [(timer["key"], timer["status"]) for timer in plant.steps()[0]["timers"]]

    for restart in (plant.restart, lambda: None):
        wait_until(lambda: statuses() == [(status, status) for status in timers])
        shown = {timer["key"]: timer for timer in plant.steps()[0]["timers"]}
        assert shown["set"]["due"] == plant.timers()[-1]["due"]
        errors = {
            key: timer["error"]["code"] for key, timer in shown.items() if key != "discarded" and "error" in timer
        }
        assert errors == {"parked": "unknown_command", "refused": "refused", "gave_up": "gave_up"}
        assert plant.client.read("trace", id="bake")["settled"] and is_stuck(plant)
        restart()


def test_a_timer_that_is_replaced_or_deleted_with_its_entity_is_cancelled_even_if_parked(plant):
    plant.send(OPEN | SOON | {"name": "shut"})
    plant.park()
    assert is_stuck(plant)
    plant.bake(request={"id": "again"}, state=1, send=[OPEN | LATER | {"name": "shut"}])
    assert (plant.steps()[0]["timers"][0]["status"], is_stuck(plant)) == ("cancelled", False)
    plant.bake(request={"id": "clear"}, delete=True)
    assert plant.steps("again")[0]["timers"][0]["status"] == "cancelled"
    assert "timers" not in plant.steps("clear")[0]


def test_a_parked_step_makes_its_flow_stuck_and_one_that_only_waits_does_not(plant):
    plant.send(OPEN)
    (waiting,) = plant.pending()
    assert not is_stuck(plant) and plant.client.read("status", id=waiting["id"]) == {"status": "running"}
    parked = plant.park()
    assert plant.client.read("status", id=parked) == {"status": "running", "parked": True}
    assert is_stuck(plant) and is_stuck(plant, parked)
    assert plant.client.must("oven.bake", "left", id="bake", wait="flow")["flow"]["stuck"]
    plant.client.read("discard", id=parked)
    assert not is_stuck(plant)


def test_stuck_looks_through_follow_ups_and_timers_a_hundred_flows_deep(plant):
    plant.send(OPEN)
    plant.client.report(plant.client.take("valve"), send=[OPEN | SOON])
    flows = ["bake"]
    for _ in range(104):
        task = plant.client.take("valve")
        flows.append(task["id"])
        plant.client.report(task, send=[OPEN | SOON])
    plant.client.report(plant.client.take("valve"), send=[HOPELESS])
    wait_until(plant.parked)
    assert [is_stuck(plant, flows[index]) for index in (0, 10, -1)] == [False, True, True]


def test_a_trace_leaves_out_timers_that_are_aimed_at_what_the_reader_may_not_read(new_site):
    site = new_site(panel='send = "oven.*"\nread = ["oven/", "counter/"]').up()
    panel = site.connect("panel")
    send = [{"command": command, "key": "k"} | LATER for command in ("kv.delete", "counter.reset")]
    serve(panel, site.operator, "oven.bake", "left", {"id": "bake"}, send=send)
    assert [timer["command"] for timer in panel.read("trace", id="bake")["steps"][0]["timers"]] == ["counter.reset"]
    assert len(site.operator.read("trace", id="bake", client="panel")["steps"][0]["timers"]) == 2


# Discarding


@pytest.mark.parametrize("store", STORES)
def test_the_sender_hears_once_of_each_discard_wherever_the_follow_up_was(request, new_bus, store):
    plant = Plant(new_bus(), '[retry]\nfirst = "1h"', store_table(request, store))

    def send(place, **more):
        plant.send(OPEN | THEN | {"key": place, "context": place} | more, id=place)

    send("parked")
    plant.park()
    send("parked timer", **SOON)
    plant.park()
    send("pausing")
    plant.fail()
    send("behind", key="parked")
    send("on offer")
    send("set", **LATER)
    send("due", **SOON)
    for entry in plant.pending() + plant.timers() + plant.parked():
        assert plant.client.read("discard", id=entry["id"]) == {}
        assert plant.client.outcome("discard", id=entry["id"]) == "not_found"
    assert plant.client.read("work", plugin="valve")["tasks"] == []
    plant.restart()
    heard = [plant.heard() for _ in range(7)]
    assert {(reply["error"]["code"], reply["error"]["reason"]) for reply in heard} == {("gave_up", "discarded")}
    places = {"parked", "parked timer", "pausing", "behind", "on offer", "set", "due"}
    assert {reply["context"] for reply in heard} == places
    assert plant.is_at_rest() and plant.client.read("trace", id="behind")["settled"]
    assert plant.bus.tool("verify").returncode == 0


def test_discarding_the_first_in_line_lets_the_next_run_at_once(plant):
    plant.send(*(OPEN | {"data": {"n": number}} for number in range(3)))
    plant.fail()
    for number in (1, 2):
        plant.client.read("discard", id=plant.pending()[0]["id"])
        task = plant.client.take("valve")
        assert task["data"] == {"n": number}
        plant.client.report(task, **{"pass": True})


def test_a_timer_that_a_worker_has_is_busy_and_its_outcome_counts(plant):
    plant.send(OPEN | SOON | THEN)
    task = plant.client.take("valve")
    assert plant.client.outcome("discard", id=task["id"]) == "busy"
    plant.client.report(task, refuse=JAMMED)
    assert plant.heard()["error"]["reason"] == "jammed"
    assert plant.client.outcome("discard", id=task["id"]) == "not_found"


def test_a_follow_up_whose_use_case_is_running_is_busy(new_bus):
    plant = Plant(new_bus(program="busbar-testbed"))
    plant.send({"command": "hazard.dawdle", "key": "k", "data": {"milliseconds": 20_000}})
    assert plant.client.outcome("discard", id=plant.pending()[0]["id"]) == "busy"


def test_a_discard_ends_the_wait_for_the_flow(plant):
    plant.caller.post("oven.bake", "left", wait="flow")
    plant.client.report(plant.client.take(), send=[OPEN])
    request = {"data": {"id": plant.pending()[0]["id"]}, "id": "drop"}
    plant.client.must("bus.discard", **request)
    flow = plant.caller.reply()["flow"]
    assert (flow["settled"], [step["status"] for step in flow["steps"]]) == (True, ["done", "discarded"])
    assert plant.client.must("bus.discard", **request)["duplicate"]


def test_a_discarded_timer_gives_up_its_name(plant):
    plant.send(OPEN | LATER | {"name": "shut"})
    plant.client.read("discard", id=plant.timers()[0]["id"])
    plant.bake(cancel=["shut"])
    plant.bake(send=[OPEN | LATER | {"name": "shut"}])
    plant.restart()
    assert (len(plant.timers()), plant.client.read("stats")["timers"]) == (1, 1)
    assert plant.steps()[0]["timers"][0]["status"] == "discarded"


def test_discarding_a_repeating_schedules_timer_skips_one_firing(plant):
    plant.client.read("schedule", name="n", **OPEN, at="2999-01-01T00:00:00Z", every_ms=HOUR_MS)
    plant.client.read("discard", id=plant.timers()[0]["id"])
    assert [timer["due"] for timer in plant.timers()] == ["2999-01-01T01:00:00.000Z"]


def test_a_coordinator_compensates_for_a_discarded_follow_up(new_bus):
    client = new_bus("[workers.stock]", program="diner").up().connect()
    client.must("order.place", "o1", {"customer": "ann", "items": [{"sku": "tea", "quantity": 1}]})
    (reservation,) = client.read("pending")["pending"]
    client.read("discard", id=reservation["id"])
    wait_until(lambda: client.state("order", "o1").get("reason") == "gave_up")


# Routes


def test_a_workers_route_is_listed_once_and_only_if_its_report_committed(plant):
    def routes():
        return sorted((route["from"], route["to"], route["on"]) for route in plant.client.read("describe")["routes"])

    plant.send({"command": "kv.delete", "key": "k"}, {"command": "valve.open"})
    assert (len(plant.receipt["rejected"]), routes()) == (1, [])
    plant.send(OPEN, OPEN | {"command": "valve.shut"}, {"command": "counter.reset", "key": "k"} | LATER)
    assert routes() == [("oven", "counter", "worker"), ("oven", "valve", "worker")]
    plant.send(*({"command": f"made-up-{number}.go", "key": "k"} for number in range(50)), id="made up")
    assert len(routes()) == 2
