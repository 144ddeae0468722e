"""Errors, sorted by what a caller can do about them."""

from typing import Any

from ._json import Object


class BusError(Exception):
    """A request did not succeed.

    Attributes:
        code: The protocol's error code.
        message: What went wrong, in words.
        retry: Whether the same request may succeed later.
        id: The request's id. Sending a command again under it never applies it twice.
        details: The whole `error` object of the reply.
    """

    def __init__(self, code: str, message: str, *, retry: bool = False, id: str | None = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.retry = retry
        self.id = id
        self.details: dict[str, Any] = {}

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def index(self) -> int | None:
        """In a batch, the place of the command that failed, from 0."""
        return self.details.get("index")


class BadRequest(BusError):
    """The request is wrong: `bad_json`, `bad_request`, `bad_data`, `too_large`, `unknown_command`, `id_reused`."""


class Forbidden(BusError):
    """This client lacks the right."""


class NotFound(BusError):
    """A bus command named a plugin, consumer, group, link, schedule, flow or parked id that does not exist."""


class Expired(BusError):
    """The command's `expires` has passed. The message says so if an earlier attempt may have begun."""


class IdExpired(BusError):
    """A command was sent again after the daemon may have forgotten its id. It may or may not have been applied."""


class Conflict(BusError):
    """The entity's version is not the one in `expect`."""

    @property
    def version(self) -> int:
        """The entity's version now."""
        return int(self.details["version"])


class Refused(BusError):
    """The use case said no. A worker raises it to refuse, and the sender catches it."""

    def __init__(self, reason: str, message: str | None = None) -> None:
        super().__init__("refused", message or reason)
        self.args = (reason, self.message)
        self.reason = reason

    def __str__(self) -> str:
        return f"refused ({self.reason}): {self.message}"


class GaveUp(BusError):
    """A follow-up has ended without an outcome. Its `then` command gets this error.

    Attributes:
        reason: `attempts`, `expired`, `discarded`, or the code of an error that no further attempt could mend.
    """

    def __init__(self, reason: str, message: str | None = None) -> None:
        super().__init__("gave_up", message or reason)
        self.args = (reason, self.message)
        self.reason = reason

    def __str__(self) -> str:
        return f"gave_up ({self.reason}): {self.message}"


class Gone(BusError):
    """The changes asked for were pruned, or the place that they follow is not in the daemon's history."""

    @property
    def reason(self) -> str:
        """`pruned` or `other_store`."""
        return str(self.details["reason"])

    @property
    def oldest(self) -> int | None:
        """The first seq that the journal holds."""
        return self.details.get("oldest")

    @property
    def head(self) -> int | None:
        """The latest seq."""
        return self.details.get("head")


class Unavailable(BusError):
    """The command could not be served for now, and the client has stopped trying."""


class Timeout(Unavailable):
    """Time ran out. The message says so if the command is known not to have been applied.

    Otherwise it may or may not have been: send it again with `id` to learn which.
    """


class OtherBus(BusError):
    """The client's endpoints lead to two different buses. A command may have been applied on the first."""


class Park(Exception):
    """A group's handler raises it, with the reason, to have its change parked with no further attempt."""


_CLASSES: dict[str, type[BusError]] = {
    "bad_json": BadRequest,
    "bad_request": BadRequest,
    "bad_data": BadRequest,
    "too_large": BadRequest,
    "unknown_command": BadRequest,
    "id_reused": BadRequest,
    "forbidden": Forbidden,
    "not_found": NotFound,
    "expired": Expired,
    "id_expired": IdExpired,
    "conflict": Conflict,
    "gone": Gone,
}


def error_of(reply: Object) -> BusError:
    """The error in a reply that is not ok."""
    details = reply["error"]
    code, message, retry = details["code"], details.get("message", ""), details.get("retry", False)
    error: BusError
    if code == "refused":
        error = Refused(details["reason"], message)
    elif code == "gave_up":
        error = GaveUp(details["reason"], message)
    else:
        error = _CLASSES.get(code, Unavailable if retry else BusError)(code, message, retry=retry)
    error.id, error.details = reply.get("id"), details
    return error
