"""The daemon as a process: what it tells systemd, how it takes sockets, signals and reloads, and how it refuses."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest
import zmq
from harness import ONE, Connection, unused_endpoint, unused_port, wait_until

# Does what systemd does between fork and exec: binds each NAME=ADDRESS, passes it, and runs what follows "--".
ACTIVATOR = """
import os, socket, sys
split = sys.argv.index("--")
passed = [argument.split("=") for argument in sys.argv[1:split]]
for descriptor, (_, address) in enumerate(passed, 3):
    listener = socket.socket(socket.AF_INET if address.isdigit() else socket.AF_UNIX)
    listener.bind(("127.0.0.1", int(address)) if address.isdigit() else address)
    listener.listen()
    os.set_inheritable(os.dup2(listener.detach(), descriptor), True)
names = ":".join(name for name, _ in passed)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(passed)), LISTEN_FDNAMES=names)
os.execv(sys.argv[split + 1], sys.argv[split + 1 :])
"""


def activator(**addresses):
    return [sys.executable, "-c", ACTIVATOR, *(f"{name}={address}" for name, address in addresses.items()), "--"]


class Manager:
    """The receiving end of sd_notify."""

    def __init__(self, inbox):
        self.inbox = inbox
        self.env = {"NOTIFY_SOCKET": inbox.getsockname()}

    def hear(self, wanted):
        """All that is said up to and including `wanted`."""
        heard = []
        wait_until(lambda: heard.extend(self.inbox.recv(4096).decode().splitlines()) or wanted in heard)
        return heard


@pytest.fixture
def manager(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
        inbox.bind(str(tmp_path / "notify"))
        inbox.settimeout(20)
        yield Manager(inbox)


def failure(bus, **how):
    """The exit status of a daemon that cannot start."""
    return bus.spawn(**how).process.wait(20)


# systemd


def test_systemd_hears_ready_once_commands_are_answered_and_stopping_at_the_end(new_bus, manager):
    bus = new_bus().spawn(manager.env)
    statuses = [line for line in manager.hear("READY=1") if line.startswith("STATUS=")]
    assert statuses[-1].startswith("STATUS=Serving")
    assert bus.connect().must("counter.add", "till", ONE)["seq"] == 1
    assert bus.down() == 0
    manager.hear("STOPPING=1")


def test_a_daemon_that_cannot_start_never_says_ready(new_bus, bus, manager):
    assert failure(new_bus(commands=bus.commands), env=manager.env) == 1
    manager.inbox.sendto(b"END", manager.inbox.getsockname())
    assert "READY=1" not in manager.hear("END")


def test_an_idle_daemon_feeds_the_watchdog_and_its_signal_ends_the_process(new_bus, manager):
    bus = new_bus().spawn(manager.env | {"WATCHDOG_USEC": "200000"}, prefix=["prlimit", "--core=0"])
    manager.hear("READY=1")
    for _ in range(3):
        manager.hear("WATCHDOG=1")
    assert bus.down(signal.SIGABRT) == -signal.SIGABRT


def test_passed_sockets_replace_the_configured_endpoints(new_bus, tmp_path):
    port, path = unused_port(), tmp_path / "changes"
    bus = new_bus().spawn(prefix=activator(changes=path, commands=port))
    client = Connection(bus.open_socket(zmq.DEALER, f"tcp://127.0.0.1:{port}"))
    assert client.read("describe")["changes"] == [f"ipc://{path}"]
    assert bus.open_socket(zmq.SUB, f"ipc://{path}", subscribe=b"bus/").recv_multipart()[0] == b"bus/"
    with socket.socket() as probe, pytest.raises(ConnectionRefusedError):
        probe.connect(("127.0.0.1", int(bus.commands.rpartition(":")[2])))
    assert bus.down() == 0
    assert path.is_socket()


def test_a_passed_socket_of_an_unknown_name_is_a_bad_configuration(new_bus):
    bus = new_bus()
    assert failure(bus, prefix=activator(orders=unused_port())) == 78
    assert "orders" in bus.log


@pytest.mark.parametrize("count", ["many", "1"], ids=["no number", "not open"])
def test_a_fault_in_the_passing_of_sockets_is_not_taken_for_none(new_bus, count):
    bus = new_bus()
    assert failure(bus, prefix=["sh", "-c", f'LISTEN_PID=$$ LISTEN_FDS={count} exec "$@"', "sh"]) == 78
    assert "socket" in bus.log


def test_a_manager_that_does_not_listen_holds_up_no_command(new_bus, manager):
    bus = new_bus().up(manager.env | {"WATCHDOG_USEC": "20000"})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other, pytest.raises(BlockingIOError):
        other.setblocking(False)
        while True:
            other.sendto(b"filler", manager.inbox.getsockname())
    client = bus.connect()
    client.read("changes", wait_ms=100)
    client.count("till")
    assert bus.down() == 0


def test_a_log_that_nobody_reads_holds_up_no_command_and_loses_no_line(new_bus):
    bus = new_bus()
    os.mkfifo(bus.folder / "stderr")
    with open(os.open(bus.folder / "stderr", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        client, heard = bus.spawn().connect_once_leading(), bytearray()
        while pipe.write(bytes(512)):
            pass
        for _ in range(3):
            client.read("reload")
            client.count("till")
        assert wait_until(lambda: heard.extend(pipe.read(1 << 16) or b"") or heard.count(b"Reloaded") == 3)


def test_a_log_whose_reader_has_gone_does_not_end_the_daemon(new_bus):
    bus = new_bus()
    os.mkfifo(bus.folder / "stderr")
    with open(os.open(bus.folder / "stderr", os.O_RDONLY | os.O_NONBLOCK), "rb"):
        client = bus.spawn().connect_once_leading()
    client.read("reload")
    client.count("till")
    assert bus.down() == 0


@pytest.mark.parametrize("folder", ["~/bus", "$HOME/bus"])
def test_a_path_that_only_a_shell_would_expand_is_refused(new_bus, folder):
    bus = new_bus()
    bus.config.write_text(bus.config.read_text().replace('"data"', f'"{folder}"'))
    assert (failure(bus), "data_dir" in bus.log) == (78, True)
    assert {path.name for path in bus.folder.iterdir()} == {"busbar.toml", "stderr"}


def test_lines_for_the_journal_have_a_priority_and_a_client_cannot_break_them(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(f'push = "{endpoint}"')
    (bus.folder / "stderr").touch()
    stream = (bus.folder / "stderr").stat()
    bus.up({"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"})
    bus.open_socket(zmq.PUSH, endpoint).send_json({"command": "counter.add", "key": "till", "one\ntwo": 1})
    wait_until(lambda: "two" in bus.log)
    assert {line[:3] for line in bus.log.splitlines()} == {"<6>", "<4>"}


def test_the_descriptor_limit_is_raised(new_bus):
    bus = new_bus().spawn(prefix=["prlimit", "--nofile=256:2048"])
    bus.connect().read("ping")
    limits = Path(f"/proc/{bus.process.pid}/limits").read_text().splitlines()
    assert next(line for line in limits if "open files" in line).split()[3:5] == ["2048", "2048"]


# Reloading


def plugins(client):
    return {plugin["name"] for plugin in client.read("describe")["plugins"]}


def test_a_reload_applies_what_it_can_and_names_what_needs_a_restart(bus):
    client = bus.connect()
    bus.write_config(f'push = "{unused_endpoint()}"\n[workers.oven]\n[retry]\nattempts = 3')
    assert client.read("reload") == {"needs_restart": ["listen.push"]}
    assert "oven" in plugins(client)


def test_sighup_reloads(bus):
    client = bus.connect()
    bus.write_config("[workers.oven]")
    bus.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "oven" in plugins(client))


def test_a_bad_file_fails_the_reload_and_the_old_settings_stay(new_bus):
    bus = new_bus("[workers.oven]").up()
    bus.write_config('[workers.bell]\n[retention]\nage = "soon"')
    bus.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "retention.age" in bus.log)
    done = bus.run("reload")
    assert (done.returncode, "retention.age" in done.stdout + done.stderr) == (1, True)
    assert plugins(bus.connect()) & {"oven", "bell"} == {"oven"}


# Bad configuration


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("[retention", ["busbar.toml:5", "TOML"]),
        ('[retention]\nagee = "7d"', ["busbar.toml:6", "retention.agee", '"age"']),
        ("[retention]\nage = 7", ["busbar.toml:6", "retention.age", "duration"]),
        ('[retention]\nsize = "big"', ["retention.size", "size"]),
        ("[retry]\nattempts = 0", ["retry.attempts", "from 1"]),
        ('push = "tcp://127.0.0.1:99999"', ["listen.push", "endpoint"]),
        ("[plugins.countre]\nenabled = false", ["plugins.countre", '"counter"']),
        ("[workers.bus]", ["workers.bus"]),
        ('[clients.panel]\nkey = "short"', ["clients.panel.key"]),
        ('[clients.panel]\nsend = "*"', ["clients.panel", "a key, a user or a token_file"]),
        ('[security]\nsecret_key_file = "absent.key"', ["security.secret_key_file", "absent.key"]),
        ('[store]\nurl = "mysql://"', ["store.url", "postgresql://"]),
        ('[[subscribe]]\ntopics = ["a"]', ["subscribe[0]", "connect or bind"]),
    ],
)
def test_serve_and_check_exit_78_and_name_the_fault(new_bus, settings, expected):
    bus = new_bus(settings)
    for subcommand in ("check", "serve"):
        done = bus.tool(subcommand)
        assert done.returncode == 78
        assert [part for part in ["busbar.toml", *expected] if part not in done.stderr] == [], done.stderr
    assert not bus.data.exists()


def test_a_missing_configuration_file_exits_78(new_bus):
    done = new_bus().run("check", "--config", "absent.toml")
    assert (done.returncode, "absent.toml" in done.stderr) == (78, True)


def test_flags_beat_the_file(new_bus, tmp_path):
    bus, endpoint = new_bus(), unused_endpoint()
    bus.spawn(prefix=["sh", "-c", f'exec "$@" --commands {endpoint} --data-dir "$0"', tmp_path / "elsewhere"])
    Connection(bus.open_socket(zmq.DEALER, endpoint)).must("counter.add", "till", ONE)
    assert (tmp_path / "elsewhere/busbar.db").exists()
    assert not bus.data.exists()


# Signals


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_stop_under_load_answers_every_command_that_it_committed(bus, number):
    client = bus.connect(sndhwm=0, rcvhwm=0)
    for _ in range(5000):
        client.post("counter.add", "till", ONE)
    replies = [client.reply()]
    assert bus.down(number) == 0
    while client.socket.poll(200):
        replies.append(client.reply())
    client.socket.close()

    assert {reply["error"]["code"] for reply in replies if not reply["ok"]} <= {"unavailable"}
    state = bus.up().connect().read("get", plugin="counter", key="till")["state"]
    assert state == {"value": sum(reply["ok"] for reply in replies)}


def test_a_stop_answers_those_who_are_waiting(new_bus):
    bus = new_bus("[workers.oven]\n[workers.bell]").up()
    client = bus.connect()
    client.post("oven.heat", "left")
    client.post("bus.changes", data={"wait_ms": 60_000})
    client.post("bus.work", data={"plugin": "bell", "wait_ms": 60_000})
    client.read("stats")
    assert bus.down() == 0
    assert [client.reply()["error"]["code"] for _ in range(3)] == ["unavailable"] * 3


# Rivals


def test_a_second_daemon_cannot_take_the_data_folder(new_bus, bus):
    rival = new_bus()
    rival.data.symlink_to(bus.data)
    assert failure(rival) == 1
    assert "in use" in rival.log
    assert bus.connect().must("counter.add", "till", ONE)["seq"] == 1


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_second_daemon_gets_an_endpoint_only_once_the_first_is_dead(new_bus, tmp_path, transport):
    endpoint = unused_endpoint() if transport == "tcp" else f"ipc://{tmp_path}/commands"
    first, rival = new_bus(commands=endpoint).up(), new_bus(commands=endpoint)
    store = first.connect().read("ping")["store"]
    assert failure(rival) == 1
    assert endpoint in rival.log
    assert first.connect().read("ping")["store"] == store
    first.crash()
    assert rival.up().connect().read("ping")["store"] != store


def test_a_file_at_an_ipc_path_is_left_alone(new_bus, tmp_path):
    (tmp_path / "notes").write_text("precious")
    assert failure(new_bus(commands=f"ipc://{tmp_path}/notes")) == 1
    assert (tmp_path / "notes").read_text() == "precious"


# Stalled clients


def test_clients_that_never_read_hold_up_neither_others_nor_a_stop(bus):
    client = bus.connect()
    subscriber = bus.open_socket(zmq.SUB, bus.changes, subscribe=b"", rcvhwm=1, rcvbuf=4096)
    subscriber.recv_multipart()
    for number in range(40):
        client.must("kv.set", "big", {"value": [number, "x" * 200_000]})
    deaf = bus.connect(rcvhwm=1, rcvbuf=4096)
    for _ in range(400):
        deaf.post("bus.get", data={"plugin": "kv", "key": "big"})

    wait_until(lambda: client.read("stats")["dropped_replies"])
    assert client.must("counter.add", "till", ONE)["seq"] == 41
    assert bus.down() == 0


def test_peers_that_never_finish_a_handshake_hold_up_nobody_and_leak_nothing(bus):
    def descriptors():
        return len(os.listdir(f"/proc/{bus.process.pid}/fd"))

    client = bus.connect()
    client.read("stats")
    before = descriptors()
    silent = [socket.create_connection(("127.0.0.1", int(bus.commands.rpartition(":")[2]))) for _ in range(50)]
    wait_until(lambda: descriptors() >= before + 40)
    assert bus.connect().must("counter.add", "till", ONE)["seq"] == 1
    for peer in silent:
        peer.close()
    wait_until(lambda: descriptors() <= before + 1)
