"""A follower or mirror that loses a right is told, with both Python clients."""

import signal

import pytest
import zmq
from python_kit import busbar, on_both_clients


class Site:
    """A daemon under CURVE, and the options with which its client `panel` connects."""

    def __init__(self, bus):
        self.bus = bus
        self.public = {}
        for name in ("server", "panel", "other"):
            public, secret = zmq.curve_keypair()
            (bus.folder / name).write_bytes(secret)
            self.public[name] = public.decode()
        self.options = {"server_key": self.public["server"], "secret_key_file": bus.folder / "panel"}

    def admit(self, name, *topics):
        client = f'[clients.{name}]\nkey = "{self.public[name]}"\nsend = "*"\nadmin = true\nread = {list(topics)}'
        self.bus.write_config(f'[security]\nsecret_key_file = "server"\n{client}')


@pytest.fixture
def site(new_bus):
    site = Site(new_bus())
    site.admit("panel", "kv/", "counter/")
    site.bus.spawn()
    return site


def lose_a_right(site):
    site.admit("panel", "counter/")
    site.bus.process.send_signal(signal.SIGHUP)


def be_removed_during_an_outage(site):
    site.bus.crash()
    site.admit("other", "kv/")
    site.bus.spawn()


@on_both_clients
@pytest.mark.parametrize("loss", [lose_a_right, be_removed_during_an_outage])
def test_a_follower_and_a_mirror_raise_when_they_may_no_longer_read(site, connect, loss):
    with connect(site.bus.commands, **site.options) as client:
        client.send("kv.set", "mode", {"value": "old"})
        changes = client.follow()
        assert next(changes).key == "mode"
        with client.mirror("kv") as mirror:
            loss(site)
            for read in (lambda: mirror.wait_until(lambda: False, 20), lambda: mirror["mode"], lambda: mirror.seq):
                with pytest.raises(busbar.Forbidden):
                    read()
        with pytest.raises(busbar.Forbidden):
            next(changes)


@on_both_clients
def test_a_follower_goes_on_when_it_loses_a_right_that_it_was_not_using(site, connect):
    with connect(site.bus.commands, **site.options) as client:
        changes = client.follow("counter/")
        client.send("counter.add", "before", {"amount": 1})
        assert next(changes).key == "before"
        site.admit("panel", "counter/")
        client.call("reload")
        client.send("counter.add", "after", {"amount": 1})
        assert next(changes).key == "after"
