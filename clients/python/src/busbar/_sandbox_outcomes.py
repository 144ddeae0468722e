"""The outcomes that the sandbox remembers under clients' ids."""

from dataclasses import dataclass

from ._json import Object, decode, encode, is_same
from ._sandbox_store import Address, address_of


@dataclass
class _Outcome:
    request: Object
    reply: Object


class Outcomes:
    def __init__(self) -> None:
        self._by_id: dict[tuple[str | None, str], _Outcome] = {}

    def repeat(self, request: Object, id: str) -> Object | None:
        """The reply to a request whose client has used this id before."""
        if (earlier := self._by_id.get((request["client"], id))) is None:
            return None
        compared = ("command", "key") if earlier.reply.get("erased") else ("command", "key", "data")
        if all(is_same(earlier.request[name], _copy(request)[name]) for name in compared):
            return _copy(earlier.reply) | {"duplicate": True}
        error = {"code": "id_reused", "message": "The id was used with another command, key or data.", "retry": False}
        return {"ok": False, "id": id, "error": error}

    def remember(self, request: Object, id: str, reply: Object) -> None:
        self._by_id[request["client"], id] = _Outcome(_copy(request), _copy(reply))

    def erase(self, address: Address) -> None:
        for outcome in self._by_id.values():
            if address_of(outcome.request) == address:
                _erase(outcome.reply)


def _erase(reply: Object) -> None:
    reply["erased"] = True
    if reply["ok"]:
        reply.update(state=None, notices=[], result=None)
    else:
        reply["error"]["message"] = "The message was erased."


def _copy(value: Object) -> Object:
    return dict(decode(encode(value)))
