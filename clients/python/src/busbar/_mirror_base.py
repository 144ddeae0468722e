"""What a mirror holds, what it asks next and what it makes of the answer. Its subclasses do the waiting."""

import os
import threading
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any

from ._calls import Call, bus_call
from ._errors import Gone, Unavailable
from ._json import Object, is_same
from ._readers import Place, check_callback, log, poll_wait_ms
from ._requests import PAGE, entities, given


class MirrorBase(Mapping[str, Any]):
    """The states of a plugin's entities by key, kept up by a snapshot and then the changes after it.

    A snapshot's pages are from different moments. It is shown only once the changes have caught up with the last.
    Likewise a batch is shown only once all its changes have come.
    """

    def __init__(
        self,
        timeout: float,
        plugin: str,
        prefix: str,
        on_change: Callable[[str, Any], object] | None,
        limit_bytes: int | None,
    ) -> None:
        check_callback("on_change", on_change)
        self._timeout = timeout
        self._plugin = plugin
        self._prefix = prefix
        self._on_change = on_change
        self._limit_bytes = limit_bytes
        self._process = os.getpid()
        self._shown: Object = {}
        # It is held while a batch is applied. It is re-entrant for a signal handler that reads during a read.
        self._lock = threading.RLock()
        self._seq = 0
        self._is_filled = False
        self._has_ended = False
        self._failure: Exception | None = None
        self._start_over()

    @property
    def seq(self) -> int:
        """Every change up to this one is in the mirror."""
        if self._is_filled:
            self._check_current()
        return self._seq

    def __getitem__(self, key: str) -> Any:
        with self._reading():
            return self._shown[key]

    # Mapping's own `in` and `get` would take a KeyError that stopped the mirror for a missing key.
    def __contains__(self, key: object) -> bool:
        with self._reading():
            return key in self._shown

    def get(self, key: str, default: Any = None) -> Any:
        """An entity's state, or `default` if it does not exist."""
        with self._reading():
            return self._shown.get(key, default)

    def __len__(self) -> int:
        with self._reading():
            return len(self._shown)

    def __iter__(self) -> Iterator[str]:
        return iter(self._copy())

    def items(self) -> ItemsView[str, Any]:
        """The keys and states of this moment."""
        return self._copy().items()

    def values(self) -> ValuesView[Any]:
        """The states of this moment."""
        return self._copy().values()

    def _copy(self) -> Object:
        with self._reading():
            return self._shown.copy()

    def _reading(self) -> AbstractContextManager[object]:
        self._check_current()
        # Once nothing writes, no lock is needed, and a forked child might never get it.
        return nullcontext() if self._has_ended else self._lock

    @property
    def _is_inherited(self) -> bool:
        """Whether this process was forked inside the `with` block, and so lacks what keeps the mirror current."""
        return not self._has_ended and self._process != os.getpid()

    def _check_current(self) -> None:
        if self._failure:
            # Without this, the traceback would grow at every read.
            raise self._failure.with_traceback(self._failure_traceback)
        if not self._is_filled:
            raise RuntimeError("A mirror is filled when its `with` block begins.")
        if self._is_inherited:
            raise RuntimeError("A mirror is not kept current in a forked child. Make another there with `mirror`.")

    def _begin(self) -> None:
        if self._is_filled:
            raise RuntimeError("A mirror serves only one `with` block. Make another with `mirror`.")
        self._process = os.getpid()

    def _meets(self, condition: Callable[[], object]) -> bool:
        """Raises if no update can come, even when the condition does not read the mirror."""
        self._check_current()
        if condition():
            return True
        if self._has_ended:
            raise RuntimeError("The mirror's `with` block has ended, so it will not change again.")
        return False

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            # A `SystemExit` or a cancellation must not end whoever reads the mirror.
            cause = error
            error = RuntimeError(f"The mirror was stopped by {type(cause).__name__}.")
            error.__cause__ = cause
        log.error("The mirror of %s has stopped: %s", self._plugin, error)
        self._failure_traceback = error.__traceback__
        self._failure = error

    def _start_over(self) -> None:
        self._snapshot: Object | None = {}
        self._listing = entities(self._plugin, self._prefix, self._limit_bytes)
        self._place: Place | None = None
        self._listed_at = 0
        self._part_of_batch: list[Object] = []

    def _next_call(self) -> Call:
        if self._place is None or not self._listing.is_over:
            return self._listing.next_call(self._timeout, ends_if_refused=self._is_filled)
        wait_ms = poll_wait_ms(self._timeout) if self._snapshot is None else 0
        topic = f"{self._plugin}/{self._prefix}"
        arguments = given(topic=topic, limit=PAGE, limit_bytes=self._limit_bytes, wait_ms=wait_ms)
        return bus_call("changes", arguments | self._place.arguments(), self._timeout, ends_if_refused=self._is_filled)

    def _accept(self, call: Call) -> None:
        try:
            page = call.result()
        except Gone as gone:
            log.info("Taking a new snapshot of %s. %s", self._plugin, gone.message)
            self._start_over()
            return
        except Unavailable as error:
            if not self._is_filled:
                raise
            log.warning("Still trying to mirror %s. %s", self._plugin, error.message)
            return
        if self._snapshot is None:
            self._seq = self._take_changes(page, self._shown)
        elif self._may_be_rewound(page):
            self._start_over()
        elif not self._listing.is_over:
            self._take_entities(page, self._snapshot)
        elif (seq := self._take_changes(page, self._snapshot)) >= self._listed_at:
            self._show(self._snapshot, seq)

    def _may_be_rewound(self, page: Object) -> bool:
        """Whether the snapshot may hold states from a history that this page is no part of.

        The daemon checks only the place of the first page, and a rewind may have undone no more than later ones show.
        """
        if self._place is None:
            return False
        is_same_term = page["store"] == self._place.store and page.get("term") == self._place.term
        return not is_same_term or page["head"] < self._listed_at

    def _take_entities(self, page: Object, snapshot: Object) -> None:
        if self._place is None:
            self._place = Place.of_page(page, page["head"])
        snapshot.update((entity.key, entity.state) for entity in self._listing.take(page))
        self._listed_at = page["head"]

    def _take_changes(self, page: Object, states: Object) -> int:
        """Returns the seq up to which `states` now has every change."""
        # The topic of the key `a` is `PLUGIN/a/`, which the prefix `a/` matches too.
        changes = self._part_of_batch + [each for each in page["changes"] if each["key"].startswith(self._prefix)]
        self._part_of_batch = []
        self._place = Place.of_page(page, page["next"])
        for last, together in groupby(changes, lambda each: each["batch"]["last"] if "batch" in each else each["seq"]):
            if last > page["next"]:
                self._part_of_batch = list(together)
                return int(self._part_of_batch[0]["seq"]) - 1
            self._apply(list(together), states)
        return int(page["next"])

    def _apply(self, changes: list[Object], states: Object) -> None:
        with self._lock:
            for change in changes:
                if change["state"] is None:
                    states.pop(change["key"], None)
                else:
                    states[change["key"]] = change["state"]
        if self._snapshot is None and self._on_change:
            for change in changes:
                self._on_change(change["key"], change["state"])

    def _show(self, states: Object, seq: int) -> None:
        before = self._shown
        self._shown = states
        self._snapshot = None
        self._seq = seq
        self._is_filled = True
        if self._on_change:
            for key in sorted(before.keys() | states.keys()):
                if not is_same(before.get(key), states.get(key)):
                    self._on_change(key, states.get(key))
