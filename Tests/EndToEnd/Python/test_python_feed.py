"""`follow` and `mirror`, with both Python clients."""

import shutil
import threading
from itertools import islice

import pytest
from harness import ONE, unused_endpoint, wait_until
from python_kit import busbar, in_background, on_both_clients


def put(client, **values):
    return client.send_many([busbar.Command("kv.set", key, {"value": value}) for key, value in values.items()])[-1]


def start_another_history(bus):
    bus.down()
    shutil.rmtree(bus.data)
    bus.up()


@on_both_clients
def test_follow_yields_a_topics_changes_in_order_and_resumes_from_any(bus, connect):
    with connect(bus.commands) as client:
        for key in ("a", "ab", "a", "a"):
            client.send("counter.add", key, ONE, meta={"trace": key})
        changes = client.follow("counter/a/", batch=2)
        first, second, third = islice(changes, 3)
        assert (first.seq, first.key, first.state, first.meta) == (1, "a", {"value": 1}, {"trace": "a"})
        assert (second.seq, second.prev, third.seq) == (3, 1, 4)
        assert next(client.follow(after=first.seq, store=first.store)).key == "ab"
        coming = in_background(next, changes)
        reply = client.send("counter.reset", "a")
        assert coming.result(20).id == reply.id


@on_both_clients
def test_follow_waits_out_an_outage_longer_than_the_time_out(bus, connect, caplog):
    with connect(bus.commands, timeout=1) as client:
        bus.connect().must("counter.add", "c", ONE)
        changes = client.follow()
        assert next(changes).seq == 1
        bus.crash()
        coming = in_background(next, changes)
        wait_until(lambda: "Still trying to follow" in caplog.text)
        bus.up().connect().must("counter.add", "c", ONE)
        assert coming.result(20).seq == 2


@on_both_clients
def test_follow_and_mirror_raise_if_no_daemon_ever_answers(connect):
    with connect(unused_endpoint(), timeout=0.1) as client:
        with pytest.raises(busbar.Timeout):
            next(client.follow())
        with pytest.raises(busbar.Timeout), client.mirror("kv"):
            pass


@on_both_clients
def test_a_consumer_moves_only_past_what_was_handled(bus, connect):
    with connect(bus.commands) as client:
        put(client, a=1, b=2, c=3, d=4, e=5)
        assert [change.seq for change in islice(client.follow(consumer="audit", batch=2), 3)] == [1, 2, 3]
        bus.crash()
        bus.up()
        assert client.call("stats")["consumers"] == {"audit": 2}
        assert next(client.follow(consumer="audit")).seq == 3
        client.call("forget", consumer="audit")
        assert next(client.follow(consumer="audit")).seq == 1


@on_both_clients
def test_follow_tells_of_pruning_and_can_go_on_from_the_oldest_change(new_bus, connect):
    bus = new_bus('[retention]\nage = "1s"\nid_age = "1s"').up()
    with connect(bus.commands) as client:
        put(client, a=1, b=2)
        wait_until(lambda: client.call("stats")["oldest"] == 3)
        with pytest.raises(busbar.Gone) as caught:
            next(client.follow(after=0))
        assert (caught.value.reason, caught.value.oldest) == ("pruned", 3)
        gaps = []
        coming = in_background(next, client.follow(after=0, on_gone=gaps.append))
        wait_until(lambda: gaps)
        put(client, c=3)
        assert (coming.result(20).key, len(gaps)) == ("c", 1)


@on_both_clients
def test_follow_notices_another_history_even_when_its_head_is_as_high(bus, connect):
    with connect(bus.commands) as client:
        put(client, old=1)
        gaps = []
        strict, lenient = client.follow(), client.follow(on_gone=gaps.append)
        assert next(strict).key == next(lenient).key == "old"
        start_another_history(bus)
        put(client, new=1, newer=2)
        with pytest.raises(busbar.Gone):
            next(strict)
        assert (next(lenient).key, [gap.reason for gap in gaps]) == ("new", ["other_store"])


@on_both_clients
def test_an_integer_that_python_will_not_read_does_not_stop_follow(bus, connect):
    raw = bus.connect()
    raw.socket.send(b'{"command": "kv.set", "key": "k", "data": {"value": %b}}' % (b"7" * 5000))
    raw.socket.recv()
    with connect(bus.commands) as client:
        assert str(next(client.follow()).state["value"]) == "7" * 5000


@on_both_clients
def test_a_mirror_holds_its_prefix_and_keeps_up(bus, connect):
    seen = []
    with connect(bus.commands) as client:
        put(client, **{"a/1": 1, "b/1": 2})
        with client.mirror("kv", "a/", on_change=lambda *change: seen.append(change)) as mirror:
            assert dict(mirror.items()) == {"a/1": {"value": 1}}
            put(client, **{"a": 3, "a/2": 4})
            reply = client.send("kv.delete", "a/1")
            assert mirror.wait_until(lambda: mirror.seq >= reply.seq, 20)
            assert dict(mirror.items()) == {"a/2": {"value": 4}}
            assert not mirror.wait_until(lambda: False, 0.01)
    assert seen == [("a/1", {"value": 1}), ("a/2", {"value": 4}), ("a/1", None)]


@on_both_clients
def test_a_mirror_taken_during_writes_is_the_state_at_one_seq(bus, connect):
    with connect(bus.commands) as client, busbar.Client(bus.commands) as writer:
        rounds = [busbar.Command("counter.add", f"c{number % 2500}", ONE) for number in range(12_500)]
        writer.send_many(rounds[:2500])
        writing = in_background(writer.send_many, rounds[2500:])
        moments = []

        def note_moment(*_):
            if not moments:
                moments.append((inner.seq, sum(state["value"] for state in inner.values())))

        mirror = client.mirror("counter", on_change=note_moment)
        inner = getattr(mirror, "_wrapped", mirror)
        with mirror:
            writing.result(60)
            assert mirror.wait_until(lambda: mirror.seq == 12_500, 20)
            assert list(mirror.values()) == [{"value": 5}] * 2500
    # Every change added one.
    assert moments[0][0] == moments[0][1]


@on_both_clients
def test_a_mirror_takes_a_new_snapshot_of_another_history(bus, connect):
    seen = {}
    with connect(bus.commands) as client:
        put(client, old=1, both=1)
        with client.mirror("kv", on_change=seen.__setitem__) as mirror:
            start_another_history(bus)
            put(client, both=2)
            assert mirror.wait_until(lambda: seen == {"old": None, "both": {"value": 2}}, 20)
            assert dict(mirror.items()) == {"both": {"value": 2}}


@on_both_clients
def test_a_mirror_that_has_stopped_raises_rather_than_go_stale(bus, connect):
    with connect(bus.commands) as client, client.mirror("kv", on_change=lambda *_: 1 / 0) as mirror:
        put(client, a=1)
        with pytest.raises(ZeroDivisionError):
            mirror.wait_until(lambda: False, 20)
        with pytest.raises(ZeroDivisionError):
            mirror["a"]


@on_both_clients
def test_a_key_error_that_stopped_a_mirror_is_not_taken_for_a_missing_key(bus, connect):
    with connect(bus.commands) as client, client.mirror("kv", on_change=lambda _, state: state["typo"]) as mirror:
        assert (mirror.get("a"), mirror.get("a", 0), mirror.__contains__("a")) == (None, 0, False)
        put(client, a=1)
        for read in (lambda key: mirror.wait_until(lambda: False, 20), mirror.get, mirror.__contains__):
            with pytest.raises(KeyError, match="typo"):
                read("a")


@on_both_clients
def test_a_callback_that_would_never_be_awaited_is_refused(bus, connect):
    async def callback(*_): ...

    with connect(bus.commands) as client:
        put(client, a=1)
        with pytest.raises(TypeError, match="on_gone must be a plain function"):
            next(client.follow(on_gone=callback))
        with pytest.raises(TypeError, match="on_change must be a plain function"):
            client.mirror("kv", on_change=callback)


@on_both_clients
def test_waiting_on_a_mirror_ends_with_its_block(bus, connect):
    is_waiting = threading.Event()
    with connect(bus.commands) as client:
        put(client, a=1)
        with client.mirror("kv") as mirror:
            waiting = in_background(mirror.wait_until, is_waiting.set, 20)
            assert is_waiting.wait(20)
        with pytest.raises(RuntimeError, match="has ended"):
            waiting.result(30)
        assert mirror.wait_until(lambda: mirror["a"] == {"value": 1})
        with pytest.raises(RuntimeError, match="only one"), mirror:
            pass
