"""Tests workers with no daemon."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, Literal

from . import _requests
from ._arguments import suggestion
from ._batches import Batch, replies_of
from ._errors import BadRequest, BusError, GaveUp, NotFound, Refused, error_of
from ._json import Object, decode, encode
from ._messages import Command, Notice, Reply, Schedule, new_id, reply_of
from ._rehearsal import Rehearsal
from ._sandbox_commands import Commands, Commit, code_of, failure, time_of
from ._sandbox_groups import SandboxGroup, Unhandled
from ._sandbox_outcomes import Outcomes
from ._sandbox_plugins import BUILT_IN
from ._sandbox_queue import Queue, Send, source_of_schedules
from ._sandbox_reads import Reads
from ._sandbox_schedules import Firings
from ._sandbox_store import Store, Stored
from ._worker import Worker

__all__ = ["EntityNotice", "FollowUp", "Sandbox", "SandboxGroup"]

_STEP_LIMIT = 10_000
_BATCH_LIMIT = 1000


@dataclass(frozen=True)
class FollowUp:
    """A command that a use case sent. Two are equal if their command, key and data are.

    Attributes:
        name: A timer's name.
        due: When it was first due.
        meta: Its `meta`, with what it inherits.
        context: What its `then` command will get back.
        attempts: How many attempts have failed.
        error: Why the last of them did.
        waits_for: In `pending`, what it waits for: `worker`, `retry`, `turn` or `parked`.
        group: In `parked`, the consumer group that could not handle the change `seq`.
    """

    command: str
    key: str
    data: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    name: str | None = field(default=None, compare=False, repr=False)
    due: datetime | None = field(default=None, compare=False, repr=False)
    meta: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    context: Any = field(default=None, compare=False, repr=False)
    attempts: int = field(default=0, compare=False, repr=False)
    error: BusError | None = field(default=None, compare=False, repr=False)
    waits_for: str | None = field(default=None, compare=False, repr=False)
    group: str | None = field(default=None, compare=False, repr=False)
    seq: int | None = field(default=None, compare=False, repr=False)
    _send: Send | Unhandled | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class EntityNotice(Notice):
    """A notice, with the entity that announced it. It equals a plain `Notice` of the same name and data."""

    plugin: str
    key: str

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Notice):
            return NotImplemented
        if isinstance(other, EntityNotice) and (self.plugin, self.key) != (other.plugin, other.key):
            return False
        return (self.name, self.data) == (other.name, other.data)


class Sandbox(Reads):
    """Runs workers' use cases in memory, on a clock that only `advance` moves.

    Arguments and outcomes pass through JSON and the worker's own checks. Follow-ups among these workers run before
    `send` returns.

    Args:
        built_ins: The built-in plugins that are to be real, of `counter`, `kv` and `lease`.
        expect_failures: Has failures take the course that they would in the daemon: `internal` for a client, and for a
            follow-up retries and then parking or giving up. Without it, any failure is raised with its traceback.

    Attributes:
        now: The time that tasks see.
        notices: Every notice so far, those of follow-ups and timers too.
        sent: The follow-ups to other plugins so far, less those that were answered, expired or discarded.
    """

    def __init__(
        self,
        *workers: Worker,
        now: datetime = datetime(2030, 1, 1, tzinfo=timezone.utc),
        built_ins: Iterable[str] = (),
        expect_failures: bool = False,
    ) -> None:
        names = [built_ins] if isinstance(built_ins, str) else list(built_ins)
        if unknown := [name for name in names if name not in BUILT_IN]:
            raise ValueError(f"{unknown[0]!r} is not built in. The built-in plugins are {', '.join(BUILT_IN)}.")
        self.now = now
        self.notices: list[EntityNotice] = []
        self.sent: list[FollowUp] = []
        self._expects_failures = expect_failures
        self._store = Store()
        self._queue = Queue()
        self._outcomes = Outcomes()
        self._commands = Commands(self._store, self._outcomes, expect_failures)
        self._groups: dict[str, SandboxGroup] = {}
        super().__init__(self._store, self._queue, self._commands.plugins, self._groups.values())
        self._commands.plugins.update({name: BUILT_IN[name]._use_cases for name in names})
        for worker in workers:
            self.deploy(worker)

    @property
    def timers(self) -> list[FollowUp]:
        """The timers and schedules that are set, soonest first."""
        timers = (send for send in self._queue if send.is_timer and not send.is_parked)
        return [_follow_up_of(send) for send in sorted(timers, key=lambda send: send.due)]

    @property
    def pending(self) -> list[FollowUp]:
        """The unfinished follow-ups that are neither parked nor timers, oldest first."""
        return [_follow_up_of(send, waits_for) for send, waits_for in self._queue.waits()]

    @property
    def parked(self) -> list[FollowUp]:
        """The parked follow-ups and timers, oldest first, and then the groups' parked changes."""
        changes = [_follow_up_of_change(each, self._store.journal.change(each.seq)) for each in self._parked_changes()]
        return [_follow_up_of(send) for send in self._queue if send.is_parked] + changes

    def send(
        self,
        command: str,
        key: str,
        data: Mapping[str, Any] | None = None,
        *,
        client: str | None = None,
        meta: Mapping[str, str] | None = None,
        id: str | None = None,
        expect: int | None = None,
    ) -> Reply:
        """Like `Client.send`, as the listed client of that name."""
        request = {"command": command, "key": key, "data": data or {}, "client": client, "meta": meta or {}}
        return reply_of(self._serve(request | {"expect": expect}, new_id() if id is None else id))

    def batch(
        self,
        commands: Iterable[Command],
        *,
        client: str | None = None,
        meta: Mapping[str, str] | None = None,
        id: str | None = None,
    ) -> list[Reply]:
        """Like `Client.batch`, as the listed client of that name. If a command fails or raises, nothing is left."""
        batch = Batch(commands, id)
        if not 1 <= len(batch.steps) <= _BATCH_LIMIT:
            raise BadRequest("bad_data", f"A batch has 1 to {_BATCH_LIMIT} commands, not {len(batch.steps)}.")
        request = {"command": "bus.batch", "key": "", "data": batch.whole.data, "client": client, "meta": meta or {}}
        return replies_of(self._serve(decode(encode(request)), batch.whole.id))

    def schedule(
        self,
        name: str,
        command: str,
        key: str,
        data: Mapping[str, Any] | None = None,
        *,
        at: datetime | None = None,
        after: float | timedelta | None = None,
        every: float | timedelta | None = None,
        cron: str | None = None,
        zone: str | None = None,
        client: str | None = None,
    ) -> Schedule:
        """Like `Client.schedule`, as the listed client of that name.

        As `advance` moves the clock, it fires at every time that `at`, `after`, `every` or `cron` gives.
        """
        request = _requests.schedule(name, command, key, data, at, after, every, cron, zone, None)
        arguments = decode(encode(request.arguments))
        firings = Firings(arguments, self.now)
        entry = {"name": name, "command": command, "key": key, "data": arguments.get("data", {})}
        warning = self._check_scheduled(command, key, entry["data"])
        source = source_of_schedules(client)
        self._queue.cancel(source, name)
        self._queue.add(Send(entry, source, {}, firings.first, new_id(), firings=firings))
        self._settle()
        return Schedule(due=firings.first, upcoming=firings.upcoming, warning=warning)

    def unschedule(self, name: str, *, client: str | None = None) -> None:
        """Removes a schedule of the listed client of that name, or raises `NotFound`."""
        if not self._queue.cancel(source_of_schedules(client), name):
            raise NotFound("not_found", f"There is no schedule {name!r}.")

    def group(
        self, name: str, topic: str | None = None, *, start: Literal["oldest", "head"] = "oldest"
    ) -> SandboxGroup:
        """Like `Client.group`, but it is made at once. Its `run` returns when no change of the `topic` is ready."""
        if name not in self._groups:
            journal = self._store.journal
            after = journal.head if start == "head" else 0
            self._groups[name] = SandboxGroup(
                name, topic or "", after, journal, lambda: self.now, self._expects_failures
            )
        group = self._groups[name]
        if topic not in (None, group._topic):
            raise BadRequest("bad_data", f"The group {name} has the topic {group._topic!r}, and not {topic!r}.")
        return group

    def state(self, plugin: str, key: str) -> Any:
        """An entity's whole state, whatever its view hides; `None` if it does not exist."""
        return copy.deepcopy(self._store.get((plugin, key)).state)

    def put(self, plugin: str, key: str, state: Any, *, view: Any = None, state_version: int = 1) -> None:
        """Stores a state without a command, such as one that an earlier release wrote.

        Args:
            view: What that release showed to clients. Default: the whole state. As in the daemon, it is required if
                the entity is deleted and had a view.
        """
        if view is None and state is not None and self._store.was_deleted_with_view((plugin, key)):
            message = "view is missing. The deleted entity had one, and clients would see what that hides."
            raise BadRequest("bad_data", message)
        new = Stored(decode(encode(state)), decode(encode(state if view is None else view)), state_version)
        self._store.write((plugin, key), self._repair("bus.put"), new, [])

    def erase(self, plugin: str, key: str) -> int:
        """Like `Client.erase`. The entity's timers, and all that is aimed at it, are discarded."""
        address = (plugin, key)
        seq = self._store.erase(address, self._repair("bus.erase"))
        self._outcomes.erase(address)
        # A group must hear of the erasure, which a parked change would hold up.
        for change in self._parked_changes(f"{plugin}/{key}/"):
            change.is_parked, change.failures = False, 0
        self.notices[:] = [each for each in self.notices if (each.plugin, each.key) != address]
        for send in self._queue:
            if send.source == address:
                send.entry = {name: value for name, value in send.entry.items() if name not in ("then", "context")}
            if send.target == address or (send.source == address and send.is_timer):
                # A schedule ends here, where `discard` would only drop one firing.
                self._queue.remove(send)
                self._discard(send)
        self._settle()
        return seq

    def advance(self, by: float | timedelta) -> None:
        """Moves the clock on by so many seconds. Timers, retries and expiries each happen at their own time."""
        end = self.now + (by if isinstance(by, timedelta) else timedelta(seconds=by))
        if end < self.now:
            raise ValueError("The clock cannot go back.")
        self._settle()
        while (time := self._queue.next_time(self.now)) and time <= end:
            self.now = time
            self._settle()
        self.now = end

    def answer(
        self, follow_up: FollowUp, *, state: Any = None, result: Any = None, error: Refused | GaveUp | None = None
    ) -> None:
        """Plays the other plugin: takes a follow-up off `sent`, and runs its `then` command with this reply."""
        index = _index_of(follow_up, self.sent, "sent")
        send = self.sent[index]._send
        assert not isinstance(send, Unhandled)
        if isinstance(error, GaveUp) and error.reason != "discarded" and not (send and send.may_give_up):
            raise ValueError(f"{follow_up.command} cannot give up, since it was sent without attempts or expires.")
        del self.sent[index]
        # A timer that was cancelled after it came due gets no reply. Only a test of failures is held to that.
        if send and (send in self._queue or not self._expects_failures):
            self._finish(send, _failure_of(send, error) if error else {"ok": True, "state": state, "result": result})
        self._settle()

    def retry(self, follow_up: FollowUp) -> None:
        """Gives a parked follow-up or change a fresh set of attempts, as `busbar retry` does."""
        send = _send_of(follow_up, self.parked, "parked")
        send.is_parked, send.failures = False, 0
        self._settle()

    def discard(self, follow_up: FollowUp) -> None:
        """Drops what is parked or pending, or a timer, as `busbar discard` does. Its `then` gets `GaveUp`."""
        send = _send_of(follow_up, [*self.parked, *self.pending, *self.timers], "parked, pending or timers")
        if isinstance(send, Unhandled):
            self._groups[send.group]._skip(send.seq)
        else:
            self._discard(send)
        self._settle()

    def deploy(self, worker: Worker) -> None:
        """Has this worker serve its plugin from now on. That includes the follow-ups that wait in `sent`."""
        plugin = worker._use_cases.plugin
        self._commands.plugins[plugin] = worker._use_cases
        waiting = [each._send for each in self.sent if isinstance(each._send, Send) and each._send.target[0] == plugin]
        self.sent[:] = [each for each in self.sent if each._send not in waiting]
        for send in filter(self._queue.__contains__, waiting):
            self._queue.add(send)
        self._settle()

    def rehearse(self, worker: Worker) -> dict[str, int]:
        """Rehearses a worker over its plugin's changes so far, and returns the counts that `--rehearse` would print."""
        with closing(Rehearsal(worker._use_cases)) as rehearsal:
            for change in self._store.journal.changes():
                if change["plugin"] == worker._use_cases.plugin:
                    rehearsal.take(change)
            return rehearsal.totals

    def _serve(self, request: Object, id: str) -> Object:
        reply, commits = self._commands.serve(request, id, self.now)
        if not reply["ok"]:
            raise error_of(reply)
        self._take_up(commits)
        self._settle()
        return reply

    def _repair(self, command: str) -> Object:
        return {"command": command, "id": new_id(), "time": time_of(self.now)}

    def _check_scheduled(self, command: str, key: str, data: Object) -> str | None:
        """The daemon checks a built-in command in full. Of a worker's it can only warn, and that is returned."""
        plugin = command.partition(".")[0]
        if (use_cases := self._commands.plugins.get(plugin)) is None:
            return None
        if plugin in BUILT_IN and use_cases is BUILT_IN[plugin]._use_cases:
            # A built-in use case has no effects beyond its report, so it can be tried out.
            trial = {"task": "", "id": "", "command": command, "key": key, "data": data, "time": self.now}
            report = decode(use_cases.run(decode(encode(trial | {"state": None, "version": 0, "attempt": 1}))))
            if "reject" in report:
                raise error_of(failure("", report["reject"]))
        known = [f"{plugin}.{each['name']}" for each in use_cases.describe()]
        return None if command in known else f"The workers have not announced {command}.{suggestion(command, known)}"

    # Follow-ups

    def _settle(self) -> None:
        for _ in range(_STEP_LIMIT):
            if send := self._queue.next_expired(self.now):
                self._give_up(send, GaveUp("expired", "The follow-up did not begin in time."))
            elif (send := self._queue.next_ready(self.now)) is None:
                return
            elif send.target[0] in self._commands.plugins:
                self._attempt(send)
            else:
                self._queue.hand_out(send)
                self.sent.append(_follow_up_of(send))
        raise AssertionError(f"The flow has not ended after {_STEP_LIMIT} steps.")

    def _attempt(self, send: Send) -> None:
        request = send.request
        if not self._expects_failures:
            # A test that catches the exception can go on, and does not meet it again.
            self._queue.finish(send, self.now)
        reply, commits = self._commands.run(request, send.id, self.now, attempt=send.failures + 1)
        self._take_up(commits)
        if code_of(reply) in (None, "refused"):
            self._finish(send, reply)
        elif self._expects_failures:
            self._fail(send, error_of(reply))
        else:
            fate = "give up" if send.may_give_up else "be parked"
            raise AssertionError(
                f"The follow-up {request['command']} on {request['key']!r} would {fate}: {error_of(reply)}"
            )

    def _fail(self, send: Send, error: BusError) -> None:
        send.failures += 1
        send.error, send.retry_at = error, None
        if error.retry and send.has_attempts_left:
            send.pause(self.now)
        elif send.may_give_up:
            self._give_up(send, GaveUp("attempts" if error.retry else error.code, error.message))
        else:
            self._queue.park(send, self.now)

    def _discard(self, send: Send) -> None:
        self._give_up(send, GaveUp("discarded", "The follow-up was discarded."))

    def _give_up(self, send: Send, error: GaveUp) -> None:
        self.sent[:] = [each for each in self.sent if each._send is not send]
        self._finish(send, _failure_of(send, error))

    def _finish(self, send: Send, reply: Object) -> None:
        self._queue.finish(send, self.now)
        if then := send.entry.get("then"):
            data = {**reply, "id": send.id} | ({"context": send.entry["context"]} if "context" in send.entry else {})
            entry = {"command": then, "key": send.source[1], "data": data}
            self._queue.add(Send(entry, send.target, send.meta, self.now, send.id, send.flow or send.id))

    def _take_up(self, commits: list[Commit]) -> None:
        for commit in commits:
            plugin, key = commit.source
            self.notices += [EntityNotice(**each, plugin=plugin, key=key) for each in commit.report.get("notices", ())]
            self._queue_sends(commit)

    def _queue_sends(self, commit: Commit) -> None:
        for name in [None] if commit.report.get("delete") else commit.report.get("cancel", ()):
            self._queue.cancel(commit.source, name)
        for entry in commit.report.get("send", ()):
            if "name" in entry:
                self._queue.cancel(commit.source, entry["name"])
            due = self.now + timedelta(milliseconds=entry.get("after_ms", 0))
            send = Send(entry, commit.source, {**commit.meta, **entry.get("meta", {})}, due, commit.id)
            send.flow = None if send.is_timer else commit.flow
            self._queue.add(send)


def _follow_up_of(send: Send, waits_for: str | None = None) -> FollowUp:
    entry = copy.deepcopy(send.entry)
    return FollowUp(
        entry["command"],
        entry["key"],
        entry["data"],
        name=entry.get("name"),
        due=send.due,
        meta=dict(send.meta),
        context=entry.get("context"),
        attempts=send.failures,
        error=send.error,
        waits_for=waits_for,
        _send=send,
    )


def _follow_up_of_change(unhandled: Unhandled, change: Object) -> FollowUp:
    return FollowUp(
        change["command"],
        change["key"],
        attempts=unhandled.failures,
        error=unhandled.error,
        group=unhandled.group,
        seq=unhandled.seq,
        _send=unhandled,
    )


def _index_of(follow_up: FollowUp, among: list[FollowUp], list_name: str) -> int:
    """The place of that very follow-up if it came from the sandbox, and otherwise of the first that equals it."""
    if follow_up not in among:
        raise ValueError(f"{follow_up} is not in {list_name}, which has {among}.")
    return next((index for index, each in enumerate(among) if each._send is follow_up._send), among.index(follow_up))


def _send_of(follow_up: FollowUp, among: list[FollowUp], list_name: str) -> Send | Unhandled:
    send = among[_index_of(follow_up, among, list_name)]._send
    assert send is not None
    return send


def _failure_of(send: Send, error: Refused | GaveUp) -> Object:
    return failure(send.id, {"code": error.code, "reason": error.reason, "message": error.message})
