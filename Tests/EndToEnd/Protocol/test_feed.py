"""Hearing of changes: the changes socket, bus.changes, consumers, bus.list and bus.history."""

import json
import random

import pytest
import zmq
from harness import wait_until


def subscribe(bus, *topics):
    """A subscriber whose subscriptions are in force, as the heartbeat that greets the last one shows."""
    subscriber = bus.open_socket(zmq.SUB, bus.changes)
    for topic in [*topics, "bus/"]:
        subscriber.subscribe(topic)
    while subscriber.recv_multipart()[0] != b"bus/":
        pass
    return subscriber


def next_change(subscriber):
    def arrival():
        topic, body = subscriber.recv_multipart()
        return topic != b"bus/" and (topic.decode(), body)

    return wait_until(arrival)


def add(client, *keys):
    for key in keys:
        client.post("counter.add", key, {"amount": 1})
    assert all(client.reply()["ok"] for _ in keys)


def seqs(page):
    return [change["seq"] for change in page["changes"]]


def pages(client, verb, cursor, **arguments):
    found = [client.read(verb, **arguments)]
    while found[-1]["next"] is not None:
        found.append(client.read(verb, **arguments | {cursor: found[-1]["next"]}))
    return found


def start_poll(bus, **arguments):
    """A connection whose long poll is waiting: the ping behind it has been answered."""
    poller = bus.connect()
    poller.post("bus.changes", data={"wait_ms": 60_000} | arguments)
    assert "role" in poller.read("ping")
    return poller


def test_a_subscriber_gets_the_text_that_the_journal_gives(bus, client):
    subscriber = subscribe(bus, "counter/")
    client.must("counter.add", "tür/1", {"amount": 2}, id="a", meta={"traceparent": "00-1"})
    topic, body = next_change(subscriber)
    change = json.loads(body)
    assert topic == "counter/tür/1/"
    assert change == {
        "seq": 1,
        "prev": 0,
        "time": change["time"],
        "plugin": "counter",
        "key": "tür/1",
        "command": "counter.add",
        "id": "a",
        "state": {"value": 2},
        "notices": [{"name": "added", "data": {"amount": 2}}],
        "meta": {"traceparent": "00-1"},
    }
    client.post("bus.changes")
    assert body in client.socket.recv()


def test_an_entitys_topic_does_not_match_a_longer_key(bus, client):
    subscriber = subscribe(bus, "counter/door-1/")
    add(client, "door-10", "door-1")
    assert json.loads(next_change(subscriber)[1])["seq"] == 2
    assert seqs(client.read("changes", topic="counter/door-1/")) == [2]


def test_only_changes_are_published_and_their_seqs_have_no_gaps(bus, client):
    subscriber = subscribe(bus, "")
    client.must("kv.set", "k", {"value": 1}, id="set")
    client.must("kv.set", "k", {"value": 1}, id="set")
    client.must("kv.set", "k", {"value": 1})
    assert client.ask("lease.release", "k", {"holder": "nobody"})["error"]["code"] == "refused"
    client.must("kv.delete", "k")
    client.must("kv.set", "k", {"value": 2})
    changes = [json.loads(next_change(subscriber)[1]) for _ in range(3)]
    assert [(change["seq"], change["prev"], change["state"]) for change in changes] == [
        (1, 0, {"value": 1}),
        (2, 1, None),
        (3, 2, {"value": 2}),
    ]


def test_heartbeats_go_on_and_name_the_same_store_after_a_restart(bus, client):
    store = client.read("ping")["store"]
    add(client, "a", "b")
    bus.crash()
    assert json.loads(subscribe(bus.up()).recv_multipart()[1]) == {"store": store, "head": 2}


def test_pages_of_changes_join_up(client):
    add(client, *map(str, range(250)))
    first = client.read("changes")
    rest = client.read("changes", after=first["next"], store=first["store"], limit=10_000)
    assert (seqs(first), first["head"]) == (list(range(1, 101)), 250)
    assert (seqs(rest), rest["next"]) == (list(range(101, 251)), 250)


def test_next_moves_past_what_does_not_match(client):
    add(client, "a", "b")
    page = client.read("changes", topic="kv/")
    assert (page["changes"], page["next"]) == ([], 2)


def test_a_page_ends_once_it_has_four_mebibytes(client):
    for number in range(7):
        client.must("kv.set", str(number), {"value": "x" * 1_000_000})
    assert seqs(client.read("changes")) == [1, 2, 3, 4, 5]
    assert [len(page["entities"]) for page in pages(client, "list", "after", plugin="kv")] == [5, 2]


def test_each_long_poll_wakes_for_its_own_topic(bus, client):
    early, late = start_poll(bus, topic="counter/a/"), start_poll(bus, topic="counter/b/")
    add(client, "a")
    assert seqs(early.reply()["result"]) == [1]
    add(client, "c", "b")
    assert seqs(late.reply()["result"]) == [3]


def test_a_long_poll_that_runs_out_is_empty(client):
    add(client, "a")
    page = client.read("changes", after=1, wait_ms=30)
    assert (page["changes"], page["next"], page["head"]) == ([], 1, 1)


def test_stopping_answers_a_long_poll(bus):
    poller = start_poll(bus)
    assert bus.down() == 0
    error = poller.reply()["error"]
    assert (error["code"], error["retry"]) == ("unavailable", True)


@pytest.mark.parametrize("place", [{"after": 2}, {"after": 2**63 - 1}, {"after": 0, "store": "elsewhere"}])
def test_a_place_in_another_history_is_gone(client, place):
    add(client, "a")
    error = client.ask("bus.changes", data=place | {"consumer": "lost"})["error"]
    assert (error["code"], error["reason"]) == ("gone", "other_store")
    assert client.read("stats")["consumers"] == {}


def test_a_consumer_moves_only_when_it_acknowledges_and_survives_a_crash(bus, client):
    add(client, "a", "b", "c")
    assert seqs(client.read("changes", consumer="billing", limit=2)) == [1, 2]
    assert seqs(client.read("changes", consumer="billing", limit=2)) == [1, 2]
    assert seqs(client.read("changes", consumer="billing", after=2)) == [3]
    bus.crash()
    client = bus.up().connect()
    assert seqs(client.read("changes", consumer="billing")) == [3]
    stats = client.read("stats")
    assert (stats["consumers"], stats["consumer_lag"]) == ({"billing": 2}, {"billing": 1})


def test_a_forgotten_consumer_starts_over(client):
    add(client, "a")
    client.read("changes", consumer="billing", after=1)
    assert client.read("forget", consumer="billing") == {}
    assert client.ask("bus.forget", data={"consumer": "billing"})["error"]["code"] == "not_found"
    assert seqs(client.read("changes", consumer="billing")) == [1]


def test_old_changes_are_pruned_up_to_the_slowest_consumer(new_bus):
    client = new_bus('[retention]\nage = "50ms"').up().connect()
    client.read("changes", consumer="slow")
    for _ in range(4):
        add(client, "k")
    client.read("changes", consumer="slow", after=2)
    wait_until(lambda: client.read("stats")["oldest"] == 3)
    error = client.ask("bus.changes", data={"after": 1})["error"]
    assert (error["code"], error["reason"], error["oldest"]) == ("gone", "pruned", 3)
    assert seqs(client.read("changes")) == [3, 4]
    history = client.read("history", plugin="counter", key="k")
    assert (seqs(history), history["next"]) == ([4, 3], None)
    assert client.read("history", plugin="counter", key="k", before=2) == {"changes": [], "next": None}


def test_a_list_is_in_byte_order_without_the_deleted(bus, client):
    keys = ["b", "B", "a/2", "a/10", "a", "é", "e\u0301", "\uffff", "\U0001f600", " "]
    for key in [*keys[:5], "gone"]:
        client.must("kv.set", key, {"value": key})
    # Some entities then come from the store and some from memory.
    bus.down()
    client = bus.up().connect()
    for key in keys[5:]:
        client.must("kv.set", key, {"value": key})
    client.must("kv.delete", "gone")
    add(client, "another plugin's")
    listed = [entity for page in pages(client, "list", "after", plugin="kv", limit=3) for entity in page["entities"]]
    assert [entity["key"] for entity in listed] == sorted(keys, key=str.encode)
    assert all(entity["state"] == {"value": entity["key"]} for entity in listed)


@pytest.mark.parametrize(
    ("after", "expected"),
    [(None, ["b/1", "b/2"]), ("", ["b/1", "b/2"]), ("a", ["b/1", "b/2"]), ("b/1", ["b/2"]), ("z", [])],
)
def test_a_list_keeps_to_its_prefix_wherever_it_starts(client, after, expected):
    add(client, "a", "b", "b/1", "b/2", "b0")
    page = client.read("list", plugin="counter", prefix="b/", after=after, limit=2)
    assert ([entity["key"] for entity in page["entities"]], page["next"]) == (expected, None)


def test_a_mirror_that_lists_during_writes_ends_up_equal(client):
    add(client, *"abcdef")
    first = client.read("list", plugin="counter", limit=3)
    add(client, "a", "e", "g")
    rest = client.read("list", plugin="counter", after=first["next"])
    add(client, "e", "b")
    mirror = {entity["key"]: entity for entity in first["entities"] + rest["entities"]}
    for change in client.read("changes", after=first["head"], store=first["store"])["changes"]:
        if change["seq"] > mirror.get(change["key"], {"version": 0})["version"]:
            mirror[change["key"]] = {"key": change["key"], "version": change["seq"], "state": change["state"]}
    assert list(mirror.values()) == client.read("list", plugin="counter")["entities"]


def test_history_has_each_commands_data_and_runs_through_a_deletion(client):
    client.must("kv.set", "k", {"value": 1})
    client.must("kv.delete", "k")
    client.must("kv.patch", "k", {"patch": 2})
    history = client.read("history", plugin="kv", key="k")
    assert [change["data"] for change in history["changes"]] == [{"patch": 2}, {}, {"value": 1}]
    assert client.read("history", plugin="kv", key="never") == {"changes": [], "next": None}


def test_history_can_start_before_any_seq(bus, client):
    dice = random.Random(7)
    keys = dice.choices(["busy", "steady", "rare"], weights=[40, 8, 2], k=200)
    for start in range(0, len(keys), 8):
        add(client, *keys[start : start + 8])
    bus.crash()
    client = bus.up().connect()
    owners = {change["seq"]: change["key"] for change in client.read("changes", limit=1000)["changes"]}
    for key in ["busy", "steady", "rare"]:
        own = [seq for seq in reversed(owners) if owners[seq] == key]
        for before in [*range(203), 2**63 - 1]:
            page = client.read("history", plugin="counter", key=key, before=before, limit=2)
            earlier = [seq for seq in own if seq < before]
            assert (seqs(page), page["next"]) == (earlier[:2], earlier[1] if earlier[2:] else None), (key, before)


def test_history_far_back_in_a_long_journal_is_reached_by_following_next(client):
    client.must("counter.reset", "k")
    # More commits below `before`, and more of the entity's changes above it, than one request searches.
    for _ in range(1010):
        add(client, "other")
    add(client, *["k"] * 1010)
    found = pages(client, "history", "before", plugin="counter", key="k", before=1011)
    assert [seqs(page) for page in found] == [[], [1]]
