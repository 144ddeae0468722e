"""The package beside what else a Python program has: exit handlers, threads, gevent and its own use of pyzmq."""

import asyncio
import sys

import pytest
from harness import ONE
from python_kit import busbar, output_of, serving


@pytest.mark.parametrize("is_used_before", [False, True])
@pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
def test_an_exit_handler_can_send(bus, kind, is_used_before):
    source = f"""
        import asyncio, atexit

        @atexit.register
        def add():
            reply = bus.send("counter.add", "c", {{"amount": 1}})
            print((asyncio.run(reply) if asyncio.iscoroutine(reply) else reply).seq)

        import busbar
        bus = busbar.{kind}("{bus.commands.replace("127.0.0.1", "localhost")}")
        if {is_used_before}:
            add()
    """
    assert output_of(bus, source).split() == (["1", "2"] if is_used_before else ["1"])


def test_400_threads_wait_at_once_within_the_usual_limit_of_descriptors(bus):
    source = """
        import busbar, os, resource, threading, time
        from concurrent.futures import ThreadPoolExecutor
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        bus, start = busbar.Client(), threading.Barrier(401)

        def wait():
            start.wait()
            return len(bus.call("changes", after=0, wait_ms=30_000)["changes"])

        def wait_for_descriptors(condition):
            while not condition(len(os.listdir("/proc/self/fd"))):
                time.sleep(0.05)

        with ThreadPoolExecutor(400) as pool:
            waits = [pool.submit(wait) for _ in range(400)]
            start.wait()
            wait_for_descriptors(lambda count: count > 800)
            bus.send("counter.add", "c", {"amount": 1})
        wait_for_descriptors(lambda count: count < 200)
        print(sum(each.result() for each in waits))
    """
    assert output_of(bus, source) == "400"


def test_a_time_out_says_when_the_process_has_no_descriptor_left(bus):
    source = """
        import busbar, contextlib, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        first, second, spare = busbar.Client(), busbar.Client(), []
        first.call("ping")
        with contextlib.suppress(OSError):
            while True:
                spare.append(os.dup(0))
        try:
            second.send("counter.add", "c", {"amount": 1}, timeout=0.3)
        except busbar.Timeout as error:
            print("no file descriptor left" in error.message)
        for descriptor in spare:
            os.close(descriptor)
        print(second.send("counter.add", "c", {"amount": 1}).seq)
    """
    assert output_of(bus, source).split() == ["True", "1"]


def test_greenlets_run_while_others_wait_for_the_daemon(new_bus):
    bus = new_bus("[workers.oven]").up()
    source = f"""
        from gevent import monkey
        monkey.patch_all()
        import busbar, gevent

        oven = busbar.Worker("oven")

        @oven.command
        def heat(task):
            task.state = "hot"

        @oven.command
        def hang(task):
            working.kill(block=False)
            gevent.sleep(60)

        with busbar.Client("{bus.commands.replace("127.0.0.1", "localhost")}") as bus, bus.mirror("oven") as ovens:
            sends = [gevent.spawn(bus.send, "oven.heat", str(number)) for number in range(50)]
            working = gevent.spawn(oven.run, bus)
            gevent.joinall(sends, raise_error=True)
            print(ovens.wait_until(lambda: len(ovens) == 50, 20))
            hanging = gevent.spawn(bus.send, "oven.hang", "o")
            working.join()
            hanging.kill()
            print(bus.call("ping")["head"])
    """
    assert output_of(bus, source).split() == ["True", "50"]


@pytest.mark.parametrize("action", ["term()", "destroy()", "setsockopt(zmq.PLAIN_USERNAME, b'me')"])
def test_what_an_application_does_to_the_global_context_touches_no_client(bus, action):
    source = f"""
        import busbar, zmq
        early, late = busbar.Client(timeout=5), busbar.Client(timeout=5)
        early.call("ping")
        zmq.Context.instance().{action}
        print([bus.send("counter.add", "c", {{"amount": 1}}).seq for bus in (early, late)])
    """
    assert output_of(bus, source) == "[1, 2]"


async def cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(20)


@pytest.mark.parametrize("ending", [sys.exit, lambda: asyncio.run(cancel_itself())], ids=["exit", "cancellation"])
def test_an_exit_or_a_cancellation_in_a_use_case_fails_only_its_task(new_bus, ending):
    bus = new_bus("[workers.oven]").up()
    oven = busbar.Worker("oven")
    oven.command(name="end")(lambda task: ending())
    oven.command(name="heat")(lambda task: "hot")
    with serving(oven, bus.commands), busbar.Client(bus.commands) as client:
        with pytest.raises(busbar.Unavailable, match="internal"):
            client.send("oven.end", "o")
        assert client.send("oven.heat", "o").result == "hot"


def test_a_mirror_whose_callback_exits_does_not_pass_for_current(bus):
    with busbar.Client(bus.commands) as client, client.mirror("counter", on_change=lambda *_: sys.exit()) as mirror:
        client.send("counter.add", "c", ONE)
        with pytest.raises(RuntimeError, match="stopped by SystemExit"):
            mirror.wait_until(lambda: False, 20)


def test_an_asyncio_mirror_whose_task_is_cancelled_does_not_pass_for_current(bus):
    async def scenario():
        async with busbar.AsyncClient(bus.commands) as client, client.mirror("counter") as mirror:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await mirror.wait_until(lambda: False, 20)

    with pytest.raises(RuntimeError, match="stopped by CancelledError"):
        asyncio.run(scenario())


@pytest.mark.parametrize("iterations", range(4))
def test_a_wait_on_an_asyncio_mirror_can_be_cancelled_just_after_a_change(bus, iterations):
    async def scenario():
        changed = asyncio.Event()
        client = busbar.AsyncClient(bus.commands)
        async with client, client.mirror("counter", on_change=lambda *_: changed.set()) as mirror:
            waiting = asyncio.create_task(mirror.wait_until(lambda: False, 20))
            sending = asyncio.create_task(client.send("counter.add", "c", ONE))
            await changed.wait()
            for _ in range(iterations):
                await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting, sending])
            return waiting.cancelled()

    assert asyncio.run(scenario())
