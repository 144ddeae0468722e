"""A worker's loop over `bus.work`."""

import logging
import os
import sys
import traceback
from collections.abc import Callable

from . import _clock
from ._calls import Call
from ._client import Client
from ._errors import Unavailable
from ._json import Object, encode
from ._use_cases import REPORT_LIMIT, UseCases

# The long poll is short, because a worker that is told to stop waits for its end: tasks may be on their way already.
WAIT_MS = 1000
TIMEOUT = 5.0
# A batch is sized to take about this long, so slow use cases get one task at a time and stay inside their leases.
BATCH_SECONDS = 0.05
# Reports wait no longer than this for the rest of a batch that has turned out slow.
REPORT_SECONDS = 0.25

log = logging.getLogger("busbar")


class WorkLoop:
    """Takes tasks, runs their use cases and reports the outcomes, until `is_stopping()`."""

    def __init__(self, use_cases: UseCases, client: Client, batch: int, is_stopping: Callable[[], bool]) -> None:
        self._use_cases = use_cases
        self._client = client
        self._batch = batch
        self._is_stopping = is_stopping
        self._process = os.getpid()
        self._limit = 1
        self._reports: list[bytes] = []
        self._report_bytes = 0
        self._commands_by_token: dict[str, str] = {}
        self._is_serving = False

    def run(self) -> None:
        while not self._is_stopping():
            self._run_batch(self._exchange(self._limit))
        if self._reports:
            self._exchange(0)
        if self._reports:
            log.warning("Stopping with %d tasks unreported. They will be run again.", len(self._reports))

    def _run_batch(self, tasks: list[Object]) -> None:
        began_at = reported_at = _clock.now()
        for task in tasks:
            report = self._run_task(task)
            if self._report_bytes + len(report) > REPORT_LIMIT and not self._report_early():
                return
            self._reports.append(report)
            self._report_bytes += len(report)
            self._commands_by_token[task["task"]] = task["command"]
            if _clock.now() - reported_at > REPORT_SECONDS and task is not tasks[-1]:
                if not self._report_early():
                    return
                reported_at = _clock.now()
        if tasks:
            affordable = BATCH_SECONDS * len(tasks) / max(_clock.now() - began_at, 1e-6)
            self._limit = max(min(int(affordable), 2 * self._limit, self._batch), 1)

    def _report_early(self) -> bool:
        """Reports in the middle of a batch. If that fails, the daemon offers the rest again when their leases end."""
        self._exchange(0)
        return not self._reports

    def _run_task(self, task: Object) -> bytes:
        """Returns the task's report. A child that the use case has forked ends here, so that it is no second worker."""
        try:
            report = self._use_cases.run(task)
        except BaseException as error:
            if os.getpid() != self._process or _is_meant_for_the_worker(error):
                raise
            log.exception("%s on %r failed.", task["command"], task["key"])
            summary = "".join(traceback.format_exception_only(error)).strip()[:2000]
            return encode({"task": task["task"], "fail": summary.encode(errors="backslashreplace").decode()})
        if os.getpid() != self._process:
            sys.exit(0)
        return report

    def _exchange(self, limit: int) -> list[Object]:
        """Sends the reports and asks for tasks. Reports that may not have arrived are kept for the next time."""
        call = self._request(limit)
        overdue_at = _clock.now() + 2 * WAIT_MS / 1000
        self._client._complete(call, lambda: self._is_stopping() and not self._reports and _clock.now() > overdue_at)
        if call.reply is None and call.error is None and self._is_stopping():
            return []
        try:
            result = call.result()
        except Unavailable as error:
            log.warning("Still trying to serve %s. %s", self._use_cases.plugin, error.message)
            self._is_serving = False
            return []
        if not self._is_serving:
            log.info("Serving %s.", self._use_cases.plugin)
            self._is_serving = True
        if result["stale"]:
            log.warning("%d reports came after their commands had ended or the daemon restarted.", len(result["stale"]))
        for rejection in result["rejected"]:
            command = self._commands_by_token.get(rejection["task"])
            log.error("The daemon rejected the outcome of %s: %s", command, rejection["error"]["message"])
        self._reports.clear()
        self._report_bytes = 0
        self._commands_by_token.clear()
        return list(result["tasks"])

    def _request(self, limit: int) -> Call:
        arguments: Object = {"plugin": self._use_cases.plugin, "limit": limit, "wait_ms": WAIT_MS}
        if not self._is_serving:
            arguments |= {"commands": self._use_cases.describe(), "wait_ms": 0}
        # Each report was encoded on its own, so that one which JSON cannot hold fails only its own task.
        body = b'{"command":"bus.work","data":{"done":[%b],%b}' % (b",".join(self._reports), encode(arguments)[1:])
        return Call("", body, TIMEOUT)


def _is_meant_for_the_worker(error: BaseException) -> bool:
    """Ctrl-C and the killing of a greenlet end the worker. `sys.exit` or a cancellation ends only the use case."""
    greenlet = sys.modules.get("greenlet")
    return isinstance(error, KeyboardInterrupt) or (greenlet is not None and isinstance(error, greenlet.GreenletExit))
