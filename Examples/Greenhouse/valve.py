#!/usr/bin/env python3
"""Drives the valves. A task can run twice, which is safe here: opening an open valve does nothing."""

import hardware
from busbar import Refused, Task, Worker

valve = Worker("valve", concurrency=8)


@valve.command(name="open", private=True)
def open_(task: Task) -> None:
    if not task.rehearsal:
        try:
            hardware.open_valve(task.key)
        except hardware.Jammed as error:
            # Trying again will not help, so this is a refusal. Any other exception is retried.
            raise Refused("jammed", str(error)) from error
    task.state = {**(task.state or {}), "open": True}


@valve.command
def close(task: Task) -> None:
    """Closes the valve."""
    if not task.rehearsal:
        hardware.close_valve(task.key)
    task.state = {**(task.state or {}), "open": False}


@valve.command
def pair(task: Task, code: str) -> None:
    """Pairs with the valve's controller. busbar.toml lists this as secret, so the code is never stored."""
    if not hardware.accepts(code):
        raise Refused("wrong_code", "The controller did not take the code.")
    task.state = {"open": False, **(task.state or {}), "paired": True}


if __name__ == "__main__":
    valve.main()
