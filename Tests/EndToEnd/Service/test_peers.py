"""No peer ends the daemon or costs another its replies and changes."""

import contextlib
import json
import socket
import time

import pytest
import zmq
from command_line import addition
from harness import MIB, ONE, code, unused_endpoint, wait_until

SMALL_JOURNAL = '[retention]\nsize = "4MiB"'


@pytest.fixture(params=["tcp", "ipc"])
def endpoint(request, tmp_path):
    return unused_endpoint() if request.param == "tcp" else f"ipc://{tmp_path}/door"


def latest_rejection(client):
    return wait_until(lambda: client.read("stats")["latest_rejections"])[0]["reason"]


def plain_connection(endpoint):
    scheme, _, place = endpoint.partition("://")
    if scheme == "tcp":
        return socket.create_connection(("127.0.0.1", int(place.rpartition(":")[2])), timeout=20)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(place)
    return connection


def next_change(subscriber):
    give_up = time.monotonic() + 20
    while (frames := subscriber.recv_multipart())[0] == b"bus/":
        assert time.monotonic() < give_up, "only heartbeats came"
    return json.loads(frames[1])


def subscribe(bus, **options):
    subscriber = bus.open_socket(zmq.SUB, bus.changes, subscribe=b"", **options)
    assert subscriber.recv_multipart()[0] == b"bus/"
    return subscriber


# Senders


DOORS = {
    "commands": (zmq.DEALER, ""),
    "push": (zmq.PUSH, 'push = "{}"'),
    "bound feed": (zmq.XPUB, '[[subscribe]]\nbind = "{}"'),
    "connected feed": (zmq.XPUB, '[[subscribe]]\nconnect = "{}"'),
}


@pytest.mark.parametrize("door", DOORS)
def test_a_sender_with_heartbeats_can_leave_with_much_unread(new_bus, endpoint, door):
    """Left to itself, libzmq aborts at a heartbeat behind its high-water mark on a connection that has ended."""
    kind, settings = DOORS[door]
    bus = new_bus(settings.format(endpoint), commands=endpoint if door == "commands" else None).up()
    client, request = bus.connect(), addition("till").encode()
    for _ in range(2):
        before = client.total("till")
        with zmq.Context() as context, context.socket(kind) as sender:
            sender.linger, sender.sndhwm, sender.rcvtimeo = 0, 0, 20_000
            sender.heartbeat_ivl, sender.heartbeat_timeout = 2, 60_000
            (sender.bind if door == "connected feed" else sender.connect)(endpoint)
            if kind == zmq.XPUB:
                sender.recv()
            sender.send(request)
            wait_until(lambda before=before: client.total("till") > before)
            with bus.frozen():
                for number in range(3000):
                    sender.send(request)
                    if number % 30 == 0:
                        time.sleep(0.002)
                context.destroy()
        wait_until(lambda before=before: client.total("till") > before + 1)
    assert bus.down() == 0


@pytest.mark.parametrize("frames", [[bytes(4 * MIB)] * 10, [b""] * 400_000], ids=["large frames", "empty frames"])
def test_a_message_past_the_limit_costs_only_its_connection(bus, client, frames):
    sender = bus.connect()
    sender.socket.send_multipart([*frames, addition("till").encode()])
    assert "cut off" in latest_rejection(client)
    assert "cut off" in bus.log
    assert sender.total("till") == 0


def test_many_clients_may_each_send_a_large_request_at_the_same_moment(new_bus):
    bus = new_bus(SMALL_JOURNAL).up()
    clients = [bus.connect_once_leading() for _ in range(200)]
    request = zmq.Frame(json.dumps({"command": "kv.set", "key": "k", "data": {"value": "x" * 1_000_000}}).encode())
    with bus.frozen():
        for client in clients:
            client.socket.send(request, copy=False)
    assert {code(client.reply()) for client in clients} <= {"ok", "busy"}


def test_many_workers_may_each_send_a_full_frame_at_the_same_moment(new_bus):
    bus = new_bus("[workers.oven]").up()
    workers = [bus.connect_once_leading() for _ in range(24)]
    done = [{"task": "old", "state": "x" * 1_000_000}] * 7
    request = zmq.Frame(json.dumps({"command": "bus.work", "data": {"plugin": "oven", "done": done}}).encode())
    for worker in workers:
        worker.socket.send(request, copy=False)
    assert {code(worker.reply()) for worker in workers} <= {"ok", "busy"}


def test_a_long_run_of_requests_under_curve_is_not_taken_for_one_message(new_site):
    client = new_site().up().connect("operator")
    client.pour(("kv.set", "k", {"value": "x" * 1_000_000}) for _ in range(40))
    assert client.read("stats")["rejected_inputs"] == 0


def test_a_client_that_comes_back_under_its_routing_id_takes_it_over(bus):
    """The old connection is still there, as that of a device which lost power would be."""
    for total in range(1, 4):
        device = bus.connect(routing_id=b"oven-1", reconnect_ivl=-1)
        assert device.must("counter.add", "till", ONE)["state"] == {"value": total}


def test_a_client_that_closes_at_once_has_all_its_commands_run(new_bus, endpoint):
    client = new_bus(commands=endpoint).up().connect()
    with zmq.Context() as context, context.socket(zmq.DEALER) as sender:
        sender.linger = 20_000
        sender.connect(endpoint)
        for _ in range(200):
            sender.send_string(addition("till"))
    assert wait_until(lambda: client.total("till") == 200)


def test_peers_are_turned_away_before_the_descriptors_run_out(new_bus, endpoint):
    bus = new_bus(commands=endpoint).spawn(prefix=["prlimit", "--nofile=160:160"])
    client = bus.connect_once_leading()
    with contextlib.ExitStack() as crowd:
        for _ in range(200):
            crowd.enter_context(plain_connection(endpoint))
        assert "descriptors" in latest_rejection(client)
        client.count("till")
        assert client.outcome("reload") == "ok"
    assert bus.connect().must("counter.add", "till", ONE)["state"] == {"value": 2}


# Readers


def test_a_client_that_reads_gets_every_reply_however_large_they_are_together(client):
    client.must("kv.set", "large", {"value": "x" * 1_000_000})
    for number in range(120):
        client.post("bus.get", data={"plugin": "kv", "key": "large"}, id=str(number))
    assert sorted(int(client.reply()["id"]) for _ in range(120)) == list(range(120))


def test_a_client_that_reads_gets_the_large_replies_of_polls_that_wake_together(bus, client):
    for _ in range(100):
        client.post("bus.changes", data={"after": 0, "wait_ms": 60_000})
    client.read("ping")
    bus.connect().must("kv.set", "large", {"value": "x" * 1_000_000})
    assert [client.reply()["result"]["next"] for _ in range(100)] == [1] * 100


def test_a_client_that_reads_gets_the_large_replies_of_repeats_that_end_together(new_bus):
    bus = new_bus("[workers.oven]").up()
    client, worker = bus.connect(), bus.connect()
    for _ in range(100):
        client.submit("oven.heat", "left", id="bake")
    worker.report(worker.take(), state="x" * 1_000_000)
    assert [client.reply(5)["seq"] for _ in range(100)] == [1] * 100


def test_a_stuck_subscriber_is_cut_off_and_costs_another_nothing(new_bus):
    bus = new_bus(SMALL_JOURNAL).up()
    client, reading = bus.connect(), subscribe(bus)
    subscribe(bus, rcvhwm=1, rcvbuf=4096)
    for seq in range(1, 161):
        client.must("kv.set", "camera", {"value": [seq, "x" * 900_000]})
        assert next_change(reading)["seq"] == seq
    assert "subscriber is cut off" in latest_rejection(client)


def test_a_subscriber_with_heartbeats_can_fall_behind_and_leave(bus, client):
    stuck = subscribe(bus, rcvhwm=1, rcvbuf=4096, heartbeat_ivl=1, heartbeat_timeout=60_000)
    reading = subscribe(bus)
    client.pour(("kv.set", f"k{number}", {"value": "x" * 3000}) for number in range(2000))
    assert [next_change(reading)["seq"] for _ in range(2000)] == list(range(1, 2001))
    stuck.close()
    client.count("till")
    assert bus.down() == 0
