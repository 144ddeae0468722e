"""The blocking client."""

import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from . import _requests
from ._batches import Batch, replies_of
from ._calls import Call, Pipeline, batch_call, bus_call, check_timeout, command_call
from ._diagnostics import HistoryEntry, Inspection, Parked, Pending, Status, Timer, Trace
from ._errors import Gone
from ._group import Group
from ._member import Membership
from ._messages import Change, Command, Entity, Reply, Schedule, new_id, reply_of
from ._mirror import Mirror
from ._pool import Pool
from ._readers import Follower, Place
from ._requests import ERASURE_CHECK_SECONDS, PAGE, Listing, Request, Value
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

    def batch(
        self,
        commands: Iterable[Command],
        *,
        id: str | None = None,
        expires: datetime | None = None,
        wait: Literal["commit", "flow"] = "commit",
        meta: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> list[Reply]:
        """Runs up to 1,000 commands in order, commits all of them or none, and returns their replies.

        The options are those of `send`, and hold for the whole batch.

        Args:
            id: Default: one made from the commands' ids, so that sending them again cannot apply them twice.

        Raises:
            BusError: That of the first command to fail, whose place is in `index`.
        """
        batch = Batch(commands, id, expires, wait, meta)
        call = batch_call(batch, self._timeout if timeout is None else check_timeout(timeout))
        return replies_of(self._complete(call).success())

    def schedule(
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
        """Has the daemon send a command later, in place of this client's earlier schedule of that name.

        Args:
            at: The time of the first firing, or with `cron` the earliest that it may have.
            after: The seconds until the first firing, in place of `at`. Default: `every`.
            every: The seconds between firings.
            cron: Five fields, such as `30 6 * * mon-fri`, in place of `after` and `every`.
            zone: The IANA time zone of `cron`. Default: UTC.
            id: Makes a repeat safe even after this program restarts. Default: a random one.
        """
        return self._ask(_requests.schedule(name, command, key, data, at, after, every, cron, zone, id))

    def unschedule(self, name: str, *, client: str | None = None) -> None:
        """Removes a schedule, or raises `NotFound`. An admin may name the `client` whose schedule it is."""
        self._ask(_requests.unschedule(name, client))

    def call(self, verb: str, /, **arguments: Any) -> Any:
        """The result of the bus command `bus.VERB`, as in `call("stats")`."""
        return self._complete(bus_call(verb, arguments, self._timeout)).result()

    def get(self, plugin: str, key: str, *, at: datetime | None = None, raw: bool = False) -> Entity:
        """Reads one entity.

        Args:
            at: Gives it as it was at that time, or raises `Gone` if retention has taken that.
            raw: Includes what its view hides. It needs the right `repair`.
        """
        return self._ask(_requests.get(plugin, key, raw, at))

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
        return self._ask(_requests.put(plugin, key, state, expect, view, state_version, id))

    def erase(self, plugin: str, key: str, *, wait: bool = False, id: str | None = None) -> int:
        """Deletes an entity with all that the bus holds of its past, and returns that change's seq. It needs `repair`.

        Args:
            wait: Also waits, for as long as it takes, until the bytes on disk are overwritten.
            id: Makes a repeat safe even after this program restarts. Default: a random one.
        """
        seq = self._ask(_requests.erase(plugin, key, id))
        while wait and self.get(plugin, key, raw=True).erasing:
            time.sleep(ERASURE_CHECK_SECONDS)
        return seq

    def entities(self, plugin: str, prefix: str = "", *, limit_bytes: int | None = None) -> Iterator[Entity]:
        """Yields the entities whose keys begin with `prefix`, in byte order, in pages of about `limit_bytes`."""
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
    ) -> Iterator[Entity]:
        """Yields the entities whose public state matches, a page at a time.

        One that changes meanwhile may be missed or come twice.

        Args:
            where: Dotted paths with a value or a condition for each, as in `{"owner.name": "a", "total": {"gte": 10}}`.
            order: The path of the value to sort by. Default: the key.
            limit: The most entities to yield in all.
        """
        return self._list(_requests.find(plugin, where, prefix, order, descending, limit))

    def count(self, plugin: str, where: Mapping[str, Any] | None = None, *, prefix: str = "") -> int:
        """How many entities `find` would yield."""
        return self._ask(_requests.count(plugin, where, prefix))

    def count_by(
        self, plugin: str, by: str, where: Mapping[str, Any] | None = None, *, prefix: str = ""
    ) -> list[tuple[Any, int]]:
        """Each value that the matching entities have at the path `by`, with how many have it, the most common first."""
        return self._ask(_requests.count_by(plugin, by, where, prefix))

    def history(
        self, plugin: str, key: str, *, all: bool = False, since: datetime | None = None, until: datetime | None = None
    ) -> Iterator[HistoryEntry]:
        """Yields an entity's retained changes between two times, newest first, a page at a time.

        With `all`, its refusals and the clients' commands that changed nothing come between them.
        """
        return self._list(_requests.history(plugin, key, all, since, until))

    def inspect(self, plugin: str, key: str) -> Inspection:
        """An entity with its timers, unfinished follow-ups and latest failures. It is for admins who may read it."""
        return self._ask(_requests.inspect(plugin, key))

    def status(self, id: str, *, client: str | None = None) -> Status:
        """What has become of a command. An admin may name a follow-up's id, or the `client` whose id it is."""
        return self._ask(_requests.status(id, client))

    def trace(self, id: str, *, client: str | None = None) -> Trace:
        """The flow that a command belongs to. An admin may name a follow-up's id, or the `client` whose id it is."""
        return self._ask(_requests.trace(id, client))

    def timers(self) -> Iterator[Timer]:
        """Yields the timers and schedules that are set, soonest first. It is for admins."""
        return self._list(_requests.timers())

    def pending(self) -> Iterator[Pending]:
        """Yields the follow-ups that are waiting, oldest first, each with what it waits for. It is for admins."""
        return self._list(_requests.pending())

    def parked(self) -> Iterator[Parked]:
        """Yields all that waits for `retry` or `discard`. It is for admins."""
        return self._list(_requests.parked())

    def retry(self, id: str) -> None:
        """Gives what is parked under that id a fresh set of attempts. It is for admins."""
        self._ask(_requests.retry(id))

    def discard(self, id: str) -> None:
        """Drops a parked or pending follow-up, or a timer. Its `then` command gets `GaveUp`. It is for admins.

        If an attempt has begun, this waits for its end.

        Raises:
            NotFound: There is no such id, or it has finished.
        """
        self._ask(_requests.discard(id))

    def follow(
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
    ) -> Iterator[Change]:
        """Yields every change whose topic `PLUGIN/KEY/` begins with `topic`, or with one of up to 64, in order.

        Once the daemon has answered, it waits out any outage. If a right to read is lost, it raises `Forbidden`.

        Args:
            after: The seq to resume after. Default: the consumer's place, else the oldest change retained.
            store: The `store` of that change.
            term: The `term` of that change, so that a rewind of the history is noticed.
            since: Begins with the first change at or after this time. It excludes `after` and `consumer`.
            sparse: Accepts that a plugin's own retention has removed changes above `after` or `since`.
            consumer: A name under which the daemon remembers the place. It moves once a whole batch was handled, so
                after a crash up to `batch` changes come again.
            until_head: Ends at the head of when it began, and leaves a consumer's place there. Default: no end.
            limit_bytes: A batch ends once it has this many bytes, which suits a slow line. Default: 4 MiB.
            on_gone: Called when changes have been lost to pruning or a rewind. Following then goes on from the oldest
                change left. Without it, `Gone` is raised.
            raw: Adds each command's data and the whole state. It needs the right `repair` in place of `read`.
        """
        place = Place(after, store, term or None, sparse=sparse, since=since)
        follower = Follower(topic, place, consumer, batch, on_gone, raw, until_head, limit_bytes)
        while not follower.is_over:
            yield from follower.accept(self._complete(follower.next_call(self._timeout)))

    def mirror(
        self,
        plugin: str,
        prefix: str = "",
        *,
        on_change: Callable[[str, Any], object] | None = None,
        limit_bytes: int | None = None,
    ) -> Mirror:
        """A live dictionary of the states of the entities whose keys begin with `prefix`, for use in `with`.

        `on_change(key, state)` is called for each entity at the start and for each change, with `None` for a deletion.
        `limit_bytes` is as in `follow`.
        """
        return Mirror(self._complete, self._timeout, plugin, prefix, on_change, limit_bytes)

    def group(
        self,
        name: str,
        topic: str | None = None,
        *,
        start: Literal["oldest", "head"] = "oldest",
        lease: float = 30.0,
        batch: int = PAGE,
    ) -> Group:
        """A consumer group, whose `run` shares a topic's changes with the other members. The first to run makes it.

        Args:
            topic: A prefix, as in `follow`. Default: the group's own, or for a new group everything.
            start: Where a new group begins.
            lease: For how many seconds a member that has died holds up its changes.
            batch: The most changes to take at once. A slow handler gets fewer anyway.
        """
        return Group(self._complete, Membership(name, topic, start, lease, batch))

    def forget(
        self,
        *,
        consumer: str | None = None,
        group: str | None = None,
        link: str | None = None,
        client: str | None = None,
    ) -> None:
        """Removes a consumer or a group, or has a link begin anew with whichever bus is at its endpoints.

        Args:
            link: It is for admins.
            client: The listed client whose consumer it is, for an admin.

        Raises:
            NotFound: There is none of that name.
        """
        self._ask(_requests.forget(consumer, group, link, client))

    def _ask(self, request: Request[Value]) -> Value:
        return request.read(self._complete(request.call(self._timeout)).result())

    def _list(self, listing: Listing[Value]) -> Iterator[Value]:
        while not listing.is_over:
            yield from listing.take(self._complete(listing.next_call(self._timeout)).result())

    def _complete(self, call: Call, unless: Callable[[], bool] = lambda: False) -> Call:
        with self._pool.lend() as connection:
            connection.submit(call)
            connection.wait([call], lambda: call.is_over or self._pool.is_closed or unless())
        return call
