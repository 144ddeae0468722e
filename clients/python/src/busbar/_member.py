"""A member of a consumer group: what it holds, what it asks next and what it makes of the answer. It never waits."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from . import _clock
from ._calls import Call, bus_call
from ._errors import Park, Unavailable
from ._json import Object
from ._messages import Change, change_of
from ._readers import log
from ._requests import given
from ._use_cases import summary_of_error

# The long poll is short, because a member that is told to stop waits for its end: changes may be on their way already.
WAIT_MS = 1000
TIMEOUT = 5.0
# A member takes as many changes as it can handle in about this time, and gives back those not begun after the second.
BATCH_SECONDS = 0.1
LONGEST_HOLD = 1.0
# These keep a request well below the daemon's limit, whatever the handlers' errors say.
_TEXT_LIMIT = 2000
_REPORT_BYTES = 512 << 10


@dataclass(frozen=True)
class Membership:
    """What all the members that one `Group` runs have in common."""

    group: str
    topic: str | None
    start: Literal["oldest", "head"]
    lease: float
    batch: int

    def __post_init__(self) -> None:
        if not 0.001 <= self.lease <= 86_400:
            raise ValueError(f"lease must be a number of seconds from 0.001 up to a day, not {self.lease}.")
        if not 1 <= self.batch <= 10_000:
            raise ValueError(f"batch must be from 1 to 10000, not {self.batch}.")

    @property
    def hold(self) -> float:
        return min(self.lease / 3, LONGEST_HOLD)


@dataclass(eq=False)
class _Delivery:
    token: str
    changes: list[Change]
    handled: int = 0
    is_lost: bool = False

    def report(self, **outcome: str) -> Object:
        progress = {} if self.handled == len(self.changes) else {"handled": self.handled}
        return {"delivery": self.token, **progress, **outcome}


class Member:
    """Its owner alternates between `ask` and handling `changes`, and beside that calls `tend` when that is needed.

    No change but the first is begun once a third of the lease has gone. So only a running handler's lease is extended.
    """

    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        # This guards the three fields after it, which the blocking group's keeper uses from its own thread.
        self._lock = threading.Lock()
        self._waiting: deque[_Delivery] = deque()
        self._current: _Delivery | None = None
        self._reports: deque[Object] = deque()
        self._taken_at = 0.0
        self._limit = 1
        self._has_started = False

    # Handling

    def changes(self) -> Iterator[Change]:
        """Yields those in hand for as long as it may hold them. Each must be handled within `handling`."""
        count = 0
        while change := self._next_change():
            yield change
            count += 1
            if self._is_overdue:
                self.give_back()
        if count:
            affordable = BATCH_SECONDS * count / max(_clock.now() - self._taken_at, 1e-6)
            self._limit = max(min(int(affordable), 2 * self._limit, self._membership.batch), 1)

    @contextmanager
    def handling(self, change: Change) -> Iterator[None]:
        """Notes how the handler ends. What is no `Exception`, such as a cancellation, leaves the change unhandled."""
        try:
            yield
        except Park as park:
            log.warning("Parking %s: %s", self._title(change), park)
            self._conclude(park=_text_of(str(park) or "The handler parked it."))
        except Exception as error:
            log.exception("Handling %s failed.", self._title(change))
            self._conclude(fail=_text_of(summary_of_error(error)))
        else:
            self._conclude()

    def give_back(self) -> None:
        """Lets others have all that is unhandled. No handler may be running."""
        with self._lock:
            if self._current:
                self._reports.append(self._current.report())
                self._current = None
            self._give_back_waiting()

    def _next_change(self) -> Change | None:
        with self._lock:
            if self._current is None and self._waiting:
                self._current = self._waiting.popleft()
            return self._current.changes[self._current.handled] if self._current else None

    def _conclude(self, **outcome: str) -> None:
        with self._lock:
            delivery = self._current
            assert delivery is not None
            if not outcome:
                delivery.handled += 1
            if outcome or delivery.handled == len(delivery.changes):
                self._reports.append(delivery.report(**outcome))
                self._current = None

    def _give_back_waiting(self) -> None:
        self._reports.extend(delivery.report() for delivery in self._waiting)
        self._waiting.clear()

    @property
    def _is_overdue(self) -> bool:
        return _clock.now() - self._taken_at >= self._membership.hold

    def _title(self, change: Change) -> str:
        return f"change {change.seq} of {change.plugin} {change.key!r} for the group {self._membership.group}"

    # Requests. The owner completes each one's call inside its `with` block.

    @property
    def has_reports(self) -> bool:
        return bool(self._reports)

    @property
    def needs_tending(self) -> bool:
        """Whether a slow handler is running."""
        delivery = self._current
        return delivery is not None and not delivery.is_lost and self._is_overdue

    @contextmanager
    def ask(self) -> Iterator[Call]:
        """Reports, and asks for more unless that takes several requests. It waits out an outage."""
        reports = self._take_reports()
        wanted = {"limit": 0} if self._reports else {"limit": self._limit, "wait_ms": WAIT_MS}
        try:
            with self._exchange(reports, wanted) as call:
                yield call
        except Unavailable as error:
            log.warning("Still trying to consume for the group %s. %s", self._membership.group, error.message)

    @contextmanager
    def tend(self) -> Iterator[Call]:
        """Extends the running handler's lease, and keeps nothing else waiting for it."""
        with self._lock:
            self._give_back_waiting()
            extensions = [{"delivery": self._current.token, "extend": True}] if self._current else []
        with self._exchange(extensions + self._take_reports(), {"limit": 0}) as call:
            yield call

    @contextmanager
    def report(self) -> Iterator[Call]:
        """Only reports, as a member that stops does. If that fails, the reports are dropped."""
        try:
            with self._exchange(self._take_reports(), {"limit": 0}) as call:
                yield call
        except Exception as error:
            log.warning("Stopping with %d deliveries unreported, which will come again. %s", len(self._reports), error)
            self._reports.clear()

    def _take_reports(self) -> list[Object]:
        reports = []
        size = 0
        with self._lock:
            while self._reports and size < _REPORT_BYTES:
                reports.append(self._reports.popleft())
                # JSON takes at most six bytes for a character.
                size += 200 + 6 * len(reports[-1].get("fail", "") + reports[-1].get("park", ""))
        return reports

    @contextmanager
    def _exchange(self, reports: list[Object], wanted: Object) -> Iterator[Call]:
        membership = self._membership
        arguments = given(group=membership.group, topic=membership.topic, start=membership.start, done=reports)
        arguments |= {"lease_ms": round(membership.lease * 1000), **wanted}
        call = bus_call("consume", arguments, TIMEOUT, ends_if_refused=self._has_started)
        try:
            yield call
        finally:
            with self._lock:
                if call.reply and call.reply["ok"]:
                    self._accept(call.reply["result"], reports)
                else:
                    self._reports.extend(report for report in reports if "extend" not in report)
        call.success()

    def _accept(self, result: Object, reports: list[Object]) -> None:
        self._has_started = True
        if result["deliveries"]:
            self._taken_at = _clock.now()
        for each in result["deliveries"]:
            self._waiting.append(_Delivery(each["delivery"], [change_of(change, result) for change in each["changes"]]))
        stale = set(result["stale"])
        if self._current and self._current.token in stale:
            self._current.is_lost = True
            title = self._title(self._current.changes[self._current.handled])
            log.warning("The handler of %s is still running, but its lease has ended or the daemon restarted.", title)
        if late := sum(report["delivery"] in stale and "extend" not in report for report in reports):
            log.warning("%d reports came after their leases had ended or the daemon restarted.", late)


def _text_of(message: str) -> str:
    return message[:_TEXT_LIMIT].encode(errors="backslashreplace").decode()
