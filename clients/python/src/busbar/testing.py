"""Tests workers with no daemon."""

import copy
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from ._errors import Refused, error_of
from ._json import Object, decode, encode, is_same
from ._messages import Notice, Reply, new_id, reply_of
from ._worker import Worker

__all__ = ["FollowUp", "Sandbox"]

_STEP_LIMIT = 10_000


@dataclass(frozen=True)
class FollowUp:
    """A command that a use case sent to a plugin outside the sandbox."""

    command: str
    key: str
    data: dict[str, Any] = field(default_factory=dict)
    _send: "_Send | None" = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(eq=False)
class _Send:
    """An entry of a report's `send`, with the entity that sent it and the time at which it is to run."""

    entry: Object
    source: tuple[str, str]
    meta: Mapping[str, str]
    due: datetime


@dataclass(frozen=True)
class _Stored:
    state: Any = None
    view: Any = None
    state_version: int = 1
    version: int = 0

    @property
    def has_view(self) -> bool:
        return not is_same(self.state, self.view)


@dataclass(frozen=True)
class _Outcome:
    """What is remembered of an id: the command, key and data that it was used with, and the reply."""

    request: bytes
    reply: bytes


class Sandbox:
    """Runs workers' use cases in memory, on a clock that only `advance` moves.

    Arguments and outcomes pass through JSON and the worker's own checks. Follow-ups among these workers run before
    `send` returns. What the daemon would answer with `internal`, or park, is raised with its traceback.

    Attributes:
        now: The time that tasks see.
        notices: Every notice so far, those of follow-ups and timers too.
        sent: The follow-ups to other plugins so far, less those that have been answered.
    """

    def __init__(self, *workers: Worker, now: datetime = datetime(2030, 1, 1, tzinfo=timezone.utc)) -> None:
        self.now = now
        self.notices: list[Notice] = []
        self.sent: list[FollowUp] = []
        self._plugins = {worker._use_cases.plugin: worker._use_cases for worker in workers}
        self._entities: dict[tuple[str, str], _Stored] = {}
        self._pending: deque[_Send] = deque()
        self._timers: list[_Send] = []
        self._outcomes: dict[tuple[str | None, str], _Outcome] = {}
        self._seq = 0

    def send(
        self,
        command: str,
        key: str,
        data: Mapping[str, Any] | None = None,
        *,
        client: str | None = None,
        meta: Mapping[str, str] | None = None,
        id: str | None = None,
    ) -> Reply:
        """Like `Client.send`, as the listed client of that name."""
        request = {"command": command, "key": key, "data": data or {}, "client": client, "meta": meta or {}}
        reply = self._run_once(request, new_id() if id is None else id)
        if not reply["ok"]:
            raise error_of(reply)
        self._run_pending()
        return reply_of(reply)

    def state(self, plugin: str, key: str) -> Any:
        """An entity's whole state, whatever its view hides; `None` if it does not exist."""
        return copy.deepcopy(self._entities.get((plugin, key), _Stored()).state)

    def put(self, plugin: str, key: str, state: Any, *, view: Any = None, state_version: int = 1) -> None:
        """Stores a state without a command, such as one that an earlier release wrote.

        Args:
            view: What that release showed to clients. Default: the whole state.
        """
        self._seq += 1
        view = state if view is None else view
        self._entities[plugin, key] = _Stored(decode(encode(state)), decode(encode(view)), state_version, self._seq)

    def advance(self, by: float | timedelta) -> None:
        """Moves the clock on by so many seconds, and runs the timers that come due, each at its own time."""
        end = self.now + (by if isinstance(by, timedelta) else timedelta(seconds=by))
        if end < self.now:
            raise ValueError("The clock cannot go back.")
        while (timer := min(self._timers, key=lambda send: send.due, default=None)) and timer.due <= end:
            self._timers.remove(timer)
            self.now = timer.due
            self._pending.append(timer)
            self._run_pending()
        self.now = end

    def answer(
        self, follow_up: FollowUp, *, state: Any = None, result: Any = None, error: Refused | None = None
    ) -> None:
        """Plays the other plugin: takes a follow-up off `sent`, and runs its `then` command with this reply."""
        send = self.sent.pop(self.sent.index(follow_up))._send
        if error:
            reply = _failure({"code": "refused", "reason": error.reason, "message": error.message})
        else:
            reply = {"ok": True, "state": state, "result": result}
        if send:
            self._queue_then({"id": new_id(), **reply}, send)
        self._run_pending()

    def _run_pending(self) -> None:
        for _ in range(_STEP_LIMIT):
            if not self._pending:
                return
            send = self._pending.popleft()
            command, key, data = (send.entry[name] for name in ("command", "key", "data"))
            if command.partition(".")[0] not in self._plugins:
                self.sent.append(FollowUp(command, key, data, _send=send))
                continue
            request = {"command": command, "key": key, "data": data, "meta": send.meta, "follow_up": True}
            reply = self._run(request, new_id())
            if not reply["ok"] and reply["error"]["code"] != "refused":
                raise AssertionError(f"The follow-up {command} on {key!r} would be parked: {error_of(reply)}")
            self._queue_then(reply, send)
        raise AssertionError(f"The flow has not ended after {_STEP_LIMIT} steps.")

    def _queue_then(self, reply: Object, send: _Send) -> None:
        if then := send.entry.get("then"):
            entry = {"command": then, "key": send.source[1], "data": reply}
            self._pending.append(_Send(entry, send.source, send.meta, self.now))

    def _run_once(self, request: Object, id: str) -> Object:
        """Runs a client's command, unless that client has used its id before."""
        identity = encode([request["command"], request["key"], request["data"]])
        if earlier := self._outcomes.get((request["client"], id)):
            if is_same(decode(earlier.request), decode(identity)):
                return {**decode(earlier.reply), "duplicate": True}
            message = "The id was used with another command, key or data."
            return {"id": id, **_failure({"code": "id_reused", "message": message})}
        reply = self._run(request, id)
        if reply["ok"] or reply["error"]["code"] == "refused":
            self._outcomes[request["client"], id] = _Outcome(identity, encode(reply))
        return reply

    def _run(self, request: Object, id: str) -> Object:
        plugin = request["command"].partition(".")[0]
        if plugin not in self._plugins:
            return _failure({"code": "unknown_command", "message": f"The sandbox has no plugin {plugin}."})
        address = (plugin, request["key"])
        old = self._entities.get(address, _Stored())
        task = {"task": id, "id": id, "time": self.now, "attempt": 1, **request}
        task |= {
            "state": old.state,
            "has_view": old.has_view,
            "state_version": old.state_version,
            "version": old.version,
        }
        report = decode(self._plugins[plugin].run(decode(encode(task))))
        if "reject" in report or "refuse" in report:
            return {"id": id, **_failure(report.get("reject") or {"code": "refused", **report["refuse"]})}
        self._schedule_sends(report, address, request["meta"])
        return {"ok": True, "id": id, "result": report.get("result"), **self._commit(report, address, old)}

    def _commit(self, report: Object, address: tuple[str, str], old: _Stored) -> Object:
        state = report.get("state")
        view = report.get("view", state)
        state_version = report.get("state_version", 1)
        notices = report.get("notices", [])
        if not notices and is_same([state, view, state_version], [old.state, old.view, old.state_version]):
            return {"version": old.version, "state": view}
        self._seq += 1
        self.notices += [Notice(**notice) for notice in notices]
        new = _Stored() if state is None else _Stored(state, view, state_version, self._seq)
        self._entities[address] = copy.deepcopy(new)
        return {"seq": self._seq, "version": new.version, "state": view, "notices": notices}

    def _schedule_sends(self, report: Object, source: tuple[str, str], meta: Mapping[str, str]) -> None:
        def cancel(name: str | None) -> None:
            for queue in (self._timers, self._pending):
                for send in [send for send in queue if send.source == source and "name" in send.entry]:
                    if name in (None, send.entry["name"]):
                        queue.remove(send)

        for name in [None] if report.get("delete") else report.get("cancel", ()):
            cancel(name)
        for entry in report.get("send", ()):
            if "name" in entry:
                cancel(entry["name"])
            send = _Send(entry, source, meta, self.now + timedelta(milliseconds=entry.get("after_ms", 0)))
            (self._timers if send.due > self.now else self._pending).append(send)


def _failure(error: Object) -> Object:
    return {"ok": False, "error": error}
