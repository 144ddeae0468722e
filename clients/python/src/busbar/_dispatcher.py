"""Retries, ordering, time-outs and failover, as a state machine with no socket and no clock."""

import math
from enum import Enum, auto
from typing import Protocol

from ._calls import Call
from ._errors import BusError, Forbidden, Timeout, error_of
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

_PING_TOKEN = b"?"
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
    CONNECTED = auto()


class Dispatcher:
    """Takes calls to their end. Its owner reports what happens, and calls `advance` after that and at `wake_at`.

    Only one command or batch for each entity is active at a time. Otherwise a retry could arrive after a later one.
    """

    def __init__(self, target: Target, transport: Transport) -> None:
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
        if self._state is _State.CONNECTED and self._unsent:
            return 0.0
        return min(self._check_calls_at, self._check_silence_at)

    # What the caller does

    def submit(self, call: Call, now: float) -> None:
        if self._turns.add(call):
            self._activate(call, now)

    def abandon(self, call: Call, now: float) -> None:
        """Stops trying. What has been sent may still be applied."""
        call.when_over = None
        if call in self._active:
            self._finish(call, now)
        elif self._turns.is_waiting(call):
            self._pass_turn(call, now)
        call.is_over = True

    def close(self) -> None:
        """Ends every call with neither a reply nor an error."""
        calls = [*self._active, *self._turns.clear()]
        self._active.clear()
        self._unsent.clear()
        self._in_flight.clear()
        self._disconnect()
        for call in calls:
            call.end()

    # What the transport reports

    def connected(self) -> None:
        assert self._state is _State.CONNECTING
        self._state = _State.CONNECTED

    def received(self, token: bytes, body: bytes, now: float) -> None:
        self._heard_at = now
        self._quiet_since = now
        self._pinged_at = None
        if call := self._in_flight.pop(token, None):
            self._take_reply(call, _parse(body), now)
        elif token == _PING_TOKEN and _is_from_standby(_parse(body)) and self._failover.has_alternative:
            self.lost(Failure.STANDBY, now)

    def lost(self, failure: Failure, now: float, leader: object = None) -> None:
        """Gives the connection up. The calls that were in flight are sent again on the next, under the same ids."""
        self._disconnect()
        self._open_at = now + self._failover.move_on(failure, leader)
        self._unsent[:0] = self._in_flight.values()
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
        self._heard_at = None
        self._pinged_at = None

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
        if self._state is _State.CONNECTED and self._unsent:
            self._send_unsent(now)

    @property
    def _check_silence_at(self) -> float:
        ping_timeout = PING_TIMEOUT if self._failover.has_alternative else PING_TIMEOUT_WITHOUT_ALTERNATIVE
        if self._state is _State.CONNECTING:
            return self._quiet_since + PING_AFTER + ping_timeout
        if not self._in_flight:
            return math.inf
        return self._quiet_since + PING_AFTER if self._pinged_at is None else self._pinged_at + ping_timeout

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
                self._attempt_count += 1
                token = b"%x" % self._attempt_count
                self._in_flight[token] = call
                self._transport.send(token, call.begin_attempt(token, now))
        self._unsent.clear()

    def _check_calls(self, now: float) -> None:
        """Ends the calls whose time is up, and queues those whose retry is due."""
        self._check_calls_at = math.inf
        for call in list(self._active):
            ends_at = call.deadline
            if call.sends_time_left and call.token in self._in_flight:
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
        self._unsent.append(call)

    def _take_reply(self, call: Call, reply: Object | None, now: float) -> None:
        if reply is None:
            call.error = BusError("bad_reply", f"{self._failover.endpoint} does not answer like Busbar.", id=call.id)
            self._finish(call, now)
            return
        error = None if reply["ok"] else reply["error"]
        if not error or error["code"] != "unknown_outcome":
            call.unanswered -= 1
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
        self._finish(call, now)

    def _retry(self, call: Call, reply: Object, now: float) -> None:
        error = error_of(reply)
        if error.code == "not_leader":
            self.lost(Failure.STANDBY, now, error.details.get("leader"))
            self._unsent.insert(0, call)
            return
        call.may_have_begun |= error.code in ("unavailable", "internal")
        call.internal_errors += error.code == "internal"
        if call.internal_errors == INTERNAL_ERROR_LIMIT:
            call.reply = reply
            self._finish(call, now)
            return
        call.last_error = error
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
        unanswered_since = self._quiet_since if self._state is _State.CONNECTING else self._pinged_at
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
            self._pass_turn(other, now)
        self._finish(call, now)
        for other in waiting:
            other.error = _timeout(other, f"Not sent, since an earlier command to its entity timed out. {cause}")
            other.end()

    def _finish(self, call: Call, now: float) -> None:
        del self._active[call]
        self._in_flight.pop(call.token, None)
        self._pass_turn(call, now)
        call.end()

    def _pass_turn(self, call: Call, now: float) -> None:
        for successor in self._turns.remove(call):
            self._activate(successor, now)


def _has_run_out_of_time(call: Call, now: float) -> bool:
    """Whether an `expired` comes from the call's time-out, rather than from the caller's own `expires`."""
    # The daemon's clock may run a little faster than this one.
    drift = 0.002 + call.timeout / 1000
    has_own_expiry = call.command is not None and call.command.expires is not None
    return call.sends_time_left and (not has_own_expiry or now >= call.deadline - drift)


def _fate(call: Call) -> str:
    """What is known of a command that has timed out."""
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


def _is_from_standby(ping_reply: Object | None) -> bool:
    return ping_reply is not None and ping_reply.get("result", {}).get("role") == "standby"
