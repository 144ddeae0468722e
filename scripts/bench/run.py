#!/usr/bin/env python3
"""Measures Busbar's speed and memory, beside other systems. docs/performance.md has the method."""

import argparse
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import bystander
import chart
import compare
import feeds
import groups
import links
import machine
import queries
import report
import scale
import speed
import threads
import web
import workers
from generator import Generator
from processes import BenchError
from rig import FAILED, FULL, QUICK, Rig, Row

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / ".build"
PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/performance.svg"

SCENARIOS: dict[str, Callable[[Rig], Iterator[Row]]] = {
    "disk": machine.disk,
    "compare": compare.compare,
    "threads": threads.threads,
    "growth": scale.growth,
    "readers": speed.readers,
    "large": speed.large,
    "flow": speed.flow,
    "timers": scale.timers,
    "idle": scale.idle,
    "postgres": speed.postgres,
    "crowd": scale.crowd,
    "bystander": bystander.bystander,
    "feeds": feeds.feeds,
    "inspect": scale.inspect,
    "find": queries.find,
    "index": queries.index,
    "chores": queries.chores,
    "groups": groups.drain,
    "parked": groups.parked,
    "batches": speed.batches,
    "http": web.commands,
    "streams": web.streams,
    "workers": workers.speed,
    "rehearsal": workers.rehearsal,
    "links": links.speed,
    "centre": links.capacity,
}


def scenario_names(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in SCENARIOS:
            raise argparse.ArgumentTypeError(f"there is no scenario {name!r}; choose from {', '.join(SCENARIOS)}")
    return names


def seconds(text: str) -> float:
    if not 0.1 <= float(text) <= 600:
        raise argparse.ArgumentTypeError("a round takes from 0.1 to 600 seconds")
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Scenarios: {', '.join(SCENARIOS)}.")
    add = parser.add_argument
    add("--binaries", type=Path, default=BUILD / "release", metavar="DIR", help="where busbar and busbar-testbed are")
    add("--baseline", type=Path, metavar="DIR", help="where another build's are, for flow, large and timers")
    add("--data", type=Path, default=Path("/var/tmp"), metavar="DIR", help="a folder on the disk to measure")
    add("--only", type=scenario_names, default=list(SCENARIOS), metavar="NAME,...", help="the scenarios to run")
    add("--row", type=str.lower, action="append", default=[], metavar="NAME", help="only rows so named; repeatable")
    add("--seconds", type=seconds, metavar="S", help=f"of each round, instead of {FULL.seconds}")
    add("--rounds", type=int, choices=range(1, 100), metavar="N", help=f"instead of {FULL.rounds}")
    add("--quick", action="store_true", help="use tiny sizes, to see that everything runs")
    add("--write", action="store_true", help="then put those scenarios' figures into docs/performance.md and its chart")
    add("--write-only", action="store_true", help="do that without measuring")
    options = parser.parse_args()
    if (options.quick or options.row) and (options.write or options.write_only):
        parser.error("--quick and --row give no whole tables at full size, so their figures cannot be written")
    if options.baseline and not (options.baseline / "busbar").is_file():
        parser.error(f"{options.baseline} has no busbar")
    if not (options.write_only or (options.binaries / "busbar").is_file()):
        parser.error(f"{options.binaries} has no busbar; build it, or name its folder with --binaries")
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    if machine.file_system(options.data) in ("tmpfs", "ramfs"):
        parser.error(f"{options.data} is in memory, where a sync costs nothing; name a folder on a disk with --data")
    return options


def measure(rig: Rig, names: list[str], file: Path) -> list[str]:
    """Saves each scenario's figures as it ends, unless it broke off or a command failed. Returns those that did."""
    results, setup, faulty = report.load(file), machine.describe(rig), []
    for name in names:
        print(f"{name}:", flush=True)
        start = time.monotonic()
        rows = []
        try:
            for row in SCENARIOS[name](rig):
                print(f"  {report.row_text(row)}", flush=True)
                rows.append(row)
        except (BenchError, OSError) as error:
            print(f"  {name} broke off: {error}", file=sys.stderr)
            faulty.append(name)
            continue
        if any(row.get(FAILED) for row in rows):
            faulty.append(name)
        else:
            results[name] = {"setup": setup, "rows": rows}
            report.save(file, results)
        took, load = time.monotonic() - start, os.getloadavg()[0]
        print(f"    {name} took {took:.0f} s, and the load average is {load:.1f}", file=sys.stderr)
    return faulty


def write(file: Path, names: list[str]) -> None:
    results = {name: result for name, result in report.load(file).items() if name in names}
    if not results:
        raise BenchError(f"{file} has no figures to write. Measure first.")
    report.write_page(PAGE, results)
    if "compare" in results:
        CHART.parent.mkdir(exist_ok=True)
        CHART.write_text(chart.draw(results["compare"]["rows"]))
    print(f"Wrote {', '.join(results)} to {PAGE}")


def main() -> None:
    options = parse_options()
    file = BUILD / ("bench-partial.json" if options.quick or options.row else "bench.json")
    faulty: list[str] = []
    if not options.write_only:
        BUILD.mkdir(exist_ok=True)
        _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
        sizes = QUICK if options.quick else FULL
        sizes = replace(sizes, rounds=options.rounds or sizes.rounds, seconds=options.seconds or sizes.seconds)
        baseline = options.baseline.resolve() if options.baseline else None
        rig = Rig(options.binaries.resolve(), options.data.resolve(), sizes, Generator(BUILD), baseline, options.row)
        faulty = measure(rig, options.only, file)
        print(f"The figures are in {file}")
    if (options.write or options.write_only) and (sound := [name for name in options.only if name not in faulty]):
        write(file, sound)
    if faulty:
        raise BenchError(f"These scenarios had failures, and their tables are unchanged: {','.join(faulty)}")


if __name__ == "__main__":
    # Unwinding stops the servers and deletes their folders.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except BenchError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
