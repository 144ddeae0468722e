"""Scenarios that watch one daemon while it holds very much, or nothing at all."""

import time
from collections.abc import Iterator
from dataclasses import replace

import bystanders
from generator import Load
from processes import BenchError
from rig import FAILED, Rig, Row, share, summary
from systems import Busbar, request_text

MILLION = 1_000_000


def growth(rig: Rig) -> Iterator[Row]:
    with rig.busbar() as daemon:
        samples = []
        for changes, entities in (MILLION, 100_000), (10 * MILLION, 100_000), (12 * MILLION, MILLION):
            load = Load(keys=rig.scaled(entities), count=rig.scaled(MILLION))
            filling = rig.measure(daemon, replace(load, count=rig.scaled(changes) - daemon.stored(), in_order=True))
            row: Row = {"Stored changes": daemon.stored(), "Entities": load.keys}
            samples.append(sample := rig.measure(daemon, load))
            yield row | summary([sample]) | share([sample], samples[:1]) | {FAILED: filling.failed + sample.failed}
        yield {
            "Stored changes": daemon.stored(),
            "First answer after kill -9, s": _restart_seconds(daemon),
            "Catch-up, changes/s": _catch_up_rate(daemon, rig.scaled(5 * MILLION)),
            "Peak MiB": daemon.process.peak_mib(),
        }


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
        with rig.busbar() as daemon, bystanders.deaf_clients(daemon, deaf):
            samples.append(sample := rig.measure(daemon, load, periods=3))
            dropped = daemon.ask("bus.stats")["dropped_replies"]
        row: Row = {"Clients": load.connections + deaf, "Never reading": deaf}
        yield row | summary([sample]) | share([sample], samples[:1]) | {"Replies dropped": dropped}
