"""Python workers' releases, leases and tasks that run side by side."""

import asyncio
import logging
import threading
import time
from collections import Counter

import pytest
from harness import wait_until
from python_kit import busbar, in_background, script, serving

SHORT_LEASE = '[workers.oven]\nlease = "1s"'


def stats(client):
    return client.call("stats")["workers"]["oven"]


def oven_that_answers(answer, **options):
    oven = busbar.Worker("oven", **options)
    oven.command(name="heat")(lambda task: answer)
    return oven


class Gate:
    """A worker whose `wait` runs until the test opens the gate."""

    def __init__(self, is_async=False, **options):
        self.runs, self.opened = Counter(), threading.Event()
        self.worker = oven_that_answers("hot", **options)
        self.worker.command(name="wait")(self._poll if is_async else self._wait)
        self.worker.command(name="spread")(lambda task, count: [task.send("wait", f"w{n}") for n in range(count)])

    def _wait(self, task):
        self.runs[task.key] += 1
        self.opened.wait(20)
        task.state = task.attempt

    async def _poll(self, task):
        self.runs[task.key] += 1
        while not self.opened.is_set():
            await asyncio.sleep(0.01)
        task.state = task.attempt


def test_an_old_release_stands_by_quietly_and_takes_over_when_the_new_one_leaves(new_bus, caplog):
    caplog.set_level(logging.INFO, "busbar")
    bus = new_bus(SHORT_LEASE).up()
    old, new = oven_that_answers("old", name="first"), oven_that_answers("new", upgrades=[str])
    with serving(old, bus.commands), busbar.Client(bus.commands) as client:
        assert client.send("oven.heat", "o").result == "old"
        with serving(new, bus.commands):
            wait_until(lambda: "Standing by" in caplog.text)
            assert {client.send("oven.heat", "o").result for _ in range(20)} == {"new"}
            releases = {member["release"]: member["worker"] for member in stats(client)["members"]}
            assert releases[0] == "first" and "/" in releases[1]
        assert client.send("oven.heat", "o").result == "old"
    assert caplog.text.count("Standing by") == 1
    assert {record.levelname for record in caplog.records} == {"INFO"}


@pytest.mark.parametrize("options", [{}, {"concurrency": 2, "is_async": True}], ids=["in turn", "side by side"])
def test_a_batch_that_turns_slow_is_passed_and_what_runs_is_extended_through_a_stop(new_bus, options):
    bus = new_bus(SHORT_LEASE).up()
    gate, slots = Gate(**options), options.get("concurrency", 1)
    with busbar.Client(bus.commands) as client:
        running = in_background(gate.worker.run, client)
        try:
            client.send_many([busbar.Command("oven.heat", str(number)) for number in range(500)])
            client.send("oven.spread", "all", {"count": 8})
            wait_until(lambda: (stats(client)["waiting"], stats(client)["out"]) == (8 - slots, slots))
            gate.worker.stop()
            time.sleep(1.5)
            tasks = client.call("work", plugin="oven", limit=100)["tasks"]
        finally:
            gate.worker.stop()
            gate.opened.set()
            running.result(20)
        assert [task["attempt"] for task in tasks] == [1] * (8 - slots)
        assert {entity.key: entity.state for entity in client.entities("oven")} == gate.runs
        assert list(gate.runs.values()) == [1] * slots


@pytest.mark.parametrize("is_async", [False, True], ids=["threads", "coroutines"])
def test_slow_tasks_delay_no_other_until_they_fill_every_slot(new_bus, is_async):
    bus = new_bus("[workers.oven]").up()
    gate = Gate(is_async, concurrency=4)
    with serving(gate.worker, bus.commands), busbar.Client(bus.commands) as client:
        try:
            client.send("oven.spread", "all", {"count": 3})
            wait_until(lambda: len(gate.runs) == 3)
            replies = client.send_many([busbar.Command("oven.heat", str(number)) for number in range(200)])
            assert {reply.result for reply in replies} == {"hot"}
            client.send("oven.spread", "more", {"count": 9})
            wait_until(lambda: stats(client)["out"] == len(gate.runs) == 4)
        finally:
            gate.opened.set()
        wait_until(lambda: not list(client.pending()))
    assert gate.runs.total() == 12


def test_an_entitys_task_does_not_run_beside_its_earlier_one_after_a_restart_of_the_daemon(new_bus):
    bus = new_bus("[workers.oven]").up()
    gate = Gate(concurrency=4)
    with serving(gate.worker, bus.commands), busbar.Client(bus.commands) as client:
        try:
            client.send("oven.spread", "all", {"count": 1})
            wait_until(lambda: gate.runs)
            bus.crash()
            bus.up()
            assert [client.send("oven.heat", "o").result for _ in range(3)] == ["hot"] * 3
            assert gate.runs == {"w0": 1}
        finally:
            gate.opened.set()
        wait_until(lambda: client.get("oven", "w0").state)


def test_coroutines_can_run_on_the_programs_loop_and_fail_alone(new_bus):
    bus = new_bus("[workers.oven]").up()
    oven = busbar.Worker("oven", concurrency=2)

    @oven.command
    async def where(task, ending: str = ""):
        if ending:
            raise {"exit": SystemExit, "cancel": asyncio.CancelledError, "refuse": busbar.Refused}[ending]("no")
        return id(asyncio.get_running_loop())

    async def scenario():
        loop = asyncio.get_running_loop()
        with busbar.Client(bus.commands) as own:
            with pytest.raises(RuntimeError, match="to_thread"):
                oven.run(own, loop=loop)
            running = asyncio.create_task(asyncio.to_thread(oven.run, own, loop=loop))
            try:
                async with busbar.AsyncClient(bus.commands) as client:
                    endings = ["exit", "cancel", "refuse", ""]
                    commands = [busbar.Command("oven.where", "o", {"ending": ending}) for ending in endings]
                    *failed, last = await client.send_many(commands, check=False)
            finally:
                oven.stop()
                await running
        assert [reply.error.code for reply in failed] == ["internal", "internal", "refused"]
        assert last.result == id(loop)

    asyncio.run(scenario())


FORKING_THREAD = """
import os, sys, time, busbar

oven = busbar.Worker("oven", concurrency=2)

@oven.command
def fork(task):
    if not (child := os.fork()):
        sys.exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

@oven.command
def hang(task):
    print("hanging", flush=True)
    time.sleep(600)

oven.main()
"""


def test_a_threads_child_is_no_worker_and_a_second_signal_ends_a_thread_that_hangs(new_bus):
    bus = new_bus("[workers.oven]").up()
    with script(bus, FORKING_THREAD) as worker, busbar.Client(bus.commands) as client:
        assert client.send("oven.fork", "o").result == 7
        client.call("schedule", name="hang", command="oven.hang", key="o", after_ms=0)
        assert worker.stdout.readline() == "hanging\n"
        wait_until(lambda: worker.send_signal(2) or time.sleep(0.2) or worker.poll() is not None)
