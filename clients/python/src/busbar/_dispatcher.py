"""Retries, ordering, time-outs and failover, as a state machine with no socket and no clock."""

import math
from collections import deque
from enum import Enum, auto
from typing import Protocol

from ._calls import Call
from ._errors import BusError, Forbidden, OtherBus, Timeout, error_of
from ._failover import Failover, Failure, backoff
from ._json import Object, decode
from ._target import Target
from ._turns import Turns

# A long poll looks like a frozen daemon. So one that says nothing for this long while calls are in flight is pinged.
PING_AFTER = 1.0
# How long a ping may take. With no other endpoint to try, it is better to wait for a daemon that is only slow.
PING_TIMEOUT = 2.0
PING_TIMEOUT_WITHOUT_ALTERNATIVE = 15.0
# The error `internal` may be retried, but it most often comes from a bug that will not go away.
INTERNAL_ERROR_LIMIT = 3
# After a command's time-out, the client waits this long for the daemon to say whether the command has begun.
GRACE = 0.25

# The daemon can give these errors without looking the id up, so they say nothing of an earlier attempt.
_BEFORE_THE_ID = frozenset({"forbidden", "too_large", "unknown_command"})
# A command that went ahead can get these because of the call before it, or because its time-out had yet to start.
_SENT_TOO_EARLY = frozenset({"out_of_order", "expired", "bad_request"})

_PING_TOKEN = b"?"
_GREETING_TOKEN = b"!"
_PING = b'{"command":"bus.ping"}'


class Transport(Protocol):
    """Has one connection at a time. No method may block, or call back into the dispatcher."""

    def open(self, endpoint: str) -> None: ...
    def send(self, token: bytes, body: bytes) -> None: ...
    def close(self) -> None: ...

    @property
    def is_looking_up(self) -> bool:
        """Whether opening is waiting for a name server."""


class _State(Enum):
    CLOSED = auto()
    CONNECTING = auto()
    GREETING = auto()
    """Connected, but nothing is sent until the daemon has said which bus it is."""
    CONNECTED = auto()


class _Ordering(Enum):
    """Whether the daemon takes `after`."""

    UNKNOWN = auto()
    ASKED = auto()
    YES = auto()
    NO = auto()


class Dispatcher:
    """Takes calls to their end. Its owner reports what happens, and calls `advance` after that and at `wake_at`.

    Only one command or batch for each entity is active at a time. If the daemon takes `after`, later commands are
    sent ahead of their turn, each on condition that the one before it has an outcome. So none overtakes a retry. What
    comes of such an attempt is kept until the call's turn, or else the call is sent again.
    """

    def __init__(self, target: Target, transport: Transport) -> None:
        self._target = target
        self._failover = Failover(target)
        self._transport = transport
        # An active call's time-out is running. The call is unsent, in flight, or pausing before a retry.
        self._active: dict[Call, None] = {}
        self._unsent: list[Call] = []
        self._in_flight: dict[bytes, Call] = {}
        self._turns = Turns()
        self._attempt_count = 0
        self._check_calls_at = math.inf
        self._state = _State.CLOSED
        self._ordering = _Ordering.UNKNOWN
        self._open_at = 0.0
        self._heard_at: float | None = None
        self._quiet_since = 0.0
        self._pinged_at: float | None = None

    @property
    def wake_at(self) -> float:
        if not self._active:
            return math.inf
        if self._state is _State.CLOSED:
            return min(self._check_calls_at, self._open_at)
        if self._state is _State.CONNECTED and self._has_more_to_send:
            return 0.0
        return min(self._check_calls_at, self._check_silence_at)

    @property
    def _has_more_to_send(self) -> bool:
        takes_more = self._ordering in (_Ordering.UNKNOWN, _Ordering.YES)
        return bool(self._unsent) or (takes_more and self._turns.may_send_ahead)

    # What the caller does

    def submit(self, call: Call, now: float) -> None:
        if self._turns.add(call):
            self._activate(call, now)

    def abandon(self, call: Call, now: float) -> None:
        """Stops trying. What has been sent may still be applied."""
        call.when_over = None
        if call in self._active or self._turns.is_waiting(call):
            self._finish(call, now)
        call.is_over = True

    def close(self) -> None:
        """Ends every call. Those that are undecided have neither a reply nor an error."""
        for call in self._drop_all():
            call.end()

    def _drop_all(self) -> list[Call]:
        calls = [*self._active, *self._turns.clear()]
        self._active.clear()
        self._unsent.clear()
        self._in_flight.clear()
        self._disconnect()
        return calls

    # What the transport reports

    def connected(self) -> None:
        assert self._state is _State.CONNECTING
        if len(self._target.endpoints) > 1:
            self._state = _State.GREETING
            self._greet()
        else:
            self._state = _State.CONNECTED

    def received(self, token: bytes, body: bytes, now: float) -> None:
        self._quiet_since = now
        self._pinged_at = None
        if token == _GREETING_TOKEN:
            self._take_greeting(_result_of(body), now)
            return
        self._heard_at = now
        if call := self._in_flight.pop(token, None):
            call.is_out = False
            self._take_reply(call, _parse(body), now)
        elif token == _PING_TOKEN and _result_of(body).get("role") == "standby" and self._failover.has_alternative:
            self.lost(Failure.STANDBY, now)

    def lost(self, failure: Failure, now: float, leader: object = None) -> None:
        """Gives the connection up. The calls that were in flight are sent again on the next, under the same ids."""
        self._disconnect()
        self._open_at = now + self._failover.move_on(failure, leader)
        self._unsent[:0] = [call for call in self._in_flight.values() if call in self._active]
        for call in self._in_flight.values():
            call.is_out = False
            self._turns.go_back(call)
        self._in_flight.clear()
        # A call that was past its time-out, and only waiting for the daemon's last word, ends now.
        self._check_calls_at = now
        if self._failover.is_refused:
            for call in [call for call in self._active if call.ends_if_refused]:
                call.error = Forbidden("forbidden", self._failover.diagnosis(), id=call.id)
                self._finish(call, now)

    def _disconnect(self) -> None:
        self._transport.close()
        self._state = _State.CLOSED
        self._ordering = _Ordering.UNKNOWN
        self._heard_at = None
        self._pinged_at = None

    # What the daemon says of itself

    def _greet(self) -> None:
        self._ordering = _Ordering.ASKED
        self._transport.send(_GREETING_TOKEN, _PING)

    def _take_greeting(self, result: Object, now: float) -> None:
        self._ordering = _Ordering.YES if result.get("ordered") is True else _Ordering.NO
        if self._state is not _State.GREETING:
            return
        self._state = _State.CONNECTED
        if isinstance(name := result.get("bus"), str):
            first_name, first_endpoint = self._target.first_bus(name, self._failover.endpoint)
            if name != first_name:
                self._leave_other_bus(first_endpoint, now)

    def _leave_other_bus(self, first_endpoint: str, now: float) -> None:
        """Another bus would not know the ids that have been sent, so nothing goes to one."""
        message = (
            f"{self._failover.endpoint} is another bus than the one first reached at {first_endpoint}. "
            "List only one bus's leader and standbys."
        )
        calls = self._drop_all()
        self.lost(Failure.OTHER_BUS, now)
        for call in calls:
            if not call.is_decided:
                call.error = OtherBus("other_bus", f"{_fate(call)}{message}", id=call.id)
            call.end()

    # What time does

    def advance(self, now: float) -> None:
        if now >= self._check_calls_at:
            self._check_calls(now)
        if now >= self._check_silence_at:
            if self._state is _State.CONNECTED and self._pinged_at is None:
                self._ping(now)
            else:
                self.lost(self._kind_of_silence, now)
        if self._active and self._state is _State.CLOSED and now >= self._open_at:
            self._state = _State.CONNECTING
            self._quiet_since = now
            self._transport.open(self._failover.endpoint)
        # Requests wait here for the handshake. From ZeroMQ's queue they could go out after their time-out.
        if self._state is _State.CONNECTED and self._has_more_to_send:
            self._send_unsent(now)
            self._send_ahead(now)

    @property
    def _check_silence_at(self) -> float:
        ping_timeout = PING_TIMEOUT if self._failover.has_alternative else PING_TIMEOUT_WITHOUT_ALTERNATIVE
        if self._is_opening:
            return self._quiet_since + PING_AFTER + ping_timeout
        if not self._in_flight:
            return math.inf
        return self._quiet_since + PING_AFTER if self._pinged_at is None else self._pinged_at + ping_timeout

    @property
    def _is_opening(self) -> bool:
        return self._state in (_State.CONNECTING, _State.GREETING)

    @property
    def _kind_of_silence(self) -> Failure:
        return Failure.SLOW_LOOKUP if self._transport.is_looking_up else Failure.SILENT

    def _ping(self, now: float) -> None:
        if self._pinged_at is None:
            self._pinged_at = now
            self._transport.send(_PING_TOKEN, _PING)

    def _send_unsent(self, now: float) -> None:
        if not self._in_flight and self._pinged_at is None:
            self._quiet_since = now
        for call in self._unsent:
            if not call.is_over:
                self._send(call, now, call.deadline)
                self._turns.note_sent(call)
        self._unsent.clear()

    def _send_ahead(self, now: float) -> None:
        if self._ordering is _Ordering.UNKNOWN and self._turns.may_send_ahead:
            self._greet()
        elif self._ordering is _Ordering.YES:
            for call, previous, deadline in self._turns.take_ahead(now):
                # If the first of its line times out, this call fails too, and must not begin after that.
                self._send(call, now, min(deadline, now + call.timeout), previous)

    def _send(self, call: Call, now: float, deadline: float, after: Call | None = None) -> None:
        self._attempt_count += 1
        token = b"%x" % self._attempt_count
        self._in_flight[token] = call
        self._transport.send(token, call.begin_attempt(token, now, deadline, after))

    def _check_calls(self, now: float) -> None:
        """Ends the calls whose time is up, and queues those whose retry is due."""
        self._check_calls_at = math.inf
        for call in list(self._active):
            ends_at = call.deadline
            if call.sends_time_left and call.is_out:
                ends_at += GRACE
            if now >= ends_at:
                self._time_out(call, now)
                continue
            if now >= call.retry_at:
                call.retry_at = math.inf
                self._unsent.append(call)
            self._check_calls_at = min(self._check_calls_at, ends_at, call.retry_at)
        self._unsent = [call for call in self._unsent if not call.is_over]

    # A call's steps

    def _activate(self, call: Call, now: float) -> None:
        call.deadline = now + call.timeout
        self._check_calls_at = min(self._check_calls_at, call.deadline)
        self._active[call] = None
        if not call.is_out:
            self._unsent.append(call)

    def _take_reply(self, call: Call, reply: Object | None, now: float) -> None:
        if reply is None:
            call.error = BusError("bad_reply", f"{self._failover.endpoint} does not answer like Busbar.", id=call.id)
            self._finish_in_turn(call, now)
            return
        error = None if reply["ok"] else reply["error"]
        if not error or error["code"] != "unknown_outcome":
            call.unanswered -= 1
        if not error or error["code"] == "refused":
            self._turns.note_outcome(call)
        else:
            self._turns.go_back(call)
        if error and call.went_ahead and error["code"] in _SENT_TOO_EARLY:
            if call in self._active:
                self._unsent.append(call)
                self._check_calls_at = min(self._check_calls_at, call.deadline)
            return
        if error and error.get("retry"):
            self._retry(call, reply, now)
            return
        self._failover.note_success()
        if error and error["code"] == "expired" and _has_run_out_of_time(call, now):
            self._time_out(call, now)
            return
        if error and error["code"] == "expired" and (call.may_have_begun or call.unanswered):
            # The daemon's message says that the command never began, which is true only of the last attempt.
            error["message"] = f"The command has expired, but an earlier attempt may have begun. {_fate(call)}".strip()
        if error and error["code"] in _BEFORE_THE_ID and call.has_effect and call.unanswered:
            error["message"] = f"{error.get('message', '')} An earlier attempt may have been applied."
        call.reply = reply
        self._finish_in_turn(call, now)

    def _retry(self, call: Call, reply: Object, now: float) -> None:
        error = error_of(reply)
        if error.code == "not_leader":
            self.lost(Failure.STANDBY, now, error.details.get("leader"))
            if call in self._active:
                self._unsent.insert(0, call)
            return
        call.may_have_begun |= error.code in ("unavailable", "internal")
        call.internal_errors += error.code == "internal"
        if call.internal_errors == INTERNAL_ERROR_LIMIT:
            call.reply = reply
            self._finish_in_turn(call, now)
            return
        call.last_error = error
        if call not in self._active:
            return
        call.retry_at = now + backoff(call.retries)
        call.retries += 1
        self._check_calls_at = min(self._check_calls_at, call.deadline, call.retry_at)
        # A daemon that has lost its database says only `unavailable`. Its role tells whether to try another.
        if error.code == "unavailable" and self._failover.has_alternative:
            self._ping(now)

    def _likely_cause(self, call: Call, now: float) -> str:
        endpoint = self._failover.endpoint
        if self._heard_at is None and (diagnosis := self._failover.diagnosis()):
            return diagnosis
        unanswered_since = self._quiet_since if self._is_opening else self._pinged_at
        if unanswered_since is not None and now - unanswered_since > PING_AFTER / 2:
            return self._failover.explain(endpoint, self._kind_of_silence)
        if call.last_error:
            return f"{endpoint} last said {call.last_error}"
        if self._heard_at is not None and self._heard_at > call.deadline - call.timeout:
            return f"{endpoint} is up, but has not finished the request. If workers serve the plugin, is one running?"
        return f"{endpoint} has not answered yet. Is the time-out too short?"

    def _time_out(self, call: Call, now: float) -> None:
        cause = self._likely_cause(call, now)
        call.error = _timeout(call, f"No outcome within {call.timeout:g} s. {_fate(call)}{cause}")
        # The caller may send this command again, and those that were to follow it must not get ahead of it.
        waiting = self._turns.behind(call)
        for other in reversed(waiting):
            self._release(other)
        self._finish(call, now)
        for other in waiting:
            if not other.token:
                other.error = _timeout(other, f"Not sent, since an earlier command to its entity timed out. {cause}")
            elif not other.is_decided:
                other.error = _timeout(other, f"An earlier command to its entity timed out. {_fate(other)}{cause}")
            other.end()

    def _finish_in_turn(self, call: Call, now: float) -> None:
        if call in self._active:
            self._finish(call, now)

    def _finish(self, call: Call, now: float) -> None:
        """Ends a call, and then those behind it that were decided before their turn."""
        finished = deque([call])
        while finished:
            call = finished.popleft()
            for successor in self._release(call):
                if successor.is_decided:
                    finished.append(successor)
                else:
                    self._activate(successor, now)
            call.end()

    def _release(self, call: Call) -> list[Call]:
        """Returns the calls whose turn it now is."""
        self._active.pop(call, None)
        self._in_flight.pop(call.token, None)
        return self._turns.remove(call)


def _has_run_out_of_time(call: Call, now: float) -> bool:
    """Whether an `expired` comes from the call's time-out, rather than from the caller's own `expires`."""
    # The daemon's clock may run a little faster than this one.
    drift = 0.002 + call.timeout / 1000
    has_own_expiry = call.command is not None and call.command.expires is not None
    return call.sends_time_left and (not has_own_expiry or now >= call.deadline - drift)


def _fate(call: Call) -> str:
    """What is known of a command that ends without an outcome."""
    if not call.has_effect:
        return ""
    if call.unanswered:
        return "The command may or may not have been applied. "
    if call.last_error:
        return "The command was not applied, and never will be. "
    return "The command did not begin, and never will. "


def _timeout(call: Call, message: str) -> Timeout:
    return Timeout("timeout", message, retry=True, id=call.id)


def _parse(body: bytes) -> Object | None:
    try:
        reply = decode(body)
        return reply if reply["ok"] is True or isinstance(reply["error"]["code"], str) else None
    except (ValueError, KeyError, TypeError):
        return None


def _result_of(ping_reply: bytes) -> Object:
    result = (_parse(ping_reply) or {}).get("result")
    return result if isinstance(result, dict) else {}
