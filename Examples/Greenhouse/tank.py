#!/usr/bin/env python3
"""Keeps account of the water."""

from typing import Annotated

from busbar import Range, Refused, Task, Worker

Litres = Annotated[int, Range(minimum=1)]

tank = Worker("tank")


@tank.command
def fill(task: Task, litres: Litres) -> None:
    """Adds water."""
    task.state = {"litres": level(task) + litres}


@tank.command(private=True)
def draw(task: Task, litres: Litres) -> None:
    if litres > level(task):
        raise Refused("low", f"The tank has {level(task)} litres, and {litres} are needed.")
    task.state = {"litres": level(task) - litres}


def level(task: Task) -> int:
    return int(task.state["litres"]) if task.state else 0


if __name__ == "__main__":
    tank.main()
