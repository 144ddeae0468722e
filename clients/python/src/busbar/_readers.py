"""Reading the journal: what `follow` asks next and makes of the answer. Each client waits in its own way."""

import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ._calls import Call, bus_call
from ._errors import Gone, Unavailable
from ._json import Object
from ._messages import Change, change_of
from ._requests import given

LONGEST_WAIT = 10.0

log = logging.getLogger("busbar")


def poll_wait_ms(timeout: float) -> int:
    """How long a long poll waits. That adds to its time-out, so a client with a short time-out gets short polls."""
    return round(min(max(timeout, 1.0), LONGEST_WAIT) * 1000)


def check_callback(name: str, function: object) -> None:
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{name} must be a plain function, since it is not awaited. It may start a task.")


@dataclass(frozen=True)
class Place:
    """Where a reader is in the journal. These are arguments of `bus.changes`.

    With `store` and `term` the daemon notices that history was rewound, and with `readable` that a right was lost.
    `sparse` accepts the holes that a plugin's own retention has left, and `since` stands in for `after` at the start.
    """

    after: int | None = None
    store: str | None = None
    term: str | None = None
    readable: list[str] | None = None
    sparse: bool = False
    since: datetime | None = None

    @staticmethod
    def of_page(page: Object, after: int) -> "Place":
        return Place(after, page["store"], page.get("term"), page.get("readable"), page.get("sparse", False))

    def past(self, gone: Gone) -> "Place":
        """Where to go on with all that is left. A plugin's own retention makes holes far above the oldest change."""
        start = gone.oldest - 1 if gone.oldest else 0
        if gone.reason != "pruned":
            return Place(start, readable=self.readable, sparse=True)
        if self.after is None and not self.sparse:
            # Only the daemon knows where a consumer or a time is. If that is below the oldest change, it says so again.
            return replace(self, sparse=True)
        return Place(max(start, self.after or 0), readable=self.readable, sparse=True)

    def arguments(self) -> Object:
        return given(**vars(self))


class Follower:
    """Reads the journal page by page. A consumer's place moves with the next request, so after a page was handled."""

    def __init__(
        self,
        topic: str | Sequence[str],
        place: Place,
        consumer: str | None,
        batch: int,
        on_gone: Callable[[Gone], object] | None,
        raw: bool,
        until_head: bool,
        limit_bytes: int | None,
    ) -> None:
        check_callback("on_gone", on_gone)
        topics = topic if isinstance(topic, str) else list(topic)
        self._arguments = given(topic=topics, consumer=consumer, limit=batch, limit_bytes=limit_bytes, raw=raw)
        self._place = place
        self._on_gone = on_gone
        self._has_started = False
        self._is_skipping = False
        self._ends_at_head = until_head
        self._end: int | None = None
        self.is_over = False

    def next_call(self, timeout: float) -> Call:
        wait_ms = poll_wait_ms(timeout) if self._has_started and not self._ends_at_head else 0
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
        changes, place = page["changes"], Place.of_page(page, page["next"])
        if self._ends_at_head:
            # A rewind can leave the head below where it was.
            end = self._end = page["head"] if self._end is None else min(self._end, page["head"])
            changes = [change for change in changes if change["seq"] <= end]
            if page["next"] >= end:
                place = replace(place, after=end)
                # It takes one more request to move a consumer past the last page.
                self.is_over = "consumer" not in self._arguments or self._place.after == end
        self._place = place
        self._has_started = True
        self._is_skipping = False
        return [change_of(change, page) for change in changes]

    def _skip(self, gone: Gone) -> None:
        if self._on_gone is None:
            raise gone
        # Pruning can overtake the new place before anything was read from it. That is still the same gap.
        if not self._is_skipping:
            self._on_gone(gone)
        self._is_skipping = True
        self._place = self._place.past(gone)
