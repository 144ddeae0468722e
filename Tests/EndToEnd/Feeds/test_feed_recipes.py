"""The tables of docs/feeds.md, as printed there, on made-up values in each publisher's framing."""

import base64
import json
import re
import struct
import zlib
from decimal import Decimal

import msgpack
import pytest
from feed_kit import Feed, publisher_at
from harness import ROOT, unused_endpoint

MANUAL = (ROOT / "docs/feeds.md").read_text()


@pytest.fixture
def recipe(new_bus):
    """Serves the first TOML under a heading, with only its endpoint replaced."""

    def serve(heading):
        printed = re.search(rf"^#+ {heading}\n.*?```toml\n(.*?)```", MANUAL, re.DOTALL | re.MULTILINE)[1]
        endpoint = unused_endpoint()
        bus = new_bus(re.sub(r'tcp://[^"]+', endpoint, printed)).up()
        return Feed(bus, publisher_at(bus, endpoint), re.search(r'name = "(.*)"', printed)[1])

    return serve


def test_the_opening_example(recipe):
    feed, reading = recipe("Feeds"), {"header": {"id": 7}, "level": 3}
    feed.send(b"plant", zlib.compress(msgpack.packb(reading)), struct.pack("<I", 1))
    assert feed.stored() == [("tank/7", reading)]


def test_the_example_of_each(recipe):
    feed = recipe("Many readings in a message")
    feed.send(b"hall", b'{"batch": 4, "readings": [{"sensor": "a", "celsius": 21, "rssi": -60}]}')
    assert feed.stored() == [("hall/a", {"celsius": 21})]


def test_bitcoin_core(recipe):
    feed = recipe("Bitcoin Core")
    block, first, second = (bytes(range(start, start + 32)) for start in (0, 100, 200))
    feed.send(b"hashtx", first, struct.pack("<I", 500))
    feed.send(b"rawtx", b"\x02\0\0\0", struct.pack("<I", 500))
    feed.send(b"hashblock", block, struct.pack("<I", 3))
    feed.send(b"hashtx", second, struct.pack("<I", 503))
    assert feed.stored(3) == [("hashtx", first.hex()), ("hashblock", block.hex()), ("hashtx", second.hex())]
    feed.reaches(messages=3, missed=2, rejected=0)


@pytest.mark.parametrize("prefix", [b"", b"beamline"])
def test_bluesky(recipe, prefix):
    feed = recipe("bluesky")
    documents = [
        ("start", {"uid": "run-1", "plan_name": "count once"}),
        ("event", {"uid": "event-1", "seq_num": 1, "data": {"diode": 0.25, "ring": float("nan")}}),
        ("stop", {"uid": "stop-1", "run_start": "run-1", "exit_status": "success"}),
    ]
    for name, document in documents:
        feed.send(b" ".join([prefix, name.encode(), json.dumps(document).encode()]))
    stored = feed.stored(3)
    assert [key for key, _ in stored] == ["bluesky/start", "bluesky/event", "bluesky/stop"]
    assert stored[1][1]["data"] == {"diode": Decimal("0.25"), "ring": None}


def test_gnu_radio(recipe):
    feed, samples = recipe("GNU Radio"), struct.pack("=4f", -71.5, -70.25, 0, 1e-3)
    feed.send(b"power", samples)
    ((key, value),) = feed.stored()
    assert (key, base64.b64decode(value)) == ("radio/power", samples)
