"""No setting, warning or lock of the PostgreSQL server voids a promise silently, and no read is stale."""

import re

import pytest
from harness import ONE, assert_succeeded, code, wait_until
from relay import Relay

CANCEL_REPLICA_WAITS = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def configure(server):
    """Changes settings of the server for the length of a test."""
    changed = {}

    def change(**settings):
        changed.update(settings)
        server.configure(**settings)

    yield change
    server.configure(**dict.fromkeys(changed))


def sessions(server, condition="true"):
    return int(server.sql(f"SELECT count(*) FROM pg_stat_activity WHERE client_addr IS NOT NULL AND {condition}"))


# Settings


def test_turning_synchronous_commit_off_by_a_reload_loses_nothing_acknowledged(new_daemon, server, configure):
    bus = new_daemon().up()
    client = bus.connect_once_leading()
    configure(synchronous_commit="off", wal_writer_delay="10s")
    client.count(*["till"] * 50)
    server.stop()
    bus.crash()
    server.start()
    assert bus.up().connect_once_leading().total("till") == 50


def test_a_setting_that_turns_unsafe_later_is_named(new_daemon, configure):
    bus = new_daemon().up()
    bus.connect_once_leading()
    configure(fsync="off")
    assert wait_until(lambda: "fsync is off" in bus.log)


def test_a_cancelled_wait_for_a_replica_is_no_success_although_warnings_are_hidden(new_daemon, server, configure):
    configure(client_min_messages="error")
    client = new_daemon().up().connect_once_leading()
    configure(synchronous_standby_names="absent")
    client.post("counter.add", "till", ONE, id="sale")
    wait_until(lambda: server.sql(CANCEL_REPLICA_WAITS))
    assert code(client.reply()) == "unknown_outcome"
    configure(synchronous_standby_names=None)
    assert client.insist("counter.add", "till", ONE, id="sale")["state"] == {"value": 1}


@pytest.mark.parametrize(
    "settings",
    [
        {"default_transaction_isolation": "serializable"},
        {"bytea_output": "escape", "standard_conforming_strings": "off", "search_path": "nowhere"},
        {"idle_session_timeout": "100ms", "idle_in_transaction_session_timeout": "100ms", "lock_timeout": "1ms"},
    ],
    ids=["isolation", "notation", "time-outs"],
)
def test_the_servers_defaults_for_sessions_change_nothing(new_daemon, configure, settings):
    configure(**settings)
    bus = new_daemon('[retention]\nage = "1ms"').up()
    client = bus.connect_once_leading()
    client.must("kv.set", "back\\slash", {"value": "\0'"})
    wait_until(lambda: client.read("stats")["oldest"] == 2)
    assert [entity["state"] for entity in client.read("list", plugin="kv")["entities"]] == [{"value": "\0'"}]
    assert "Waiting for the database" not in bus.log
    assert_succeeded(bus.tool("verify"))


def test_a_table_that_a_crash_would_empty_is_named(new_daemon, server, schema):
    bus = new_daemon().up()
    bus.connect_once_leading()
    bus.down()
    server.sql(f"ALTER TABLE {schema}.rows SET UNLOGGED")
    bus.up().connect_once_leading()
    assert "unlogged" in bus.log


# Warnings, publications and locks


def test_a_warning_about_something_else_fails_no_commit_and_is_logged_once(new_daemon, server, schema):
    bus = new_daemon().up()
    client = bus.connect_once_leading()
    server.sql(f"""
        CREATE FUNCTION {schema}.remind() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE WARNING 'vacuum within % transactions', txid_current(); RETURN NULL; END $$;
        CREATE TRIGGER remind BEFORE INSERT ON {schema}.journal EXECUTE FUNCTION {schema}.remind()
    """)
    client.count(*"abc")
    bus.down()
    assert bus.log.count("vacuum within") == 1


def test_a_warning_at_connecting_goes_through_the_log(new_bus, server, schema):
    server.sql(f"CREATE DATABASE {schema}", database="postgres")
    server.sql(f"UPDATE pg_database SET datcollversion = '1' WHERE datname = '{schema}'", user="postgres")
    bus = new_bus(server.store(schema, database=schema)).up()
    bus.connect_once_leading().count("till")
    assert [line for line in bus.log.splitlines() if not re.match(r"\d{4}-\d\d-\d\dT", line)] == []


@pytest.mark.parametrize("tables", ["new", "without a replica identity"])
def test_a_daemon_leads_and_prunes_under_a_publication_of_all_tables(new_daemon, server, schema, tables):
    bus = new_daemon('[retention]\nage = "1ms"')
    if tables != "new":
        bus.up().connect_once_leading()
        bus.down()
        server.sql(f"ALTER TABLE {schema}.store REPLICA IDENTITY DEFAULT")
    server.sql(f"CREATE PUBLICATION {schema} FOR ALL TABLES", user="postgres")
    try:
        client = bus.up().connect_once_leading()
        client.count("till")
        assert wait_until(lambda: server.sql(f"SELECT count(*) FROM {schema}.journal") == "0")
    finally:
        server.sql(f"DROP PUBLICATION {schema}", user="postgres")


def test_a_table_lock_is_outlasted_and_no_sessions_pile_up_behind_it(new_daemon, server, schema):
    bus = new_daemon().up()
    client = bus.connect_once_leading()
    before = sessions(server)
    with server.holding(f"LOCK {schema}.store, {schema}.journal, {schema}.rows"):
        assert client.ask("counter.add", "till", ONE, id="sale")["error"]["retry"]
        assert client.read("ping")["role"] == "standby"
        wait_until(lambda: sessions(server, "wait_event_type = 'Lock' AND now() - query_start < '1s'"))
        assert sessions(server) <= before
    assert client.insist("counter.add", "till", ONE, id="sale")["state"] == {"value": 1}


# Stale reads


def test_a_leader_that_has_not_heard_of_its_successor_answers_no_read(new_bus, new_daemon, server, schema):
    reads = {
        "get": {"plugin": "kv", "key": "valve"},
        "list": {"plugin": "kv"},
        "history": {"plugin": "kv", "key": "valve"},
        "changes": {"after": 1},
        "status": {"id": "shut"},
    }
    with Relay(server) as relay:
        old = new_bus(server.store(schema, port=relay.port)).up().connect_once_leading()
        old.must("kv.set", "valve", {"value": "open"})
        new = new_daemon().up()
        relay.flowing.clear()
        server.sql("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted")
        new.connect_once_leading().must("kv.set", "valve", {"value": "shut"}, id="shut")
        for verb, arguments in reads.items():
            old.post(f"bus.{verb}", data=arguments)
        old.socket.poll(300)
        relay.flowing.set()
        assert [old.reply().get("error", {}).get("retry") for _ in reads] == [True] * len(reads)


# URLs


@pytest.mark.parametrize("option", ["sslmode=verify_full", "sslmod=require", "target_session_attrs=leader"])
def test_check_refuses_an_option_that_could_never_connect(new_bus, option):
    done = new_bus(f'[store]\nurl = "postgresql://bus:hunter2@127.0.0.1/bus?{option}"').tool("check")
    assert (done.returncode, "store.url" in done.stderr, "hunter2" in done.stderr) == (78, True, False)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://bus<:hunter2>@127.0.0.1:5433,127.0.0.2:5434/bus?sslmode=verify-full",
        "postgres://bus@[::1]:5433/bus<?password=hunter2>",
        "postgresql://b%40s<:hunter2%40>@127.0.0.1/bus?<sslpassword=hunter2&>sslmode=require",
        "postgresql://127.0.0.1/bus?user=bus<&%70assword=hunter2>",
        "postgresql:///bus?host=/nowhere",
    ],
    ids=["two hosts", "IPv6", "two passwords", "an escaped name", "a socket"],
)
def test_check_prints_a_url_as_it_was_given_less_its_passwords(new_bus, url):
    """What is in angle brackets must not be printed."""
    given, shown = re.sub("[<>]", "", url), re.sub("<.*?>", "", url)
    assert f'store.url = "{shown}"' in new_bus(f'[store]\nurl = "{given}"').tool("check").stdout


def test_migrate_advises_the_url_that_it_was_given(bus, server, schema):
    bus.down()
    done = bus.tool("migrate", "--to", server.url() + "?sslmode=disable", "--schema", schema)
    assert f"postgresql://busbar@127.0.0.1:{server.port}/busbar?sslmode=disable" in done.stdout
    assert schema in done.stdout
