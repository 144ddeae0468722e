"""Has SIGTERM and SIGINT stop a worker, but not the processes that it forks."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGTERM, signal.SIGINT)

# These are the handlers from before the worker's, for as long as the worker's are installed.
_replaced: dict[int, Any] = {}
_forking = threading.local()


@contextmanager
def on_first_signal(action: Callable[[], None]) -> Iterator[None]:
    """A second signal has its usual effect, so a use case that hangs can still be interrupted."""

    def handle(*_: object) -> None:
        _restore_handlers()
        action()

    for number in _SIGNALS:
        _replaced.setdefault(number, signal.getsignal(number))
        signal.signal(number, handle)
    try:
        yield
    finally:
        _restore_handlers()


def _restore_handlers() -> None:
    for number, handler in list(_replaced.items()):
        signal.signal(number, signal.SIG_DFL if handler is None else handler)
    _replaced.clear()


def _before_fork() -> None:
    """Blocks the signals. Otherwise one that reached the child before its handlers were restored would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS) if _replaced else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    _restore_handlers()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
