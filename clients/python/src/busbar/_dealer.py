"""One ZeroMQ connection to one address. Nothing here blocks for more than a millisecond."""

import itertools
import os
import struct
from contextlib import suppress
from typing import Protocol

import zmq

from . import _clock
from ._context import Socket, new_socket
from ._failover import Failure
from ._target import Curve

_FAILURES = {
    int(zmq.EVENT_CLOSED): Failure.UNREACHABLE,
    int(zmq.EVENT_HANDSHAKE_FAILED_AUTH): Failure.REFUSED,
    int(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL): Failure.HANDSHAKE,
    int(zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL): Failure.HANDSHAKE,
    int(zmq.EVENT_DISCONNECTED): Failure.HANDSHAKE,
}
_ESTABLISHED = int(zmq.EVENT_HANDSHAKE_SUCCEEDED)

# These are plain integers, because combining pyzmq's flags costs more than sending a message.
_DONT_WAIT = int(zmq.DONTWAIT)
_DONT_WAIT_AND_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_READABLE = int(zmq.POLLIN)
_WRITABLE = int(zmq.POLLOUT)

# A connection needs four descriptors during its handshake and two afterwards. Hundreds of threads that connect at once
# would pass the usual limit of 1,024, so only some handshakes run at a time. One that takes long no longer counts.
_HANDSHAKE_LIMIT = 32
_HANDSHAKE_SECONDS = 0.5
_handshake_starts: dict[int, float] = {}

_serials = itertools.count()


class Watcher(Protocol):
    """Is told which descriptor to wait on. There is at most one at a time."""

    def watch(self, descriptor: int) -> None: ...
    def unwatch(self, descriptor: int) -> None: ...


def has_room_for_handshake() -> bool:
    recent = _clock.now() - _HANDSHAKE_SECONDS
    return sum(start > recent for start in _handshake_starts.copy().values()) < _HANDSHAKE_LIMIT


class Dealer:
    """A DEALER socket that connects once. Raises `zmq.ZMQError` if it cannot begin to.

    libzmq's own reconnecting is off: it would not say which requests were lost, and after a refused handshake it blocks
    every send. ZeroMQ's heartbeats stay off too, because they can abort a process on libzmq 4.3.4.

    Attributes:
        is_established: Whether the handshake has succeeded.
        failure: Why the connection has ended, once it has.
    """

    def __init__(self, address: str, curve: Curve | None, connect_timeout_ms: int, watcher: Watcher) -> None:
        self.is_established = False
        self.failure: Failure | None = None
        self._watcher = watcher
        self._watched: int | None = None
        self._process = os.getpid()
        self._serial = next(_serials)
        self._monitor: Socket | None = None
        self._socket = new_socket(zmq.DEALER)
        try:
            self._connect(address, curve, connect_timeout_ms)
        except BaseException:
            self.close()
            raise

    def _connect(self, address: str, curve: Curve | None, connect_timeout_ms: int) -> None:
        _handshake_starts[self._serial] = _clock.now()
        socket = self._socket
        socket.linger = 0
        socket.reconnect_ivl = -1
        socket.connect_timeout = connect_timeout_ms
        socket.sndhwm = 0
        socket.rcvhwm = 0
        socket.tcp_keepalive = 1
        socket.ipv6 = address.startswith("tcp://[")
        if curve:
            socket.curve_serverkey = curve.server.encode()
            socket.curve_publickey = curve.public.encode()
            socket.curve_secretkey = curve.secret.encode()
        monitor_address = f"inproc://monitor-{self._serial}"
        self._monitor = new_socket(zmq.PAIR)
        socket.monitor(monitor_address, sum(_FAILURES) | _ESTABLISHED)
        self._monitor.connect(monitor_address)
        self._watch(self._monitor)
        socket.connect(address)
        self._shift_frame_count()

    def _shift_frame_count(self) -> None:
        """Keeps libzmq from hearing of the connection's end between a reply's two frames, where it can abort.

        It looks for such news at every 100th frame. A wait that times out counts as a frame, so after one such wait
        the 100th is always a reply's first. This one takes a millisecond, while the handshake runs.
        """
        self._socket.rcvtimeo = 1
        with suppress(zmq.Again):
            self._socket.recv()

    def has_news(self) -> bool:
        """Whether `receive` has something to do.

        ZeroMQ's descriptors are edge-triggered, and any use of a socket can swallow an edge. So call this last before
        waiting on the descriptor.
        """
        if self._monitor:
            return bool(_events_of(self._monitor) & _READABLE)
        return _events_of(self._socket) != _WRITABLE

    def receive(self) -> list[bytes] | None:
        """The frames of the next reply, if one is there. Also updates `is_established` and `failure`."""
        if self._monitor:
            self._read_monitor(self._monitor)
            return None
        events = _events_of(self._socket)
        if events & _READABLE:
            try:
                return self._socket.recv_multipart(_DONT_WAIT)
            except zmq.Again:
                self.failure = Failure.DROPPED
        # The socket has no high-water mark, so it is writable for exactly as long as it has its connection.
        elif not events & _WRITABLE:
            self.failure = Failure.DROPPED
        return None

    def send(self, token: bytes, body: bytes) -> None:
        try:
            self._socket.send(token, _DONT_WAIT_AND_MORE)
            self._socket.send(body, _DONT_WAIT)
        except zmq.Again:
            self.failure = Failure.DROPPED

    def close(self) -> None:
        if self._process != os.getpid():
            # The sockets are the parent's. So is the epoll instance of an event loop that watches them.
            return
        self._watch(None)
        self._close_monitor()
        self._socket.close(linger=0)

    def _read_monitor(self, monitor: Socket) -> None:
        if not _events_of(monitor) & _READABLE:
            return
        (event,) = struct.unpack_from("=H", monitor.recv_multipart()[0])
        if event == _ESTABLISHED:
            self.is_established = True
            self._watch(self._socket)
            self._close_monitor()
        else:
            self.failure = _FAILURES[event]

    def _close_monitor(self) -> None:
        _handshake_starts.pop(self._serial, None)
        if self._monitor:
            # The events must stop first. One that nobody can read would block libzmq's I/O thread.
            self._socket.disable_monitor()
            self._monitor.close(linger=0)
            self._monitor = None

    def _watch(self, socket: Socket | None) -> None:
        if self._watched is not None:
            self._watcher.unwatch(self._watched)
            self._watched = None
        if socket:
            self._watched = socket.fileno()
            self._watcher.watch(self._watched)


def _events_of(socket: Socket) -> int:
    return int(socket.get(zmq.EVENTS))
