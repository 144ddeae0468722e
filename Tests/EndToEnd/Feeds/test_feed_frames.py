"""Finding a foreign message's body, and making commands of it."""

import re
import struct
from datetime import datetime, timezone

import pytest
import zmq
from feed_kit import STORE, Feed, table, text
from harness import unused_endpoint, wait_until

ADD = 'command = "counter.add"\n'


@pytest.mark.parametrize(
    ("settings", "frames", "key", "value"),
    [
        ("frame = 1", [b"t", b"[1]", b"17"], "t", [1]),
        ("frame = -2", [b"t", b"x", b"[1]", b"17"], "t", [1]),
        ("frame = -1", [b"t", b"[1]", b"17"], "t", 17),
        ("", [b"t", b"not json", b"17"], "t", 17),
        ("", [b"t\0\0", b"1"], "t", 1),
        ('frame = 0\nkey = "k"', [b"[1]", b"trailer"], "k", [1]),
        ('separator = ":"', [b't:{"a": "b:c"}'], "t", {"a": "b:c"}),
        ('separator = "::"', [b"a:b::1"], "a:b", 1),
        ('separator = ":"', [b"a:b", b"1"], "a:b", 1),
        ('separator = " "\nframe = 2\nkey = "{frames.1}"', [b"t name [1, 2]"], "name", [1, 2]),
        ('separator = "{"', [b't{"a": {}}'], "t", {"a": {}}),
        ('separator = "["', [b"t[[1]]"], "t", [[1]]),
        ('separator = ""\nkey = "k"', [b'"a b"'], "k", "a b"),
        ('key = "k"', [b"[1, 2]"], "k", [1, 2]),
        ('format = "text"\nkey = "k"', [b"a b"], "k", "a b"),
    ],
)
def test_the_body_is_found_where_the_settings_say(new_feed, settings, frames, key, value):
    feed = new_feed(STORE + settings)
    feed.send(*frames)
    assert feed.stored() == [(key, value)]


def test_a_message_with_two_bodies_is_ambiguous(new_feed):
    feed = new_feed(STORE)
    assert "frame" in feed.reason(b"t", b'{"celsius": 4}', b"17")
    feed.send(b"t", b"1")
    assert feed.stored() == [("t", 1)]


def test_a_missing_frame_is_named(new_feed):
    assert re.search(r"frame 3\b", new_feed(STORE + "frame = 3").reason(b"t", b"1"))


def test_a_pull_socket_reads_a_push_socket(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(table("feed", endpoint, STORE + 'socket = "pull"', how="bind")).up()
    feed = Feed(bus, bus.open_socket(zmq.PUSH, endpoint))
    for number in range(500):
        feed.send(b"t", text(number))
    assert feed.stored(500) == [("t", number) for number in range(500)]
    feed.reaches(connected=True, messages=500)


def test_templates_fill_the_key_the_id_and_the_meta(new_feed):
    feed = new_feed(
        STORE
        + r"""frame = 2
        sequence = { frame = 3, format = "u32be" }
        key = '{{{topic}}}/{frames.1}/{body.a.1.b\.c}'
        id = "{topic}-{sequence}"
        meta = { at = "{received}", serial = "no. {body.serial}" }"""
    )
    body = {"a": [None, {"b.c": "é"}], "serial": 2**70}
    feed.send(b"t", b"north", text(body), struct.pack(">I", 258))
    (change,) = feed.changes(1)
    assert (change["key"], change["id"], change["state"]["value"]) == ("{t}/north/é", "t-258", body)
    assert change["meta"]["serial"] == f"no. {2**70}"
    received = datetime.fromisoformat(change["meta"]["at"].replace("Z", "+00:00"))
    assert abs((datetime.now(timezone.utc) - received).total_seconds()) < 600


def test_a_template_takes_only_strings_and_whole_numbers(new_feed):
    feed = new_feed(STORE + 'key = "{body.head.id}"')
    for body in [{}, {"head": 1}, *({"head": {"id": id}} for id in [None, True, 1.5, [], {}])]:
        assert "body.head.id" in feed.reason(b"t", text(body)), body
    for id in ["", "x" * 201]:
        assert "200" in feed.reason(b"t", text({"head": {"id": id}}))
    feed.send(b"t", text({"head": {"id": -7}}))
    assert feed.stored() == [("-7", {"head": {"id": -7}})]


def test_a_message_with_an_id_takes_effect_once_even_across_a_crash(new_feed):
    feed = new_feed(ADD + 'id = "{body.n}"\npick = ["amount"]')
    for _ in range(2):
        feed.send(b"door", text({"n": 1, "amount": 5}))
    assert "id_reused" in feed.reason(b"door", text({"n": 1, "amount": 6}))
    feed.changes(1)
    feed.bus.crash()
    feed.bus.up()
    wait_until(lambda: feed.publisher.recv()[0] == 1)
    for number in 1, 2:
        feed.send(b"door", text({"n": number, "amount": 5}))
    feed.client = feed.bus.connect()
    assert [change["state"]["value"] for change in feed.changes(2)] == [5, 10]


def test_the_command_may_come_from_the_message(new_feed):
    feed = new_feed('command = "counter.{body.do}"\npick = ["amount"]')
    feed.send(b"door", text({"do": "add", "amount": 2}))
    assert "unknown_command" in feed.reason(b"door", text({"do": "explode"}))
    feed.send(b"door", text({"do": "reset"}))
    assert [change["command"] for change in feed.changes(2)] == ["counter.add", "counter.reset"]


def test_a_message_cannot_choose_a_private_command(new_feed):
    feed = new_feed('command = "oven.{topic}"\nkey = "k"\n[workers.oven]\ncommands = ["heat"]')
    assert "unknown_command" in feed.reason(b"unlock", b"{}")
    feed.send(b"heat", b"{}")
    assert feed.client.take()["command"] == "oven.heat"


def test_pick_keeps_the_members_that_it_names_and_templates_see_all(new_feed):
    feed = new_feed(STORE + 'pick = ["a", "b"]\nkey = "{body.name}"')
    feed.send(b"t", text({"name": "k", "a": {"name": 1}, "new": 2}))
    assert feed.stored() == [("k", {"a": {"name": 1}})]


def test_each_element_makes_a_command_and_a_bad_one_is_rejected_alone(new_feed):
    feed = new_feed(
        ADD + 'each = "body.doors"\nkey = "{body.site}/{item.name}"\nid = "{body.n}.{index}"\npick = ["amount"]'
    )
    doors = [{"name": "b", "amount": 1}, {"amount": 2}, {"name": "c", "amount": "x"}, 7, {"name": "a", "amount": 3}]
    feed.send(b"t", text({"site": "hall", "n": 9, "doors": doors}))
    assert [(change["key"], change["id"]) for change in feed.changes(2)] == [("hall/b", "9.0"), ("hall/a", "9.4")]
    feed.reaches(messages=1, rejected=3)


def test_each_needs_an_array_of_at_most_ten_thousand(new_feed):
    feed = new_feed(STORE + 'each = "body"\nkey = "k{item}"')
    assert "array" in feed.reason(b"{}")
    assert re.search("10,?000", feed.reason(text(list(range(10_001)))))
    feed.send(b"[]")
    feed.send(text(list(range(10_000))))
    assert feed.stored(10_000) == [(f"k{number}", number) for number in range(10_000)]
    feed.reaches(messages=4, rejected=2)


def test_latest_leaves_a_slow_worker_only_the_newest_of_each_key(new_feed):
    feed = new_feed('command = "oven.note"\nlatest = true\n[workers.oven]')
    feed.send(b"left", text({"n": 0}))
    begun = feed.client.take()
    for number in range(1, 51):
        feed.send(b"left", text({"n": number}))
    feed.send(b"right", text({"n": 0}))
    feed.reaches(messages=52, superseded=49, rejected=0)
    feed.client.report(begun, state=1)
    tasks = [feed.client.take() for _ in range(2)]
    assert {task["key"]: task["data"]["n"] for task in tasks} == {"left": 50, "right": 0}


def test_latest_keeps_one_command_for_a_worker_that_is_away(new_feed):
    feed = new_feed('command = "oven.note"\nlatest = true\n[workers.oven]')
    for number in range(50):
        feed.send(b"left", text({"n": number}))
    feed.reaches(messages=50, superseded=49)
    assert feed.client.take()["data"] == {"n": 49}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (STORE + 'key = "{body.a"', "key"),
        (STORE + 'key = "{nothing}"', "key"),
        (STORE + 'key = "{item}"', "key"),
        (STORE + 'key = "{sequence}"', "key"),
        (STORE + 'key = "k"\nkey_field = "a"', "key"),
        (STORE + 'each = "body"\nid = "{topic}"', "id"),
        (STORE + 'each = "readings"', "each"),
        (STORE + 'meta = { a = "{frames.x}" }', "meta"),
        (STORE + 'format = "pickle"', "format"),
        (STORE + 'compression = "lz4"', "compression"),
        (STORE + 'non_finite = "zero"', "non_finite"),
        (STORE + "sequence = { frame = 2 }", "sequence"),
        (STORE + 'sequence = { frame = 2, format = "u32le", field = "body.n" }', "sequence"),
        (STORE + 'socket = "pull"\ntopics = ["t"]', "topics"),
        ('command = "kv.set"\nformat = "hex"', "data_field"),
        ('command = "{topic}.set"', "command"),
        ("frame = 1", "command"),
        (STORE + table("feed", "tcp://127.0.0.1:2"), "name"),
        (STORE + table("a b", "tcp://127.0.0.1:2"), "name"),
    ],
)
def test_settings_that_cannot_work_are_a_fault(new_bus, settings, named):
    done = new_bus(table("feed", "tcp://127.0.0.1:1", settings)).tool("check")
    assert done.returncode == 78
    assert named in done.stderr.partition("busbar.toml")[2]
