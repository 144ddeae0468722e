"""The socket that connects once."""

import itertools
import select
import time

import pytest
import zmq
from busbar._dealer import Dealer
from busbar._failover import Failure

REPLIES = [[b"%d" % number, b"{}"] for number in range(110)]


class Watcher:
    def watch(self, descriptor):
        self.descriptor = descriptor

    def unwatch(self, descriptor):
        self.descriptor = None


def receive_until(dealer, condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        if frames := dealer.receive():
            yield frames


@pytest.fixture
def context():
    made = zmq.Context()
    yield made
    made.destroy(linger=0)


@pytest.mark.parametrize("place", [99, 100, 199, 200])
def test_a_connection_may_end_just_before_any_frame_of_a_reply(context, monkeypatch, place):
    """libzmq looks for news of the connection at each 100th frame, and can abort if that ends its reading."""
    daemon, watcher = context.socket(zmq.ROUTER), Watcher()
    daemon.rcvtimeo = 20_000
    dealer = Dealer(f"tcp://127.0.0.1:{daemon.bind_to_random_port('tcp://127.0.0.1')}", None, 0, watcher)
    receive, places = zmq.Socket.recv, itertools.count(1)

    def hang_up_and_receive(socket, *arguments, **options):
        if next(places) == place:
            context.destroy(linger=20_000)
            assert select.select([watcher.descriptor], [], [], 20)[0]
        return receive(socket, *arguments, **options)

    try:
        assert list(receive_until(dealer, lambda: dealer.is_established)) == []
        dealer.send(b"1", b"{}")
        peer, *_ = daemon.recv_multipart()
        for reply in REPLIES:
            daemon.send_multipart([peer, *reply])
        monkeypatch.setattr(zmq.Socket, "recv", hang_up_and_receive)
        received = list(receive_until(dealer, lambda: dealer.failure))
        assert received == REPLIES[: max(len(received), (place - 1) // 2)]
        assert dealer.failure is Failure.DROPPED
    finally:
        dealer.close()
