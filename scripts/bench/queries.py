"""Scenarios that search stores of two sizes, and see what indexes, scans and erasures cost other commands."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from statistics import median

import background
from generator import Load, Sample
from processes import BenchError
from rig import FAILED, MILLION, RATE, Rig, Row, cpu_cost, median_rate, share, summary
from systems import Busbar, request_text

SIZES = (100_000, MILLION)
PAGE = 10_000
# A reference is random, so the index's order has nothing to do with that of the keys.
SET_ORDER = request_text("kv.set", {"value": {"reference": "$ID", "customer": "c$KEY", "state": "open", "total": 42.5}})
# About one order in 4,000 has a reference below this.
RARE = "001"
CHORE_SECONDS = 180

_numbers = count()


def _index(name: str = "references") -> str:
    return f'[[index]]\nname = "{name}"\nplugin = "kv"\nfields = ["value.reference"]'


@contextmanager
def _orders(rig: Rig, entities: int, settings: str = "") -> Iterator[Busbar]:
    with rig.busbar(settings=settings) as daemon:
        rig.fill(daemon, Load(SET_ORDER, keys=entities), entities)
        daemon.process.wait_until_idle()
        yield daemon


def find(rig: Rig) -> Iterator[Row]:
    sizes = [rig.scaled(size) for size in SIZES]
    yield from _indexed(rig, *sizes)
    for entities in sizes:
        yield _scan_and_page(rig, entities)


def _indexed(rig: Rig, few: int, many: int) -> Iterator[Row]:
    def query(start: str) -> dict[str, object]:
        return {"plugin": "kv", "where": {"value.reference": {"gte": start}}, "order": "value.reference", "limit": 100}

    load = Load(request_text("bus.find", query("$ID"), None), window=1)
    with _orders(rig, few, _index()) as small, _orders(rig, many, _index()) as large:
        for daemon in small, large:
            result = daemon.ask("bus.find", **query("8"))
            if result["index"] is None or len(result["entities"]) != 100:
                raise BenchError("The query did not find 100 entities by the index.")
        results = rig.interleave({"small": lambda: rig.drive(small, load), "large": lambda: rig.drive(large, load)})
    for entities, samples in zip((few, many), results.values(), strict=True):
        row: Row = {"Entities": entities, **summary(samples, "Queries/s")}
        yield row | cpu_cost(samples) | share(samples, results["small"])


def _scan_and_page(rig: Rig, entities: int) -> Row:
    scans, pagings = [], []
    with _orders(rig, entities) as daemon:
        for _ in range(rig.sizes.rounds):
            start = time.monotonic()
            found = _scan(daemon)
            middle = time.monotonic()
            if _page_and_filter(daemon) != found:
                raise BenchError("bus.find and the client found different entities.")
            scans.append(middle - start)
            pagings.append(time.monotonic() - middle)
        return {
            "Entities": entities,
            "Scan, s": median(scans),
            "Paging in Python, s": median(pagings),
            "Times as fast": median(pagings) / median(scans),
            "Peak MiB": daemon.process.peak_mib(),
        }


def _scan(daemon: Busbar) -> list[str]:
    result = daemon.ask("bus.find", plugin="kv", where={"value.reference": {"lt": RARE}}, limit=PAGE)
    if result["index"] is not None or result["next"] is not None:
        raise BenchError("The search was no full scan.")
    return [entity["key"] for entity in result["entities"]]


def _page_and_filter(daemon: Busbar) -> list[str]:
    keys: list[str] = []
    place: dict[str, str] = {}
    while True:
        page = daemon.ask("bus.list", plugin="kv", limit=PAGE, **place)
        keys += [entity["key"] for entity in page["entities"] if entity["state"]["value"]["reference"] < RARE]
        if page["next"] is None:
            return keys
        place = {"after": page["next"]}


def index(rig: Rig) -> Iterator[Row]:
    writes = {"Changes": SET_ORDER, "Stays": request_text("kv.patch", {"patch": {"state": "$ID"}})}
    for entities in map(rig.scaled, SIZES):
        with _orders(rig, entities) as plain, _orders(rig, entities, _index()) as indexed:
            for field, request in writes.items():
                trial = partial(_measure_and_rest, rig, Load(request, keys=entities))
                results = rig.interleave({"No": partial(trial, plain), "Yes": partial(trial, indexed)})
                for name, samples in results.items():
                    row: Row = {"Entities": entities, "The field": field, "Index": name, **summary(samples)}
                    yield row | cpu_cost(samples) | share(samples, results["No"])


def _measure_and_rest(rig: Rig, load: Load, daemon: Busbar) -> Sample:
    sample = rig.measure(daemon, load)
    # What one daemon has left to do must not slow the other.
    daemon.process.wait_until_idle()
    return sample


def chores(rig: Rig) -> Iterator[Row]:
    for entities in map(rig.scaled, SIZES):
        with _orders(rig, entities) as daemon:
            for load in Load(window=1), Load():
                for row in _beside_chores(rig, daemon, load):
                    yield {"Entities": entities, "In flight": load.window, **row}


def _beside_chores(rig: Rig, daemon: Busbar, load: Load) -> Iterator[Row]:
    """Each chore is held against the load alone, just before it and just after."""

    def alone() -> list[Sample]:
        daemon.reload("")
        daemon.process.wait_until_idle()
        return [rig.drive(daemon, load) for _ in range(max(rig.sizes.rounds // 2, 1))]

    before = alone()
    for name, chore in {"Scans": _scan, "Index builds": _build_index, "Erasures": _erase}.items():
        samples, seconds = _throughout(rig, daemon, load, chore)
        after = alone()
        baseline, before = before + after, after
        p99_ms = median(sample.p99_ms for sample in samples)
        yield {
            "Beside": name,
            "One takes, s": seconds,
            RATE: median_rate(samples),
            "Share of the rate alone, %": 100 * median_rate(samples) / median_rate(baseline),
            "p99, ms": p99_ms,
            "p99 ÷ alone": p99_ms / median(sample.p99_ms for sample in baseline),
            "Peak MiB": daemon.process.peak_mib(),
            FAILED: sum(sample.failed for sample in samples + baseline),
        }


def _throughout(rig: Rig, daemon: Busbar, load: Load, chore: Callable[[Busbar], object]) -> tuple[list[Sample], float]:
    """Repeats the chore, and drives the load until at least one is done. Also returns the seconds that one took."""
    seconds: list[float] = []

    def timed() -> None:
        start = time.monotonic()
        try:
            chore(daemon)
        finally:
            seconds.append(time.monotonic() - start)

    samples: list[Sample] = []
    with background.repeating(timed, every_seconds=0):
        while len(samples) < rig.sizes.rounds or not seconds:
            samples.append(rig.drive(daemon, load))
        typical = median(seconds)
    return samples, typical


def _build_index(daemon: Busbar) -> None:
    """The one before is dropped meanwhile."""
    name = f"references-{next(_numbers)}"
    daemon.reload(_index(name))
    daemon.process.wait_until(lambda: daemon.ask("bus.stats")["indexes"][name]["ready"], "index", CHORE_SECONDS)


def _erase(daemon: Busbar) -> None:
    """The entity is one of the load's counters."""
    daemon.ask("bus.erase", plugin="counter", key=f"{next(_numbers) % Load().keys:08}")
    daemon.process.wait_until(lambda: daemon.ask("bus.stats")["erasing"] == 0, "finish an erasure", CHORE_SECONDS)
