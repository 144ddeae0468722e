"""What a link copies, and that the copy is an entity like any other."""

import json

import zmq
from command_line import values
from erasing import erase, traces, wait_for_erasures
from harness import ONE, fetch, unused_port, wait_until
from link_kit import assert_copied, journal, link, states, status, wait_for_link, wait_for_states
from plant import serve
from query_model import wait_for_indexes


def test_a_snapshot_takes_what_is_there_and_the_journal_the_rest(new_centre, home, there):
    there.pour(("counter.add", f"k{n}", {"amount": n + 1}) for n in range(12_000))
    there.must("kv.set", "other", {"value": 1})
    here = new_centre(link(home.commands)).client
    there.count("k1", "new")
    assert_copied(here, there, after=12_000)
    assert [each["command"] for each in journal(here)] == ["bus.link"] * 12_000 + ["gate.add"] * 2
    assert status(here)["snapshots"] == 1


def test_a_snapshot_of_a_busy_home_ends_up_right(new_bus, home, there):
    there.pour(("kv.set", f"k{n}", {"value": "x" * 3000}) for n in range(4000))
    here = new_bus(link(home.commands, plugin="kv")).up().connect()
    for turn in range(6):
        there.pour(
            ("kv.delete", f"k{n}") if n % 3 else ("kv.set", f"k{n}", {"value": turn}) for n in range(turn, 4000, 37)
        )
    wait_for_states(here, states(there, "kv"))


def test_a_copy_has_the_view_the_notices_and_meta_and_nothing_hidden(request, new_centre, home, there):
    centre = new_centre(link(home.commands, plugin="valve"))
    subscriber = centre.bus.open_socket(zmq.SUB, centre.bus.changes, subscribe=b"")
    subscriber.recv_multipart()
    centre.client.count("local")
    report = {
        "state": {"pin": "marigold"},
        "view": {"flow": 10**30},
        "notices": [{"name": "opened", "data": {"by": 1}}],
    }
    serve(home.connect(), there, "valve.open", "gas", {"meta": {"by": "ops"}, "id": "mine"}, **report)
    (original,) = journal(there, "valve/")
    (copy,) = wait_until(lambda: journal(centre.client))
    shared = {name: original[name] for name in ("state", "notices", "meta")}
    origin = {"link": "north", "seq": 1, "time": original["time"]}
    local = {"seq": 2, "prev": 0, "plugin": "gate", "key": "north/gas", "command": "gate.open", "origin": origin}
    assert copy == shared | local | {"id": copy["id"], "time": copy["time"]}
    assert copy["id"].startswith("~")
    assert json.loads(next(body for topic, body in iter(subscriber.recv_multipart, None) if b"gate" in topic)) == copy
    assert traces(request, centre.bus, ["marigold"]) == set()


def test_a_change_that_only_announces_or_alters_what_is_hidden_is_copied_too(new_centre, home, there):
    here = new_centre(link(home.commands, plugin="valve")).client
    reports = [{"notices": [{"name": "rattled"}]}, {"state": 1, "view": 0}, {"state": 2, "view": 0}, {"delete": True}]
    for report in reports:
        serve(home.connect(), there, "valve.turn", "gas", **report)
    wait_until(lambda: len(journal(here)) == 4)
    assert [each["state"] for each in journal(here)] == [None, 0, 0, None]


def test_prefix_and_under_shape_the_keys(new_centre, home, there):
    there.count("hall/1", "yard/1", "hall")
    tables = link(home.commands, prefix="hall/", under="") + link(home.commands, "yard", prefix="y", under="é:")
    here = new_centre(tables).client
    there.count("roof/1", "hall/2", "yard/2")
    wait_for_states(here, {key: {"value": 1} for key in ("hall/1", "hall/2", "é:yard/1", "é:yard/2")}, under="")
    assert [here.ask("gate.add", key, ONE)["error"]["code"] for key in ("roof/1", "é:hall/1")] == ["not_found"] * 2


def test_a_key_that_is_too_long_here_is_skipped_and_counted(new_centre, home, there):
    there.count("a" * 195, "b" * 194)
    centre = new_centre(link(home.commands))
    there.count("c" * 200, "after")
    wait_for_states(centre.client, {"b" * 194: {"value": 1}, "after": {"value": 1}})
    assert status(centre.client)["skipped"] == 2
    assert "a" * 50 in centre.bus.log


def test_a_copy_serves_queries_indexes_history_and_groups(new_centre, home, there):
    index = '[[index]]\nname = "by-value"\nplugin = "gate"\nfields = "value"\n'
    here = new_centre(link(home.commands) + index).client
    wait_for_indexes(here)
    there.count("a", "b", "a")
    assert_copied(here, there)
    found = here.read("find", plugin="gate", where={"value": {"gt": 1}}, order="value")
    assert (found["index"], [each["key"] for each in found["entities"]]) == ("by-value", ["north/a"])
    history = here.read("history", plugin="gate", key="north/a")["changes"]
    assert [each["origin"]["seq"] for each in history] == [3, 1]
    assert '"origin"' in json.dumps(here.read("consume", group="audit", topic="gate/"))


def test_a_linked_plugin_is_described_with_the_homes_commands(here, there):
    ours, theirs = ({each["name"]: each for each in bus.read("describe")["plugins"]} for bus in (here, there))
    assert (ours["gate"]["served_by"], ours["gate"]["commands"]) == ("links", theirs["counter"]["commands"])


def test_a_ttl_ends_at_home_and_only_there(new_centre, home, there):
    here = new_centre(link(home.commands, plugin="kv")).client
    here.must("gate.set", "north/k", {"value": 1, "ttl_ms": 200})
    assert here.read("stats")["timers"] == 0
    wait_for_states(here, {})
    assert [each["origin"]["seq"] for each in journal(here)] == [1, 2]


def test_an_erasure_at_home_erases_the_copy_down_to_the_bytes(request, new_centre, home, there):
    centre = new_centre(link(home.commands, plugin="kv"))
    here = centre.client
    there.must("kv.set", "card", {"value": "marigold"})
    here.must("gate.set", "north/card", {"value": "foxglove"}, id="sent", meta={"for": "hyacinth"})
    there.read("erase", plugin="kv", key="card")
    wait_for_states(here, {})
    wait_for_erasures(here)
    assert [each.get("erased") for each in journal(here)] == [True] * 3
    assert traces(request, centre.bus, ["marigold", "foxglove", "hyacinth"]) == set()
    assert here.must("gate.set", "north/card", {"value": "foxglove"}, id="sent")["erased"]


def test_a_copy_that_a_narrower_prefix_has_left_behind_is_erased_here(request, new_centre, home, there):
    there.pour([("kv.set", "card", {"value": "marigold"}), ("kv.set", "hall", {"value": 1})])
    centre = new_centre(link(home.commands, plugin="kv"))
    centre.reload(link(home.commands, plugin="kv", prefix="h"))
    assert centre.client.outcome("erase", plugin="gate", key="north/hall") == "bad_data"
    erase(centre.client, "gate", "north/card")
    assert (states(centre.client), traces(request, centre.bus, ["marigold"])) == ({"north/hall": {"value": 1}}, set())
    assert there.state("kv", "card") == {"value": "marigold"}


def test_a_site_is_retired_as_the_manual_says(request, new_centre, home, there):
    there.must("kv.set", "card", {"value": "marigold"})
    centre = new_centre(link(home.commands, plugin="kv"))
    (copy,), (consumer,) = values(centre.bus, "list", "gate"), wait_until(lambda: there.read("stats")["consumers"])
    centre.reload("")
    values(centre.bus, "erase", "gate", copy["key"])
    assert traces(request, centre.bus, ["marigold"]) == set()
    values(home, "forget", consumer)
    assert there.read("stats")["consumers"] == {}


def test_what_was_written_after_an_erasure_outlives_it_in_a_link_that_catches_up(new_centre, home, there):
    centre = new_centre(link(home.commands, plugin="kv"))
    centre.crash()
    there.must("kv.set", "card", {"value": "old"})
    there.read("erase", plugin="kv", key="card")
    there.must("kv.set", "card", {"value": "new"})
    here = centre.up()
    wait_for_states(here, {"card": {"value": "new"}})
    assert [each["origin"]["seq"] for each in journal(here)] == [1, 2, 3]


def test_stats_and_metrics_say_how_a_link_is(new_centre, home, there):
    port = unused_port()
    here = new_centre(f'http = "127.0.0.1:{port}"\n{link(home.commands)}').client
    there.count("a")
    assert_copied(here, there)

    def samples():
        lines = [line.split() for line in fetch(port, "/metrics").text.splitlines() if line.startswith("busbar_link_")]
        return {name[12:].removesuffix('{link="north"}'): float(value) for name, value in lines}

    wait_for_link(here)
    well = samples()
    assert 0 <= well.pop("last_contact_seconds") < 60
    assert well == {"connected": 1, "lag": 0, "snapshots_total": 1, "skipped_total": 0}
    assert "problem" not in status(here)
    home.crash()
    wait_until(lambda: samples()["connected"] == 0)
    earlier = status(here)["last_contact_ms"]
    wait_until(lambda: status(here)["last_contact_ms"] > earlier + 100)
