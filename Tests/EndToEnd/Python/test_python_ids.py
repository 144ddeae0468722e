"""A command whose id the daemon has forgotten is not applied twice, with either Python client."""

import pytest
from harness import ONE, wait_until
from python_kit import ScriptedDaemon, busbar, in_background, on_both_clients


@pytest.fixture
def bus(new_bus):
    return new_bus("[retention]\nid_count = 1000").up()


def have_forgotten(bus, id):
    with busbar.Client(bus.commands) as client:
        client.send_many(busbar.Command("counter.add", f"other-{number}", ONE) for number in range(3000))
        wait_until(lambda: client.call("status", id=id)["status"] == "unknown")


def apply_and_forget(bus, request):
    raw = bus.connect()
    raw.socket.send_json(request)
    assert raw.reply()["ok"]
    have_forgotten(bus, request["id"])


def test_a_command_whose_id_is_none_gets_one(bus):
    commands = [busbar.Command("counter.add", "till", ONE, id=None) for _ in range(2)]
    with busbar.Client(bus.commands) as client:
        assert [reply.state["value"] for reply in client.send_many(commands * 2)] == [1, 2, 1, 2]


@on_both_clients
def test_a_retry_after_an_unknown_outcome_raises_if_the_id_is_forgotten(bus, connect):
    with ScriptedDaemon() as first, connect(first.commands) as client:
        sending = in_background(client.send, "counter.add", "till", ONE, id="sale")
        apply_and_forget(bus, first.take())
        first.fail("unknown_outcome")
        first.take()
        first.fail("not_leader", leader=bus.commands)
        with pytest.raises(busbar.IdExpired) as caught:
            sending.result(30)
        assert (caught.value.id, caught.value.retry) == ("sale", False)
        assert client.get("counter", "till").state == {"value": 1}


@on_both_clients
def test_so_does_sending_the_id_of_a_time_out_again_through_a_new_client(bus, connect):
    with ScriptedDaemon() as first, connect(first.commands) as client:
        sending = in_background(client.send, "counter.add", "till", ONE, timeout=2)
        apply_and_forget(bus, first.take())
        with pytest.raises(busbar.Timeout, match="may or may not") as caught:
            sending.result(30)
    with connect(bus.commands) as client, pytest.raises(busbar.IdExpired):
        client.send("counter.add", "till", ONE, id=caught.value.id)


@on_both_clients
def test_so_does_sending_a_command_again_that_has_succeeded(bus, connect):
    command = busbar.Command("counter.add", "till", ONE)
    with connect(bus.commands) as client:
        client.send_many([command])
        have_forgotten(bus, command.id)
        with pytest.raises(busbar.IdExpired):
            client.send_many([command])
