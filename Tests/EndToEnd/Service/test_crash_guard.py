"""A follow-up that traps takes the daemon down. It must end up parked, and no other with it."""

import pytest
from harness import wait_until


def schedule(connection, name, command, data, after_ms):
    connection.read("schedule", name=name, command=command, key=name, data=data, after_ms=after_ms)


@pytest.mark.parametrize("pause", [0, 30], ids=["at once", "after suspending"])
def test_a_trapping_follow_up_is_parked_after_three_crashes_and_its_neighbours_run(new_bus, pause):
    quiet = {"SWIFT_BACKTRACE": "enable=no"}
    bus = new_bus(program="busbar-testbed").up(quiet)
    connection = bus.connect()
    for neighbour in "abc":
        schedule(connection, neighbour, "hazard.dawdle", {"milliseconds": 1000}, after_ms=100)
    schedule(connection, "culprit", "hazard.trap", {"afterMilliseconds": pause}, after_ms=300)

    for _ in range(3):
        assert bus.process.wait(60) < 0
        bus.spawn(quiet)

    connection = bus.connect()
    (parked,) = wait_until(lambda: connection.read("parked")["parked"])
    assert (parked["command"], parked["key"]) == ("hazard.trap", "culprit")
    assert "crashed 3 times" in parked["error"]["message"]
    wait_until(lambda: connection.read("stats")["timers"] == 0)
    states = {entity["key"]: entity["state"] for entity in connection.read("list", plugin="hazard")["entities"]}
    assert states == {"a": 1, "b": 1, "c": 1}
    assert connection.read("stats")["parked"] == 1
