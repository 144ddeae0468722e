"""Both clients, `follow`, `mirror` and a worker, through the loss of a leader on PostgreSQL."""

import signal
import threading
from collections import defaultdict
from itertools import islice

import pytest
from harness import ONE, wait_until
from python_kit import asyncio_client, busbar, in_background, on_both_clients, serving

KEYS = 10


@pytest.fixture
def pair(server, new_bus, tmp_path):
    """A leader and its standby."""
    settings = server.store(f"bus_{abs(hash(tmp_path))}") + "[workers.tally]"
    leader = new_bus(settings).up()
    leader.connect_once_leading()
    standby = new_bus(settings).up()
    wait_until(lambda: standby.connect().ask("kv.delete", "k")["error"].get("leader"))
    return leader, standby


@on_both_clients
def test_a_client_that_knows_only_a_standby_is_led_to_the_leader(pair, connect):
    with connect(pair[1].commands) as client:
        assert client.send("counter.add", "c", ONE).state == {"value": 1}


def test_a_group_and_batches_go_on_through_a_failover(pair):
    endpoints = [bus.commands for bus in pair]
    handled = defaultdict(list)

    def handle(change):
        handled[change.key].append(change.state["value"])
        if (change.key, change.state["value"]) == ("to", 10):
            pair[0].process.kill()

    with busbar.Client(endpoints) as client:
        group = client.group("audit")
        running = in_background(group.run, handle)
        try:
            for _ in range(50):
                client.batch([busbar.Command("counter.add", key, ONE) for key in ("from", "to")])
            wait_until(lambda: 50 in handled["from"] and 50 in handled["to"], 60)
        finally:
            group.stop()
        running.result(20)
        assert [entity.state for entity in client.entities("counter")] == [{"value": 50}] * 2
    assert [list(dict.fromkeys(values)) for values in handled.values()] == [list(range(1, 51))] * 2


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_nobody_notices_a_failover(pair, fate):
    endpoints = [bus.commands for bus in pair]
    tally, struck = busbar.Worker("tally"), threading.Event()

    @tally.command
    def add(task):
        task.state = (task.state or 0) + 1
        if task.state == 10 and not struck.is_set():
            struck.set()
            pair[0].process.send_signal(fate)

    def load(client, name):
        commands = [busbar.Command("tally.add", f"{name}{number % KEYS}") for number in range(20 * KEYS)]
        return [reply.state for reply in client.send_many(commands)]

    def seqs(client):
        return [change.seq for change in islice(client.follow(), 40 * KEYS)]

    with (
        serving(tally, endpoints),
        busbar.Client(endpoints) as blocking,
        asyncio_client(endpoints) as concurrent,
        blocking.mirror("tally") as mirror,
    ):
        followers = [in_background(seqs, client) for client in (blocking, concurrent)]
        loads = [in_background(load, blocking, "a"), in_background(load, concurrent, "b")]
        for each in loads:
            assert each.result(60) == [number // KEYS + 1 for number in range(20 * KEYS)]
        for each in followers:
            assert each.result(60) == list(range(1, 40 * KEYS + 1))
        assert mirror.wait_until(lambda: list(mirror.values()) == [20] * 2 * KEYS, 30)
        assert struck.is_set()
