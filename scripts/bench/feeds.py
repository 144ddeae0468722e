"""The scenario that pours foreign feeds into a daemon, faster than it can store them."""

import json
import socket
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

from processes import PATIENCE_SECONDS, BenchError, free_ports
from rig import FAILED, PEAK, Rig, Row, spread

SENSORS = 10_000
MOST_MIB = 256
MESSAGES_A_WRITE = 500

GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
MORE, LONG, COMMAND = 1, 2, 4

Reading = dict[str, str | int | float]


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _message_pack(value: Reading | str | int | float) -> bytes:
    """Enough for a reading, whose names and texts are short."""
    if isinstance(value, dict):
        return bytes([0x80 | len(value)]) + b"".join(_message_pack(part) for pair in value.items() for part in pair)
    if isinstance(value, str):
        return bytes([0xA0 | len(value)]) + value.encode()
    return struct.pack(">BQ", 0xCF, value) if isinstance(value, int) else struct.pack(">Bd", 0xCB, value)


@dataclass(frozen=True)
class Feed:
    name: str
    settings: str
    encode: Callable[[list[Reading]], bytes]
    readings: int = 120_000
    rounds: int = 3
    per_message: int = 1


BY_SENSOR = 'key = "{body.sensor}"'
FEEDS = [
    Feed("JSON", BY_SENSOR, lambda one: _json(one[0])),
    Feed("JSON under zlib", f'{BY_SENSOR}\ncompression = "zlib"', lambda one: zlib.compress(_json(one[0]))),
    Feed("MessagePack", f'{BY_SENSOR}\nformat = "msgpack"', lambda one: _message_pack(one[0])),
    Feed("JSON, 100 to a message", 'each = "body"\nkey = "{item.sensor}"', _json, per_message=100),
    # This one sends more bytes than the daemon may hold.
    Feed("JSON of 4 KiB", BY_SENSOR, lambda one: _json(one[0] | {"trace": "0123" * 1024}), readings=80_000, rounds=1),
]


@dataclass(frozen=True)
class Round:
    rate: float
    peak_mib: float
    failed: int


def feeds(rig: Rig) -> Iterator[Row]:
    rounds: dict[str, list[Round]] = {name: [] for name in rig.chosen(feed.name for feed in FEEDS)}
    wires = {feed.name: _wire(feed, rig.scaled(feed.readings)) for feed in FEEDS if feed.name in rounds}
    for turn in range(rig.sizes.rounds):
        for feed in FEEDS:
            if feed.name in rounds and turn < feed.rounds:
                rounds[feed.name].append(_pour(rig, feed, wires[feed.name]))
    for name, results in rounds.items():
        rates = [result.rate for result in results]
        yield {
            "Feed": name,
            "Readings/s": median(rates),
            **spread(rates),
            PEAK: max(result.peak_mib for result in results),
            FAILED: sum(result.failed for result in results),
        }
    for name, results in rounds.items():
        if any(result.peak_mib >= MOST_MIB for result in results):
            raise BenchError(f"The feed {name!r} took the daemon past {MOST_MIB} MiB.")


def _pour(rig: Rig, feed: Feed, wire: list[bytes]) -> Round:
    (port,) = free_ports(1)
    table = [
        f'[[subscribe]]\nname = "bench"\nbind = "tcp://127.0.0.1:{port}"\ncommand = "kv.set"\ndata_field = "value"',
        'frame = 1\nsequence = { frame = 2, format = "u32le" }',
        feed.settings,
    ]
    readings = rig.scaled(feed.readings)
    with rig.busbar(settings="\n".join(table)) as daemon, _publisher(port) as link:

        def counts() -> Any:
            return daemon.ask("bus.stats")["subscriptions"]["bench"]

        def is_done() -> bool:
            now = counts()
            return bool(daemon.stored() + now["rejected"] + now["missed"] * feed.per_message >= readings)

        start = time.monotonic()
        for chunk in wire:
            link.sendall(chunk)
        daemon.process.wait_until(is_done, "store the feed")
        seconds, stored = time.monotonic() - start, daemon.stored()
        return Round(stored / seconds, daemon.process.peak_mib(), readings - stored)


def _wire(feed: Feed, readings: int) -> list[bytes]:
    """All the messages as ZMTP, made beforehand so that publishing them takes next to no time."""
    # Each sensor has two values by turns, so every reading is a change.
    cycle: list[Reading] = [
        {"sensor": f"s{index % SENSORS:05}", "celsius": 20 + index / 1000, "unit": "C", "at": 1_700_000_000 + index}
        for index in range(min(2 * SENSORS, readings))
    ]
    bodies = [feed.encode(cycle[at : at + feed.per_message]) for at in range(0, len(cycle), feed.per_message)]
    heads = [_frame(MORE, b"plant") + _frame(MORE, body) for body in bodies]
    numbers = range(readings // feed.per_message)
    return [
        b"".join(
            heads[number % len(heads)] + _frame(0, number.to_bytes(4, "little"))
            for number in numbers[at : at + MESSAGES_A_WRITE]
        )
        for at in numbers[::MESSAGES_A_WRITE]
    ]


def _frame(flags: int, body: bytes) -> bytes:
    return (struct.pack(">BQ", flags | LONG, len(body)) if len(body) > 255 else bytes([flags, len(body)])) + body


@contextmanager
def _publisher(port: int) -> Iterator[socket.socket]:
    """A connection that has greeted as a PUB socket. Where ZeroMQ's would drop messages, it waits."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as link, link.makefile("rb") as answers:
        link.sendall(GREETING)
        answers.read(len(GREETING))
        link.sendall(_frame(COMMAND, b"\x05READY\x0bSocket-Type\0\0\0\x03PUB"))
        for expected in b"\x05READY", b"\x01":
            header = answers.read(2)
            if len(header) < 2 or not answers.read(header[1]).startswith(expected):
                raise BenchError("The daemon did not subscribe.")
        yield link
