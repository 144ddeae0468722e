"""The ids of commands that may or may not have been applied, each with the time at which it was first sent.

A caller may send such an id again, through any client. The daemon then needs its age, to tell an id that is new from
one that it has forgotten.
"""

from collections import OrderedDict

LIMIT = 100_000

_first_sent_at: OrderedDict[str, float] = OrderedDict()


def first_sent_at(id: str) -> float | None:
    return _first_sent_at.get(id)


def remember(id: str, first_sent_at: float) -> None:
    _first_sent_at[id] = first_sent_at
    if len(_first_sent_at) > LIMIT:
        _first_sent_at.popitem(last=False)


def forget(id: str) -> None:
    _first_sent_at.pop(id, None)
