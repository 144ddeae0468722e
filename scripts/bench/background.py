"""Clients that are there while a load is measured, without being part of it."""

import http.client
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import zmq
from processes import PATIENCE_SECONDS, BenchError
from systems import Busbar

LARGE_VALUE_BYTES = 256 << 10


@contextmanager
def long_polls(daemon: Busbar, count: int, each: int = 1) -> Iterator[None]:
    """Connections with `each` polls that wait for a change on a topic of their own, which has none."""
    with ExitStack() as stack:
        dealers = [stack.enter_context(daemon.connect()) for _ in range(count)]
        for index, dealer in enumerate(dealers):
            for poll in range(index * each, (index + 1) * each):
                dealer.send_json({"command": "bus.changes", "data": {"topic": f"kv/quiet-{poll}/", "wait_ms": 60_000}})
            # Once the ping is answered, the daemon has read the polls before it.
            dealer.send_json({"command": "bus.ping"})
            if not dealer.poll(PATIENCE_SECONDS * 1000):
                raise BenchError("A long poll's connection got no answer to its ping.")
            dealer.recv()
        yield
        if any(dealer.poll(0) for dealer in dealers):
            raise BenchError("A long poll ended before the measurement did.")


@contextmanager
def streams(daemon: Busbar, count: int) -> Iterator[None]:
    """Streams of server-sent events, each on a topic of its own, which has no changes."""
    with ExitStack() as stack:
        address = ("127.0.0.1", daemon.http_port)
        links = [stack.enter_context(socket.create_connection(address, PATIENCE_SECONDS)) for _ in range(count)]
        for index, link in enumerate(links):
            link.sendall(f"GET /v1/changes?topic=kv/quiet-{index}/ HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
            if not (answer := link.recv(4096)).startswith(b"HTTP/1.1 200"):
                raise BenchError(f"A stream was refused: {answer!r}")
        yield
        # Each must still be alive, which a change shows.
        for index, link in enumerate(links):
            daemon.ask("kv.set", f"quiet-{index}", value=1)
            while b"data:" not in (answer := link.recv(1 << 16)):
                if not answer:
                    raise BenchError("A stream ended before the measurement did.")


@contextmanager
def followers(daemon: Busbar, count: int) -> Iterator[None]:
    """Connections that each search the journal for a topic that it lacks, and start over at the end."""
    with ExitStack() as stack:
        topics = {stack.enter_context(daemon.connect()): f"kv/rare-{index}/" for index in range(count)}
        poller = zmq.Poller()

        def ask(dealer: "zmq.Socket[bytes]", after: int) -> None:
            dealer.send_json({"command": "bus.changes", "data": {"topic": topics[dealer], "after": after}})

        def go_on() -> None:
            for dealer, _ in poller.poll(100):
                reply = json.loads(dealer.recv())
                if not reply["ok"]:
                    raise BenchError(f"A follower's bus.changes failed: {reply['error']}")
                page = reply["result"]
                ask(dealer, page["next"] if page["next"] < length else 0)

        length = daemon.stored()
        for dealer in topics:
            poller.register(dealer, zmq.POLLIN)
            ask(dealer, 0)
        with repeating(go_on, every_seconds=0):
            yield


@contextmanager
def deaf_clients(daemon: Busbar, count: int) -> Iterator[None]:
    """Connections that each ask for a large value ten times a second, and never read."""
    daemon.ask("kv.set", "large", value="x" * LARGE_VALUE_BYTES)
    with ExitStack() as stack:
        # With the usual buffers, libzmq and the kernel would do the reading for them.
        dealers = [stack.enter_context(daemon.connect(rcvhwm=1, rcvbuf=4096)) for _ in range(count)]

        def ask() -> None:
            for dealer in dealers:
                with suppress(zmq.Again):
                    dealer.send(b'{"command":"bus.get","data":{"plugin":"kv","key":"large"}}', zmq.DONTWAIT)

        with repeating(ask, every_seconds=0.1):
            yield


def scrape(daemon: Busbar) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", daemon.http_port, timeout=PATIENCE_SECONDS)
    try:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        if b"busbar_head_seq" not in response.read():
            raise BenchError(f"/metrics answered {response.status}, without the metrics.")
    finally:
        connection.close()


@contextmanager
def repeating(action: Callable[[], None], every_seconds: float) -> Iterator[None]:
    """Runs the action on another thread."""
    is_over = threading.Event()

    def repeat() -> None:
        due = time.monotonic()
        while not is_over.wait(due - time.monotonic()):
            action()
            due += every_seconds

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        outcome.result()
