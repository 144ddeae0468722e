"""A real daemon in a temporary folder, and a bare ZeroMQ connection to it."""

import http.client
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import zmq

ROOT = Path(__file__).resolve().parents[3]
BINARIES = Path(os.environ.get("BUSBAR_BINARIES", ROOT / ".build/release"))

ONE = {"amount": 1}
MIB = 1 << 20
HOUR_MS = 3_600_000

_ports_given = set()


def unused_port():
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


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

    def crash(self):
        self.down(signal.SIGKILL)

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
