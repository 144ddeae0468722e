"""Sending and reading, with both Python clients."""

import asyncio
import gc
import os
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from harness import ONE, unused_endpoint, wait_until
from python_kit import SOURCE, busbar, in_background, on_both_clients, serving


def test_the_package_under_test_is_the_one_in_this_checkout():
    assert busbar.__file__ == str(SOURCE / "busbar/__init__.py")


@on_both_clients
def test_a_command_returns_its_outcome_and_a_repeat_returns_the_same(bus, connect):
    with connect(bus.commands) as client:
        reply = client.send("counter.add", "tür", {"amount": 2}, id="a", expect=0, wait="flow")
        assert (reply.id, reply.seq, reply.version, reply.state) == ("a", 1, 1, {"value": 2})
        assert (reply.notices, reply.flow["settled"]) == ((busbar.Notice("added", {"amount": 2}),), True)
        assert client.send("counter.add", "tür", {"amount": 2}, id="a").duplicate
        assert client.get("counter", "tür") == busbar.Entity("tür", 1, {"value": 2})
        assert client.get("counter", "absent") == busbar.Entity("absent", 0, None)
        assert client.call("status", id="a")["status"] == "done"


@on_both_clients
def test_errors_are_typed(bus, connect):
    with connect(bus.commands) as client:
        client.send("lease.acquire", "l", {"holder": "a", "ttl_ms": 60_000})
        with pytest.raises(busbar.Refused) as refusal:
            client.send("lease.acquire", "l", {"holder": "b", "ttl_ms": 60_000}, id="second")
        assert (refusal.value.reason, refusal.value.id, refusal.value.retry) == ("held", "second", False)
        with pytest.raises(busbar.Conflict) as conflict:
            client.send("lease.release", "l", {"holder": "a"}, expect=0)
        assert conflict.value.version == 1
        with pytest.raises(busbar.BadRequest, match=r"bad_data.*amount"):
            client.send("counter.add", "c", {"amount": "1"})
        with pytest.raises(busbar.Expired):
            client.send("counter.add", "c", ONE, expires=datetime(2001, 1, 1, tzinfo=timezone.utc))
        with pytest.raises(busbar.NotFound):
            client.get("nothing", "k")


@on_both_clients
def test_what_cannot_be_sent_is_refused_and_harms_nothing(bus, connect):
    with connect(bus.commands) as client:
        for value, complaint in [(float("nan"), "JSON"), ("\ud800", "surrogate"), (datetime(2030, 1, 1), "time zone")]:
            with pytest.raises(ValueError, match=complaint):
                client.send_many([busbar.Command("kv.set", "k", {"value": each}) for each in (1, value)])
        for size in (2 << 20, 9 << 20):
            with pytest.raises(busbar.BadRequest, match="too_large"):
                client.send("kv.set", "k", {"value": "x" * size})
        assert client.call("ping")["head"] == 0


@on_both_clients
def test_many_commands_keep_each_entitys_order_and_pages_are_read_to_the_end(bus, connect):
    commands = [busbar.Command("counter.add", f"c{number % 1200:04}", ONE) for number in range(3600)]
    with connect(bus.commands) as client:
        replies = client.send_many(commands, window=2000)
        assert [reply.id for reply in replies] == [command.id for command in commands]
        assert [reply.state["value"] for reply in replies] == [1] * 1200 + [2] * 1200 + [3] * 1200
        assert [entity.key for entity in client.entities("counter")] == [f"c{number:04}" for number in range(1200)]
        assert len(list(client.entities("counter", "c11"))) == 100
        assert client.send_many([]) == []


@on_both_clients
def test_one_bad_command_among_many_stops_no_other(bus, connect):
    commands = [busbar.Command("counter.add", "c", data) for data in (ONE, {}, ONE)]
    with connect(bus.commands) as client:
        with pytest.raises(busbar.BadRequest) as caught:
            client.send_many(commands)
        assert caught.value.id == commands[1].id
        first, second, third = client.send_many(commands, check=False)
        assert (first.duplicate, second.error.code, third.state) == (True, "bad_data", {"value": 2})


@on_both_clients
def test_a_crash_in_mid_flight_loses_and_doubles_nothing(bus, connect):
    commands = [busbar.Command("counter.add", f"c{number % 20}", ONE) for number in range(400)]
    with connect(bus.commands) as client:
        first = client.send_many(commands[:100])
        # Frozen, it takes requests that it will never answer.
        bus.process.send_signal(signal.SIGSTOP)
        sending = in_background(client.send_many, commands)
        with pytest.raises(busbar.Timeout, match="silent"):
            client.send("kv.delete", "k", timeout=2.2)
        bus.crash()
        bus.up()
        replies = sending.result(40)
    assert [reply.seq for reply in replies[:100]] == [reply.seq for reply in first]
    assert [reply.state["value"] for reply in replies] == [number // 20 + 1 for number in range(400)]


@on_both_clients
def test_a_time_out_names_the_endpoint_and_the_same_client_works_once_the_daemon_is_up(new_bus, connect):
    bus = new_bus()
    with connect(bus.commands, timeout=0.3) as client:
        with pytest.raises(busbar.Timeout, match=f"{bus.commands} cannot be reached"):
            client.send_many([busbar.Command("counter.add", "c", ONE) for _ in range(50)], window=5)
        bus.up()
        assert client.send("counter.add", "c", ONE, timeout=20).state == {"value": 1}


@on_both_clients
def test_endpoints_where_nothing_listens_are_passed_over(bus, connect, tmp_path):
    with connect([unused_endpoint(), f"ipc://{tmp_path}/none", bus.commands]) as client:
        assert client.send("counter.add", "c", ONE).seq == 1


@on_both_clients
def test_a_time_out_suggests_a_missing_worker_or_the_wrong_socket(new_bus, connect):
    bus = new_bus("[workers.oven]").up()
    with connect(bus.commands) as client, pytest.raises(busbar.Timeout, match="is one running"):
        client.send("oven.heat", "o", timeout=1.9)
    with connect(bus.changes, timeout=0.5) as client, pytest.raises(busbar.Timeout, match="commands socket"):
        client.call("ping")


@on_both_clients
def test_a_command_that_timed_out_is_not_run_by_a_worker_that_comes_later(new_bus, connect):
    bus = new_bus("[workers.valve]").up()
    valve = busbar.Worker("valve")
    valve.command(name="turn")(lambda task: setattr(task, "state", (task.state or 0) + 1))
    with connect(bus.commands) as client:
        client.call("ping")
        with pytest.raises(busbar.Timeout, match=r"did not begin, and never will.*is one running"):
            client.send("valve.turn", "v", timeout=0.5)
        with serving(valve, bus.commands):
            assert client.send("valve.turn", "v").state == 1


@on_both_clients
def test_a_command_is_not_kept_for_a_connection_that_is_made_after_its_time_out(bus, connect):
    with connect(bus.commands) as client:
        bus.process.send_signal(signal.SIGSTOP)
        with pytest.raises(busbar.Timeout, match="did not begin"):
            client.send("counter.add", "c", ONE, timeout=0.3)
        bus.process.send_signal(signal.SIGCONT)
        assert client.send("counter.add", "c", ONE).state == {"value": 1}


@on_both_clients
def test_closing_ends_what_is_waiting(new_bus, connect):
    bus = new_bus("[workers.oven]").up()
    with connect(bus.commands) as client:
        waiting = in_background(client.send, "oven.heat", "o", id="a")
        wait_until(lambda: client.call("status", id="a")["status"] == "running")
        client.close()
        for attempt in (lambda: waiting.result(10), lambda: client.call("ping")):
            with pytest.raises(RuntimeError, match="closed"):
                attempt()


@on_both_clients
def test_curve_admits_a_listed_key_and_time_outs_tell_the_mistakes_apart(new_bus, connect):
    bus = new_bus()
    server, panel, stranger = (bus.run("keygen", name).stdout.strip().strip('"') for name in ("s", "panel", "stranger"))
    settings = '[security]\nsecret_key_file = "s"\n[clients.panel]\nkey = "{}"\nsend = ["counter.add"]\n'
    bus.write_config(settings.format(panel))
    bus.spawn()

    with connect(bus.commands, server_key=server, secret_key_file=bus.folder / "panel") as client:
        assert client.send("counter.add", "c", ONE).state is None
        with pytest.raises(busbar.Forbidden):
            client.get("counter", "c")
    with connect(bus.commands, timeout=0.7) as client, pytest.raises(busbar.Timeout, match="need CURVE"):
        client.call("ping")
    mistaken = connect(bus.commands, timeout=0.7, server_key=panel, secret_key_file=bus.folder / "panel")
    with mistaken as client, pytest.raises(busbar.Timeout, match="Is the server key right"):
        client.call("ping")

    with connect(bus.commands, server_key=server, secret_key_file=bus.folder / "stranger") as client:
        with pytest.raises(busbar.Timeout) as caught:
            client.send("counter.add", "c", ONE, timeout=0.7)
        assert f"refused the public key {stranger}" in caught.value.message
        bus.write_config(settings.format(stranger))
        bus.process.send_signal(signal.SIGHUP)
        assert client.send("counter.add", "c", ONE).seq == 2


def test_the_endpoint_comes_from_the_environment_and_may_be_ipc(new_bus, monkeypatch, tmp_path_factory):
    bus = new_bus(commands=f"ipc://{tmp_path_factory.mktemp('s')}/commands").up()
    monkeypatch.setenv("BUSBAR_CONNECT", bus.commands)
    with busbar.Client() as client:
        assert client.send("counter.add", "c", ONE).seq == 1


def test_threads_and_a_forked_child_can_share_a_blocking_client(bus):
    with busbar.Client(bus.commands) as client:
        with ThreadPoolExecutor(8) as threads:
            values = threads.map(lambda _: client.send("counter.add", "c", ONE).state["value"], range(200))
            assert sorted(values) == list(range(1, 201))
        if (child := os.fork()) == 0:
            try:
                client.send("counter.add", "c", ONE)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert client.send("counter.add", "c", ONE).state == {"value": 202}


def test_concurrent_asyncio_calls_keep_their_order_and_one_cancelled_before_it_could_be_sent_is_not(new_bus):
    bus = new_bus()

    async def scenario():
        async with busbar.AsyncClient(bus.commands) as client:
            sends = [asyncio.create_task(client.send("counter.add", "c", ONE)) for _ in range(50)]
            await asyncio.sleep(0)
            cancelled = sends.pop(20)
            cancelled.cancel()
            await asyncio.wait([cancelled])
            await asyncio.to_thread(bus.up)
            return [reply.state["value"] for reply in await asyncio.gather(*sends)]

    assert asyncio.run(scenario()) == list(range(1, 50))


def test_an_asyncio_client_outlives_its_event_loop(bus):
    client = busbar.AsyncClient(bus.commands)
    assert [asyncio.run(client.send("counter.add", "c", ONE)).seq for _ in range(2)] == [1, 2]
    client.close()


def test_an_asyncio_client_lets_go_of_the_event_loops_that_it_has_outlived(bus):
    async def ping():
        await client.call("ping")
        return weakref.ref(asyncio.get_running_loop())

    client = busbar.AsyncClient(bus.commands)
    first, _ = asyncio.run(ping()), asyncio.run(ping())
    gc.collect()
    assert first() is None
    client.close()
