"""The loop that handles a consumer group's changes, with both Python clients."""

import asyncio
import threading
from collections import defaultdict
from contextlib import contextmanager

import pytest
from harness import ONE, wait_until
from python_kit import busbar, in_background, script


@pytest.fixture
def bus(new_bus):
    return new_bus('[retry]\nfirst = "10ms"\nattempts = 3').up()


@contextmanager
def blocking_members(bus, handle, count=1, **options):
    with busbar.Client(bus.commands) as client:
        group = client.group("mail", **options)
        with stopping(group, [in_background(group.run, handle) for _ in range(count)]):
            yield group


@contextmanager
def asyncio_members(bus, handle, count=1, **options):
    async def run():
        async with client:
            await asyncio.gather(*(group.run(lambda change: asyncio.to_thread(handle, change)) for _ in range(count)))

    client = busbar.AsyncClient(bus.commands)
    group = client.group("mail", **options)
    with stopping(group, [in_background(asyncio.run, run())]):
        yield group


@contextmanager
def stopping(group, runs):
    try:
        yield
    finally:
        group.stop()
        for run in runs:
            run.result(30)


on_both_groups = pytest.mark.parametrize("members", [blocking_members, asyncio_members], ids=["blocking", "asyncio"])


def stats(client):
    return client.read("stats").get("groups", {}).get("mail", {})


def what_is_left(client):
    """The attempt and the seqs of each delivery that another member gets at once."""
    deliveries = client.read("consume", group="mail")["deliveries"]
    return sorted((each["attempt"], [change["seq"] for change in each["changes"]]) for each in deliveries)


@on_both_groups
def test_members_share_the_changes_and_keep_each_entitys_order_through_a_crash(bus, client, members):
    handled = defaultdict(list)
    client.pour(("counter.add", f"c{number % 20}", ONE) for number in range(1000))
    client.must("kv.set", "other", {"value": 1})
    reached, has_restarted = threading.Event(), threading.Event()

    def handle(change):
        handled[change.key].append(change.state["value"])
        if change.seq == 500:
            reached.set()
            assert has_restarted.wait(20)

    with members(bus, handle, count=3, topic="counter/"):
        assert reached.wait(20)
        bus.crash()
        client = bus.up().connect()
        has_restarted.set()
        wait_until(lambda: stats(client)["lag"] == 0)
    assert [list(dict.fromkeys(values)) for values in handled.values()] == [list(range(1, 51))] * 20


@on_both_groups
def test_the_change_that_fails_or_is_parked_is_that_one_and_holds_up_only_its_entity(bus, client, members, caplog):
    # pytest-xdist ends the whole run if a test's log has a lone surrogate.
    caplog.set_level("CRITICAL", "busbar")
    client.count(*"a" * 30, *"b" * 30, *"c" * 30)
    calls = []

    def handle(change):
        calls.append(change.seq)
        if change.seq == 20 or (change.seq == 80 and calls.count(80) == 1):
            raise OSError("Jammed \ud800.")
        if change.seq == 50:
            raise busbar.Park("No such street.")

    with members(bus, handle), busbar.Client(bus.commands) as admin:
        wait_until(lambda: stats(client).get("parked") == 2 and 90 in calls)
        jammed, lost = sorted(admin.parked(), key=lambda each: each.seq)
        assert (jammed.group, jammed.seq, jammed.attempts, jammed.detail) == ("mail", 20, 3, r"OSError: Jammed \ud800.")
        assert (lost.plugin, lost.key, lost.seq, lost.detail) == ("counter", "b", 50, "No such street.")
        assert sorted(calls) == sorted([*range(1, 21), 20, 20, *range(31, 51), *range(61, 91), 80])
        admin.discard(lost.id)
        wait_until(lambda: 60 in calls)
    assert calls[-10:] == list(range(51, 61))


@on_both_groups
def test_a_slow_handler_keeps_its_change_and_lets_others_have_the_rest(bus, client, members):
    client.count(*"abcdefgh")
    calls, may_end = [], threading.Event()

    def handle(change):
        calls.append(change.seq)
        # By now it takes several at once.
        if len(calls) == 4:
            assert may_end.wait(20)

    with members(bus, handle, lease=1.2):
        wait_until(lambda: len(calls) == 4 and stats(client)["out"] == 1)
        assert what_is_left(client) == [(1, [seq]) for seq in range(1, 9) if seq not in calls]
        assert client.read("consume", group="mail", wait_ms=1500)["deliveries"] == []
        may_end.set()
    assert (len(calls), stats(client)["out"]) == (4, 4)


@on_both_groups
def test_a_stop_reports_what_is_handled_and_gives_back_the_rest(bus, client, members):
    def handle(change):
        if change.seq == 5:
            group.stop()

    with members(bus, handle) as group:
        with busbar.Client(bus.commands) as sender:
            sender.batch(busbar.Command("counter.add", "a", ONE) for _ in range(9))
        wait_until(lambda: stats(client).get("lag") == 4)
    assert what_is_left(client) == [(1, [6, 7, 8, 9])]


def test_a_cancellation_gives_back_the_change_that_it_interrupts(bus, client):
    client.count(*"a" * 9)

    async def main():
        async def handle(change):
            if change.seq == 5:
                running.cancel()
                await asyncio.Event().wait()

        async with busbar.AsyncClient(bus.commands) as member:
            running = asyncio.create_task(member.group("mail").run(handle))
            await asyncio.wait([running], timeout=20)
            assert running.cancelled()

    asyncio.run(main())
    assert what_is_left(client) == [(1, [5, 6, 7, 8, 9])]


def test_a_member_that_is_cancelled_while_it_waits_takes_nothing_with_it(bus, client):
    async def main():
        async with busbar.AsyncClient(bus.commands) as member:
            running = asyncio.create_task(member.group("mail").run(print))
            await asyncio.to_thread(wait_until, lambda: stats(client))
            running.cancel()
            await member.send("counter.add", "a", ONE)
            await asyncio.wait([running], timeout=20)
            assert running.cancelled()

    asyncio.run(main())
    assert what_is_left(client) == [(1, [1])]


def test_what_a_killed_member_had_goes_to_another_after_its_lease(bus, client):
    client.count(*"aaa")
    source = """
        import os, signal, busbar
        with busbar.Client() as bus:
            bus.group("mail", lease=0.3).run(lambda change: change.seq == 2 and os.kill(os.getpid(), signal.SIGKILL))
    """
    with script(bus, source) as victim:
        assert victim.wait(20) == -9
    calls = []
    with blocking_members(bus, lambda change: calls.append(change.seq)):
        wait_until(lambda: 3 in calls)
    assert calls == [2, 3]


def test_a_new_group_can_start_at_the_head_and_mistakes_are_raised(bus, client):
    async def never_awaited(change):
        pass

    client.count("a")
    calls = []
    with blocking_members(bus, calls.append, topic="counter/", start="head"):
        wait_until(lambda: stats(client))
        client.count("a")
        assert wait_until(lambda: calls)[0].seq == 2
    with busbar.Client(bus.commands) as member:
        with pytest.raises(busbar.BadRequest, match="topic"):
            member.group("mail", "kv/").run(print)
        with pytest.raises(TypeError, match="plain function"):
            member.group("mail").run(never_awaited)
        with pytest.raises(ValueError, match="lease"):
            member.group("mail", lease=0)
