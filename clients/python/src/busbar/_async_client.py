"""The asyncio client. Its methods are those of `Client`, where they are described."""

import asyncio
import math
import os
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from ._calls import Call, Pipeline, bus_call, check_timeout, command_call
from ._errors import Gone
from ._link import Link, Socket
from ._messages import Change, Command, Entity, Reply, new_id, reply_of
from ._readers import PAGE, Follower, Listing, Replica
from ._target import Target, find_target


class _Driver:
    """Has an event loop give a link its turns."""

    def __init__(self, target: Target) -> None:
        self.loop = asyncio.get_running_loop()
        self._link = Link(target, self._watch, self._unwatch)
        self._next_turn: asyncio.Handle | None = None
        self._is_turn_due = False

    def submit(self, call: Call) -> None:
        self._link.submit(call)
        self._turn_soon()

    def abandon(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if not call.is_over:
                self._link.session.abandon(call, time.monotonic())
                self._turn_soon()

    def close(self) -> None:
        if self._next_turn:
            self._next_turn.cancel()
        self._link.session.close()

    def _watch(self, socket: Socket) -> None:
        self.loop.add_reader(socket.fileno(), self._turn)

    def _unwatch(self, socket: Socket) -> None:
        self.loop.remove_reader(socket.fileno())

    def _turn_soon(self) -> None:
        """One turn serves all that the tasks submit in this round of the loop."""
        if not self._is_turn_due:
            if self._next_turn:
                self._next_turn.cancel()
            self._next_turn, self._is_turn_due = self.loop.call_soon(self._turn), True

    def _turn(self) -> None:
        pause = self._link.turn()
        if self._next_turn:
            self._next_turn.cancel()
        self._is_turn_due = False
        self._next_turn = None if pause == math.inf else self.loop.call_later(pause, self._turn)


class AsyncClient:
    """`Client` for asyncio. Concurrent calls are pipelined on one connection, each entity's in the order made.

    Cancelling a call stops its retries. If the command has been sent, it may still be applied.
    """

    def __init__(
        self,
        endpoints: str | Sequence[str] | None = None,
        *,
        timeout: float = 30.0,
        server_key: str | None = None,
        secret_key_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._timeout = check_timeout(timeout)
        self._target = find_target(endpoints, server_key, secret_key_file)
        self._driver: _Driver | None = None
        self._is_closed = False

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Whatever is still waiting raises `RuntimeError`."""
        self._is_closed = True
        if self._driver:
            self._close_driver()

    async def send(
        self,
        command: str,
        key: str,
        data: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        expect: int | None = None,
        expires: datetime | None = None,
        wait: Literal["commit", "flow"] = "commit",
        meta: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Reply:
        """Sends a command and returns its outcome once that is on disk. See `Client.send`."""
        id = new_id() if id is None else id
        request = Command(command, key, data, id=id, expect=expect, expires=expires, wait=wait, meta=meta)
        call = command_call(request, self._timeout if timeout is None else check_timeout(timeout))
        return reply_of((await self._complete(call)).success())

    async def send_many(self, commands: Iterable[Command], *, window: int = 1000, check: bool = True) -> list[Reply]:
        """Sends commands with up to `window` under way, and returns the replies in order. See `Client.send_many`."""
        pipeline, driver, over = Pipeline(commands, window, self._timeout), self._current_driver(), asyncio.Event()
        try:
            pipeline.start(driver.submit, over.set)
            await over.wait()
        finally:
            driver.abandon(pipeline.calls)
        return pipeline.replies(check)

    async def call(self, verb: str, /, **arguments: Any) -> Any:
        """The result of the bus command `bus.VERB`, as in `call("trace", id=reply.id)`."""
        return (await self._complete(bus_call(verb, arguments, self._timeout))).result()

    async def get(self, plugin: str, key: str) -> Entity:
        """Reads one entity."""
        found = await self.call("get", plugin=plugin, key=key)
        return Entity(key, found["version"], found["state"])

    async def entities(self, plugin: str, prefix: str = "") -> AsyncIterator[Entity]:
        """Yields the entities whose keys begin with `prefix`, in byte order, a page at a time."""
        listing = Listing(plugin, prefix)
        while not listing.is_over:
            for entity in listing.take((await self._complete(listing.next_call(self._timeout))).result()):
                yield entity

    async def follow(
        self,
        topic: str = "",
        *,
        after: int | None = None,
        store: str | None = None,
        consumer: str | None = None,
        batch: int = PAGE,
        on_gone: Callable[[Gone], object] | None = None,
    ) -> AsyncIterator[Change]:
        """Yields every change whose topic begins with `topic`, in order and without end. See `Client.follow`."""
        follower = Follower(topic, after, store, consumer, batch, on_gone)
        while True:
            for change in follower.accept(await self._complete(follower.next_call(self._timeout))):
                yield change

    def mirror(
        self, plugin: str, prefix: str = "", *, on_change: Callable[[str, Any], object] | None = None
    ) -> "AsyncMirror":
        """A live dictionary of entities' states, for use in `async with`. See `Client.mirror`."""
        return AsyncMirror(self, plugin, prefix, on_change)

    def _current_driver(self) -> _Driver:
        if self._is_closed:
            raise RuntimeError("The client is closed.")
        if self._driver and self._driver.loop is not asyncio.get_running_loop():
            if not self._driver.loop.is_closed():
                raise RuntimeError("The client is in use by another event loop.")
            self._close_driver()
            self._driver = None
        if self._driver is None:
            self._driver = _Driver(self._target)
            # The monitor must be stopped before its sockets are collected.
            self._close_driver: Callable[[], object] = weakref.finalize(self, self._driver.close)
        return self._driver

    async def _complete(self, call: Call) -> Call:
        driver, over = self._current_driver(), asyncio.Event()
        call.when_over = lambda _: over.set()
        driver.submit(call)
        try:
            await over.wait()
        finally:
            driver.abandon([call])
        return call


class AsyncMirror(Replica):
    """`Mirror`, kept current by a task. `AsyncClient.mirror` makes one."""

    def __init__(
        self, client: AsyncClient, plugin: str, prefix: str, on_change: Callable[[str, Any], object] | None
    ) -> None:
        super().__init__(plugin, prefix, on_change)
        self._client = client
        self._news = asyncio.Event()

    async def __aenter__(self) -> "AsyncMirror":
        self._check_unused()
        while not self._is_ready:
            await self._step()
        self._task = asyncio.create_task(self._keep_up())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        self._has_ended = True
        self._tell()
        await asyncio.wait([self._task])

    async def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits until `condition()` is true, testing it after each update. Returns `False` if time runs out first."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._meets(condition):
            try:
                await asyncio.wait_for(self._news.wait(), deadline and deadline - time.monotonic())
            except asyncio.TimeoutError:
                return False
        return True

    async def _step(self) -> None:
        self._accept(await self._client._complete(self._next_call(self._client._timeout)))
        self._tell()

    def _tell(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def _keep_up(self) -> None:
        try:
            while True:
                await self._step()
        except Exception as error:
            self._fail(error)
            self._tell()
