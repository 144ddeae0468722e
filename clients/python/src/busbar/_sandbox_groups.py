"""The sandbox's consumer groups."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from . import _event_loop
from ._errors import BusError, Park
from ._json import Object
from ._messages import Change, new_id
from ._sandbox_journal import Journal, public_change_of, topic_of
from ._sandbox_queue import ATTEMPTS, pause_after
from ._use_cases import summary_of_error

_ROUND_LIMIT = 10_000

_log = logging.getLogger("busbar")


@dataclass(eq=False)
class Unhandled:
    """A change that a group has yet to handle."""

    group: str
    seq: int
    topic: str
    id: str = field(default_factory=lambda: f"~{new_id()}")
    failures: int = 0
    cause: str = ""
    retry_at: datetime | None = None
    is_parked: bool = False

    @property
    def error(self) -> BusError:
        return BusError("internal", self.cause, retry=True)

    def listing(self, change: Object) -> Object:
        """What `bus.parked` shows of it."""
        error = {"code": "internal", "message": self.cause, "retry": True}
        own = {"id": self.id, "group": self.group, "attempts": self.failures, "error": error, "detail": self.cause}
        return own | {name: change[name] for name in ("command", "plugin", "key", "seq")}


class SandboxGroup:
    """A consumer group in a sandbox. `Sandbox.group` makes one."""

    def __init__(
        self, name: str, topic: str, after: int, journal: Journal, now: Callable[[], datetime], expects_failures: bool
    ) -> None:
        self._name = name
        self._topic = topic
        self._read_up_to = after
        self._journal = journal
        self._now = now
        self._expects_failures = expects_failures
        self._unhandled: dict[int, Unhandled] = {}

    def run(self, handle: Callable[[Change], object]) -> None:
        """Calls `handle` for each change that is ready, including those that it causes, and then returns.

        `Park` parks the change. Any other exception is raised, and the change stays unhandled. If the sandbox expects
        failures, the change instead comes again once the clock has passed a pause, and in the end is parked.
        """
        for _ in range(_ROUND_LIMIT):
            self._read_journal()
            held_topics = set()
            for each in list(self._unhandled.values()):
                is_ready = not each.is_parked and (each.retry_at is None or each.retry_at <= self._now())
                if each.topic in held_topics or not is_ready or not self._deliver(each, handle):
                    held_topics.add(each.topic)
            if self._read_up_to == self._journal.head:
                return
        raise AssertionError(f"The group {self._name} is still causing changes after {_ROUND_LIMIT} rounds.")

    def _parked(self) -> list[Unhandled]:
        return [each for each in self._unhandled.values() if each.is_parked]

    def _skip(self, seq: int) -> None:
        del self._unhandled[seq]

    def _read_journal(self) -> None:
        for change in self._journal.changes(after=self._read_up_to):
            if (topic := topic_of(change)).startswith(self._topic):
                self._unhandled[change["seq"]] = Unhandled(self._name, change["seq"], topic)
        self._read_up_to = self._journal.head

    def _deliver(self, unhandled: Unhandled, handle: Callable[[Change], object]) -> bool:
        """Returns whether the change was handled."""
        try:
            if inspect.iscoroutine(outcome := handle(public_change_of(self._journal.change(unhandled.seq)))):
                _event_loop.complete(outcome)
        except Park as park:
            self._fail(unhandled, str(park) or "The handler parked it.", parks=True)
            return False
        except Exception as error:
            if not self._expects_failures:
                raise
            _log.exception("Handling change %d for the group %s failed.", unhandled.seq, self._name)
            self._fail(unhandled, summary_of_error(error), parks=unhandled.failures + 1 >= ATTEMPTS)
            return False
        self._skip(unhandled.seq)
        return True

    def _fail(self, unhandled: Unhandled, cause: str, parks: bool) -> None:
        unhandled.failures += 1
        unhandled.cause = cause
        unhandled.is_parked = parks
        unhandled.retry_at = None if parks else self._now() + pause_after(unhandled.failures)
