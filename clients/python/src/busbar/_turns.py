"""The order of a client's commands and batches for each entity."""

from collections import OrderedDict

from ._calls import Call


class Turns:
    """Each entity has a queue of calls, and it is a call's turn once it is first in the queues of all its entities.

    A call joins all its queues at once, so no two calls can wait for each other.
    """

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], OrderedDict[Call, None]] = {}
        # For each call that waits, in how many queues it is not yet first.
        self._waits: dict[Call, int] = {}

    def add(self, call: Call) -> bool:
        """Returns whether it is the call's turn at once."""
        waits = 0
        for entity in call.entities:
            if entity in self._queues:
                waits += 1
            else:
                self._queues[entity] = OrderedDict()
            self._queues[entity][call] = None
        if waits:
            self._waits[call] = waits
        return not waits

    def is_waiting(self, call: Call) -> bool:
        return call in self._waits

    def remove(self, call: Call) -> list[Call]:
        """Returns the calls whose turn it now is."""
        self._waits.pop(call, None)
        ready = []
        for entity in call.entities:
            queue = self._queues[entity]
            was_first = next(iter(queue)) is call
            del queue[call]
            if not queue:
                del self._queues[entity]
            elif was_first:
                successor = next(iter(queue))
                self._waits[successor] -= 1
                if not self._waits[successor]:
                    del self._waits[successor]
                    ready.append(successor)
        return ready

    def behind(self, call: Call) -> list[Call]:
        """The calls that wait for one whose turn it is, directly or through batches, each entity's in order."""
        direct = [other for entity in call.entities for other in self._queues[entity] if other is not call]
        if all(len(other.entities) == 1 for other in direct):
            return direct
        blocked = set(call.entities)
        found = []
        for other in self._waits:
            if not blocked.isdisjoint(other.entities):
                blocked.update(other.entities)
                found.append(other)
        return found

    def clear(self) -> list[Call]:
        """Returns the calls that were waiting."""
        waiting = list(self._waits)
        self._queues.clear()
        self._waits.clear()
        return waiting
