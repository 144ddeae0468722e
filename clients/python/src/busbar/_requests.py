"""The bus commands behind the clients' methods: what each asks, and what it makes of the result."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from ._calls import Call, bus_call
from ._diagnostics import (
    HistoryEntry,
    Inspection,
    Parked,
    Pending,
    Status,
    Timer,
    Trace,
    history_entry_of,
    inspection_of,
    parked_of,
    pending_of,
    status_of,
    timer_of,
    trace_of,
)
from ._json import Object
from ._messages import Entity, Schedule, entity_of, schedule_of
from ._task import milliseconds

PAGE = 1000
ERASURE_CHECK_SECONDS = 0.1

Value = TypeVar("Value")


@dataclass(frozen=True)
class Request(Generic[Value]):
    """A bus command, and how to read its result."""

    verb: str
    arguments: Object
    read: Callable[[Object], Value]
    id: str | None = None

    def call(self, timeout: float) -> Call:
        return bus_call(self.verb, self.arguments, timeout, id=self.id)


@dataclass
class Listing(Generic[Value]):
    """A place in a list that the daemon gives a page at a time.

    Attributes:
        member: The member of a page that has its items.
        cursor: The argument that takes a page's `next`.
        wanted: How many more items to take at most.
    """

    verb: str
    arguments: Object
    member: str
    read: Callable[[Object], Value]
    cursor: str = "after"
    wanted: int = sys.maxsize
    is_over: bool = False

    def next_call(self, timeout: float, *, ends_if_refused: bool = False) -> Call:
        arguments = {**self.arguments, "limit": min(self.wanted, PAGE)}
        return bus_call(self.verb, arguments, timeout, ends_if_refused=ends_if_refused)

    def take(self, page: Object) -> list[Value]:
        self.arguments[self.cursor] = page["next"]
        self.wanted -= len(page[self.member])
        self.is_over = page["next"] is None or self.wanted == 0
        return [self.read(item) for item in page[self.member]]


def given(**arguments: object) -> Object:
    """The arguments that differ from the protocol's defaults."""
    return {name: value for name, value in arguments.items() if value is not None and value is not False}


def _nothing(_: Object) -> None:
    return None


def _seq_of(result: Object) -> int:
    return int(result["seq"])


def _listed_entity_of(item: Object) -> Entity:
    return entity_of(item["key"], item)


# Entities


def get(plugin: str, key: str, raw: bool, at: datetime | None) -> Request[Entity]:
    return Request("get", given(plugin=plugin, key=key, raw=raw, at=at), lambda found: entity_of(key, found))


def put(
    plugin: str, key: str, state: Any, expect: int, view: Any, state_version: int | None, id: str | None
) -> Request[int]:
    stored = {"state": state, "view": view, "state_version": state_version}
    return Request("put", {"plugin": plugin, "key": key, "expect": expect, **stored}, _seq_of, id)


def erase(plugin: str, key: str, id: str | None) -> Request[int]:
    return Request("erase", {"plugin": plugin, "key": key}, _seq_of, id)


def entities(plugin: str, prefix: str, limit_bytes: int | None) -> Listing[Entity]:
    arguments = given(plugin=plugin, prefix=prefix, limit_bytes=limit_bytes)
    return Listing("list", arguments, "entities", _listed_entity_of)


def find(
    plugin: str, where: Mapping[str, Any] | None, prefix: str, order: str | None, descending: bool, limit: int | None
) -> Listing[Entity]:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise ValueError(f"limit must be a whole number from 0 up, not {limit!r}.")
    arguments = given(plugin=plugin, where=where, prefix=prefix, order=order, descending=descending)
    wanted = sys.maxsize if limit is None else limit
    return Listing("find", arguments, "entities", _listed_entity_of, wanted=wanted, is_over=wanted == 0)


def count(plugin: str, where: Mapping[str, Any] | None, prefix: str) -> Request[int]:
    return Request("count", given(plugin=plugin, where=where, prefix=prefix), lambda result: int(result["count"]))


def count_by(plugin: str, by: str, where: Mapping[str, Any] | None, prefix: str) -> Request[list[tuple[Any, int]]]:
    arguments = given(plugin=plugin, by=by, where=where, prefix=prefix)
    return Request("count", arguments, lambda result: [(each["value"], each["count"]) for each in result["groups"]])


def history(plugin: str, key: str, all: bool, since: datetime | None, until: datetime | None) -> Listing[HistoryEntry]:
    arguments = given(plugin=plugin, key=key, all=all, since=since, until=until)
    return Listing("history", arguments, "entries" if all else "changes", history_entry_of, cursor="before")


def inspect(plugin: str, key: str) -> Request[Inspection]:
    return Request("inspect", {"plugin": plugin, "key": key}, inspection_of)


# Readers


def forget(consumer: str | None, group: str | None, link: str | None, client: str | None) -> Request[None]:
    return Request("forget", given(consumer=consumer, group=group, link=link, client=client), _nothing)


# Flows


def status(id: str, client: str | None) -> Request[Status]:
    return Request("status", given(id=id, client=client), status_of)


def trace(id: str, client: str | None) -> Request[Trace]:
    return Request("trace", given(id=id, client=client), trace_of)


def schedule(
    name: str,
    command: str,
    key: str,
    data: Mapping[str, Any] | None,
    at: datetime | None,
    after: float | timedelta | None,
    every: float | timedelta | None,
    cron: str | None,
    zone: str | None,
    id: str | None,
) -> Request[Schedule]:
    arguments = given(name=name, command=command, key=key, data=data, at=at, cron=cron, zone=zone)
    if at is None and after is None and cron is None:
        after = every
    if after is not None:
        arguments["after_ms"] = milliseconds("after", after)
    if every is not None:
        arguments["every_ms"] = milliseconds("every", every)
    return Request("schedule", arguments, schedule_of, id)


def unschedule(name: str, client: str | None) -> Request[None]:
    return Request("unschedule", given(name=name, client=client), _nothing)


def timers() -> Listing[Timer]:
    return Listing("timers", {}, "timers", timer_of)


def pending() -> Listing[Pending]:
    return Listing("pending", {}, "pending", pending_of)


def parked() -> Listing[Parked]:
    return Listing("parked", {}, "parked", parked_of)


def retry(id: str) -> Request[None]:
    return Request("retry", {"id": id}, _nothing)


def discard(id: str) -> Request[None]:
    return Request("discard", {"id": id}, _nothing)
