#!/usr/bin/env python3
"""Keeps each probe's latest reading, and asks for water when its soil turns dry."""

from typing import Annotated

from busbar import Range, Task, Worker

DRY_BELOW = 30

sensor = Worker("sensor")


@sensor.command
def record(task: Task, moisture: Annotated[float, Range(0, 100)], celsius: float) -> None:
    """Takes a reading from the feed."""
    was_dry = task.state is not None and task.state["moisture"] < DRY_BELOW
    task.state = {"moisture": moisture, "celsius": celsius}
    if moisture < DRY_BELOW and not was_dry:
        task.announce("dry")
        task.send("zone.water", task.key)


if __name__ == "__main__":
    sensor.main()
