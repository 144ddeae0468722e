"""What every shipped client must do alike. Each language has a driver, which prints one JSON object a line.

    DRIVER send KEY       adds 1 to that counter under an id of its own choice, and prints {state, duplicate}
    DRIVER follow AFTER   prints {seq} for each change above that seq

A driver finds the daemons in $BUSBAR_CONNECT. After an error it prints {error: CODE}, and exits with 1.
"""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import zmq
from harness import BINARIES, unused_endpoint, wait_until
from python_kit import environment_for, in_background

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "Cpp"))

from cpp_builds import with_package  # noqa: E402


class Driver:
    def __init__(self, process):
        self._process = process

    def next(self):
        return json.loads(in_background(self._process.stdout.readline).result(40))

    def last(self):
        value = self.next()
        assert self._process.wait(20) == ("error" in value)
        return value

    def seqs(self, count):
        return [self.next()["seq"] for _ in range(count)]


@pytest.fixture(params=["swift", "python", "cpp"])
def drive(request, tmp_path_factory):
    """Starts a driver that knows the endpoints of some daemons."""
    if request.param == "cpp":
        command = [with_package(tmp_path_factory.getbasetemp()) / "driver"]
    else:
        command = [sys.executable, HERE / f"{request.param}_driver.py"]

    def start(daemons, *arguments):
        endpoints = ",".join(daemon.commands for daemon in daemons)
        settings = {"BUSBAR_CONNECT": endpoints, "BUSBAR_PROGRAM": str(BINARIES / "busbar")}
        process = subprocess.Popen(
            [*command, *map(str, arguments)], env=environment_for(daemons[0]) | settings, stdout=subprocess.PIPE
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return Driver(process)

    with ExitStack() as stack:
        yield start


class Proxy:
    """Stands before a daemon, and passes on one request at a time while the test lets it."""

    def __init__(self, bus):
        self.commands = unused_endpoint()
        self._daemon = bus.connect()
        self._context = None
        self.listen()

    def listen(self):
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.rcvtimeo = 20_000
        self._socket.bind(self.commands)

    def hang_up(self):
        self._context.destroy(linger=0)

    def pass_on(self, *, loses_reply=False):
        """Returns the next request other than a ping, once the daemon has answered it."""
        while True:
            *envelope, body = self._socket.recv_multipart()
            self._daemon.socket.send(body)
            request, reply = json.loads(body), self._daemon.reply()
            if request["command"] == "bus.ping" or not loses_reply:
                self._socket.send_multipart([*envelope, json.dumps(reply).encode()])
            if request["command"] != "bus.ping":
                return request


@pytest.fixture
def proxy(bus):
    made = Proxy(bus)
    yield made
    made.hang_up()


@pytest.fixture
def pair(new_daemon):
    """A leader and its standby."""
    leader = new_daemon().up()
    leader.connect_once_leading()
    standby = new_daemon().up()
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


def test_a_follower_does_not_go_on_with_another_bus_on_its_list(drive, bus, new_bus):
    bus.connect().count("a")
    follower = drive([bus, new_bus().up()], "follow", 0)
    assert follower.seqs(1) == [1]
    bus.crash()
    assert follower.last() == {"error": "two_buses"}
