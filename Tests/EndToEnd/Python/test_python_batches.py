"""Batches, with both Python clients."""

import asyncio
import random
import threading

import pytest
from harness import wait_until
from python_kit import busbar, in_background, on_both_clients


def add(key, amount=1, **options):
    return busbar.Command("counter.add", key, {"amount": amount}, **options)


@on_both_clients
def test_a_batch_gives_each_commands_reply_and_is_applied_once(bus, connect):
    commands = [add("shelf", -2), add("cart", 2), add("cart", expect=0)]
    with connect(bus.commands) as client:
        first, again = (client.batch(commands, meta={"by": "me"}, wait="flow") for _ in range(2))
        assert [(reply.seq, reply.state["value"]) for reply in first + again] == [(1, -2), (2, 2), (3, 3)] * 2
        assert [reply.duplicate for reply in first + again] == [False] * 3 + [True] * 3
        assert first[0].flow["settled"]
        changes = [(change.id, change.batch, change.meta) for change in client.follow(until_head=True)]
        assert changes == [(reply.id, (1, 3), {"by": "me"}) for reply in first]
        assert [reply.id for reply in client.batch(commands[:2], id="move")] == ["move#0", "move#1"]
        assert (client.status("move").status, client.trace("move").settled) == ("done", True)


@on_both_clients
def test_an_error_names_its_command_and_leaves_nothing(bus, connect):
    faults = {
        busbar.Refused: busbar.Command("lease.release", "l", {"holder": "nobody"}),
        busbar.Conflict: add("b", expect=7),
        busbar.BadRequest: add("b", "two"),
    }
    with connect(bus.commands) as client:
        for kind, command in faults.items():
            with pytest.raises(kind) as caught:
                client.batch([add("a"), command, add("c")], id=kind.__name__)
            assert (caught.value.index, caught.value.id) == (1, kind.__name__)
        assert client.call("ping")["head"] == 0


def test_concurrent_batches_and_commands_keep_each_entitys_order_through_a_crash(bus, client):
    rng = random.Random(3)
    plans = [rng.sample("abcdefgh", rng.randint(1, 3)) for _ in range(300)]

    async def send_all():
        async def one(keys):
            if len(keys) == 1:
                return [await sender.send("counter.add", keys[0], {"amount": 1})]
            return await sender.batch(map(add, keys))

        async with busbar.AsyncClient(bus.commands) as sender:
            return await asyncio.gather(*map(one, plans))

    sending = in_background(asyncio.run, send_all())
    wait_until(lambda: client.read("ping")["head"] > 20)
    bus.crash()
    bus.up()
    counts = dict.fromkeys("abcdefgh", 0)
    for keys, replies in zip(plans, sending.result(60), strict=True):
        for key, reply in zip(keys, replies, strict=True):
            counts[key] += 1
            assert reply.state == {"value": counts[key]}


def test_a_mirror_shows_no_part_of_a_batch_that_a_page_cuts(bus):
    totals = set()
    all_are_sent = threading.Event()

    def note_total(*_):
        # The mirror falls behind, so that its next page of 1,000 changes ends inside a batch.
        assert all_are_sent.wait(20)
        totals.add(sum(state["value"] for state in mirror.values()))

    with busbar.Client(bus.commands) as client, client.mirror("counter", on_change=note_total) as mirror:
        for _ in range(4):
            client.batch([add("from", -699), *(add("to") for _ in range(699))])
        all_are_sent.set()
        assert mirror.wait_until(lambda: mirror.seq == 2800, 20)
        assert (totals, mirror["to"]) == ({0}, {"value": 4 * 699})
