"""A session on a ZeroMQ socket. Nothing here blocks, so the blocking and the asyncio client share it."""

import itertools
import math
import struct
import time
from collections.abc import Callable

import zmq

from ._calls import Call
from ._route import Trouble
from ._session import Session
from ._target import Target

Socket = zmq.Socket[bytes]

_ENDINGS = {
    int(zmq.EVENT_CLOSED): Trouble.UNREACHABLE,
    int(zmq.EVENT_HANDSHAKE_FAILED_AUTH): Trouble.REFUSED,
    int(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL): Trouble.MISMATCH,
    int(zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL): Trouble.MISMATCH,
    int(zmq.EVENT_DISCONNECTED): Trouble.MISMATCH,
}
_SHOOK_HANDS = int(zmq.EVENT_HANDSHAKE_SUCCEEDED)
# Plain integers, since combining pyzmq's flags costs more than sending a message.
_NOW, _NOW_AND_MORE, _READABLE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE), int(zmq.POLLIN)

_serials = itertools.count()


class Link:
    """Each socket serves for one connection, and libzmq's own reconnecting is off.

    libzmq would reconnect without saying which requests were lost, and after a refused handshake it never reconnects
    and blocks every send. ZeroMQ's heartbeats stay off too: they can abort a process on libzmq 4.3.4.
    """

    def __init__(
        self,
        target: Target,
        watch: Callable[[Socket], object] = lambda _: None,
        unwatch: Callable[[Socket], object] = lambda _: None,
    ) -> None:
        self.session = Session(target, self)
        self.sockets: tuple[Socket, Socket] | tuple[()] = ()
        """The DEALER and its monitor."""
        self._target, self._watch, self._unwatch = target, watch, unwatch
        self._has_shaken_hands = False
        self._trouble: Trouble | None = None

    def submit(self, call: Call) -> None:
        """The call goes out at the next turn."""
        self.session.submit(call, time.monotonic())

    def turn(self) -> float:
        """Does all that can be done now. Returns the seconds until the next turn, if no socket is readable sooner."""
        while True:
            self._read_replies()
            self._read_events()
            if self._trouble:
                self.session.lost(self._trouble, time.monotonic())
            self.session.advance(time.monotonic())
            # A socket's descriptor is edge-triggered, and a send can swallow its edge. So this check comes last.
            if not self._trouble and not any(map(_is_readable, self.sockets)):
                wake_at = self.session.wake_at
                return wake_at if wake_at == math.inf else max(wake_at - time.monotonic(), 0.0)

    def _read_replies(self) -> None:
        while self.sockets:
            try:
                frames = self.sockets[0].recv_multipart(_NOW)
            except zmq.Again:
                return
            self.session.received(frames[0], frames[-1], time.monotonic())

    def _read_events(self) -> None:
        while self.sockets and not self._trouble and _is_readable(self.sockets[1]):
            (event,) = struct.unpack_from("=H", self.sockets[1].recv_multipart()[0])
            if event == _SHOOK_HANDS:
                self._has_shaken_hands = True
            else:
                self._trouble = Trouble.DROPPED if self._has_shaken_hands else _ENDINGS[event]

    # The session's wire

    def open(self, endpoint: str) -> None:
        try:
            self._connect(endpoint)
        except zmq.ZMQError:
            self._trouble = Trouble.UNREACHABLE

    def _connect(self, endpoint: str) -> None:
        context: zmq.Context[Socket] = zmq.Context.instance()
        dealer = context.socket(zmq.DEALER)
        try:
            dealer.linger, dealer.reconnect_ivl, dealer.sndhwm, dealer.rcvhwm = 0, -1, 0, 0
            dealer.tcp_keepalive, dealer.ipv6 = 1, endpoint.startswith("tcp://[")
            if curve := self._target.curve_for(endpoint):
                dealer.curve_serverkey = curve.server.encode()
                dealer.curve_publickey, dealer.curve_secretkey = curve.public.encode(), curve.secret.encode()
            monitor = dealer.get_monitor_socket(sum(_ENDINGS) | _SHOOK_HANDS, f"inproc://busbar-{next(_serials)}")
        except zmq.ZMQError:
            dealer.close()
            raise
        self.sockets = (dealer, monitor)
        for socket in self.sockets:
            self._watch(socket)
        dealer.connect(endpoint)

    def send(self, token: bytes, body: bytes) -> None:
        if not self.sockets:
            return
        try:
            self.sockets[0].send(token, _NOW_AND_MORE)
            self.sockets[0].send(body, _NOW)
        except zmq.Again:
            pass  # The connection has ended. The monitor is about to say why.

    def close(self) -> None:
        sockets, self.sockets, self._has_shaken_hands, self._trouble = self.sockets, (), False, None
        if sockets:
            # An event for a monitor whose reader has gone would block libzmq's I/O thread.
            sockets[0].disable_monitor()
        for socket in sockets:
            self._unwatch(socket)
            socket.close(linger=0)


def _is_readable(socket: Socket) -> bool:
    events = socket.get(zmq.EVENTS)
    return isinstance(events, int) and bool(events & _READABLE)
