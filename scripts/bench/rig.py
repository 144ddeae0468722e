"""What every scenario works with: sizes, servers, measuring, and the rows that figures come in."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import TypeVar

import systems
from generator import Generator, Load, Sample
from processes import BenchError
from systems import Busbar, System

Row = dict[str, str | int | float]
"""Cells by their column's heading. An int is an exact count, and a float is a measurement."""

Found = TypeVar("Found")
Name = TypeVar("Name", bound=str | int)

RATE = "Commands/s"
SPREAD = "Spread, %"
SHARE = "Share, %"
PEAK = "Peak MiB"
FAILED = "Failed"
MILLION = 1_000_000


@dataclass(frozen=True)
class Sizes:
    rounds: int
    warm_up: float
    seconds: float
    divisor: int
    """Of every count of commands, entities and timers."""


FULL = Sizes(rounds=3, warm_up=0.5, seconds=2, divisor=1)
QUICK = Sizes(rounds=1, warm_up=0.1, seconds=0.5, divisor=200)


@dataclass(frozen=True)
class Rig:
    binaries: Path
    data: Path
    sizes: Sizes
    generator: Generator
    baseline: Path | None = None
    """Another build's binaries."""
    rows: Sequence[str] = ()
    """The names of the rows to measure, in lower case. A text's beginning is enough."""

    def builds(self) -> dict[str, "Rig"]:
        return ({"Baseline": replace(self, binaries=self.baseline)} if self.baseline else {}) | {"Current": self}

    def chosen(self, names: Iterable[Name]) -> list[Name]:
        """Those that `rows` asks for, or all if it asks for none of them."""

        def is_chosen(name: Name) -> bool:
            return name.lower().startswith(tuple(self.rows)) if isinstance(name, str) else str(name) in self.rows

        names = list(names)
        return list(filter(is_chosen, names)) or names

    def scaled(self, count: int) -> int:
        return count // self.sizes.divisor

    def busbar(
        self,
        program: str = "busbar",
        http: bool = False,
        store_url: str | None = None,
        settings: str = "",
        prefix: Sequence[str | Path] = (),
        http_commands: bool = False,
    ) -> AbstractContextManager[Busbar]:
        return systems.busbar(self.binaries / program, self.data, http, store_url, settings, prefix, http_commands)

    def drive(self, system: System, load: Load, periods: int = 1) -> Sample:
        return self.generator.drive(system, load, self.sizes.warm_up, self.sizes.seconds * periods)

    def measure(self, system: System, load: Load, periods: int = 1) -> Sample:
        """Drives a load in which each command is one change, and holds the journal against the replies."""
        before = system.stored()
        sample = self.drive(system, load, periods)
        stored = system.stored() - before
        if not sample.succeeded <= stored <= sample.succeeded + sample.failed:
            raise BenchError(f"{system.name} acknowledged {sample.succeeded:,} commands, but stored {stored:,}.")
        return sample

    def fill(self, system: System, load: Load, changes: int) -> Sample:
        """Makes so many changes, going round the load's keys."""
        sample = self.measure(system, replace(load, count=changes, in_order=True))
        if sample.failed:
            raise BenchError(f"{sample.failed:,} commands failed while a store was being filled.")
        return sample

    def measure_new(self, server: AbstractContextManager[System], load: Load) -> Sample:
        with server as system:
            return self.measure(system, load)

    def interleave(self, trials: Mapping[Name, Callable[[], Found]]) -> dict[Name, list[Found]]:
        """Runs each chosen trial once a round, and starts each round with the next, so that drift favours none."""
        names = self.chosen(trials)
        samples: dict[Name, list[Found]] = {name: [] for name in names}
        for turn in range(self.sizes.rounds):
            start = turn % len(names)
            for name in names[start:] + names[:start]:
                samples[name].append(trials[name]())
        return samples


def first(results: Mapping[Name, Found]) -> Found:
    return next(iter(results.values()))


def median_rate(samples: Sequence[Sample]) -> float:
    return median(sample.rate for sample in samples)


def spread(rates: Sequence[float]) -> Row:
    return {SPREAD: round(100 * (max(rates) - min(rates)) / median(rates)) if len(rates) > 1 else ""}


def health(samples: Sequence[Sample]) -> Row:
    return {PEAK: max(sample.peak_mib for sample in samples), FAILED: sum(sample.failed for sample in samples)}


def summary(samples: Sequence[Sample], rate_heading: str = RATE) -> Row:
    """The columns that most tables share."""
    return {rate_heading: median_rate(samples), **spread([sample.rate for sample in samples]), **health(samples)}


def latency(samples: Sequence[Sample]) -> Row:
    return {"p99, ms": median(sample.p99_ms for sample in samples)}


def share(samples: Sequence[Sample], reference: Sequence[Sample]) -> Row:
    return {SHARE: 100 * median_rate(samples) / median_rate(reference)}


def burdened(row: Row) -> Row:
    """A burden cannot speed commands up, so a share above 100 only says that its cost is lost in the noise."""
    return row | ({SHARE: "≥100"} if round(float(row[SHARE])) > 100 else {})


def table(heading: str, results: Mapping[Name, Sequence[Sample]], rate_heading: str = RATE) -> Iterator[Row]:
    """A row for each trial, with its rate as a share of the first one's if there are several."""
    for name, samples in results.items():
        row: Row = {heading: name, **summary(samples, rate_heading)}
        yield row | (share(samples, first(results)) if len(results) > 1 else {})
