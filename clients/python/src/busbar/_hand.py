"""The tasks that a worker holds, and the reports that it owes. Several threads share them. Nothing here waits."""

import math
import threading
from collections import deque
from typing import Literal

from ._json import Object, encode
from ._use_cases import REPORT_LIMIT

# A task that has not begun after this long is passed, and a report waits no longer for the rest of its batch.
HOLD_SECONDS = 0.25
REPORTS_IN_A_REQUEST = 10_000
_SHORTEST_HOLD = 0.01


Kind = Literal["outcome", "pass", "extend"]
# Its kind, its task and its text. There is one for every task, and a plain tuple is the cheapest to make.
Report = tuple[Kind, Object, bytes]


class Hand:
    """A task waits, then runs, and then is a report. One that waits too long is a report too, which passes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Object] = deque()
        self._running: dict[str, Object] = {}
        # These are the running tasks whose tokens the daemon has called stale.
        self._lost: set[str] = set()
        # After a time-out or the daemon's restart, a task can come for an entity whose earlier one is still running.
        self._behind_a_run: dict[str, tuple[Object, float]] = {}
        self._reports: deque[Report] = deque()
        self._extend_every = math.inf
        self._extend_at = math.inf
        self._pass_at = math.inf
        self.hold = HOLD_SECONDS

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def owed(self) -> int:
        return len(self._reports)

    def running_tasks(self) -> list[Object]:
        with self._lock:
            return list(self._running.values())

    def is_overdue(self, now: float) -> bool:
        """Whether the latest batch has taken so long that its reports must not wait for the rest of it."""
        return now >= self._pass_at

    def take(self, tasks: list[Object], lease: float, now: float) -> None:
        """Adds a batch. No task of the one before may still be waiting."""
        with self._lock:
            # A third leaves time for an extension that is late or lost.
            self._extend_every = lease / 3
            self.hold = max(min(HOLD_SECONDS, self._extend_every), _SHORTEST_HOLD)
            self._extend_at = min(self._extend_at if self._running else math.inf, now + self._extend_every)
            self._pass_at = now + self.hold
            self._waiting.extend(tasks)

    def begin(self, now: float, slots: int = 1) -> Object | None:
        """The next task to run, if there is one that is not too late, and fewer than `slots` are running."""
        with self._lock:
            if now >= self._pass_at:
                self._pass_waiting()
            while self._waiting and len(self._running) < slots:
                task = self._waiting.popleft()
                key = task["key"]
                if key not in self._running:
                    self._running[key] = task
                    return task
                self._behind_a_run[key] = (task, self._pass_at)
            return None

    def finish(self, task: Object, report: bytes) -> None:
        with self._lock:
            del self._running[task["key"]]
            self._reports.append(("outcome", task, report))
            if self._behind_a_run and (behind := self._behind_a_run.pop(task["key"], None)):
                self._pass(behind[0])

    def pass_all(self) -> None:
        """Gives back every task that has not begun."""
        with self._lock:
            self._pass_late(math.inf)

    def pass_late(self, now: float) -> None:
        with self._lock:
            self._pass_late(now)

    def due_extensions(self, now: float) -> list[Report]:
        """Once one lease needs extending, all are extended, so that they share a request."""
        with self._lock:
            if now < self._extend_at or not self._running:
                return []
            self._extend_at = now + self._extend_every
            self._lost &= {task["task"] for task in self._running.values()}
            tasks = [task for task in self._running.values() if task["task"] not in self._lost]
        return [("extend", task, encode({"task": task["task"], "extend": True})) for task in tasks]

    def stop_extending(self, task: Object) -> None:
        with self._lock:
            self._lost.add(task["task"])

    def take_reports(self, most: int = REPORTS_IN_A_REQUEST) -> list[Report]:
        """The oldest reports, as many as a request holds."""
        taken: list[Report] = []
        room = REPORT_LIMIT
        with self._lock:
            while self._reports and len(taken) < most and (room := room - len(self._reports[0][2])) >= 0:
                taken.append(self._reports.popleft())
        return taken

    def put_back(self, reports: list[Report]) -> None:
        """Keeps reports that may not have arrived for the next request."""
        with self._lock:
            self._reports.extendleft(report for report in reversed(reports) if report[0] != "extend")

    def _pass_late(self, now: float) -> None:
        if now >= self._pass_at:
            self._pass_waiting()
        for key in [key for key, (_, pass_at) in self._behind_a_run.items() if now >= pass_at]:
            self._pass(self._behind_a_run.pop(key)[0])

    def _pass_waiting(self) -> None:
        while self._waiting:
            self._pass(self._waiting.popleft())

    def _pass(self, task: Object) -> None:
        self._reports.append(("pass", task, encode({"task": task["task"], "pass": True})))
