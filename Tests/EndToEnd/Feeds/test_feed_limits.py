"""Feeds that are too large, too deep or too fast cost the daemon little, and its clients nothing."""

import resource
import socket
import zlib
from functools import cache
from pathlib import Path

import cbor2
import msgpack
import pytest
import zmq
from feed_kit import STORE, table, text
from harness import MIB, ONE, unused_endpoint, wait_until

ENCODERS = {"json": text, "msgpack": msgpack.packb, "cbor": cbor2.dumps}
HEADROOM = 96 * MIB


def memory(bus, field):
    return 1024 * int(Path(f"/proc/{bus.process.pid}/status").read_text().split(f"{field}:")[1].split()[0])


def assert_rejected_within_a_cap(feed, bodies, good):
    """The daemon can map little more than it has, and must not come near even that."""
    feed.send(b"before", good)
    feed.changes(1)
    cap, peak = memory(feed.bus, "VmData") + 2 * HEADROOM, memory(feed.bus, "VmHWM")
    resource.prlimit(feed.bus.process.pid, resource.RLIMIT_DATA, (cap, cap))
    reasons = [feed.reason(b"t", body) for body in bodies]
    feed.send(b"after", good)
    feed.changes(2)
    assert memory(feed.bus, "VmHWM") < peak + HEADROOM
    return reasons


@cache
def bomb(window_bits):
    """A gibibyte of spaces. After a full flush a block stands alone, so one can be repeated."""
    packer = zlib.compressobj(9, wbits=window_bits)
    first, further = (packer.compress(b" " * MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + further * 1023


@pytest.mark.parametrize(("compression", "window_bits"), [("zlib", 15), ("gzip", 31)])
def test_a_compression_bomb_is_refused_before_it_is_unpacked(new_feed, compression, window_bits):
    feed = new_feed(f'{STORE}compression = "{compression}"')
    packer = zlib.compressobj(wbits=window_bits)
    reasons = assert_rejected_within_a_cap(feed, [bomb(window_bits)] * 3, packer.compress(b"1") + packer.flush())
    assert all("too_large" in reason for reason in reasons), reasons


@pytest.mark.parametrize(
    ("format", "bodies"),
    [
        ("json", [b"[" * 500_000 + b"]" * 500_000, b'{"a":' * 100_000 + b"1" + b"}" * 100_000]),
        ("msgpack", [b"\x91" * 1_000_000 + b"\x01", b"\x81\x01" * 500_000 + b"\x01"]),
        ("cbor", [b"\x81" * 1_000_000 + b"\x01", b"\x9f" * 1_000_000, b"\xa1\x01" * 500_000 + b"\x01"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_deep_nesting_is_refused(new_feed, format, bodies):
    reasons = assert_rejected_within_a_cap(new_feed(f'{STORE}format = "{format}"'), bodies, ENCODERS[format](1))
    assert all("too_large" in reason for reason in reasons), reasons


@pytest.mark.parametrize(
    ("format", "bodies"),
    [
        ("msgpack", [*(bytes([kind]) + b"\xff" * 4 for kind in b"\xdd\xdf\xdb\xc6"), msgpack.packb([None] * 500_000)]),
        (
            "cbor",
            [
                *(bytes([kind]) + b"\xff" * 8 for kind in b"\x9b\xbb\x7b\x5b"),
                cbor2.dumps("\0" * 500_000),
                cbor2.dumps(cbor2.CBORTag(2, b"\xff" * 900_000)),
                b"\xd8\x64" * 500_000,
            ],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_claims_or_decodes_to_too_much_is_refused(new_feed, format, bodies):
    assert_rejected_within_a_cap(new_feed(f'{STORE}format = "{format}"'), bodies, ENCODERS[format](1))


def test_elements_that_each_repeat_a_large_value_do_not_multiply_it(new_feed):
    feed = new_feed(STORE + 'each = "body.items"\nkey = "{body.name}"')
    good, bad = (text({"name": "k" * size, "items": [1] * count}) for size, count in [(1, 1), (500_000, 10_000)])
    peak = memory(feed.bus, "VmHWM")
    feed.send(b"t", bad)
    feed.send(b"t", good)
    assert feed.stored() == [("k", 1)]
    assert memory(feed.bus, "VmHWM") < peak + HEADROOM


def test_commands_are_answered_while_a_feed_still_has_work(new_feed):
    """Were bombs unpacked in turn with commands, few commands would end before the last bomb."""
    feed = new_feed(STORE + 'compression = "zlib"')
    costly, count = zlib.compress(b"[" + b"0," * 500_000), 300
    for _ in range(count):
        feed.send(b"t", costly)
    wait_until(lambda: feed.counts["messages"])
    for _ in range(5):
        feed.client.must("counter.add", "door", ONE)
    assert feed.counts["rejected"] < count


def test_a_message_that_never_ends_holds_up_no_command_and_no_other_feed(new_feed):
    endpoint = unused_endpoint()
    feed = new_feed(STORE + table("slow", endpoint, how="bind"))
    with socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2])), 20) as link:
        link.sendall((b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0"))
        link.sendall(b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03PUB")
        wait_until(lambda: feed.client.read("stats")["subscriptions"]["slow"]["connected"])
        link.sendall(b"\x02" + (4 * MIB).to_bytes(8, "big") + bytes(MIB))
        feed.client.must("counter.add", "door", ONE)
        feed.send(b"t", b"1")
        feed.changes(2)


def test_a_feed_that_outruns_its_worker_is_held_back_in_bounded_memory(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(table("feed", endpoint, 'socket = "pull"\ncommand = "oven.note"\n[workers.oven]', how="bind")).up()
    pusher, body = bus.open_socket(zmq.PUSH, endpoint, sndhwm=10, sndtimeo=1000), text({"trace": "x" * 100_000})
    with pytest.raises(zmq.Again):
        for number in range(5000):
            pusher.send_multipart([text(number), body])
    bus.connect().must("counter.add", "door", ONE)
    assert memory(bus, "VmHWM") < 256 * MIB
