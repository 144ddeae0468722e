"""The sandbox's entities."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ._json import Object, is_same
from ._messages import Entity
from ._sandbox_journal import Address, Journal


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
        self.journal = Journal()

    def get(self, address: Address) -> Stored:
        return self._entities.get(address, Stored())

    def was_deleted_with_view(self, address: Address) -> bool:
        return address in self._with_view and self.get(address).state is None

    def entities(self, plugin: str, prefix: str) -> list[Entity]:
        """The views of those that exist, by key."""
        keys = sorted(key for name, key in self._entities if name == plugin and key.startswith(prefix))
        found = ((key, self.get((plugin, key))) for key in keys)
        return [Entity(key, each.version, copy.deepcopy(each.view)) for key, each in found if each.version]

    def has_stored(self, plugin: str) -> bool:
        return any(name == plugin for name, _ in self._entities)

    def get_at(self, address: Address, time: datetime) -> Stored:
        change = self.journal.last_change(address, time)
        if change is None or change["state"] is None:
            return Stored()
        return Stored(change.get("whole", change["state"]), change["state"], change["state_version"], change["seq"])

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
        head = self.journal.head
        saved = [(each, self.get(each), self._latest_seqs.get(each, 0), each in self._with_view) for each in addresses]

        def undo() -> None:
            self.journal.cut(head)
            for address, stored, latest_seq, had_view in saved:
                self._entities[address] = stored
                self._latest_seqs[address] = latest_seq
                if had_view:
                    self._with_view.add(address)
                else:
                    self._with_view.discard(address)

        return undo

    def erase(self, address: Address, command: Object) -> int:
        seq = self.write(address, command, Stored(), [])
        self._with_view.discard(address)
        self.journal.erase(address)
        return seq

    def write(self, address: Address, command: Object, new: Stored, notices: list[Object]) -> int:
        """Makes a change, and returns its seq."""
        seq = self.journal.head + 1
        change = {**command, "seq": seq, "prev": self._latest_seqs.get(address, 0), "notices": notices}
        change |= {"plugin": address[0], "key": address[1], "state": new.view}
        if new.state is not None:
            change["state_version"] = new.state_version
        self.journal.add_change(change | {"whole": new.state} if new.has_view else change)
        self._latest_seqs[address] = seq
        if new.has_view:
            self._with_view.add(address)
        elif new.state is not None:
            self._with_view.discard(address)
        stored = Stored() if new.state is None else Stored(new.state, new.view, new.state_version, seq)
        self._entities[address] = copy.deepcopy(stored)
        return seq
