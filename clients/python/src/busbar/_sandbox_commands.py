"""Runs the sandbox's commands and batches on its store."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime

from ._dispatcher import INTERNAL_ERROR_LIMIT
from ._json import Object, decode, encode
from ._runners import is_meant_for_the_worker
from ._sandbox_outcomes import Outcomes
from ._sandbox_store import Address, Store, address_of
from ._use_cases import UseCases, summary_of_error

_log = logging.getLogger("busbar")


@dataclass(frozen=True)
class Commit:
    """A report of success, whose notices, follow-ups and timers have yet to be taken up."""

    source: Address
    report: Object
    meta: Mapping[str, str]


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
        plugin, key = address = address_of(request)
        if plugin not in self.plugins:
            return failure(id, {"code": "unknown_command", "message": f"The sandbox has no plugin {plugin}."}), []
        old = self._store.get(address)
        command = {"id": id, "time": now.replace(microsecond=now.microsecond // 1000 * 1000), **request}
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
        reply = {"ok": True, "id": id, "result": report.get("result"), **self._store.commit(address, command, report)}
        return reply, [Commit(address, report, request["meta"])]

    def _run_batch(self, request: Object, id: str, now: datetime) -> Result:
        steps = request["data"]["commands"]
        versions = {address: self._store.get(address).version for address in map(address_of, steps)}
        replies = []
        commits = []
        with ExitStack() as rollback:
            rollback.callback(self._store.checkpoint(versions))
            for index, step in enumerate(steps):
                version = versions[address_of(step)]
                if step.get("expect", version) != version:
                    message = f"The entity's version is {version}, not {step['expect']}."
                    return failure(id, {"code": "conflict", "message": message, "version": version, "index": index}), []
                command = {"command": step["command"], "key": step["key"], "data": step.get("data", {})}
                reply, committed = self.run(request | command, f"{id}#{index}", now)
                if not reply["ok"]:
                    return failure(id, reply["error"] | {"index": index}), []
                replies.append(reply)
                commits += committed
            rollback.pop_all()
        return {"ok": True, "id": id, "result": {"replies": replies}}, commits


def code_of(reply: Object) -> str | None:
    return None if reply["ok"] else str(reply["error"]["code"])


def failure(id: str, error: Object) -> Object:
    return {"ok": False, "id": id, "error": {"retry": False, **error}}
