"""A link under CURVE between two network namespaces, over a line with a round trip of 100 ms that gets cut."""

import time

import pytest
from harness import ONE, code, wait_until
from line import Line
from link_kit import assert_copied, link, status, wait_for_link
from listed_clients import Site

pytestmark = pytest.mark.skipif(not Line.is_possible(), reason="only root can make network namespaces")

DELAY = 0.1


@pytest.fixture
def line():
    with Line(DELAY) as joined:
        yield joined


@pytest.fixture
def ends(new_bus, line, tmp_path):
    """Connections to the centre and to the home. They are files, so they work whatever the line does."""
    endpoint = f"tcp://{line.far.address}:7450"
    home = Site(new_bus(commands=endpoint), centre='send = "counter.*"\nread = "counter/"')
    settings = home.bus.config.read_text().replace(f'"{endpoint}"', f'["{endpoint}", "ipc://{tmp_path}/home"]')
    home.bus.config.write_text(settings.replace("[clients.operator]", '[clients.operator]\nuser = "root"'))
    home.bus.commands = f"ipc://{tmp_path}/home"
    there = home.bus.spawn(prefix=line.far.prefix).connect_once_leading()
    keys = {"server_key": home.public("server"), "secret_key_file": str(home.bus.folder / "centre.key")}
    centre = new_bus(link(endpoint, **keys), commands=f"ipc://{tmp_path}/centre")
    here = centre.spawn(prefix=line.near.prefix).connect_once_leading()
    wait_for_link(here)
    return here, there


def test_commands_are_pipelined_over_a_slow_line_and_nothing_crosses_in_the_clear(line, ends):
    here, there = ends
    started = time.monotonic()
    here.must("gate.add", "north/marigold", ONE)
    assert time.monotonic() - started >= DELAY
    # One at a time these would take 100 s, and expire.
    for n in range(1000):
        here.post("gate.add", f"north/{n}", ONE, expires_ms=20_000)
    assert {code(here.reply()) for _ in range(1000)} == {"ok"}
    there.pour([("counter.add", "direct", ONE)] * 5000)
    assert_copied(here, there)
    assert b"CURVE" in line.carried and b"marigold" not in line.carried


def test_a_partition_loses_and_doubles_nothing(line, ends):
    here, there = ends
    line.far.is_cut = True
    here.post("gate.add", "north/crossed", ONE, id="crossed")
    wait_until(lambda: there.total("crossed"))
    line.near.is_cut = True
    here.post("gate.add", "north/doubtful", ONE, id="doubtful")
    there.pour([("counter.add", "meanwhile", ONE)] * 1000)
    assert [code(here.reply()) for _ in range(2)] == ["unknown_outcome"] * 2
    wait_until(lambda: not status(here)["connected"])
    assert not here.read("get", plugin="gate", key="north/meanwhile")["link"]["connected"]
    here.read("schedule", name="waits", command="gate.add", key="north/timer", data=ONE, after_ms=0)
    assert code(here.ask("gate.add", "north/never", ONE)) == "unavailable"

    line.near.is_cut = line.far.is_cut = False
    for name in ("crossed", "doubtful"):
        assert here.insist("gate.add", f"north/{name}", ONE, id=name)["state"] == {"value": 1}
    wait_until(lambda: here.read("stats")["timers"] == 0)
    assert [there.total(key) for key in ("crossed", "doubtful", "timer", "never")] == [1, 1, 1, 0]
    assert_copied(here, there)
    assert status(here)["snapshots"] == 1
