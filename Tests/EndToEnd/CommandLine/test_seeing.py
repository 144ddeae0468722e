"""The subcommands that tell one entity's story, and reads that end."""

import json
import re
from datetime import timedelta, timezone

import pytest
from clocks import moment
from command_line import STEERING, STEERING_CHARACTERS, STEERING_SHOWN, next_value, running, screen, table, values
from harness import HOUR_MS, Bus
from plant import JAMMED, OPEN, Plant


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """The oven `left` has baked, refused and failed. The valve has parked its timer, and has one follow-up waiting."""
    with Bus(tmp_path_factory.mktemp("bus")) as bus:
        plant = Plant(bus, "[retry]\nattempts = 1")
        timers = [OPEN | {"after_ms": 1, "data": {STEERING: STEERING}}, OPEN | {"after_ms": HOUR_MS, "name": "later"}]
        plant.bake(request={"id": "bake", "data": {"to": 180}}, state={"heat": 180, "note": "=1+1"}, send=timers)
        plant.client.report(plant.client.take("valve"), fail=f"{STEERING}\nIt leaks. {STEERING[:-2]}")
        plant.bake(request={"id": "=refused", "data": {"to": STEERING}}, refuse=JAMMED | {"message": STEERING})
        plant.bake(request={"id": "failed"}, fail="The fan is stuck.")
        plant.bake(request={"id": "idle"}, send=[OPEN | {"command": "valve.shut"}])
        yield plant


def test_inspect_prints_its_result_into_a_pipe(plant):
    assert values(plant.bus, "inspect", "oven", "left") == [plant.inspect()]
    assert values(plant.bus, "inspect", "ovn", "left", status=1) == []


def test_inspect_shows_all_on_one_screen(plant):
    shown = screen(plant.bus, "inspect", "oven", "left")
    (parked,) = plant.parked()
    for fact in ['"heat": 180', "later", "valve.shut", parked["id"], "It leaks.", "The fan is stuck."]:
        assert fact in shown, shown


def test_trace_leads_into_a_timer_and_says_that_the_flow_is_stuck(plant):
    shown = screen(plant.bus, "trace", "bake")
    assert re.search(r"valve\.open gas +parked", shown) and "stuck" in shown, shown
    assert "stuck" not in screen(plant.bus, "trace", "idle")


@pytest.mark.parametrize("arguments", ["inspect oven left", "inspect valve gas", "history oven left --all", "parked"])
def test_neither_data_nor_a_workers_words_can_steer_the_terminal(plant, arguments):
    shown = screen(plant.bus, *arguments.split())
    assert STEERING_SHOWN in shown and not set(shown) & STEERING_CHARACTERS


def test_nor_can_they_as_csv_on_a_terminal(plant):
    shown = screen(plant.bus, "history", "oven", "left", "--all", "--csv").replace("\r\n", "\n")
    assert "refused" in shown and not set(shown) & STEERING_CHARACTERS


def test_history_takes_all_and_two_times(plant):
    def ids(*flags):
        return [entry["id"] for entry in values(plant.bus, "history", "oven", "left", *flags)]

    entries = values(plant.bus, "history", "oven", "left", "--all")
    assert entries == plant.client.read("history", plugin="oven", key="left", all=True)["entries"]
    assert (ids(), ids("--all", "--limit", 2)) == (["bake"], ["idle", "=refused"])
    assert ids("--all", "--since", "1h") == ["idle", "=refused", "bake"]
    assert ids("--all", "--until", "1h") == ids("--since", "2999-01-01T00:00:00Z") == []
    local = f"{moment(entries[0]['time']) + timedelta(hours=9, minutes=-1):%Y-%m-%d %H:%M}"
    for zone, count in [("Asia/Tokyo", 1), ("UTC", 0)]:
        assert len(values(plant.bus, "history", "oven", "left", "--since", local, env={"TZ": zone})) == count
    assert ids("--until", entries[-1]["time"]) == ["bake"]
    done = plant.bus.run("history", "oven", "left", "--since", "yesterday")
    assert done.returncode == 2 and "--since" in done.stderr


def test_a_terminal_gets_local_times_and_a_pipe_utc(plant):
    (change,) = values(plant.bus, "history", "oven", "left", env={"TZ": "Asia/Kathmandu"})
    local = moment(change["time"]).astimezone(timezone(timedelta(hours=5, minutes=45)))
    assert change["time"].endswith("Z")
    assert f"{local:%H:%M:%S}" in screen(plant.bus, "history", "oven", "left", TZ="Asia/Kathmandu", NO_COLOR="1")


def test_history_as_csv_has_a_row_for_each_entry_and_nothing_that_a_spreadsheet_would_run(plant):
    header, *rows = table(plant.bus, "history", "oven", "left", "--all")
    idle, refused, baked = (dict(zip(header, row, strict=True)) for row in rows)
    assert [(row["id"], row["outcome"]) for row in (idle, refused)] == [("idle", "unchanged"), ("'=refused", "refused")]
    assert (baked["seq"], baked["command"]) == ("1", "oven.bake")
    assert {"180", "'=1+1"} <= set(baked.values())
    assert len(table(plant.bus, "history", "oven", "never")) == 1


# watch


def test_watch_gives_each_change_of_its_topics_once_and_in_order(bus, client):
    client.pour(("counter.reset", f"{'abc'[number % 3]}/{number}") for number in range(3600))
    watched = values(bus, "watch", "counter/c/", "counter/a/", "counter/a/3", "--after", 0, "--until-head")
    assert [change["key"] for change in watched] == [f"{'abc'[n % 3]}/{n}" for n in range(3600) if n % 3 != 1]


def test_until_head_ends_at_the_head_of_when_it_began(bus, client):
    assert values(bus, "watch", "--until-head", status=2) == values(bus, "watch", "--after", 0, "--until-head") == []
    client.pour(("kv.set", f"k{number}", {"value": "x" * 500}) for number in range(3000))
    with running(bus, "watch", "--after", "0", "--until-head") as watcher:
        assert next_value(watcher)["seq"] == 1
        client.count("late")
        rest = watcher.communicate(timeout=20)[0].splitlines()
    assert (watcher.returncode, len(rest), json.loads(rest[-1])["seq"]) == (0, 2999, 3000)


def test_a_consumer_that_ends_at_the_head_goes_on_from_there(bus, client):
    report = ["watch", "counter/a/", "counter/b/", "--consumer", "report", "--until-head"]
    for expected in ([1, 2], [4, 5]):
        client.count("a", "b", "c")
        assert [change["seq"] for change in values(bus, *report)] == expected
    assert values(bus, *report) == []


def test_only_a_topic_that_can_match_no_plugin_gets_a_hint(bus):
    assert bus.run("watch", "cou", "kv/", "lease/crane/", "--after", 0, "--until-head").stderr == ""
    done = bus.run("watch", "kv/", "laese/crane/", "--after", 0, "--until-head")
    assert (done.returncode, done.stdout) == (0, "") and '"lease"' in done.stderr
