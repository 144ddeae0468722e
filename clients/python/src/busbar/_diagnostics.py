"""What the daemon tells of an entity's past and of unfinished work, as values."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._errors import BusError, error_of
from ._json import Object, parse_time
from ._messages import Notice, Origin, Reply, notices_of, origin_of, reply_of


@dataclass(frozen=True, slots=True, kw_only=True)
class Pending:
    """An unfinished follow-up that is neither parked nor a timer.

    Attributes:
        attempts: How many attempts have failed.
        waits_for: `worker`, `retry`, `turn` or `parked`.
        behind: The id of the parked follow-up that it waits for.
        sender: The plugin and the key of the entity that sent it.
    """

    id: str
    command: str
    key: str
    attempts: int
    waits_for: str
    behind: str | None = None
    data: dict[str, Any] = field(default_factory=dict, compare=False)
    sender: tuple[str, str] | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Timer:
    """A timer that an entity has set, or a client's schedule.

    Attributes:
        sender: The plugin and the key of the entity that set it.
        client: The listed client whose schedule it is.
        every: The seconds between the firings of a repeating schedule.
    """

    id: str
    command: str
    key: str
    data: dict[str, Any]
    due: datetime
    name: str | None = None
    sender: tuple[str, str] | None = None
    client: str | None = None
    every: float | None = None
    cron: str | None = None
    zone: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Parked:
    """A follow-up, a timer or a group's change that waits for an admin to retry or discard it.

    Attributes:
        attempts: How many attempts have failed.
        error: That of the last attempt.
        detail: The cause of an `internal` error.
        holding: How many follow-ups wait behind it.
        sender: The plugin and the key of the entity that sent it.
        due: When a timer was due.
        name: A timer's name.
        client: The listed client whose schedule it is.
        group: The consumer group that could not handle the change `seq`.
    """

    id: str
    command: str
    plugin: str
    key: str
    data: dict[str, Any]
    attempts: int
    error: BusError
    detail: str | None = None
    holding: int = 0
    sender: tuple[str, str] | None = None
    due: datetime | None = None
    name: str | None = None
    client: str | None = None
    group: str | None = None
    seq: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FailedAttempt:
    """An attempt that ended in an error which is not stored. `detail` is the cause of an `internal` one."""

    time: datetime
    id: str
    command: str
    error: BusError
    detail: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    """An entity, with up to 100 each of the timers and follow-ups that it sent or that are aimed at it.

    Attributes:
        waiting: How many clients' commands wait for it or run now.
        failures: Its latest 20 failed attempts since the daemon started, newest first.
    """

    version: int
    state: Any
    waiting: int
    timers: tuple[Timer, ...]
    pending: tuple[Pending, ...]
    parked: tuple[Parked, ...]
    failures: tuple[FailedAttempt, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryEntry:
    """A command that an entity got. The fields from `seq` to `meta` are those of its `Change`, if it made one.

    Attributes:
        data: Its arguments, unless they are secret.
        error: Its refusal.
        erased: Whether an erasure has taken what it held.
        origin: Where a link copied its change from.
    """

    time: datetime
    command: str
    id: str
    data: dict[str, Any] | None
    outcome: Literal["changed", "refused", "unchanged"]
    error: BusError | None = None
    seq: int | None = None
    state: Any = None
    notices: tuple[Notice, ...] = ()
    client: str | None = None
    cause: str | None = None
    flow: str | None = None
    meta: dict[str, str] = field(default_factory=dict)
    erased: bool = False
    origin: Origin | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """What has become of an id.

    Attributes:
        reply: The stored reply, with a refusal in its `error`.
        parked: Whether it is `running` only in that it waits for an admin.
    """

    status: Literal["unknown", "running", "done"]
    reply: Reply | None = None
    parked: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """A command of a flow, or a timer that one set.

    Attributes:
        status: `pending`, `parked`, `done`, `refused`, `gave_up` or `discarded`; for a timer also `set` or `cancelled`.
        cause: The id of the command that sent it.
        seq: Its change, if it made one.
        time: When it ran or ended.
        due: When a timer is due.
        error: Its refusal, why it gave up, or the error of its last attempt.
        waits_for: If it is pending, as in `Pending`. So are `attempts` and `behind`.
        timers: Those that it set. Each begins a flow of its own, which its id traces.
    """

    id: str
    command: str
    plugin: str
    key: str
    status: str
    cause: str | None = None
    seq: int | None = None
    time: datetime | None = None
    due: datetime | None = None
    error: BusError | None = None
    waits_for: str | None = None
    attempts: int = 0
    behind: str | None = None
    timers: tuple["Step", ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """A flow's commands, a generation at a time.

    Attributes:
        settled: Whether no step is pending or parked. Timers do not count.
        stuck: Whether a step, a timer that one set, or anything that such a timer led to is parked.
        truncated: Whether there are more steps than these.
        pruned: Whether retention has removed a step.
    """

    settled: bool
    stuck: bool
    steps: tuple[Step, ...]
    truncated: bool = False
    pruned: bool = False


def _time_in(entry: Object, name: str) -> datetime | None:
    return parse_time(entry[name]) if name in entry else None


def _error_in(entry: Object) -> BusError | None:
    return error_of(entry) if "error" in entry else None


def _plugin_of(entry: Object) -> str:
    """The command's name does not tell if it is `bus.put` or `bus.erase`."""
    return str(entry.get("plugin") or entry["command"].partition(".")[0])


def _envelope_of(entry: Object) -> Object:
    """The fields that pending and parked follow-ups and timers have in common."""
    sender = (entry["from"]["plugin"], entry["from"]["key"]) if "from" in entry else None
    return {name: entry[name] for name in ("id", "command", "key")} | {"data": entry.get("data", {}), "sender": sender}


def pending_of(entry: Object) -> Pending:
    return Pending(
        **_envelope_of(entry), attempts=entry["attempts"], waits_for=entry["waits_for"], behind=entry.get("behind")
    )


def timer_of(entry: Object) -> Timer:
    return Timer(
        **_envelope_of(entry),
        due=parse_time(entry["due"]),
        name=entry.get("name"),
        client=entry.get("client"),
        every=entry["every_ms"] / 1000 if "every_ms" in entry else None,
        cron=entry.get("cron"),
        zone=entry.get("zone"),
    )


def parked_of(entry: Object) -> Parked:
    return Parked(
        **_envelope_of(entry),
        plugin=_plugin_of(entry),
        attempts=entry["attempts"],
        error=error_of(entry),
        detail=entry.get("detail"),
        holding=entry.get("holding", 0),
        due=_time_in(entry, "due"),
        name=entry.get("name"),
        client=entry.get("client"),
        group=entry.get("group"),
        seq=entry.get("seq"),
    )


def _failed_attempt_of(entry: Object) -> FailedAttempt:
    return FailedAttempt(
        time=parse_time(entry["time"]),
        id=entry.get("id", ""),
        command=entry["command"],
        error=error_of(entry),
        detail=entry.get("detail"),
    )


def inspection_of(result: Object) -> Inspection:
    return Inspection(
        version=result["version"],
        state=result["state"],
        waiting=result["waiting"],
        timers=tuple(map(timer_of, result["timers"])),
        pending=tuple(map(pending_of, result["pending"])),
        parked=tuple(map(parked_of, result["parked"])),
        failures=tuple(map(_failed_attempt_of, result["failures"])),
    )


def history_entry_of(entry: Object) -> HistoryEntry:
    return HistoryEntry(
        time=parse_time(entry["time"]),
        command=entry["command"],
        id=entry["id"],
        data=entry.get("data"),
        outcome=entry.get("outcome", "changed"),
        error=_error_in(entry),
        seq=entry.get("seq"),
        state=entry.get("state"),
        notices=notices_of(entry),
        client=entry.get("client"),
        cause=entry.get("cause"),
        flow=entry.get("flow"),
        meta=entry.get("meta", {}),
        erased=entry.get("erased", False),
        origin=origin_of(entry),
    )


def status_of(result: Object) -> Status:
    reply = reply_of(result["reply"]) if "reply" in result else None
    return Status(status=result["status"], reply=reply, parked=result.get("parked", False))


def _step_of(entry: Object) -> Step:
    return Step(
        id=entry["id"],
        command=entry["command"],
        plugin=_plugin_of(entry),
        key=entry.get("key", ""),
        status=entry["status"],
        cause=entry.get("cause"),
        seq=entry.get("seq"),
        time=_time_in(entry, "time"),
        due=_time_in(entry, "due"),
        error=_error_in(entry),
        waits_for=entry.get("waits_for"),
        attempts=entry.get("attempts", 0),
        behind=entry.get("behind"),
        timers=tuple(map(_step_of, entry.get("timers", ()))),
    )


def trace_of(result: Object) -> Trace:
    return Trace(
        settled=result["settled"],
        stuck=result.get("stuck", False),
        steps=tuple(map(_step_of, result["steps"])),
        truncated=result.get("truncated", False),
        pruned=result.get("pruned", False),
    )
