"""The sandbox's unfinished follow-ups and timers: which may run now, and when that next changes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ._errors import BusError
from ._json import Object
from ._messages import new_id
from ._sandbox_store import Address, address_of

# These are the defaults of the daemon's `[retry]`.
ATTEMPTS = 20
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0

_READY = ("worker", "retry")


@dataclass(eq=False)
class Send:
    """An entry of a report's `send`, with the entity that sent it and what has become of it."""

    entry: Object
    source: Address
    meta: Mapping[str, str]
    due: datetime
    id: str = field(default_factory=lambda: f"~{new_id()}")
    failures: int = 0
    error: BusError | None = None
    retry_at: datetime | None = None
    is_parked: bool = False

    @property
    def target(self) -> Address:
        return address_of(self.entry)

    @property
    def is_timer(self) -> bool:
        return "name" in self.entry or self.entry.get("after_ms", 0) > 0

    @property
    def may_give_up(self) -> bool:
        return "attempts" in self.entry or "expires_ms" in self.entry

    @property
    def has_attempts_left(self) -> bool:
        return bool(self.failures < self.entry.get("attempts", ATTEMPTS))

    @property
    def expires_at(self) -> datetime | None:
        return self.due + timedelta(milliseconds=self.entry["expires_ms"]) if "expires_ms" in self.entry else None

    def pause(self, now: datetime) -> None:
        self.retry_at = now + timedelta(seconds=min(FIRST_PAUSE * 2 ** min(self.failures - 1, 20), LONGEST_PAUSE))


class Queue:
    """Follow-ups from one entity to another keep their order. A timer neither waits for them nor holds them up."""

    def __init__(self) -> None:
        self._sends: dict[Send, None] = {}
        # Those that the test has been given to answer are not in here.
        self._inside: dict[Send, None] = {}
        self._expiring: dict[Send, datetime] = {}

    def __iter__(self) -> Iterator[Send]:
        return iter(list(self._sends))

    def __contains__(self, send: object) -> bool:
        return send in self._sends

    def add(self, send: Send) -> None:
        self._sends[send] = self._inside[send] = None
        if send.expires_at:
            self._expiring[send] = send.expires_at

    def remove(self, send: Send) -> None:
        for sends in (self._sends, self._inside, self._expiring):
            sends.pop(send, None)

    def hand_out(self, send: Send) -> None:
        """Leaves it to the test. It stays unfinished, and can expire or be cancelled."""
        del self._inside[send]

    def cancel(self, source: Address, name: str | None) -> None:
        """Ends the entity's timer of that name, or all its named timers."""
        for send in self:
            if send.source == source and "name" in send.entry and name in (None, send.entry["name"]):
                self.remove(send)

    def waits(self) -> Iterator[tuple[Send, str]]:
        """Each that is neither parked nor a timer, with what `bus.pending` would say that it waits for."""
        on_offer: dict[Address, Send] = {}
        for send, what in _waits(send for send in self._sends if not send.is_timer):
            # Workers are offered one command of an entity at a time.
            is_behind_another = what == "worker" and on_offer.setdefault(send.target, send) is not send
            yield send, "turn" if is_behind_another else what

    def next_expired(self, now: datetime) -> Send | None:
        return next((send for send, time in self._expiring.items() if time <= now), None)

    def next_ready(self, now: datetime) -> Send | None:
        waits = _waits(send for send in self._inside if send.due <= now)
        return next((send for send, what in waits if what in _READY and (send.retry_at or now) <= now), None)

    def next_time(self, now: datetime) -> datetime | None:
        times = [*(send.retry_at or send.due for send in self._inside), *self._expiring.values()]
        return min((time for time in times if time > now), default=None)


def _waits(sends: Iterable[Send]) -> Iterator[tuple[Send, str]]:
    heads: dict[tuple[Address, Address], Send] = {}
    for send in sends:
        head = send if send.is_timer else heads.setdefault((send.source, send.target), send)
        if send.is_parked:
            continue
        if head is not send:
            yield send, "parked" if head.is_parked else "turn"
        else:
            yield send, "retry" if send.retry_at else "worker"
