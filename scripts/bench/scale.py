"""Scenarios that watch a daemon while it holds very much, or nothing at all."""

import time
from collections.abc import Iterator
from dataclasses import replace

import background
from generator import Load, Sample
from processes import BenchError
from rig import FAILED, Rig, Row, share, summary
from systems import Busbar, request_text

MILLION = 1_000_000


def growth(rig: Rig) -> Iterator[Row]:
    """The stores take turns, since a machine's speed can drift by more than their sizes matter."""
    few, many = (Load(keys=rig.scaled(keys), count=rig.scaled(MILLION)) for keys in (100_000, MILLION))

    def on_small_store() -> Sample:
        with rig.busbar() as daemon:
            _fill(rig, daemon, few, few.count)
            return rig.measure(daemon, few)

    with rig.busbar() as long, rig.busbar() as wide:
        _fill(rig, long, few, 10 * few.count)
        _fill(rig, wide, many, 10 * many.count)
        sizes = {"small": (few.count, few.keys), "long": (long.stored(), few.keys), "wide": (wide.stored(), many.keys)}
        samples = rig.interleave(
            {"small": on_small_store, "long": lambda: rig.measure(long, few), "wide": lambda: rig.measure(wide, many)}
        )
        for name, (changes, entities) in sizes.items():
            row: Row = {"Stored changes": changes, "Entities": entities}
            yield row | summary(samples[name]) | share(samples[name], samples["small"])
        yield {
            "Stored changes": wide.stored(),
            "First answer after kill -9, s": _restart_seconds(wide),
            "Catch-up, changes/s": _catch_up_rate(wide, rig.scaled(5 * MILLION)),
            "Peak MiB": wide.process.peak_mib(),
        }


def _fill(rig: Rig, daemon: Busbar, load: Load, changes: int) -> None:
    if failed := rig.measure(daemon, replace(load, count=changes, in_order=True)).failed:
        raise BenchError(f"{failed:,} commands failed while a store was being filled.")


def _restart_seconds(daemon: Busbar) -> float:
    head = daemon.stored()
    daemon.kill()
    start = time.monotonic()
    daemon.process.start()
    daemon.ask("counter.add", "00000000", amount=1)
    seconds = time.monotonic() - start
    if (stored := daemon.stored()) != head + 1:
        raise BenchError(f"The journal should have {head + 1:,} changes after the restart, but has {stored:,}.")
    return seconds


def _catch_up_rate(daemon: Busbar, changes: int) -> float:
    start = time.monotonic()
    after = 0
    while after < changes:
        page = daemon.ask_unparsed("bus.changes", after=after, limit=10_000)
        # Parsing the page would measure Python.
        count = page.count(b'{"seq":')
        if count == 0 or page.rfind(b'"next":%d,' % (after + count)) < 0:
            raise BenchError(f"The page of changes after seq {after} is empty or has a gap.")
        after += count
    return after / (time.monotonic() - start)


def timers(rig: Rig) -> Iterator[Row]:
    timer = {"name": "$KEY", "command": "counter.add", "key": "$KEY", "data": {"amount": 1}, "after_ms": 86_400_000}
    count = rig.scaled(MILLION)
    with rig.busbar() as daemon:
        sample = rig.drive(
            daemon, Load(request_text("bus.schedule", timer, None), keys=count, in_order=True, count=count)
        )
        row: Row = {"Pending timers": daemon.ask("bus.stats")["timers"], "Set per second": sample.rate}
        daemon.kill()
        daemon.process.start()
        if (left := daemon.ask("bus.stats")["timers"]) != sample.succeeded:
            raise BenchError(f"{sample.succeeded:,} timers were set, but {left:,} are pending after a restart.")
        time.sleep(rig.sizes.seconds)
        yield row | {
            "Peak MiB": sample.peak_mib,
            "MiB after a restart": daemon.process.memory_mib(),
            FAILED: sample.failed,
        }


def idle(rig: Rig) -> Iterator[Row]:
    seconds = 4 * rig.sizes.seconds
    with rig.busbar() as daemon:
        time.sleep(rig.sizes.warm_up)
        before = daemon.process.cpu_seconds()
        time.sleep(seconds)
        used = daemon.process.cpu_seconds() - before
        yield {"Resident MiB": daemon.process.memory_mib(), "CPU, % of one core": 100 * used / seconds}


def crowd(rig: Rig) -> Iterator[Row]:
    load = Load(connections=900, window=1)
    samples = []
    for deaf in 0, 100:
        with rig.busbar() as daemon, background.deaf_clients(daemon, deaf):
            samples.append(sample := rig.measure(daemon, load, periods=3))
            dropped = daemon.ask("bus.stats")["dropped_replies"]
        row: Row = {"Clients": load.connections + deaf, "Never reading": deaf}
        yield row | summary([sample]) | share([sample], samples[:1]) | {"Replies dropped": dropped}
