"""The Python worker that the benchmark measures. clients/cpp/tests/tally.cpp is the same in C++."""

import busbar

tally = busbar.Worker("tally")


@tally.command
def add(task: busbar.Task, amount: int) -> None:
    task.state = {"value": (task.state["value"] if task.state else 0) + amount}


if __name__ == "__main__":
    tally.main()
