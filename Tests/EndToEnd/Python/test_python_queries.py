"""Queries, the past, erasure and a journal with holes, with both Python clients."""

import os
from datetime import timedelta

import pytest
from harness import ONE, Bus, wait_until
from moments import moment
from python_kit import busbar, on_both_clients

ORDERS = {f"o{number:04}": {"customer": f"c{number % 7}", "total": number * 37 % 101} for number in range(2300)}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Bus(tmp_path_factory.mktemp("shop")).up() as bus:
        bus.connect().pour(("kv.set", key, {"value": order}) for key, order in ORDERS.items())
        yield bus


@on_both_clients
def test_a_search_goes_through_every_page_and_a_crash(shop, connect):
    expected = sorted((order["total"], key) for key, order in ORDERS.items() if order["total"] >= 5)[::-1]
    with connect(shop.commands) as client:
        found = client.find("kv", {"value.total": {"gte": 5}}, order="value.total", descending=True)
        first = next(found)
        shop.crash()
        shop.up()
        assert [(each.state["value"]["total"], each.key) for each in (first, *found)] == expected


@on_both_clients
def test_a_limit_counts_over_all_pages(shop, connect):
    with connect(shop.commands) as client:
        for limit in (0, 3, 1000, 1001, 9999):
            assert [each.key for each in client.find("kv", limit=limit)] == list(ORDERS)[:limit]
        assert [each.key for each in client.find("kv", {"value.customer": "c0"}, prefix="o000")] == ["o0000", "o0007"]
        with pytest.raises(ValueError, match="limit"):
            client.find("kv", limit=-1)
        with pytest.raises(busbar.BadRequest, match="above"):
            next(client.find("kv", {"value.total": {"above": 1}}))


@on_both_clients
def test_entities_are_counted_in_all_and_by_a_value(shop, connect):
    with connect(shop.commands) as client:
        assert (client.count("kv"), client.count("kv", {"value.customer": "c6"}, prefix="o00")) == (2300, 14)
        assert client.count_by("kv", "value.customer", {"value.total": {"gt": 0}}, prefix="o000")[:3] == [
            ("c1", 2),
            ("c2", 2),
            ("c0", 1),
        ]
        assert client.count_by("kv", "absent") == [(None, 2300)]


@on_both_clients
def test_the_past_is_read_and_followed_by_time(bus, connect):
    with connect(bus.commands) as client:
        times = []
        for _ in range(4):
            times.append(moment())
            client.send("counter.add", "c", ONE)
        assert [client.get("counter", "c", at=time).version for time in times] == [0, 1, 2, 3]
        assert [change.seq for change in client.follow(since=times[1], batch=1, until_head=True)] == [2, 3, 4]


@on_both_clients
def test_an_erasure_reaches_mirrors_changes_repeats_and_the_disk(bus, connect):
    secret = os.urandom(12).hex()

    def files_with_the_secret():
        return [path.name for path in bus.data.iterdir() if secret.encode() in path.read_bytes()]

    with connect(bus.commands) as client:
        client.send("kv.set", "k", {"value": secret}, id="slip")
        assert files_with_the_secret()
        with client.mirror("kv") as mirror:
            assert client.erase("kv", "k", id="erase") == 2
            bus.crash()
            bus.up()
            assert client.erase("kv", "k", id="erase", wait=True) == 2
            assert (files_with_the_secret(), client.get("kv", "k", raw=True).erasing) == ([], False)
            assert mirror.wait_until(lambda: mirror.seq == 2, 20)
            assert mirror.get("k") is None
        repeat = client.send("kv.set", "k", {"value": secret}, id="slip")
        assert (repeat.seq, repeat.duplicate, repeat.erased, repeat.state) == (1, True, True, None)
        for entries in (client.follow(until_head=True), client.history("kv", "k")):
            assert [(each.erased, each.state) for each in entries] == [(True, None)] * 2


@pytest.fixture(scope="module")
def thinned(tmp_path_factory):
    """Counters have made the odd changes up to 9. Retention has taken the even ones, which were of `kv`."""
    with Bus(tmp_path_factory.mktemp("thinned"), '[retention]\nplugins.kv.age = "1s"').up() as bus:
        client = bus.connect()
        for number in range(5):
            client.count("c")
            client.must("kv.set", f"k{number}", {"value": number})
        client.count("c")
        wait_until(lambda: client.read("changes", topic="kv/")["changes"] == [], 60)
        yield bus


@on_both_clients
def test_a_reader_from_the_oldest_change_goes_past_every_hole(thinned, connect):
    with connect(thinned.commands) as client:
        assert [change.seq for change in client.follow(batch=1, until_head=True)] == [1, 3, 5, 7, 9, 11]
        changes = client.follow(consumer=connect.__name__, batch=2, until_head=True)
        assert [change.seq for change in changes] == [1, 3, 5, 7, 9, 11]
        with client.mirror("kv") as mirror:
            assert len(mirror.items()) == 5


@on_both_clients
def test_a_reader_with_a_place_is_told_of_holes_and_gets_nothing_twice(thinned, connect):
    with connect(thinned.commands) as client:
        with pytest.raises(busbar.Gone, match="gone"):
            next(client.follow(after=3))
        gaps = []
        for options in ({"sparse": True}, {"on_gone": gaps.append}, {"topic": "counter/"}):
            changes = client.follow(after=3, batch=1, until_head=True, **options)
            assert [change.seq for change in changes] == [5, 7, 9, 11]
        changes = client.follow(since=moment() - timedelta(hours=1), on_gone=gaps.append, until_head=True)
        assert [change.seq for change in changes] == [1, 3, 5, 7, 9, 11]
        assert [gap.reason for gap in gaps] == ["pruned"] * 2
