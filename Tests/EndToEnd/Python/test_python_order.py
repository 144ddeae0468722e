"""Many commands to one entity, with both Python clients."""

import asyncio
import random

import pytest
from harness import ONE, wait_until
from python_kit import busbar, in_background, on_both_clients, serving


def adds(count):
    return [busbar.Command("counter.add", "c", ONE) for _ in range(count)]


@on_both_clients
def test_an_entitys_commands_wait_at_the_daemon_and_not_in_the_client(new_bus, connect):
    bus = new_bus("[workers.log]").up()
    log = busbar.Worker("log")

    @log.command
    def note(task, number: int):
        task.state = number

    with connect(bus.commands) as client:
        sending = in_background(client.send_many, [busbar.Command("log.note", "k", {"number": n}) for n in range(50)])
        wait_until(lambda: client.inspect("log", "k").waiting == 50)
        with serving(log, bus.commands):
            replies = sending.result(60)
    assert [(reply.seq, reply.state) for reply in replies] == [(number + 1, number) for number in range(50)]


@on_both_clients
def test_an_error_in_the_middle_fails_only_its_own_command(bus, connect):
    faulty = {
        "conflict": busbar.Command("counter.add", "c", ONE, expect=10**6),
        "bad_data": busbar.Command("counter.add", "c", {"amount": "x"}),
        "unknown_command": busbar.Command("counter.ad", "c"),
        "bad_request": busbar.Command("counter.add", "c", ONE, id="~"),
        "refused": busbar.Command("counter.add", "c", {"amount": 2**63 - 1}),
    }
    with connect(bus.commands) as client:
        commands = [command for each in faulty.values() for command in (*adds(40), each)] + adds(40)
        replies = client.send_many(commands, check=False)
    assert [reply.error.code for reply in replies if reply.error] == list(faulty)
    assert [reply.state["value"] for reply in replies if not reply.error] == list(range(1, 241))


@on_both_clients
@pytest.mark.parametrize("seed", range(2))
def test_order_holds_through_failing_use_cases_repeated_ids_and_crashes(new_bus, connect, seed):
    bus, chance = new_bus("[workers.log]").up(), random.Random(seed)
    failing = set(chance.sample(range(200), 15))
    log = busbar.Worker("log")

    @log.command
    def note(task, number: int):
        if number in failing:
            failing.remove(number)
            raise OSError("Jammed.")
        task.state = [*(task.state or []), number]

    first = busbar.Command("log.note", "k", {"number": -1})
    commands = []
    for number in range(200):
        commands.append(busbar.Command("log.note", "k", {"number": number}, id=f"reading-{number}"))
        if number in failing:
            commands += chance.choices([first, *commands[-3:]], k=chance.randrange(3))
    with serving(log, bus.commands), connect(bus.commands, timeout=60) as client:
        client.send_many([first])
        sending = in_background(client.send_many, commands)
        for length in sorted(chance.sample(range(150), 2)):
            wait_until(lambda length=length: len(client.get("log", "k").state) > length, 60)
            bus.crash()
            bus.up()
        sending.result(90)
        assert client.get("log", "k").state == list(range(-1, 200))


@pytest.mark.parametrize("repeats", [["old"], ["older", "old"], ["a"], ["b"]], ids="-".join)
def test_a_repeated_id_does_not_let_later_commands_overtake_a_retry(new_bus, repeats):
    bus = new_bus("[workers.log]").up()
    log, failing = busbar.Worker("log"), {"b"}

    @log.command
    def note(task):
        if task.id in failing:
            failing.remove(task.id)
            raise OSError("Jammed.")
        task.state = [*(task.state or []), task.id]

    with serving(log, bus.commands), busbar.Client(bus.commands) as client:
        for ids in (["older", "old"], ["a", "b", *repeats, "c"]):
            client.send_many(busbar.Command("log.note", "k", id=id) for id in ids)
        assert client.get("log", "k").state == ["older", "old", "a", "b", "c"]


def test_cancelled_calls_leave_the_others_in_order(bus):
    async def main():
        async with busbar.AsyncClient(bus.commands) as client:
            tasks = [asyncio.create_task(client.send("kv.set", "k", {"value": number})) for number in range(300)]
            await tasks[0]
            for task in tasks[1::3]:
                task.cancel()
            await asyncio.wait(tasks)
            return [change.state["value"] async for change in client.follow(until_head=True)]

    values = asyncio.run(main())
    assert values == sorted(set(values))
    assert set(values) >= {number for number in range(300) if number % 3 != 1}
