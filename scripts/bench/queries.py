"""Scenarios that search stores of two sizes, and see what indexes, scans and erasures cost other commands."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import fmean, median
from threading import Event

import background
from generator import Load, Sample
from processes import BenchError
from rig import MILLION, PEAK, SHARE, Rig, Row, burdened, health, share, table
from systems import Busbar, request_text

SIZES = (100_000, MILLION)
PAGE = 10_000
# A reference is random, so the index's order has nothing to do with that of the keys.
SET_ORDER = request_text("kv.set", {"value": {"reference": "$ID", "customer": "c$KEY", "state": "open", "total": 42.5}})
# About one order in 4,000 has a reference below this.
RARE = "001"
CHORE_SECONDS = 600
TURNS_A_ROUND = 8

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
    parts = rig.chosen(["Indexed", "Scan"])
    if "Indexed" in parts:
        yield from _indexed(rig)
    if "Scan" in parts:
        yield from (_scan_and_page(rig, entities) for entities in _sizes(rig))


def _sizes(rig: Rig) -> list[int]:
    return [rig.scaled(size) for size in rig.chosen(SIZES)]


def _indexed(rig: Rig) -> Iterator[Row]:
    def query(start: str) -> dict[str, object]:
        return {"plugin": "kv", "where": {"value.reference": {"gte": start}}, "order": "value.reference", "limit": 100}

    load = Load(request_text("bus.find", query("$ID"), None), window=1)
    with ExitStack() as stack:
        daemons = {entities: stack.enter_context(_orders(rig, entities, _index())) for entities in _sizes(rig)}
        for daemon in daemons.values():
            result = daemon.ask("bus.find", **query("8"))
            if result["index"] is None or len(result["entities"]) != 100:
                raise BenchError("The query did not find 100 entities by the index.")
        results = rig.interleave({entities: partial(rig.drive, daemon, load) for entities, daemon in daemons.items()})
    return table("Entities", results, "Queries/s")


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
            "Python, s": median(pagings),
            "Ratio": median(pagings) / median(scans),
            PEAK: daemon.process.peak_mib(),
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
    # Turns are short, so that the machine's changing speed meets both daemons alike.
    sizes = replace(rig.sizes, rounds=TURNS_A_ROUND * rig.sizes.rounds, seconds=rig.sizes.seconds / 2, warm_up=0.1)
    rig = replace(rig, sizes=sizes)
    writes = {"Changes": SET_ORDER, "Stays": request_text("kv.patch", {"patch": {"state": "$ID"}})}
    for entities in _sizes(rig):
        with _orders(rig, entities) as plain, _orders(rig, entities, _index()) as indexed:
            for field in rig.chosen(writes):
                trial = partial(_measure_and_freeze, rig, Load(writes[field], keys=entities))
                results = rig.interleave({"Plain": partial(trial, plain), "Indexed": partial(trial, indexed)})
                # A median would leave out the turns that have checkpoints.
                rates = {name: fmean(sample.rate for sample in samples) for name, samples in results.items()}
                row: Row = {"Entities": entities, "Field": field, **rates}
                row |= {SHARE: 100 * rates["Indexed"] / rates["Plain"]} if len(rates) > 1 else {}
                yield row | health([sample for samples in results.values() for sample in samples])


def _measure_and_freeze(rig: Rig, load: Load, daemon: Busbar) -> Sample:
    """What a daemon has left to do then waits for its next turn, and does not slow the other's."""
    daemon.process.thaw()
    sample = rig.measure(daemon, load)
    daemon.process.freeze()
    return sample


def chores(rig: Rig) -> Iterator[Row]:
    for entities in _sizes(rig):
        with _orders(rig, entities) as daemon:
            for window in rig.chosen([1, 1000]):
                for row in _beside_chores(rig, daemon, Load(window=window)):
                    yield {"Entities": entities, "In flight": window, **row}


def _beside_chores(rig: Rig, daemon: Busbar, load: Load) -> Iterator[Row]:
    """Each chore is held against the load alone, just before it and just after."""

    def alone() -> list[Sample]:
        daemon.reload("")
        daemon.process.wait_until_idle()
        return [rig.drive(daemon, load) for _ in range(max(rig.sizes.rounds // 2, 1))]

    works: dict[str, Callable[[Busbar], object]] = {"Scan": _scan, "Indexing": _build_index, "Erasure": _erase}
    before = alone()
    for name in rig.chosen(works):
        samples = _throughout(rig, daemon, load, works[name])
        after = alone()
        reference, before = before + after, after
        p99_ratio = median(sample.p99_ms for sample in samples) / median(sample.p99_ms for sample in reference)
        # A chore cannot shorten waits, so a ratio below 1 only says that its cost is lost in the noise.
        shown = p99_ratio if p99_ratio >= 1 else "≤1"
        yield {"Chore": name, **burdened(share(samples, reference)), "p99 ratio": shown, **health(samples + reference)}


def _throughout(rig: Rig, daemon: Busbar, load: Load, chore: Callable[[Busbar], object]) -> list[Sample]:
    """Repeats the chore, and drives the load until at least one is done."""
    is_one_done = Event()

    def timed() -> None:
        start = time.monotonic()
        try:
            chore(daemon)
        finally:
            if not is_one_done.is_set():
                print(f"    The first chore took {time.monotonic() - start:.2f} s", file=sys.stderr)
            is_one_done.set()

    samples: list[Sample] = []
    with background.repeating(timed, every_seconds=0):
        while len(samples) < rig.sizes.rounds or not is_one_done.is_set():
            samples.append(rig.drive(daemon, load))
    return samples


def _build_index(daemon: Busbar) -> None:
    """The one before is dropped meanwhile."""
    name = f"references-{next(_numbers)}"
    daemon.reload(_index(name))
    daemon.process.wait_until(lambda: daemon.ask("bus.stats")["indexes"][name]["ready"], "index", CHORE_SECONDS)


def _erase(daemon: Busbar) -> None:
    """The entity is one of the load's counters."""
    daemon.ask("bus.erase", plugin="counter", key=f"{next(_numbers) % Load().keys:08}")
    daemon.process.wait_until(lambda: daemon.ask("bus.stats")["erasing"] == 0, "finish an erasure", CHORE_SECONDS)
