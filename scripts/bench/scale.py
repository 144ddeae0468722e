"""Scenarios that watch a daemon while it holds very much, or nothing at all."""

import time
from collections.abc import Iterator
from functools import partial

import background
from generator import Load, Sample
from processes import BenchError
from rig import FAILED, MILLION, PEAK, Rig, Row, latency, share, summary, table
from systems import Busbar, request_text

SCRAPES = 100


def growth(rig: Rig) -> Iterator[Row]:
    """The stores take turns, since a machine's speed can drift by more than their sizes matter."""
    few, many = (Load(keys=rig.scaled(keys), count=rig.scaled(MILLION)) for keys in (100_000, 3 * MILLION))

    def on_small_store() -> Sample:
        with rig.busbar() as daemon:
            rig.fill(daemon, few, few.count)
            return rig.measure(daemon, few)

    with rig.busbar() as large:
        rig.fill(large, many, 30 * many.count)
        entities = {few.count: few.keys, (filled := large.stored()): many.keys}
        results = rig.interleave({few.count: on_small_store, filled: lambda: rig.measure(large, many)})
        for changes, row in zip(results, table("Changes", results), strict=True):
            yield {"Changes": changes, "Entities": entities[changes], **row}
        yield {
            "Restart, s": _restart_seconds(large),
            "Changes read/s": _catch_up_rate(large, rig.scaled(5 * MILLION)),
            PEAK: large.process.peak_mib(),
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


def _set_timers(rig: Rig, daemon: Busbar, count: int, key: str = "$KEY") -> Sample:
    name = key if key == "$KEY" else f"{key}-$KEY"
    timer = {"name": name, "command": "counter.add", "key": key, "data": {"amount": 1}, "after_ms": 86_400_000}
    return rig.drive(daemon, Load(request_text("bus.schedule", timer, None), keys=count, in_order=True, count=count))


def timers(rig: Rig) -> Iterator[Row]:
    builds = rig.builds()
    for name in rig.chosen(builds):
        yield {"Build": name, **_hold_timers(builds[name])}


def _hold_timers(rig: Rig) -> Row:
    with rig.busbar() as daemon:
        sample = _set_timers(rig, daemon, rig.scaled(MILLION))
        daemon.kill()
        daemon.process.start()
        if (left := daemon.ask("bus.stats")["timers"]) != sample.succeeded:
            raise BenchError(f"{sample.succeeded:,} timers were set, but {left:,} are pending after a restart.")
        time.sleep(rig.sizes.seconds)
        restarted_mib = daemon.process.memory_mib()
    return {"Set/s": sample.rate, PEAK: sample.peak_mib, "MiB, restarted": restarted_mib, FAILED: sample.failed}


def inspect(rig: Rig) -> Iterator[Row]:
    own_timers = 5
    load = Load(request_text("bus.inspect", {"plugin": "counter", "key": "valve"}, None), window=1)
    with rig.busbar() as few, rig.busbar() as many:
        daemons = {1000: few, MILLION: many}
        for others in rig.chosen(daemons):
            daemon, count = daemons[others], rig.scaled(others)
            daemon.ask("counter.add", "valve", amount=1)
            _set_timers(rig, daemon, own_timers, "valve")
            _set_timers(rig, daemon, count)
            shown = daemon.ask("bus.stats")["timers"]
            if shown != count + own_timers:
                raise BenchError(f"{count + own_timers:,} timers were set, but {shown:,} are pending.")
            if len(daemon.ask("bus.inspect", plugin="counter", key="valve")["timers"]) != own_timers:
                raise BenchError("bus.inspect does not show the entity's timers.")
        results = rig.interleave({others: partial(rig.drive, daemon, load) for others, daemon in daemons.items()})
    return table("Other timers", results, "Requests/s")


def idle(rig: Rig) -> Iterator[Row]:
    seconds = 5 * rig.sizes.seconds
    with rig.busbar() as daemon:
        time.sleep(rig.sizes.warm_up)
        before = daemon.process.cpu_seconds()
        time.sleep(seconds)
        used = daemon.process.cpu_seconds() - before
        row: Row = {"MiB": daemon.process.memory_mib(), "CPU, %": 100 * used / seconds}
    with rig.busbar(http=True) as daemon:
        rig.measure(daemon, Load(count=rig.scaled(100_000)))
        daemon.process.wait_until_idle()
        before = daemon.process.cpu_seconds()
        for _ in range(SCRAPES):
            background.scrape(daemon)
        yield row | {"One scrape, CPU ms": 1000 * (daemon.process.cpu_seconds() - before) / SCRAPES}


def crowd(rig: Rig) -> Iterator[Row]:
    load = Load(connections=900, window=1)
    samples = []
    for deaf in rig.chosen([0, 100]):
        with rig.busbar() as daemon, background.deaf_clients(daemon, deaf):
            samples.append(sample := rig.measure(daemon, load, periods=4))
        yield {"Never reading": deaf, **summary([sample]), **latency([sample]), **share([sample], samples[:1])}
