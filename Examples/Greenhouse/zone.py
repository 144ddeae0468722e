#!/usr/bin/env python3
"""The watering flow: draw from the tank, open the valve, and close it again. A step that fails is compensated."""

import math
from typing import Annotated

from busbar import BusError, GaveUp, Range, Refused, Reply, Task, Worker

TANK = "main"
LITRES_A_SECOND = 2
SECONDS_TO_OPEN = 120
SECONDS_TO_NEXT_TRY = 300

zone = Worker("zone")


@zone.command
def water(task: Task, seconds: Annotated[float, Range(0.01, 3600)] = 5) -> None:
    """Waters the zone for so long."""
    state = task.state or {"status": "idle", "waterings": 0}
    if state["status"] != "idle":
        raise Refused("busy", f"The zone is {state['status']} already.")
    litres = math.ceil(seconds * LITRES_A_SECOND)
    task.state = {"status": "drawing", "waterings": state["waterings"], "seconds": seconds, "litres": litres}
    task.cancel("again")
    task.send("tank.draw", TANK, {"litres": litres}, then="drawn")


@zone.command
def drawn(task: Task, reply: Reply) -> None:
    if reply.error:
        try_later(task, reply.error)
        return
    task.state["status"] = "opening"
    # A valve that opens hours late does harm, so this step gives up.
    task.send("valve.open", task.key, then="opened", attempts=3, expires=SECONDS_TO_OPEN)


@zone.command
def opened(task: Task, reply: Reply) -> None:
    if reply.error:
        task.send("tank.fill", TANK, {"litres": task.state["litres"]})
        if isinstance(reply.error, GaveUp):
            # An attempt that failed may still have reached the valve.
            task.send("valve.close", task.key)
        try_later(task, reply.error)
        return
    task.state["status"] = "watering"
    # This step must not give up. If it keeps failing, it is parked for an operator.
    task.send("valve.close", task.key, after=task.state["seconds"], name="close", then="closed")


@zone.command
def closed(task: Task, reply: Reply) -> None:
    if reply.error:
        problem = f"The valve may still be open. {reply.error.message}"
        task.announce("failed", {"why": problem})
        task.state = {"status": "idle", "waterings": task.state["waterings"], "problem": problem}
        return
    task.announce("watered", {"litres": task.state["litres"]})
    task.state = {"status": "idle", "waterings": task.state["waterings"] + 1}


def try_later(task: Task, error: BusError) -> None:
    task.announce("failed", {"why": error.message})
    task.send("water", task.key, {"seconds": task.state["seconds"]}, after=SECONDS_TO_NEXT_TRY, name="again")
    task.state = {"status": "idle", "waterings": task.state["waterings"], "problem": error.message}


if __name__ == "__main__":
    zone.main()
