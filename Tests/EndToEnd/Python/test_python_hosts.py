"""Host names and IPv6, with both Python clients. No name reaches a real name server."""

import socket
import threading

import pytest
from harness import ONE, unused_port
from python_kit import busbar, on_both_clients

HOSTS = {"six.test": ["::1"], "four.test": ["127.0.0.1"], "both.test": ["::1", "127.0.0.1"], "slow.test": ["127.0.0.1"]}


@pytest.fixture(autouse=True)
def slow_answer(monkeypatch):
    """Resolves `HOSTS`. The answer for slow.test comes once this event is set."""
    real, event = socket.getaddrinfo, threading.Event()

    def resolve(host, port, **options):
        if host == "slow.test":
            event.wait(60)
        if host not in HOSTS:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [entry for address in HOSTS[host] for entry in real(address, port, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    yield event
    event.set()


def by_name(bus, host):
    return f"tcp://{host}:{bus.commands.rpartition(':')[2]}"


@pytest.fixture
def bus_on_ipv6(new_bus):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no IPv6.")
    return new_bus(commands=f"tcp://[::1]:{unused_port()}").up(ipv6=1)


@on_both_clients
def test_a_daemon_on_ipv6_is_reached_by_its_address_and_by_any_name_that_has_it(bus_on_ipv6, connect):
    for seq, host in enumerate(["[::1]", "::1", "six.test", "both.test"], 1):
        with connect(by_name(bus_on_ipv6, host)) as client:
            assert client.send("counter.add", "c", ONE).seq == seq


@on_both_clients
def test_a_daemon_on_ipv4_is_reached_by_any_name_that_has_its_address(bus, connect):
    for seq, host in enumerate(["four.test", "both.test"], 1):
        with connect(by_name(bus, host)) as client:
            assert client.send("counter.add", "c", ONE).seq == seq


@on_both_clients
def test_an_unknown_host_is_called_that_and_is_passed_over(bus, connect):
    unknown = by_name(bus, "typo.test")
    with connect(unknown, timeout=0.5) as client, pytest.raises(busbar.Timeout, match=r"typo\.test.* unknown host"):
        client.call("ping")
    with connect([unknown, bus.commands]) as client:
        assert client.send("counter.add", "c", ONE).seq == 1


@on_both_clients
def test_a_slow_name_server_holds_up_neither_a_time_out_nor_another_client(bus, connect, slow_answer):
    with connect(by_name(bus, "slow.test")) as slow, connect(by_name(bus, "four.test")) as other:
        with pytest.raises(busbar.Timeout, match=r"look-up of the host in tcp://slow\.test"):
            slow.send("counter.add", "c", ONE, timeout=0.7)
        assert other.send("counter.add", "c", ONE).seq == 1
        slow_answer.set()
        assert slow.send("counter.add", "c", ONE).seq == 2
