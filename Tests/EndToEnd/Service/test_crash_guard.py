"""A command that traps takes the daemon down. It must end up parked or refused, and no other with it."""

import pytest
from harness import code, wait_until

QUIET = {"SWIFT_BACKTRACE": "enable=no"}


def schedule(connection, name, command, data, after_ms):
    connection.read("schedule", name=name, command=command, key=name, data=data, after_ms=after_ms)


@pytest.mark.parametrize("pause", [0, 30], ids=["at once", "after suspending"])
def test_a_trapping_follow_up_is_parked_after_three_crashes_and_its_neighbours_run(new_bus, pause):
    bus = new_bus(program="busbar-testbed").up(QUIET)
    connection = bus.connect()
    for neighbour in "abc":
        schedule(connection, neighbour, "hazard.dawdle", {"milliseconds": 1000}, after_ms=100)
    schedule(connection, "culprit", "hazard.trap", {"afterMilliseconds": pause}, after_ms=300)

    for _ in range(3):
        assert bus.process.wait(60) < 0
        bus.spawn(QUIET)

    connection = bus.connect()
    (parked,) = wait_until(lambda: connection.read("parked")["parked"])
    assert (parked["command"], parked["key"]) == ("hazard.trap", "culprit")
    assert "crashed 3 times" in parked["error"]["message"]
    wait_until(lambda: connection.read("stats")["timers"] == 0)
    states = {entity["key"]: entity["state"] for entity in connection.read("list", plugin="hazard")["entities"]}
    assert states == {"a": 1, "b": 1, "c": 1}
    assert connection.read("stats")["parked"] == 1


@pytest.mark.parametrize("pause", [0, 30], ids=["at once", "after suspending"])
def test_a_clients_trapping_command_is_refused_after_three_crashes_until_a_reload(new_bus, pause):
    bus = new_bus(program="busbar-testbed")

    def crash_it(attempt):
        client = bus.connect(reconnect_ivl=-1)
        client.post("hazard.trap", "culprit", {"afterMilliseconds": pause}, id=f"attempt-{attempt}")
        assert bus.process.wait(60) < 0

    for attempt in range(3):
        bus.up(QUIET)
        crash_it(attempt)
    for stop in (bus.down, None):
        client = bus.up(QUIET).connect()
        assert code(client.ask("hazard.trap", "culprit", {"afterMilliseconds": pause})) == "internal"
        client.must("hazard.dawdle", "culprit", {"milliseconds": 0})
        if stop:
            assert stop() == 0
    client.read("reload")
    crash_it("last")


def test_a_slow_command_is_not_blamed_for_kills_that_it_merely_met(new_bus):
    bus, slow = new_bus(program="busbar-testbed"), ("hazard.dawdle", "k", {"milliseconds": 300})
    for _ in range(3):
        bus.up().connect(reconnect_ivl=-1).submit(*slow)
        bus.crash()
        bus.up().connect().must(*slow)
        bus.down()
    assert bus.up().connect().must(*slow)["state"] >= 4
