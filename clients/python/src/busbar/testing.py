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
    _order: "_Order | None" = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(eq=False)
class _Order:
    """An entry of a report's `send`."""

    send: Object
    source: tuple[str, str]
    meta: Mapping[str, str]
    due: datetime


@dataclass(frozen=True)
class _Stored:
    state: Any = None
    view: Any = None
    state_version: int = 1
    version: int = 0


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
        self._pending: deque[_Order] = deque()
        self._timers: list[_Order] = []
        self._seq = 0

    def send(
        self,
        command: str,
        key: str,
        data: Mapping[str, Any] | None = None,
        *,
        client: str | None = None,
        meta: Mapping[str, str] | None = None,
    ) -> Reply:
        """Like `Client.send`, as the listed client of that name."""
        reply = self._run({"command": command, "key": key, "data": data or {}, "client": client, "meta": meta or {}})
        if not reply["ok"]:
            raise error_of(reply)
        self._settle()
        return reply_of(reply)

    def state(self, plugin: str, key: str) -> Any:
        """An entity's whole state, whatever its view hides; `None` if it does not exist."""
        return copy.deepcopy(self._entities.get((plugin, key), _Stored()).state)

    def put(self, plugin: str, key: str, state: Any, *, state_version: int = 1) -> None:
        """Stores a state without a command, such as one that an earlier release wrote."""
        self._seq += 1
        self._entities[plugin, key] = _Stored(decode(encode(state)), decode(encode(state)), state_version, self._seq)

    def advance(self, by: float | timedelta) -> None:
        """Moves the clock on by so many seconds, and runs the timers that come due, each at its own time."""
        end = self.now + (by if isinstance(by, timedelta) else timedelta(seconds=by))
        if end < self.now:
            raise ValueError("The clock cannot go back.")
        while (timer := min(self._timers, key=lambda order: order.due, default=None)) and timer.due <= end:
            self._timers.remove(timer)
            self.now = timer.due
            self._pending.append(timer)
            self._settle()
        self.now = end

    def answer(
        self, follow_up: FollowUp, *, state: Any = None, result: Any = None, error: Refused | None = None
    ) -> None:
        """Plays the other plugin: takes a follow-up off `sent`, and runs its `then` command with this reply."""
        order = self.sent.pop(self.sent.index(follow_up))._order
        if error:
            reply = _failure({"code": "refused", "reason": error.reason, "message": error.message})
        else:
            reply = {"ok": True, "state": state, "result": result}
        if order:
            self._pass_back({"id": new_id(), **reply}, order)
        self._settle()

    def _settle(self) -> None:
        for _ in range(_STEP_LIMIT):
            if not self._pending:
                return
            order = self._pending.popleft()
            command, key, data = order.send["command"], order.send["key"], order.send["data"]
            if command.partition(".")[0] not in self._plugins:
                self.sent.append(FollowUp(command, key, data, _order=order))
                continue
            reply = self._run({"command": command, "key": key, "data": data, "meta": order.meta, "follow_up": True})
            if not reply["ok"] and reply["error"]["code"] != "refused":
                raise AssertionError(f"The follow-up {command} on {key!r} would be parked: {error_of(reply)}")
            self._pass_back(reply, order)
        raise AssertionError(f"The flow has not ended after {_STEP_LIMIT} steps.")

    def _pass_back(self, reply: Object, order: _Order) -> None:
        if then := order.send.get("then"):
            send = {"command": then, "key": order.source[1], "data": reply}
            self._pending.append(_Order(send, order.source, order.meta, self.now))

    def _run(self, request: Object) -> Object:
        plugin, id = request["command"].partition(".")[0], new_id()
        if plugin not in self._plugins:
            return _failure({"code": "unknown_command", "message": f"The sandbox has no plugin {plugin}."})
        address = (plugin, request["key"])
        old = self._entities.get(address, _Stored())
        task = {"task": id, "id": id, "time": self.now, "attempt": 1, **request}
        task |= {"state": old.state, "state_version": old.state_version, "version": old.version}
        report = decode(self._plugins[plugin].run(decode(encode(task))))
        if "reject" in report or "refuse" in report:
            return {"id": id, **_failure(report.get("reject") or {"code": "refused", **report["refuse"]})}
        self._take_orders(report, address, request["meta"])
        return {"ok": True, "id": id, "result": report.get("result"), **self._commit(report, address, old)}

    def _commit(self, report: Object, address: tuple[str, str], old: _Stored) -> Object:
        state, notices = report.get("state"), report.get("notices", [])
        view, state_version = report.get("view", state), report.get("state_version", 1)
        if not notices and is_same([state, view, state_version], [old.state, old.view, old.state_version]):
            return {"version": old.version, "state": view}
        self._seq += 1
        self.notices += [Notice(**notice) for notice in notices]
        new = _Stored() if state is None else _Stored(state, view, state_version, self._seq)
        self._entities[address] = copy.deepcopy(new)
        return {"seq": self._seq, "version": new.version, "state": view, "notices": notices}

    def _take_orders(self, report: Object, source: tuple[str, str], meta: Mapping[str, str]) -> None:
        def cancel(name: str | None) -> None:
            for orders in (self._timers, self._pending):
                for order in [order for order in orders if order.source == source and "name" in order.send]:
                    if name in (None, order.send["name"]):
                        orders.remove(order)

        for name in [None] if report.get("delete") else report.get("cancel", ()):
            cancel(name)
        for send in report.get("send", ()):
            if "name" in send:
                cancel(send["name"])
            order = _Order(send, source, meta, self.now + timedelta(milliseconds=send.get("after_ms", 0)))
            (self._timers if order.due > self.now else self._pending).append(order)


def _failure(error: Object) -> Object:
    return {"ok": False, "error": error}
