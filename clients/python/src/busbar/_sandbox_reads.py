"""The clients' reads, on the sandbox's store."""

import copy
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import dropwhile
from typing import Any

from . import _requests, _sandbox_queries
from ._diagnostics import HistoryEntry, Inspection, history_entry_of, inspection_of
from ._errors import BadRequest, NotFound
from ._json import decode, encode
from ._messages import Change, Entity
from ._sandbox_groups import SandboxGroup, Unhandled
from ._sandbox_journal import public_change_of, raw_change_of, topic_of
from ._sandbox_queue import Queue
from ._sandbox_store import Store


class Reads:
    """The part of `Sandbox` that changes nothing. Each method is like that of `Client`, with every right."""

    def __init__(self, store: Store, queue: Queue, plugins: Container[str], groups: Collection[SandboxGroup]) -> None:
        self._store = store
        self._queue = queue
        self._served_plugins = plugins
        self._all_groups = groups

    def get(self, plugin: str, key: str, *, at: datetime | None = None, raw: bool = False) -> Entity:
        """Like `Client.get`: an entity's view, now or at a time."""
        self._require(plugin)
        _require_zones(at)
        address = (plugin, key)
        stored = copy.deepcopy(self._store.get(address) if at is None else self._store.get_at(address, at))
        if not raw or not stored.version:
            return Entity(key, stored.version, stored.view)
        return Entity(key, stored.version, stored.state, stored.view if stored.has_view else None, stored.state_version)

    def entities(self, plugin: str, prefix: str = "") -> Iterator[Entity]:
        """Like `Client.entities`."""
        return self.find(plugin, prefix=prefix)

    def find(
        self,
        plugin: str,
        where: Mapping[str, Any] | None = None,
        *,
        prefix: str = "",
        order: str | None = None,
        descending: bool = False,
        limit: int | None = None,
    ) -> Iterator[Entity]:
        """Like `Client.find`. It sees only the views."""
        listing = _requests.find(plugin, where, prefix, order, descending, limit)
        self._require(plugin)
        found = _sandbox_queries.find(self._store.entities(plugin, prefix), decode(encode(listing.arguments)))
        return iter(found[: listing.wanted])

    def count(self, plugin: str, where: Mapping[str, Any] | None = None, *, prefix: str = "") -> int:
        """Like `Client.count`."""
        return sum(1 for _ in self.find(plugin, where, prefix=prefix))

    def count_by(
        self, plugin: str, by: str, where: Mapping[str, Any] | None = None, *, prefix: str = ""
    ) -> list[tuple[Any, int]]:
        """Like `Client.count_by`."""
        return _sandbox_queries.count_by(self.find(plugin, where, prefix=prefix), by)

    def history(
        self, plugin: str, key: str, *, all: bool = False, since: datetime | None = None, until: datetime | None = None
    ) -> Iterator[HistoryEntry]:
        """Like `Client.history`. Nothing is ever pruned."""
        self._require(plugin)
        _require_zones(since, until)
        entries = map(history_entry_of, self._store.journal.history((plugin, key), all))
        return (each for each in entries if (since or each.time) <= each.time <= (until or each.time))

    def inspect(self, plugin: str, key: str) -> Inspection:
        """Like `Client.inspect`. What it lists includes the follow-ups in `sent`."""
        entity = self.get(plugin, key)
        result = self._queue.concerning((plugin, key))
        result |= {"version": entity.version, "state": entity.state, "waiting": 0}
        result["failures"] = self._store.journal.failures((plugin, key))
        changes = self._parked_changes(f"{plugin}/{key}/")
        result["parked"] += [each.listing(self._store.journal.change(each.seq)) for each in changes]
        return inspection_of(decode(encode(result)))

    def follow(
        self,
        topic: str | Sequence[str] = "",
        *,
        after: int | None = None,
        since: datetime | None = None,
        raw: bool = False,
    ) -> Iterator[Change]:
        """Like `Client.follow` with `until_head`."""
        _require_zones(since)
        if after is not None and since is not None:
            raise BadRequest("bad_data", "since cannot stand beside after.")
        topics = (topic,) if isinstance(topic, str) else tuple(topic)
        matching = (each for each in self._store.journal.changes(after or 0) if topic_of(each).startswith(topics))
        changes = map(raw_change_of if raw else public_change_of, matching)
        return dropwhile(lambda change: since is not None and change.time < since, changes)

    def _parked_changes(self, topic: str | None = None) -> list[Unhandled]:
        """Those of all groups, and of one entity if its topic is given."""
        return [each for group in self._all_groups for each in group._parked() if topic in (None, each.topic)]

    def _require(self, plugin: str) -> None:
        if plugin not in self._served_plugins and not self._store.has_stored(plugin):
            raise NotFound("not_found", f"The sandbox has no plugin {plugin}.")


def _require_zones(*times: datetime | None) -> None:
    """Raises as a client would for a time that has no zone."""
    encode(times)
