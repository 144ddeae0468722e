"""`send --file`: the forms that a file is saved in, bad lines, and sending it again."""

import codecs
import json
import os
import pty
import re
import select
import subprocess

import pytest
from command_line import addition, next_value, running, values, write
from harness import wait_until

LINES = [addition("tür 😀", amount) for amount in [1, 10, 100]]
SAVED_FORMS = {
    "plain": "\n".join(LINES) + "\n",
    "no last newline": "\n".join(LINES),
    "blank lines": "\n \t\n" + "\n\n".join(LINES) + "\n\n",
    "byte order mark and CRLF": "\ufeff" + "\r\n".join(LINES) + "\r\n",
    "joined files": "".join(f"\ufeff{line}\n" for line in LINES),
    "many joined files that were empty": "\ufeff\n" * 100_000 + "\n".join(LINES),
    "UTF-16 from PowerShell": codecs.BOM_UTF16_LE + "\r\n".join([*LINES, ""]).encode("utf-16-le"),
    "UTF-16, big-endian and unmarked": "\n".join(LINES).encode("utf-16-be"),
    "an array on one line": f"[{','.join(LINES)}]",
    "an indented array": json.dumps([json.loads(line) for line in LINES], indent=2).encode("utf-16"),
}


@pytest.mark.parametrize("content", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_a_file_is_read_however_it_was_saved(bus, content):
    assert [reply["state"]["value"] for reply in values(bus, "send", "--file", write(bus, content))] == [1, 11, 111]
    assert [entity["key"] for entity in values(bus, "list", "counter")] == ["tür 😀"]


def test_bad_lines_are_reported_by_number_and_the_rest_run(bus):
    lines = [addition("k"), "", '{"command": "counter.add", "key": "k', addition("k", "one"), "7", addition("k")]
    done = bus.run("send", "--file", write(bus, "\r\n".join(lines).encode() + b'\n{"key": "\xe9"}'))
    assert done.returncode == 1
    assert [json.loads(line)["ok"] for line in done.stdout.splitlines()] == [True, False, False, False, True, False]
    faults = re.findall(r"^line (\d+): (\w+)", done.stderr, re.M)
    assert faults == [("3", "bad_json"), ("4", "bad_data"), ("5", "bad_request"), ("7", "bad_json")]
    assert "6 requests: 2 done, 0 already done, 4 failed." in done.stderr


def test_an_array_that_is_cut_short_and_a_missing_file_are_failures(bus):
    replies = values(bus, "send", "--file", write(bus, f"[{addition('k')},"), status=1)
    assert [reply["ok"] for reply in replies] == [True, False]
    done = bus.run("send", "--file", "absent.jsonl")
    assert done.returncode == 1
    assert "absent.jsonl" in done.stderr


def test_an_interrupted_file_can_be_sent_again(bus):
    lines = [addition(str(number % 50), id=str(number)) + "\n" for number in range(2000)]
    with running(bus, "send", "--file", "-", stdin=subprocess.PIPE) as first:
        first.stdin.write("".join(lines[:500]).encode())
        assert next_value(first)["id"] == "0"
    replies = values(bus, "send", "--file", write(bus, "".join(lines)))
    assert replies[0]["duplicate"]
    assert [(int(reply["id"]), reply["state"]["value"]) for reply in replies] == [(n, n // 50 + 1) for n in range(2000)]


def test_a_file_without_ids_is_applied_once_although_the_daemon_crashes(bus):
    file = write(bus, "\n".join(addition(str(number % 20)) for number in range(2000)))
    with running(bus, "send", "--file", file, "--timeout", "1m") as sender:
        next_value(sender)
        bus.crash()
        bus.up()
        sender.communicate(timeout=60)
        assert sender.returncode == 0
    assert [entity["state"]["value"] for entity in values(bus, "list", "counter")] == [100] * 20


def test_a_file_whose_replies_nobody_reads_is_not_abandoned_as_a_success(bus):
    file = write(bus, "\n".join(addition("k") for _ in range(200)))
    with running(bus, "send", "--file", file) as sender:
        sender.stdout.close()
        assert sender.wait(20) != 0 or values(bus, "get", "counter", "k")[0]["state"] == {"value": 200}


def test_a_long_file_shows_its_progress_on_a_terminal(bus):
    ours, theirs = pty.openpty()
    with running(bus, "send", "--file", "-", stdin=subprocess.PIPE, stderr=theirs) as sender:

        def shown():
            sender.stdin.write(addition("k").encode() + b"\n")
            next_value(sender)
            return select.select([ours], [], [], 0)[0] and os.read(ours, 1024)

        assert re.match(rb"\r\x1b\[K\d+ requests", wait_until(shown))
    os.close(ours)
    os.close(theirs)
