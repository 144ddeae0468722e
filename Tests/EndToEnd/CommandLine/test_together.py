"""The subcommands for consumer groups, cron and batches."""

import json
import re
import signal

import pytest
from command_line import (
    STEERING,
    STEERING_CHARACTERS,
    STEERING_SHOWN,
    addition,
    next_value,
    running,
    screen,
    values,
    write,
)
from harness import wait_until

MOVE = [addition("shelf", -2), addition("cart", 2)]
REFUSED = json.dumps({"command": "lease.release", "key": "crane", "data": {"holder": "nobody"}})


def group(client):
    return client.read("stats")["groups"].get("mail", {})


# consume


def test_members_share_a_topic_and_a_later_one_gets_only_what_is_new(bus, client):
    client.count("old")
    with running(bus, "consume", "mail", "counter/", "--start", "head") as member:
        wait_until(lambda: group(client))
        client.must("kv.set", "elsewhere", {"value": 1})
        client.count("a", "a")
        assert [next_value(member)["seq"] for _ in range(2)] == [3, 4]
        wait_until(lambda: group(client)["lag"] == 0)
    bus.crash()
    with running(bus, "consume", "mail") as member:
        client = bus.up().connect()
        client.count("b")
        assert next_value(member)["seq"] == 5
    assert "counter/" in bus.run("consume", "mail", "kv/").stderr
    assert values(bus, "forget", "mail", status=1) == []
    assert (values(bus, "forget", "mail", "--group"), group(client)) == ([{}], {})


def test_a_change_that_the_pipes_reader_has_not_taken_goes_to_another_member(bus, client):
    client.count("a")
    with running(bus, "consume", "mail", "--lease", "500ms"):
        wait_until(lambda: group(client).get("out"))
        assert client.read("consume", group="mail", wait_ms=1200)["deliveries"] == []
    (delivery,) = client.read("consume", group="mail", wait_ms=20_000)["deliveries"]
    assert (delivery["attempt"], delivery["changes"][0]["seq"]) == (2, 1)


def attempts(client):
    """The attempt at each change that the group offers now."""
    deliveries = client.read("consume", group="mail")["deliveries"]
    return {change["seq"]: each["attempt"] for each in deliveries for change in each["changes"]}


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, None], ids=["TERM", "INT", "reader leaves"])
@pytest.mark.parametrize("size", [1, 50_000], ids=["lines unread", "pipe full"])
def test_a_member_that_ends_gives_back_what_was_not_read_and_no_attempt_is_counted(bus, client, ending, size):
    client.must("kv.set", "read", {"value": 0})
    with running(bus, "consume", "mail", "--lease", "1h") as member:
        assert next_value(member)["seq"] == 1
        wait_until(lambda: group(client)["lag"] == 0)
        sets = [{"command": "kv.set", "key": key, "data": {"value": "x" * size}} for key in "abc"]
        client.read("batch", commands=sets)
        assert member.stdout.read(1) == b"{"
        member.send_signal(ending) if ending else member.stdout.close()
        assert member.wait(20) == -(ending or 0)
    assert attempts(client) == {2: 1, 3: 1, 4: 1}


def test_a_member_that_cannot_write_says_so_and_gives_back_what_it_has(bus, client):
    client.count("a", "b")
    with open("/dev/full", "wb") as full, running(bus, "consume", "mail", "--lease", "1h", stdout=full) as member:
        assert member.wait(20) == 1 and b"space" in member.stderr.read()
    assert attempts(client) == {1: 1, 2: 1}


def test_a_parked_change_is_shown_as_text_and_retried_with_the_rest(bus, client):
    client.count("a")
    (delivery,) = client.read("consume", group="mail", wait_ms=20_000)["deliveries"]
    client.read("consume", group="mail", done=[{"delivery": delivery["delivery"], "park": STEERING[:-2]}])
    for shown in (screen(bus, "parked"), screen(bus, "inspect", "counter", "a")):
        assert "mail" in shown and STEERING_SHOWN in shown and not set(shown) & STEERING_CHARACTERS
    assert re.search(r"^mail +1 +0 +1$", screen(bus, "stats"), re.M)
    assert (values(bus, "retry", "--all"), group(client)["parked"]) == ([{"retried": 1}], 0)


# schedule --cron


def test_a_terminal_gets_a_schedules_firings_in_its_own_zone(bus):
    plan = [
        "n",
        "counter.reset",
        "k",
        "--cron",
        "30 2 * * *",
        "--zone",
        "Europe/Berlin",
        "--at",
        "2036-03-29T00:00:00Z",
    ]
    shown = screen(bus, "schedule", *plan, TZ="Asia/Tokyo", NO_COLOR="1")
    assert re.findall(r"03-(\d\d \S+ \S+)", shown) == ["29 02:30 +01:00", "30 03:00 +02:00", "31 02:30 +02:00"]
    listed = screen(bus, "timers", TZ="Asia/Tokyo", NO_COLOR="1")
    assert "2036-03-29 02:30 +01:00" in listed and "30 2 * * * in Europe/Berlin" in listed


# send --atomic


@pytest.mark.parametrize(
    "content",
    ["\n".join(MOVE), f"[{', '.join(MOVE)}]", "\r\n\r\n".join(MOVE).encode("utf-16")],
    ids=["lines", "array", "utf-16"],
)
def test_a_file_is_one_batch_under_the_flags_id_and_meta(bus, client, content):
    command = ["send", "--file", write(bus, content), "--atomic", "--id", "move", "--meta", "by=ann"]
    (first,), (second,) = values(bus, *command), values(bus, *command)
    assert [reply["state"]["value"] for reply in first["result"]["replies"]] == [-2, 2]
    assert second == first | {"duplicate": True}
    changes = client.read("changes")["changes"]
    assert [(change["id"], change["meta"]) for change in changes] == [(f"move#{n}", {"by": "ann"}) for n in range(2)]


@pytest.mark.parametrize(
    ("last", "hint"),
    [
        (REFUSED, "refused"),
        (addition("k", "many"), "amount"),
        ("{oops", "JSON"),
        (addition("k", id="own"), "id"),
        ("7", "object"),
    ],
    ids=["refused", "bad data", "no JSON", "an id of its own", "no object"],
)
def test_one_bad_line_is_named_and_nothing_is_applied(bus, client, last, hint):
    done = bus.run("send", "--file", "-", "--atomic", stdin="\n\n".join([*MOVE, last]))
    assert done.returncode == 1 and "line 5" in done.stderr and hint in done.stderr, done.stderr
    assert client.read("ping")["head"] == 0


def test_a_file_that_is_empty_or_too_long_is_not_cut_into_batches(bus, client):
    for count, status, head in [(0, 1, 0), (1001, 1, 0), (1000, 0, 1000)]:
        done = bus.run("send", "--file", "-", "--atomic", stdin="\n".join([addition("k")] * count))
        assert (done.returncode, client.read("ping")["head"]) == (status, head)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("send counter.reset k --atomic", "--file"),
        ("send --file - --atomic --expect 1", "--file"),
        ("consume mail --start newest", "oldest or head"),
        ("schedule n counter.reset k --cron @daily --every 1h", "--cron"),
        ("schedule n counter.reset k --after 1h --zone UTC", "--cron"),
    ],
)
def test_flags_that_do_not_go_together_are_wrong_usage(new_bus, arguments, hint):
    done = new_bus().run(*arguments.split(), "--timeout", "0.05", stdin="")
    assert done.returncode == 2 and hint in done.stderr, done.stderr
