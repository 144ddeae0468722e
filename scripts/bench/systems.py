"""The systems under load. Each starts empty, on loopback, and is gone on leaving its `with` block."""

import json
import os
import re
import shutil
import signal
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zmq
from processes import PATIENCE_SECONDS, BenchError, Process, find_program, free_ports, output_of, scratch_folder


def request_text(command: str, data: dict[str, object], key: str | None = "$KEY") -> str:
    """A request to Busbar, in which the load generator fills in $KEY, $OTHER and $ID."""
    return json.dumps({"command": command, "key": key, "data": data, "id": "$ID"}, separators=(",", ":"))


class System(ABC):
    name: str
    protocol: str
    add_request: str
    """This system's way to add 1 to a counter, for the load generator."""

    def __init__(self, process: Process, port: int) -> None:
        self.process, self.port = process, port

    @abstractmethod
    def stored(self) -> int:
        """The length of the journal."""


class Busbar(System):
    name = "Busbar"
    protocol = "zmtp"
    add_request = request_text("counter.add", {"amount": 1})

    def __init__(self, process: Process, context: "zmq.Context[zmq.Socket[bytes]]", ports: list[int]) -> None:
        super().__init__(process, ports[0])
        self.changes_port, self.http_port = ports[1:]
        self._context = context
        self._config = process.folder / "busbar.toml"
        self._first_settings = self._config.read_text()
        self._socket = self.connect()

    def connect(self, **options: int) -> "zmq.Socket[bytes]":
        """A DEALER. The caller closes it."""
        dealer = self._context.socket(zmq.DEALER)
        for name, value in ({"linger": 0, "reconnect_ivl": 5} | options).items():
            setattr(dealer, name, value)
        dealer.connect(f"tcp://127.0.0.1:{self.port}")
        return dealer

    def ask_unparsed(self, command: str, key: str | None = None, /, **data: object) -> bytes:
        self._socket.send_json({"command": command, "key": key, "data": data})
        self.process.wait_until(lambda: self._socket.poll(1000), f"answer {command}")
        reply = self._socket.recv()
        if not reply.startswith(b'{"ok":true'):
            raise BenchError(f"{command} failed: {reply.decode()}")
        return reply

    def ask(self, command: str, key: str | None = None, /, **data: object) -> Any:
        """The reply's `result`."""
        return json.loads(self.ask_unparsed(command, key, **data)).get("result")

    def stored(self) -> int:
        return int(self.ask("bus.ping")["head"])

    def reload(self, settings: str) -> None:
        """Gives it these tables beside those that it started with."""
        self._config.write_text(f"{self._first_settings}\n{settings}")
        self.ask("bus.reload")

    def kill(self) -> None:
        self.process.stop()
        # A request could still be written to the dead connection, and be lost.
        self._socket.close()
        self._socket = self.connect()

    def close(self) -> None:
        self._socket.close()


class Redis(System):
    name = "Redis"
    protocol = "redis"

    def load_script(self) -> None:
        digest = self._ask("SCRIPT", "LOAD", Path(__file__).with_name("add.lua").read_text())
        self.add_request = f"EVALSHA {digest} 3 counter/$KEY/ id/$ID journal $ID 1"

    def stored(self) -> int:
        return int(self._ask("XLEN", "journal"))

    def create_group(self, name: str) -> None:
        self._ask("XGROUP", "CREATE", "journal", name, "0")

    def unacknowledged(self, group: str) -> int:
        return int(self._ask("XPENDING", "journal", group).split()[0])

    def _ask(self, *words: str) -> str:
        return output_of(
            find_program("redis-cli", "redis-tools"), "-e", "-h", "127.0.0.1", "-p", str(self.port), *words
        )


class Tarantool(System):
    name = "Tarantool"
    protocol = "tarantool"
    add_request = "counter_add $KEY $ID 1"

    def stored(self) -> int:
        # MessagePack: {type: CALL, sync: 0}, then {function: "journal_length", arguments: []}.
        call = b"\x82\x00\x0a\x01\x00\x82\x22\xaejournal_length\x21\x90"
        address = ("127.0.0.1", self.port)
        with socket.create_connection(address, PATIENCE_SECONDS) as link, link.makefile("rb") as answers:
            answers.read(128)
            link.sendall(struct.pack(">BI", 0xCE, len(call)) + call)
            answer = answers.read(int.from_bytes(answers.read(5)[1:], "big"))
        if not (found := re.search(rb"length (\d+)", answer)):
            raise BenchError(f"Tarantool did not give its journal's length: {answer!r}")
        return int(found[1])


class JetStream(System):
    name = "NATS JetStream"
    protocol = "nats"
    add_request = '{"amount":1}'

    def create_stream(self) -> None:
        self._ask("STREAM.CREATE.journal", {"name": "journal", "subjects": ["counter.*"], "storage": "file"})

    def stored(self) -> int:
        return int(self._ask("STREAM.INFO.journal", {})["state"]["messages"])

    def _ask(self, subject: str, arguments: dict[str, object]) -> Any:
        body = json.dumps(arguments)
        lines = ['CONNECT {"verbose":false}', "SUB answer 1", f"PUB $JS.API.{subject} answer {len(body)}", body, ""]
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS) as link, link.makefile() as answers:
            link.sendall("\r\n".join(lines).encode())
            answer = json.loads(next((line for line in answers if line.startswith("{")), '{"error": "no answer"}'))
        if "error" in answer:
            raise BenchError(f"JetStream's {subject} failed: {answer['error']}")
        return answer


@contextmanager
def busbar(
    program: Path,
    parent: Path,
    http: bool = False,
    store_url: str | None = None,
    settings: str = "",
    prefix: Sequence[str | Path] = (),
    http_commands: bool = False,
) -> Iterator[Busbar]:
    """`settings` are further tables of its configuration. `prefix` is a command that ends by executing the daemon."""
    if not program.is_file():
        raise BenchError(f"{program} does not exist. Build it, or name its folder with --binaries.")
    with scratch_folder(parent) as folder, zmq.Context() as context:
        commands_port, changes_port, http_port = ports = free_ports(3)
        lines = [
            'data_dir = "data"',
            "[listen]",
            f'commands = "tcp://127.0.0.1:{commands_port}"',
            f'changes = "tcp://127.0.0.1:{changes_port}"',
            f'http = "127.0.0.1:{http_port}"' if http or http_commands else "",
            "http_commands = true" if http_commands else "",
            f'[store]\nurl = "{store_url}"' if store_url else "",
            settings,
        ]
        (folder / "busbar.toml").write_text("\n".join(lines))
        with Process([*prefix, program, "serve", "--config", "busbar.toml"], folder) as process:
            daemon = Busbar(process, context, ports)
            try:
                process.wait_until(lambda: daemon.ask("bus.ping")["role"] == "leader", "become the leader")
                yield daemon
            finally:
                daemon.close()


@contextmanager
def redis(parent: Path) -> Iterator[Redis]:
    (port,) = free_ports(1)
    command = [find_program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
    command += ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0"]
    with scratch_folder(parent) as folder, Process(command, folder) as process:
        process.wait_for_log("Ready to accept connections")
        server = Redis(process, port)
        server.load_script()
        yield server


@contextmanager
def tarantool(parent: Path) -> Iterator[Tarantool]:
    (port,) = free_ports(1)
    command = [find_program("tarantool", "tarantool"), str(Path(__file__).with_name("tarantool.lua")), str(port)]
    with scratch_folder(parent) as folder, Process(command, folder) as process:
        process.wait_for_log("The counters are ready")
        yield Tarantool(process, port)


@contextmanager
def jetstream(parent: Path) -> Iterator[JetStream]:
    (port,) = free_ports(1)
    command = [find_program("nats-server", "nats-server"), "--addr", "127.0.0.1", "--port", str(port), "--jetstream"]
    with scratch_folder(parent) as folder, Process([*command, "--store_dir", folder], folder) as process:
        process.wait_for_log("Server is ready")
        server = JetStream(process, port)
        server.create_stream()
        yield server


@contextmanager
def postgres(parent: Path) -> Iterator[str]:
    """A new cluster's URL."""
    initdb, server = find_program("initdb", "postgresql"), find_program("postgres", "postgresql")
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with scratch_folder(parent) as folder:
        if user:
            shutil.chown(folder, user)
        output_of(initdb, "--no-sync", "--auth=trust", "--username=bench", "-E", "UTF8", folder / "data", user=user)
        os.sync()
        (port,) = free_ports(1)
        command = [server, "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "--lc_messages=C"]
        command += ["--fsync=on", "--synchronous_commit=on"]
        with Process(command, folder, user, stop_signal=signal.SIGQUIT) as process:
            process.wait_for_log("ready to accept connections")
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
