"""Clients, mirrors and workers in programs that fork."""

import textwrap

import pytest
from python_kit import busbar, output_of, script


def worker_with(bus, use_cases):
    return script(bus, f"import busbar\noven = busbar.Worker('oven')\n{textwrap.dedent(use_cases)}\noven.main([])")


def test_a_child_of_a_use_case_can_be_terminated_from_its_first_moment(new_bus):
    bus = new_bus("[workers.oven]").up()
    use_cases = """
        import multiprocessing, time

        @oven.command
        def heat(task):
            statuses = set()
            for _ in range(30):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
                child.start()
                child.terminate()
                child.join()
                statuses.add(child.exitcode)
            return list(statuses)
    """
    with worker_with(bus, use_cases) as worker, busbar.Client(bus.commands) as client:
        assert client.send("oven.heat", "o").result == [-15]
        worker.terminate()
        assert worker.wait(20) == 0


def test_a_use_case_can_spread_work_over_a_pool_whose_processes_use_its_client(new_bus):
    bus = new_bus("[workers.oven]").up()
    use_cases = """
        import multiprocessing
        bus = busbar.Client()

        def count(key):
            return bus.send("counter.add", key, {"amount": 1}).state["value"]

        @oven.command
        def heat(task):
            count("a")
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(count, "ab")
    """
    with worker_with(bus, use_cases), busbar.Client(bus.commands) as client:
        assert [client.send("oven.heat", "o").result for _ in range(2)] == [[2, 1], [4, 2]]


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("return 'child'", 0), ("1 / 0", 1)])
def test_a_child_that_leaves_the_use_case_ends_and_reports_nothing(new_bus, ending, status):
    bus = new_bus("[workers.oven]").up()
    use_cases = f"""
        import os, sys

        @oven.command
        def heat(task):
            if not (child := os.fork()):
                {ending}
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """
    with worker_with(bus, use_cases), busbar.Client(bus.commands) as client:
        assert [client.send("oven.heat", "o").result for _ in range(2)] == [status, status]


def test_a_child_that_closes_an_asyncio_client_leaves_its_parents_whole(bus):
    source = """
        import asyncio, busbar, os
        bus, loop = busbar.AsyncClient(), asyncio.new_event_loop()
        loop.run_until_complete(bus.call("ping"))
        if not (child := os.fork()):
            bus.close()
            os._exit(0)
        os.waitpid(child, 0)
        for _ in range(100):
            loop.run_until_complete(bus.call("ping"))
        print("done")
        loop.close()
    """
    assert output_of(bus, source) == "done"


def test_a_child_of_a_running_event_loop_can_use_the_asyncio_client(bus):
    source = """
        import asyncio, busbar, multiprocessing
        bus = busbar.AsyncClient()

        def add():
            return bus.send("counter.add", "c", {"amount": 1})

        async def main():
            await add()
            child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(add()))
            child.start()
            child.join()
            print((await add()).state["value"])

        asyncio.run(main())
    """
    assert output_of(bus, source) == "3"


READ_IN_A_CHILD = """
import asyncio, busbar, os

def read_in_a_child(mirror):
    reads = [len, list, dict, lambda m: m["k"], lambda m: m.get("k"), lambda m: "k" in m, lambda m: m.seq]
    if not (child := os.fork()):
        for read in reads:
            try:
                print(read(mirror), flush=True)
            except RuntimeError as error:
                assert "forked child" in str(error)
        os._exit(0)
    os.waitpid(child, 0)
    print(mirror["k"]["value"])

async def main():
    async with busbar.AsyncClient() as bus, bus.mirror("kv") as mirror:
        read_in_a_child(mirror)

with busbar.Client() as bus:
    bus.send("kv.set", "k", {"value": "parent"})
    with bus.mirror("kv") as mirror:
        read_in_a_child(mirror)
asyncio.run(main())
"""


def test_every_read_of_a_mirror_raises_in_a_child(bus):
    assert output_of(bus, READ_IN_A_CHILD).split() == ["parent", "parent"]


def test_a_child_can_leave_its_parents_mirror_and_make_its_own(bus):
    source = """
        import busbar, os
        with busbar.Client() as bus:
            with bus.mirror("kv"):
                if child := os.fork():
                    os.waitpid(child, 0)
            if not child:
                with bus.mirror("kv") as mirror:
                    bus.send("kv.set", "k", {"value": 1})
                    print(mirror.wait_until(lambda: "k" in mirror, 20))
    """
    assert output_of(bus, source) == "True"
