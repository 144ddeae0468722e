"""The scenario that shows each thread's CPU time, and estimates from it what more cores would allow."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from generator import Load
from rig import FAILED, Rig, Row, median_rate

CORES = 4
GENERATOR = "Load generator"
# Threads that take less of the whole than this are counted, but not listed.
LEAST_SHARE = 0.01


def threads(rig: Rig) -> Iterator[Row]:
    costs_us: dict[str, list[float]] = defaultdict(list)
    samples = []
    for _ in range(rig.sizes.rounds):
        with rig.busbar() as daemon:
            before = daemon.process.thread_seconds()
            samples.append(sample := rig.measure(daemon, Load()))
            # Threads of one name count as one, which can only lower the estimate.
            seconds: dict[str, float] = defaultdict(float)
            for (thread, name), total in daemon.process.thread_seconds().items():
                seconds["libzmq" if "ZMQ" in name else name] += total - before.get((thread, name), 0)
        seconds[GENERATOR] = sample.cpu * (rig.sizes.warm_up + rig.sizes.seconds)
        for name, spent in seconds.items():
            costs_us[name].append(1e6 * spent / sample.succeeded)

    typical_us = {name: median(costs) for name, costs in costs_us.items()}
    total_us = sum(typical_us.values())
    for name, cost_us in typical_us.items():
        if cost_us >= LEAST_SHARE * total_us:
            yield {"Thread": name, "CPU µs a command": cost_us}
    yield {
        "Measured/s": median_rate(samples),
        f"Estimate for {CORES} cores": 1e6 / max(*typical_us.values(), total_us / CORES),
        FAILED: sum(sample.failed for sample in samples),
    }
