"""A worker's loop over `bus.work`."""

import logging
import time
import traceback
from collections.abc import Callable

from ._calls import Call
from ._client import Client
from ._errors import Unavailable
from ._json import Object, encode
from ._use_cases import REPORT_LIMIT, UseCases

# A worker that is told to stop lets its poll run out, since tasks may already be on their way to it.
WAIT_MS = 1000
TIMEOUT = 5.0
# A batch is sized to take about this long, so slow use cases get one task at a time and stay inside their leases.
BATCH_SECONDS = 0.05
# Reports wait no longer than this for the rest of a batch that has turned out slow.
REPORT_SECONDS = 0.25

log = logging.getLogger("busbar")


class Shift:
    def __init__(self, use_cases: UseCases, client: Client, batch: int, is_stopping: Callable[[], bool]) -> None:
        self._use_cases, self._client, self._batch, self._is_stopping = use_cases, client, batch, is_stopping
        self._limit = 1
        self._reports: list[bytes] = []
        self._report_bytes = 0
        self._commands: dict[str, str] = {}
        self._is_in_touch = False

    def run(self) -> None:
        while not self._is_stopping():
            self._perform(self._exchange(self._limit))
        if self._reports:
            self._exchange(0)
        if self._reports:
            log.warning("Stopping with %d tasks unreported. They will be run again.", len(self._reports))

    def _perform(self, tasks: list[Object]) -> None:
        began = reported = time.monotonic()
        for task in tasks:
            report = self._report_on(task)
            if self._report_bytes + len(report) > REPORT_LIMIT and not self._deliver():
                return
            self._reports.append(report)
            self._report_bytes += len(report)
            self._commands[task["task"]] = task["command"]
            if time.monotonic() - reported > REPORT_SECONDS and task is not tasks[-1]:
                if not self._deliver():
                    return
                reported = time.monotonic()
        if tasks:
            affordable = BATCH_SECONDS * len(tasks) / max(time.monotonic() - began, 1e-6)
            self._limit = max(min(int(affordable), 2 * self._limit, self._batch), 1)

    def _deliver(self) -> bool:
        """Reports in the middle of a batch. If that fails, the rest of the batch is left to its leases."""
        self._exchange(0)
        return not self._reports

    def _report_on(self, task: Object) -> bytes:
        try:
            return self._use_cases.run(task)
        except Exception as error:
            log.exception("%s on %r failed.", task["command"], task["key"])
            summary = "".join(traceback.format_exception_only(error)).strip()[:2000]
            return encode({"task": task["task"], "fail": summary.encode(errors="backslashreplace").decode()})

    def _exchange(self, limit: int) -> list[Object]:
        """Hands in the reports and asks for tasks. Reports that may not have arrived are kept for the next time."""
        call = self._request(limit)
        overdue = time.monotonic() + 2 * WAIT_MS / 1000
        self._client._complete(call, lambda: self._is_stopping() and not self._reports and time.monotonic() > overdue)
        if call.reply is None and call.error is None and self._is_stopping():
            return []
        try:
            result = call.result()
        except Unavailable as error:
            log.warning("Still trying to serve %s. %s", self._use_cases.plugin, error.message)
            self._is_in_touch = False
            return []
        if not self._is_in_touch:
            log.info("Serving %s.", self._use_cases.plugin)
        if result["stale"]:
            log.warning("%d reports came after their commands had ended or the daemon restarted.", len(result["stale"]))
        for rejection in result["rejected"]:
            command = self._commands.get(rejection["task"])
            log.error("The daemon rejected the outcome of %s: %s", command, rejection["error"]["message"])
        self._reports, self._report_bytes, self._commands, self._is_in_touch = [], 0, {}, True
        return list(result["tasks"])

    def _request(self, limit: int) -> Call:
        arguments: Object = {"plugin": self._use_cases.plugin, "limit": limit, "wait_ms": WAIT_MS}
        if not self._is_in_touch:
            arguments |= {"commands": self._use_cases.describe(), "wait_ms": 0}
        # Each report was encoded on its own, so that one which JSON cannot hold fails only its own task.
        body = b'{"command":"bus.work","data":{"done":[%b],%b}' % (b",".join(self._reports), encode(arguments)[1:])
        return Call("", body, TIMEOUT)
