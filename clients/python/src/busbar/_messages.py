"""What goes to the daemon and what comes back, as values."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._errors import BusError, error_of
from ._json import Object, parse_time


def new_id() -> str:
    return os.urandom(16).hex()


class Resendable:
    """Notes when a command that may have been applied was first sent. That is no field, and no part of its value."""

    __slots__ = ("_sent_at",)

    def _first_sent_at(self) -> float | None:
        return getattr(self, "_sent_at", None)

    def _note_first_sent_at(self, time: float) -> None:
        object.__setattr__(self, "_sent_at", time)


@dataclass(frozen=True, slots=True)
class Command(Resendable):
    """A command for `send_many` or `batch`. It has its id from the start, so sending it again cannot apply it twice."""

    command: str
    key: str
    data: Mapping[str, Any] | None = None
    _: KW_ONLY
    id: str = field(default_factory=new_id)
    expect: int | None = None
    expires: datetime | None = None
    wait: Literal["commit", "flow"] = "commit"
    meta: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        # `send` takes `None` for a random id too. With no id at all, a retry could apply the command twice.
        if self.id is None:
            object.__setattr__(self, "id", new_id())


@dataclass(frozen=True, slots=True)
class Notice:
    """A public fact that a command announced."""

    name: str
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """A command's outcome.

    Attributes:
        seq: The change's place in the journal, or `None` if the command changed nothing.
        version: The entity's version afterwards; 0 if it does not exist.
        state: The entity's public state; `None` if it does not exist or this client may not read it.
        result: What the use case returned.
        duplicate: Whether this is the stored outcome of an earlier request with the same id.
        erased: Whether it is a duplicate that has lost its state, notices and result to an erasure.
        flow: With `wait="flow"`, the flow's trace.
        error: Set only where errors are not raised: by `send_many(check=False)`, and in a `then` command.
        context: In a `then` command, the `context` that the follow-up was sent with.
    """

    id: str
    seq: int | None = None
    version: int = 0
    state: Any = None
    notices: tuple[Notice, ...] = ()
    result: Any = None
    duplicate: bool = False
    erased: bool = False
    flow: dict[str, Any] | None = None
    error: BusError | None = None
    context: Any = None


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkStatus:
    """How fresh the copy of an entity that lives on another bus is.

    Attributes:
        name: The link's name, or `None` if no link covers the key any more.
        connected: Whether the link is following its home. If not, the copy may be old.
        last_contact: The seconds since the home answered, or `None` if it has not yet.
    """

    name: str | None
    connected: bool
    last_contact: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """The link that copied a change, and that change's seq and time at home."""

    link: str
    seq: int
    time: datetime


@dataclass(frozen=True, slots=True)
class Entity:
    """An entity as it was read. One that does not exist has version 0 and the state `None`.

    Attributes:
        state: The public state, or after a raw read the whole of it.
        view: After a raw read, what clients see, if that is not the whole state.
        state_version: After a raw read, the version of the state's format.
        erasing: After a raw read, whether the bytes of an erasure are still being overwritten.
        link: After `get` of a linked entity, how fresh the copy is. It does not count in comparisons.
    """

    key: str
    version: int
    state: Any
    view: Any = None
    state_version: int | None = None
    erasing: bool = False
    link: LinkStatus | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """An entry of the journal.

    Attributes:
        seq: Its place in the journal. With `store` and `term`, the place to resume from.
        store: The history that `seq` counts in. A restore begins another.
        term: An opaque name by which the daemon can tell whether `seq` is still in its history.
        prev: The seq of the entity's previous change, or 0 if none is known.
        time: When the command ran.
        id: The command's id.
        state: The entity's public state afterwards; `None` after a deletion.
        client: The listed client that sent the command.
        cause: For a follow-up or timer, the id of the command that sent or set it.
        flow: For an undelayed follow-up, the id of its flow's first command.
        batch: The seqs of the first and the last change of the batch that it is part of.
        erased: Whether an erasure has taken its state, notices, meta and data.
        origin: Where a link copied it from.
        data: In a raw change, the command's arguments, unless they are secret.
        whole: In a raw change, the whole state, if `state` is only a view of it.
        state_version: In a raw change, the version of the state's format.
        follow_up: In a raw change, whether an entity sent the command.
    """

    seq: int
    store: str
    term: str = ""
    prev: int
    time: datetime
    plugin: str
    key: str
    command: str
    id: str
    state: Any
    notices: tuple[Notice, ...]
    client: str | None
    cause: str | None
    flow: str | None
    meta: dict[str, str]
    batch: tuple[int, int] | None = None
    erased: bool = False
    origin: Origin | None = None
    data: dict[str, Any] | None = None
    whole: Any = None
    state_version: int | None = None
    follow_up: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule:
    """A schedule as it was set.

    Attributes:
        due: Its first firing.
        upcoming: For a cron schedule, five firings from `due` on.
        warning: Says so if the plugin's workers do not know the command.
    """

    due: datetime
    upcoming: tuple[datetime, ...] = ()
    warning: str | None = None


def notices_of(message: Object) -> tuple[Notice, ...]:
    return tuple(Notice(notice["name"], notice.get("data", {})) for notice in message.get("notices", ()))


def reply_of(reply: Object) -> Reply:
    return Reply(
        id=reply.get("id", ""),
        seq=reply.get("seq"),
        version=reply.get("version", 0),
        state=reply.get("state"),
        notices=notices_of(reply),
        result=reply.get("result"),
        duplicate=reply.get("duplicate", False),
        erased=reply.get("erased", False),
        flow=reply.get("flow"),
        error=None if reply["ok"] else error_of(reply),
        context=reply.get("context"),
    )


def entity_of(key: str, found: Object) -> Entity:
    raw = {name: found[name] for name in ("view", "state_version", "erasing") if name in found}
    link = _link_status_of(found["link"]) if "link" in found else None
    return Entity(key, found["version"], found["state"], link=link, **raw)


def _link_status_of(link: Object) -> LinkStatus:
    last_contact = None if link["last_contact_ms"] is None else link["last_contact_ms"] / 1000
    return LinkStatus(name=link.get("name"), connected=link["connected"], last_contact=last_contact)


def origin_of(change: Object) -> Origin | None:
    if (origin := change.get("origin")) is None:
        return None
    return Origin(link=origin["link"], seq=origin["seq"], time=parse_time(origin["time"]))


def schedule_of(result: Object) -> Schedule:
    upcoming = tuple(map(parse_time, result.get("upcoming", ())))
    return Schedule(due=parse_time(result["due"]), upcoming=upcoming, warning=result.get("warning"))


def change_of(change: Object, page: Object) -> Change:
    return Change(
        seq=change["seq"],
        store=page["store"],
        term=page.get("term", ""),
        prev=change["prev"],
        time=parse_time(change["time"]),
        plugin=change["plugin"],
        key=change["key"],
        command=change["command"],
        id=change["id"],
        state=change["state"],
        notices=notices_of(change),
        client=change.get("client"),
        cause=change.get("cause"),
        flow=change.get("flow"),
        meta=change.get("meta", {}),
        batch=(change["batch"]["first"], change["batch"]["last"]) if "batch" in change else None,
        erased=change.get("erased", False),
        origin=origin_of(change),
        data=change.get("data"),
        whole=change.get("whole"),
        state_version=change.get("state_version"),
        follow_up=change.get("follow_up", False),
    )
