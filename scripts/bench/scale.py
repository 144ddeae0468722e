"""Scenarios that watch a daemon while it holds very much, or nothing at all."""

import time
from collections.abc import Iterator

import background
from generator import Load, Sample
from processes import BenchError
from rig import FAILED, MILLION, Rig, Row, cpu_cost, share, summary
from systems import Busbar, request_text


def growth(rig: Rig) -> Iterator[Row]:
    """The stores take turns, since a machine's speed can drift by more than their sizes matter."""
    few, many = (Load(keys=rig.scaled(keys), count=rig.scaled(MILLION)) for keys in (100_000, MILLION))

    def on_small_store() -> Sample:
        with rig.busbar() as daemon:
            rig.fill(daemon, few, few.count)
            return rig.measure(daemon, few)

    with rig.busbar() as long, rig.busbar() as wide:
        rig.fill(long, few, 10 * few.count)
        rig.fill(wide, many, 10 * many.count)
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
    with rig.busbar() as daemon:
        sample = _set_timers(rig, daemon, rig.scaled(MILLION))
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


def inspect(rig: Rig) -> Iterator[Row]:
    own_timers = 5
    load = Load(request_text("bus.inspect", {"plugin": "counter", "key": "valve"}, None), window=1)
    with rig.busbar() as few, rig.busbar() as many:
        others = {"few": rig.scaled(1000), "many": rig.scaled(MILLION)}
        for daemon, count in (few, others["few"]), (many, others["many"]):
            daemon.ask("counter.add", "valve", amount=1)
            _set_timers(rig, daemon, own_timers, "valve")
            _set_timers(rig, daemon, count)
            shown = daemon.ask("bus.stats")["timers"]
            if shown != count + own_timers:
                raise BenchError(f"{count + own_timers:,} timers were set, but {shown:,} are pending.")
            if len(daemon.ask("bus.inspect", plugin="counter", key="valve")["timers"]) != own_timers:
                raise BenchError("bus.inspect does not show the entity's timers.")
        results = rig.interleave({"few": lambda: rig.drive(few, load), "many": lambda: rig.drive(many, load)})
    for name, samples in results.items():
        row: Row = {"Other timers": others[name], **summary(samples, "Requests/s")}
        yield row | cpu_cost(samples) | share(samples, results["few"])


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
