"""The blocking client's mirror."""

import threading
from collections.abc import Callable
from typing import Any

from ._calls import Call
from ._mirror_base import MirrorBase


class Mirror(MirrorBase):
    """A read-only dictionary from key to state that a thread keeps current. `Client.mirror` makes one.

    It waits out outages, and takes a new snapshot when changes are gone. If anything else stops it, such as a revoked
    right or an exception in `on_change`, reading raises that error. In a forked child, reading raises `RuntimeError`.
    """

    def __init__(
        self,
        complete: Callable[[Call, Callable[[], bool]], Call],
        timeout: float,
        plugin: str,
        prefix: str,
        on_change: Callable[[str, Any], object] | None,
        limit_bytes: int | None,
    ) -> None:
        super().__init__(timeout, plugin, prefix, on_change, limit_bytes)
        self._complete = complete
        self._updated = threading.Condition()
        self._stopping = threading.Event()

    def __enter__(self) -> "Mirror":
        self._begin()
        while not self._is_filled:
            self._update()
        self._thread = threading.Thread(target=self._keep_current, name=f"busbar mirror of {self._plugin}", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_inherited:
            return
        self._stopping.set()
        self._thread.join()
        with self._updated:
            self._has_ended = True
            self._updated.notify_all()

    def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits until `condition()` is true, testing it after each update. Returns `False` if time runs out first."""
        # In a forked child this raises before it can wait for a lock that the parent's thread held.
        self._check_current()
        with self._updated:
            return self._updated.wait_for(lambda: self._meets(condition), timeout)

    def _update(self) -> None:
        call = self._complete(self._next_call(), self._stopping.is_set)
        if not self._stopping.is_set():
            with self._updated:
                self._accept(call)
                self._updated.notify_all()

    def _keep_current(self) -> None:
        try:
            while not self._stopping.is_set():
                self._update()
        except BaseException as error:
            with self._updated:
                self._fail(error)
                self._updated.notify_all()
