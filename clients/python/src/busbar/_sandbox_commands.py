"""Runs the sandbox's commands and batches on its store."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime

from ._dispatcher import INTERNAL_ERROR_LIMIT
from ._json import Object, decode, encode
from ._runners import is_meant_for_the_worker
from ._sandbox_journal import Address, fields_of_failure
from ._sandbox_outcomes import Outcomes
from ._sandbox_store import Store, address_of
from ._use_cases import UseCases, summary_of_error

_log = logging.getLogger("busbar")


@dataclass(frozen=True)
class Commit:
    """A report of success, whose notices, follow-ups and timers have yet to be taken up."""

    source: Address
    report: Object
    meta: Mapping[str, str]
    id: str
    flow: str


Result = tuple[Object, list[Commit]]
"""A reply, and what was committed for it."""


class Commands:
    """Unless it expects failures, it lets a use case's exception through."""

    def __init__(self, store: Store, outcomes: Outcomes, expects_failures: bool) -> None:
        self.plugins: dict[str, UseCases] = {}
        self._store = store
        self._outcomes = outcomes
        self._expects_failures = expects_failures

    def serve(self, request: Object, id: str, now: datetime) -> Result:
        """Runs a client's command or batch as often as the client would send it, unless it has used that id before."""
        if earlier := self._outcomes.repeat(request, id):
            return earlier, []
        run = self._run_batch if request["command"] == "bus.batch" else self.run
        for _ in range(INTERNAL_ERROR_LIMIT):
            reply, commits = run(request, id, now)
            if code_of(reply) != "internal":
                break
        if code_of(reply) in (None, "refused"):
            self._outcomes.remember(request, id, reply)
        return reply, commits

    def run(self, request: Object, id: str, now: datetime, attempt: int = 1) -> Result:
        """Runs a command that is no part of a batch."""
        reply, commits = self._run_step(request, id, now, attempt)
        self._note(request, reply, now)
        return reply, commits

    def _note(self, request: Object, reply: Object, now: datetime) -> None:
        """Keeps what made no change for `history` and `inspect`."""
        address = address_of(request)
        entry = {"time": time_of(now), "id": reply["id"], "command": request["command"]}
        outcome = entry | {"data": request["data"], "client": None if "cause" in request else request["client"]}
        if code_of(reply) == "refused":
            self._store.journal.add_outcome(address, outcome | {"outcome": "refused", "error": reply["error"]})
        elif not reply["ok"]:
            self._store.journal.add_failure(address, entry | fields_of_failure(reply["error"]))
        elif "seq" not in reply and "cause" not in request:
            self._store.journal.add_outcome(address, outcome | {"outcome": "unchanged"})

    def _run_step(self, request: Object, id: str, now: datetime, attempt: int = 1) -> Result:
        plugin, key = address = address_of(request)
        if plugin not in self.plugins:
            return failure(id, {"code": "unknown_command", "message": f"The sandbox has no plugin {plugin}."}), []
        old = self._store.get(address)
        if conflict := _conflict_of(request, old.version):
            return failure(id, conflict), []
        command = {"id": id, "time": time_of(now), **request}
        entity = {"state": old.state, "has_view": old.has_view, "state_version": old.state_version}
        task = decode(encode({"task": id, "attempt": attempt, "version": old.version, **command, **entity}))
        try:
            report = decode(self.plugins[plugin].run(task))
        except BaseException as error:
            if not self._expects_failures or is_meant_for_the_worker(error):
                raise
            _log.exception("%s on %r failed.", request["command"], key)
            return failure(id, {"code": "internal", "message": summary_of_error(error), "retry": True}), []
        if "reject" in report or "refuse" in report:
            return failure(id, report.get("reject") or {"code": "refused", **report["refuse"]}), []
        reply = {"ok": True, "id": id, **self._store.commit(address, command, report)}
        if "result" in report:
            reply["result"] = report["result"]
        return reply, [Commit(address, report, request["meta"], id, request.get("flow", id))]

    def _run_batch(self, request: Object, id: str, now: datetime) -> Result:
        steps = request["data"]["commands"]
        versions = {address: self._store.get(address).version for address in map(address_of, steps)}
        first_seq = self._store.journal.head + 1
        replies = []
        commits = []
        with ExitStack() as rollback:
            rollback.callback(self._store.checkpoint(versions))
            for index, step in enumerate(steps):
                command = request | {"command": step["command"], "key": step["key"], "data": step.get("data", {})}
                conflict = _conflict_of(step, versions[address_of(step)])
                reply, committed = (
                    (failure(id, conflict), []) if conflict else self._run_step(command, f"{id}#{index}", now)
                )
                if not reply["ok"]:
                    # The outcome takes its place in the history once the earlier steps' changes are gone.
                    rollback.close()
                    ending = failure(id, reply["error"] | {"index": index})
                    self._note(command, ending, now)
                    return ending, []
                replies.append(reply)
                commits += [replace(commit, flow=id) for commit in committed]
            rollback.pop_all()
        self._store.journal.mark_batch(first_seq)
        return {"ok": True, "id": id, "result": {"replies": replies}}, commits


def time_of(now: datetime) -> datetime:
    """A command's time, which is in whole milliseconds."""
    return now.replace(microsecond=now.microsecond // 1000 * 1000)


def _conflict_of(command: Object, version: int) -> Object | None:
    if command.get("expect") in (None, version):
        return None
    message = f"The entity's version is {version}, not {command['expect']}."
    return {"code": "conflict", "message": message, "version": version}


def code_of(reply: Object) -> str | None:
    return None if reply["ok"] else str(reply["error"]["code"])


def failure(id: str, error: Object) -> Object:
    return {"ok": False, "id": id, "error": {"retry": False, **error}}
