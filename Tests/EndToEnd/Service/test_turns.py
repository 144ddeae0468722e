"""Nobody waits for another's work. These count turns and trips; the benchmark has the times."""

from harness import MIB, ONE, wait_until
from relay import Relay


def test_a_light_client_is_served_while_a_heavy_one_still_has_costly_requests_waiting(bus, client):
    heavy, count = bus.connect(), 30
    heavy.must("kv.set", "large", {"value": {f"member-{number}": number for number in range(30_000)}})
    for number in range(count):
        heavy.post("kv.patch", "large", {"patch": {"latest": number}})
    client.read("changes", after=1, limit=1, wait_ms=15_000)
    assert client.must("counter.add", "till", ONE)["seq"] < count


def test_due_timers_of_an_absent_worker_hold_up_no_other_plugins(new_bus):
    bus = new_bus("[workers.oven]\n[workers.mail]").up()
    caller, client = bus.connect(), bus.connect()
    for batch in range(3):
        caller.post("oven.heat", "left")
        letters = [{"command": "mail.send", "key": f"{batch}-{number}", "after_ms": 1} for number in range(40_000)]
        client.report(client.take(), send=letters)
        assert caller.reply()["ok"]
    client.must("kv.set", "alive", {"value": 1, "ttl_ms": 50})
    (change,) = client.read("changes", after=1, wait_ms=15_000)["changes"]
    assert change["command"] == "kv.expire"


def test_a_long_search_for_a_rare_topic_lets_later_requests_pass(bus, client):
    client.pour(("counter.add", "till", ONE) for _ in range(20_000))
    with bus.frozen():
        for number in range(8):
            client.post("bus.changes", data={"after": 0, "topic": f"kv/device-{number}/"}, id="search")
        client.post("bus.ping", id="ping")
    assert [client.reply()["id"] for _ in range(9)][-1] == "search"


def test_one_change_reaches_each_of_many_consumers(bus, client):
    readers = [bus.connect() for _ in range(300)]
    for number, reader in enumerate(readers):
        reader.post("bus.changes", data={"after": 0, "consumer": str(number), "wait_ms": 60_000})
    wait_until(lambda: len(client.read("stats")["consumers"]) == len(readers))
    client.must("kv.set", "large", {"value": "x" * 1_000_000})
    assert all(len(reader.socket.recv(copy=False)) > 1_000_000 for reader in readers)


def test_pruning_keeps_up_with_large_states(new_bus):
    bus = new_bus('[retention]\nsize = "8MiB"').up()
    client = bus.connect()
    client.pour((("kv.set", f"k{number % 8}", {"value": [number, "x" * 100_000]}) for number in range(1500)), 64)
    # What has yet to be checkpointed cannot be pruned, and is most of this.
    assert client.read("stats")["journal_bytes"] < 110 * MIB


def test_a_database_is_asked_for_many_misses_and_expiries_at_a_time(new_bus, server, schema):
    with Relay(server) as relay:
        bus, count = new_bus(server.store(schema, port=relay.port) + '[retention]\nage = "1ms"').up(), 2000
        client = bus.connect_once_leading()
        # More than is read whole at the start.
        client.pour((("kv.set", f"pad-{number}", {"value": "x" * 100_000}) for number in range(100)), 8)
        wait_until(lambda: client.read("stats")["journal_bytes"] == 0)
        bus.down()
        client = bus.up().connect_once_leading()
        before = relay.round_trips
        client.pour(("kv.set", f"k{number}", {"value": 1, "ttl_ms": 300}) for number in range(count))
        wait_until(lambda: client.read("stats")["timers"] == 0)
        assert 0 < relay.round_trips - before < count
