"""A daemon that takes commands over HTTP, and a reader of its streams."""

import http.client
import json
import os
import subprocess
from dataclasses import dataclass

from harness import ONE, code, unused_port

ADD = {"command": "counter.add", "key": "door", "data": ONE}
PING = {"command": "bus.ping"}
JSON = {"Content-Type": "application/json"}
OPERATOR = f'[clients.operator]\nuser = "{os.geteuid()}"\nsend = "*"\nread = ""\nwork = "*"\nadmin = true\n'
WITH_PASSWORD = '[security]\nhttp_password_file = "http.password"\n'
PASSWORD = "correct horse"


def token(name):
    return f"{name}-0123456789abcdef"


def bearer(name):
    return {"Authorization": f"Bearer {token(name)}"}


def listed(name, rights='send = "*"\nread = ""'):
    """The table of a client that has only a token."""
    return f'[clients.{name}]\ntoken_file = "{name}.token"\n{rights}\n'


@dataclass
class Answer:
    status: int
    headers: dict  # By their names in lower case.
    text: str

    @property
    def reply(self):
        assert self.headers["content-type"].startswith("application/json"), self
        return json.loads(self.text)

    @property
    def outcome(self):
        return self.status, code(self.reply)


def curl(url, *options, body=None):
    """The last answer that curl gets. With a body, which is bytes or becomes JSON, it posts."""
    if body is not None:
        options = ["--data-binary", "@-", *options]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
    report = "%{stderr}%{http_code} %{header_json}"
    command = ["curl", "-q", "--silent", "--show-error", "--noproxy", "*", "--max-time", "20", "--write-out", report]
    done = subprocess.run([*command, *options, url], input=body, capture_output=True)
    assert done.returncode == 0, done.stderr
    status, _, headers = done.stderr.partition(b" ")
    joined = {name: ", ".join(values) for name, values in json.loads(headers).items()}
    return Answer(int(status), joined, done.stdout.decode())


def header_options(headers):
    return [word for name, value in headers.items() for word in ("--header", f"{name}: {value}")]


class Stream:
    """Server-sent events. `place` is the id of the last whole one."""

    def __init__(self, connection, query="", headers=None):
        self.connection, self.place = connection, None
        connection.request("GET", f"/v1/changes{query}", headers=headers or {})
        self.response = connection.getresponse()
        assert self.response.status == 200, self.response.read()

    def event(self):
        """The fields of the next event, in which a comment has the name "", or None once the stream has ended."""
        fields = {}
        while (line := self._line()) != b"\n":
            if not line.endswith(b"\n"):
                return None
            name, _, value = line[:-1].decode().partition(":")
            assert name not in fields and "\r" not in value, line
            fields[name] = value.removeprefix(" ")
        self.place = fields.get("id", self.place)
        return fields

    def change(self):
        """The next change, or None once the stream has ended."""
        for _ in range(1000):
            if (event := self.event()) is None:
                return None
            if "data" in event:
                assert "event" not in event, event
                return json.loads(event["data"])
        raise AssertionError("only comments came")

    def seqs(self, count):
        return [self.change()["seq"] for _ in range(count)]

    def close(self):
        self.response.close()
        self.connection.close()

    def _line(self):
        try:
            return self.response.readline()
        except (http.client.IncompleteRead, ConnectionError):
            return b""


class Gateway:
    """A daemon with `/v1/`. `settings` is TOML that may begin with keys of `[listen]`.

    `client` comes in over ipc, as `OPERATOR` where that is listed.
    """

    def __init__(self, bus, settings=""):
        self.bus, self.port, self.streams = bus, unused_port(), []
        bus.commands, bus.changes = f"ipc://{bus.folder}/c", f"ipc://{bus.folder}/p"
        (bus.folder / "http.password").write_text(PASSWORD + "\n")
        for name in ("till", "kiosk", "panel"):
            self.set_token(name, token(name))
        self.configure(settings)

    def configure(self, settings):
        self.bus.write_config(f'http = "127.0.0.1:{self.port}"\nhttp_commands = true\n{settings}')

    def set_token(self, name, text):
        (self.bus.folder / f"{name}.token").write_text(text + "\n")

    def up(self):
        self.client = self.bus.up().connect()
        return self

    def reload(self, settings):
        self.configure(settings)
        return self.client.read("reload")

    def place(self, seq):
        return f"{self.client.read('ping')['store']}:{seq}"

    @property
    def head(self):
        return self.client.read("ping")["head"]

    def get(self, path, headers=None, *options, body=None):
        return curl(f"http://127.0.0.1:{self.port}{path}", *header_options(headers or {}), *options, body=body)

    def post(self, request, headers=None, *options):
        return self.get("/v1/commands", JSON | (headers or {}), *options, body=request)

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)

    def begin(self, request, headers=None):
        """Posts a request, and returns the connection on which its answer will come."""
        connection = self.connect()
        connection.request("POST", "/v1/commands", json.dumps(request), JSON | (headers or {}))
        return connection

    def stream(self, query="", headers=None):
        self.streams.append(Stream(self.connect(), query, headers))
        return self.streams[-1]

    def statuses(self, headers):
        """The statuses that the three routes give, as a set."""
        connection = self.connect()
        connection.request("GET", "/v1/changes", headers=headers)
        with connection.getresponse() as response:
            connection.close()
            return {response.status, self.post(PING, headers).status, self.get("/v1/openapi.json", headers).status}

    def close_streams(self):
        while self.streams:
            self.streams.pop().close()


def finish(connection):
    """The answer to a request that was begun."""
    response = connection.getresponse()
    headers = {name.lower(): value for name, value in response.getheaders()}
    return Answer(response.status, headers, response.read().decode())
