"""The two ways to run the tasks in hand: in turn on the worker's own thread, or side by side."""

import asyncio
import logging
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn

from . import _clock, _event_loop
from ._hand import Hand
from ._json import Object, encode
from ._use_cases import UseCases, summary_of_error

# A stop is only a flag, since a signal handler sets it. So a thread that waits looks at it this often.
_CHECK_SECONDS = 0.05

log = logging.getLogger("busbar")


class InTurn:
    """Runs one task at a time on the calling thread, where signals, forks and thread-bound resources work as usual."""

    free_slots = 1

    def __init__(self, use_cases: UseCases, hand: Hand, is_stopping: Callable[[], bool]) -> None:
        self._use_cases = use_cases
        self._hand = hand
        self._is_stopping = is_stopping
        self._process = os.getpid()

    def work(self) -> int:
        """Returns when the worker is ready for more tasks, and says how many it began."""
        begun = 0
        while not self._is_stopping() and (task := self._hand.begin(_clock.now())):
            report = self._run(task)
            self._hand.finish(task, report)
            begun += 1
        return begun

    def wait(self) -> None:
        """No task is running once `work` has returned."""

    def close(self) -> None:
        """There is nothing to release."""

    def _run(self, task: Object) -> bytes:
        """Returns the task's report. A child that the use case has forked ends here, so that it is no second worker."""
        try:
            report = self._use_cases.run(task)
        except BaseException as error:
            if os.getpid() != self._process or is_meant_for_the_worker(error):
                raise
            return _failure_report(task, error)
        if os.getpid() != self._process:
            sys.exit(0)
        return report


class SideBySide:
    """Runs up to `slots` tasks at once: plain functions on threads, and coroutines on an event loop."""

    def __init__(
        self,
        use_cases: UseCases,
        hand: Hand,
        is_stopping: Callable[[], bool],
        slots: int,
        loop: asyncio.AbstractEventLoop | None,
        on_report: Callable[[], None],
    ) -> None:
        self._use_cases = use_cases
        self._hand = hand
        self._is_stopping = is_stopping
        self._slots = slots
        self._loop = loop
        self._on_report = on_report
        self._process = os.getpid()
        self._has_finished_one = threading.Event()
        self._for_threads: queue.SimpleQueue[Object | None] = queue.SimpleQueue()
        self._thread_count = 0
        self._idle_threads = threading.Semaphore(0)
        self._coroutines: set[Future[bytes]] = set()

    @property
    def free_slots(self) -> int:
        return self._slots - self._hand.running

    def work(self) -> int:
        """Returns when the worker is ready for more tasks, and says how many it began."""
        begun = 0
        while not self._is_stopping():
            self._has_finished_one.clear()
            if task := self._hand.begin(_clock.now(), self._slots):
                self._start(task)
                begun += 1
            elif self.free_slots and not self._hand.waiting:
                break
            else:
                self._has_finished_one.wait(_CHECK_SECONDS)
        return begun

    def wait(self) -> None:
        """Returns when no task is running."""
        while self._hand.running:
            self._has_finished_one.wait(_CHECK_SECONDS)
            self._has_finished_one.clear()

    def close(self) -> None:
        """Cancels the coroutines that are left, and has each thread end after its task."""
        for future in self._coroutines.copy():
            future.cancel()
        for _ in range(self._thread_count):
            self._for_threads.put(None)

    def _start(self, task: Object) -> None:
        try:
            if self._use_cases.is_coroutine(task):
                self._start_coroutine(task)
            else:
                self._start_on_thread(task)
        except RuntimeError as error:
            # The system has no thread left, or the program has closed its loop.
            self._finish(task, _failure_report(task, error))

    def _start_on_thread(self, task: Object) -> None:
        if not self._idle_threads.acquire(blocking=False):
            # These are not a `ThreadPoolExecutor`'s, with which a use case that hangs would outlast a second Ctrl-C.
            threading.Thread(target=self._serve, name=f"busbar-task-{self._thread_count}", daemon=True).start()
            self._thread_count += 1
        self._for_threads.put(task)

    def _serve(self) -> None:
        while task := self._for_threads.get():
            try:
                report = self._checked(self._use_cases.run(task))
            except BaseException as error:
                report = self._failed(task, error)
            self._idle_threads.release()
            self._finish(task, report)

    def _start_coroutine(self, task: Object) -> None:
        async def run() -> bytes:
            try:
                return self._checked(await self._use_cases.run_coroutine(task))
            except BaseException as error:
                return self._failed(task, error)

        def finish(future: Future[bytes]) -> None:
            self._coroutines.discard(future)
            self._finish(
                task, _failure_report(task, asyncio.CancelledError()) if future.cancelled() else future.result()
            )

        future = asyncio.run_coroutine_threadsafe(run(), self._loop or _event_loop.shared())
        self._coroutines.add(future)
        future.add_done_callback(finish)

    def _checked(self, report: bytes) -> bytes:
        if os.getpid() != self._process:
            _end_forked_child(SystemExit())
        return report

    def _failed(self, task: Object, error: BaseException) -> bytes:
        if os.getpid() != self._process:
            _end_forked_child(error)
        return _failure_report(task, error)

    def _finish(self, task: Object, report: bytes) -> None:
        self._hand.finish(task, report)
        self._has_finished_one.set()
        self._on_report()


def is_meant_for_the_worker(error: BaseException) -> bool:
    """Ctrl-C and the killing of a greenlet end the worker. `sys.exit` or a cancellation ends only the use case."""
    greenlet = sys.modules.get("greenlet")
    return isinstance(error, KeyboardInterrupt) or (greenlet is not None and isinstance(error, greenlet.GreenletExit))


def _failure_report(task: Object, error: BaseException) -> bytes:
    log.error("%s on %r failed.", task["command"], task["key"], exc_info=error)
    return encode({"task": task["task"], "fail": summary_of_error(error)})


def _end_forked_child(error: BaseException) -> NoReturn:
    """Exits as the interpreter would for that exception. A child of another thread has no main thread to do it."""
    status = 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        else:
            traceback.print_exception(error)
        sys.stdout.flush()
    finally:
        os._exit(status)
