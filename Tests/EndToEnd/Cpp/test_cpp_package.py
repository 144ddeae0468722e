"""The C++ library as an installed package: the checks in clients/cpp/tests, and a worker through kills."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from cpp_builds import SOURCE, with_package
from harness import ONE, wait_until
from link_kit import link, wait_for_link
from listed_clients import Site
from python_kit import busbar, in_background, program
from relay import Relay

SETTINGS = '[workers.oven]\nlease = "900ms"\n[retry]\nfirst = "10ms"\n'
CHECKS = [
    name
    for file in sorted(SOURCE.glob("tests/*_checks.cpp"))
    for name in re.findall(r"CHECK_THAT\((\w+)\)", file.read_text())
]


@pytest.fixture
def programs(tmp_path_factory):
    return with_package(tmp_path_factory)


class Actions:
    """What a check can `have` done to its daemon."""

    def __init__(self, new_bus, stack):
        self._new_bus, self._stack = new_bus, stack
        self.bus = new_bus(SETTINGS).up()

    def crash(self):
        self.bus.crash()

    def up(self):
        self.bus.up()

    def freeze(self):
        self._stack.enter_context(self.bus.frozen())

    def thaw(self):
        self.bus.process.send_signal(signal.SIGCONT)

    def another(self):
        return self._new_bus().up().commands

    def link_to_this(self):
        centre = self._new_bus(link(self.bus.commands)).up()
        wait_for_link(centre.connect())
        return centre.commands

    def open_relay(self):
        address = urlsplit(self.bus.commands)
        self._relay = self._stack.enter_context(Relay(SimpleNamespace(host=address.hostname, port=address.port)))
        return f"tcp://127.0.0.1:{self._relay.port}"

    def halt_relay(self):
        self._relay.flowing.clear()

    def replace_store(self):
        self.bus.crash()
        shutil.rmtree(self.bus.data)
        self.bus.up()

    def forget(self, id):
        client = self._reload('[retention]\nid_age = "50ms"')
        wait_until(lambda: client.read("status", id=id)["status"] == "unknown")

    def prune_kv(self):
        client = self._reload('[retention.plugins.kv]\nage = "50ms"')
        wait_until(lambda: client.outcome("changes", after=0) == "gone")

    def store_huge_numbers(self):
        client = self.bus.connect()
        client.socket.send(rb'{"command": "kv.set", "key": "k", "data": {"value": ["\"1e999", -1e999, 2.5]}}')
        assert client.reply()["ok"]

    def put_reading(self, number):
        client = self.bus.connect()
        data = f'{{"plugin": "oven", "key": "{number}", "expect": 0, "state": {{"\\"1e999": [1, {number}]}}}}'
        client.socket.send_string(f'{{"command": "bus.put", "data": {data}}}')
        assert client.reply()["ok"]

    def send_spaced_data(self):
        client = self.bus.connect()
        client.socket.send(b'{"command": "oven.echo", "key": "k", "data": { "a" :\t[ 1 , {"b":null\n} ] , "c":1e999 }}')
        return client.reply()["result"]

    def list_clients(self):
        self.bus.down()
        self._site = Site(self.bus, reader='read = [""]').up()
        return self._site.public("server")

    def unlist_reader(self):
        self._site.reload()

    def _reload(self, settings):
        self.bus.write_config(SETTINGS + settings)
        client = self.bus.connect()
        assert client.read("reload") == {"needs_restart": []}
        return client


@pytest.fixture
def actions(new_bus):
    with ExitStack() as stack:
        yield Actions(new_bus, stack)


@pytest.mark.parametrize("name", CHECKS)
def test_check(programs, actions, monkeypatch, name):
    monkeypatch.chdir(actions.bus.folder)
    with program(actions.bus, programs / "checks", name) as check:
        errors = in_background(check.stderr.read)
        limit = threading.Timer(60, check.kill)
        limit.start()
        try:
            for line in check.stdout:
                action, *arguments = line.split()
                answer = json.dumps(getattr(actions, action)(*arguments))
                # A check that has failed meanwhile says why on its standard error.
                with suppress(BrokenPipeError):
                    os.write(check.stdin.fileno(), f"{answer}\n".encode())
            assert check.wait() == 0, errors.result(20)
        finally:
            limit.cancel()


def test_no_command_is_lost_or_doubled_when_workers_and_the_daemon_are_killed(programs, new_bus):
    bus = new_bus('[workers.tally]\nlease = "300ms"').up()
    observer, is_enough = bus.connect(), threading.Event()

    def load():
        with busbar.Client(bus.commands) as client:
            rounds = 0
            while not is_enough.is_set():
                rounds += 1
                replies = client.send_many(busbar.Command("tally.add", f"k{key}", ONE) for key in range(100))
                assert [reply.state for reply in replies] == [{"value": rounds}] * 100
        return rounds

    def wait_for_progress():
        head = observer.read("ping")["head"]
        wait_until(lambda: observer.read("ping")["head"] > head + 150 or loading.done())

    loading = in_background(load)
    try:
        for _ in range(2):
            with program(bus, programs / "tally"):
                wait_for_progress()
        with program(bus, programs / "tally") as worker:
            for _ in range(2):
                wait_for_progress()
                bus.crash()
                observer = bus.up().connect()
            is_enough.set()
            assert loading.result(60) * 100 == observer.read("ping")["head"]
            worker.terminate()
            assert worker.wait(20) == 0, worker.stderr.read()
    finally:
        is_enough.set()


def test_a_second_signal_ends_a_worker_that_is_slow_to_stop(programs, new_bus):
    bus = new_bus("[workers.tally]").up()
    with program(bus, programs / "tally") as worker:
        bus.connect().must("tally.add", "k", ONE)
        with bus.frozen():
            worker.send_signal(signal.SIGINT)
            worker.send_signal(signal.SIGTERM)
            assert worker.wait(20) == -signal.SIGTERM


def test_the_package_says_so_if_libzmq_is_missing(programs, tmp_path):
    settings = [f"-DCMAKE_PREFIX_PATH={programs.parent / 'prefix'}", "-DBUSBAR_ZEROMQ_LIBRARY="]
    done = subprocess.run(["cmake", "-S", SOURCE / "tests", "-B", tmp_path, *settings], capture_output=True, text=True)
    assert done.returncode != 0 and "libzmq3-dev" in done.stderr
