"""What every shipped client must do alike, with the drivers that client_kit.py describes."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import pytest
from client_kit import Driver, Proxy
from harness import BINARIES, wait_until
from python_kit import environment_for

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "Cpp"))

from cpp_builds import with_package  # noqa: E402

AMOUNTS = list(range(1, 41))
TOTALS = list(accumulate(AMOUNTS))


@pytest.fixture(params=["swift", "python", "cpp"])
def drive(request, tmp_path_factory):
    """Starts a driver that knows the endpoints of some daemons."""
    if request.param == "cpp":
        command = [with_package(tmp_path_factory) / "driver"]
    else:
        command = [sys.executable, HERE / f"{request.param}_driver.py"]

    def end(process):
        # The Swift driver has a child.
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)

    def start(daemons, *arguments):
        endpoints = ",".join(daemon.commands for daemon in daemons)
        env = environment_for(daemons[0]) | {"BUSBAR_CONNECT": endpoints, "BUSBAR_PROGRAM": str(BINARIES / "busbar")}
        process = subprocess.Popen([*command, *map(str, arguments)], env=env, stdout=subprocess.PIPE, process_group=0)
        stack.callback(end, stack.enter_context(process))
        return Driver(process)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def proxy(bus):
    made = Proxy(bus)
    yield made
    made.hang_up()


@pytest.fixture
def pair(new_daemon):
    """A leader and its standby."""
    leader = new_daemon("[workers.tally]").up()
    leader.connect_once_leading()
    standby = new_daemon("[workers.tally]").up()
    wait_until(lambda: standby.connect().ask("kv.delete", "k")["error"].get("leader"))
    return leader, standby


def set_retention(bus, settings):
    bus.write_config(f"[retention]\n{settings}")
    assert bus.connect().read("reload") == {"needs_restart": []}


def test_a_command_whose_reply_is_lost_takes_effect_once(drive, proxy, client):
    sender = drive([proxy], "send", "till")
    first = proxy.pass_on(loses_reply=True)
    proxy.hang_up()
    proxy.listen()
    second = proxy.pass_on()
    assert sender.last() == {"state": {"value": 1}, "duplicate": True}
    assert second["id"] == first["id"]
    assert "age_ms" not in first and second["age_ms"] >= 0
    assert second["expires_ms"] <= first["expires_ms"] <= 30_000
    assert client.total("till") == 1


def test_a_retry_whose_id_is_forgotten_is_an_error_and_has_no_effect(drive, bus, proxy, client):
    sender = drive([proxy], "send", "till")
    first = proxy.pass_on(loses_reply=True)
    proxy.hang_up()
    set_retention(bus, 'id_age = "50ms"')
    wait_until(lambda: client.read("status", id=first["id"])["status"] == "unknown")
    proxy.listen()
    proxy.pass_on()
    assert sender.last() == {"error": "id_expired"}
    assert client.total("till") == 1


def test_senders_and_followers_go_on_through_a_failover(drive, pair):
    leader, standby = pair
    follower = drive(pair, "follow", 0)
    assert drive([standby], "send", "till").last() == {"state": {"value": 1}, "duplicate": False}
    assert follower.seqs(1) == [1]

    # The leader commits a command and dies before its sender has heard.
    proxy = Proxy(leader)
    try:
        sender = drive([proxy, standby], "send", "till")
        proxy.pass_on(loses_reply=True)
        leader.crash()
    finally:
        proxy.hang_up()
    assert sender.last() == {"state": {"value": 2}, "duplicate": True}
    assert drive(pair, "send", "till").last() == {"state": {"value": 3}, "duplicate": False}
    assert follower.seqs(2) == [2, 3]


def test_a_follower_whose_changes_are_pruned_is_told_so(drive, bus, client):
    client.count("a", "b")
    set_retention(bus, 'age = "50ms"')
    wait_until(lambda: client.outcome("changes", after=0) == "gone")
    assert drive([bus], "follow", 0).last() == {"error": "gone"}


def test_a_follower_is_told_of_another_history_even_if_its_head_is_higher(drive, bus, new_bus):
    bus.connect().count("a")
    follower = drive([bus], "follow", 0)
    assert follower.seqs(1) == [1]
    other = new_bus().up()
    other.connect().count("x", "y")
    other.down()
    bus.crash()
    shutil.rmtree(bus.data)
    other.data.rename(bus.data)
    bus.up()
    assert follower.last() == {"error": "gone"}


def test_a_bus_that_starts_afresh_at_the_same_endpoint_is_only_another_store(drive, bus, new_bus):
    bus.connect().count("a")
    follower = drive([bus, new_bus()], "follow", 0)
    assert follower.seqs(1) == [1]
    bus.crash()
    shutil.rmtree(bus.data)
    bus.up()
    assert follower.last() == {"error": "gone"}


def test_a_follower_does_not_go_on_with_another_bus_on_its_list(drive, bus, new_bus):
    bus.connect().count("a")
    follower = drive([bus, new_bus().up()], "follow", 0)
    assert follower.seqs(1) == [1]
    bus.crash()
    assert follower.last() == {"error": "other_bus"}


# Several commands to one entity are in flight, and still run in the order of the calls.


def totals(lines):
    return [line["state"]["value"] if "state" in line else line for line in lines]


def amounts_applied(client):
    return [change["notices"][0]["data"]["amount"] for change in client.read("changes", after=0)["changes"]]


def test_a_command_is_sent_before_the_one_in_front_is_answered(drive, proxy):
    sender = drive([proxy], "pour", "counter.add", len(AMOUNTS))
    requests = [proxy.take() for _ in range(3)]
    assert [each.body.get("after") for each in requests] == [None, requests[0].body["id"], requests[1].body["id"]]
    for request in requests:
        proxy.forward(request)
    assert proxy.pass_all(sender) == [{"state": {"value": total}, "duplicate": False} for total in TOTALS]


@pytest.mark.parametrize("is_ordered", [True, False], ids=["with after", "without after"])
def test_order_is_kept_through_busy(drive, proxy, client, is_ordered):
    proxy.is_ordered = is_ordered
    sender = drive([proxy], "pour", "counter.add", len(AMOUNTS))
    refused = {1, 7, 8, 30}
    while refused:
        request = proxy.take()
        if (amount := request.body["data"]["amount"]) == min(refused):
            refused.remove(amount)
            proxy.say_busy(request)
        else:
            proxy.forward(request)
    assert totals(proxy.pass_all(sender)) == TOTALS
    assert amounts_applied(client) == AMOUNTS


def test_order_is_kept_through_a_cut_connection(drive, proxy, client):
    sender = drive([proxy], "pour", "counter.add", len(AMOUNTS))
    for number in range(6):
        proxy.pass_on(loses_reply=number >= 3)
    late = proxy.take()
    proxy.take()
    proxy.hang_up()
    proxy.listen()
    proxy.pass_on()
    # What the old connection carried may still arrive.
    proxy.forward(late, loses_reply=True)
    assert totals(proxy.pass_all(sender)) == TOTALS
    assert amounts_applied(client) == AMOUNTS


def test_a_repeated_id_lets_no_command_overtake(drive, proxy, client):
    client.must("counter.add", "till", {"amount": 2}, id="sale-2")
    sender = drive([proxy], "pour", "counter.add", 5, "sale-")
    proxy.say_busy(proxy.take())
    assert [line["duplicate"] for line in proxy.pass_all(sender)] == [False, True, False, False, False]
    assert amounts_applied(client) == [2, 1, 3, 4, 5]


def serve(client, amounts):
    """As the worker of `tally`, which must be given these amounts next."""
    for amount in amounts:
        task = client.take("tally")
        assert task["data"] == {"amount": amount}
        client.report(task, state={"value": (task["state"] or {"value": 0})["value"] + amount})


def test_order_is_kept_through_a_failed_task_and_kills(drive, new_bus):
    bus = new_bus("[workers.tally]").up()
    sender, client = drive([bus], "pour", "tally.add", len(AMOUNTS)), bus.connect()
    serve(client, AMOUNTS[:10])
    bus.crash()
    client = bus.up().connect()
    serve(client, AMOUNTS[10:20])
    client.report(client.take("tally"), fail="Not now.")
    serve(client, AMOUNTS[20:30])
    client.take("tally")
    bus.crash()
    serve(bus.up().connect(), AMOUNTS[30:])
    assert totals(sender.rest()) == TOTALS


def test_order_is_kept_through_a_failover(drive, pair):
    leader, standby = pair
    sender, client = drive(pair, "pour", "tally.add", len(AMOUNTS)), leader.connect()
    serve(client, AMOUNTS[:20])
    wait_until(lambda: client.read("stats")["workers"]["tally"]["waiting"])
    leader.crash()
    serve(standby.connect_once_leading(), AMOUNTS[20:])
    assert totals(sender.rest()) == TOTALS
