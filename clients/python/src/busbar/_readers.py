"""What `entities`, `pending` and `follow` ask next and make of the answer. Each client waits in its own way."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._calls import Call, bus_call
from ._errors import Gone, Unavailable
from ._json import Object
from ._messages import Change, Entity, Pending, change_of, entity_of, pending_of

PAGE = 1000
LONGEST_WAIT = 10.0

_Item = TypeVar("_Item")

log = logging.getLogger("busbar")


def poll_wait_ms(timeout: float) -> int:
    """How long a long poll waits. That adds to its time-out, so a client with a short time-out gets short polls."""
    return round(min(max(timeout, 1.0), LONGEST_WAIT) * 1000)


def check_callback(name: str, function: object) -> None:
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{name} must be a plain function, since it is not awaited. It may start a task.")


class Listing(Generic[_Item]):
    """A place in a list that the daemon gives a page at a time."""

    def __init__(self, verb: str, arguments: Object, items_of: Callable[[Object], list[_Item]]) -> None:
        self._verb = verb
        self._arguments: Object = {**arguments, "limit": PAGE}
        self._items_of = items_of
        self.is_over = False

    def next_call(self, timeout: float, *, ends_if_refused: bool = False) -> Call:
        return bus_call(self._verb, self._arguments, timeout, ends_if_refused=ends_if_refused)

    def take(self, page: Object) -> list[_Item]:
        self._arguments["after"] = page["next"]
        self.is_over = page["next"] is None
        return self._items_of(page)


def entity_listing(plugin: str, prefix: str) -> Listing[Entity]:
    arguments = {"plugin": plugin, "prefix": prefix}
    return Listing("list", arguments, lambda page: [entity_of(each["key"], each) for each in page["entities"]])


def pending_listing() -> Listing[Pending]:
    return Listing("pending", {}, lambda page: [pending_of(each) for each in page["pending"]])


@dataclass(frozen=True)
class Place:
    """Where a reader is in the journal. These are arguments of `bus.changes`.

    With `store` and `term` the daemon notices that history was rewound, and with `readable` that a right was lost.
    """

    after: int | None = None
    store: str | None = None
    term: str | None = None
    readable: list[str] | None = None

    @staticmethod
    def of_page(page: Object, after: int) -> "Place":
        return Place(after, page["store"], page.get("term"), page.get("readable"))

    def arguments(self) -> Object:
        return {name: value for name, value in vars(self).items() if value is not None}


class Follower:
    """Reads the journal page by page. A consumer's place moves with the next request, so after a page was handled."""

    def __init__(
        self,
        topic: str,
        place: Place,
        consumer: str | None,
        batch: int,
        on_gone: Callable[[Gone], object] | None,
        raw: bool = False,
    ) -> None:
        check_callback("on_gone", on_gone)
        self._arguments: Object = {"topic": topic, "consumer": consumer, "limit": batch}
        if raw:
            self._arguments["raw"] = True
        self._place = place
        self._on_gone = on_gone
        self._has_started = False
        self._is_skipping = False

    def next_call(self, timeout: float) -> Call:
        wait_ms = poll_wait_ms(timeout) if self._has_started else 0
        arguments = {**self._arguments, **self._place.arguments(), "wait_ms": wait_ms}
        return bus_call("changes", arguments, timeout, ends_if_refused=self._has_started)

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
        self._place = Place.of_page(page, page["next"])
        self._has_started = True
        self._is_skipping = False
        return [change_of(change, page) for change in page["changes"]]

    def _skip(self, gone: Gone) -> None:
        if self._on_gone is None:
            raise gone
        # Pruning can overtake the new place before anything was read from it. That is still the same gap.
        if not self._is_skipping:
            self._on_gone(gone)
        self._is_skipping = True
        self._place = Place(gone.oldest - 1 if gone.oldest else 0, readable=self._place.readable)
