"""Retries, ordering, time-outs and failover, as a state machine with no socket and no clock."""

import math
from collections import deque
from typing import Protocol

from ._calls import Call
from ._errors import BusError, Timeout, error_of
from ._json import Object, decode
from ._route import Route, Trouble, backoff
from ._target import Target

# A daemon that says nothing for this long while calls are out is pinged, since a long poll looks like a frozen peer.
PROBE_AFTER = 1.0
# How long the ping may take. With nowhere else to go, it is better to wait for a daemon that is only slow.
PATIENCE = 2.0
PATIENCE_WITHOUT_ALTERNATIVE = 15.0
# `internal` is retryable, but most often a bug that will not go away.
CRASH_LIMIT = 3

_PROBE = b"?"
_PING = b'{"command":"bus.ping"}'


class Wire(Protocol):
    """One connection at a time. No method may block or call back into the session."""

    def open(self, endpoint: str) -> None: ...
    def send(self, token: bytes, body: bytes) -> None: ...
    def close(self) -> None: ...


class Session:
    """Takes calls to their end. Its owner reports what happens, and calls `advance` after that and at `wake_at`.

    An entity has one command out at a time. Otherwise a retry could land behind a command that was sent later.
    """

    def __init__(self, target: Target, wire: Wire) -> None:
        self._route = Route(target)
        self._wire = wire
        # Calls whose turn has come, oldest first, and those behind them by entity.
        self._active: dict[Call, None] = {}
        self._lanes: dict[tuple[str, str], deque[Call]] = {}
        self._unsent: list[Call] = []
        self._out: dict[bytes, Call] = {}
        self._attempts = 0
        self._review_at = math.inf
        self._is_open = False
        self._reopen_at = 0.0
        self._heard_at: float | None = None
        self._quiet_since = 0.0
        self._probed_at: float | None = None

    @property
    def wake_at(self) -> float:
        if not self._active:
            return math.inf
        if not self._is_open:
            return min(self._review_at, self._reopen_at)
        return 0.0 if self._unsent else min(self._review_at, self._check_at if self._out else math.inf)

    # What the caller does

    def submit(self, call: Call, now: float) -> None:
        if call.lane in self._lanes:
            self._lanes[call.lane].append(call)
            return
        if call.lane:
            self._lanes[call.lane] = deque()
        self._activate(call, now)

    def abandon(self, call: Call, now: float) -> None:
        """Stops trying. What has been sent may still be applied."""
        call.when_over = None
        if call in self._active:
            self._finish(call, now)
        call.is_over = True

    def close(self) -> None:
        """Ends every call with neither a reply nor an error."""
        calls = [*self._active, *(call for lane in self._lanes.values() for call in lane)]
        self._active, self._lanes, self._unsent, self._out = {}, {}, [], {}
        self._hang_up()
        for call in calls:
            _conclude(call)

    # What the wire reports

    def received(self, token: bytes, body: bytes, now: float) -> None:
        self._heard_at, self._quiet_since, self._probed_at = now, now, None
        call = self._out.get(token)
        reply = _parse(body) if call or token == _PROBE else None
        if call is None:
            if reply and reply.get("result", {}).get("role") == "standby" and self._route.has_alternative:
                self.lost(Trouble.STANDBY, now)
        elif reply is None:
            call.error = BusError("bad_reply", f"{self._route.endpoint} does not answer like Busbar.", id=call.id)
            self._finish(call, now)
        elif reply["ok"] or not reply["error"].get("retry"):
            self._route.note_success()
            call.reply = reply
            self._finish(call, now)
        else:
            self._retry(call, reply, now)

    def lost(self, trouble: Trouble, now: float, leader: object = None) -> None:
        """Gives the connection up. What was out on it goes out again on the next, under the same ids."""
        self._hang_up()
        self._reopen_at = now + self._route.move_on(trouble, leader)
        self._unsent[:0] = self._out.values()
        self._out.clear()

    def _hang_up(self) -> None:
        self._wire.close()
        self._is_open, self._heard_at, self._probed_at = False, None, None

    # What time does

    def advance(self, now: float) -> None:
        if now >= self._review_at:
            self._review(now)
        if self._out and now >= self._check_at:
            if self._probed_at is None:
                self._probe(now)
            else:
                self.lost(Trouble.SILENT, now)
        if self._active and not self._is_open and now >= self._reopen_at:
            self._is_open = True
            self._wire.open(self._route.endpoint)
        if self._is_open and self._unsent:
            self._flush(now)

    @property
    def _check_at(self) -> float:
        if self._probed_at is None:
            return self._quiet_since + PROBE_AFTER
        return self._probed_at + (PATIENCE if self._route.has_alternative else PATIENCE_WITHOUT_ALTERNATIVE)

    def _probe(self, now: float) -> None:
        if self._probed_at is None:
            self._probed_at = now
            self._wire.send(_PROBE, _PING)

    def _flush(self, now: float) -> None:
        if not self._out and self._probed_at is None:
            self._quiet_since = now
        for call in self._unsent:
            if not call.is_over:
                self._attempts += 1
                call.token = b"%x" % self._attempts
                self._out[call.token] = call
                self._wire.send(call.token, call.body)
        self._unsent.clear()

    def _review(self, now: float) -> None:
        self._review_at = math.inf
        for call in list(self._active):
            if now >= call.deadline:
                self._time_out(call, now)
                continue
            if now >= call.due > 0:
                call.due = 0.0
                self._unsent.append(call)
            self._review_at = min(self._review_at, call.deadline, call.due or math.inf)
        self._unsent = [call for call in self._unsent if not call.is_over]

    # A call's steps

    def _activate(self, call: Call, now: float) -> None:
        call.deadline = now + call.timeout
        self._review_at = min(self._review_at, call.deadline)
        self._active[call] = None
        self._unsent.append(call)

    def _retry(self, call: Call, reply: Object, now: float) -> None:
        error = error_of(reply)
        if error.code == "not_leader":
            self.lost(Trouble.STANDBY, now, error.details.get("leader"))
            return
        call.crashes += error.code == "internal"
        if call.crashes == CRASH_LIMIT:
            call.reply = reply
            self._finish(call, now)
            return
        del self._out[call.token]
        call.setback, call.due = error, now + backoff(call.retries)
        call.retries += 1
        self._review_at = min(self._review_at, call.due)
        # A daemon that has lost its database says only `unavailable`. Its role tells whether to try another.
        if error.code == "unavailable" and self._route.has_alternative:
            self._probe(now)

    def _likely_cause(self, call: Call, now: float) -> str:
        endpoint = self._route.endpoint
        if self._heard_at is None and (diagnosis := self._route.diagnosis()):
            return diagnosis
        if self._probed_at is not None and now - self._probed_at > PROBE_AFTER / 2:
            return self._route.explain(endpoint, Trouble.SILENT)
        if call.setback:
            return f"{endpoint} last said {call.setback}"
        if self._heard_at is not None and self._heard_at > call.deadline - call.timeout:
            return f"{endpoint} is up, but has not finished the request. If workers serve the plugin, is one running?"
        return f"{endpoint} has not answered yet. Is the time-out too short?"

    def _time_out(self, call: Call, now: float) -> None:
        cause = self._likely_cause(call, now)
        call.error = _timeout(call, f"No outcome within {call.timeout:g} s. {cause}")
        # It may yet be applied, so those behind it could no longer be kept in order.
        lane = self._lanes[call.lane] if call.lane else deque()
        behind = list(lane)
        lane.clear()
        self._finish(call, now)
        for other in behind:
            other.error = _timeout(other, f"Not sent, since an earlier command to its entity timed out. {cause}")
            _conclude(other)

    def _finish(self, call: Call, now: float) -> None:
        del self._active[call]
        self._out.pop(call.token, None)
        if call.lane:
            lane = self._lanes[call.lane]
            while lane and lane[0].is_over:
                lane.popleft()
            if lane:
                self._activate(lane.popleft(), now)
            else:
                del self._lanes[call.lane]
        _conclude(call)


def _conclude(call: Call) -> None:
    call.is_over = True
    if call.when_over:
        call.when_over(call)


def _timeout(call: Call, message: str) -> Timeout:
    return Timeout("timeout", message, retry=True, id=call.id)


def _parse(body: bytes) -> Object | None:
    try:
        reply = decode(body)
        return reply if reply["ok"] is True or isinstance(reply["error"]["code"], str) else None
    except (ValueError, KeyError, TypeError):
        return None
