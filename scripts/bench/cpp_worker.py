#!/usr/bin/env python3
"""Measures how many commands a second one C++ worker commits, beside the Python worker of python_worker.py.

Builds the library and clients/cpp/tests/tally.cpp. The two workers then take turns, each round on a new daemon and
under the same load. Prints one line of JSON with each one's medians, the ratio of their rates and the load average.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import python_worker
from python_worker import ROOT

# python_worker has put the package on the path.
import busbar  # isort: skip


def build(folder: Path) -> Path:
    source, prefix = ROOT / "clients/cpp", folder / "prefix"
    release = "-DCMAKE_BUILD_TYPE=Release"
    steps: list[list[str | Path]] = [
        ["-S", source, "-B", folder / "library", release, f"-DCMAKE_INSTALL_PREFIX={prefix}"],
        ["--build", folder / "library", "--target", "install"],
        ["-S", source / "tests", "-B", folder / "programs", release, f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", folder / "programs", "--target", "tally"],
    ]
    for step in steps:
        subprocess.run(["cmake", *step], stdout=subprocess.DEVNULL, check=True)
    return folder / "programs/tally"


def measure(worker: list[str], program: Path, endpoint: str, duration: str) -> dict[str, Any]:
    environment = os.environ | {"BUSBAR_CONNECT": endpoint}
    with (
        busbar.Client(endpoint, timeout=10) as bus,
        subprocess.Popen(worker, cwd=Path(__file__).parent, env=environment, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            # Once this has committed, the worker has started.
            bus.send("tally.add", "first", {"amount": 0})
            figures = python_worker.send_load(program, endpoint, duration)
        finally:
            process.terminate()
        usage = os.wait4(process.pid, 0)[2]
        committed = sum(entity.state["value"] for entity in bus.entities("tally"))
    return {
        "rate": figures["rate"],
        "p99_ms": figures["p99_ms"],
        "cpu_us": round((usage.ru_utime + usage.ru_stime) / committed * 1e6, 1),
        "failed": figures["failed"] + max(figures["commands"] - figures["failed"] - committed, 0),
    }


def summary(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    medians = {name: statistics.median(each[name] for each in rounds) for name in ("rate", "p99_ms", "cpu_us")}
    return {**medians, "rates": [each["rate"] for each in rounds], "failed": sum(each["failed"] for each in rounds)}


def main() -> None:
    binaries = Path(os.environ.get("BUSBAR_BINARIES", ROOT / ".build/release"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busbar", type=Path, default=binaries / "busbar", help="the executable")
    parser.add_argument("--build", type=Path, default=ROOT / ".build/cpp-bench", help="where to build the worker")
    parser.add_argument("--duration", default="3s")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where the temporary stores go; it should be on a real disk")
    parser.add_argument("--at-least", type=float, default=0, metavar="RATIO", help="exit with 1 below this ratio")
    options = parser.parse_args()
    if not options.busbar.is_file():
        parser.error(f"{options.busbar} does not exist. Build it, or name another with --busbar.")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")

    tally = build(options.build.resolve())
    rounds: dict[str, list[dict[str, Any]]] = {"cpp": [], "python": []}
    for _ in range(options.rounds):
        for language, results in rounds.items():
            with (
                tempfile.TemporaryDirectory(prefix="busbar-", dir=options.folder) as folder,
                python_worker.daemon_in(Path(folder).resolve(), options.busbar) as endpoint,
            ):
                worker = [str(tally)] if language == "cpp" else python_worker.as_worker(endpoint)
                results.append(measure(worker, options.busbar, endpoint, options.duration))
    cpp, python = summary(rounds["cpp"]), summary(rounds["python"])
    ratio = cpp["rate"] / python["rate"]
    load = round(os.getloadavg()[0], 1)
    print(json.dumps({"cpp": cpp, "python": python, "ratio": round(ratio, 2), "load_average": load}))
    sys.exit(1 if cpp["failed"] or python["failed"] or ratio < options.at_least else 0)


if __name__ == "__main__":
    main()
