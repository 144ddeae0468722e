"""Schedules, and the timers of the built-in plugins. Workers' timers are in test_workers.py."""

from datetime import datetime, timedelta, timezone

import pytest
from harness import HOUR_MS, wait_until


def moment(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def tick(name, **timing):
    """A schedule that counts on the key of its own name."""
    return {"name": name, "command": "counter.add", "key": name, "data": {"amount": 1}} | timing


def count(client, key):
    return (client.read("get", plugin="counter", key=key)["state"] or {"value": 0})["value"]


def change_after(client, seq):
    return client.read("changes", after=seq, limit=1, wait_ms=15_000)["changes"][0]


def timers(client):
    return client.read("timers")["timers"]


def pass_time(client, milliseconds):
    """Returns once a timer that far ahead has run, and so has any that was due before it."""
    before = count(client, "clock")
    client.read("schedule", **tick("clock", after_ms=milliseconds))
    wait_until(lambda: count(client, "clock") > before)


def test_a_schedule_runs_once_and_not_early_as_a_flow_of_its_own(client):
    reply = client.must("bus.schedule", data=tick("once", after_ms=50), id="plan", meta={"by": "ops"})
    change = change_after(client, 0)
    assert moment(change["time"]) >= moment(reply["result"]["due"])
    assert (change["cause"], change["meta"], "flow" in change) == ("plan", {"by": "ops"}, False)
    assert [step["id"] for step in client.read("trace", id=change["id"])["steps"]] == [change["id"]]
    assert (timers(client), client.read("stats")["timers"]) == ([], 0)
    assert client.ask("bus.unschedule", data={"name": "once"})["error"]["code"] == "not_found"


@pytest.mark.parametrize("at", ["2001-02-03T04:05:06Z", "0000-01-01T00:00:00Z"])
def test_a_time_in_the_past_is_due_at_once(client, at):
    pass_time(client, 0)
    client.read("schedule", **tick("late", at=at))
    assert change_after(client, 1)["key"] == "late"


def test_timers_are_listed_soonest_first_in_utc(client):
    for name, at in [("last", "9999-12-31T23:59:59.999Z"), ("first", "2999-01-01T05:30:00+05:30")]:
        client.read("schedule", **tick(name, at=at))
    client.read("schedule", **tick("middle", at="2999-01-01T00:00:00.0001Z", every_ms=HOUR_MS))
    page = client.read("timers", limit=2)
    rest = client.read("timers", after=page["next"])
    assert [(timer["name"], timer["due"], timer.get("every_ms")) for timer in page["timers"] + rest["timers"]] == [
        ("first", "2999-01-01T00:00:00.000Z", None),
        ("middle", "2999-01-01T00:00:00.001Z", HOUR_MS),
        ("last", "9999-12-31T23:59:59.999Z", None),
    ]
    assert rest["next"] is None
    assert client.read("status", id=rest["timers"][0]["id"]) == {"status": "running"}


def test_a_schedule_replaces_the_one_of_its_name(client):
    client.read("schedule", **tick("job", after_ms=HOUR_MS, every_ms=HOUR_MS))
    client.read("schedule", **tick("job", after_ms=0, data={"amount": 5}))
    assert change_after(client, 0)["state"] == {"value": 5}
    assert timers(client) == []


def test_a_schedule_repeats_under_new_ids_until_it_is_removed(client):
    client.read("schedule", **tick("beat", after_ms=0, every_ms=5))
    wait_until(lambda: count(client, "beat") >= 4)
    assert client.read("unschedule", name="beat") == {}
    firings = count(client, "beat")
    pass_time(client, 30)
    changes = client.read("changes", topic="counter/beat/", limit=10_000)["changes"]
    assert len({change["id"] for change in changes}) == len(changes) == firings


def test_missed_beats_are_skipped_and_the_beat_is_kept(client):
    first = datetime.now(timezone.utc).replace(microsecond=0) - timedelta(hours=5, minutes=30)
    client.read("schedule", **tick("hourly", at=first.isoformat(), every_ms=HOUR_MS))
    change_after(client, 0)
    assert [moment(timer["due"]) for timer in timers(client)] == [first + timedelta(hours=6)]
    assert count(client, "hourly") == 1


def test_a_refusal_does_not_end_a_schedule(client):
    client.read("schedule", **tick("free", after_ms=0, every_ms=5, command="lease.release", data={"holder": "a"}))
    wait_until(lambda: client.read("stats")["errors"].get("refused", 0) >= 3)
    assert (len(timers(client)), client.read("parked")["parked"]) == (1, [])


def test_repeating_the_request_does_not_set_the_schedule_again(client):
    first = client.must("bus.schedule", data=tick("once", after_ms=0), id="plan")
    change_after(client, 0)
    assert client.ask("bus.schedule", data=tick("once", after_ms=0), id="plan") == first | {"duplicate": True}
    pass_time(client, 10)
    assert count(client, "once") == 1


def test_timers_survive_a_crash_and_those_missed_run_once(bus, client):
    client.read("schedule", **tick("far", after_ms=HOUR_MS))
    due = client.read("schedule", **tick("near", after_ms=300))["due"]
    far = timers(client)[-1]
    bus.crash()
    wait_until(lambda: datetime.now(timezone.utc) > moment(due))
    client = bus.up().connect()
    assert change_after(client, 0)["key"] == "near"
    bus.crash()
    client = bus.up().connect()
    pass_time(client, 10)
    assert (count(client, "near"), timers(client), client.read("stats")["timers"]) == (1, [far], 1)


def test_thousands_of_timers_due_together_each_run_once(client):
    at = (datetime.now(timezone.utc) + timedelta(milliseconds=400)).isoformat()
    for number in range(5000):
        client.post("bus.schedule", data=tick(str(number), at=at, key="all"))
    assert all(client.reply()["ok"] for _ in range(5000))
    wait_until(lambda: not timers(client))
    assert count(client, "all") == 5000


@pytest.mark.parametrize(
    ("fault", "code", "hint"),
    [
        ({"after_ms": None}, "bad_data", "either at or after_ms"),
        ({"at": "2999-01-01T00:00:00Z"}, "bad_data", "either at or after_ms"),
        ({"after_ms": 2**63 - 1}, "bad_data", "data.after_ms"),
        ({"every_ms": 0}, "bad_data", "data.every_ms"),
        ({"data": {"amount": "one"}}, "bad_data", "data.data.amount"),
        ({"command": "bus.reload"}, "bad_data", "bus command"),
        ({"command": "kv.expire", "data": {}}, "unknown_command", "kv.expire"),
    ],
)
def test_a_bad_schedule_is_turned_down_and_leaves_the_old_one(client, fault, code, hint):
    client.read("schedule", **tick("job", after_ms=HOUR_MS))
    before = timers(client)
    error = client.ask("bus.schedule", data=tick("job", after_ms=0) | fault)["error"]
    assert error["code"] == code
    assert hint in error["message"]
    assert timers(client) == before


def test_a_schedule_whose_plugin_has_gone_keeps_only_its_latest_firing_parked(new_bus):
    bus = new_bus("[workers.oven]").up()
    client = bus.connect()
    client.read("schedule", **tick("warm", after_ms=0, every_ms=5, command="oven.heat"))
    bus.write_config('[retry]\nfirst = "1ms"')
    client.read("reload")
    wait_until(lambda: client.read("stats")["errors"].get("unknown_command", 0) >= 3)
    assert [entry["error"]["code"] for entry in client.read("parked")["parked"]] == ["unknown_command"]
    assert [timer["name"] for timer in timers(client)] == ["warm"]


def test_a_ttl_deletes_the_value_and_says_so(client):
    client.must("kv.set", "k", {"value": 1, "ttl_ms": 20}, id="set")
    change = change_after(client, 1)
    assert (change["state"], change["notices"], change["cause"]) == (None, [{"name": "expired", "data": {}}], "set")
    assert client.read("get", plugin="kv", key="k") == {"version": 0, "state": None}


def test_setting_an_equal_value_renews_the_ttl_and_a_patch_keeps_it(client):
    client.must("kv.set", "k", {"value": 1, "ttl_ms": HOUR_MS})
    (first,) = timers(client)
    assert "seq" not in client.must("kv.set", "k", {"value": 1, "ttl_ms": 2 * HOUR_MS})
    (renewed,) = timers(client)
    assert moment(renewed["due"]) >= moment(first["due"]) + timedelta(hours=1)
    client.must("kv.patch", "k", {"patch": 2})
    assert timers(client) == [renewed]


@pytest.mark.parametrize(("command", "data"), [("kv.set", {"value": 1}), ("kv.delete", {})])
def test_a_ttl_ends_with_a_plain_set_or_a_deletion(client, command, data):
    client.must("kv.set", "k", {"value": 1, "ttl_ms": HOUR_MS})
    client.must(command, "k", data)
    assert (timers(client), client.read("stats")["timers"]) == ([], 0)


def test_a_lease_frees_itself_for_the_next_holder(client):
    held = client.must("lease.acquire", "arm", {"holder": "a", "ttl_ms": 20})["state"]
    change = change_after(client, 1)
    assert change["state"] == {"holder": None, "token": held["token"], "until": None}
    assert change["notices"] == [{"name": "expired", "data": {}}]
    assert moment(change["time"]) >= moment(held["until"])
    assert client.must("lease.acquire", "arm", {"holder": "b", "ttl_ms": HOUR_MS})["state"]["token"] > held["token"]
