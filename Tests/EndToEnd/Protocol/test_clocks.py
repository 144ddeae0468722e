"""A duration is measured and a time of day follows the clock, however that is stepped."""

import time
from datetime import timedelta

import pytest
from clocks import Machine, moment
from harness import HOUR_MS, ONE, code, wait_until

HOUR, YEAR = timedelta(hours=1), timedelta(days=365)
BEAT = {"command": "counter.add", "key": "beats", "data": ONE}


@pytest.fixture
def new_machine(new_bus):
    return lambda settings="": Machine(new_bus(settings))


@pytest.fixture
def machine(new_machine):
    return new_machine("[workers.oven]")


def is_near(text, expected):
    return abs(moment(text) - expected) < timedelta(seconds=30)


def acquire(client, holder, ttl_ms):
    return client.ask("lease.acquire", "crane", {"holder": holder, "ttl_ms": ttl_ms})


def let_pass(client, milliseconds=50):
    """Returns once a fresh timer has fired, and so all that were due before it."""
    client.must("kv.set", "hourglass", {"value": 1, "ttl_ms": milliseconds})
    wait_until(lambda: client.read("history", plugin="kv", key="hourglass", limit=1)["changes"][0]["state"] is None)


# Durations


@pytest.mark.parametrize("when", ["while it runs", "while it is stopped", "before a crash"])
def test_a_step_forward_ends_no_lease_ttl_or_delay(machine, when):
    client = machine.start()
    assert acquire(client, "first", 600_000)["ok"]
    client.must("kv.set", "alive", {"value": 1, "ttl_ms": 600_000})
    client.read("schedule", name="later", **BEAT, after_ms=600_000)
    if when == "while it is stopped":
        machine.bus.down()
    machine.set_clock(HOUR)
    if when == "before a crash":
        let_pass(client)
        machine.bus.crash()
    if when != "while it runs":
        client = machine.start()
    let_pass(client)
    assert acquire(client, "second", 1000)["error"]["reason"] == "held"
    assert (client.state("kv", "alive"), client.total("beats")) == ({"value": 1}, 0)
    timers = client.read("timers")["timers"]
    assert [is_near(timer["due"], machine.now() + timedelta(minutes=10)) for timer in timers] == [True] * 3


def test_a_step_back_prolongs_no_lease_and_lowers_no_token(machine):
    client = machine.start()
    first = acquire(client, "first", 300)
    machine.set_clock(-HOUR)
    second = wait_until(lambda: acquire(client, "second", 60_000).get("state"))
    assert second["token"] > first["state"]["token"]


@pytest.mark.parametrize("start", ["after_ms", "at"])
def test_a_repeating_schedule_goes_on_after_a_step_back(machine, start):
    client = machine.start()
    first = {"after_ms": 0} if start == "after_ms" else {"at": machine.now().isoformat()}
    client.read("schedule", name="beat", **BEAT, **first, every_ms=50)
    wait_until(lambda: client.total("beats"))
    machine.set_clock(-HOUR)
    before = client.total("beats")
    assert wait_until(lambda: client.total("beats") >= before + 4)


def test_a_repeating_schedule_that_last_ran_in_the_future_goes_on_after_a_reboot(machine):
    machine.set_clock(YEAR)
    client = machine.start()
    client.read("schedule", name="beat", **BEAT, at=machine.now().isoformat(), every_ms=50)
    wait_until(lambda: client.total("beats"))
    machine.bus.crash()
    machine.set_clock(timedelta())
    client = machine.boot()
    before = client.total("beats")
    assert wait_until(lambda: client.total("beats") >= before + 4)


def test_a_daily_schedule_does_not_run_twice_when_the_clock_is_set_back_a_little(machine):
    client = machine.start()
    at = machine.now() + timedelta(milliseconds=100)
    client.read("schedule", name="nightly", **BEAT, at=at.isoformat(), every_ms=24 * HOUR_MS)
    wait_until(lambda: client.total("beats"))
    machine.set_clock(timedelta(milliseconds=-500))
    let_pass(client, 700)
    assert client.total("beats") == 1


def test_a_step_forward_ends_neither_a_workers_lease_nor_a_long_poll(machine):
    worker = machine.start()
    caller = machine.bus.connect().submit("oven.heat", "left")
    follower = machine.bus.connect().submit("bus.changes", data={"topic": "oven/", "wait_ms": 60_000})
    task = worker.take()
    machine.set_clock(HOUR)
    let_pass(worker)
    assert worker.read("work", plugin="oven")["tasks"] == []
    worker.report(task, state="hot")
    assert caller.reply()["state"] == follower.reply()["result"]["changes"][0]["state"] == "hot"


# Times of day


def test_a_schedule_at_a_time_of_day_fires_when_the_clock_is_set_past_it(machine):
    client = machine.start()
    client.read("schedule", name="noon", **BEAT, at=(machine.now() + HOUR).isoformat())
    machine.set_clock(2 * HOUR)
    (change,) = client.read("changes", after=0, wait_ms=15_000)["changes"]
    assert is_near(change["time"], machine.now())


def test_a_schedule_at_a_time_of_day_waits_for_a_clock_that_was_set_back(machine):
    client = machine.start()
    due = client.read("schedule", name="noon", **BEAT, at=(machine.now() + timedelta(seconds=0.5)).isoformat())["due"]
    machine.set_clock(-HOUR)
    let_pass(client, 700)
    assert (client.total("beats"), client.read("timers")["timers"][0]["due"]) == (0, due)


def test_timers_of_both_kinds_are_paged_in_the_order_that_the_clock_now_gives(machine):
    client = machine.start()
    for hours in (1, 3, 5):
        client.read("schedule", name=f"in {hours}", **BEAT, after_ms=hours * HOUR_MS)
        client.read("schedule", name=f"at {hours + 3}", **BEAT, at=(machine.now() + (hours + 3) * HOUR).isoformat())
    machine.set_clock(2 * HOUR)
    pages = [client.read("timers", limit=1)]
    while pages[-1]["next"]:
        pages.append(client.read("timers", limit=1, after=pages[-1]["next"]))
    names = [timer["name"] for page in pages for timer in page["timers"]]
    assert names == ["in 1", "at 4", "in 3", "at 6", "in 5", "at 8"]


def test_expires_follows_the_clock_and_expires_ms_does_not(machine):
    worker = machine.start()
    by_clock = machine.bus.connect().submit("oven.heat", "left", expires=(machine.now() + HOUR).isoformat())
    measured = machine.bus.connect().submit("oven.heat", "right", expires_ms=HOUR_MS)
    machine.set_clock(2 * HOUR)
    (task,) = worker.read("work", plugin="oven", limit=2)["tasks"]
    worker.report(task, state="hot")
    assert (code(by_clock.reply()), code(measured.reply())) == ("expired", "ok")


@pytest.mark.parametrize(("step", "said"), [(HOUR, "set forward"), (-HOUR, "set back")], ids=["forward", "back"])
def test_a_step_is_logged_once(machine, step, said):
    client = machine.start()
    machine.set_clock(step)
    wait_until(lambda: said in machine.bus.log)
    let_pass(client)
    assert machine.bus.log.count("The clock was") == 1


# Forgetting


@pytest.mark.parametrize("when", ["while it runs", "at a reboot"])
def test_nothing_is_pruned_or_forgotten_on_the_word_of_a_clock(new_machine, when):
    machine = new_machine()
    client = machine.start()
    first = client.must("counter.add", "till", ONE, id="sale")
    if when == "at a reboot":
        machine.bus.down()
    machine.set_clock(YEAR)
    if when == "at a reboot":
        client = machine.boot()
    let_pass(client, 1500)  # The pruner looks once a second.
    assert client.must("counter.add", "till", ONE, id="sale", age_ms=2000) == first | {"duplicate": True}
    assert client.read("stats")["oldest"] == 1


def test_a_change_from_the_future_holds_up_neither_pruning_nor_forgetting(new_machine):
    machine = new_machine('[retention]\nage = "100ms"')
    machine.set_clock(YEAR)
    machine.start().must("counter.add", "till", ONE, id="early")
    machine.bus.down()
    machine.set_clock(timedelta())
    client = machine.start()
    client.count("till")
    wait_until(lambda: client.read("stats")["oldest"] == 3)
    assert is_near(client.read("ping")["ids_since"], machine.now())


# Downtime


@pytest.mark.parametrize("first", ["get", "list", "patch"])
def test_a_value_whose_ttl_ended_in_downtime_is_neither_shown_nor_built_on(new_machine, first):
    """It is the last of many, so that its timer's own turn has not come."""
    machine = new_machine()
    client, count = machine.start(), 5000
    client.pour(("kv.set", f"k{number}", {"value": {"old": 1}, "ttl_ms": 600_000}) for number in range(count))
    machine.bus.down()
    machine.set_clock(HOUR)
    client, last = machine.boot(), f"k{count - 1}"
    if first == "get":
        assert client.state("kv", last) is None
    elif first == "list":
        assert client.read("list", plugin="kv", prefix=last)["entities"] == []
    else:
        assert client.must("kv.patch", last, {"patch": {"new": 1}})["state"] == {"value": {"new": 1}}


def test_a_lease_that_ended_in_downtime_goes_to_the_first_who_asks(machine):
    assert acquire(machine.start(), "first", 200)["ok"]
    machine.bus.crash()
    time.sleep(0.25)
    client = machine.start()
    assert acquire(client, "second", 60_000)["ok"]
    notices = [change["notices"][0]["name"] for change in client.read("changes")["changes"]]
    assert notices == ["acquired", "expired", "acquired"]


def test_a_reboot_onto_a_clock_in_the_past_prolongs_no_ttl(machine):
    machine.start().must("kv.set", "alive", {"value": 1, "ttl_ms": 500})
    machine.bus.crash()
    machine.set_clock(-YEAR)
    client = machine.boot()
    assert wait_until(lambda: client.state("kv", "alive") is None)


@pytest.mark.parametrize("stop", ["down", "crash"])
def test_a_step_that_an_idle_daemon_saw_is_not_taken_for_downtime_at_the_next_reboot(machine, stop):
    client = machine.start()
    assert acquire(client, "first", 600_000)["ok"]
    machine.set_clock(HOUR)
    wait_until(lambda: "set forward" in machine.bus.log)
    client.read("changes", topic="kv/", wait_ms=200)
    getattr(machine.bus, stop)()
    assert code(acquire(machine.boot(), "second", 1000)) == "refused"


def test_a_failover_to_a_machine_whose_clock_is_ahead_ends_no_lease(new_daemon):
    leader, standby = Machine(new_daemon()), Machine(new_daemon())
    leader.start()
    assert acquire(leader.bus.connect_once_leading(), "first", 600_000)["ok"]
    standby.set_clock(HOUR)
    standby.boot()
    wait_until(lambda: "Standing by" in standby.bus.log)
    leader.bus.down()
    assert code(acquire(standby.bus.connect_once_leading(), "second", 1000)) == "refused"
