"""The order of a client's commands and batches for each entity."""

from collections import OrderedDict
from collections.abc import Iterator

from ._calls import Call

# The most commands of one entity that are out at a time.
WINDOW = 1000


class _Line:
    """One entity's unfinished calls: the first, by id those that were sent ahead of their turn, and then the rest."""

    __slots__ = ("ahead", "first", "rest", "window")

    def __init__(self, first: Call) -> None:
        self.first = first
        self.ahead: OrderedDict[str, Call] = OrderedDict()
        self.rest: OrderedDict[Call, None] = OrderedDict()
        self.window = WINDOW

    def remove(self, call: Call) -> None:
        """Removes a call other than the first."""
        if call in self.rest:
            del self.rest[call]
        else:
            del self.ahead[str(call.id)]

    def advance(self) -> None:
        self.first = self.ahead.popitem(last=False)[1] if self.ahead else self.rest.popitem(last=False)[0]

    def take_ahead(self) -> Iterator[tuple[Call, Call]]:
        previous = next(reversed(self.ahead.values()), self.first)
        while self.rest and len(self.ahead) + 1 < self.window:
            call = next(iter(self.rest))
            # An id that is out twice gets its outcome from the first, which says nothing of the calls between them.
            is_repeat = str(call.id) in self.ahead or call.id == self.first.id
            if is_repeat or not call.may_follow(previous):
                return
            del self.rest[call]
            self.ahead[str(call.id)] = call
            yield call, previous
            previous = call

    def go_back(self) -> None:
        self.window = 1
        while self.ahead:
            _, call = self.ahead.popitem()
            self.rest[call] = None
            self.rest.move_to_end(call, last=False)


class Turns:
    """Each entity has a line of calls, and it is a call's turn once it is first in the lines of all its entities.

    A call joins all its lines at once, so no two calls can wait for each other.
    """

    def __init__(self) -> None:
        self._lines: dict[tuple[str, str], _Line] = {}
        # For each call that waits, in how many lines it is not yet first.
        self._waits: dict[Call, int] = {}
        # The lines in which more calls may have become fit to send ahead.
        self._changed: dict[_Line, None] = {}

    def add(self, call: Call) -> bool:
        """Returns whether it is the call's turn at once."""
        waits = 0
        for entity in call.entities:
            if line := self._lines.get(entity):
                waits += 1
                line.rest[call] = None
                self._changed[line] = None
            else:
                self._lines[entity] = _Line(call)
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
            line = self._lines[entity]
            if call is not line.first:
                line.remove(call)
            elif line.ahead or line.rest:
                line.advance()
                self._waits[line.first] -= 1
                if not self._waits[line.first]:
                    del self._waits[line.first]
                    ready.append(line.first)
            else:
                del self._lines[entity]
                self._changed.pop(line, None)
            if line.rest:
                self._changed[line] = None
        return ready

    def behind(self, call: Call) -> list[Call]:
        """The calls that wait for one whose turn it is, directly or through batches, each entity's in order."""
        lines = [self._lines[entity] for entity in call.entities]
        direct = [other for line in lines for other in (*line.ahead.values(), *line.rest)]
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
        self._lines.clear()
        self._waits.clear()
        self._changed.clear()
        return waiting

    # Sending ahead

    @property
    def may_send_ahead(self) -> bool:
        return bool(self._changed)

    def take_ahead(self, now: float) -> Iterator[tuple[Call, Call, float]]:
        """Yields each call to send before its turn, with the call that it follows and the deadline of its line."""
        while self._changed:
            line, _ = self._changed.popitem()
            if line.first.is_out and line.first.deadline > now:
                for call, previous in line.take_ahead():
                    yield call, previous, line.first.deadline

    def note_sent(self, call: Call) -> None:
        """Lets others follow a call that was sent in its turn."""
        for entity in call.entities:
            if (line := self._lines[entity]).rest:
                self._changed[line] = None

    def note_outcome(self, call: Call) -> None:
        """Widens the window by one, so that it doubles with each round of outcomes."""
        for entity in call.entities:
            line = self._lines[entity]
            line.window = min(line.window + 1, WINDOW)

    def go_back(self, call: Call) -> None:
        """Begins anew from the first call, as an attempt of this one has left no outcome for others to follow."""
        for entity in call.entities:
            self._lines[entity].go_back()
