"""The blocking client."""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Literal

import zmq

from ._calls import Call, Pipeline, bus_call, check_timeout, command_call
from ._errors import Gone
from ._link import Link
from ._messages import Change, Command, Entity, Reply, new_id, reply_of
from ._readers import PAGE, Follower, Listing, Replica
from ._target import Target, find_target

# How soon a waiting thread notices that another has closed the client or told it to stop.
_GLANCE = 0.1


class _Pool:
    """Lends each waiting thread a connection of its own, since ZeroMQ's sockets cannot be shared."""

    def __init__(self, target: Target) -> None:
        self.is_closed = False
        self._target = target
        self._idle: list[Link] = []
        self._process = os.getpid()
        self._lock = threading.RLock()

    @contextmanager
    def lend(self) -> Iterator[Link]:
        self._forget_inherited()
        with self._lock:
            if self.is_closed:
                raise RuntimeError("The client is closed.")
            link = self._idle.pop() if self._idle else Link(self._target)
        try:
            yield link
        except BaseException:
            # A KeyboardInterrupt can strike between a message's frames.
            link.session.close()
            raise
        with self._lock:
            self._idle.append(link)
            if self.is_closed:
                self.close()

    def close(self) -> None:
        self._forget_inherited()
        with self._lock:
            self.is_closed = True
            while self._idle:
                self._idle.pop().session.close()

    def _forget_inherited(self) -> None:
        """After a fork the sockets are the parent's, and must be neither used nor closed."""
        if self._process != os.getpid():
            self._idle, self._process, self._lock = [], os.getpid(), threading.RLock()


class Client:
    """A blocking client. Threads may share it. It connects when it is first used.

    Args:
        endpoints: One endpoint, or several of the same bus. Default: `$BUSBAR_CONNECT`, else the packaged socket if it
            exists, else `tcp://127.0.0.1:7450`.
        timeout: For how many seconds a request is retried. The default outlasts a failover.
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
        self._pool = _Pool(find_target(endpoints, server_key, secret_key_file))
        # The monitor must be stopped before its sockets are collected.
        weakref.finalize(self, self._pool.close)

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
        with self._pool.lend() as link:
            pipeline.start(link.submit)
            self._wait(link, pipeline.calls, lambda: pipeline.is_over)
        return pipeline.replies(check)

    def call(self, verb: str, /, **arguments: Any) -> Any:
        """The result of the bus command `bus.VERB`, as in `call("trace", id=reply.id)`."""
        return self._complete(bus_call(verb, arguments, self._timeout)).result()

    def get(self, plugin: str, key: str) -> Entity:
        """Reads one entity."""
        found = self.call("get", plugin=plugin, key=key)
        return Entity(key, found["version"], found["state"])

    def entities(self, plugin: str, prefix: str = "") -> Iterator[Entity]:
        """Yields the entities whose keys begin with `prefix`, in byte order, a page at a time."""
        listing = Listing(plugin, prefix)
        while not listing.is_over:
            yield from listing.take(self._complete(listing.next_call(self._timeout)).result())

    def follow(
        self,
        topic: str = "",
        *,
        after: int | None = None,
        store: str | None = None,
        consumer: str | None = None,
        batch: int = PAGE,
        on_gone: Callable[[Gone], object] | None = None,
    ) -> Iterator[Change]:
        """Yields every change whose topic `PLUGIN/KEY/` begins with `topic`, in order and without end.

        Once the daemon has answered, it waits out any outage.

        Args:
            after: The seq to resume after. Default: the consumer's place, else the oldest change retained.
            store: The `store` of that change, so that a restore is noticed.
            consumer: A name under which the daemon remembers the place. It moves once a whole batch was handled, so
                after a crash up to `batch` changes come again.
            on_gone: Called when changes have been lost to pruning or a restore. Following then goes on from the oldest
                change left. Without it, `Gone` is raised.
        """
        follower = Follower(topic, after, store, consumer, batch, on_gone)
        while True:
            yield from follower.accept(self._complete(follower.next_call(self._timeout)))

    def mirror(
        self, plugin: str, prefix: str = "", *, on_change: Callable[[str, Any], object] | None = None
    ) -> "Mirror":
        """A live dictionary of the states of the entities whose keys begin with `prefix`, for use in `with`.

        `on_change(key, state)` is called for each entity at the start and for each change, with `None` for a deletion.
        """
        return Mirror(self, plugin, prefix, on_change)

    def _complete(self, call: Call, unless: Callable[[], bool] = lambda: False) -> Call:
        with self._pool.lend() as link:
            link.submit(call)
            self._wait(link, [call], lambda: call.is_over or unless())
        return call

    def _wait(self, link: Link, calls: list[Call], is_enough: Callable[[], bool]) -> None:
        pause = link.turn()
        while not is_enough() and not self._pool.is_closed:
            if link.sockets:
                watched = [(socket, zmq.POLLIN) for socket in link.sockets]
                zmq.zmq_poll(watched, math.ceil(min(pause, _GLANCE) * 1000))
            else:
                time.sleep(min(pause, _GLANCE))
            pause = link.turn()
        if not all(call.is_over for call in calls):
            # Without the connection, a long poll that was left behind is handed nothing.
            for call in calls:
                call.when_over = None
            link.session.close()


class Mirror(Replica):
    """A read-only dictionary from key to state that a thread keeps current. `Client.mirror` makes one.

    It waits out outages, and takes a new snapshot when changes are gone. If anything else stops it, such as a revoked
    right or an exception in `on_change`, reading raises that error.
    """

    def __init__(
        self, client: Client, plugin: str, prefix: str, on_change: Callable[[str, Any], object] | None
    ) -> None:
        super().__init__(plugin, prefix, on_change)
        self._client = client
        self._news = threading.Condition()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name=f"busbar mirror of {plugin}", daemon=True)

    def __enter__(self) -> "Mirror":
        self._check_unused()
        while not self._is_ready:
            self._step()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        with self._news:
            self._has_ended = True
            self._news.notify_all()

    def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits until `condition()` is true, testing it after each update. Returns `False` if time runs out first."""
        with self._news:
            return self._news.wait_for(lambda: self._meets(condition), timeout)

    def _step(self) -> None:
        call = self._client._complete(self._next_call(self._client._timeout), unless=self._stopping.is_set)
        if not self._stopping.is_set():
            with self._news:
                self._accept(call)
                self._news.notify_all()

    def _keep_up(self) -> None:
        try:
            while not self._stopping.is_set():
                self._step()
        except Exception as error:
            with self._news:
                self._fail(error)
                self._news.notify_all()
