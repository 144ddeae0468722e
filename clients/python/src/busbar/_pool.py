"""The blocking client's connections, and how a thread waits on one."""

import math
import os
import select
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ._calls import Call
from ._connection import Connection
from ._target import Target

# A waiting thread checks this often whether another has closed the client or told it to stop.
_CHECK_SECONDS = 0.1
# Further connections are closed after use, so that a burst of threads does not keep its descriptors for good.
_IDLE_LIMIT = 64


class BlockingConnection(Connection):
    """A connection that the calling thread waits on."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, self)
        self.owner = os.getpid()
        self._descriptor: int | None = None

    def watch(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def unwatch(self, descriptor: int) -> None:
        self._descriptor = None

    def wait(self, calls: Sequence[Call], is_done: Callable[[], bool]) -> None:
        """Serves the submitted calls until `is_done()`, and abandons those that are not over by then."""
        pause = self.process()
        while not is_done():
            self._sleep(min(pause, _CHECK_SECONDS))
            pause = self.process()
        if not all(call.is_over for call in calls):
            for call in calls:
                call.when_over = None
            # Closing the connection keeps the daemon from handing tasks to a long poll that nobody waits for.
            self.close()

    def _sleep(self, seconds: float) -> None:
        # gevent replaces these functions with ones that let other greenlets run. It cannot do that for `zmq.Poller`.
        if self._descriptor is None:
            time.sleep(seconds)
        elif hasattr(select, "poll"):
            poller = select.poll()
            poller.register(self._descriptor, select.POLLIN)
            poller.poll(math.ceil(seconds * 1000))
        else:
            select.select([self._descriptor], [], [], seconds)


class Pool:
    """Lends each waiting thread a connection of its own, because threads cannot share a ZeroMQ socket.

    It relies on a deque's atomic operations. A lock could be held when a fork or a signal handler comes.
    """

    def __init__(self, target: Target) -> None:
        self.is_closed = False
        self._target = target
        self._idle: deque[BlockingConnection] = deque()

    @contextmanager
    def lend(self) -> Iterator[BlockingConnection]:
        if self.is_closed:
            raise RuntimeError("The client is closed.")
        connection = self._take_idle() or BlockingConnection(self._target)
        try:
            yield connection
        except BaseException:
            # A KeyboardInterrupt can come between the frames of a message.
            connection.close()
            raise
        if len(self._idle) < _IDLE_LIMIT:
            self._idle.append(connection)
        else:
            connection.close()
        if self.is_closed:
            self.close()

    def close(self) -> None:
        self.is_closed = True
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> BlockingConnection | None:
        with suppress(IndexError):
            while (connection := self._idle.pop()).owner != os.getpid():
                connection.close()
            return connection
        return None
