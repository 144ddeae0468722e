"""A worker's loop over `bus.work`."""

import asyncio
import logging
import math
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from . import _clock
from ._calls import Call
from ._client import Client
from ._errors import BusError, Unavailable
from ._hand import REPORTS_IN_A_REQUEST, Hand, Report
from ._json import Object, encode
from ._runners import InTurn, SideBySide
from ._use_cases import UseCases

# The long poll is short, because a worker that is told to stop waits for its end: tasks may be on their way already.
WAIT_MS = 1000
TIMEOUT = 5.0
# A batch is sized to take about this long, so slow use cases get one task at a time.
BATCH_SECONDS = 0.05
# A stop that takes longer than this says what it waits for, and names so many of the tasks.
QUIET_STOP_SECONDS = 1.0
_TASKS_NAMED = 10

_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f]+")

log = logging.getLogger("busbar")


@dataclass(frozen=True)
class Settings:
    name: str | None
    release: int
    concurrency: int
    batch: int = 1000

    def __post_init__(self) -> None:
        if self.name is not None and not (_NAME.fullmatch(self.name) and len(self.name.encode()) <= 200):
            raise ValueError(f"name must have 1 to 200 bytes and no control characters, unlike {self.name!r}.")
        if type(self.release) is not int or self.release < 0:
            raise ValueError(f"release must be a whole number from 0 up, not {self.release!r}.")
        if not 1 <= self.concurrency <= 4096:
            raise ValueError(f"concurrency must be from 1 to 4096, not {self.concurrency}.")
        if not 1 <= self.batch <= 10_000:
            raise ValueError(f"batch must be from 1 to 10000, not {self.batch}.")


class WorkLoop:
    """Takes tasks, has them run and reports the outcomes, until `is_stopping()`.

    A quick batch's reports go with the request for the next. All that cannot wait for that request is sent by a second
    thread, the keeper: extensions, passes, and the reports of a slow batch or of tasks that run side by side.
    """

    def __init__(
        self,
        use_cases: UseCases,
        client: Client,
        settings: Settings,
        loop: asyncio.AbstractEventLoop | None,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._use_cases = use_cases
        self._client = client
        self._settings = settings
        self._is_stopping = is_stopping
        self._process = os.getpid()
        self._name = settings.name or f"{socket.gethostname()[:100]}/{self._process}"
        self._hand = Hand()
        self._has_reports = threading.Event()
        self._runner: InTurn | SideBySide
        if settings.concurrency == 1 and not use_cases.has_coroutines:
            self._runner = InTurn(use_cases, self._hand, is_stopping)
        else:
            slots = settings.concurrency
            self._runner = SideBySide(use_cases, self._hand, is_stopping, slots, loop, self._has_reports.set)
        self._limit = 1
        self._is_serving = False
        self._is_superseded = False
        self._needs_keeper = True
        self._explain_stop_at: float | None = None

    def run(self) -> None:
        keeper = threading.Thread(target=self._keep, name="busbar-leases", daemon=True)
        keeper.start()
        try:
            self._serve()
            self._needs_keeper = False
            self._has_reports.set()
            keeper.join()
            self._report_the_rest()
        finally:
            self._needs_keeper = False
            if os.getpid() == self._process:
                self._runner.close()

    def _serve(self) -> None:
        try:
            while not self._is_stopping():
                self._ask()
                self._work()
        except BusError:
            self._wind_down()
            raise
        self._wind_down()

    def _wind_down(self) -> None:
        self._hand.pass_all()
        self._runner.wait()

    def _work(self) -> None:
        began_at = _clock.now()
        if begun := self._runner.work():
            affordable = BATCH_SECONDS * begun / max(_clock.now() - began_at, 1e-6)
            self._limit = max(min(int(affordable), 2 * self._limit, self._settings.batch), 1)

    def _ask(self) -> None:
        """Sends the reports and asks for tasks, unless there are more reports than one request holds."""
        reports = self._hand.take_reports()
        limit = min(max(self._limit, self._runner.free_slots), self._settings.batch)
        arguments: Object = {"limit": 0} if reports and self._hand.owed else {"limit": limit, "wait_ms": WAIT_MS}
        if not self._is_serving:
            arguments |= {"commands": self._use_cases.describe(), "wait_ms": 0}
        overdue_at = _clock.now() + 2 * WAIT_MS / 1000
        result = self._exchange(
            reports, arguments, lambda: self._is_stopping() and not reports and _clock.now() > overdue_at
        )
        if result is None:
            return
        if not self._is_serving:
            log.info("Serving %s.", self._use_cases.plugin)
            self._is_serving = True
        if arguments["limit"]:
            self._note_superseded(result.get("superseded", False))
        self._hand.take(result["tasks"], result["lease_ms"] / 1000, _clock.now())

    def _note_superseded(self, is_superseded: bool) -> None:
        if is_superseded and not self._is_superseded:
            log.info("Standing by, since a worker with a higher release serves %s.", self._use_cases.plugin)
        elif self._is_superseded and not is_superseded:
            log.info("The higher release has left. Serving %s again.", self._use_cases.plugin)
        self._is_superseded = is_superseded

    def _report_the_rest(self) -> None:
        while reports := self._hand.take_reports():
            if self._exchange(reports, {"limit": 0}) is None:
                log.warning("Stopping with %d tasks unreported. They will be run again.", self._hand.owed)
                return

    def _keep(self) -> None:
        # Under gevent this is a greenlet, which a fork copies.
        while self._needs_keeper and os.getpid() == self._process:
            is_prompted = self._has_reports.wait(self._hand.hold / 5)
            self._has_reports.clear()
            try:
                if self._needs_keeper and os.getpid() == self._process:
                    self._tend(is_prompted)
            except (BusError, RuntimeError):
                # A right is lost, or the client is closed. The next request for tasks meets that too, and raises it.
                time.sleep(WAIT_MS / 1000)

    def _tend(self, is_prompted: bool) -> None:
        now = _clock.now()
        is_stopping = self._is_stopping()
        if is_stopping:
            self._hand.pass_all()
            self._explain_stop(now)
        else:
            self._hand.pass_late(now)
        reports = self._hand.due_extensions(now)
        if is_prompted or (self._hand.running and (is_stopping or self._hand.is_overdue(now))):
            reports += self._hand.take_reports(REPORTS_IN_A_REQUEST - len(reports))
        if reports:
            self._exchange(reports, {"limit": 0}, lambda: not self._needs_keeper and not _has_outcome(reports))
            if is_prompted and self._hand.owed:
                self._has_reports.set()

    def _explain_stop(self, now: float) -> None:
        if self._explain_stop_at is None:
            self._explain_stop_at = now + QUIET_STOP_SECONDS
        if now >= self._explain_stop_at and (tasks := self._hand.running_tasks()):
            self._explain_stop_at = math.inf
            more = f" and {len(tasks) - _TASKS_NAMED} more" if len(tasks) > _TASKS_NAMED else ""
            log.warning("Waiting for %s%s to end before stopping.", ", ".join(map(_title, tasks[:_TASKS_NAMED])), more)

    def _exchange(
        self, reports: list[Report], arguments: Object, unless: Callable[[], bool] = lambda: False
    ) -> Object | None:
        """The result of one `bus.work`. Without one, the reports are kept for the next time."""
        call = self._request(reports, arguments)
        try:
            self._client._complete(call, unless)
            is_abandoned = call.reply is None and call.error is None and unless()
            result: Object | None = None if is_abandoned else call.result()
        except Unavailable as error:
            log.warning("Still trying to serve %s. %s", self._use_cases.plugin, error.message)
            self._is_serving = False
            result = None
        except (BusError, RuntimeError):
            self._hand.put_back(reports)
            raise
        if result is None:
            self._hand.put_back(reports)
        elif result["stale"] or result["rejected"]:
            self._note_ignored(reports, result)
        return result

    def _request(self, reports: list[Report], arguments: Object) -> Call:
        sender = {"plugin": self._use_cases.plugin, "worker": self._name, "release": self._settings.release}
        # Each report was encoded on its own, so that one which JSON cannot hold fails only its own task.
        done = b",".join([text for _, _, text in reports])
        return Call(
            "", b'{"command":"bus.work","data":{"done":[%b],%b}' % (done, encode(sender | arguments)[1:]), TIMEOUT
        )

    def _note_ignored(self, reports: list[Report], result: Object) -> None:
        tokens = set(result["stale"])
        stale = [(kind, task) for kind, task, _ in reports if task["task"] in tokens]
        for kind, task in stale:
            if kind == "extend":
                self._hand.stop_extending(task)
                # An extension that its own task's outcome has overtaken is stale too, and means nothing.
                if any(task is each for each in self._hand.running_tasks()):
                    log.warning(
                        "%s is still running, but it has timed out, its lease has ended or the daemon restarted. "
                        "Its outcome will be ignored, and it holds one of %d slots until it returns.",
                        _title(task),
                        self._settings.concurrency,
                    )
        if late := sum(kind == "outcome" for kind, _ in stale):
            log.warning("%d reports came after their commands had ended or the daemon restarted.", late)
        commands = {task["task"]: task["command"] for _, task, _ in reports}
        for rejection in result["rejected"]:
            command = commands.get(rejection["task"])
            log.error("The daemon rejected the outcome of %s: %s", command, rejection["error"]["message"])


def _title(task: Object) -> str:
    return f"{task['command']} on {task['key']!r}"


def _has_outcome(reports: list[Report]) -> bool:
    return any(kind == "outcome" for kind, _, _ in reports)
