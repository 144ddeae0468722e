"""Each request gets one true reply by its deadline, and no command begins that its sender may not or will not have."""

from datetime import datetime, timedelta, timezone

import pytest
from command_line import running
from faulty_disk import fill
from harness import MIB, ONE, code, wait_until

OVEN = "[workers.oven]"
SENDS = 'send = "*"\nread = ""'


def waiting_tasks(client):
    return client.read("stats")["workers"]["oven"]["waiting"]


def assert_no_task_is_left(worker):
    assert worker.read("work", plugin="oven", limit=10)["tasks"] == []


def assert_nothing_more_comes(client):
    assert "role" in client.read("ping")


def behind_a_timer(bus):
    """A client of a daemon whose `oven/left` has a due timer that no worker has taken."""
    client = bus.up().connect()
    client.read("schedule", name="cool", command="oven.cool", key="left", after_ms=0)
    wait_until(lambda: waiting_tasks(client))
    return client


def soon():
    return (datetime.now(timezone.utc) + timedelta(milliseconds=100)).isoformat()


# Deadlines


@pytest.mark.parametrize("deadline", ["timeout", "expires", "expires_ms"])
def test_a_command_behind_a_stuck_follow_up_is_answered_at_its_deadline_and_never_runs(new_bus, deadline):
    client = behind_a_timer(new_bus(OVEN + ('\ntimeout = "100ms"' if deadline == "timeout" else "")))
    fields = {"timeout": {}, "expires": {"expires": soon()}, "expires_ms": {"expires_ms": 100}}[deadline]
    reply = client.ask("oven.heat", "left", id="late", **fields)
    assert code(reply) == ("unavailable" if deadline == "timeout" else "expired")
    client.report(client.take(), state="cold")
    assert_no_task_is_left(client)
    assert client.read("status", id="late") == {"status": "unknown"}


def test_a_command_expires_behind_a_slow_use_case_without_waiting_for_it(new_bus):
    bus = new_bus(program="busbar-testbed").up()
    slow = bus.connect().submit("hazard.dawdle", "k", {"milliseconds": 25_000})
    assert code(bus.connect().ask("hazard.dawdle", "k", {"milliseconds": 0}, expires_ms=50)) == "expired"
    assert not slow.socket.poll(0)


def test_a_command_that_expires_in_line_leaves_the_others_in_order(new_bus):
    bus = new_bus(OVEN).up()
    client, worker = bus.connect(), bus.connect()
    for name, expiry in [("first", None), ("hasty", 50), ("last", None)]:
        client.post("oven.heat", "left", id=name, expires_ms=expiry)
    expired = client.reply()
    assert (expired["id"], code(expired)) == ("hasty", "expired")
    for name in ("first", "last"):
        worker.report(worker.take(), state=name)
        assert client.reply()["id"] == name
    assert_nothing_more_comes(client)


def test_a_command_that_has_begun_outlives_its_expiry(new_bus):
    bus = new_bus(OVEN).up()
    worker = bus.connect().submit("bus.work", data={"plugin": "oven", "wait_ms": 15_000})
    begun = bus.connect().submit("oven.heat", "left", expires_ms=200)
    (task,) = worker.reply()["result"]["tasks"]
    assert code(bus.connect().ask("oven.heat", "left", expires_ms=250)) == "expired"
    worker.report(task, state="hot")
    assert begun.reply()["state"] == "hot"


def test_an_expired_command_does_not_go_to_a_second_worker(new_bus):
    bus = new_bus(OVEN + '\nlease = "300ms"\ntimeout = "600ms"').up()
    worker = bus.connect().submit("bus.work", data={"plugin": "oven", "wait_ms": 15_000})
    caller = bus.connect().submit("oven.heat", "left", expires_ms=200)
    assert len(worker.reply()["result"]["tasks"]) == 1
    assert worker.read("work", plugin="oven", wait_ms=700)["tasks"] == []
    assert code(caller.reply()) in ("expired", "unavailable")


@pytest.mark.parametrize("hasty", [0, 1], ids=["the first", "the repeat"])
def test_each_repeat_has_its_own_expiry_and_the_command_goes_on_for_the_other(new_bus, hasty):
    bus = new_bus(OVEN).up()
    callers = [bus.connect(), bus.connect()]
    for number, caller in enumerate(callers):
        caller.submit("oven.heat", "left", id="bake", expires_ms=300 if number == hasty else 60_000)
    worker = callers.pop(hasty)
    assert code(worker.reply()) == "expired"
    worker.report(worker.take(), state="hot")
    assert callers[0].reply()["state"] == "hot"
    assert_nothing_more_comes(worker)


def test_a_stored_outcome_is_given_whatever_the_expiry(client):
    first = client.must("counter.add", "till", ONE, id="sale")
    again = client.must("counter.add", "till", ONE, id="sale", expires="2001-01-01T00:00:00Z", expires_ms=1)
    assert again == first | {"duplicate": True}


def test_the_longest_expiry_is_no_overflow(new_bus):
    bus = new_bus(OVEN).up()
    caller, worker = bus.connect().submit("oven.heat", "left", expires_ms=2**63 - 1), bus.connect()
    task = worker.take()
    assert task["expires"] > "2200"
    worker.report(task, state="hot")
    assert caller.reply()["ok"]


@pytest.mark.parametrize("source", ["arguments", "a file"])
def test_nothing_begins_after_the_command_line_has_given_up(new_bus, source):
    bus = new_bus(OVEN).up()
    (bus.folder / "lines").write_text('{"command": "oven.heat", "key": "left"}\n')
    what = ["oven.heat", "left"] if source == "arguments" else ["--file", "lines"]
    assert bus.run("send", *what, "--timeout", "300ms").returncode != 0
    assert_no_task_is_left(bus.connect())


def test_send_takes_an_expiry_shorter_than_its_time_out(new_bus):
    done = new_bus(OVEN).up().run("send", "oven.heat", "left", "--expires", "50ms", "--timeout", "60s")
    assert (done.returncode, '"code":"expired"' in done.stdout) == (1, True)


def test_a_task_tells_when_the_command_line_will_give_up(new_bus):
    bus = new_bus(OVEN).up()
    with running(bus, "send", "oven.heat", "left", "--timeout", "60s"):
        task = bus.connect().take()
    handed_out, expires = (datetime.fromisoformat(task[name].rstrip("Z")) for name in ("time", "expires"))
    assert timedelta(seconds=40) < expires - handed_out <= timedelta(seconds=60)


# Rights and plugins at a command's turn


def test_commands_that_wait_are_forbidden_as_soon_as_their_right_is_taken_away(new_site):
    site = new_site(panel=SENDS).up()
    panel, worker = site.connect("panel"), site.operator
    panel.submit("oven.heat", "left", id="begun")
    begun = worker.take()
    panel.submit("oven.heat", "left", id="in line").submit("oven.heat", "right", id="on offer")
    site.reload(panel='read = ""')
    replies = [panel.reply(), panel.reply()]
    assert {reply["id"]: code(reply) for reply in replies} == {"in line": "forbidden", "on offer": "forbidden"}
    worker.report(begun, state="hot")
    assert panel.reply()["state"] == "hot"
    assert_no_task_is_left(worker)


def test_a_reply_shows_what_its_client_may_read_when_it_is_written(new_site):
    site = new_site(panel=SENDS).up()
    panel = site.connect("panel").submit("oven.heat", "left")
    task = site.operator.take()
    site.reload(panel='send = "*"')
    site.operator.report(task, state="hot", notices=[{"name": "lit"}])
    assert panel.reply().keys() == {"ok", "id", "seq", "version"}


def test_a_schedules_firing_is_not_handed_out_after_its_owner_has_lost_the_right(new_site):
    site = new_site(panel=SENDS).up()
    site.connect("panel").read("schedule", name="bake", command="oven.heat", key="left", after_ms=0)
    wait_until(lambda: waiting_tasks(site.operator))
    site.reload(panel='read = ""')
    assert_no_task_is_left(site.operator)
    (parked,) = wait_until(lambda: site.operator.read("parked")["parked"])
    assert parked["error"]["code"] == "forbidden"


@pytest.mark.parametrize("settings", ["", OVEN + '\ncommands = ["cool"]'], ids=["removed", "made private"])
def test_a_waiting_command_whose_plugin_no_longer_takes_it_is_answered_at_the_reload(new_bus, settings):
    bus = new_bus(OVEN).up()
    callers = [bus.connect().submit("oven.heat", "left") for _ in range(2)]
    bus.write_config(settings)
    bus.connect().read("reload")
    assert {code(caller.reply()) for caller in callers} <= {"unknown_command", "unavailable"}
    assert code(callers[0].ask("oven.heat", "left")) == "unknown_command"


# A store that is lost


def test_a_stored_command_that_waits_for_its_flow_is_not_told_that_it_failed(new_disk):
    disk = new_disk(OVEN)
    client, caller = disk.boot(), disk.bus.connect()
    caller.submit("oven.heat", "left", id="bake", wait="flow")
    client.report(client.take(), state="hot", send=[{"command": "oven.cool", "key": "right"}])
    disk.set("capacity", disk.used() + MIB)
    fill(client)
    assert code(caller.reply()) == "unknown_outcome"
    assert client.read("status", id="bake")["reply"]["state"] == "hot"
    assert_nothing_more_comes(caller)


def test_a_worker_whose_reports_are_stored_is_not_told_that_they_failed(new_disk):
    disk = new_disk(OVEN)
    client, caller, worker = disk.boot(), disk.bus.connect(), disk.bus.connect()
    caller.submit("oven.heat", "left")
    done = [{"task": worker.take()["task"], "state": "hot"}]
    worker.post("bus.work", data={"plugin": "oven", "wait_ms": 60_000, "done": done})
    assert caller.reply()["ok"]
    disk.set("capacity", disk.used() + MIB)
    fill(client)
    assert code(worker.reply()) == "unknown_outcome"


def test_every_request_that_meets_the_disk_filling_is_answered_once_and_truly(new_disk):
    disk = new_disk()
    client, rounds = disk.boot(), range(100)
    disk.set("capacity", disk.used() + MIB)
    for n in rounds:
        client.post("kv.set", "bulk", {"value": [n, "x" * 50_000]}, id=f"write {n}")
        client.post("bus.get", data={"plugin": "kv", "key": "absent"}, id=f"read {n}")
        client.post("bus.trace", data={"id": "absent"}, id=f"failing {n}")
    codes = {reply["id"]: code(reply) for reply in (client.reply() for _ in range(3 * len(rounds)))}
    assert {(codes[f"read {n}"], codes[f"failing {n}"]) for n in rounds} == {("ok", "not_found")}
    verdicts = {(codes[f"write {n}"], client.read("status", id=f"write {n}")["status"]) for n in rounds}
    assert verdicts - {("ok", "done")} == {("unavailable", "unknown")}


def test_a_stop_tells_a_flows_waiter_and_a_worker_that_theirs_is_stored(new_bus):
    bus = new_bus(OVEN + "\n[workers.bell]").up()
    caller, worker = bus.connect().submit("oven.heat", "left", wait="flow"), bus.connect()
    done = [{"task": worker.take()["task"], "state": "hot", "send": [{"command": "bell.ring", "key": "hall"}]}]
    worker.submit("bus.work", data={"plugin": "oven", "wait_ms": 60_000, "done": done})
    assert bus.down() == 0
    reply = caller.reply()
    assert (reply["state"], reply["flow"]["settled"]) == ("hot", False)
    assert worker.reply()["result"] == {"stale": [], "rejected": [], "lease_ms": 10_000, "tasks": []}
