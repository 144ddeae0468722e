"""The asyncio client. Its methods are those of `Client`, where they are described."""

import asyncio
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from . import _requests
from ._async_group import AsyncGroup
from ._async_mirror import AsyncMirror
from ._batches import Batch, replies_of
from ._calls import Call, Pipeline, batch_call, bus_call, check_timeout, command_call
from ._diagnostics import HistoryEntry, Inspection, Parked, Pending, Status, Timer, Trace
from ._errors import Gone
from ._loop_connection import LoopConnection
from ._member import Membership
from ._messages import Change, Command, Entity, Reply, Schedule, new_id, reply_of
from ._readers import Follower, Place
from ._requests import ERASURE_CHECK_SECONDS, PAGE, Listing, Request, Value
from ._target import find_target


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
        self._connection: LoopConnection | None = None
        self._is_closed = False

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Whatever is still waiting raises `RuntimeError`."""
        self._is_closed = True
        self._disconnect()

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
        pipeline = Pipeline(commands, window, self._timeout)
        connection = self._current_connection()
        over = asyncio.Event()
        try:
            pipeline.start(connection.submit, over.set)
            await over.wait()
        finally:
            connection.abandon(pipeline.calls)
        return pipeline.replies(check)

    async def batch(
        self,
        commands: Iterable[Command],
        *,
        id: str | None = None,
        expires: datetime | None = None,
        wait: Literal["commit", "flow"] = "commit",
        meta: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> list[Reply]:
        """Runs commands in order, commits all of them or none, and returns their replies. See `Client.batch`."""
        batch = Batch(commands, id, expires, wait, meta)
        call = batch_call(batch, self._timeout if timeout is None else check_timeout(timeout))
        return replies_of((await self._complete(call)).success())

    async def schedule(
        self,
        name: str,
        command: str,
        key: str,
        data: Mapping[str, Any] | None = None,
        *,
        at: datetime | None = None,
        after: float | timedelta | None = None,
        every: float | timedelta | None = None,
        cron: str | None = None,
        zone: str | None = None,
        id: str | None = None,
    ) -> Schedule:
        """Has the daemon send a command later. See `Client.schedule`."""
        return await self._ask(_requests.schedule(name, command, key, data, at, after, every, cron, zone, id))

    async def unschedule(self, name: str, *, client: str | None = None) -> None:
        """Removes a schedule. See `Client.unschedule`."""
        await self._ask(_requests.unschedule(name, client))

    async def call(self, verb: str, /, **arguments: Any) -> Any:
        """The result of the bus command `bus.VERB`, as in `call("stats")`."""
        return (await self._complete(bus_call(verb, arguments, self._timeout))).result()

    async def get(self, plugin: str, key: str, *, at: datetime | None = None, raw: bool = False) -> Entity:
        """Reads one entity. See `Client.get`."""
        return await self._ask(_requests.get(plugin, key, raw, at))

    async def put(
        self,
        plugin: str,
        key: str,
        state: Any,
        *,
        expect: int,
        view: Any = None,
        state_version: int | None = None,
        id: str | None = None,
    ) -> int:
        """Stores a state with no use case, and returns the entity's new version. See `Client.put`."""
        return await self._ask(_requests.put(plugin, key, state, expect, view, state_version, id))

    async def erase(self, plugin: str, key: str, *, wait: bool = False, id: str | None = None) -> int:
        """Deletes an entity with all that the bus holds of its past. See `Client.erase`."""
        seq = await self._ask(_requests.erase(plugin, key, id))
        while wait and (await self.get(plugin, key, raw=True)).erasing:
            await asyncio.sleep(ERASURE_CHECK_SECONDS)
        return seq

    def entities(self, plugin: str, prefix: str = "", *, limit_bytes: int | None = None) -> AsyncIterator[Entity]:
        """Yields the entities whose keys begin with `prefix`, in byte order. See `Client.entities`."""
        return self._list(_requests.entities(plugin, prefix, limit_bytes))

    def find(
        self,
        plugin: str,
        where: Mapping[str, Any] | None = None,
        *,
        prefix: str = "",
        order: str | None = None,
        descending: bool = False,
        limit: int | None = None,
    ) -> AsyncIterator[Entity]:
        """Yields the entities whose public state matches, a page at a time. See `Client.find`."""
        return self._list(_requests.find(plugin, where, prefix, order, descending, limit))

    async def count(self, plugin: str, where: Mapping[str, Any] | None = None, *, prefix: str = "") -> int:
        """How many entities `find` would yield."""
        return await self._ask(_requests.count(plugin, where, prefix))

    async def count_by(
        self, plugin: str, by: str, where: Mapping[str, Any] | None = None, *, prefix: str = ""
    ) -> list[tuple[Any, int]]:
        """Each value that the matching entities have at the path `by`, with its count. See `Client.count_by`."""
        return await self._ask(_requests.count_by(plugin, by, where, prefix))

    def history(
        self, plugin: str, key: str, *, all: bool = False, since: datetime | None = None, until: datetime | None = None
    ) -> AsyncIterator[HistoryEntry]:
        """Yields an entity's retained changes, newest first. See `Client.history`."""
        return self._list(_requests.history(plugin, key, all, since, until))

    async def inspect(self, plugin: str, key: str) -> Inspection:
        """An entity with its timers, unfinished follow-ups and latest failures. See `Client.inspect`."""
        return await self._ask(_requests.inspect(plugin, key))

    async def status(self, id: str, *, client: str | None = None) -> Status:
        """What has become of a command. See `Client.status`."""
        return await self._ask(_requests.status(id, client))

    async def trace(self, id: str, *, client: str | None = None) -> Trace:
        """The flow that a command belongs to. See `Client.trace`."""
        return await self._ask(_requests.trace(id, client))

    def timers(self) -> AsyncIterator[Timer]:
        """Yields the timers and schedules that are set, soonest first. See `Client.timers`."""
        return self._list(_requests.timers())

    def pending(self) -> AsyncIterator[Pending]:
        """Yields the follow-ups that are waiting, oldest first. See `Client.pending`."""
        return self._list(_requests.pending())

    def parked(self) -> AsyncIterator[Parked]:
        """Yields all that waits for `retry` or `discard`. See `Client.parked`."""
        return self._list(_requests.parked())

    async def retry(self, id: str) -> None:
        """Gives what is parked under that id a fresh set of attempts. See `Client.retry`."""
        await self._ask(_requests.retry(id))

    async def discard(self, id: str) -> None:
        """Drops a parked or pending follow-up, or a timer. See `Client.discard`."""
        await self._ask(_requests.discard(id))

    async def follow(
        self,
        topic: str | Sequence[str] = "",
        *,
        after: int | None = None,
        store: str | None = None,
        term: str | None = None,
        since: datetime | None = None,
        sparse: bool = False,
        consumer: str | None = None,
        until_head: bool = False,
        batch: int = PAGE,
        limit_bytes: int | None = None,
        on_gone: Callable[[Gone], object] | None = None,
        raw: bool = False,
    ) -> AsyncIterator[Change]:
        """Yields every change whose topic begins with `topic`, in order. See `Client.follow`."""
        place = Place(after, store, term or None, sparse=sparse, since=since)
        follower = Follower(topic, place, consumer, batch, on_gone, raw, until_head, limit_bytes)
        while not follower.is_over:
            for change in follower.accept(await self._complete(follower.next_call(self._timeout))):
                yield change

    def mirror(
        self,
        plugin: str,
        prefix: str = "",
        *,
        on_change: Callable[[str, Any], object] | None = None,
        limit_bytes: int | None = None,
    ) -> AsyncMirror:
        """A live dictionary of entities' states, for use in `async with`. See `Client.mirror`."""
        return AsyncMirror(self._complete, self._timeout, plugin, prefix, on_change, limit_bytes)

    def group(
        self,
        name: str,
        topic: str | None = None,
        *,
        start: Literal["oldest", "head"] = "oldest",
        lease: float = 30.0,
        batch: int = PAGE,
    ) -> AsyncGroup:
        """A consumer group, whose `run` shares a topic's changes with the other members. See `Client.group`."""
        return AsyncGroup(self._complete, Membership(name, topic, start, lease, batch))

    async def forget(
        self,
        *,
        consumer: str | None = None,
        group: str | None = None,
        link: str | None = None,
        client: str | None = None,
    ) -> None:
        """Removes a consumer or a group, or has a link begin anew. See `Client.forget`."""
        await self._ask(_requests.forget(consumer, group, link, client))

    async def _ask(self, request: Request[Value]) -> Value:
        return request.read((await self._complete(request.call(self._timeout))).result())

    async def _list(self, listing: Listing[Value]) -> AsyncIterator[Value]:
        while not listing.is_over:
            for item in listing.take((await self._complete(listing.next_call(self._timeout))).result()):
                yield item

    def _current_connection(self) -> LoopConnection:
        if self._is_closed:
            raise RuntimeError("The client is closed.")
        if self._connection and (self._connection.is_inherited or self._connection.loop.is_closed()):
            self._disconnect()
        if self._connection is None:
            self._connection = LoopConnection(self._target)
            # A client that is dropped closes its connection. At exit it stays open, because an exit handler may use it.
            self._finalizer = weakref.finalize(self, self._connection.close)
            self._finalizer.atexit = False
        elif self._connection.loop is not asyncio.get_running_loop():
            raise RuntimeError("The client is in use by another event loop.")
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._finalizer.detach()
            self._connection.close()
            self._connection = None

    async def _complete(self, call: Call) -> Call:
        connection = self._current_connection()
        over = asyncio.Event()
        call.when_over = lambda _: over.set()
        connection.submit(call)
        try:
            await over.wait()
        finally:
            connection.abandon([call])
        return call
