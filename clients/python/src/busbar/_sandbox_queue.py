"""The sandbox's unfinished follow-ups and timers: which may run now, and when that next changes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ._errors import BusError
from ._json import Object
from ._messages import new_id
from ._sandbox_journal import Address, fields_of_failure
from ._sandbox_schedules import Firings
from ._sandbox_store import address_of

# These are the defaults of the daemon's `[retry]`.
ATTEMPTS = 20
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0

_INSPECTED = 100
_READY = ("worker", "retry")


def pause_after(failures: int) -> timedelta:
    return timedelta(seconds=min(FIRST_PAUSE * 2 ** min(failures - 1, 20), LONGEST_PAUSE))


def source_of_schedules(client: str | None) -> Address:
    """Stands for a client where an entity would be. No plugin has this name."""
    return "bus", client or ""


@dataclass(eq=False)
class Send:
    """An entry of a report's `send`, or a schedule's next firing, with who sent it and what has become of it.

    Attributes:
        cause: The id of the command that sent or set it.
        flow: The id of its flow's first command. A timer has none, since it begins a flow.
        firings: Those of its schedule, if it is a client's.
    """

    entry: Object
    source: Address
    meta: Mapping[str, str]
    due: datetime
    cause: str
    flow: str | None = None
    firings: Firings | None = None
    id: str = field(default_factory=lambda: f"~{new_id()}")
    failures: int = 0
    error: BusError | None = None
    retry_at: datetime | None = None
    is_parked: bool = False
    has_successor: bool = False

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
        self.retry_at = now + pause_after(self.failures)

    @property
    def request(self) -> Object:
        request = {name: self.entry[name] for name in ("command", "key", "data")}
        request |= {"meta": self.meta, "cause": self.cause} | ({"flow": self.flow} if self.flow else {})
        return request | ({"client": self.source[1] or None} if self.firings else {"follow_up": True})

    @property
    def listing(self) -> Object:
        """What `bus.timers`, `bus.pending` and `bus.parked` show of it, but for what it waits for."""
        listing = self.request | {"id": self.id, "attempts": self.failures}
        if self.is_timer:
            # A repeating schedule's name passes to its next firing.
            listing |= {"due": self.due, "name": None if self.has_successor else self.entry.get("name")}
        if self.error:
            listing |= fields_of_failure(self.error.details)
        sender = {"from": {"plugin": self.source[0], "key": self.source[1]}}
        return listing | (self.firings.fields if self.firings else sender)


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

    def finish(self, send: Send, now: datetime) -> None:
        """Removes it. If it is a firing of a schedule that repeats, the next is set."""
        if send in self:
            self.remove(send)
            self._repeat(send, now)

    def park(self, send: Send, now: datetime) -> None:
        send.is_parked = True
        self._repeat(send, now)
        if send.has_successor and send.error and not send.error.retry:
            # Each firing would meet the same error, so only the latest is kept.
            for other in self:
                if other is not send and other.firings is send.firings and other.is_parked:
                    self.remove(other)

    def _repeat(self, send: Send, now: datetime) -> None:
        if send.firings and not send.has_successor and (due := send.firings.after(max(now, send.due))):
            send.has_successor = True
            self.add(Send(send.entry, send.source, send.meta, due, send.cause, firings=send.firings))

    def hand_out(self, send: Send) -> None:
        """Leaves it to the test. It stays unfinished, and can expire or be cancelled."""
        del self._inside[send]

    def cancel(self, source: Address, name: str | None) -> bool:
        """Ends the source's timer of that name, or all its named timers. Returns whether there were any."""
        named = [send for send in self if send.source == source and "name" in send.entry and not send.has_successor]
        cancelled = [send for send in named if name in (None, send.entry["name"])]
        for send in cancelled:
            self.remove(send)
        return bool(cancelled)

    def concerning(self, address: Address) -> Object:
        """The `timers`, `pending` and `parked` of `bus.inspect`."""
        sends = [send for send in self if address in (send.source, send.target)]
        timers = sorted((send for send in sends if send.is_timer and not send.is_parked), key=lambda send: send.due)
        waits = dict(self.waits())
        pending = [send.listing | {"waits_for": waits[send]} | self._behind(send) for send in sends if send in waits]
        parked = [send.listing | {"holding": self._holding(send)} for send in sends if send.is_parked]
        lists = {"timers": [send.listing for send in timers], "pending": pending, "parked": parked}
        return {name: entries[:_INSPECTED] for name, entries in lists.items()}

    def _line_of(self, send: Send) -> list[Send]:
        """The follow-ups that keep their order with this one, which is no timer."""
        return [each for each in self if not each.is_timer and (each.source, each.target) == (send.source, send.target)]

    def _behind(self, send: Send) -> Object:
        first = self._line_of(send)[0]
        return {"behind": first.id} if first.is_parked else {}

    def _holding(self, send: Send) -> int:
        return 0 if send.is_timer else len(self._line_of(send)) - 1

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
