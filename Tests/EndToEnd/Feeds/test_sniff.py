"""`busbar sniff`: the table that it prints must read the publisher that it heard."""

import gzip
import pickle
import struct
import zlib

import cbor2
import msgpack
import pytest
import zmq
from command_line import running
from feed_kit import Feed, text
from harness import unused_endpoint, wait_until

PUBLISHERS = {
    "topic and JSON": lambda n, reading: [b"tank", text(reading)],
    "a space": lambda n, reading: [b"tank " + text(reading)],
    "a colon": lambda n, reading: [b"tank:" + text(reading)],
    "a counter in text": lambda n, reading: [b"tank", text(reading), text(n)],
    "a binary counter": lambda n, reading: [b"tank", text(reading), struct.pack("<I", n)],
    "zlib": lambda n, reading: [b"tank", zlib.compress(text(reading))],
    "gzip and MessagePack": lambda n, reading: [b"tank", gzip.compress(msgpack.packb(reading))],
    "CBOR": lambda n, reading: [b"tank", cbor2.dumps(reading)],
}


def sniff(bus, publisher, messages, *flags):
    """What is printed, given an XPUB or PUSH socket and the endpoint among the flags."""
    with running(bus, "sniff", *flags) as process:
        if publisher.type == zmq.XPUB:
            assert publisher.recv()[0] == 1
        for frames in messages:
            publisher.send_multipart(frames)
        output, errors = process.communicate(timeout=20)
        assert process.returncode == 0, errors
    return output.decode()


def bound(bus, kind=zmq.XPUB):
    publisher, endpoint = bus.open_socket(kind), unused_endpoint()
    if kind == zmq.XPUB:
        publisher.xpub_verbose = 1
    publisher.bind(endpoint)
    return publisher, endpoint


def serve(bus, publisher, printed):
    bus.write_config(printed)
    bus.up()
    if publisher.type == zmq.XPUB:
        wait_until(lambda: publisher.recv()[0] == 1)
    (name,) = bus.connect().read("stats")["subscriptions"]
    return Feed(bus, publisher, name)


def sniff_and_serve(bus, messages):
    publisher, endpoint = bound(bus)
    printed = sniff(bus, publisher, messages, endpoint)
    return serve(bus, publisher, printed), printed


@pytest.mark.parametrize("kind", PUBLISHERS)
def test_the_table_stores_what_the_publisher_sends(new_bus, kind):
    make = PUBLISHERS[kind]
    feed, printed = sniff_and_serve(new_bus(), [make(n, {"level": n}) for n in range(1, 6)])
    for number in 6, 9:
        feed.send(*make(number, {"level": number}))
    assert feed.stored(2) == [("tank", {"level": 6}), ("tank", {"level": 9})], printed
    feed.reaches(missed=2 if "counter" in kind else 0)


@pytest.mark.parametrize("encode", [text, lambda n: struct.pack("<f", n / 3)], ids=["a rising number", "raw bytes"])
def test_the_second_of_two_frames_is_the_body(new_bus, encode):
    feed, printed = sniff_and_serve(new_bus(), [[b"power", encode(n)] for n in range(1, 6)])
    feed.send(b"power", encode(6))
    assert feed.stored()[0][0] == "power", printed


def test_without_a_topic_the_key_is_a_constant_and_a_comment_says_so(new_bus):
    feed, printed = sniff_and_serve(new_bus(), [[zlib.compress(text({"level": n}))] for n in range(5)])
    assert any("topic" in line for line in printed.splitlines() if "#" in line)
    feed.send(zlib.compress(b'{"level": 6}'))
    assert feed.stored()[0][1] == {"level": 6}


def test_nan_is_provided_for(new_bus):
    feed, _ = sniff_and_serve(new_bus(), [[b"tank", b'{"level": 1}']] * 4 + [[b"tank", b'{"level": NaN}']])
    feed.send(b"tank", b'{"level": NaN}')
    assert feed.stored() == [("tank", {"level": None})]


@pytest.mark.parametrize("body", [b"\xc1\xff\x00\x1b[2J\n[listen]\n", b"ok\r\n\x1b[2J\x7f'''", pickle.dumps({"a": 1})])
def test_any_bytes_give_a_table_that_works_and_is_safe_to_print(new_bus, body):
    feed, printed = sniff_and_serve(new_bus(), [[b"tank", body]] * 5)
    assert printed.replace("\n", "").isprintable()
    feed.send(b"tank", body)
    assert feed.stored()[0][0] == "tank"


def test_it_binds_and_takes_only_its_topic(new_bus):
    bus, endpoint = new_bus(), unused_endpoint()
    publisher = bus.open_socket(zmq.XPUB, endpoint, xpub_verbose=1)
    messages = [[b"noise", b"\xff"], [b"tank", b'{"level": 1}']]
    feed = serve(bus, publisher, sniff(bus, publisher, messages, endpoint, "--bind", "--topic", "ta", "--count", "1"))
    for frames in messages:
        feed.send(*frames)
    assert feed.stored() == [("tank", {"level": 1})]
    feed.reaches(messages=1)


def test_it_reads_a_push_socket(new_bus):
    bus = new_bus()
    pusher, endpoint = bound(bus, zmq.PUSH)
    feed = serve(bus, pusher, sniff(bus, pusher, [[b"tank", b"[1]"]] * 5, endpoint, "--socket", "pull"))
    feed.reaches(connected=True)
    feed.send(b"tank", b"[2]")
    assert feed.stored() == [("tank", [2])]


def test_at_the_time_out_it_uses_what_has_come_or_fails(new_bus):
    bus = new_bus()
    publisher, endpoint = bound(bus)
    assert "[[subscribe]]" in sniff(bus, publisher, [[b"tank", b"[1]"]], endpoint, "--timeout", "1.5s")
    silence = bus.run("sniff", endpoint, "--timeout", "100ms")
    assert (silence.returncode, silence.stdout) == (69, "")
    assert endpoint in silence.stderr
