"""A real daemon in a temporary folder, and a bare ZeroMQ connection to it."""

import http.client
import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import zmq

ROOT = Path(__file__).resolve().parents[3]
BINARIES = Path(os.environ.get("BUSBAR_BINARIES", ROOT / ".build/release"))

ONE = {"amount": 1}
MIB = 1 << 20
HOUR_MS = 3_600_000


def _try_to_bind(listener, address):
    try:
        listener.bind(address)
    except OSError:
        return False
    return True


def _own_ports():
    """Ports that stay this process's, even while the daemon that listens on one is down.

    They lie below those that Linux picks by itself. Test processes claim them by the hundred, with an abstract socket.
    """
    with ExitStack() as claims:
        for first in range(11_000, 32_700, 100):
            claim = claims.enter_context(socket.socket(socket.AF_UNIX))
            if _try_to_bind(claim, f"\0busbar-test-ports-{first}"):
                yield from range(first, first + 100)
            else:
                claim.close()


_ports, _ports_lock = _own_ports(), threading.Lock()


def unused_port():
    with _ports_lock:
        for port in _ports:
            with socket.socket() as probe:
                if _try_to_bind(probe, ("127.0.0.1", port)):
                    return port
    raise AssertionError("the tests have used up their ports")


def unused_endpoint():
    return f"tcp://127.0.0.1:{unused_port()}"


def wait_until(check, within=20):
    """The first truthy value of `check()`."""
    give_up = time.monotonic() + within
    while True:
        if found := check():
            return found
        if time.monotonic() > give_up:
            raise AssertionError(f"the condition did not come true within {within} s")
        time.sleep(0.01)


def fetch(port, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())
    finally:
        connection.close()


def assert_succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr


def code(reply):
    return "ok" if reply["ok"] else reply["error"]["code"]


class Connection:
    def __init__(self, dealer):
        self.socket = dealer

    def post(self, command, key=None, data=None, **more):
        self.socket.send_json({"command": command, "key": key, "data": data, **more})

    def reply(self, within=20):
        if not self.socket.poll(within * 1000):
            raise AssertionError(f"no reply within {within} s")
        return json.loads(self.socket.recv_multipart()[-1])

    def ask(self, command, key=None, data=None, **more):
        self.post(command, key, data, **more)
        return self.reply()

    def must(self, command, key=None, data=None, **more):
        answer = self.ask(command, key, data, **more)
        assert answer["ok"], answer
        return answer

    def read(self, verb, /, **arguments):
        """The result of `bus.VERB`."""
        return self.must(f"bus.{verb}", data=arguments)["result"]

    def outcome(self, verb, /, **arguments):
        """The code of the reply to `bus.VERB`."""
        return code(self.ask(f"bus.{verb}", data=arguments))

    def pages(self, verb, cursor="after", /, **arguments):
        """Each page of `bus.VERB`, whose `next` goes back as the argument `cursor`."""
        for _ in range(10_000):
            page = self.read(verb, **arguments)
            yield page
            if page["next"] is None:
                return
            arguments[cursor] = page["next"]
        raise AssertionError(f"bus.{verb} has no last page")

    def submit(self, command, key=None, data=None, **more):
        """Posts a request that must wait, and returns once the daemon has taken it up."""
        self.post(command, key, data, **more)
        assert "role" in self.read("ping")
        return self

    def pour(self, requests, window=256):
        """Sends requests with so many in flight. All must succeed."""
        in_flight = 0
        for request in requests:
            self.post(*request)
            in_flight += 1
            if in_flight == window:
                assert (answer := self.reply())["ok"], answer
                in_flight -= 1
        for _ in range(in_flight):
            assert (answer := self.reply())["ok"], answer

    def insist(self, command, key=None, data=None, **more):
        """Sends again for as long as the error says to."""

        def attempt():
            answer = self.ask(command, key, data, **more)
            assert answer["ok"] or answer["error"]["retry"], answer
            return answer["ok"] and answer

        return wait_until(attempt, 30)

    def count(self, *keys):
        """Adds one to each counter, in a commit of its own."""
        for key in keys:
            self.must("counter.add", key, ONE)

    def state(self, plugin, key):
        return self.read("get", plugin=plugin, key=key)["state"]

    def total(self, key):
        """A counter's value."""
        return (self.state("counter", key) or {"value": 0})["value"]

    def place(self):
        """The arguments of `bus.changes` with which a reader that is up to date would go on."""
        page = self.read("changes", after=self.read("ping")["head"])
        return {"after": page["next"], "store": page["store"], "term": page["term"]}

    def take(self, plugin="oven"):
        """As a worker, waits for one task."""
        (task,) = self.read("work", plugin=plugin, wait_ms=15_000)["tasks"]
        return task

    def report(self, task, **report):
        """As a worker, finishes a task and asks for no other."""
        plugin = task["command"].partition(".")[0]
        return self.read("work", plugin=plugin, limit=0, done=[{"task": task["task"], **report}])


class Bus:
    """A daemon that is not yet running. `settings` is TOML after `[listen]`, and may begin with its keys."""

    def __init__(self, folder, settings="", program="busbar", commands=None, changes=None):
        self.folder = Path(folder)
        self.program = BINARIES / program
        self.commands = commands or unused_endpoint()
        self.changes = changes or unused_endpoint()
        self.data = self.folder / "data"
        self.config = self.folder / "busbar.toml"
        self.process = None
        self.context = zmq.Context()
        self._sockets = []
        self.write_config(settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.dispose()

    def write_config(self, settings=""):
        lines = ['data_dir = "data"', "[listen]", f'commands = "{self.commands}"', f'changes = "{self.changes}"']
        self.config.write_text("\n".join([*lines, settings, ""]))

    @property
    def log(self):
        return (self.folder / "stderr").read_text()

    def spawn(self, env=None, prefix=()):
        """Starts the process, without waiting for it."""
        with (self.folder / "stderr").open("a") as stderr:
            arguments = [*prefix, self.program, "serve", "--config", self.config]
            self.process = subprocess.Popen(arguments, stderr=stderr, env=os.environ | (env or {}))
        return self

    def up(self, env=None, **socket_options):
        """Starts the process, and waits until it answers."""
        self.spawn(env)
        knock = self.connect(**socket_options)
        knock.post("bus.ping")
        wait_until(lambda: knock.socket.poll(10) or self.process.poll() is not None, 60)
        knock.socket.close()
        assert self.process.poll() is None, self.log
        return self

    def down(self, with_signal=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(with_signal)
        return self.process.wait(20)

    def refusal(self, **how):
        """The exit status of a daemon that will not start, and what it says."""
        earlier = len(self.log) if self.process else 0
        return self.spawn(**how).process.wait(20), self.log[earlier:]

    def crash(self):
        self.down(signal.SIGKILL)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def open_socket(self, kind, endpoint=None, **options):
        opened = self.context.socket(kind)
        self._sockets.append(opened)
        for name, value in ({"linger": 0, "rcvtimeo": 20_000, "sndtimeo": 20_000} | options).items():
            setattr(opened, name, value)
        if endpoint:
            opened.connect(endpoint)
        return opened

    def connect(self, **socket_options):
        return Connection(self.open_socket(zmq.DEALER, self.commands, **socket_options))

    def connect_once_leading(self):
        """A connection to the daemon, once it leads."""
        client = self.connect()
        wait_until(lambda: client.read("ping")["role"] == "leader", 30)
        return client

    def run(self, *arguments, stdin=None, env=None):
        """Runs a subcommand against this daemon."""
        return subprocess.run(
            [self.program, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"BUSBAR_CONNECT": self.commands} | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def tool(self, *arguments, **options):
        """Runs a subcommand that takes this daemon's configuration."""
        return self.run(*arguments, "--config", self.config, **options)

    def dispose(self):
        if self.process and self.process.poll() is None:
            self.crash()
        self.context.destroy(linger=0)
