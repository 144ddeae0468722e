"""The SQLite store on a disk that is slow, fails, fills up or loses power."""

import json
import shutil

import pytest
import zmq
from faulty_disk import FILE, LOG, Load, fill, journal
from harness import MIB, fetch, unused_port, wait_until

# Long enough for a reply that was wrongly sent to have arrived.
SILENCE_MS = 300


# A slow sync


@pytest.mark.parametrize("size", [1, 5000, 50_000], ids=["small commit", "large commit", "large results"])
def test_no_reply_read_or_change_shows_a_command_before_its_sync(new_disk, size):
    disk = new_disk()
    writer, value = disk.boot(), "x" * size
    subscriber = disk.bus.open_socket(zmq.SUB, disk.bus.changes, subscribe=b"kv/")
    subscriber.subscribe(b"bus/")
    assert subscriber.recv_multipart()[0] == b"bus/"

    disk.set("stall", LOG)
    writer.post("kv.set", "door", {"value": value}, id="first")
    wait_until(disk.is_stalled)
    writer.post("kv.set", "door", {"value": value}, id="first")
    writer.post("kv.set", "door", {"value": 0}, id="conflict", expect=0)
    writer.post("bus.get", data={"plugin": "kv", "key": "door"}, id="get")
    writer.post("bus.list", data={"plugin": "kv"}, id="list")
    writer.post("bus.history", data={"plugin": "kv", "key": "door"}, id="history")
    writer.post("bus.changes", data={"after": 0, "wait_ms": 20_000}, id="changes")
    assert not writer.socket.poll(SILENCE_MS), writer.reply()
    while subscriber.poll(0):
        topic, beat = subscriber.recv_multipart()
        assert (topic, json.loads(beat).get("head")) == (b"bus/", 0)

    disk.clear("stall")
    replies = {reply["id"]: reply for reply in (writer.reply() for _ in range(7))}
    assert (replies["first"]["seq"], replies["first"]["duplicate"]) == (1, True)
    assert replies["conflict"]["error"]["version"] == 1
    assert replies["get"]["result"] == {"version": 1, "state": {"value": value}}
    assert replies["changes"]["result"]["next"] == 1
    wait_until(lambda: subscriber.recv_multipart()[0] == b"kv/door/")


def test_large_and_small_results_that_wait_for_a_sync_each_reach_their_request_in_order(new_disk):
    disk = new_disk()
    client = disk.boot()
    values = {"first large": "a" * 20_000, "small": "b", "second large": "c" * 300_000}
    for key, value in values.items():
        client.must("kv.set", key, {"value": value})

    disk.set("stall", LOG)
    client.post("counter.add", "door", {"amount": 1}, id="write")
    wait_until(disk.is_stalled)
    keys = ["first large", "second large", "small", "first large", "small", "second large"]
    for number, key in enumerate(keys):
        client.post("bus.get", data={"plugin": "kv", "key": key}, id=str(number))
    assert not client.socket.poll(SILENCE_MS)

    disk.clear("stall")
    assert client.reply()["id"] == "write"
    for number, key in enumerate(keys):
        reply = client.reply()
        assert (reply["id"], reply["result"]["state"]) == (str(number), {"value": values[key]})


def test_a_worker_gets_no_task_that_rests_on_an_unsynced_report(new_disk):
    disk = new_disk("[workers.oven]\n[workers.bell]")
    client, reporter, idle = disk.boot(), disk.bus.connect(), disk.bus.connect()
    client.post("oven.heat", "left")
    (task,) = reporter.read("work", plugin="oven", wait_ms=20_000)["tasks"]
    client.post("oven.stop", "left")
    for plugin in ("oven", "bell"):
        idle.post("bus.work", data={"plugin": plugin, "wait_ms": 20_000}, id=plugin)

    disk.set("stall", LOG)
    report = {"task": task["task"], "state": "hot" * 1000, "send": [{"command": "bell.ring", "key": "hall"}]}
    reporter.post("bus.work", data={"plugin": "oven", "limit": 0, "done": [report]})
    wait_until(disk.is_stalled)
    assert zmq.select([client.socket, reporter.socket, idle.socket], [], [], SILENCE_MS / 1000)[0] == []

    disk.clear("stall")
    tasks = {reply["id"]: reply["result"]["tasks"][0] for reply in (idle.reply(), idle.reply())}
    assert (tasks["oven"]["state"], tasks["bell"]["command"]) == ("hot" * 1000, "bell.ring")


# A failing sync


@pytest.mark.parametrize("power_is_cut", [False, True], ids=["restart", "power cut"])
def test_a_failed_sync_is_an_unknown_outcome_that_sending_again_settles(new_disk, power_is_cut):
    disk = new_disk()
    client = disk.boot()
    client.must("counter.add", "till", {"amount": 1})

    disk.set("fail", LOG)
    error = client.ask("counter.add", "till", {"amount": 10}, id="in-doubt")["error"]
    assert (error["code"], error["retry"]) == ("unknown_outcome", True)
    assert disk.bus.process.wait(20) == 74
    assert FILE in disk.bus.log.splitlines()[-1]

    disk.clear("fail")
    if power_is_cut:
        disk.cut_power()
    reply = disk.boot().must("counter.add", "till", {"amount": 10}, id="in-doubt")
    assert (reply["seq"], reply["state"]) == (2, {"value": 11})


def test_a_failed_sync_in_a_checkpoint_stops_the_daemon_and_loses_nothing(new_disk):
    disk = new_disk()
    client = disk.boot()
    disk.set("fail", FILE)
    count, error = fill(client)
    assert error["retry"]
    assert disk.bus.process.wait(20) == 74

    disk.clear("fail")
    disk.cut_power()
    assert len(journal(disk.boot())) == count


def test_a_failed_sync_in_a_checkpoint_between_commits_needs_no_further_command_to_stop_the_daemon(new_disk):
    disk = new_disk()
    client = disk.boot()
    disk.set("stall", FILE)
    count = 0
    while not disk.is_stalled():
        client.post("kv.set", "bulk", {"value": [count, "x" * 50_000]})
        wait_until(lambda: client.socket.poll(10) or disk.is_stalled())
        count += bool(client.socket.poll(SILENCE_MS) and client.reply()["ok"])
    disk.set("fail", FILE)
    disk.clear("stall")
    assert disk.bus.process.wait(20) == 74

    disk.clear("fail")
    disk.cut_power()
    assert len(journal(disk.boot())) == count


def test_a_failed_sync_at_a_stop_exits_74_and_loses_nothing(new_disk):
    disk = new_disk()
    disk.boot().must("counter.add", "till", {"amount": 1})
    disk.set("fail", FILE)
    assert disk.bus.down() == 74

    disk.clear("fail")
    disk.cut_power()
    assert len(journal(disk.boot())) == 1


def test_a_daemon_that_cannot_sync_at_its_start_exits_74(new_disk):
    disk = new_disk()
    disk.boot().must("counter.add", "till", {"amount": 1})
    disk.bus.crash()
    disk.set("fail", LOG)
    assert disk.bus.spawn(disk.env).process.wait(20) == 74


# A full disk


def test_a_full_disk_refuses_writes_serves_reads_and_recovers_by_itself(new_disk):
    port = unused_port()
    disk = new_disk(f'http = "127.0.0.1:{port}"')
    client = disk.boot()
    disk.set("capacity", disk.used() + MIB)
    count, error = fill(client)
    assert (error["code"], error["retry"]) == ("unavailable", True)
    assert "disk is full" in error["message"]

    assert client.read("get", plugin="kv", key="bulk")["state"]["value"][0] == count - 1
    assert client.read("status", id=f"bulk-{count}") == {"status": "unknown"}
    assert len(journal(client)) == count > 0
    assert fetch(port, "/healthz").status == 503

    disk.clear("capacity")
    wait_until(lambda: fetch(port, "/healthz").status == 200)
    reply = client.must("kv.set", "bulk", {"value": [count, "x" * 50_000]}, id=f"bulk-{count}")
    assert (reply["seq"], reply.get("duplicate")) == (count + 1, None)


def test_no_command_that_a_full_disk_refused_turns_up_later(new_disk):
    disk = new_disk()
    client, load = disk.boot(), Load(padding=50_000)  # More than the log has room for already.
    disk.set("capacity", disk.used() + 2 * MIB)
    for number in range(400):
        load.post(client, number)
    replies = [client.reply() for _ in range(400)]
    assert {reply["error"]["code"] for reply in replies if not reply["ok"]} == {"unavailable"}

    disk.bus.crash()
    disk.clear("capacity")
    assert {change["id"] for change in journal(disk.boot())} == {reply["id"] for reply in replies if reply["ok"]}


def test_a_daemon_started_on_a_full_disk_serves_reads(new_disk):
    disk = new_disk()
    client = disk.boot()
    disk.set("capacity", disk.used() + MIB)
    count, _ = fill(client)
    disk.bus.crash()

    client = disk.boot()
    assert client.read("get", plugin="kv", key="bulk")["version"] == count
    disk.clear("capacity")
    wait_until(lambda: client.ask("counter.add", "till", {"amount": 1})["ok"])


def test_pruning_frees_a_full_disk(new_disk):
    disk = new_disk()
    client = disk.boot()
    disk.set("capacity", disk.used() + 20 * MIB)
    count, _ = fill(client)

    disk.bus.write_config('[retention]\nsize = "1MiB"')
    client.read("reload")
    wait_until(lambda: client.read("stats")["journal_bytes"] < 2 * MIB)
    assert wait_until(lambda: client.ask("counter.add", "till", {"amount": 1}).get("seq")) == count + 1
    assert client.read("get", plugin="kv", key="bulk")["version"] == count


# Power cuts


def test_power_cuts_under_load_lose_nothing_acknowledged_and_double_nothing(new_disk):
    disk, load = new_disk(), Load(padding=10)
    client = disk.boot()
    for goal in (1, 100, 400, 900, 1500):
        load.run(client, until=lambda goal=goal: len(load.acknowledged) >= goal)
        disk.cut_power()
        load.collect(client)
        client.socket.close()
        client = disk.boot()
        assert load.lost(client) == []

    for number in range(load.sent):
        load.post(client, number)
    while len(load.acknowledged) < load.sent:
        load.collect(client)
    assert len(journal(disk.bus.connect())) == load.sent


@pytest.mark.parametrize("moment", ["after", "during", "during, with the file written back"])
def test_a_power_cut_around_a_checkpoint_of_the_log_loses_nothing(new_disk, moment):
    disk, load = new_disk(), Load(padding=10_000)
    client = disk.boot()
    at_start = disk.checkpoints()
    load.run(client, until=lambda: disk.checkpoints() > at_start)
    if moment == "after":
        goal = len(load.acknowledged) + 100
        load.run(client, until=lambda: len(load.acknowledged) >= goal)
    else:
        disk.set("stall", FILE)
        load.run(client, until=disk.is_stalled)
    disk.cut_power(sparing=[FILE] if "written back" in moment else [])
    load.collect(client)

    assert load.lost(disk.boot()) == []
    assert disk.bus.tool("verify").returncode == 0


def test_power_cuts_amid_pruning_and_eviction_lose_no_entity(new_disk):
    disk = new_disk('[store]\ncache = "1MiB"\n[retention]\nsize = "1MiB"')
    client, load = disk.boot(), Load(padding=2000, keys=700)
    for goal in (700, 1300, 2000):
        load.run(client, until=lambda goal=goal: len(load.acknowledged) >= goal)
        disk.cut_power()
        client.socket.close()
        client = disk.boot()
        held = {entity["key"]: entity for entity in client.read("list", plugin="kv", limit=1000)["entities"]}
        for name, seq in load.acknowledged.items():
            entity = held[f"key-{int(name) % load.keys}"]
            assert entity["version"] > seq or (entity["version"], entity["state"]["value"][0]) == (seq, int(name))
    assert client.read("stats")["oldest"] > 1
    assert disk.bus.tool("verify").returncode == 0


def test_what_a_restart_shows_of_a_commit_killed_in_its_sync_survives_a_power_cut(new_disk):
    disk = new_disk()
    client = disk.boot()
    disk.set("stall", LOG)
    client.post("counter.add", "till", {"amount": 7})
    wait_until(disk.is_stalled)
    disk.bus.crash()
    client.socket.close()
    disk.clear("stall")

    shown = disk.boot().read("get", plugin="counter", key="till")
    assert shown == {"version": 1, "state": {"value": 7}}
    disk.cut_power()
    assert disk.boot().read("get", plugin="counter", key="till") == shown


def test_a_restored_store_survives_a_power_cut(new_disk, bus):
    bus.connect().must("counter.add", "till", {"amount": 7})
    assert bus.tool("backup", "copy.db").returncode == 0
    disk = new_disk()
    assert disk.bus.tool("restore", bus.folder / "copy.db", env=disk.env).returncode == 0

    shutil.rmtree(disk.bus.data)
    shutil.copytree(disk.platter, disk.bus.data)
    client = disk.boot()
    assert client.read("get", plugin="counter", key="till")["state"] == {"value": 7}
    assert client.read("ping")["store"] != bus.connect().read("ping")["store"]


def test_the_power_cut_check_fails_when_syncs_do_nothing(new_disk):
    disk, load = new_disk(), Load(padding=10)
    client = disk.boot()
    disk.set("lie")
    load.run(client, until=lambda: len(load.acknowledged) >= 100)
    disk.cut_power()
    client.socket.close()
    assert load.lost(disk.boot()) == list(load.acknowledged)
