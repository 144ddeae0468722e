"""A daemon with one foreign feed, and the publisher at its other end."""

import json
from decimal import Decimal

import zmq
from harness import unused_endpoint, wait_until

STORE = 'command = "kv.set"\ndata_field = "value"\n'


def text(value):
    return json.dumps(value).encode()


def table(name, endpoint, settings=STORE, how="connect"):
    return f'[[subscribe]]\nname = "{name}"\n{how} = "{endpoint}"\n{settings}\n'


def publisher_at(bus, endpoint):
    """A publisher that the daemon has subscribed to."""
    publisher = bus.open_socket(zmq.XPUB, xpub_verbose=1, sndhwm=0)

    def bind():
        try:
            return publisher.bind(endpoint)
        except zmq.ZMQError:  # A predecessor closes in the background.
            return None

    wait_until(bind)
    assert publisher.recv()[0] == 1
    return publisher


class Feed:
    """The subscription of that name in a running daemon."""

    def __init__(self, bus, publisher, name="feed", client=None):
        self.bus, self.publisher, self.name = bus, publisher, name
        self.client = client or bus.connect()

    def send(self, *frames):
        self.publisher.send_multipart(frames)

    @property
    def counts(self):
        return self.client.read("stats")["subscriptions"][self.name]

    def reaches(self, **expected):
        """Waits until the feed's stats have these values."""

        def actual():
            counts = self.counts
            return {name: counts[name] for name in expected}

        try:
            wait_until(lambda: actual() == expected)
        except AssertionError:
            assert actual() == expected

    def changes(self, count):
        """The journal, once it has just that many changes. Numbers with a fraction are Decimals."""
        try:
            wait_until(lambda: self.client.read("ping")["head"] >= count)
        except AssertionError:
            raise AssertionError(self.counts, self.client.read("stats")["latest_rejections"]) from None
        self.client.post("bus.changes", data={"after": 0, "limit": 10_000})
        changes = json.loads(self.client.socket.recv(), parse_float=Decimal)["result"]["changes"]
        assert len(changes) == count, changes
        return changes

    def stored(self, count=1):
        """The key and the value of each `kv.set`."""
        return [(change["key"], change["state"]["value"]) for change in self.changes(count)]

    def rejection(self, *frames):
        """Sends a message, and returns its entry in `latest_rejections`."""
        before = self.client.read("stats")["rejected_inputs"]
        self.send(*frames)
        wait_until(lambda: self.client.read("stats")["rejected_inputs"] > before)
        return self.client.read("stats")["latest_rejections"][0]

    def reason(self, *frames):
        return self.rejection(*frames)["reason"]


def start_feed(new_bus, settings, listen=""):
    endpoint = unused_endpoint()
    bus = new_bus(listen + table("feed", endpoint, settings))
    publisher = bus.open_socket(zmq.XPUB, xpub_verbose=1, sndhwm=0)
    publisher.bind(endpoint)
    bus.up()
    assert publisher.recv()[0] == 1
    return Feed(bus, publisher)
