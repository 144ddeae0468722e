"""The asyncio client. Its methods are those of `Client`, where they are described."""

import asyncio
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from ._async_mirror import AsyncMirror
from ._calls import Call, Pipeline, bus_call, check_timeout, command_call
from ._errors import Gone
from ._loop_connection import LoopConnection
from ._messages import Change, Command, Entity, Pending, Reply, entity_of, new_id, reply_of
from ._readers import PAGE, Follower, Place, entity_listing, pending_listing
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

    async def call(self, verb: str, /, **arguments: Any) -> Any:
        """The result of the bus command `bus.VERB`, as in `call("trace", id=reply.id)`."""
        return (await self._complete(bus_call(verb, arguments, self._timeout))).result()

    async def get(self, plugin: str, key: str, *, raw: bool = False) -> Entity:
        """Reads one entity. See `Client.get`."""
        return entity_of(key, await self.call("get", plugin=plugin, key=key, **({"raw": True} if raw else {})))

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
        stored = {"state": state, "view": view, "state_version": state_version}
        call = bus_call("put", {"plugin": plugin, "key": key, "expect": expect, **stored}, self._timeout, id=id)
        return int((await self._complete(call)).result()["seq"])

    async def entities(self, plugin: str, prefix: str = "") -> AsyncIterator[Entity]:
        """Yields the entities whose keys begin with `prefix`, in byte order, a page at a time."""
        listing = entity_listing(plugin, prefix)
        while not listing.is_over:
            for entity in listing.take((await self._complete(listing.next_call(self._timeout))).result()):
                yield entity

    async def pending(self) -> AsyncIterator[Pending]:
        """Yields the follow-ups that are waiting, oldest first. See `Client.pending`."""
        listing = pending_listing()
        while not listing.is_over:
            for entry in listing.take((await self._complete(listing.next_call(self._timeout))).result()):
                yield entry

    async def follow(
        self,
        topic: str = "",
        *,
        after: int | None = None,
        store: str | None = None,
        term: str | None = None,
        consumer: str | None = None,
        batch: int = PAGE,
        on_gone: Callable[[Gone], object] | None = None,
        raw: bool = False,
    ) -> AsyncIterator[Change]:
        """Yields every change whose topic begins with `topic`, in order and without end. See `Client.follow`."""
        follower = Follower(topic, Place(after, store, term or None), consumer, batch, on_gone, raw)
        while True:
            for change in follower.accept(await self._complete(follower.next_call(self._timeout))):
                yield change

    def mirror(
        self, plugin: str, prefix: str = "", *, on_change: Callable[[str, Any], object] | None = None
    ) -> AsyncMirror:
        """A live dictionary of entities' states, for use in `async with`. See `Client.mirror`."""
        return AsyncMirror(self._complete, self._timeout, plugin, prefix, on_change)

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
