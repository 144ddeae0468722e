"""The outcomes that the sandbox remembers under clients' ids."""

from collections.abc import Iterable
from dataclasses import dataclass

from ._json import Object, decode, encode, is_same
from ._sandbox_journal import ERASED_MESSAGE, Address
from ._sandbox_store import address_of


@dataclass
class _Outcome:
    request: Object
    reply: Object
    is_erased: bool = False

    def by_command(self) -> Iterable[tuple[Object, Object]]:
        """Each command that has a reply, with that. A batch may have several."""
        if self.request["command"] != "bus.batch":
            return [(self.request, self.reply)]
        steps = self.request["data"]["commands"]
        if self.reply["ok"]:
            return zip(steps, self.reply["result"]["replies"], strict=True)
        return [(steps[self.reply["error"]["index"]], self.reply)]


class Outcomes:
    def __init__(self) -> None:
        self._by_id: dict[tuple[str | None, str], _Outcome] = {}

    def repeat(self, request: Object, id: str) -> Object | None:
        """The reply to a request whose client has used this id before."""
        if (earlier := self._by_id.get((request["client"], id))) is None:
            return None
        compared = ("command", "key") if earlier.is_erased else ("command", "key", "data")
        if all(is_same(earlier.request[name], _copy(request)[name]) for name in compared):
            return _copy(earlier.reply) | {"duplicate": True}
        error = {"code": "id_reused", "message": "The id was used with another command, key or data.", "retry": False}
        return {"ok": False, "id": id, "error": error}

    def remember(self, request: Object, id: str, reply: Object) -> None:
        self._by_id[request["client"], id] = _Outcome(_copy(request), _copy(reply))

    def erase(self, address: Address) -> None:
        for outcome in self._by_id.values():
            for command, reply in outcome.by_command():
                if address_of(command) == address:
                    outcome.is_erased = True
                    _erase(reply)


def _erase(reply: Object) -> None:
    reply["erased"] = True
    if reply["ok"]:
        reply.update(state=None, notices=[], result=None)
    else:
        reply["error"]["message"] = ERASED_MESSAGE


def _copy(value: Object) -> Object:
    return dict(decode(encode(value)))
