"""The sandbox's entities and journal."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ._json import Object, decode, encode, is_same

Address = tuple[str, str]


def address_of(command: Object) -> Address:
    return command["command"].partition(".")[0], command["key"]


@dataclass(frozen=True)
class Stored:
    state: Any = None
    view: Any = None
    state_version: int = 1
    version: int = 0

    @property
    def has_view(self) -> bool:
        return not is_same(self.state, self.view)


class Store:
    def __init__(self) -> None:
        self._entities: dict[Address, Stored] = {}
        self._latest_seqs: dict[Address, int] = {}
        self._with_view: set[Address] = set()
        self._journal: list[bytes] = []

    def get(self, address: Address) -> Stored:
        return self._entities.get(address, Stored())

    def was_deleted_with_view(self, address: Address) -> bool:
        return address in self._with_view and self.get(address).state is None

    def changes(self, plugin: str) -> list[Object]:
        """The plugin's changes, as a raw `bus.changes` gives them."""
        return [change for change in map(decode, self._journal) if change["plugin"] == plugin]

    def commit(self, address: Address, command: Object, report: Object) -> Object:
        """Applies a report of success, and returns what the reply says of the entity."""
        old = self.get(address)
        state = report.get("state")
        view = report.get("view", state)
        state_version = report.get("state_version", 1)
        notices = report.get("notices", [])
        if not notices and is_same([state, view, state_version], [old.state, old.view, old.state_version]):
            return {"version": old.version, "state": view}
        seq = self.write(address, command, Stored(state, view, state_version), notices)
        return {"seq": seq, "version": self.get(address).version, "state": view, "notices": notices}

    def checkpoint(self, addresses: Iterable[Address]) -> Callable[[], None]:
        """Returns a function that undoes all later changes, which must be of these entities."""
        length = len(self._journal)
        saved = [(each, self.get(each), self._latest_seqs.get(each, 0), each in self._with_view) for each in addresses]

        def undo() -> None:
            del self._journal[length:]
            for address, stored, latest_seq, had_view in saved:
                self._entities[address] = stored
                self._latest_seqs[address] = latest_seq
                if had_view:
                    self._with_view.add(address)
                else:
                    self._with_view.discard(address)

        return undo

    def erase(self, address: Address) -> None:
        self.write(address, {"command": "bus.erase"}, Stored(), [])
        self._with_view.discard(address)
        for index, change in enumerate(map(decode, self._journal)):
            if (change["plugin"], change["key"]) == address:
                kept = {name: value for name, value in change.items() if name not in ("data", "meta", "whole")}
                self._journal[index] = encode(kept | {"state": None, "notices": [], "erased": True})

    def write(self, address: Address, command: Object, new: Stored, notices: list[Object]) -> int:
        """Makes a change, and returns its seq."""
        seq = len(self._journal) + 1
        change = {**command, "seq": seq, "prev": self._latest_seqs.get(address, 0), "notices": notices}
        change |= {"plugin": address[0], "key": address[1], "state": new.view, "state_version": new.state_version}
        self._journal.append(encode(change | {"whole": new.state} if new.has_view else change))
        self._latest_seqs[address] = seq
        if new.has_view:
            self._with_view.add(address)
        elif new.state is not None:
            self._with_view.discard(address)
        stored = Stored() if new.state is None else Stored(new.state, new.view, new.state_version, seq)
        self._entities[address] = copy.deepcopy(stored)
        return seq
