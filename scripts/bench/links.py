"""Scenarios with several buses: homes that have the counters, and a centre that links to them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from statistics import median

import relay
from generator import Load, Sample
from processes import BenchError
from rig import MILLION, PEAK, SHARE, Rig, Row, table
from systems import Busbar, request_text

BACKLOG = 500_000
ROUND_TRIP_MS = 100
MANY_LINKS = 50
HOMES = 4


def _links(*ports: int) -> str:
    return "\n".join(
        f'[[link]]\nname = "site-{number}"\nconnect = "tcp://127.0.0.1:{port}"\nplugin = "counter"\nas = "far"'
        for number, port in enumerate(ports)
    )


def speed(rig: Rig) -> Iterator[Row]:
    parts = {"Copying": _catching_up, "Commands": _commands}
    for name in rig.chosen(parts):
        yield from parts[name](rig)


def _catching_up(rig: Rig) -> Iterator[Row]:
    commit_rates: list[float] = []

    def trial(round_trip_ms: int) -> float:
        with (
            rig.busbar() as home,
            relay.delayed(home.port, round_trip_ms, rig.data) if round_trip_ms else nullcontext(home.port) as port,
            rig.busbar(settings=_links(port)) as centre,
        ):
            commit_rates.extend(_fall_behind(rig, [home], centre, rig.scaled(BACKLOG)))
            return _copy_rate(centre, home.stored())

    results = rig.interleave({delay: partial(trial, delay) for delay in (0, ROUND_TRIP_MS)})
    for delay, rates in results.items():
        copied, committed = median(rates), median(commit_rates)
        yield {"Delay, ms": delay, "Copied/s": copied, "Committed/s": committed, SHARE: 100 * copied / committed}


def _fall_behind(rig: Rig, homes: Sequence[Busbar], centre: Busbar, changes: int) -> list[float]:
    """Stops the centre, makes so many changes on each home, and starts the centre again. Returns the homes' rates."""
    _wait_for_snapshots(homes, centre)
    centre.kill()
    rates = [rig.measure(home, Load(count=changes)).rate for home in homes]
    centre.process.start()
    return rates


def _wait_for_snapshots(homes: Sequence[Busbar], centre: Busbar) -> None:
    """A change that comes through a link shows that the link has its place, and so will follow the journal."""
    links = len(centre.ask("bus.stats")["links"])
    for _ in range(2):
        for home in homes:
            home.ask("counter.add", "first", amount=1)
        centre.process.wait_until(lambda: centre.stored() == links * homes[0].stored(), "link to its homes")


def _copy_rate(centre: Busbar, changes: int) -> float:
    """From now until the centre has so many changes."""
    start = time.monotonic()
    stored = 0
    while stored < changes:
        # The patience is for each step, since the whole may take longer.
        centre.process.wait_until(partial(_has_more, centre, stored), "go on copying")
        stored = centre.stored()
        time.sleep(0.01)
    if stored != changes:
        raise BenchError(f"The centre should have {changes:,} changes, but has {stored:,}.")
    return changes / (time.monotonic() - start)


def _has_more(centre: Busbar, changes: int) -> bool:
    return centre.stored() > changes


def _commands(rig: Rig) -> Iterator[Row]:
    def through_link() -> Sample:
        with rig.busbar() as home, rig.busbar(settings=_links(home.port)) as centre:
            _wait_for_snapshots([home], centre)
            sample = rig.measure(centre, Load(request_text("far.add", {"amount": 1}, "site-0/$KEY")))
            if home.stored() != centre.stored():
                raise BenchError(f"The home has {home.stored():,} changes, and the centre {centre.stored():,}.")
            return sample

    results = rig.interleave({"Home": lambda: rig.measure_new(rig.busbar(), Load()), "Centre": through_link})
    return table("Sent to", results)


def capacity(rig: Rig) -> Iterator[Row]:
    """The homes share the centre's cores, so its CPU time for a change says more about its limit than the rate does."""
    works = {
        f"{HOMES} homes": partial(_backlogs, rig, HOMES, 1, rig.scaled(BACKLOG)),
        f"{MANY_LINKS} links": partial(_backlogs, rig, 1, MANY_LINKS, rig.scaled(30_000)),
        "Snapshot": partial(_snapshot, rig),
    }
    for name in rig.chosen(works):
        yield {"Copying": name, **works[name]()}


def _backlogs(rig: Rig, home_count: int, links_each: int, changes: int) -> Row:
    with ExitStack() as stack:
        homes = [stack.enter_context(rig.busbar()) for _ in range(home_count)]
        centre = stack.enter_context(rig.busbar(settings=_links(*[home.port for home in homes] * links_each)))
        _fall_behind(rig, homes, centre, changes)
        return _copying(centre, links_each * sum(home.stored() for home in homes))


def _snapshot(rig: Rig) -> Row:
    entities = rig.scaled(MILLION)
    with rig.busbar() as home:
        rig.fill(home, Load(keys=entities), entities)
        with rig.busbar(settings=_links(home.port)) as centre:
            return _copying(centre, entities)


def _copying(centre: Busbar, changes: int) -> Row:
    rate = _copy_rate(centre, changes)
    cpu_us = 1e6 * centre.process.cpu_seconds() / changes
    return {"Changes/s": rate, "CPU µs each": cpu_us, PEAK: centre.process.peak_mib()}
