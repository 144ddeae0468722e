#!/usr/bin/env python3
"""Drives one instrument through its queue. It keeps nothing of its own, so it can be restarted at any time."""

import argparse
import math
import time
from typing import Any

import busbar


def measure(run: str, step: int, seconds: float) -> None:
    """Stands for the instrument. The step that a crash interrupts is done again."""
    time.sleep(seconds)
    print(f"{run} step {step}", flush=True)


def carry_out(bus: busbar.Client, instrument: str, run: dict[str, Any], step_seconds: float) -> None:
    for step in range(run["done"] + 1, run["steps"] + 1):
        measure(run["run"], step, step_seconds)
        try:
            bus.send("lab.progress", instrument, {"job": run["job"], "done": step})
        except busbar.Refused:
            print(f"{run['run']} aborted", flush=True)
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instrument")
    parser.add_argument("--step-seconds", type=float, default=1.0)
    options = parser.parse_args()
    instrument = options.instrument

    # With no time-out, a run pauses for as long as the daemon or lab.py is away.
    with busbar.Client(timeout=math.inf) as bus:
        while True:
            head = bus.call("ping")["head"]
            state = bus.get("lab", instrument).state
            if state and state["current"]:
                carry_out(bus, instrument, state["current"], options.step_seconds)
            else:
                next(bus.follow(f"lab/{instrument}/", after=head, on_gone=print))


if __name__ == "__main__":
    main()
