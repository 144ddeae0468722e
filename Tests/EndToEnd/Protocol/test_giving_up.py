"""Follow-ups that give up in place of being parked, and what bus.pending and a trace say of those that wait."""

import time

import pytest
from harness import HOUR_MS, ONE, code, wait_until
from plant import OPEN, THEN, Plant

LOST = {"command": "counter.subtract", "key": "loaves"}
COUNT = {"command": "counter.add", "key": "loaves", "data": ONE}
QUICK = '[retry]\nfirst = "1ms"\nattempts = 2'
SLOW = '[retry]\nfirst = "1h"'


@pytest.fixture
def new_plant(new_bus):
    return lambda settings="": Plant(new_bus(), settings)


@pytest.fixture
def plant(new_plant):
    return new_plant(QUICK)


@pytest.mark.parametrize("attempts", [1, 3])
def test_a_follow_up_gives_up_after_its_own_attempts_and_its_sender_is_told(plant, attempts):
    plant.send(OPEN | THEN | {"attempts": attempts, "context": {"tray": 2**70}})
    for _ in range(attempts):
        plant.fail()
    reply = plant.heard()
    step = plant.steps()[1]
    assert reply["error"].pop("message")
    error = {"code": "gave_up", "reason": "attempts", "retry": False}
    assert reply == {"ok": False, "id": step["id"], "error": error, "context": {"tray": 2**70}}
    assert [each["status"] for each in plant.steps()] == ["done", "gave_up", "done"]
    assert all("time" in each for each in plant.steps())
    assert plant.client.read("trace", id="bake")["settled"]
    assert plant.client.read("status", id=step["id"])["status"] == "done"
    assert plant.client.outcome("retry", id=step["id"]) == "not_found"
    assert plant.is_at_rest()
    assert plant.client.read("stats")["gave_up"] == 1
    wait_until(lambda: step["id"] in plant.bus.log)


def test_a_follow_up_with_only_an_expiry_gives_up_after_the_configured_attempts(plant):
    plant.send(OPEN | THEN | {"expires_ms": HOUR_MS})
    plant.fail()
    plant.fail()
    assert plant.why_it_gave_up() == "attempts"


def test_an_error_that_would_park_at_once_is_the_reason_and_the_next_follow_up_runs(plant):
    once = THEN | {"attempts": 5}
    plant.send(LOST | once, COUNT | once | {"data": {}}, COUNT)
    assert [plant.why_it_gave_up(), plant.why_it_gave_up()] == ["unknown_command", "bad_data"]
    wait_until(lambda: plant.client.total("loaves") == 1)
    assert plant.is_at_rest()


def test_a_success_and_a_refusal_come_back_as_ever_with_their_context(plant):
    bounded = OPEN | THEN | {"attempts": 1, "expires_ms": HOUR_MS}
    plant.send(bounded | {"context": "first"}, bounded | {"context": [False]})
    plant.client.report(plant.client.take("valve"), state="open")
    plant.client.report(plant.client.take("valve"), refuse={"reason": "open_already"})
    replies = [plant.heard(), plant.heard()]
    assert [(code(reply), reply["context"]) for reply in replies] == [("ok", "first"), ("refused", [False])]


def test_a_follow_ups_meta_is_laid_over_what_it_inherits(plant):
    plant.send(OPEN | {"meta": {"step": "2", "zone": "b"}}, meta={"by": "cook", "step": "1"})
    assert plant.client.take("valve")["meta"] == {"by": "cook", "step": "2", "zone": "b"}


def test_a_bad_entry_fails_its_report_and_sends_nothing(plant):
    faults = [
        *[{"attempts": 0}, {"attempts": 1_000_001}, {"expires_ms": -1}, {"context": 1}],
        *[THEN | {"context": "x" * (64 << 10)}, {"meta": {"a": 1}}, {"meta": {"second": "x" * 600}}],
    ]
    for number, fault in enumerate(faults):
        reply = plant.send(COUNT, OPEN | fault, id=f"bake-{number}", meta={"first": "x" * 600})
        assert (code(reply), len(plant.receipt["rejected"])) == ("internal", 1), number
    assert plant.is_at_rest()
    assert plant.client.total("loaves") == 0


# Expiry


def test_expiry_ends_the_wait_for_a_worker_and_for_a_turn(plant):
    plant.send(OPEN | THEN | {"expires_ms": 400, "context": 1}, OPEN | THEN | {"expires_ms": 50, "context": 2})
    replies = [plant.heard(), plant.heard()]
    assert {reply["context"]: reply["error"]["reason"] for reply in replies} == {1: "expired", 2: "expired"}
    assert plant.is_at_rest()


def test_expiry_ends_the_wait_behind_a_follow_up_that_has_no_worker(plant):
    plant.send(OPEN, OPEN | THEN | {"expires_ms": 50})
    assert plant.why_it_gave_up() == "expired"
    plant.client.report(plant.client.take("valve"))
    assert plant.is_at_rest()


def test_expiry_ends_the_wait_behind_a_parked_follow_up_which_stays_parked(plant):
    plant.send(LOST, COUNT | THEN | {"expires_ms": 200}, COUNT)
    assert plant.why_it_gave_up() == "expired"
    (parked,) = plant.parked()
    assert (parked["holding"], plant.client.total("loaves")) == (1, 0)
    plant.client.read("discard", id=parked["id"])
    wait_until(plant.is_at_rest)
    assert plant.client.total("loaves") == 1


@pytest.mark.parametrize(("ahead", "expires_ms"), [(0, 0), (1500, 100)], ids=["at once", "far back"])
def test_a_parked_follow_up_does_not_count_those_that_gave_up_behind_it(plant, ahead, expires_ms):
    plant.send(LOST, *[COUNT] * ahead, COUNT | THEN | {"expires_ms": expires_ms})
    assert plant.why_it_gave_up() == "expired"
    assert [each["holding"] for each in wait_until(plant.parked)] == [ahead]


def test_expiry_ends_the_pause_before_a_retry(new_plant):
    plant = new_plant(SLOW)
    plant.send(OPEN | THEN | {"expires_ms": 700}, OPEN | {"command": "valve.shut"})
    plant.fail()
    assert plant.why_it_gave_up() == "expired"
    assert plant.client.take("valve")["command"] == "valve.shut"


def test_a_report_within_its_lease_counts_after_the_expiry(plant):
    plant.send(OPEN | THEN | {"expires_ms": 500})
    task = plant.client.take("valve")
    assert plant.client.read("work", plugin="oven", wait_ms=600)["tasks"] == []
    plant.client.report(task, state="open")
    assert plant.heard()["state"] == "open"


def test_a_lease_that_ends_after_the_expiry_gives_up_and_its_late_report_is_stale(new_plant):
    plant = new_plant('lease = "700ms"')
    plant.send(OPEN | THEN | {"expires_ms": 500})
    task = plant.client.take("valve")
    assert plant.why_it_gave_up() == "expired"
    assert plant.client.report(task, state="open")["stale"] == [task["task"]]
    assert plant.client.state("valve", "gas") is None
    assert plant.is_at_rest()


def test_a_task_that_is_passed_after_its_expiry_gives_up(plant):
    plant.send(OPEN | THEN | {"expires_ms": 500})
    task = plant.client.take("valve")
    time.sleep(0.55)
    assert plant.client.read("work", plugin="valve", done=[{"task": task["task"], "pass": True}])["tasks"] == []
    assert plant.why_it_gave_up() == "expired"


def test_a_timers_expiry_counts_from_when_it_is_due(plant):
    began = time.monotonic()
    plant.send(OPEN | THEN | {"after_ms": 300, "expires_ms": 200, "name": "purge"})
    assert plant.why_it_gave_up() == "expired"
    assert time.monotonic() - began >= 0.49
    assert plant.is_at_rest()


def test_a_timer_gives_up_after_its_attempts_and_a_cancelled_one_tells_nobody(plant):
    plant.send(OPEN | THEN | {"name": "purge", "expires_ms": 1, "after_ms": HOUR_MS})
    plant.send(OPEN | THEN | {"name": "purge", "attempts": 1}, id="again")
    plant.fail()
    assert plant.why_it_gave_up() == "attempts"
    assert plant.is_at_rest()


# Restarts


def test_what_expired_in_downtime_never_runs_and_gives_up_once(plant):
    plant.send(OPEN | THEN | {"expires_ms": 600, "context": "kept"}, COUNT | {"after_ms": 500, "expires_ms": 100})
    plant.bus.crash()
    time.sleep(0.6)
    plant.start()
    assert plant.client.read("work", plugin="valve")["tasks"] == []
    reply = plant.heard()
    assert (reply["error"]["reason"], reply["context"]) == ("expired", "kept")
    plant.bus.crash()
    plant.start()
    assert [step["status"] for step in plant.steps()] == ["done", "gave_up", "done"]
    assert plant.is_at_rest()
    assert plant.client.total("loaves") == 0


def test_a_follow_up_keeps_its_limit_and_its_count_of_attempts_across_a_crash(plant):
    plant.send(OPEN | THEN | {"attempts": 4})
    for _ in range(3):
        plant.fail()
    plant.client.count("barrier")
    plant.bus.crash()
    plant.start()
    plant.fail()
    assert plant.why_it_gave_up() == "attempts"


def test_a_follow_up_expires_behind_one_that_was_parked_before_a_crash(plant):
    plant.send(LOST, COUNT | THEN | {"expires_ms": 800})
    wait_until(plant.parked)
    plant.bus.crash()
    plant.start()
    assert plant.why_it_gave_up() == "expired"
    assert [each["holding"] for each in plant.parked()] == [0]


# What waits


def test_pending_and_the_trace_say_what_each_follow_up_waits_for(new_plant):
    plant = new_plant(SLOW)
    air = OPEN | {"key": "air"}
    plant.send(OPEN, OPEN, LOST, COUNT, COUNT, OPEN | {"after_ms": HOUR_MS})
    plant.fail()
    plant.send(air, air, id="air")
    (parked,) = wait_until(plant.parked)
    expected = [
        *[("gas", 1, "retry", None), ("gas", 0, "turn", None)],
        *[("loaves", 0, "parked", parked["id"])] * 2,
        *[("air", 0, "worker", None), ("air", 0, "turn", None)],
    ]

    def waits(entries):
        return [(each["key"], each["attempts"], each["waits_for"], each.get("behind")) for each in entries]

    assert waits(plant.pending()) == expected
    steps = [step for step in plant.steps() + plant.steps("air") if step["status"] == "pending"]
    assert waits(steps) == expected
    assert not any("time" in step for step in steps)
    assert parked["holding"] == 2


def test_pending_is_paged_oldest_first_while_earlier_follow_ups_finish(plant):
    keys = [f"v{number}" for number in range(25)]
    plant.send(*[OPEN | {"key": key} for key in keys])
    seen, after = [], None
    while True:
        page = plant.client.read("pending", after=after, limit=10)
        seen += [each["key"] for each in page["pending"]]
        if (after := page["next"]) is None:
            break
        plant.client.report(plant.client.take("valve"))
    assert seen == keys
    assert plant.client.outcome("pending", after="nonsense") == "bad_data"


def test_pending_is_for_admins(new_site):
    site = new_site(reader='read = ""\nrepair = "*"').up()
    assert site.connect("reader").outcome("pending") == "forbidden"
    assert site.operator.read("pending") == {"pending": [], "next": None}
