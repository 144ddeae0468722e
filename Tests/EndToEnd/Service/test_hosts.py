"""Host names and IPv6. Names are looked up in a file of the test's own."""

import os
import socket

import pytest
import zmq
from command_line import running
from harness import Connection, unused_port, wait_until
from namespaces import with_hosts

FEED = '[[subscribe]]\nconnect = "{}"\ncommand = "kv.set"\ndata_field = "value"'


@pytest.fixture
def names(tmp_path):
    """The prefix under which `six.test` has only an IPv6 address, and `both.test` one of each kind."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    (tmp_path / "hosts").write_text("::1 six.test both.test\n127.0.0.1 both.test\n")
    return with_hosts(tmp_path / "hosts")


PLACES = [("six.test", "[::1]"), ("both.test", "[::1]"), ("both.test", "127.0.0.1"), ("[::1]", "[::1]")]


@pytest.mark.parametrize(("host", "address"), PLACES)
def test_a_feed_is_reached_in_whichever_family_it_listens(new_bus, names, host, address):
    port = unused_port()
    bus = new_bus(FEED.format(f"tcp://{host}:{port}"))
    publisher = bus.open_socket(zmq.XPUB, ipv6=address == "[::1]")
    publisher.bind(f"tcp://{address}:{port}")
    client = bus.spawn(prefix=names).connect()
    assert publisher.recv() == b"\1"
    publisher.send_multipart([b"tank", b"7"])
    assert wait_until(lambda: client.state("kv", "tank")) == {"value": 7}


@pytest.mark.parametrize(("host", "address"), PLACES)
def test_the_command_line_reaches_a_daemon_in_whichever_family_it_listens(new_bus, names, host, address):
    port = unused_port()
    bus = new_bus(commands=f"tcp://{address}:{port}").up(ipv6=address == "[::1]")
    arguments = ["send", "counter.add", "till", "amount=1", "--connect", f"tcp://{host}:{port}"]
    with running(bus, *arguments, prefix=names) as sender:
        assert sender.wait(20) == 0, sender.stderr.read()
    assert bus.connect(ipv6=address == "[::1]").total("till") == 1


def test_a_look_up_that_hangs_holds_up_neither_commands_nor_a_stop(new_bus, tmp_path):
    os.mkfifo(tmp_path / "hosts")
    bus = new_bus(FEED.format(f"tcp://slow.test:{unused_port()}")).spawn(prefix=with_hosts(tmp_path / "hosts"))
    # Opening returns once the look-up has begun to read, which then waits for more.
    with (tmp_path / "hosts").open("w"):
        assert bus.connect().must("kv.set", "mode", {"value": 1})["seq"] == 1
        assert bus.down() == 0


@pytest.mark.parametrize("host", ["both.test", "::1", "127.0.0.256", "[::1"])
def test_check_refuses_a_host_that_serve_could_not_bind(new_bus, host):
    done = new_bus("[security]\ninsecure = true", commands=f"tcp://{host}:{unused_port()}").tool("check")
    assert (done.returncode, "listen.commands" in done.stderr) == (78, True)


@pytest.mark.parametrize("host", ["localhost", "lo"])
def test_a_host_that_check_accepts_is_served(new_bus, host):
    port = unused_port()
    bus = new_bus(commands=f"tcp://{host}:{port}")
    assert bus.tool("check").returncode == 0
    assert Connection(bus.spawn().open_socket(zmq.DEALER, f"tcp://127.0.0.1:{port}")).read("ping")["head"] == 0
