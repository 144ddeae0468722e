"""What every scenario works with: sizes, servers, measuring, and the rows that figures come in."""

from collections.abc import Callable, Mapping, Sequence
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

RATE = "Commands/s"
FAILED = "Failed"
MILLION = 1_000_000


@dataclass(frozen=True)
class Sizes:
    rounds: int
    warm_up: float
    seconds: float
    divisor: int
    """Of every count of commands, entities and timers."""


FULL = Sizes(rounds=5, warm_up=0.5, seconds=2.5, divisor=1)
QUICK = Sizes(rounds=1, warm_up=0.1, seconds=0.5, divisor=200)


@dataclass(frozen=True)
class Rig:
    binaries: Path
    data: Path
    sizes: Sizes
    generator: Generator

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

    def interleave(self, trials: Mapping[str, Callable[[], Found]], repeats: int = 1) -> dict[str, list[Found]]:
        """Runs each trial once a round, and starts each round with the next, so that drift favours none."""
        names = list(trials)
        samples: dict[str, list[Found]] = {name: [] for name in names}
        for turn in range(self.sizes.rounds * repeats):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(trials[name]())
        return samples


def median_rate(samples: Sequence[Sample]) -> float:
    return median(sample.rate for sample in samples)


def summary(samples: Sequence[Sample], rate_heading: str = RATE) -> Row:
    """The columns that most tables share."""
    rates = [sample.rate for sample in samples]
    row: Row = {rate_heading: median(rates)}
    if len(samples) > 1:
        row["Spread, %"] = round(100 * (max(rates) - min(rates)) / median(rates))
    return row | {
        "p50, ms": median(sample.p50_ms for sample in samples),
        "p99, ms": median(sample.p99_ms for sample in samples),
        "Peak MiB": max(sample.peak_mib for sample in samples),
        FAILED: sum(sample.failed for sample in samples),
    }


def cpu_cost(samples: Sequence[Sample]) -> Row:
    return {"CPU, µs each": median(sample.server_cpu_us for sample in samples)}


def share(samples: Sequence[Sample], baseline: Sequence[Sample]) -> Row:
    return {"Share of the first, %": 100 * median_rate(samples) / median_rate(baseline)}
