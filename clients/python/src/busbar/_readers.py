"""What `entities` and `follow` ask next and make of the answer. Each client does the waiting in its own way."""

import inspect
import logging
from collections.abc import Callable

from ._calls import Call, bus_call
from ._errors import Gone, Unavailable
from ._json import Object
from ._messages import Change, Entity, change_of

PAGE = 1000
LONGEST_WAIT = 10.0

log = logging.getLogger("busbar")


def poll_wait_ms(timeout: float) -> int:
    """How long a long poll waits. That adds to its time-out, so a client with a short time-out gets short polls."""
    return round(min(max(timeout, 1.0), LONGEST_WAIT) * 1000)


def check_callback(name: str, function: object) -> None:
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{name} must be a plain function, since it is not awaited. It may start a task.")


class Listing:
    """A place among a plugin's entities."""

    def __init__(self, plugin: str, prefix: str) -> None:
        self._arguments: Object = {"plugin": plugin, "prefix": prefix, "limit": PAGE}
        self.is_over = False

    def next_call(self, timeout: float) -> Call:
        return bus_call("list", self._arguments, timeout)

    def take(self, page: Object) -> list[Entity]:
        self._arguments["after"] = page["next"]
        self.is_over = page["next"] is None
        return [Entity(entity["key"], entity["version"], entity["state"]) for entity in page["entities"]]


class Follower:
    """A place in the journal. A consumer's place moves with the next request, so only once a page was handled."""

    def __init__(
        self,
        topic: str,
        after: int | None,
        store: str | None,
        consumer: str | None,
        batch: int,
        on_gone: Callable[[Gone], object] | None,
    ) -> None:
        check_callback("on_gone", on_gone)
        self._arguments: Object = {"topic": topic, "consumer": consumer, "limit": batch}
        self._after, self._store, self._on_gone = after, store, on_gone
        self._has_started = False
        self._is_skipping = False

    def next_call(self, timeout: float) -> Call:
        place = {
            "after": self._after,
            "store": self._store,
            "wait_ms": poll_wait_ms(timeout) if self._has_started else 0,
        }
        return bus_call("changes", self._arguments | place, timeout)

    def accept(self, call: Call) -> list[Change]:
        try:
            page = call.result()
        except Gone as gone:
            self._skip(gone)
            return []
        except Unavailable as error:
            if not self._has_started:
                raise
            log.warning("Still trying to follow changes. %s", error.message)
            return []
        self._after, self._store, self._has_started, self._is_skipping = page["next"], page["store"], True, False
        return [change_of(change, page["store"]) for change in page["changes"]]

    def _skip(self, gone: Gone) -> None:
        if self._on_gone is None:
            raise gone
        # Starting over in another store can run into its pruning, which is still the same gap.
        if not self._is_skipping:
            self._on_gone(gone)
        self._is_skipping = True
        self._after, self._store = (gone.oldest - 1, self._store) if gone.oldest else (0, None)
