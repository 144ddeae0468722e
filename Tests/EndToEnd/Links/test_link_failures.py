"""Links through kills, pruning, restores, a stranger at the home's endpoint, and failovers on PostgreSQL."""

import json
import random
import shutil

import pytest
import zmq
from harness import ONE, assert_succeeded, code, unused_endpoint, wait_until
from link_kit import (
    Centre,
    assert_copied,
    journal,
    link,
    states,
    status,
    wait_for_link,
    wait_for_problem,
    wait_for_states,
)

ADD = {"command": "gate.add", "key": "north/1", "data": ONE}


def post_all(client, ids):
    for each in ids:
        client.post("gate.add", f"north/{each % 7}", ONE, id=str(each))


def finish_all(client, ids):
    """Sends these commands again until each has succeeded."""
    left = set(ids)

    def attempt():
        post_all(client, sorted(left))
        for reply in [client.reply() for _ in left]:
            assert reply["ok"] or reply["error"]["retry"], reply
            if reply["ok"]:
                left.remove(int(reply["id"]))
        return not left

    wait_until(attempt, 40)


def restore(bus):
    bus.down()
    assert_succeeded(bus.tool("restore", "--force", "copy"))


# Kills


def test_changes_and_commands_cross_once_through_kills_of_each_side(centre, home):
    chance, count = random.Random(22), 0
    for victim in ["centre", "home", "both"] * 3:
        ids = range(count, count := count + 200)
        home.connect().pour([("counter.add", "direct", ONE)] * 300)
        sender = centre.bus.connect()
        post_all(sender, ids)
        for _ in range(chance.randint(1, 100)):
            sender.reply()
        if victim != "centre":
            home.crash()
        sender.socket.close()
        if victim != "home":
            centre.crash()
            centre.up()
        if victim != "centre":
            home.up()
        finish_all(centre.client, ids)
    there = home.connect()
    assert sum(there.total(str(key)) for key in range(7)) == count
    assert_copied(centre.client, there)
    assert status(centre.client)["snapshots"] == 1


def test_a_snapshot_that_is_interrupted_is_finished_without_repeats(new_bus, home, there):
    there.pour(("kv.set", f"k{n}", {"value": "x" * 2000}) for n in range(10_000))
    centre = Centre(new_bus(link(home.commands, plugin="kv")))
    centre.client.read("changes", after=0, wait_ms=15_000, limit=1)
    centre.crash()
    there.must("kv.delete", "k0")
    here = centre.up()
    wait_for_link(here)
    wait_for_states(here, states(there, "kv"))
    assert len([each for each in journal(here) if each["key"] != "north/k0"]) == 9_999


def test_while_the_home_is_away_reads_go_on_and_say_so(centre, here, home):
    here.must(**ADD, id="before")
    home.down()
    assert home.commands in wait_for_problem(here)
    read = here.read("get", plugin="gate", key="north/1")
    assert (read["state"], read["link"]["connected"]) == ({"value": 1}, False)
    centre.crash()
    client = centre.up()
    never_reached = {"name": "north", "connected": False, "last_contact_ms": None}
    assert client.read("get", plugin="gate", key="north/1") == read | {"link": never_reached}
    client.post(**ADD)
    assert client.must("counter.add", "local", ONE)["state"] == {"value": 1}
    assert code(client.reply()) == "unavailable"
    assert client.must(**ADD, id="before")["duplicate"]
    home.up()
    assert client.insist(**ADD)["state"] == {"value": 2}


def test_a_command_that_may_have_arrived_is_an_unknown_outcome_even_past_its_expiry(new_centre, home, there):
    here = new_centre(link(home.commands, plugin="valve")).client
    here.post("gate.open", "north/1", id="once")
    there.take("valve")
    home.crash()
    assert code(here.reply()) == "unknown_outcome"
    repeat = here.ask("gate.open", "north/1", id="once", age_ms=1000, expires_ms=100)
    assert code(repeat) in ("unknown_outcome", "unavailable")


# Pruning


def test_a_link_holds_the_homes_journal_and_each_centre_its_own_place(new_bus, new_centre):
    home = new_bus('[retention]\nage = "1ms"').up()
    there, away, present = home.connect(), new_centre(link(home.commands)), new_centre(link(home.commands))
    wait_until(lambda: len(there.read("stats")["consumers"]) == 2)
    there.count("a")
    wait_until(lambda: there.read("stats")["oldest"] == 2)
    away.crash()
    there.count("a", "b", "a")
    wait_until(lambda: sorted(there.read("stats")["consumers"].values()) == [1, 4])
    assert states(present.client) == {"north/a": {"value": 3}, "north/b": {"value": 1}}
    assert there.read("stats")["oldest"] == 2
    here = away.up()
    wait_until(lambda: there.read("stats")["oldest"] == 5)
    assert [each["origin"]["seq"] for each in journal(here)] == [1, 2, 3, 4]


def test_a_link_whose_place_was_pruned_copies_only_the_difference(new_centre, home, there):
    centre = new_centre(link(home.commands, plugin="kv"))
    for key in ("same", "altered", "deleted"):
        centre.client.must("gate.set", f"north/{key}", {"value": 1})
    (consumer,) = wait_until(lambda: there.read("stats")["consumers"])
    centre.crash()
    there.must("kv.delete", "deleted")
    for key in ("altered", "added"):
        there.must("kv.set", key, {"value": 2})
    there.read("forget", consumer=consumer)
    home.write_config('[retention]\nage = "1ms"')
    there.read("reload")
    wait_until(lambda: there.read("stats")["oldest"] == 7)
    here = centre.up()
    wait_for_states(here, states(there, "kv"))
    made = sorted((each["command"], each["key"]) for each in journal(here, after=3))
    assert made == [("bus.link", f"north/{key}") for key in ("added", "altered", "deleted")]
    assert "lost" in centre.bus.log
    version = here.read("get", plugin="gate", key="north/same")["version"]
    assert here.must("gate.set", "north/same", {"value": 3}, expect=version)["state"] == {"value": 3}


# Restores


def test_a_restored_home_keeps_its_name_and_is_copied_anew(here, home, there):
    there.count("kept")
    name = there.read("ping")["bus"]
    assert_succeeded(home.tool("backup", "copy"))
    there.count("lost", "kept")
    assert_copied(here, there)
    restore(home)
    home.up().connect().count("new", "newer", "newest")
    assert there.read("ping")["bus"] == name != here.read("ping")["bus"]
    wait_for_states(here, {key: {"value": 1} for key in ("kept", "new", "newer", "newest")})
    version = here.read("get", plugin="gate", key="north/kept")["version"]
    assert here.insist("gate.add", "north/kept", ONE, expect=version)["state"] == {"value": 2}


@pytest.mark.parametrize("is_rolled_back", [True, False])
def test_a_change_made_during_a_snapshot_is_copied_only_if_the_home_keeps_it(new_bus, home, there, is_rolled_back):
    there.pour(("counter.add", f"{number:04}", ONE) for number in range(1000))
    with home.frozen():
        shutil.copytree(home.data, home.folder / "image")
    endpoint = unused_endpoint()
    relay = home.open_socket(zmq.ROUTER)
    relay.bind(endpoint)
    here = Centre(new_bus(link(endpoint))).client
    asked = []

    def relay_one():
        *envelope, text = relay.recv_multipart()
        asked.append(json.loads(text)["command"])
        if asked[-1] == "bus.list" and asked.count("bus.list") == 2:
            there.count("0999")
        if asked[-1] == "bus.changes" and asked.count("bus.changes") == 1:
            home.crash()
            if is_rolled_back:
                shutil.copytree(home.folder / "image", home.data, dirs_exist_ok=True)
            home.up()
        line = home.connect().socket
        line.send(text)
        relay.send_multipart([*envelope, line.recv()])
        return here.state("gate", "north/0999")

    assert wait_until(relay_one) == {"value": 1 if is_rolled_back else 2}
    assert status(here)["snapshots"] == (2 if is_rolled_back else 1)


def test_a_restored_centre_catches_up_and_its_repeats_take_effect_once(centre, there):
    centre.client.must(**ADD)
    assert_succeeded(centre.bus.tool("backup", "copy"))
    centre.client.must(**ADD, id="forgotten here")
    there.count("2")
    assert_copied(centre.client, there)
    restore(centre.bus)
    here = centre.up()
    assert here.insist(**ADD, id="forgotten here")["state"] == there.state("counter", "1") == {"value": 2}
    assert_copied(here, there)


def test_another_bus_at_the_endpoint_stops_the_link_until_it_is_forgotten(new_bus, centre, here, home, there):
    there.count("ours")
    assert_copied(here, there)
    home.down()
    stranger = new_bus(commands=home.commands).up().connect()
    stranger.count("theirs")
    name = stranger.read("ping")["bus"]
    wait_until(lambda: name in status(here).get("problem", ""))
    centre.crash()
    here = centre.up()
    wait_until(lambda: name in status(here).get("problem", ""))
    assert "forget" in status(here)["problem"] and name in centre.bus.log
    assert code(here.ask(**ADD, expires_ms=500)) == "expired"
    assert stranger.total("1") == 0
    assert (list(states(here)), stranger.read("stats")["consumers"]) == (["north/ours"], {})
    assert here.outcome("forget", link="west") == "not_found"
    assert_succeeded(centre.bus.run("forget", "--link", "north"))
    wait_for_states(here, {"theirs": {"value": 1}})


# PostgreSQL


def start_pair(new_daemon, settings=""):
    leader, standby = new_daemon(settings), new_daemon(settings)
    leader.up().connect_once_leading()
    standby.up()
    return leader, standby


def test_a_link_follows_its_home_through_a_failover(new_daemon, new_centre):
    leader, standby = start_pair(new_daemon)
    centre = new_centre(link([standby.commands, leader.commands]))
    sender = centre.bus.connect()
    post_all(sender, range(600))
    assert sender.reply()["ok"]
    leader.crash()
    there = standby.connect_once_leading()
    finish_all(centre.client, range(600))
    assert sum(there.total(str(key)) for key in range(7)) == 600
    assert_copied(centre.client, there)
    assert status(centre.client)["snapshots"] == 1


def test_only_a_centres_leader_runs_its_links_and_the_next_goes_on_from_its_place(new_daemon, home, there):
    leader, standby = start_pair(new_daemon, link(home.commands))
    sender = leader.connect()
    wait_for_link(sender)
    assert standby.connect().read("stats")["links"] == {}
    post_all(sender, range(600))
    assert sender.reply()["ok"]
    leader.crash()
    there.count("meanwhile")
    here = standby.connect_once_leading()
    finish_all(here, range(600))
    assert sum(there.total(str(key)) for key in range(7)) == 600
    assert_copied(here, there)
    held = {f"north@{here.read('ping')['bus']}": there.read("ping")["head"]}
    wait_until(lambda: there.read("stats")["consumers"] == held)
