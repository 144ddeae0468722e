"""The event loop on which use cases that are coroutines run, unless the program gives one."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

# A loop lasts as long as its process, because use cases keep connections and locks that are bound to it.
_by_process: dict[int, asyncio.AbstractEventLoop] = {}


def shared() -> asyncio.AbstractEventLoop:
    process = os.getpid()
    if process not in _by_process:
        loop = asyncio.new_event_loop()
        if _by_process.setdefault(process, loop) is loop:
            threading.Thread(target=_run, args=[loop], name="busbar-coroutines", daemon=True).start()
        else:
            loop.close()
    return _by_process[process]


def complete(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Waits for a coroutine on the shared loop."""
    future = asyncio.run_coroutine_threadsafe(coroutine, shared())
    try:
        return future.result()
    finally:
        future.cancel()


def is_current(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the caller is running on that loop."""
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that calls `sys.exit` takes its loop down with it, and the other tasks still need that.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
