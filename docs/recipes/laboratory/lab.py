#!/usr/bin/env python3
"""The queue of each instrument. Every use case is instant: the long work happens in runner.py."""

from typing import Annotated, Any

from busbar import Range, Refused, Task, Worker

QUEUE_LIMIT = 100
STALLED_AFTER = 120

lab = Worker("lab")


@lab.command
def submit(task: Task, run: str, steps: Annotated[int, Range(1, 100_000)] = 1200) -> None:
    """Puts a run at the end of the instrument's queue."""
    task.state = task.state or {"current": None, "queue": []}
    if any(other and other["run"] == run for other in [task.state["current"], *task.state["queue"]]):
        raise Refused("already_queued", f"The run {run} has not ended yet.")
    if len(task.state["queue"]) >= QUEUE_LIMIT:
        raise Refused("queue_full", f"{QUEUE_LIMIT} runs are waiting.")
    # A run's name may be used again. Its job, the id of this command, is what the runner reports on.
    task.state["queue"].append({"run": run, "job": task.id, "steps": steps, "done": 0})
    if task.state["current"] is None:
        start_next(task)


@lab.command
def progress(task: Task, job: str, done: Annotated[int, Range(1)]) -> None:
    """Records how many steps of the current run are done. A refusal tells the runner to stop."""
    current = task.state and task.state["current"]
    if not current or current["job"] != job:
        raise Refused("not_running", "This is no longer the current run.")
    current["done"] = max(current["done"], min(done, current["steps"]))
    if current["done"] == current["steps"]:
        end(task, current, "finished")
    else:
        expect_progress(task)


@lab.command
def abort(task: Task, run: str) -> None:
    """Stops a run, or takes it out of the queue."""
    for each in [task.state["current"], *task.state["queue"]] if task.state else []:
        if each and each["run"] == run:
            return end(task, each, "aborted")
    raise Refused("no_such_run", f"The run {run} is neither running nor queued.")


@lab.command(private=True)
def stall(task: Task) -> None:
    task.announce("stalled", {"run": task.state["current"]["run"]})


def end(task: Task, run: dict[str, Any], how: str) -> None:
    task.announce(how, {"run": run["run"], "done": run["done"]})
    if run is task.state["current"]:
        start_next(task)
    else:
        task.state["queue"].remove(run)


def start_next(task: Task) -> None:
    queue = task.state["queue"]
    task.state["current"] = queue.pop(0) if queue else None
    if task.state["current"]:
        task.announce("started", {"run": task.state["current"]["run"]})
        expect_progress(task)
    else:
        task.cancel("stall")


def expect_progress(task: Task) -> None:
    task.send("stall", task.key, after=STALLED_AFTER, name="stall")


if __name__ == "__main__":
    lab.main()
