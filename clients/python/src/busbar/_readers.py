"""What `entities`, `follow` and `mirror` ask next and make of the answer, apart from how they wait for it."""

import inspect
import logging
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any

from ._calls import Call, bus_call
from ._errors import Gone, Unavailable
from ._json import Object, is_same
from ._messages import Change, Entity, change_of

PAGE = 1000
LONGEST_WAIT = 10.0

log = logging.getLogger("busbar")


def _wait_ms(timeout: float) -> int:
    """A poll's wait adds to its time-out, so it is kept in proportion, lest an outage be reported late."""
    return round(min(max(timeout, 1.0), LONGEST_WAIT) * 1000)


def _check_callback(name: str, function: object) -> None:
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
        self._arguments["after"], self.is_over = page["next"], page["next"] is None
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
        _check_callback("on_gone", on_gone)
        self._arguments: Object = {"topic": topic, "consumer": consumer, "limit": batch}
        self._after, self._store, self._on_gone = after, store, on_gone
        self._has_started = False
        self._is_skipping = False

    def next_call(self, timeout: float) -> Call:
        place = {"after": self._after, "store": self._store, "wait_ms": _wait_ms(timeout) if self._has_started else 0}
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


class Replica(Mapping[str, Any]):
    """The states of a plugin's entities by key, kept up by a snapshot and then the changes after it.

    A snapshot's pages are from different moments. It is shown only once the changes have caught up with the last.
    """

    def __init__(self, plugin: str, prefix: str, on_change: Callable[[str, Any], object] | None) -> None:
        _check_callback("on_change", on_change)
        self._plugin, self._prefix, self._on_change = plugin, prefix, on_change
        self._shown: Object = {}
        self._seq = 0
        self._is_ready = False
        self._has_ended = False
        self._failure: Exception | None = None
        self._start_over()

    @property
    def seq(self) -> int:
        """Every change up to this one is in the mirror."""
        return self._seq

    def __getitem__(self, key: str) -> Any:
        return self._states()[key]

    # Mapping's own `in` and `get` would take a KeyError that stopped the mirror for a missing key.
    def __contains__(self, key: object) -> bool:
        return key in self._states()

    def get(self, key: str, default: Any = None) -> Any:
        """An entity's state, or `default` if it does not exist."""
        return self._states().get(key, default)

    def __len__(self) -> int:
        return len(self._states())

    def __iter__(self) -> Iterator[str]:
        return iter(self._states().copy())

    def items(self) -> ItemsView[str, Any]:
        """The keys and states of this moment."""
        return self._states().copy().items()

    def values(self) -> ValuesView[Any]:
        """The states of this moment."""
        return self._states().copy().values()

    def _states(self) -> Object:
        if self._failure:
            raise self._failure
        if not self._is_ready:
            raise RuntimeError("A mirror is filled when its `with` block begins.")
        return self._shown

    def _check_unused(self) -> None:
        if self._is_ready:
            raise RuntimeError("A mirror serves only one `with` block. Make another with `mirror`.")

    def _meets(self, condition: Callable[[], object]) -> bool:
        """Raises if no update can come, even when the condition does not read the mirror."""
        self._states()
        if condition():
            return True
        if self._has_ended:
            raise RuntimeError("The mirror's `with` block has ended, so it will not change again.")
        return False

    def _fail(self, error: Exception) -> None:
        log.error("The mirror of %s has stopped: %s", self._plugin, error)
        self._failure = error

    def _start_over(self) -> None:
        self._draft: Object | None = {}
        self._listing = Listing(self._plugin, self._prefix)
        self._store: str | None = None
        self._after = 0
        self._listed_at = 0

    def _next_call(self, timeout: float) -> Call:
        if not self._listing.is_over:
            return self._listing.next_call(timeout)
        place = {"after": self._after, "store": self._store, "wait_ms": _wait_ms(timeout) if self._draft is None else 0}
        return bus_call("changes", {"topic": f"{self._plugin}/{self._prefix}", "limit": PAGE, **place}, timeout)

    def _accept(self, call: Call) -> None:
        try:
            page = call.result()
        except Gone as gone:
            log.info("Taking a new snapshot of %s. %s", self._plugin, gone.message)
            self._start_over()
            return
        except Unavailable as error:
            if not self._is_ready:
                raise
            log.warning("Still trying to mirror %s. %s", self._plugin, error.message)
            return
        if self._listing.is_over:
            self._take_changes(page)
        else:
            self._take_entities(page)
        if self._draft is not None and self._listing.is_over and self._after >= self._listed_at:
            self._show(self._draft)

    def _take_entities(self, page: Object) -> None:
        if self._store is None:
            self._store, self._after = page["store"], page["head"]
        if self._store != page["store"] or self._draft is None:
            self._start_over()
            return
        self._draft.update((entity.key, entity.state) for entity in self._listing.take(page))
        self._listed_at = page["head"]

    def _take_changes(self, page: Object) -> None:
        states = self._shown if self._draft is None else self._draft
        for change in page["changes"]:
            key, state = change["key"], change["state"]
            # The topic of the key `a` is `PLUGIN/a/`, which the prefix `a/` matches too.
            if not key.startswith(self._prefix):
                continue
            if state is None:
                states.pop(key, None)
            else:
                states[key] = state
            if self._draft is None and self._on_change:
                self._on_change(key, state)
        self._after = page["next"]
        if self._draft is None:
            self._seq = self._after

    def _show(self, states: Object) -> None:
        before, self._shown, self._draft, self._seq, self._is_ready = self._shown, states, None, self._after, True
        if self._on_change:
            for key in sorted(before.keys() | states.keys()):
                if not is_same(before.get(key), states.get(key)):
                    self._on_change(key, states.get(key))
