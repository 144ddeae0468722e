"""The asyncio client's connection."""

import asyncio
import math
import os
from collections.abc import Iterable

from ._calls import Call
from ._connection import Connection
from ._target import Target


class LoopConnection:
    """A connection that the running event loop serves."""

    def __init__(self, target: Target) -> None:
        self.loop = asyncio.get_running_loop()
        self._owner = os.getpid()
        self._connection = Connection(target, self)
        self._scheduled: asyncio.Handle | None = None
        self._is_scheduled_now = False

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that made the connection."""
        return self._owner != os.getpid()

    def submit(self, call: Call) -> None:
        self._connection.submit(call)
        self._process_soon()

    def abandon(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if not call.is_over:
                self._connection.abandon(call)
                self._process_soon()

    def close(self) -> None:
        self._schedule(None)
        self._connection.close()

    def watch(self, descriptor: int) -> None:
        self.loop.add_reader(descriptor, self._process)

    def unwatch(self, descriptor: int) -> None:
        self.loop.remove_reader(descriptor)

    def _process_soon(self) -> None:
        """All the calls that tasks submit in one iteration of the loop are sent together."""
        if not self._is_scheduled_now:
            self._schedule(self.loop.call_soon(self._process))
            self._is_scheduled_now = True

    def _process(self) -> None:
        if self.is_inherited:
            self.close()
            return
        pause = self._connection.process()
        self._schedule(None if pause == math.inf else self.loop.call_later(pause, self._process))

    def _schedule(self, handle: asyncio.Handle | None) -> None:
        if self._scheduled:
            self._scheduled.cancel()
        self._scheduled = handle
        self._is_scheduled_now = False
