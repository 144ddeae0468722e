"""Linked buses, with both Python clients."""

import pytest
from harness import ONE, wait_until
from link_kit import link, wait_for_link, wait_for_problem
from python_kit import busbar, in_background, on_both_clients


@pytest.fixture
def centre(bus, new_bus):
    """Its plugin `gate` is the `counter` of `bus`."""
    centre = new_bus(link(bus.commands)).up()
    wait_for_link(centre.connect())
    return centre


@on_both_clients
def test_a_copied_change_names_its_origin(bus, centre, connect):
    with connect(bus.commands) as there, connect(centre.commands) as here:
        here.send("kv.set", "local", {"value": 1})
        reply = here.send("gate.add", "north/g", ONE)
        (original,) = there.follow(until_head=True)
        origin = busbar.Origin(link="north", seq=original.seq, time=original.time)
        assert [(each.seq, each.origin) for each in here.follow(until_head=True)] == [(1, None), (reply.seq, origin)]
        assert [each.origin for each in here.history("gate", "north/g")] == [origin]


@on_both_clients
def test_a_read_says_when_its_copy_may_be_old(bus, centre, connect):
    with connect(centre.commands) as here:
        reply = here.send("gate.add", "north/g", ONE)
        fresh = here.get("gate", "north/g")
        assert (fresh, fresh.link.name, fresh.link.connected) == (
            busbar.Entity("north/g", reply.seq, reply.state),
            "north",
            True,
        )
        bus.crash()
        wait_until(lambda: not here.get("gate", "north/g").link.connected)
        before, old = centre.connect().read("stats")["links"]["north"], here.get("gate", "north/g")
        after = centre.connect().read("stats")["links"]["north"]
        assert old == fresh
        assert before["last_contact_ms"] / 1000 <= old.link.last_contact <= after["last_contact_ms"] / 1000
        assert here.get("gate", "south/g").link == busbar.LinkStatus(name=None, connected=False, last_contact=None)
        assert here.get("counter", "g").link is None


@on_both_clients
def test_a_forgotten_link_accepts_the_bus_that_is_there_now(bus, centre, new_bus, connect):
    with connect(centre.commands) as here:
        here.send("gate.add", "north/old", ONE)
        bus.crash()
        new_bus(commands=bus.commands).up().connect().count("new")
        watcher = centre.connect()
        wait_until(lambda: "forget the link" in wait_for_problem(watcher), 30)
        with pytest.raises(busbar.NotFound):
            here.forget(link="south")
        here.forget(link="north")
        wait_until(lambda: [each.key for each in here.entities("gate")] == ["north/new"], 30)


@on_both_clients
def test_commands_to_a_linked_entity_keep_their_order_while_its_home_restarts(bus, centre, connect):
    with connect(centre.commands, timeout=60) as here:
        sending = in_background(here.send_many, [busbar.Command("gate.add", "north/g", ONE) for _ in range(200)])
        watcher = bus.connect()
        wait_until(lambda: watcher.state("counter", "g"))
        bus.crash()
        bus.up()
        assert [reply.state["value"] for reply in sending.result(90)] == list(range(1, 201))


@on_both_clients
def test_a_second_bus_among_the_endpoints_gets_nothing(bus, new_bus, connect):
    other = new_bus().up()
    with connect([bus.commands, other.commands]) as client:
        client.send("counter.add", "c", ONE)
        changes = client.follow()
        next(changes)
        bus.crash()
        for attempt in (lambda: client.send("counter.add", "c", ONE), lambda: next(changes)):
            with pytest.raises(busbar.OtherBus, match=other.commands):
                attempt()
        assert other.connect().read("ping")["head"] == 0
        bus.up()
        assert client.send("counter.add", "c", ONE).state == {"value": 2}


def test_every_thread_of_a_client_knows_which_bus_it_reached_first(bus, new_bus):
    with busbar.Client([bus.commands, new_bus().up().commands]) as client:
        client.send("counter.add", "c", ONE)
        bus.crash()
        for each in [in_background(client.send, "counter.add", "c", ONE) for _ in range(8)]:
            assert isinstance(each.exception(30), busbar.OtherBus)
