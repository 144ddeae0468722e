#!/usr/bin/env python3
"""Measures how many commands a second one Python worker commits, with a trivial use case over 1,000 entities.

Starts a daemon in a temporary folder, serves the plugin from this process, and has `busbar bench` send the load.
Prints one line of JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "clients/python/src"))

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


def measure(program: Path, folder: Path, duration: str) -> dict[str, Any]:
    endpoint, config = f"ipc://{folder}/commands", folder / "busbar.toml"
    listen = f'[listen]\ncommands = "{endpoint}"\nchanges = "ipc://{folder}/changes"\n'
    config.write_text(f'data_dir = "data"\n{listen}[log]\nlevel = "warning"\n[workers.tally]\n')
    with subprocess.Popen([program, "serve", "--config", config]) as daemon:
        try:
            with busbar.Client(endpoint, timeout=10) as bus, ThreadPoolExecutor(1) as background:
                bus.call("ping")
                load = background.submit(send_load, program, endpoint, duration)
                tally.run(bus)
                figures = {name: load.result()[name] for name in ("rate", "p99_ms", "failed")}
                totals = [entity.state["value"] for entity in bus.entities("tally")]
                return {**figures, "committed": sum(totals), "entities": len(totals)}
        finally:
            daemon.terminate()


def main() -> None:
    binaries = Path(os.environ.get("BUSBAR_BINARIES", ROOT / ".build/release"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busbar", type=Path, default=binaries / "busbar", help="the executable")
    parser.add_argument("--duration", default="3s")
    parser.add_argument("--folder", help="where the temporary store goes; it should be on a real disk")
    parser.add_argument("--at-least", type=float, default=0, metavar="RATE", help="exit with 1 below this rate")
    options = parser.parse_args()
    if not options.busbar.is_file():
        parser.error(f"{options.busbar} does not exist. Build it, or name another with --busbar.")

    with tempfile.TemporaryDirectory(prefix="busbar-", dir=options.folder) as folder:
        figures = measure(options.busbar, Path(folder).resolve(), options.duration)
    print(json.dumps(figures))
    sys.exit(1 if figures["failed"] or figures["rate"] < options.at_least else 0)


if __name__ == "__main__":
    main()
