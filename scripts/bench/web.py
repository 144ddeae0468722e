"""Scenarios for commands and streams over HTTP."""

import math
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import background
from generator import Load, Sample, sample_of
from processes import BenchError, find_program
from rig import Rig, Row, burdened, table
from systems import Busbar

CONNECTIONS = 64
STREAMS = 500


def commands(rig: Rig) -> Iterator[Row]:
    def over_http() -> Sample:
        with rig.busbar(http_commands=True) as daemon:
            return _post(rig, daemon)

    results = rig.interleave(
        {
            "ZeroMQ": lambda: rig.measure_new(rig.busbar(http_commands=True), Load(window=CONNECTIONS)),
            "HTTP": over_http,
        }
    )
    return table("Over", results)


def streams(rig: Rig) -> Iterator[Row]:
    def trial(count: int) -> Sample:
        with rig.busbar(http_commands=True) as daemon, background.streams(daemon, count):
            return rig.measure(daemon, Load())

    results = rig.interleave({count: partial(trial, count) for count in (0, STREAMS)})
    return map(burdened, table("Streams", results))


def _post(rig: Rig, daemon: Busbar) -> Sample:
    """wrk has no warm-up, runs for whole seconds, and leaves its last requests unanswered."""
    command: list[str | Path] = [find_program("wrk", "wrk"), "--threads=1", f"--connections={CONNECTIONS}"]
    command += [f"--duration={math.ceil(rig.sizes.seconds)}s", "--script", Path(__file__).with_name("post.lua")]
    command += [f"http://127.0.0.1:{daemon.http_port}/v1/commands", "--", str(random.getrandbits(31))]
    sample = sample_of(daemon, command)
    if not sample.succeeded <= (stored := daemon.stored()) <= sample.succeeded + sample.failed + CONNECTIONS:
        raise BenchError(f"wrk had {sample.succeeded:,} commands acknowledged, but {stored:,} were stored.")
    return sample
