"""The daemon's built-in plugins, written again as workers for the sandbox. A test compares them with the real ones."""

from datetime import datetime, timedelta, timezone
from typing import Annotated, Any

from ._arguments import Range
from ._errors import Refused
from ._task import Task
from ._worker import Worker

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_Ttl = Annotated[int, Range(1, 3_155_760_000_000)]

counter, kv, lease = Worker("counter"), Worker("kv"), Worker("lease")
BUILT_IN = {"counter": counter, "kv": kv, "lease": lease}


@counter.command
def add(task: Task, amount: Annotated[int, Range(_LOWEST, _HIGHEST)]) -> None:
    value = (task.state["value"] if task.state else 0) + amount
    if not _LOWEST <= value <= _HIGHEST:
        raise Refused("overflow", "The sum does not fit in 64 bits.")
    task.state = {"value": value}
    task.announce("added", {"amount": amount})


@counter.command
def reset(task: Task) -> None:
    task.state = {"value": 0}
    task.announce("reset")


@kv.command(name="set")
def set_value(task: Task, value: Any, ttl_ms: _Ttl | None = None) -> None:
    task.state = {"value": value}
    if ttl_ms is None:
        task.cancel("ttl")
    else:
        task.send("expire", task.key, after=ttl_ms / 1000, name="ttl")


@kv.command
def patch(task: Task, patch: Any) -> None:
    task.state = {"value": _merged(task.state and task.state["value"], patch)}


@kv.command
def delete(task: Task) -> None:
    task.state = None


@kv.command(name="expire", private=True)
def expire_value(task: Task) -> None:
    if task.state:
        task.announce("expired")
    task.state = None


@lease.command
def acquire(task: Task, holder: str, ttl_ms: _Ttl) -> None:
    old = task.state or {"holder": None, "token": 0}
    if old["holder"] not in (None, holder):
        raise Refused("held", "Someone else holds the lease.")
    microseconds = (task.time - _EPOCH) // timedelta(microseconds=1)
    token = old["token"] if old["holder"] == holder else max(old["token"] + 1, microseconds)
    until = (task.time + timedelta(milliseconds=ttl_ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    task.state = {"holder": holder, "token": token, "until": until}
    task.announce("acquired")
    task.send("expire", task.key, after=ttl_ms / 1000, name="term")


@lease.command
def release(task: Task, holder: str) -> None:
    if not task.state or task.state["holder"] != holder:
        raise Refused("not_holder", "You do not hold the lease.")
    task.state |= {"holder": None, "until": None}
    task.announce("released")
    task.cancel("term")


@lease.command(name="expire", private=True)
def expire_lease(task: Task) -> None:
    if task.state and task.state["holder"] is not None:
        task.state |= {"holder": None, "until": None}
        task.announce("expired")


def _merged(value: Any, patch: Any) -> Any:
    """The value after a merge patch (RFC 7396)."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(value) if isinstance(value, dict) else {}
    for name, change in patch.items():
        if change is None:
            merged.pop(name, None)
        else:
            merged[name] = _merged(merged.get(name), change)
    return merged
