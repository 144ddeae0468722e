#!/usr/bin/env python3
"""Measures how many commands a second one Python worker commits, with a trivial use case over 1,000 entities.

Starts a daemon in a temporary folder, serves the plugin from this process, and has `busbar bench` send the load.
Prints one line of JSON. With --rehearsal it records so many changes instead, and measures a rehearsal of them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, os.environ.get("BUSBAR_PYTHON", str(ROOT / "clients/python/src")))

import busbar  # noqa: E402

ENTITIES = 1000

tally = busbar.Worker("tally")


@tally.command
def add(task: busbar.Task, amount: int) -> None:
    task.state = {"value": (task.state["value"] if task.state else 0) + amount}


def send_load(program: Path, endpoint: str, duration: str) -> Any:
    load = ["--command", "tally.add", "--data", '{"amount": 1}', "--keys", str(ENTITIES), "--window", "1000"]
    command = [str(program), "bench", "--connect", endpoint, *load, "--duration", duration, "--json"]
    try:
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    finally:
        tally.stop()


@contextmanager
def daemon_in(folder: Path, program: Path) -> Iterator[str]:
    """Runs a daemon, and gives its endpoint."""
    endpoint, config = f"ipc://{folder}/commands", folder / "busbar.toml"
    listen = f'[listen]\ncommands = "{endpoint}"\nchanges = "ipc://{folder}/changes"\n'
    config.write_text(f'data_dir = "data"\n{listen}[log]\nlevel = "warning"\n[workers.tally]\n')
    with subprocess.Popen([program, "serve", "--config", config]) as daemon:
        try:
            yield endpoint
        finally:
            daemon.terminate()


def measure(program: Path, endpoint: str, duration: str) -> dict[str, Any]:
    with busbar.Client(endpoint, timeout=10) as bus, ThreadPoolExecutor(1) as background:
        bus.call("ping")
        load = background.submit(send_load, program, endpoint, duration)
        began = time.process_time()
        tally.run(bus)
        spent = time.process_time() - began
        figures = {name: load.result()[name] for name in ("rate", "p99_ms", "failed")}
        totals = [entity.state["value"] for entity in bus.entities("tally")]
        return {
            **figures,
            "cpu_us": round(spent / sum(totals) * 1e6, 1),
            "committed": sum(totals),
            "entities": len(totals),
        }


def as_worker(endpoint: str, *options: str) -> list[str]:
    source = "import python_worker; python_worker.tally.main()"
    return [sys.executable, "-B", "-c", source, "--connect", endpoint, *options]


def record(endpoint: str, changes: int, entities: int) -> None:
    """Has a worker make the changes. They go round the entities, so each earlier state is as far back as it can be."""
    worker = subprocess.Popen(as_worker(endpoint), cwd=Path(__file__).parent, stderr=subprocess.DEVNULL)
    with worker, busbar.Client(endpoint) as bus:
        try:
            for start in range(0, changes, 5000):
                numbers = range(start, min(start + 5000, changes))
                bus.send_many(busbar.Command("tally.add", f"k{n % entities}", {"amount": 1}) for n in numbers)
        finally:
            worker.terminate()


def measure_rehearsal(endpoint: str, changes: int, entities: int) -> dict[str, Any]:
    record(endpoint, changes, entities)
    began = time.monotonic()
    with subprocess.Popen(
        as_worker(endpoint, "--rehearse"), cwd=Path(__file__).parent, stdout=subprocess.PIPE
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        peak_kib = os.wait4(child.pid, 0)[2].ru_maxrss
    seconds = time.monotonic() - began
    same = json.loads(output.splitlines()[-1])["same"]
    figures = {"rate": round(changes / seconds), "seconds": round(seconds, 1), "peak_mib": round(peak_kib / 1024)}
    return {**figures, "failed": changes - same, "changes": changes, "entities": min(entities, changes)}


def main() -> None:
    binaries = Path(os.environ.get("BUSBAR_BINARIES", ROOT / ".build/release"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busbar", type=Path, default=binaries / "busbar", help="the executable")
    parser.add_argument("--load", type=Path, help="another executable to send the load, for comparing two builds")
    parser.add_argument("--duration", default="3s")
    parser.add_argument("--rehearsal", type=int, metavar="CHANGES", help="measure a rehearsal of so many changes")
    parser.add_argument("--entities", type=int, default=ENTITIES, help="how many entities those changes are of")
    parser.add_argument("--folder", help="where the temporary store goes; it should be on a real disk")
    parser.add_argument("--at-least", type=float, default=0, metavar="RATE", help="exit with 1 below this rate")
    options = parser.parse_args()
    if not options.busbar.is_file():
        parser.error(f"{options.busbar} does not exist. Build it, or name another with --busbar.")

    with (
        tempfile.TemporaryDirectory(prefix="busbar-", dir=options.folder) as folder,
        daemon_in(Path(folder).resolve(), options.busbar) as endpoint,
    ):
        if options.rehearsal:
            figures = measure_rehearsal(endpoint, options.rehearsal, options.entities)
        else:
            figures = measure(options.load or options.busbar, endpoint, options.duration)
    print(json.dumps(figures))
    sys.exit(1 if figures["failed"] or figures["rate"] < options.at_least else 0)


if __name__ == "__main__":
    main()
