"""Joins a dispatcher to the network. Nothing here blocks, so the blocking and the asyncio client share it."""

import errno
import math

import zmq

from . import _clock
from ._addresses import Lookup
from ._calls import Call
from ._dealer import Dealer, Watcher, has_room_for_handshake
from ._dispatcher import Dispatcher
from ._failover import Failure
from ._target import Target

# No descriptor signals the end of a name look-up, or room for another handshake, so they are checked this often.
_LOOKUP_CHECK_SECONDS = 0.005
_HANDSHAKE_CHECK_SECONDS = 0.05
# An address that does not answer gets this long if its host has another.
_ADDRESS_TIMEOUT_MS = 2000


class Connection:
    """Takes calls to their end. Its owner calls `process` when the watched descriptor is readable, or time is up."""

    def __init__(self, target: Target, watcher: Watcher) -> None:
        self._transport = _Transport(target, watcher)
        self._dispatcher = Dispatcher(target, self._transport)

    def submit(self, call: Call) -> None:
        """Adds a call, which the next `process` sends."""
        self._dispatcher.submit(call, _clock.now())

    def abandon(self, call: Call) -> None:
        self._dispatcher.abandon(call, _clock.now())

    def close(self) -> None:
        """Ends every call. A later call connects again."""
        self._dispatcher.close()

    def process(self) -> float:
        """Does all that can be done now, and returns the most seconds that may pass before it is called again."""
        while True:
            self._transport.report_to(self._dispatcher)
            self._dispatcher.advance(_clock.now())
            if not self._transport.has_news():
                break
        wake_at = self._dispatcher.wake_at
        if wake_at == math.inf:
            return math.inf
        return min(max(wake_at - _clock.now(), 0.0), self._transport.check_interval)


class _Transport:
    """Opens an endpoint by looking up its addresses and then trying each in turn."""

    def __init__(self, target: Target, watcher: Watcher) -> None:
        self._target = target
        self._watcher = watcher
        # A look-up outlives the attempt that began it, so that a slow name server's answer is used in the end.
        self._lookups: dict[str, Lookup] = {}
        self._endpoint: str | None = None
        self._untried_addresses: list[str] = []
        self._dealer: Dealer | None = None
        self._failure: Failure | None = None

    def open(self, endpoint: str) -> None:
        self._endpoint = endpoint
        if endpoint not in self._lookups:
            self._lookups[endpoint] = Lookup(endpoint)
        self._try_next_address(endpoint)

    def send(self, token: bytes, body: bytes) -> None:
        if self._dealer:
            self._dealer.send(token, body)

    def close(self) -> None:
        self._endpoint = None
        self._untried_addresses = []
        self._failure = None
        self._close_dealer()

    @property
    def is_looking_up(self) -> bool:
        return self._endpoint in self._lookups

    @property
    def check_interval(self) -> float:
        if self._endpoint is None or self._dealer:
            return math.inf
        return _LOOKUP_CHECK_SECONDS if self.is_looking_up else _HANDSHAKE_CHECK_SECONDS

    def has_news(self) -> bool:
        return self._failure is not None or (self._dealer is not None and self._dealer.has_news())

    def report_to(self, dispatcher: Dispatcher) -> None:
        if self._endpoint and not self._dealer and not self._failure:
            self._try_next_address(self._endpoint)
        if self._dealer:
            self._read(self._dealer, dispatcher)
        if self._failure:
            dispatcher.lost(self._failure, _clock.now())

    def _read(self, dealer: Dealer, dispatcher: Dispatcher) -> None:
        was_established = dealer.is_established
        while frames := dealer.receive():
            dispatcher.received(frames[0], frames[-1], _clock.now())
            if self._dealer is not dealer:
                return
        if dealer.failure is Failure.UNREACHABLE and self._endpoint and self._untried_addresses:
            self._close_dealer()
            self._try_next_address(self._endpoint)
        elif dealer.failure:
            self._failure = dealer.failure
        elif dealer.is_established and not was_established:
            dispatcher.connected()

    def _try_next_address(self, endpoint: str) -> None:
        if endpoint in self._lookups:
            addresses = self._lookups[endpoint].addresses
            if addresses is None:
                return
            del self._lookups[endpoint]
            self._untried_addresses = addresses
        self._failure = None if self._untried_addresses else Failure.UNKNOWN_HOST
        while self._untried_addresses and has_room_for_handshake():
            self._failure = self._connect(endpoint, self._untried_addresses.pop(0))
            if self._dealer:
                return

    def _connect(self, endpoint: str, address: str) -> Failure | None:
        timeout_ms = _ADDRESS_TIMEOUT_MS if self._untried_addresses else 0
        try:
            self._dealer = Dealer(address, self._target.curve_for(endpoint), timeout_ms, self._watcher)
        except zmq.ZMQError as error:
            return Failure.NO_DESCRIPTORS if error.errno in (errno.EMFILE, errno.ENFILE) else Failure.UNREACHABLE
        return None

    def _close_dealer(self) -> None:
        dealer = self._dealer
        self._dealer = None
        if dealer:
            dealer.close()
