"""The blocking client."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from ._calls import Call, Pipeline, bus_call, check_timeout, command_call
from ._errors import Gone
from ._messages import Change, Command, Entity, Pending, Reply, entity_of, new_id, reply_of
from ._mirror import Mirror
from ._pool import Pool
from ._readers import PAGE, Follower, Place, entity_listing, pending_listing
from ._target import find_target


class Client:
    """A blocking client. Threads may share it. It connects when it is first used.

    Args:
        endpoints: One endpoint, or several of the same bus. Default: `$BUSBAR_CONNECT`, else the packaged socket if it
            exists, else `tcp://127.0.0.1:7450`.
        timeout: For how many seconds a request is retried, and may still begin. The default outlasts a failover.
        server_key: The daemon's public key in Z85, for CURVE.
        secret_key_file: This client's key, from `busbar keygen`.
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
        self._pool = Pool(find_target(endpoints, server_key, secret_key_file))
        # A client that is dropped closes its connections. At exit it stays open, because an exit handler may use it.
        weakref.finalize(self, self._pool.close).atexit = False

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections. Whatever is still waiting raises `RuntimeError`."""
        self._pool.close()

    def send(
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
        """Sends a command and returns its outcome once that is on disk. Retries never apply it twice.

        Args:
            id: Makes a repeat safe even after this program restarts. Default: a random one.
            expect: Runs the command only on this version of the entity; 0 means that it must not exist.
            expires: The command does not start after this moment.
            wait: With `"flow"`, also waits for the follow-ups, for up to 30 s more.

        Raises:
            BusError: The subclass says why.
        """
        id = new_id() if id is None else id
        request = Command(command, key, data, id=id, expect=expect, expires=expires, wait=wait, meta=meta)
        call = command_call(request, self._timeout if timeout is None else check_timeout(timeout))
        return reply_of(self._complete(call).success())

    def send_many(self, commands: Iterable[Command], *, window: int = 1000, check: bool = True) -> list[Reply]:
        """Sends commands with up to `window` under way, each entity's in order, and returns the replies in order.

        An error reply stops nothing. The first is raised at the end, or with `check=False` each is left in its reply's
        `error`. A `Timeout` is raised at once; the same commands can then be sent again.
        """
        pipeline = Pipeline(commands, window, self._timeout)
        with self._pool.lend() as connection:
            pipeline.start(connection.submit)
            connection.wait(pipeline.calls, lambda: pipeline.is_over or self._pool.is_closed)
        return pipeline.replies(check)

    def call(self, verb: str, /, **arguments: Any) -> Any:
        """The result of the bus command `bus.VERB`, as in `call("trace", id=reply.id)`."""
        return self._complete(bus_call(verb, arguments, self._timeout)).result()

    def get(self, plugin: str, key: str, *, raw: bool = False) -> Entity:
        """Reads one entity. With `raw`, which needs the right `repair`, that includes what its view hides."""
        return entity_of(key, self.call("get", plugin=plugin, key=key, **({"raw": True} if raw else {})))

    def put(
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
        """Stores a state with no use case, and returns the entity's new version. It needs the right `repair`.

        Args:
            expect: The version to replace; 0 means that the entity must not exist.
            view: What clients are to see. A worker's entity that has a view needs one.
            state_version: Default: that of the stored state.
            id: Makes a repeat safe even after this program restarts. Default: a random one.

        Raises:
            Conflict: The entity has another version.
        """
        stored = {"state": state, "view": view, "state_version": state_version}
        call = bus_call("put", {"plugin": plugin, "key": key, "expect": expect, **stored}, self._timeout, id=id)
        return int(self._complete(call).result()["seq"])

    def entities(self, plugin: str, prefix: str = "") -> Iterator[Entity]:
        """Yields the entities whose keys begin with `prefix`, in byte order, a page at a time."""
        listing = entity_listing(plugin, prefix)
        while not listing.is_over:
            yield from listing.take(self._complete(listing.next_call(self._timeout)).result())

    def pending(self) -> Iterator[Pending]:
        """Yields the follow-ups that are waiting, oldest first, each with what it waits for. It is for admins."""
        listing = pending_listing()
        while not listing.is_over:
            yield from listing.take(self._complete(listing.next_call(self._timeout)).result())

    def follow(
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
    ) -> Iterator[Change]:
        """Yields every change whose topic `PLUGIN/KEY/` begins with `topic`, in order and without end.

        Once the daemon has answered, it waits out any outage. If a right to read is lost, it raises `Forbidden`.

        Args:
            after: The seq to resume after. Default: the consumer's place, else the oldest change retained.
            store: The `store` of that change.
            term: The `term` of that change, so that a rewind of the history is noticed.
            consumer: A name under which the daemon remembers the place. It moves once a whole batch was handled, so
                after a crash up to `batch` changes come again.
            on_gone: Called when changes have been lost to pruning or a rewind. Following then goes on from the oldest
                change left. Without it, `Gone` is raised.
            raw: Adds each command's data and the whole state. It needs the right `repair` in place of `read`.
        """
        follower = Follower(topic, Place(after, store, term or None), consumer, batch, on_gone, raw)
        while True:
            yield from follower.accept(self._complete(follower.next_call(self._timeout)))

    def mirror(self, plugin: str, prefix: str = "", *, on_change: Callable[[str, Any], object] | None = None) -> Mirror:
        """A live dictionary of the states of the entities whose keys begin with `prefix`, for use in `with`.

        `on_change(key, state)` is called for each entity at the start and for each change, with `None` for a deletion.
        """
        return Mirror(self._complete, self._timeout, plugin, prefix, on_change)

    def _complete(self, call: Call, unless: Callable[[], bool] = lambda: False) -> Call:
        with self._pool.lend() as connection:
            connection.submit(call)
            connection.wait([call], lambda: call.is_over or self._pool.is_closed or unless())
        return call
