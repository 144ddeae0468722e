"""The asyncio client's mirror."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from . import _clock
from ._calls import Call
from ._mirror_base import MirrorBase


class AsyncMirror(MirrorBase):
    """`Mirror`, kept current by a task. `AsyncClient.mirror` makes one."""

    def __init__(
        self,
        complete: Callable[[Call], Awaitable[Call]],
        timeout: float,
        plugin: str,
        prefix: str,
        on_change: Callable[[str, Any], object] | None,
        limit_bytes: int | None,
    ) -> None:
        super().__init__(timeout, plugin, prefix, on_change, limit_bytes)
        self._complete = complete
        self._next_update: asyncio.Future[None] | None = None

    async def __aenter__(self) -> "AsyncMirror":
        self._begin()
        while not self._is_filled:
            await self._update()
        self._task = asyncio.create_task(self._keep_current())
        self._task.add_done_callback(self._note_stop)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_inherited:
            return
        self._has_ended = True
        self._task.cancel()
        await asyncio.wait([self._task])

    async def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits until `condition()` is true, testing it after each update. Returns `False` if time runs out first."""
        began_at = _clock.now()
        while not self._meets(condition):
            remaining = None if timeout is None else began_at + timeout - _clock.now()
            if remaining is not None and remaining <= 0:
                return False
            if self._next_update is None:
                self._next_update = asyncio.get_running_loop().create_future()
            # Before Python 3.12, `asyncio.wait_for` would drop a cancellation that comes together with an update.
            await asyncio.wait([self._next_update], timeout=remaining)
        return True

    async def _update(self) -> None:
        self._accept(await self._complete(self._next_call()))
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        if self._next_update:
            self._next_update.set_result(None)
            self._next_update = None

    async def _keep_current(self) -> None:
        try:
            while True:
                await self._update()
        except Exception as error:
            self._fail(error)

    def _note_stop(self, task: "asyncio.Task[None]") -> None:
        """Something other than the end of the block may stop the task, as a program that cancels all its tasks does."""
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error and not self._has_ended:
            self._fail(error)
        self._wake_waiters()
