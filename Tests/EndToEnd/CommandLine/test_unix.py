"""The command line among pipes, signals, terminals and descriptors as other programs leave them."""

import array
import contextlib
import fcntl
import json
import os
import pty
import signal
import socket
import subprocess
import termios
from pathlib import Path

import pytest
from command_line import addition, next_value, running, values, write
from harness import ONE, assert_succeeded, wait_until
from namespaces import as_first_process


def unread_bytes(descriptor):
    count = array.array("i", [0])
    fcntl.ioctl(descriptor, termios.FIONREAD, count)
    return count[0]


def redirected(redirection):
    return ["sh", "-c", f'exec "$@" {redirection}', "sh"]


def places(client):
    return client.read("stats")["consumers"]


# Pipes


@pytest.mark.parametrize("subcommand", ["list", "send"])
def test_all_lines_are_written_to_a_pipe_that_does_not_block(bus, client, subcommand):
    count = 3000
    file = write(bus, "\n".join(addition(f"k{number}") for number in range(count)))
    if subcommand == "list":
        values(bus, "send", "--file", file)
    ours, theirs = os.pipe()
    fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(theirs, False)
    arguments = ["list", "counter"] if subcommand == "list" else ["send", "--file", file]
    with running(bus, *arguments, stdout=theirs) as process, open(ours) as pipe:
        os.close(theirs)
        wait_until(lambda: unread_bytes(ours))
        assert (len([json.loads(line) for line in pipe]), process.wait(20)) == (count, 0)


def test_all_lines_are_read_from_a_pipe_that_does_not_block(bus):
    theirs, ours = os.pipe()
    os.set_blocking(theirs, False)
    with running(bus, "send", "--file", "-", stdin=theirs) as sender:
        os.close(theirs)
        with open(ours, "w") as pipe:
            for total in (1, 2, 3):
                print(addition("till"), file=pipe, flush=True)
                assert next_value(sender)["state"] == {"value": total}
        assert sender.wait(20) == 0


@pytest.mark.parametrize("channel", ["pipe", "socket"])
@pytest.mark.parametrize("arguments", [["watch", "--after", "0"], ["top"]], ids=["watch", "top"])
def test_a_follower_ends_when_its_reader_has_gone_although_nothing_happens(bus, client, arguments, channel):
    client.count("till")
    ours, theirs = os.pipe() if channel == "pipe" else (end.detach() for end in socket.socketpair())
    with running(bus, *arguments, stdout=theirs) as process:
        os.close(theirs)
        with open(ours) as reader:
            assert json.loads(reader.readline())
        assert process.wait(20) == 0


@pytest.mark.parametrize("channel", ["pipe", "socket"])
def test_a_consumer_moves_only_past_lines_that_its_reader_has_taken(bus, client, channel):
    """Node.js and systemd give a child a socket where a shell gives it a pipe."""
    client.count("a")
    ours, theirs = os.pipe() if channel == "pipe" else (end.detach() for end in socket.socketpair())
    with running(bus, "watch", "--consumer", "billing", stdout=theirs) as watch:
        os.close(theirs)
        with open(ours) as reader:
            assert json.loads(reader.readline())["key"] == "a"
            wait_until(lambda: places(client) == {"billing": 1})
            client.count("b")
            wait_until(lambda: unread_bytes(ours))
            client.read("changes", topic="kv/", wait_ms=300)
        watch.wait(20)
    assert places(client) == {"billing": 1}


def test_a_consumer_does_not_move_past_lines_that_could_not_be_written(bus, client):
    client.count("a")
    with open("/dev/full", "w") as full, running(bus, "watch", "--consumer", "billing", stdout=full) as watch:
        assert watch.wait(20) == 1
    assert places(client) == {"billing": 0}


# Closed descriptors


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_command_is_sent_with_standard_descriptors_closed(bus, client, redirection):
    with running(bus, "send", "counter.add", "till", "amount=1", prefix=redirected(redirection)) as sender:
        assert sender.wait(20) in (0, 1)
    assert client.total("till") == 1


def test_a_consumer_does_not_move_when_there_is_no_output_to_deliver_to(bus, client):
    client.count("a")
    with running(bus, "watch", "--consumer", "billing", prefix=redirected(">&-")) as watch:
        wait_until(lambda: watch.poll() is not None or places(client).get("billing"))
    assert not places(client).get("billing")


def test_a_daemon_without_standard_descriptors_logs_into_none_of_its_files(new_bus):
    bus = new_bus().spawn(prefix=redirected("<&- >&- 2>&-"))
    client = bus.connect_once_leading()
    client.must("counter.add", "till", ONE)
    client.read("reload")
    assert bus.down() == 0
    assert [file.name for file in bus.data.iterdir() if b"Reloaded" in file.read_bytes()] == []
    assert_succeeded(bus.tool("verify"))


# Signals


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_send_prints_the_id_that_makes_a_repeat_safe(new_bus, number):
    bus = new_bus("[workers.oven]").up()
    with running(bus, "send", "oven.heat", "left", prefix=["env", "--default-signal"]) as sender:
        task = bus.connect().take()
        sender.send_signal(number)
        assert sender.wait(20) == -number
        assert f"--id {task['id']}" in sender.stderr.read().decode()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_watch_stops_as_a_containers_first_process(bus, client, number):
    client.count("till")
    with running(bus, "watch", "--after", "0", prefix=["env", "--default-signal", *as_first_process()]) as outer:
        next_value(outer)
        os.kill(int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()), number)
        assert outer.wait(20) == 128 + number


# Terminals and encodings


@pytest.mark.parametrize(
    ("arguments", "awaited"),
    [(["send", "--file", "-"], b"requests"), (["top"], b"counter"), (["watch", "--after", "0"], b"till")],
    ids=["send", "top", "watch"],
)
def test_a_dumb_terminal_gets_no_escape_sequence(bus, client, arguments, awaited):
    client.count("till")
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": theirs}
    with running(bus, *arguments, env={"TERM": "dumb"}, **streams) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        # Long enough for the progress of a file to be drawn.
        for _ in range(8):
            process.stdin.write(addition("till").encode() + b"\n")
            client.read("changes", topic="kv/", wait_ms=80)
        process.stdin.close()
        shown = b""
        with contextlib.suppress(OSError):
            while awaited not in shown:
                shown += terminal.read(1 << 16)
    assert (awaited in shown, b"\x1b" in shown) == (True, False), shown


@pytest.mark.parametrize(
    "arguments",
    [["schön", "amount=1"], ["till", "amount=1", "--id", "schön"], ["till", "amount=1", "note=schön"]],
    ids=["key", "id", "value"],
)
def test_an_argument_that_is_not_utf8_is_refused(bus, client, arguments):
    with running(bus, "send", "counter.add", *(argument.encode("latin-1") for argument in arguments)) as sender:
        assert (sender.wait(20), b"UTF-8" in sender.stderr.read()) == (2, True)
    assert client.read("ping")["head"] == 0


def test_keygen_leaves_a_special_file_alone(bus):
    os.mkfifo(bus.folder / "pipe")
    assert bus.run("keygen", "pipe").returncode == 1
    assert (bus.folder / "pipe").is_fifo()
