"""Scenarios that measure a rate on a new store, in rounds."""

import time
from collections.abc import Iterator
from dataclasses import replace

import background
import systems
from generator import Load, Sample
from processes import BenchError
from rig import Rig, Row, median_rate, share, summary
from systems import Busbar, JetStream, Redis, request_text

READERS = 50


def compare(rig: Rig) -> Iterator[Row]:
    for load in Load(), Load(window=64), Load(window=1), Load(keys=1), Load(keys=1_000_000):
        yield from _compare_at(rig, load)


def _compare_at(rig: Rig, load: Load) -> Iterator[Row]:
    results = rig.interleave(
        {
            Busbar.name: lambda: rig.measure_new(rig.busbar(), load),
            Redis.name: lambda: rig.measure_new(systems.redis(rig.data), load),
            JetStream.name: lambda: rig.measure_new(systems.jetstream(rig.data), load),
        }
    )
    for name, samples in results.items():
        ratio = median_rate(results[Busbar.name]) / median_rate(samples)
        yield {"In flight": load.window, "Keys": load.keys, "System": name, **summary(samples), "Busbar ÷ this": ratio}


def readers(rig: Rig) -> Iterator[Row]:
    received: list[int] = []

    def with_subscribers() -> Sample:
        with rig.busbar() as daemon, rig.generator.subscribers(daemon, READERS, received):
            return rig.measure(daemon, Load())

    def with_long_polls() -> Sample:
        with rig.busbar() as daemon, background.long_polls(daemon, READERS):
            return rig.measure(daemon, Load())

    subscribed = f"{READERS} subscribers"
    results = rig.interleave(
        {
            "None": lambda: rig.measure_new(rig.busbar(), Load()),
            subscribed: with_subscribers,
            f"{READERS} long polls": with_long_polls,
        }
    )
    delivered = 100 * sum(received) / (READERS * sum(sample.succeeded for sample in results[subscribed]))
    for name, samples in results.items():
        row: Row = {"Readers": name, **summary(samples), **share(samples, results["None"])}
        yield row | {"Changes delivered, %": delivered if name == subscribed else ""}


def large(rig: Rig) -> Iterator[Row]:
    # The id makes each value new. Setting an equal one would be no change.
    id_bytes = 36
    load = Load(request_text("kv.set", {"value": "$ID" + "x" * (1024 - id_bytes)}))
    yield {"Value": "1 KiB", **summary([rig.measure_new(rig.busbar(), load) for _ in range(rig.sizes.rounds)])}


def flow(rig: Rig) -> Iterator[Row]:
    steps = 3
    load = Load(request_text("relay.pass", {"hops": steps - 1}), count=rig.scaled(200_000))

    def trial() -> Sample:
        with rig.busbar("busbar-testbed") as daemon:
            start = time.monotonic()
            sample = rig.drive(daemon, load)
            daemon.process.wait_until(lambda: daemon.ask("bus.stats")["pending"] == 0, "finish its follow-ups")
            seconds = time.monotonic() - start
            if (stored := daemon.stored()) != steps * sample.succeeded:
                raise BenchError(f"{sample.succeeded:,} flows of {steps} steps made {stored:,} changes.")
            return replace(sample, rate=sample.succeeded / seconds)

    samples = [trial() for _ in range(rig.sizes.rounds)]
    yield {"Flows": load.count, **summary(samples, "Flows/s"), "Steps/s": steps * median_rate(samples)}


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
    for name, samples in results.items():
        yield {"Request": name, **summary(samples, "Requests/s"), **share(samples, results["One command"])}


def metrics(rig: Rig) -> Iterator[Row]:
    def scraped() -> Sample:
        with rig.busbar(http=True) as daemon, background.scraper(daemon):
            return rig.measure(daemon, Load())

    # The difference is small beside the noise, so it gets more rounds.
    trials = {"Off": lambda: rig.measure_new(rig.busbar(), Load()), "On, scraped each second": scraped}
    results = rig.interleave(trials, repeats=2)
    for name, samples in results.items():
        yield {"HTTP": name, **summary(samples), **share(samples, results["Off"])}


def postgres(rig: Rig) -> Iterator[Row]:
    def on_postgres() -> Sample:
        with systems.postgres(rig.data) as url:
            return rig.measure_new(rig.busbar(store_url=url), Load())

    results = rig.interleave({"SQLite": lambda: rig.measure_new(rig.busbar(), Load()), "PostgreSQL": on_postgres})
    for name, samples in results.items():
        yield {"Store": name, **summary(samples), **share(samples, results["SQLite"])}
