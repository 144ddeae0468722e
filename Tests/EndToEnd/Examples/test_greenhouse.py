"""Examples/Greenhouse: that it waters and reports, and that an operator finds each fault that its README lists.

A cause must be at most two clicks from the dashboard's first page, and one command away on a terminal.
"""

import json
import re
import subprocess
import sys
from contextlib import closing

import pytest
import zmq
from command_line import screen
from dashboard_kit import MARKUP, Page
from harness import ROOT, Bus, assert_succeeded, unused_endpoint, unused_port, wait_until
from python_kit import environment_for

EXAMPLE = ROOT / "Examples/Greenhouse"
CODE = "open-sesame"


class Greenhouse:
    """The example's daemon and programs, on free ports. The tests share one, and each has zones of its own."""

    def __init__(self, folder):
        self.folder, self.port, self.feed = folder, unused_port(), unused_endpoint()
        settings = (EXAMPLE / "busbar.toml").read_text().partition("[listen]")[2]
        settings = settings.replace("127.0.0.1:7452", f"127.0.0.1:{self.port}")
        settings = settings.replace("tcp://127.0.0.1:5560", self.feed).replace('"200ms"', '"10ms"')
        self.bus = Bus(folder, settings)
        self.programs = {}
        (folder / "hardware").mkdir()
        # The probes' own zone stays wet, so that only the tests draw from the tank.
        (folder / "hardware/bed.open").touch()

    def open(self):
        self.client = self.bus.up().connect()
        for name in "sensor", "zone", "tank", "valve":
            self.start(name)
        self.start("probes", "--bind", self.feed, "bed")
        self.client.must("tank.fill", "main", {"litres": 1000})

    def close(self):
        for name in list(self.programs):
            self.programs[name].kill()
            self.programs.pop(name).wait()
        self.bus.dispose()

    def start(self, name, *arguments):
        command = [sys.executable, EXAMPLE / f"{name}.py", *arguments]
        with (self.folder / "programs.log").open("a") as log:
            self.programs[name] = subprocess.Popen(command, cwd=self.folder, env=environment_for(self.bus), stderr=log)

    def stop(self, name):
        self.programs[name].terminate()
        self.programs.pop(name).wait(20)

    def summary(self):
        command = [sys.executable, EXAMPLE / "summary.py"]
        env = environment_for(self.bus)
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=60)
        assert_succeeded(done)
        return {row.pop("zone"): row for row in map(json.loads, done.stdout.splitlines())}

    def set_fault(self, zone, fault):
        (self.folder / f"hardware/{zone}.fault").write_text(fault)

    def is_open(self, zone):
        return (self.folder / f"hardware/{zone}.open").exists()

    def water(self, zone, **more):
        self.client.must("zone.water", zone, {"seconds": 0.05}, **more)

    def once_idle(self, zone):
        return wait_until(lambda: (state := self.client.state("zone", zone))["status"] == "idle" and state)

    def litres(self):
        return self.client.state("tank", "main")["litres"]

    def says(self, *command):
        done = self.bus.run(*command)
        assert_succeeded(done)
        return done.stdout

    def shows(self, *command):
        """What the command shows on a terminal."""
        return screen(self.bus, *command)


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    with closing(Greenhouse(tmp_path_factory.mktemp("greenhouse"))) as greenhouse:
        greenhouse.open()
        yield greenhouse


@pytest.fixture
def page(browser, house):
    page = Page(browser, house.port)
    yield page
    page.leave()


def follow_concern(page, kind):
    """The first click."""
    page.open()
    page.click(f'.concern[data-key="{kind}"] a')


def test_dry_soil_is_watered_once_and_reported(house):
    before = house.litres()
    for moisture in 31, 29, 28:
        house.client.must("sensor.record", "dry", {"moisture": moisture, "celsius": 20}, wait="flow")
    assert (house.is_open("dry"), house.litres()) == (True, before - 10)
    assert house.client.ask("zone.water", "dry")["error"]["reason"] == "busy"
    house.water("quick")
    assert (house.once_idle("quick"), house.is_open("quick")) == ({"status": "idle", "waterings": 1}, False)
    wait_until(lambda: house.client.state("sensor", "bed"))
    first = house.summary()
    assert (first["dry"]["readings"], first["dry"]["driest"]) == (3, 28)
    assert first["quick"] == {"readings": 0, "driest": None, "waterings": 1, "litres": 1, "failures": 0}
    assert first["bed"]["readings"] > 0
    house.client.read("erase", plugin="sensor", key="dry")
    second = house.summary()
    assert (second["quick"], second.get("dry", {"readings": 0})["readings"]) == (first["quick"], 0)


def test_an_empty_tank_opens_no_valve(house):
    house.client.must("zone.water", "thirsty", {"seconds": 3600})
    assert "7200 are needed" in house.once_idle("thirsty")["problem"]
    assert house.client.state("valve", "thirsty") is None


def test_a_closing_timer_that_is_parked(house, page):
    house.set_fault("north", "stalled")
    house.water("north", id="water-north")
    cause = "The motor of north stalled while closing."
    follow_concern(page, "parked")
    page.reads(cause, ".parked")
    assert house.is_open("north")
    assert cause in house.shows("inspect", "valve", "north")

    page.click(".parked .sender a")
    page.sees("h1", "north")
    page.reads(cause, ".parked")
    page.open("flows", "water-north")
    page.sees(".card > header .badge", "Stuck")
    page.sees(".timer > .step :is(.command, .badge)", "valve.close", "parked")

    (parked,) = house.client.read("parked")["parked"]
    house.says("discard", parked["id"])
    assert "may still be open" in house.once_idle("north")["problem"]
    page.sees(".card > header .badge", "A step was discarded")
    page.sees(".timer ul :is(.command, .badge)", "zone.closed", "done")
    report = house.summary()["north"]
    assert (report["waterings"], report["failures"]) == (0, 1)


def test_a_valve_that_refuses(house, page):
    before = house.litres()
    house.set_fault("south", "jammed")
    house.water("south", wait="flow")
    cause = "The valve of south does not move."
    follow_concern(page, "refused")
    page.reads(f"refused: jammed {cause}", ".culprit")
    page.click('.culprit a[href="#/entities/valve/south"]')
    page.reads(cause, ".timeline .is-warn")
    assert cause in house.shows("history", "valve", "south", "--all")
    assert house.litres() == before


def test_a_step_that_gives_up(house, page):
    before = house.litres()
    house.set_fault("east", "silent")
    house.water("east", wait="flow")
    cause = "The controller of east does not answer."
    follow_concern(page, "gave up")
    page.click('.culprit a[href="#/entities/valve/east"]')
    page.reads(cause, '[data-key="Latest failures"]')
    page.reads("3 times", '[data-key="Latest failures"]')
    assert cause in house.shows("inspect", "valve", "east")
    assert (house.litres(), house.client.state("valve", "east")) == (before, {"open": False})


def test_a_probe_that_sends_garbage(house, page):
    house.set_fault("bed", "garbage")
    follow_concern(page, "rejected")
    house.set_fault("bed", "")
    page.reads("Topicbed", ".evidence")
    page.reads(r"ERR 17 \xff\xfe", ".evidence")
    latest = json.loads(house.says("stats"))["latest_rejections"][0]
    assert (latest["topic"], latest["sample"]) == ("bed", r"ERR 17 \xff\xfe")
    assert re.search(r"\bbed\b.*ERR 17", house.shows("stats"))


def test_a_valve_worker_that_is_down(house, page):
    house.stop("valve")
    # A daemon that has heard from a worker gives it ten seconds to come back.
    house.bus.down()
    house.client = house.bus.up().connect()
    try:
        house.water("west")
        page.open()
        page.reads("No worker serves valve", ".concern")
        page.click('.concern[data-key="worker valve"] a')
        page.reads("no worker", 'tr[data-key="valve"]')
        pool = json.loads(house.says("stats"))["workers"]["valve"]
        assert (pool["waiting"] > 0, pool["members"]) == (True, [])
        assert "No worker serves valve, which has" in house.shows("stats")
    finally:
        house.start("valve")
    assert house.once_idle("west") == {"status": "idle", "waterings": 1}


def test_a_projection_that_has_stopped(house, page):
    def lag():
        return json.loads(house.says("stats"))["consumer_lag"].get("reports")

    house.start("projection")
    wait_until(lambda: lag() is not None)
    house.stop("projection")
    house.client.pour(("sensor.record", f"pot-{n % 100}", {"moisture": 50, "celsius": n}) for n in range(1000))
    follow_concern(page, "readers")
    page.reads("behind", 'tr[data-key="reports"]')
    assert int(re.search(r"^reports .* ([\d,]+)$", house.shows("stats"), re.M)[1].replace(",", "")) >= 1000

    house.start("projection")
    readings = [row["readings"] for zone, row in house.summary().items() if zone.startswith("pot-")]
    assert readings == [10] * 100
    wait_until(lambda: lag() < 100)


def test_the_workers_routes_are_drawn(house, page):
    house.water("drawn", wait="flow")
    page.open("plugins")
    page.reads("worker", ".routes .arrow")
    assert {"zone", "tank", "valve"} <= set(page.texts(".routes a"))


def test_a_zones_name_stays_text_and_a_pairing_code_appears_nowhere(house, page):
    with house.bus.open_socket(zmq.SUB, house.bus.changes, subscribe=b"valve/") as subscriber:
        subscriber.subscribe(b"bus/")
        subscriber.recv_multipart()
        # A change, a success that changes nothing, and a refusal.
        for number, code in enumerate([CODE, CODE, CODE + " "]):
            house.client.ask("valve.pair", MARKUP, {"code": code}, id=f"pair-{number}")
        seen = [wait_until(lambda: b"valve.pair" in (body := subscriber.recv_multipart()[1]) and body.decode())]

    page.open("entities", "valve", MARKUP)
    page.sees(".timeline .badge", "refused", "no change", "created")
    page.sees("h1", MARKUP)
    for path in ["entities", "valve", MARKUP], ["entities", "valve"], ["flows", "pair-2"], ["flows"], ["changes"]:
        page.leave()
        page.open(*path, query="?plugins=valve")
        page.reads("<img src=x onerror=alert(1)>", "main .card")
        assert page.texts("main :is(img, script)") == [], path
        seen.append(page.browser.page_source)
    for command in ["inspect"], ["history", "--all"], ["history", "--all", "--csv"]:
        seen.append(house.says(*command, "valve", MARKUP))
    assert [text for text in seen if CODE in text] == []
    files = [path for path in house.folder.rglob("*") if path.is_file()]
    assert [path for path in files if CODE.encode() in path.read_bytes()] == []
