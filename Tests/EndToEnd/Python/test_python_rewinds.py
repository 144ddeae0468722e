"""Followers and mirrors when the history is rewound, with both Python clients."""

import shutil
from itertools import islice

import pytest
from harness import assert_succeeded
from python_kit import ScriptedDaemon, busbar, in_background, on_both_clients


def put(bus, *keys):
    raw = bus.connect()
    for key in keys:
        raw.must("kv.set", key, {"value": 1})


def copy_by_hand(bus, source, destination):
    bus.down()
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(source, destination)
    bus.up()


@on_both_clients
def test_followers_and_mirrors_notice_a_copy_that_was_put_back(bus, connect):
    put(bus, "kept")
    copy_by_hand(bus, bus.data, bus.folder / "copy")
    put(bus, "lost")
    with connect(bus.commands) as client, client.mirror("kv") as mirror:
        changes = client.follow()
        _, last = islice(changes, 2)
        copy_by_hand(bus, bus.folder / "copy", bus.data)
        put(bus, "new", "newer")
        for follower in (changes, client.follow(after=last.seq, store=last.store, term=last.term)):
            with pytest.raises(busbar.Gone) as caught:
                next(follower)
            assert (caught.value.reason, caught.value.oldest, caught.value.head) == ("other_store", 1, 3)
        assert mirror.wait_until(lambda: mirror.seq == 3, 20)
        assert sorted(dict(mirror.items())) == ["kept", "new", "newer"]


@on_both_clients
def test_a_follower_resumes_from_any_change_of_a_page_that_spans_restarts(bus, connect):
    for key in "abc":
        put(bus, key)
        bus.crash()
        bus.up()
    put(bus, "d")
    with connect(bus.commands) as client:
        places = [dict(after=each.seq, store=each.store, term=each.term) for each in islice(client.follow(), 3)]
        assert [next(client.follow(**place)).key for place in places] == ["b", "c", "d"]


@on_both_clients
@pytest.mark.parametrize("way_on", ["after", "on_gone"])
def test_a_consumer_is_told_of_a_restore_until_it_is_placed_anew(bus, connect, way_on):
    with connect(bus.commands) as client:
        put(bus, "kept")
        client.call("changes", consumer="audit", after=1)
        assert_succeeded(bus.tool("backup", bus.folder / "copy.db"))
        bus.down()
        assert_succeeded(bus.tool("restore", "--force", bus.folder / "copy.db"))
        put(bus.up(), "new")
        for _ in range(2):
            with pytest.raises(busbar.Gone) as caught:
                next(client.follow(consumer="audit"))
        options = {"after": caught.value.oldest - 1} if way_on == "after" else {"on_gone": lambda _: None}
        assert next(client.follow(consumer="audit", **options)).key == "kept"
        assert next(client.follow(consumer="audit")).key == "kept"


HISTORY = {"store": "s", "term": "t", "readable": ["kv/"]}


def entity(key):
    return [{"key": key, "version": 1, "state": 1}]


@on_both_clients
@pytest.mark.parametrize(
    "later_pages",
    [
        [{"entities": entity("b"), "next": None, "head": 9, "store": "another"}],
        [{"entities": entity("b"), "next": None, "head": 9}, {"changes": [], "next": 9, "head": 9, "term": "another"}],
        [{"entities": entity("b"), "next": None, "head": 9}, {"changes": [], "next": 7, "head": 7}],
    ],
    ids=["store", "term", "head"],
)
def test_a_mirror_drops_a_snapshot_during_which_the_history_may_have_been_rewound(connect, later_pages):
    with ScriptedDaemon() as daemon, connect(daemon.commands) as client:
        mirror = client.mirror("kv")
        entering = in_background(mirror.__enter__)
        for page in [{"entities": entity("a"), "next": "a", "head": 5}, *later_pages]:
            daemon.take()
            daemon.answer(**HISTORY | page)
        assert daemon.take()["data"].get("after") is None
        daemon.answer(**HISTORY, entities=entity("c"), next=None, head=7)
        assert (HISTORY | {"after": 7}).items() <= daemon.take()["data"].items()
        daemon.answer(**HISTORY, changes=[], next=7, head=7)
        entering.result(20)
        mirror.__exit__(None, None, None)
        assert dict(mirror.items()) == {"c": 1}
