"""Compression, and each format's way to JSON."""

import gzip
import pickle
import struct
import zlib
from decimal import Decimal

import cbor2
import msgpack
import pytest
from feed_kit import STORE, text

READING = {"name": 'é"\n\0', "values": [1, -2, 2**64 - 1, -(2**63), None, True, False, {}, []]}
ENCODERS = {"json": text, "msgpack": msgpack.packb, "cbor": cbor2.dumps}
PACKERS = {"zlib": zlib.compress, "gzip": gzip.compress}
NAN, INFINITY = float("nan"), float("inf")


def assert_read_as(feed, cases):
    for body, _ in cases:
        feed.send(b"t", body)
    assert [value for _, value in feed.stored(len(cases))] == [expected for _, expected in cases]


@pytest.mark.parametrize("compression", PACKERS)
@pytest.mark.parametrize("format", ENCODERS)
def test_every_format_is_read_under_every_compression(new_feed, format, compression):
    feed = new_feed(f'{STORE}format = "{format}"\ncompression = "{compression}"')
    packed = PACKERS[compression](ENCODERS[format](READING))
    for bad in [b"", packed[:-1], packed[:-5] + bytes([packed[-5] ^ 1]) + packed[-4:], packed + b"x", b"{}"]:
        assert compression in feed.reason(b"t", bad), bad
    assert_read_as(feed, [(packed, READING)])


@pytest.mark.parametrize(
    ("format", "body", "expected"),
    [("text", 'é "1"\n'.encode(), 'é "1"\n'), ("hex", b"\x00\xab\xff", "00abff"), ("base64", b"\xfb\xff", "+/8=")],
)
def test_a_body_becomes_one_string(new_feed, format, body, expected):
    assert_read_as(new_feed(f'{STORE}format = "{format}"'), [(body, expected), (b"", "")])


def test_text_must_be_utf_8(new_feed):
    assert "UTF-8" in new_feed(STORE + 'format = "text"').reason(b"t", b"\xff")


def test_message_pack_loses_nothing(new_feed):
    cases = [
        (b"\xca" + struct.pack(">f", 0.1), Decimal("0.1")),
        (msgpack.packb(0.1 + 0.2), Decimal("0.30000000000000004")),
        (msgpack.packb(1e300), Decimal("1e300")),
        (msgpack.packb(b"\xfb\xff"), "+/8="),
        (msgpack.packb({1: "a", -2: "b", "é".encode(): "c"}), {"1": "a", "-2": "b", "é": "c"}),
        (msgpack.packb(msgpack.Timestamp(1_700_000_000)), "2023-11-14T22:13:20.000Z"),
        (msgpack.packb(msgpack.Timestamp(1_700_000_000, 123_456_000)), "2023-11-14T22:13:20.123456Z"),
        (msgpack.packb(msgpack.Timestamp(-1, 1)), "1969-12-31T23:59:59.000000001Z"),
        (msgpack.packb(["x" * 70_000, list(range(70_000))]), ["x" * 70_000, list(range(70_000))]),
    ]
    assert_read_as(new_feed(STORE + 'format = "msgpack"'), cases)


def test_cbor_loses_nothing(new_feed):
    cases = [
        (cbor2.dumps([2**200, -(2**200), -(2**64)]), [2**200, -(2**200), -(2**64)]),
        (b"\xf9\x3e\x00", Decimal("1.5")),
        (b"\xf9\x2e\x66", Decimal("0.099975586")),
        (b"\xfa" + struct.pack(">f", 0.1), Decimal("0.1")),
        (cbor2.dumps(b"\xfb\xff"), "+/8="),
        (b"\xf7", None),
        (cbor2.dumps({1: "a", -2: "b", b"c": "c"}), {"1": "a", "-2": "b", "c": "c"}),
        (cbor2.dumps(cbor2.CBORTag(0, "2023-11-15T00:13:20.5+02:00")), "2023-11-14T22:13:20.500Z"),
        (cbor2.dumps(cbor2.CBORTag(1, 1_700_000_000)), "2023-11-14T22:13:20.000Z"),
        (cbor2.dumps(cbor2.CBORTag(1, 1_700_000_000.25)), "2023-11-14T22:13:20.250Z"),
        (cbor2.dumps(cbor2.CBORTag(55799, cbor2.CBORTag(4000, [1]))), [1]),
        (b"\xc6\x07", 7),
        (b"\xbf\x7f\x61a\x61b\xff\x9f\x01\x5f\x41\xfb\x41\xff\xff\xff\xff", {"ab": [1, "+/8="]}),
    ]
    assert_read_as(new_feed(STORE + 'format = "cbor"'), cases)


@pytest.mark.parametrize(
    ("format", "cases"),
    [
        (
            "msgpack",
            [
                (msgpack.packb(msgpack.ExtType(42, b"x")), "42"),
                (msgpack.packb({1.5: 1}), "key"),
                (msgpack.packb({b"\xff": 1}), "key"),
                (msgpack.packb({1: 1, "1": 2}), "key"),
                (b"\x01\x02", "left over"),
                (b"\xa1\xff", "UTF-8"),
                *((body, "") for body in [b"", b"\xc1", b"\x92\x01", b"\xd4\xff\x00"]),
            ],
        ),
        (
            "cbor",
            [
                (cbor2.dumps({(1,): 1}), "key"),
                (cbor2.dumps({None: 1}), "key"),
                (b"\x01\x02", "left over"),
                (b"\x61\xff", "UTF-8"),
                *((body, "") for body in [b"", b"\xff", b"\x82\x01", b"\x9f\x01", b"\xc2\x01", b"\xc0\x61x", b"\xc6"]),
            ],
        ),
    ],
)
def test_what_json_cannot_hold_is_rejected_by_name_and_the_next_is_read(new_feed, format, cases):
    feed = new_feed(f'{STORE}format = "{format}"')
    for body, named in cases:
        assert named in feed.reason(b"t", body), body
    assert_read_as(feed, [(ENCODERS[format](1), 1)])


@pytest.mark.parametrize("format", ENCODERS)
def test_nan_and_the_infinities_are_rejected_or_read_as_null(new_feed, format):
    strict = new_feed(f'{STORE}format = "{format}"')
    for number in NAN, INFINITY, -INFINITY:
        assert "non_finite" in strict.reason(b"t", ENCODERS[format]([number]))
    lenient = new_feed(f'{STORE}format = "{format}"\nnon_finite = "null"')
    body = ENCODERS[format]({"NaN": [NAN, INFINITY, -INFINITY, '\\" NaN']})
    assert_read_as(lenient, [(body, {"NaN": [None, None, None, '\\" NaN']})])


def test_a_request_with_nan_is_told_so(client):
    error = client.ask("kv.set", "k", {"value": NAN})["error"]
    assert error["code"] == "bad_json" and "NaN" in error["message"]


def test_a_body_that_is_plainly_something_else_is_named_with_the_setting_that_reads_it(new_feed):
    feed = new_feed(STORE)
    for body, words in [
        (zlib.compress(text(READING)), ["zlib", "compression"]),
        (gzip.compress(text(READING)), ["gzip", "compression"]),
        (msgpack.packb(READING), ["msgpack", "format"]),
        (pickle.dumps(READING), ["pickle"]),
    ]:
        reason = feed.reason(b"t", body).lower()
        assert all(word in reason for word in words), reason
