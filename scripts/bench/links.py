"""Scenarios with two buses: a home that has the counters, and a centre that links to them."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from statistics import median

import relay
from generator import Load, Sample
from processes import BenchError
from rig import MILLION, Rig, Row, share, summary
from systems import Busbar, request_text

BACKLOG = 300_000
ROUND_TRIP_MS = 100
MANY_LINKS = 50


def _links(port: int, count: int = 1) -> str:
    return "\n".join(
        f'[[link]]\nname = "site-{number}"\nconnect = "tcp://127.0.0.1:{port}"\nplugin = "counter"\nas = "far"'
        for number in range(count)
    )


def speed(rig: Rig) -> Iterator[Row]:
    yield from _catching_up(rig)
    yield from _commands(rig)


def _catching_up(rig: Rig) -> Iterator[Row]:
    commit_rates: list[float] = []

    def trial(round_trip_ms: int) -> tuple[float, float]:
        with (
            rig.busbar() as home,
            relay.delayed(home.port, round_trip_ms, rig.data) if round_trip_ms else nullcontext(home.port) as port,
            rig.busbar(settings=_links(port)) as centre,
        ):
            commit_rates.append(_fall_behind(rig, home, centre, rig.scaled(BACKLOG)).rate)
            return _copy_rate(centre, home.stored()), centre.process.peak_mib()

    results = rig.interleave({str(delay): partial(trial, delay) for delay in (0, ROUND_TRIP_MS)})
    for name, rounds in results.items():
        rate = median(rate for rate, _ in rounds)
        yield {
            "Round trip, ms": int(name),
            "Copied changes/s": rate,
            "The home's commands/s": median(commit_rates),
            "Copied ÷ committed": rate / median(commit_rates),
            "The centre's peak MiB": max(peak_mib for _, peak_mib in rounds),
        }


def _fall_behind(rig: Rig, home: Busbar, centre: Busbar, changes: int) -> Sample:
    """Stops the centre, loads the home, and starts the centre again."""
    _wait_for_snapshots(home, centre)
    centre.kill()
    sample = rig.measure(home, Load(count=changes))
    centre.process.start()
    return sample


def _wait_for_snapshots(home: Busbar, centre: Busbar) -> None:
    """A change that comes through a link shows that the link has its place, and so will follow the journal."""
    links = len(centre.ask("bus.stats")["links"])
    for _ in range(2):
        home.ask("counter.add", "first", amount=1)
        centre.process.wait_until(lambda: centre.stored() == links * home.stored(), "link to its home")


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
            _wait_for_snapshots(home, centre)
            sample = rig.measure(centre, Load(request_text("far.add", {"amount": 1}, "site-0/$KEY")))
            if home.stored() != centre.stored():
                raise BenchError(f"The home has {home.stored():,} changes, and the centre {centre.stored():,}.")
            return sample

    results = rig.interleave({"The home": lambda: rig.measure_new(rig.busbar(), Load()), "The centre": through_link})
    for name, samples in results.items():
        yield {"Sent to": name, **summary(samples), **share(samples, results["The home"])}


def memory(rig: Rig) -> Iterator[Row]:
    def row(work: str, centre: Busbar, changes: int) -> Row:
        rate = _copy_rate(centre, changes)
        return {"The centre": work, "Changes": changes, "Changes/s": rate, "Peak MiB": centre.process.peak_mib()}

    with rig.busbar() as home, rig.busbar(settings=_links(home.port, MANY_LINKS)) as centre:
        _fall_behind(rig, home, centre, rig.scaled(30_000))
        yield row(f"Catches up on {MANY_LINKS} links", centre, MANY_LINKS * home.stored())
    with rig.busbar() as home:
        entities = rig.scaled(MILLION)
        rig.fill(home, Load(keys=entities), entities)
        with rig.busbar(settings=_links(home.port)) as centre:
            yield row("Takes a snapshot", centre, entities)
