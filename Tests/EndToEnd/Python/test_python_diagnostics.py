"""Finding out from Python what happened to an entity, and why a flow is stuck."""

from datetime import datetime, timedelta, timezone

import pytest
from harness import HOUR_MS, ONE, wait_until
from moments import moment
from python_kit import busbar, in_background, on_both_clients, serving

RING = {"command": "bell.ring", "key": "b"}


@pytest.fixture
def bus(new_bus):
    return new_bus("[workers.oven]\n[workers.bell]\n[retry]\nattempts = 1").up()


def heat(bus, *sends):
    """Has the oven send these follow-ups, under the id `heat`."""
    worker = bus.connect()
    bus.connect().submit("oven.heat", "o", id="heat")
    worker.report(worker.take(), state={"at": 180}, send=list(sends))


def jam_the_bell(bus):
    worker = bus.connect()
    worker.report(worker.take("bell"), fail="Jammed.")
    wait_until(lambda: worker.read("parked")["parked"])


@on_both_clients
def test_an_entity_shows_what_it_sent_and_what_is_aimed_at_it(bus, connect):
    heat(bus, RING, RING | {"data": {"n": 2}}, RING | {"data": {"n": 3}, "after_ms": HOUR_MS, "name": "later"})
    jam_the_bell(bus)
    with connect(bus.commands) as client:
        oven, bell = client.inspect("oven", "o"), client.inspect("bell", "b")
        assert (oven.version, oven.state, oven.waiting, oven.failures) == (1, {"at": 180}, 0, ())
        for seen in (oven, bell):
            (parked,), (pending,), (timer,) = seen.parked, seen.pending, seen.timers
            assert (parked.error.code, parked.attempts, parked.holding) == ("internal", 1, 1)
            assert parked.detail.endswith("Jammed.")
            assert (pending.data, pending.behind, timer.data, timer.name) == ({"n": 2}, parked.id, {"n": 3}, "later")
            assert {parked.sender, pending.sender, timer.sender} == {("oven", "o")}
        assert timer.due > datetime.now(timezone.utc) + timedelta(minutes=50)
        (failure,) = bell.failures
        assert (failure.id, failure.command, failure.detail) == (parked.id, "bell.ring", parked.detail)
        assert (list(client.timers()), [each.id for each in client.parked()]) == ([timer], [parked.id])


@on_both_clients
def test_a_flow_whose_timer_is_parked_is_stuck_until_it_is_retried(bus, connect):
    heat(bus, RING | {"after_ms": 1})
    jam_the_bell(bus)
    with connect(bus.commands) as client:
        trace = client.trace("heat")
        (step,) = trace.steps
        (timer,) = step.timers
        assert (trace.settled, trace.stuck, step.status, step.seq) == (True, True, "done", 1)
        assert (timer.command, timer.status, timer.error.code) == ("bell.ring", "parked", "internal")
        assert client.status(timer.id) == busbar.Status(status="running", parked=True)
        client.retry(timer.id)
        worker = bus.connect()
        worker.report(worker.take("bell"), state="rung")
        assert (client.trace("heat").stuck, client.status(timer.id).reply.state) == (False, "rung")
        assert client.status("other") == busbar.Status(status="unknown")


@on_both_clients
def test_a_discard_tells_the_sender_and_waits_for_an_attempt_that_has_begun(bus, connect):
    heat(bus, RING, RING | {"then": "oven.rung"}, RING | {"after_ms": HOUR_MS})
    worker = bus.connect()
    begun = worker.take("bell")
    with connect(bus.commands) as client:
        client.discard(list(client.pending())[1].id)
        client.discard(next(client.timers()).id)
        assert worker.take()["data"]["error"]["reason"] == "discarded"
        too_late = in_background(client.discard, begun["id"])
        wait_until(lambda: worker.read("stats")["errors"].get("busy"))
        worker.report(begun, state="rung")
        assert isinstance(too_late.exception(20), busbar.NotFound)
        assert [timer.status for timer in client.trace("heat").steps[0].timers] == ["discarded"]


@on_both_clients
def test_history_has_refusals_in_their_place_through_every_page_and_a_crash(bus, connect):
    turn = [("counter.add", ONE), ("counter.add", {"amount": 2**63 - 1})]
    worker = bus.connect()
    for number in range(1100):
        worker.post(turn[number % 2][0], "c", turn[number % 2][1], id=str(number))
    assert sum(worker.reply()["ok"] for _ in range(1100)) == 550
    with connect(bus.commands) as client:
        entries = client.history("counter", "c", all=True)
        refusal, change = next(entries), next(entries)
        bus.crash()
        bus.up()
        assert [entry.id for entry in entries] == [str(number) for number in range(1097, -1, -1)]
        assert (refusal.outcome, refusal.error.reason, refusal.seq) == ("refused", "overflow", None)
        assert (change.outcome, change.seq, change.state, change.data) == ("changed", 550, {"value": 550}, ONE)
        assert [entry.seq for entry in client.history("counter", "c")] == list(range(550, 0, -1))


@on_both_clients
def test_history_is_bounded_by_times(bus, connect):
    with connect(bus.commands) as client:
        times = []
        for value in (1, 2, 2, 3):
            times.append(moment())
            client.send("kv.set", "k", {"value": value})
        between = {"since": times[1], "until": times[3]}
        assert [entry.state for entry in client.history("kv", "k", **between)] == [{"value": 2}]
        assert [entry.outcome for entry in client.history("kv", "k", all=True, **between)] == ["unchanged", "changed"]


@on_both_clients
def test_several_topics_give_each_change_once(bus, client, connect):
    client.count("a", "b", "ab", "c")
    with connect(bus.commands) as reader:
        changes = reader.follow(("counter/a", "counter/ab/", "counter/c/"), until_head=True)
        assert [change.key for change in changes] == ["a", "ab", "c"]
        assert list(reader.follow("kv/", until_head=True)) == []


@on_both_clients
def test_a_read_ends_at_the_head_of_its_start_and_leaves_its_consumer_there(bus, connect):
    with connect(bus.commands) as client:
        bus.connect().count(*"abc")
        changes = client.follow(consumer="report", until_head=True, batch=2)
        assert next(changes).seq == 1
        bus.crash()
        bus.up().connect().count(*"de")
        assert [change.seq for change in changes] == [2, 3]
        assert client.call("stats")["consumers"] == {"report": 3}
        for expected in ([4, 5], []):
            assert [change.seq for change in client.follow(consumer="report", until_head=True)] == expected


def test_a_trace_says_if_retention_has_taken_a_step(new_bus):
    first, middle = busbar.Worker("first"), busbar.Worker("middle")

    @first.command
    def start(task):
        task.state = 1
        task.send("middle.relay", "k")

    @middle.command
    def relay(task):
        task.state = 1
        task.send("counter.add", "k", {"amount": 1})

    bus = new_bus('[workers.first]\n[workers.middle]\n[retention.plugins.middle]\nage = "50ms"').up()
    with serving(first, bus.commands), serving(middle, bus.commands), busbar.Client(bus.commands) as client:
        assert not client.trace(client.send("kv.set", "k", {"value": 1}).id).pruned
        reply = client.send("first.start", "k", wait="flow")
        wait_until(lambda: client.trace(reply.id).pruned)
        first.stop()
