"""Runs a subcommand against a daemon, gives it requests, and reads what it prints."""

import json
import os
import select
import subprocess
from contextlib import contextmanager


@contextmanager
def running(bus, *arguments, env=None, prefix=(), **streams):
    environment = os.environ | {"BUSBAR_CONNECT": bus.commands, "TERM": "xterm"}
    environment.pop("NO_COLOR", None)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [*prefix, bus.program, *arguments]
    with subprocess.Popen(command, cwd=bus.folder, env=environment | (env or {}), bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def next_value(process):
    assert select.select([process.stdout], [], [], 20)[0], "nothing was printed"
    return json.loads(process.stdout.readline())


def values(bus, *arguments, status=0, **options):
    """What a subcommand prints into a pipe: one JSON value a line."""
    done = bus.run(*arguments, **options)
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def addition(key, amount=1, **more):
    return json.dumps({"command": "counter.add", "key": key, "data": {"amount": amount}, **more}, ensure_ascii=False)


def write(bus, content):
    (bus.folder / "requests").write_bytes(content.encode() if isinstance(content, str) else content)
    return "requests"
