"""The scenario that gives Busbar and three other systems the same loads."""

from collections.abc import Iterator

import systems
from generator import Load, Sample
from rig import FAILED, MILLION, RATE, Rig, Row, first, latency, median_rate, spread, summary
from systems import Busbar, JetStream, Redis, Tarantool

LOADS = {
    "default": Load(),
    "window-64": Load(window=64),
    "window-1": Load(window=1),
    "one-key": Load(keys=1),
    "million-keys": Load(keys=MILLION),
}
OVER = "÷ "


def compare(rig: Rig) -> Iterator[Row]:
    """A table of ratios under each load, and then each system's own figures under the first."""
    by_load = {}
    for name in rig.chosen(LOADS):
        by_load[name] = _measure(rig, LOADS[name])
        yield _ratios(LOADS[name], by_load[name])
    for system, samples in first(by_load).items():
        yield {"System": system, **summary(samples), **latency(samples)}


def rates_in(row: Row) -> dict[str, float]:
    """Each system's rate, from a row of ratios."""
    ours = float(row[RATE])
    ratios = {heading.removeprefix(OVER): float(cell) for heading, cell in row.items() if heading.startswith(OVER)}
    return {Busbar.name: ours} | {system: ours / ratio for system, ratio in ratios.items()}


def _measure(rig: Rig, load: Load) -> dict[str, list[Sample]]:
    return rig.interleave(
        {
            Busbar.name: lambda: rig.measure_new(rig.busbar(), load),
            Redis.name: lambda: rig.measure_new(systems.redis(rig.data), load),
            Tarantool.name: lambda: rig.measure_new(systems.tarantool(rig.data), load),
            JetStream.name: lambda: rig.measure_new(systems.jetstream(rig.data), load),
        }
    )


def _ratios(load: Load, results: dict[str, list[Sample]]) -> Row:
    (_, ours), *others = results.items()
    return {
        "In flight": load.window,
        "Keys": load.keys,
        RATE: median_rate(ours),
        **spread([sample.rate for sample in ours]),
        **{OVER + system: median_rate(ours) / median_rate(samples) for system, samples in others},
        FAILED: sum(sample.failed for samples in results.values() for sample in samples),
    }
