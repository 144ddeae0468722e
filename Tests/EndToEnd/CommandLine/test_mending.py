"""The subcommands that find out why a flow is stuck, put a state right, and rehearse code."""

import json

import pytest
from command_line import running, values
from harness import HOUR_MS, ONE, unused_endpoint, wait_until


@pytest.fixture
def bus(new_bus):
    return new_bus("[retry]\nattempts = 1\n[workers.oven]\n[workers.valve]").up()


def bake(bus, client, **report):
    bus.connect().post("oven.bake", "left")
    client.report(client.take(), **report)


def test_send_takes_meta_whose_values_are_text(bus, client):
    values(bus, "send", "counter.add", "door", "amount=1", "--meta", "shift=2", "--meta=query=a=b")
    assert client.read("changes")["changes"][0]["meta"] == {"shift": "2", "query": "a=b"}
    values(bus, "send", "counter.add", "door", "amount=1", "--meta", "shift", status=2)
    assert client.total("door") == 1


def test_send_does_not_say_that_a_command_never_began_which_a_worker_has_had(new_bus):
    bus = new_bus('[workers.oven]\ntimeout = "300ms"').up()
    with running(bus, "send", "oven.bake", "left", "--expires", "2s") as process:
        bus.connect().take()
        assert b"may have begun" in process.communicate(timeout=20)[1]
    assert "past the time-out" in bus.log


def test_pending_lists_every_page(bus, client):
    keys = [f"v{number}" for number in range(1100)]
    bake(bus, client, send=[{"command": "valve.open", "key": key} for key in keys])
    listed = values(bus, "pending")
    assert [each["key"] for each in listed] == keys
    assert values(bus, "pending", "--limit", 2) == listed[:2]
    assert listed[0]["waits_for"] == "worker"


def test_retry_all_retries_each_parked_follow_up_once_or_those_of_one_command(bus, client):
    def parked():
        return client.read("stats")["parked"]

    hopeless = [{"command": "no.such", "key": f"k{number}"} for number in range(1100)]
    bake(bus, client, send=[*hopeless, {"command": "valve.open", "key": "a"}, {"command": "valve.shut", "key": "b"}])
    for _ in range(2):
        client.report(client.take("valve"), fail="Stuck.")
    wait_until(lambda: parked() == 1102)
    assert values(bus, "retry", "--all", "--command", "valve.shut") == [{"retried": 1}]
    assert (client.take("valve")["command"], parked()) == ("valve.shut", 1101)
    assert values(bus, "retry", "--all") == [{"retried": 1101}]
    assert client.take("valve")["command"] == "valve.open"
    wait_until(lambda: parked() == 1100)


@pytest.mark.parametrize("arguments", [[], ["~1", "--all"], ["~1", "--command", "valve.open"]], ids=str)
def test_retry_takes_either_an_id_or_all(bus, arguments):
    values(bus, "retry", *arguments, status=2)


def test_a_state_is_read_whole_and_put_back_mended(bus, client):
    bake(bus, client, state={"pin": 2**70}, view="locked", state_version=2)
    whole = {"version": 1, "state": {"pin": 2**70}, "view": "locked", "state_version": 2}
    assert values(bus, "get", "oven", "left", "--raw") == [whole]
    put = ["put", "oven", "left", json.dumps({"pin": 2**70 + 1})]
    assert "view" in bus.run(*put, "--expect", 1).stderr
    assert values(bus, *put, "--view", '"reset"', "--expect", 1) == [{"seq": 2}]
    mended = whole | {"version": 2, "state": {"pin": 2**70 + 1}, "view": "reset"}
    assert values(bus, "get", "oven", "left", "--raw") == [mended]


def test_put_needs_json_and_the_version_that_it_replaces(bus, client):
    client.count("door")
    values(bus, "put", "counter", "door", '{"value": 5}', status=2)
    values(bus, "put", "counter", "door", "{value", "--expect", 1, status=2)
    values(
        bus,
        "put",
        "counter",
        "door",
        "-",
        "--expect",
        1,
        stdin=bus.run("get", "counter", "door", "--raw").stdout,
        status=2,
    )
    stale = bus.run("put", "counter", "door", '{"value": 5}', "--expect", 0)
    assert (stale.returncode, "conflict" in stale.stderr) == (1, True)
    assert client.total("door") == 1
    values(bus, "put", "counter", "door", "-", "--expect", 1, stdin='{"value": 5}\n')
    assert client.total("door") == 5


# Rehearsal


def counts(same=0, different=0, failed=0, skipped=0):
    return {"same": same, "different": different, "failed": failed, "skipped": skipped}


def test_the_built_in_plugins_rehearse_without_a_difference_and_commit_nothing(bus, client):
    client.pour(("counter.add", f"door-{number % 7}", ONE) for number in range(2500))
    client.must("counter.reset", "door-1")
    client.must("kv.set", "k", {"value": {"big": 2**70}, "ttl_ms": HOUR_MS})
    client.must("kv.patch", "k", {"patch": {"more": 0.1}})
    client.must("kv.delete", "k")
    client.must("kv.set", "k", {"value": 1, "ttl_ms": 1})
    client.must("lease.acquire", "printer", {"holder": "a", "ttl_ms": 1})
    wait_until(lambda: client.read("stats")["timers"] == 0)
    client.must("lease.acquire", "printer", {"holder": "b", "ttl_ms": HOUR_MS})
    client.must("lease.release", "printer", {"holder": "b"})
    head = client.read("ping")["head"]
    for plugin, changes in {"counter": 2501, "kv": 5, "lease": 4}.items():
        assert values(bus, "rehearse", plugin) == [counts(same=changes)]
    assert client.read("ping")["head"] == head


def test_a_put_is_skipped_and_the_next_command_runs_on_its_state(bus, client):
    client.count("door")
    client.read("put", plugin="counter", key="door", state={"value": 40}, expect=1)
    client.count("door")
    assert values(bus, "rehearse", "counter") == [counts(same=2, skipped=1)]


def test_a_rehearsal_finds_where_other_code_made_the_history(new_bus):
    bus = new_bus('[workers.counter]\nsecret = ["whisper"]').up()
    caller, worker = bus.connect(), bus.connect()
    added = [{"name": "added", "data": ONE}]
    history = [
        ("add", ONE, 1, added),
        ("add", ONE, 5, added),
        ("add", ONE, 6, added),
        ("add", ONE, 7, []),
        ("halve", {}, 3, []),
        ("add", {"amount": "one"}, 4, added),
        ("whisper", {}, 9, []),
        ("add", ONE, 10, added),
    ]
    for name, data, value, notices in history:
        caller.post(f"counter.{name}", "door", data)
        worker.report(worker.take("counter"), state={"value": value}, notices=notices)
        assert caller.reply()["ok"]
    *findings, total = values(bus, "rehearse", "counter", status=1)
    assert total == counts(same=3, different=2, failed=2, skipped=1)
    assert [finding["seq"] for finding in findings] == [2, 4, 5, 6]
    assert [findings[0][side]["state"] for side in ["recorded", "rehearsed"]] == [{"value": 5}, {"value": 2}]
    assert values(bus, "rehearse", "counter", "--limit", 1, status=1) == [findings[0], total]


def test_a_change_whose_earlier_state_is_pruned_is_skipped(new_bus):
    bus = new_bus('[retention]\nage = "1ms"').up()
    client = bus.connect()
    client.count("door")
    wait_until(lambda: client.read("stats")["oldest"] == 2)
    bus.write_config()
    client.read("reload")
    client.count("door", "door", "gate")
    assert values(bus, "rehearse", "counter") == [counts(same=2, skipped=1)]


def test_a_rehearsal_needs_only_the_right_to_repair_and_prints_no_counts_without_it(new_site):
    site = new_site(mender='repair = "counter"').up()
    site.operator.count("door")
    allowed, denied = (site.run(name, "rehearse", "counter") for name in ["mender", "operator"])
    assert (allowed.returncode, json.loads(allowed.stdout)) == (0, counts(same=1))
    assert (denied.returncode, denied.stdout, "forbidden" in denied.stderr) == (1, "", True)


def test_a_rehearsal_does_not_pass_without_the_code_or_a_daemon(bus):
    unknown = bus.run("rehearse", "oven")
    assert (unknown.returncode, unknown.stdout, "oven" in unknown.stderr) == (2, "", True)
    assert values(bus, "rehearse", "counter", "--connect", unused_endpoint(), "--timeout", "100ms", status=69) == []
