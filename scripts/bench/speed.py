"""Scenarios that measure a rate on a new store, in rounds."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import background
import systems
from generator import Load, Sample
from processes import BenchError
from rig import Rig, Row, table
from systems import request_text

READERS = 50


def readers(rig: Rig) -> Iterator[Row]:
    load = Load()
    audiences = {
        "One subscriber": (1, False),
        f"{READERS} to a share each": (READERS, True),
        f"{READERS} to everything": (READERS, False),
    }
    missed = dict.fromkeys(audiences, 0)

    def with_subscribers(name: str) -> Sample:
        count, do_share = audiences[name]
        received: list[int] = []
        with rig.busbar() as daemon, rig.generator.subscribers(daemon, count, received, load.keys if do_share else 1):
            sample = rig.measure(daemon, load)
        missed[name] += sample.succeeded * (1 if do_share else count) - sum(received)
        return sample

    def with_long_polls() -> Sample:
        with rig.busbar() as daemon, background.long_polls(daemon, READERS):
            return rig.measure(daemon, load)

    trials: dict[str, Callable[[], Sample]] = {"None": lambda: rig.measure_new(rig.busbar(), load)}
    trials |= {name: partial(with_subscribers, name) for name in audiences}
    results = rig.interleave(trials | {f"{READERS} long polls": with_long_polls})
    for name, row in zip(results, table("Readers", results), strict=True):
        yield row | {"Missed": missed.get(name, "")}


def large(rig: Rig) -> Iterator[Row]:
    # The id makes each value new. Setting an equal one would be no change.
    id_bytes = 36
    load = Load(request_text("kv.set", {"value": "$ID" + "x" * (1024 - id_bytes)}))

    def trial(build: Rig) -> Sample:
        return build.measure_new(build.busbar(), load)

    return table("Build", rig.interleave({name: partial(trial, build) for name, build in rig.builds().items()}))


def flow(rig: Rig) -> Iterator[Row]:
    steps = 3
    load = Load(request_text("relay.pass", {"hops": steps - 1}), count=rig.scaled(200_000))

    def trial(build: Rig) -> Sample:
        with build.busbar("busbar-testbed") as daemon:
            start = time.monotonic()
            sample = rig.drive(daemon, load)
            daemon.process.wait_until(lambda: daemon.ask("bus.stats")["pending"] == 0, "finish its follow-ups")
            seconds = time.monotonic() - start
            if (stored := daemon.stored()) != steps * sample.succeeded:
                raise BenchError(f"{sample.succeeded:,} flows of {steps} steps made {stored:,} changes.")
            return replace(sample, rate=sample.succeeded / seconds)

    results = rig.interleave({name: partial(trial, build) for name, build in rig.builds().items()})
    return table("Build", results, "Flows/s")


def batches(rig: Rig) -> Iterator[Row]:
    steps = [
        {"command": "counter.add", "key": key, "data": {"amount": amount}}
        for key, amount in (("$KEY", -1), ("$OTHER", 1))
    ]

    def transfers() -> Sample:
        with rig.busbar() as daemon:
            sample = rig.drive(daemon, Load(request_text("bus.batch", {"commands": steps}, None)))
            if (stored := daemon.stored()) != len(steps) * sample.succeeded:
                raise BenchError(f"{sample.succeeded:,} transfers made {stored:,} changes.")
            return sample

    results = rig.interleave({"One command": lambda: rig.measure_new(rig.busbar(), Load()), "A transfer": transfers})
    return table("Request", results, "Requests/s")


def postgres(rig: Rig) -> Iterator[Row]:
    def on_postgres() -> Sample:
        with systems.postgres(rig.data) as url:
            return rig.measure_new(rig.busbar(store_url=url), Load())

    results = rig.interleave({"SQLite": lambda: rig.measure_new(rig.busbar(), Load()), "PostgreSQL": on_postgres})
    return table("Store", results)
