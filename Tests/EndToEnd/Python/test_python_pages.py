"""Pages that are bounded in bytes, and forgetting readers, with both Python clients."""

import pytest
from harness import ONE
from python_kit import ScriptedDaemon, busbar, in_background, on_both_clients

KEYS = [f"k{number}" for number in range(5)]


@on_both_clients
def test_small_pages_bring_everything(bus, connect):
    bus.connect().count(*KEYS)
    with connect(bus.commands) as client, client.mirror("counter", limit_bytes=1) as mirror:
        assert [each.key for each in client.entities("counter", limit_bytes=1)] == KEYS
        assert sorted(key for key, _ in mirror.items()) == KEYS
        changes = client.follow(consumer="slow", limit_bytes=1)
        assert [next(changes).seq for _ in range(3)] == [1, 2, 3]
        assert client.call("stats")["consumers"] == {"slow": 2}


def test_listings_and_mirrors_ask_for_the_limit():
    with ScriptedDaemon() as daemon, busbar.Client(daemon.commands) as client:
        in_background(list, client.entities("kv", limit_bytes=7))
        assert daemon.take()["data"]["limit_bytes"] == 7
        in_background(client.mirror("kv", limit_bytes=9).__enter__)
        assert daemon.take()["data"]["limit_bytes"] == 9
        daemon.answer(entities=[], next=None, head=0, store="s")
        request = daemon.take()
        assert (request["command"], request["data"]["limit_bytes"]) == ("bus.changes", 9)


@on_both_clients
def test_consumers_and_groups_are_forgotten(bus, connect):
    with connect(bus.commands) as client:
        client.send("counter.add", "c", ONE)
        list(client.follow(consumer="audit", until_head=True))
        client.call("consume", group="audit", limit=0)
        for reader in ({"consumer": "audit"}, {"group": "audit"}):
            client.forget(**reader)
            with pytest.raises(busbar.NotFound):
                client.forget(**reader)
