"""What a use case is given."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ._json import Object, decode, encode, parse_time

_ATTEMPT_LIMIT = 1_000_000
_CONTEXT_LIMIT = 64 << 10
_META_LIMIT = 1024
_LABEL_LIMIT = 200
_LONGEST_SECONDS = 3_155_760_000

_COMMAND = re.compile(r"[a-z][a-z0-9_-]{0,31}\.[A-Za-z][A-Za-z0-9_]{0,63}")
_LABEL = re.compile(r"[^\x00-\x1f\x7f-\x9f]+")


class Task:
    """One command on one entity. All that the use case does with it commits together, or not at all.

    Attributes:
        key: The entity's key.
        state: The entity's state as JSON values, or `None` if it does not exist. Change it in place or assign to it.
            `None` deletes the entity.
    """

    __slots__ = ("_cancels", "_notices", "_sends", "_task", "key", "state")

    def __init__(self, task: Object) -> None:
        self.key: str = task["key"]
        self.state: Any = task["state"]
        self._task = task
        self._notices: list[Object] = []
        self._sends: list[Object] = []
        self._cancels: list[str] = []

    @property
    def id(self) -> str:
        """The command's id. A use case can run more than once, so give the outside world this as an idempotency key."""
        return str(self._task["id"])

    @property
    def version(self) -> int:
        """The entity's version before this command; 0 if it does not exist."""
        return int(self._task["version"])

    @property
    def time(self) -> datetime:
        """The daemon's time when it handed the command out."""
        return parse_time(self._task["time"])

    @property
    def attempt(self) -> int:
        """1 at first, and more when the daemon hands the command out again."""
        return int(self._task["attempt"])

    @property
    def client(self) -> str | None:
        """The listed client that sent the command."""
        return self._task.get("client")

    @property
    def meta(self) -> Mapping[str, str]:
        """The command's `meta`."""
        return dict(self._task.get("meta", {}))

    @property
    def rehearsal(self) -> bool:
        """Whether a recorded command is being run again to compare the outcome. Leave the outside world alone then."""
        return bool(self._task.get("rehearsal"))

    def announce(self, name: str, data: Mapping[str, Any] | None = None) -> None:
        """Adds a notice to the reply and the change."""
        self._notices.append({"name": name, "data": dict(data or {})})

    def send(
        self,
        command: str,
        key: str,
        data: Mapping[str, Any] | None = None,
        *,
        after: float | timedelta | None = None,
        name: str | None = None,
        then: str | None = None,
        context: Any = None,
        attempts: int | None = None,
        expires: float | timedelta | None = None,
        meta: Mapping[str, str] | None = None,
    ) -> None:
        """Sends a follow-up, which takes effect exactly once, unless it gives up.

        With `attempts` or `expires` it is never parked. It gives up instead, and `then` gets the error `GaveUp`.

        Args:
            command: `PLUGIN.NAME`, or just `NAME` for a command of this plugin.
            after: Makes it a timer, with this delay in seconds.
            name: Names the timer. It replaces this entity's timer of that name, and can be cancelled.
            then: A command of this plugin, which this entity receives with the follow-up's reply.
            context: Any JSON, which `then` gets back as `reply.context`.
            attempts: How many attempts may fail, in place of the daemon's `retry.attempts`.
            expires: For how many seconds after it is due it may still begin.
            meta: Members to add to the `meta` that it inherits, or to replace there.
        """
        send: Object = {
            "command": self._qualify("command", command),
            "key": _label("key", key),
            "data": dict(data or {}),
        }
        if after is not None:
            send["after_ms"] = milliseconds("after", after)
        if name is not None:
            send["name"] = _label("name", name)
        if then is not None:
            send["then"] = self._qualify("then", then)
            if send["then"].partition(".")[0] != self._plugin:
                raise ValueError(f"then must be a command of this plugin, {self._plugin}, not {then!r}.")
        if context is not None:
            if then is None:
                raise ValueError("context needs then, the command that gets it back.")
            _check_size("context", context, _CONTEXT_LIMIT)
            send["context"] = context
        if attempts is not None:
            if type(attempts) is not int or not 1 <= attempts <= _ATTEMPT_LIMIT:
                raise ValueError(f"attempts must be a whole number from 1 to {_ATTEMPT_LIMIT}, not {attempts!r}.")
            send["attempts"] = attempts
        if expires is not None:
            send["expires_ms"] = max(milliseconds("expires", expires), 1)
            if not expires:
                raise ValueError("expires must be above 0, or the follow-up would give up before it could begin.")
        if meta:
            if not all(isinstance(value, str) for value in meta.values()):
                raise TypeError("The values of meta must be strings.")
            _check_size("meta, with what it inherits,", {**self.meta, **meta}, _META_LIMIT)
            send["meta"] = dict(meta)
        self._sends.append(send)

    def cancel(self, name: str) -> None:
        """Cancels this entity's timer of that name, if there is one."""
        self._sends = [send for send in self._sends if send.get("name") != name]
        self._cancels.append(name)

    @property
    def _plugin(self) -> str:
        return str(self._task["command"].partition(".")[0])

    def _qualify(self, name: str, command: str) -> str:
        command = _text(name, command)
        qualified = command if "." in command else f"{self._plugin}.{command}"
        if not _COMMAND.fullmatch(qualified):
            raise ValueError(f"{name} must have the form PLUGIN.NAME or NAME, unlike {command!r}.")
        if qualified.startswith("bus."):
            raise ValueError(f"{name} must be a plugin's command, not the bus command {command}.")
        return qualified


def _text(name: str, value: object) -> str:
    """Takes whatever is written as a JSON string, such as a member of an `Enum` or a `datetime`."""
    if type(value) is str:
        return value
    with suppress(TypeError):
        if isinstance(written := decode(encode(value)), str):
            return written
    raise TypeError(f"{name} must be a string, not {value!r}.")


def _label(name: str, value: object) -> str:
    text = _text(name, value)
    if not _LABEL.fullmatch(text) or len(text.encode()) > _LABEL_LIMIT:
        raise ValueError(f"{name} must have 1 to {_LABEL_LIMIT} bytes and no control characters, unlike {text!r}.")
    return text


def milliseconds(name: str, duration: float | timedelta) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, datetime) or not 0 <= seconds <= _LONGEST_SECONDS:
        raise ValueError(f"{name} must be a number of seconds from 0 up to 100 years, not {seconds}.")
    return round(seconds * 1000)


def _check_size(name: str, value: object, limit: int) -> None:
    if (size := len(encode(value))) > limit:
        raise ValueError(f"{name} has {size} bytes, and the limit is {limit}.")
