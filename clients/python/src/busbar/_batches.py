"""A batch as a request, and its reply as one for each command."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal

from ._json import Object, encode
from ._messages import Command, Reply, reply_of


class Batch:
    """Commands that commit together.

    Attributes:
        whole: The batch as one command, which has no key.
    """

    def __init__(
        self,
        commands: Iterable[Command],
        id: str | None,
        expires: datetime | None = None,
        wait: Literal["commit", "flow"] = "commit",
        meta: Mapping[str, str] | None = None,
    ) -> None:
        self.parts = list(commands)
        self.steps = [_step_of(index, part) for index, part in enumerate(self.parts)]
        self.has_own_id = id is not None
        if id is None:
            # A `Command` that is sent again is never applied twice, and that holds for these too.
            id = hashlib.blake2b(encode([part.id for part in self.parts]), digest_size=16).hexdigest()
        self.whole = Command("bus.batch", "", {"commands": self.steps}, id=id, expires=expires, wait=wait, meta=meta)


def _step_of(index: int, part: Command) -> Object:
    if part.expires is not None or part.meta is not None or part.wait != "commit":
        raise ValueError(f"Command {index} has its own expires, wait or meta. Give those to the whole batch.")
    step = {"command": part.command, "key": part.key, "data": part.data, "expect": part.expect}
    return {name: value for name, value in step.items() if value is not None}


def replies_of(reply: Object) -> list[Reply]:
    shared: Object = {name: reply[name] for name in ("ok", "duplicate", "flow") if name in reply}
    return [
        reply_of({"id": f"{reply['id']}#{index}", **shared, **each})
        for index, each in enumerate(reply["result"]["replies"])
    ]
