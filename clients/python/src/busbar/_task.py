"""What a use case is given."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from ._json import Object, parse_time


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
    ) -> None:
        """Sends a follow-up, which takes effect exactly once.

        Args:
            command: `PLUGIN.NAME`, or just `NAME` for a command of this plugin.
            after: Makes it a timer, with this delay in seconds.
            name: Names the timer. It replaces this entity's timer of that name, and can be cancelled.
            then: A command of this plugin, which this entity receives with the follow-up's reply.
        """
        send: Object = {"command": self._qualify(command), "key": key, "data": dict(data or {})}
        if after is not None:
            seconds = after.total_seconds() if isinstance(after, timedelta) else after
            if not 0 <= seconds < math.inf:
                raise ValueError(f"after must be a number of seconds from 0 up, not {seconds}.")
            send["after_ms"] = round(seconds * 1000)
        if name is not None:
            send["name"] = name
        if then is not None:
            send["then"] = self._qualify(then)
        self._sends.append(send)

    def cancel(self, name: str) -> None:
        """Cancels this entity's timer of that name, if there is one."""
        self._sends = [send for send in self._sends if send.get("name") != name]
        self._cancels.append(name)

    def _qualify(self, command: str) -> str:
        return command if "." in command else f"{self._task['command'].partition('.')[0]}.{command}"
