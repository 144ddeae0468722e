"""The PostgreSQL store: failover, database trouble, rewound histories and migration."""

import contextlib
import json
import os
import signal
import subprocess

import pytest
from harness import ONE, unused_port, wait_until
from postgres import PASSWORD, Server
from relay import Relay


@pytest.fixture
def pair(new_daemon):
    """A leader and its standby."""
    leader, standby = new_daemon("[workers.oven]\n[workers.bell]"), new_daemon("[workers.oven]\n[workers.bell]")
    leader.up().connect_once_leading()
    following(standby.up(), leader)
    return leader, standby


def following(bus, leader):
    client = bus.connect()
    read = {"plugin": "counter", "key": "till"}
    wait_until(lambda: client.ask("bus.get", data=read).get("error", {}).get("leader") == leader.commands, 30)


def add(client, name):
    return client.insist("counter.add", "till", ONE, id=name)


# Failover


def test_a_standby_points_at_the_leader_and_answers_only_about_itself(pair):
    leader, standby = (bus.connect() for bus in pair)
    add(leader, "first")
    error = standby.ask("counter.add", "till", ONE)["error"]
    assert (error["code"], error["retry"], error["leader"]) == ("not_leader", True, pair[0].commands)
    wait_until(lambda: standby.read("ping")["head"] == 1)
    assert (standby.read("ping")["role"], standby.read("ping")["store"]) == ("standby", leader.read("ping")["store"])
    assert all(standby.ask(f"bus.{verb}")["ok"] for verb in ("describe", "stats", "reload"))


def test_everything_carries_over_when_the_leader_is_killed_under_load(pair):
    client, worker = pair[0].connect(), pair[0].connect()
    client.must("kv.set", "door", {"value": "open", "ttl_ms": 3_600_000})
    client.read("changes", consumer="audit", after=1)
    client.post("oven.heat", "left")
    (task,) = worker.read("work", plugin="oven", wait_ms=20_000)["tasks"]
    report = {"task": task["task"], "send": [{"command": "bell.ring", "key": "hall"}]}
    worker.read("work", plugin="oven", limit=0, done=[report])
    assert client.reply()["ok"]
    store, timers = client.read("ping")["store"], client.read("timers")
    for number in range(500):
        client.post("counter.add", "till", ONE, id=str(number))
    first = client.reply()
    pair[0].crash()

    client = pair[1].connect_once_leading()
    assert (client.read("ping")["store"], client.read("timers")) == (store, timers)
    assert client.read("stats")["consumers"] == {"audit": 1}
    assert client.read("work", plugin="bell", wait_ms=20_000)["tasks"][0]["command"] == "bell.ring"
    assert add(client, first["id"]) == first | {"duplicate": True}
    for number in range(500):
        client.post("counter.add", "till", ONE, id=str(number))
    assert sorted(client.reply()["state"]["value"] for _ in range(500)) == list(range(1, 501))
    following(pair[0].up(), pair[1])


def test_a_frozen_leader_is_replaced_and_acknowledges_nothing_when_it_thaws(pair):
    old = pair[0].connect()
    add(old, "before")
    pair[0].process.send_signal(signal.SIGSTOP)
    os.waitpid(pair[0].process.pid, os.WUNTRACED)
    old.post("counter.add", "till", ONE, id="while frozen")
    old.post("bus.get", data={"plugin": "counter", "key": "till"})

    new = pair[1].connect_once_leading()
    assert add(new, "after")["state"] == {"value": 2}
    pair[0].process.send_signal(signal.SIGCONT)
    assert [old.reply().get("error", {}).get("retry") for _ in range(2)] == [True, True]
    following(pair[0], pair[1])
    assert add(new, "while frozen")["state"] == {"value": 3}


@contextlib.contextmanager
def network_namespace():
    """Yields the id of a process in a new namespace, and the prefix that runs a command there."""
    holder = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process.pid, ["nsenter", f"--target={process.pid}", "--net"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make network namespaces")
def test_a_leader_cut_off_from_the_database_is_replaced_and_acknowledges_nothing(new_bus, tmp_path):
    def ip(inside, command):
        subprocess.run([*inside, "ip", *command.split()], check=True)

    with network_namespace() as (_, mainland), network_namespace() as (island_process, island):
        ip(mainland, f"link add cable type veth peer name cable netns {island_process}")
        for inside, address in ((mainland, "192.0.2.1"), (island, "192.0.2.2")):
            for command in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                ip(inside, command)
        with Server("192.0.2.1", prefix=mainland) as server:
            # An ipc endpoint is a file, so the test reaches both sides whatever the network does.
            leader, standby = (new_bus(server.store("busbar"), commands=f"ipc://{tmp_path}/{n}") for n in "ab")
            old = leader.spawn(prefix=island).connect_once_leading()
            following(standby.spawn(prefix=mainland), leader)
            add(old, "before")

            ip(mainland, "link set cable down")
            old.post("counter.add", "till", ONE, id="cut off")
            new = standby.connect_once_leading()
            assert add(new, "after")["state"] == {"value": 2}
            assert old.reply()["error"]["code"] in ("unknown_outcome", "unavailable")
            assert old.ask("bus.get", data={"plugin": "counter", "key": "till"})["error"]["retry"]

            ip(mainland, "link set cable up")
            following(leader, standby)
            assert add(new, "cut off")["state"] == {"value": 3}


def test_the_command_line_fails_over_in_the_middle_of_a_file(pair):
    def lines(numbers):
        return "".join(
            json.dumps({"command": "counter.add", "key": f"till-{n % 9}", "data": ONE}) + "\n" for n in numbers
        )

    endpoints = ["--connect", pair[1].commands, "--connect", pair[0].commands]
    command = [pair[0].program, "send", "--file", "-", "--timeout", "30s", *endpoints]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sender:
        sender.stdin.write(lines(range(450)))
        sender.stdin.flush()
        pair[0].connect().read("changes", after=0, wait_ms=20_000)
        pair[0].crash()
        output, _ = sender.communicate(lines(range(450, 900)), timeout=60)
    assert sender.returncode == 0
    assert [json.loads(line)["state"]["value"] for line in output.splitlines()] == [n // 9 + 1 for n in range(900)]
    assert pair[1].connect_once_leading().read("ping")["head"] == 900


# Database trouble


def test_a_daemon_outlasts_a_crash_of_its_database(new_daemon, server):
    client = new_daemon().up().connect_once_leading()
    first, store = add(client, "before"), client.read("ping")["store"]
    server.stop()
    try:
        assert client.ask("counter.add", "till", ONE, id="during")["error"]["retry"]
        latecomer = new_daemon().up()
        assert latecomer.connect().ask("counter.add", "till", ONE)["error"]["code"] == "unavailable"
        assert latecomer.down() == 0
    finally:
        server.start()
    assert add(client, "during")["state"] == {"value": 2}
    assert add(client, "before") == first | {"duplicate": True}
    assert client.read("ping")["store"] == store


@pytest.mark.parametrize("did_commit", [True, False], ids=["answer lost", "request lost"])
def test_a_commit_in_doubt_is_settled_before_anything_more_is_answered(new_bus, server, schema, did_commit):
    with Relay(server, cuts_at=b"in-doubt", delivers=did_commit) as relay:
        client = new_bus(server.store(schema, port=relay.port)).up().connect_once_leading()
        assert client.ask("counter.add", "till", ONE, id="in-doubt")["error"]["code"] == "unknown_outcome"
        read = wait_until(lambda: client.ask("bus.get", data={"plugin": "counter", "key": "till"}).get("result"))
        assert read["version"] == (1 if did_commit else 0)
        reply = add(client, "in-doubt")
        assert (reply["state"], reply.get("duplicate", False)) == ({"value": 1}, did_commit)


def test_unsafe_settings_are_named_at_the_start(new_daemon, server):
    server.stop()
    try:
        server.start(fsync="off", synchronous_commit="off", full_page_writes="off")
        bus = new_daemon().up()
        bus.connect_once_leading()
    finally:
        server.stop()
        server.start()
    for warning in (
        "fsync is off",
        "synchronous_commit is off",
        "full_page_writes is off",
        "no replica is synchronous",
    ):
        assert warning in bus.log


@pytest.mark.parametrize("trouble", ["none", "wrong password", "no server", "malformed"])
def test_the_password_is_never_printed(new_bus, server, schema, trouble):
    url, awaited = {
        "none": ({}, "Serving"),
        "wrong password": ({"password": PASSWORD + "-staple"}, "authentication failed"),
        "no server": ({"port": unused_port()}, "Cannot connect"),
        "malformed": ({"password": PASSWORD + "%zz"}, "store.url"),
    }[trouble]
    bus = new_bus(server.store(schema, **url)).spawn()
    wait_until(lambda: awaited in bus.log)
    runs = [bus.tool(*arguments) for arguments in (["check"], ["verify"], ["backup", "copy.db"])]
    assert PASSWORD not in bus.log + "".join(run.stdout + run.stderr for run in runs)


# Histories


def test_buses_in_two_schemas_lead_side_by_side(new_bus, server, schema):
    north, south = (
        new_bus(server.store(f"{schema}_{name}")).up().connect_once_leading() for name in ("north", "south")
    )
    assert [add(client, "same id")["seq"] for client in (north, south)] == [1, 1]
    assert add(north, "another")["state"] == {"value": 2}
    assert south.read("get", plugin="counter", key="till")["state"] == {"value": 1}
    assert north.read("ping")["store"] != south.read("ping")["store"]


def test_a_new_timeline_changes_the_stores_name(new_daemon, server):
    client = new_daemon().up().connect_once_leading()
    add(client, "before")
    store = client.read("ping")["store"]
    server.promote()
    assert add(client, "after")["state"] == {"value": 2}
    assert client.ask("bus.changes", data={"after": 1, "store": store})["error"]["reason"] == "other_store"


@pytest.mark.parametrize("origin", ["served", "just migrated"])
def test_a_restored_dump_changes_the_stores_name(new_bus, new_daemon, server, schema, origin):
    bus = (new_daemon() if origin == "served" else new_bus()).up()
    add(bus.connect_once_leading(), "dumped")
    bus.down()
    if origin == "just migrated":
        assert bus.tool("migrate", "--to", server.url(), "--schema", schema).returncode == 0
    dump, bus = server.dump(schema), new_daemon().up()
    add(bus.connect_once_leading(), "rewound")
    store = bus.connect().read("ping")["store"]
    bus.down()

    server.sql(f"DROP SCHEMA {schema} CASCADE;\n{dump}")
    ping = bus.up().connect_once_leading().read("ping")
    assert (ping["head"], ping["store"] == store) == (1, False)


def test_a_newer_schema_is_refused_and_left_untouched(new_daemon, server, schema):
    bus = new_daemon().up()
    add(bus.connect_once_leading(), "first")
    bus.down()
    server.sql(f"UPDATE {schema}.store SET format = 1000")
    before = server.dump(schema)
    assert bus.spawn().process.wait(20) == 1
    assert "newer Busbar" in bus.log
    assert server.dump(schema) == before


# Maintenance


def test_migrate_keeps_everything_and_retires_the_source(bus, new_daemon, server, schema):
    def answers(client):
        lists = [client.read("list", plugin=plugin) for plugin in ("counter", "kv")]
        pages = [client.read("changes"), *lists]
        # Each opening of a store begins a term.
        return [client.read("ping"), client.read("timers"), *(page | {"term": None} for page in pages)]

    client = bus.connect()
    first = add(client, "first")
    client.must("kv.set", "d\N{LATIN SMALL LETTER O WITH DIAERESIS}r", {"value": "\0" * 999, "ttl_ms": 3_600_000})
    client.read("changes", consumer="audit", after=1)
    before, term = answers(client), client.read("changes")["term"]
    bus.crash()
    done = bus.tool("migrate", "--to", server.url(), "--schema", schema)
    assert done.returncode == 0, done.stderr
    assert PASSWORD not in done.stdout + done.stderr + (bus.data / "MIGRATED").read_text()

    client = new_daemon().up().connect_once_leading()
    assert answers(client) == before
    assert client.outcome("changes", after=2, term=term) == "ok"
    assert client.read("stats")["consumers"] == {"audit": 1}
    assert add(client, "first") == first | {"duplicate": True}
    assert add(client, "second")["seq"] == 3
    assert bus.spawn().process.wait(20) == 1
    assert "migrated" in bus.log
    assert bus.tool("migrate", "--to", server.url(), "--schema", f"{schema}_fork").returncode == 1


def test_migrate_refuses_a_running_source_and_a_target_that_holds_data(bus, new_daemon, server, schema):
    def migrate():
        return bus.tool("migrate", "--to", server.url(), "--schema", schema)

    add(bus.connect(), "source")
    running = migrate()
    assert (running.returncode, "in use" in running.stderr) == (1, True)
    bus.down()
    target = new_daemon().up()
    add(target.connect_once_leading(), "target")
    assert migrate().returncode == 1
    target.down()
    assert migrate().returncode == 1

    for daemon, name in ((bus, "source"), (target, "target")):
        assert [change["id"] for change in daemon.up().connect_once_leading().read("changes")["changes"]] == [name]


def test_verify_runs_beside_a_leader_and_names_damage(new_daemon, server, schema):
    bus = new_daemon().up()
    client = bus.connect_once_leading()
    for name in "abc":
        add(client, name)
    assert bus.tool("verify").returncode == 0
    server.sql(f"UPDATE {schema}.journal SET records = records || 'x'::bytea WHERE seq = 2")
    done = bus.tool("verify")
    assert (done.returncode, "after seq 1, up to 2" in done.stdout + done.stderr) == (1, True)


def test_backup_points_to_pg_dump(new_daemon):
    done = new_daemon().tool("backup", "copy.db")
    assert (done.returncode != 0, "pg_dump" in done.stderr) == (True, True)


def test_retention_deletes_from_the_database_and_keeps_the_entities(new_daemon, server, schema):
    bus = new_daemon('[retention]\nage = "100ms"').up()
    client = bus.connect_once_leading()
    for name in "abc":
        add(client, name)
    wait_until(lambda: server.sql(f"SELECT count(*) FROM {schema}.journal") == "0")
    bus.crash()
    assert bus.tool("verify").returncode == 0
    reply = add(bus.up().connect_once_leading(), "d")
    assert (reply["seq"], reply["state"]) == (4, {"value": 4})
