"""A request on its way to an outcome."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from . import _doubtful_ids
from ._batches import Batch
from ._errors import BadRequest, BusError, error_of
from ._json import Object, encode
from ._messages import Command, Reply, new_id, reply_of

# At a larger frame the daemon's libzmq drops the connection with no reply, and every request in flight on it.
# The margin is for CURVE, and for the fields that each attempt adds.
FRAME_LIMIT = (8 << 20) - 128
FLOW_WAIT = 30.0
# A larger command waits for its turn. It would gain little by going ahead, and cost much if it had to go again.
_AHEAD_BYTES = 64 << 10
_ID_LIMIT = 128
# A longer time-out is as good as none, and might be more than the daemon takes for `expires_ms`.
_LONGEST_EXPIRY = 10 * 365 * 86_400
# These are the bus commands whose outcomes are stored under their ids, as those of a plugin's commands are.
_VERBS_WITH_EFFECT = frozenset({"schedule", "unschedule", "retry", "discard", "put", "erase"})
# The daemon searches for this long before it gives up, and its error then names the index that would help.
_SEARCH_SECONDS = {"find": 30.0, "count": 30.0}


@dataclass(eq=False, slots=True)
class Call:
    """One request, through all its attempts. In the end the dispatcher sets `reply` or `error`, and calls `end`."""

    id: str
    body: bytes
    timeout: float
    entities: tuple[tuple[str, str], ...] = ()
    """The plugin and the key of a plugin's command, or each pair that a batch has, once."""
    has_effect: bool = False
    """Whether the request must be applied at most once, and not after its time-out."""
    command: Command | None = None
    """What the request was made from, if it is a plugin's command or a batch."""
    parts: Sequence[Command] = ()
    """The commands that the caller may send again to repeat this request."""
    ends_if_refused: bool = False
    """Whether to give up with `Forbidden` when the daemon no longer lets this client connect."""
    when_over: Callable[["Call"], object] | None = None

    token: bytes = b""
    """The envelope frame of the latest attempt, which comes back in front of its reply."""
    is_out: bool = False
    """Whether the latest attempt may still get its reply."""
    went_ahead: bool = False
    """Whether the latest attempt was sent before its turn."""
    deadline: float = math.inf
    retry_at: float = math.inf
    first_sent_at: float | None = None
    unanswered: int = 0
    """How many attempts may have taken effect without a reply to say so."""
    may_have_begun: bool = False
    """Whether an attempt ended with an error that can come after its use case has begun."""
    retries: int = 0
    internal_errors: int = 0
    last_error: BusError | None = None
    """The latest error that was worth a retry."""

    is_over: bool = False
    reply: Object | None = None
    error: BusError | None = None

    def __post_init__(self) -> None:
        if len(self.body) > FRAME_LIMIT:
            message = f"The request has {len(self.body)} bytes, and a connection carries at most {FRAME_LIMIT}."
            raise BadRequest("too_large", message, id=self.id)

    @property
    def sends_time_left(self) -> bool:
        return self.has_effect and self.timeout <= _LONGEST_EXPIRY

    @property
    def is_decided(self) -> bool:
        """Whether it has its reply or error. A call that went ahead keeps that until its turn."""
        return self.reply is not None or self.error is not None

    def may_follow(self, previous: "Call") -> bool:
        """Whether this call can be sent now, while the one before it in its entity's line is unanswered."""
        if self.is_out or self.is_decided or len(self.body) > _AHEAD_BYTES or self._is_batch or previous._is_batch:
            return False
        waits_for_flow = previous.command is not None and previous.command.wait != "commit"
        # With a longer time-out it could still begin after the earlier one's has made it fail.
        return not waits_for_flow and self.timeout <= previous.timeout and len(str(previous.id)) <= _ID_LIMIT

    @property
    def _is_batch(self) -> bool:
        return self.command is not None and self.command.command == "bus.batch"

    def begin_attempt(self, token: bytes, now: float, deadline: float, after: "Call | None" = None) -> bytes:
        """Returns the body to send now, which is not to begin after `deadline`, nor before `after` has an outcome."""
        added = b',"after":%b' % encode(after.id) if after else b""
        if self.sends_time_left:
            added += b',"expires_ms":%d' % max(math.ceil((deadline - now) * 1000), 1)
        if self.first_sent_at is None:
            self.first_sent_at = now
        if self.has_effect and self.unanswered:
            added += b',"age_ms":%d' % math.ceil((now - self.first_sent_at) * 1000)
        self.token = token
        self.is_out = True
        self.went_ahead = after is not None
        self.unanswered += 1
        return b"%b%b}" % (self.body[:-1], added) if added else self.body

    def end(self) -> None:
        self.is_over = True
        if self.command and self.first_sent_at is not None:
            self._prepare_for_resending(self.first_sent_at)
        if self.when_over:
            self.when_over(self)

    def _prepare_for_resending(self, first_sent_at: float) -> None:
        """The caller may send the command again, and its `age_ms` must then count from the first time."""
        if self.reply and self.reply["ok"]:
            _doubtful_ids.forget(self.id)
        elif self.unanswered:
            _doubtful_ids.remember(self.id, first_sent_at)
        else:
            return
        for part in self.parts:
            part._note_first_sent_at(first_sent_at)

    def success(self) -> Object:
        """The reply of a call that is over. Raises unless it is ok."""
        if self.reply is None:
            raise self.error or RuntimeError("The client is closed.")
        if not self.reply["ok"]:
            raise error_of(self.reply)
        return self.reply

    def result(self) -> Any:
        """The result of a bus command that is over. Raises unless it is ok."""
        return self.success()["result"]


def check_timeout(timeout: float) -> float:
    if not timeout > 0:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout}.")
    return timeout


def command_call(command: Command, timeout: float) -> Call:
    return _call_of({"key": command.key}, command, (_entity_of(command),), (command,), timeout)


def batch_call(batch: Batch, timeout: float) -> Call:
    entities = tuple(dict.fromkeys(map(_entity_of, batch.parts)))
    return _call_of({}, batch.whole, entities, () if batch.has_own_id else batch.parts, timeout)


def _entity_of(command: Command) -> tuple[str, str]:
    return str(command.command).partition(".")[0], str(command.key)


def _call_of(
    fields: Object, command: Command, entities: tuple[tuple[str, str], ...], parts: Sequence[Command], timeout: float
) -> Call:
    request: Object = {"command": command.command, **fields, "id": command.id}
    for name in ("data", "expect", "expires", "meta"):
        if (value := getattr(command, name)) is not None:
            request[name] = value
    if command.wait != "commit":
        request["wait"] = command.wait
        timeout += FLOW_WAIT
    call = Call(command.id, encode(request), timeout, entities, has_effect=True, command=command, parts=parts)
    # A batch with a command that was never sent is a new one.
    times = [part._first_sent_at() or 0.0 for part in parts]
    call.first_sent_at = min(times, default=0.0) or _doubtful_ids.first_sent_at(str(command.id))
    if call.first_sent_at is not None:
        call.unanswered = 1
    return call


def bus_call(
    verb: str, arguments: Mapping[str, object], timeout: float, *, id: str | None = None, ends_if_refused: bool = False
) -> Call:
    verb = verb.removeprefix("bus.")
    id = new_id() if id is None else id
    timeout += _SEARCH_SECONDS.get(verb, 0.0)
    if isinstance(wait_ms := arguments.get("wait_ms"), int | float):
        timeout += max(wait_ms, 0) / 1000
    body = encode({"command": f"bus.{verb}", "id": id, "data": arguments})
    return Call(id, body, timeout, has_effect=verb in _VERBS_WITH_EFFECT, ends_if_refused=ends_if_refused)


class Pipeline:
    """Keeps a window of commands under way, and gathers their replies in order."""

    def __init__(self, commands: Iterable[Command], window: int, timeout: float) -> None:
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window}.")
        # All are encoded first, so that one which is no JSON raises before any has been sent.
        self.calls = [command_call(command, timeout) for command in commands]
        self._window = window
        self._finished = 0
        self._unanswered: Call | None = None

    @property
    def is_over(self) -> bool:
        return self._unanswered is not None or self._finished == len(self.calls)

    def start(self, submit: Callable[[Call], object], when_over: Callable[[], object] = lambda: None) -> None:
        """Submits the first window of calls, and then another call whenever one gets its reply."""
        waiting = iter(self.calls)

        def admit(count: int) -> None:
            if self.is_over:
                when_over()
                return
            for call in islice(waiting, count):
                call.when_over = note
                submit(call)

        def note(call: Call) -> None:
            self._finished += 1
            if call.reply is None:
                self._unanswered = self._unanswered or call
            admit(1)

        admit(self._window)

    def replies(self, check: bool) -> list[Reply]:
        if self._unanswered:
            self._unanswered.success()
        return [reply_of(call.success() if check else call.reply or {}) for call in self.calls]
