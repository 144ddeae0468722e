"""An input without a reply waits for as long as it cannot be stored, and its sender is slowed down."""

import time

import pytest
import zmq
from command_line import addition
from faulty_disk import fill
from harness import MIB, unused_endpoint, wait_until
from relay import Relay

OVEN = "[workers.oven]"


@pytest.fixture
def door():
    return unused_endpoint()


def push(pusher, count, key="till"):
    for _ in range(count):
        pusher.send_string(addition(key))


def assert_all_arrive(client, pusher, count):
    """The last one is pushed now, so that one which is run twice would have shown by then."""
    push(pusher, 1, "last")
    wait_until(lambda: client.ask("bus.get", data={"plugin": "counter", "key": "last"}).get("result", {}).get("state"))
    assert (client.total("till"), client.read("stats")["rejected_inputs"]) == (count, 0)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_pusher_that_closes_cleanly_loses_nothing(new_bus, tmp_path, door, transport):
    door = door if transport == "tcp" else f"ipc://{tmp_path}/push"
    client = new_bus(f'push = "{door}"').up().connect()
    for key in "abc":
        with zmq.Context() as context, context.socket(zmq.PUSH) as pusher:
            pusher.linger = pusher.sndtimeo = 20_000
            pusher.connect(door)
            push(pusher, 25_000, key)
    assert wait_until(lambda: [client.total(key) for key in "abc"] == [25_000] * 3)


def test_a_pusher_of_large_values_is_slowed_down_to_a_slow_worker(new_bus, door):
    bus = new_bus(f'push = "{door}"\n{OVEN}\n[retention]\nsize = "4MiB"').up()
    worker, pusher, sent = bus.connect(), bus.open_socket(zmq.PUSH, door, sndhwm=1, sndtimeo=500), 0
    with pytest.raises(zmq.Again):
        for sent in range(400):
            pusher.send_json({"command": "oven.heat", "key": "left", "data": {"n": sent, "pad": "x" * 900_000}})
    for number in range(sent):
        task = worker.take()
        assert task["data"]["n"] == number
        worker.report(task)
    assert (sent > 0, worker.read("stats")["rejected_inputs"]) == (True, 0)


def test_more_may_wait_behind_one_entity_than_a_client_could_queue(new_bus, door):
    bus = new_bus(f'push = "{door}"\n{OVEN}').up()
    pusher = bus.open_socket(zmq.PUSH, door)
    for _ in range(12_000):
        pusher.send_json({"command": "oven.heat", "key": "left"})
    assert_all_arrive(bus.connect(), pusher, 0)


def test_pushes_wait_out_a_full_disk(new_disk, door):
    disk = new_disk(f'push = "{door}"')
    client, pusher = disk.boot(), disk.bus.open_socket(zmq.PUSH, door)
    disk.set("capacity", disk.used() + MIB)
    for number in range(100):
        pusher.send_json({"command": "kv.set", "key": "bulk", "data": {"value": [number, "x" * 50_000]}})
        push(pusher, 1)
    wait_until(lambda: client.read("stats").get("disk_full"))
    disk.clear("capacity")
    assert_all_arrive(client, pusher, 100)
    changes = client.read("history", plugin="kv", key="bulk", limit=30)["changes"]
    assert [change["state"]["value"][0] for change in changes] == list(range(99, 69, -1))


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_pusher_that_comes_and_goes_while_the_disk_is_full_loses_nothing(new_disk, tmp_path, door, transport):
    door = door if transport == "tcp" else f"ipc://{tmp_path}/push"
    disk = new_disk(f'push = "{door}"')
    client = disk.boot()
    disk.set("capacity", disk.used() + MIB)
    fill(client)
    for _ in range(3):
        with zmq.Context() as context, context.socket(zmq.PUSH) as pusher:
            pusher.linger = 20_000
            pusher.connect(door)
            push(pusher, 2000)
    disk.clear("capacity")
    assert wait_until(lambda: client.total("till") == 6000)


def test_a_pusher_with_heartbeats_loses_nothing_by_being_paused(new_disk, door):
    disk = new_disk(f'push = "{door}"')
    client = disk.boot()
    pusher = disk.bus.open_socket(zmq.PUSH, door, heartbeat_ivl=50, heartbeat_timeout=200, sndhwm=0)
    disk.set("stall", "busbar.db-wal")
    for _ in range(600):
        pusher.send_string(addition("till") + " " * 100_000)
    wait_until(disk.is_stalled)
    time.sleep(1)  # Several of its time-outs.
    disk.clear("stall")
    assert_all_arrive(client, pusher, 600)


def test_a_stop_stores_what_has_been_pushed(new_disk, door):
    disk = new_disk(f'push = "{door}"')
    disk.boot()
    disk.set("stall", "busbar.db-wal")
    with zmq.Context() as context, context.socket(zmq.PUSH) as pusher:
        pusher.connect(door)
        push(pusher, 2000)
    wait_until(disk.is_stalled)
    disk.bus.process.terminate()
    disk.clear("stall")
    assert disk.bus.process.wait(20) == 0
    assert disk.boot().total("till") == 2000


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_pusher_that_goes_on_through_a_stop_loses_nothing(new_bus, tmp_path, door, transport):
    door = door if transport == "tcp" else f"ipc://{tmp_path}/push"
    bus = new_bus(f'push = "{door}"').up()
    pusher, count = bus.open_socket(zmq.PUSH, door, sndhwm=0), 1
    push(pusher, 1)
    client = bus.connect()
    wait_until(lambda: client.total("till"))
    bus.process.terminate()
    while bus.process.poll() is None:
        push(pusher, 5)
        count += 5
        time.sleep(0.001)
    assert_all_arrive(bus.up().connect(), pusher, count)


def test_pushes_wait_out_a_crash_of_the_database(new_daemon, server, door):
    bus = new_daemon(listen=f'push = "{door}"').up()
    client, pusher = bus.connect_once_leading(), bus.open_socket(zmq.PUSH, door, sndhwm=0)
    push(pusher, 20_000)
    wait_until(lambda: client.total("till"))
    server.stop()
    try:
        push(pusher, 1000)
        wait_until(lambda: "Waiting for the database" in bus.log)
    finally:
        server.start()
    assert_all_arrive(client, pusher, 21_000)


@pytest.mark.parametrize("did_commit", [True, False], ids=["answer lost", "request lost"])
def test_a_push_whose_commit_is_in_doubt_runs_once(new_bus, server, schema, door, did_commit):
    with Relay(server, cuts_at=b"till", delivers=did_commit) as relay:
        bus = new_bus(f'push = "{door}"\n' + server.store(schema, port=relay.port)).up()
        client, pusher = bus.connect_once_leading(), bus.open_socket(zmq.PUSH, door)
        push(pusher, 5)
        wait_until(lambda: "Waiting for the database" in bus.log)
        assert_all_arrive(client, pusher, 5)


def test_a_pusher_that_knows_both_daemons_sends_all_to_whichever_leads(new_daemon):
    doors = [unused_endpoint(), unused_endpoint()]
    first, second = (new_daemon(listen=f'push = "{door}"') for door in doors)
    client = first.up().connect_once_leading()
    second.up()
    wait_until(lambda: "Standing by" in second.log)
    pusher = first.open_socket(zmq.PUSH, doors[1], immediate=1)
    assert not pusher.poll(300, zmq.POLLOUT)
    pusher.connect(doors[0])
    push(pusher, 100)
    wait_until(lambda: client.total("till") == 100)
    first.down()
    client = second.connect_once_leading()
    push(pusher, 100)
    assert_all_arrive(client, pusher, 200)


def test_a_pusher_is_sent_on_by_a_leader_that_has_become_a_standby(new_bus, new_daemon, server, schema):
    doors = [unused_endpoint(), unused_endpoint()]
    with Relay(server) as relay:
        first = new_bus(f'push = "{doors[0]}"\n' + server.store(schema, port=relay.port)).up()
        client, pusher = first.connect_once_leading(), first.open_socket(zmq.PUSH, doors[0], immediate=1)
        push(pusher, 1)
        wait_until(lambda: client.total("till"))
        second = new_daemon(listen=f'push = "{doors[1]}"').up()
        pusher.connect(doors[1])
        relay.flowing.clear()
        server.sql("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted")
        client = second.connect_once_leading()
        relay.flowing.set()
        wait_until(lambda: "Standing by" in first.log)
        first.connect().read("ping")
        push(pusher, 100)
        assert wait_until(lambda: client.total("till") == 101, 5)


def test_what_both_daemons_hear_from_a_publisher_runs_once(new_daemon, door):
    first, second = (new_daemon(f'[[subscribe]]\nconnect = "{door}"') for _ in range(2))
    publisher = first.open_socket(zmq.XPUB, xpub_verbose=1)
    publisher.bind(door)
    client = first.up().connect_once_leading()
    second.up()
    wait_until(lambda: "Standing by" in second.log)
    assert [publisher.recv()[0] for _ in range(2)] == [1, 1]
    push(publisher, 100)
    wait_until(lambda: client.total("till") == 100)
    second.connect().read("ping")
    first.crash()
    assert_all_arrive(second.connect_once_leading(), publisher, 100)
