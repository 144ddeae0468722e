"""Runs a subcommand against a daemon, gives it requests, and reads what it prints."""

import csv
import io
import json
import os
import pty
import select
import subprocess
from contextlib import contextmanager, suppress

# Text that would set a terminal's title, clear its screen, overwrite its line and reverse its writing.
STEERING = "\x1b]0;title\x07\x9b2J\r\u202e"
STEERING_SHOWN = r"\u001b]0;title\u0007\u009b2J"
STEERING_CHARACTERS = set("\x1b\x07\x9b\r\u202e")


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


def screen(bus, *arguments, **env):
    """What a subcommand shows on a terminal, without colour unless the environment is given."""
    ours, theirs = pty.openpty()
    shown = b""
    with running(bus, *arguments, env=env or {"NO_COLOR": "1"}, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while select.select([ours], [], [], 20)[0] and (chunk := os.read(ours, 1 << 16)):
                shown += chunk
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def table(bus, *arguments):
    """The rows that a subcommand prints with `--csv`."""
    with running(bus, *arguments, "--csv") as process:
        printed, complaint = process.communicate(timeout=60)
    assert (process.returncode, printed[-2:]) == (0, b"\r\n"), complaint
    return list(csv.reader(io.StringIO(printed.decode(), newline=""), strict=True))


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
