"""The programs of docs/recipes.md, each with the configuration beside it."""

import runpy
import subprocess
import sys

import pytest
import zmq
from harness import ROOT, unused_endpoint, wait_until
from python_kit import busbar, program

RECIPES = ROOT / "docs/recipes"
LAB = (sys.executable, RECIPES / "laboratory/lab.py")
RUNNER = (sys.executable, RECIPES / "laboratory/runner.py", "hplc", "--step-seconds", "0.005")
ALARM = (sys.executable, RECIPES / "sensors/alarm.py")


def settings_of(recipe):
    return (RECIPES / recipe / "busbar.toml").read_text()


def test_the_c_worker_serves_its_plugin_through_a_restart_of_the_daemon(new_bus, tmp_path):
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(
        ["cc", *flags, RECIPES / "c-worker/meter.c", "-o", tmp_path / "meter", "-lzmq", "-lcjson"], check=True
    )
    bus = new_bus(settings_of("c-worker")).up()
    with program(bus, tmp_path / "meter") as meter, busbar.Client(bus.commands) as client:
        client.send_many([busbar.Command("meter.record", f"m{watts % 50}", {"watts": watts}) for watts in range(200)])
        with pytest.raises(busbar.Refused, match="backwards"):
            client.send("meter.record", "m0", {"watts": -1})
        with pytest.raises(busbar.BadRequest, match="watts must be a number"):
            client.send("meter.record", "m0", {"watts": "many"})
        bus.crash()
        bus.up()
        assert client.send("meter.record", "m0", {"watts": 0.5}).state == {"count": 5, "peak": 150}
        meter.terminate()
        assert meter.wait(20) == 0


def events(client):
    history = client.call("changes", limit=10_000)["changes"]
    return [f"{notice['data']['run']} {notice['name']}" for change in history for notice in change["notices"]]


def steps_done(client):
    return client.get("lab", "hplc").state["current"]["done"]


def test_laboratory_runs_go_in_order_and_can_be_aborted(new_bus):
    bus = new_bus(settings_of("laboratory")).up()
    with program(bus, *LAB), program(bus, *RUNNER) as runner, busbar.Client(bus.commands) as client:
        for run, steps in [("long", 100_000), ("unwanted", 1), ("short", 3)]:
            client.send("lab.submit", "hplc", {"run": run, "steps": steps})
        with pytest.raises(busbar.Refused, match="already_queued"):
            client.send("lab.submit", "hplc", {"run": "long"})
        wait_until(lambda: steps_done(client) >= 3)
        for run in ("unwanted", "long"):
            client.send("lab.abort", "hplc", {"run": run})
        wait_until(lambda: client.get("lab", "hplc").state == {"current": None, "queue": []})
        assert events(client) == ["long started", "unwanted aborted", "long aborted", "short started", "short finished"]
        runner.kill()
        assert runner.stdout.read().endswith("long aborted\nshort step 1\nshort step 2\nshort step 3\n")


def test_a_laboratory_run_resumes_after_a_crash_of_the_runner_the_worker_and_the_daemon(new_bus):
    bus = new_bus(settings_of("laboratory") + 'lease = "500ms"').up()
    with busbar.Client(bus.commands) as client:
        with program(bus, *LAB), program(bus, *RUNNER) as runner:
            client.send("lab.submit", "hplc", {"run": "assay", "steps": 120})
            wait_until(lambda: steps_done(client) >= 5)
            runner.kill()
            before = runner.stdout.read().splitlines()
        with program(bus, *LAB), program(bus, *RUNNER) as runner:
            wait_until(lambda: steps_done(client) >= len(before) + 5)
            bus.crash()
            bus.up()
            wait_until(lambda: events(client) == ["assay started", "assay finished"], 60)
            runner.kill()
            after = runner.stdout.read().splitlines()
    # Only the step that the runner's crash interrupted may be done twice.
    resumed = after[1:] if after[0] == before[-1] else after
    assert before + resumed == [f"assay step {step}" for step in range(1, 121)]


def test_a_laboratory_run_without_progress_is_announced_as_stalled():
    from busbar.testing import Sandbox

    box = Sandbox(runpy.run_path(str(LAB[1]))["lab"])
    job = box.send("lab.submit", "hplc", {"run": "assay"}).id
    for done in range(60, 1200, 60):
        box.advance(60)
        box.send("lab.progress", "hplc", {"job": job, "done": done})
    box.advance(119)
    assert "stalled" not in [notice.name for notice in box.notices]
    box.advance(1)
    assert box.notices[-1] == busbar.Notice("stalled", {"run": "assay"})


def test_a_feed_is_mirrored_and_a_quiet_sensor_raises_an_alarm_even_if_the_watcher_was_away(new_bus):
    feed = unused_endpoint()
    bus = new_bus(settings_of("sensors").replace("tcp://127.0.0.1:5556", feed).replace("30000", "1500"))
    publisher = bus.open_socket(zmq.PUB)
    publisher.bind(feed)
    bus.up()

    def publish_until(sensors, expected):
        def has_come_true():
            for sensor in sensors:
                publisher.send_multipart([f"sensor/{sensor}".encode(), b'{"celsius": 4.5}'])
            return sorted(mirror) == expected

        wait_until(has_come_true)

    with busbar.Client(bus.commands) as client, client.mirror("kv") as mirror:
        publish_until(["attic", "cellar"], ["sensor/attic", "sensor/cellar"])
        assert mirror["sensor/cellar"] == {"value": {"celsius": 4.5}}
        publish_until(["attic"], ["sensor/attic"])
        with program(bus, *ALARM) as alarm:
            publish_until(["attic"], ["quiet/cellar", "sensor/attic"])
            assert alarm.stdout.readline() == "sensor/cellar has gone quiet\n"
        with program(bus, *ALARM) as alarm:
            publish_until(["attic", "cellar"], ["sensor/attic", "sensor/cellar"])
            assert alarm.stdout.readline() == "sensor/cellar is back\n"
