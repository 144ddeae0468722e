"""`[[link]]`: faults in the file, homes that will not do, and reloads."""

import pytest
import zmq
from erasing import erase, traces
from harness import ONE, code, unused_endpoint, wait_until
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
from listed_clients import Site

AWAY = unused_endpoint()
PUBLIC = zmq.curve_keypair()[0].decode()
FAULTS = [
    ("name", link(AWAY).replace('name = "north"', "")),
    ("name", link(AWAY, "a b")),
    ("name", link(AWAY, "x" * 65)),
    ("name", link(AWAY) + link(AWAY, here="door")),
    ("connect", link([])),
    ("connect", link("north:7450")),
    ("plugin", link(AWAY).replace('plugin = "counter"', "")),
    ("plugin", link(AWAY, plugin="bus")),
    ("as", link(AWAY, here="Gate")),
    ("as", link(AWAY).replace('as = "gate"', "")),
    ("as", link(AWAY) + "[workers.gate]"),
    ("under", link(AWAY) + link(AWAY, "south", under="nor", prefix="th/x")),
    ("under", link(AWAY) + link(AWAY, "south", under="")),
    ("under", link(AWAY, under="a\tb")),
    ("under", link(AWAY, under="x" * 201)),
    ("prefix", link(AWAY, prefix=1)),
    ("server_key", link(AWAY, server_key="short")),
    ("secret_key_file", link(AWAY, server_key=PUBLIC, secret_key_file="absent.key")),
    ("topic", link(AWAY, topic="a")),
]


@pytest.mark.parametrize(("key", "settings"), FAULTS, ids=[key for key, _ in FAULTS])
def test_a_bad_setting_is_named(new_bus, key, settings):
    done = new_bus(settings).tool("check")
    assert done.returncode == 78 and f"].{key}" in done.stderr, done.stderr


def test_a_daemon_with_a_bad_link_does_not_start(new_bus):
    exit_status, said = new_bus(link(AWAY, "a b")).refusal()
    assert exit_status == 78 and "link[0].name" in said, said


def test_a_link_may_take_the_name_of_a_plugin_that_is_turned_off(new_centre, home):
    here = new_centre(link(home.commands, here="counter") + "[plugins.counter]\nenabled = false").client
    here.count("north/1")
    assert home.connect().total("1") == 1


# Homes that will not do


def problem_of(centre):
    """What stops the link, which is in the log and stops nothing else."""
    problem = wait_for_problem(centre.client)
    wait_until(lambda: problem in centre.bus.log)
    centre.client.count("local")
    assert not status(centre.client)["connected"]
    return problem


def test_a_home_without_the_plugin_is_named_until_it_has_it(new_bus, home, there):
    centre = Centre(new_bus(link(home.commands, plugin="oven")))
    assert "oven" in problem_of(centre)
    home.write_config("[workers.oven]")
    there.read("reload")
    wait_for_link(centre.client)
    assert "problem" not in status(centre.client)


def test_a_socket_of_the_wrong_kind_is_named_once(new_bus, home):
    endpoint, publisher = unused_endpoint(), home.open_socket(zmq.PUB)
    visits = publisher.get_monitor_socket(zmq.EVENT_ACCEPTED)
    publisher.bind(endpoint)
    centre = Centre(new_bus(link(endpoint)))
    with visits:
        for _ in range(6):
            assert visits.poll(20_000) and visits.recv_multipart()
    problem = problem_of(centre)
    assert endpoint in problem and "commands" in problem
    assert centre.bus.log.count("The link north is down") == 1


def test_a_peer_that_is_no_bus_is_named(new_bus, home):
    endpoint = unused_endpoint()
    peer = home.open_socket(zmq.ROUTER)
    peer.bind(endpoint)
    centre = Centre(new_bus(link(endpoint)))
    peer.send_multipart([*peer.recv_multipart()[:-1], b"\xffhello"])
    assert endpoint in problem_of(centre)


def test_a_link_to_its_own_bus_copies_nothing(new_bus):
    bus = new_bus()
    bus.write_config(link(bus.commands))
    centre = Centre(bus)
    assert "this very bus" in problem_of(centre)
    assert states(centre.client) == {}


def test_a_home_that_refuses_the_key_or_the_reading_is_named_until_it_relents(new_bus):
    home = Site(new_bus()).up()
    home.operator.count("1")
    keys = {"server_key": home.public("server"), "secret_key_file": str(home.bus.folder / "stranger.key")}
    centre = Centre(new_bus(link(home.bus.commands, **keys)))
    assert "refused" in problem_of(centre)
    for rights in ('read = "counter/1/"', 'read = "counter/"', 'read = "kv/"', 'read = ""'):
        home.reload(stranger=rights)
        home.operator.count("2")
        if rights in ('read = "counter/"', 'read = ""'):
            wait_for_states(centre.client, states(home.operator, "counter"))
        else:
            wait_until(lambda: "read" in status(centre.client).get("problem", ""))
    assert [each["origin"]["seq"] for each in journal(centre.client)[-2:]] == [4, 5]


# Reloads


def test_a_removed_link_keeps_its_entities_and_goes_on_from_its_place_when_it_is_back(new_bus, home, there):
    south, both = link(AWAY, "south"), link(AWAY, "south") + link(home.commands)
    centre = Centre(new_bus())
    here = centre.client
    centre.reload(both)
    wait_for_link(here)
    here.must("gate.add", "north/1", ONE)
    centre.reload(south)
    there.count("1", "2")
    assert (list(here.read("stats")["links"]), states(here)) == (["south"], {"north/1": {"value": 1}})
    assert code(here.ask("gate.add", "north/1", ONE)) == "not_found"
    centre.reload(both)
    assert_copied(here, there)


@pytest.mark.parametrize("left", ["", link(AWAY, "south")], ids=["no link", "another link"])
def test_a_removed_links_copy_can_be_erased_here(request, new_centre, home, left):
    centre = new_centre(link(home.commands, plugin="kv"))
    centre.client.must("gate.set", "north/card", {"value": "marigold"})
    centre.reload(left)
    erase(centre.client, "gate", "north/card")
    assert traces(request, centre.bus, ["marigold"]) == set()


def test_another_endpoint_of_the_same_home_needs_no_snapshot(centre, here, home, there):
    home.down()
    home.commands = unused_endpoint()
    home.write_config()
    there = home.up().connect()
    there.count("1", "1")
    centre.reload(link(home.commands))
    assert_copied(here, there)


def test_a_wider_prefix_or_another_plugin_takes_a_new_snapshot(new_centre, home, there):
    there.count("a", "b")
    there.must("kv.set", "c", {"value": 2})
    centre = new_centre(link(home.commands, prefix="a"))
    centre.reload(link(home.commands))
    wait_for_states(centre.client, {"a": {"value": 1}, "b": {"value": 1}})
    centre.reload(link(home.commands, plugin="kv"))
    wait_for_states(centre.client, {"c": {"value": 2}})


def test_a_reload_that_leaves_a_link_alone_or_has_a_fault_does_not_disturb_its_commands(new_centre, home, there):
    settings = link(home.commands, plugin="valve")
    centre = new_centre(settings)
    sender = centre.bus.connect()
    sender.post("gate.open", "north/1")
    task = there.take("valve")
    centre.reload(link(AWAY, "south") + settings)
    centre.bus.write_config(settings + link(AWAY, "south", here="kv"))
    assert centre.client.outcome("reload") == "bad_data"
    there.report(task, state=1)
    assert sender.reply()["state"] == 1


def test_removing_a_link_answers_what_was_on_its_way(new_centre, home, there):
    centre = new_centre(link(home.commands, plugin="valve"))
    sender = centre.bus.connect()
    sender.post("gate.open", "north/1")
    there.take("valve")
    centre.reload("")
    assert code(sender.reply()) == "unknown_outcome"
