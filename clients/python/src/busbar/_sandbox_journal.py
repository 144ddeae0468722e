"""The sandbox's past: its changes, the outcomes that made none, and the attempts that failed."""

from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import datetime

from ._json import Object, decode, encode, parse_time
from ._messages import Change, change_of

Address = tuple[str, str]

_FAILURE_LIMIT = 20
_RAW_FIELDS = ("data", "whole", "state_version", "follow_up")
_PAGE = {"store": "sandbox"}
ERASED_MESSAGE = "The message was erased."


class Journal:
    """Entries are kept as text, so that nothing which a test does to one that it has read can alter the past."""

    def __init__(self) -> None:
        self._changes: list[bytes] = []
        # Each outcome that made no change, with the head of its time.
        self._outcomes: dict[Address, list[tuple[int, bytes]]] = defaultdict(list)
        self._failures: dict[Address, deque[bytes]] = defaultdict(lambda: deque(maxlen=_FAILURE_LIMIT))

    @property
    def head(self) -> int:
        return len(self._changes)

    # Writing

    def add_change(self, change: Object) -> None:
        self._changes.append(encode(change))

    def add_outcome(self, address: Address, outcome: Object) -> None:
        self._outcomes[address].append((self.head, encode(outcome)))

    def add_failure(self, address: Address, failure: Object) -> None:
        self._failures[address].appendleft(encode(failure))

    def mark_batch(self, first: int) -> None:
        """Makes one batch of the changes from that seq on."""
        batch = {"first": first, "last": self.head}
        self._changes[first - 1 :] = [encode(change | {"batch": batch}) for change in self.changes(after=first - 1)]

    def cut(self, head: int) -> None:
        del self._changes[head:]

    def erase(self, address: Address) -> None:
        for change in self._changes_of(address):
            self._changes[change["seq"] - 1] = encode(_erased(change) | {"state": None, "notices": []})
        self._outcomes[address] = [(head, encode(_erased(decode(text)))) for head, text in self._outcomes[address]]
        self._failures.pop(address, None)

    # Reading

    def change(self, seq: int) -> Object:
        return dict(decode(self._changes[seq - 1]))

    def changes(self, after: int = 0) -> Iterator[Object]:
        """The changes up to the present head, as a raw `bus.changes` gives them."""
        return map(decode, self._changes[after:])

    def last_change(self, address: Address, at: datetime) -> Object | None:
        return next((each for each in reversed(self._changes_of(address)) if parse_time(each["time"]) <= at), None)

    def history(self, address: Address, with_outcomes: bool) -> list[Object]:
        """The entries of `bus.history`, newest first."""
        placed = [(change["seq"], _without_firings_client(change)) for change in self._changes_of(address)]
        if with_outcomes:
            placed += [(head, decode(text)) for head, text in self._outcomes[address]]
        return [entry for _, entry in sorted(placed, key=lambda each: each[0])][::-1]

    def failures(self, address: Address) -> list[Object]:
        return [decode(text) for text in self._failures[address]]

    def _changes_of(self, address: Address) -> list[Object]:
        return [change for change in self.changes() if (change["plugin"], change["key"]) == address]


def topic_of(change: Object) -> str:
    return f"{change['plugin']}/{change['key']}/"


def fields_of_failure(error: Object) -> Object:
    """What the daemon shows of a failed attempt."""
    detail = {"detail": f"The worker failed: {error['message']}"} if error["code"] == "internal" else {}
    return {"error": error, **detail}


def raw_change_of(change: Object) -> Change:
    return change_of(change, _PAGE)


def public_change_of(change: Object) -> Change:
    public = {name: value for name, value in change.items() if name not in _RAW_FIELDS}
    return change_of(_without_firings_client(public), _PAGE)


def _without_firings_client(change: Object) -> Object:
    """Only a raw change says whose schedule has fired."""
    return change | {"client": None} if "cause" in change else change


def _erased(entry: Object) -> Object:
    kept = {name: value for name, value in entry.items() if name not in ("data", "meta", "whole", "state_version")}
    if "error" in kept:
        kept["error"] = kept["error"] | {"message": ERASED_MESSAGE}
    return kept | {"erased": True}
