"""However a history is rewound, a reader whose place is no longer in it gets `gone`. Nobody else is disturbed."""

import shutil
import signal

import pytest
from command_line import next_value, running
from harness import ONE, assert_succeeded, wait_until


def advance(client, *keys):
    """Makes changes that the consumer `billing` handles. Returns the place after them."""
    client.count(*keys)
    place = client.place()
    client.read("changes", consumer="billing", **place)
    return place


def assert_rewound(client, kept, lost):
    """New changes take the seqs of the lost ones first, so that the head tells nothing."""
    assert client.read("ping")["head"] == kept["after"]
    client.count("new-1", "new-2", "new-3")
    by_store = {name: lost[name] for name in ("after", "store")}
    for place in (lost, by_store, {"consumer": "billing"}):
        error = client.ask("bus.changes", data=place).get("error", {})
        assert (error.get("code"), error.get("reason")) == ("gone", "other_store"), place
    assert client.read("changes", **kept)["changes"][0]["key"] == "new-1"
    client.read("changes", consumer="billing", after=kept["after"])
    assert client.read("changes", consumer="billing")["changes"][0]["key"] == "new-1"


def assert_undisturbed(client, place):
    assert client.read("ping")["store"] == place["store"]
    assert client.outcome("changes", **place) == client.outcome("changes", consumer="billing") == "ok"


# SQLite


@pytest.mark.parametrize("how", ["restore", "a backup by hand", "the file over itself", "the whole folder"])
def test_readers_are_told_when_a_copy_is_put_back(bus, how):
    kept, copy = advance(bus.connect(), "kept"), bus.folder / "copy"
    bus.down()
    assert_succeeded(bus.tool("backup", "backup"))
    shutil.copytree(bus.data, copy)
    lost = advance(bus.up().connect(), "lost-1", "lost-2")
    bus.down()
    if how == "restore":
        assert_succeeded(bus.tool("restore", "--force", "backup"))
    elif how == "a backup by hand":
        shutil.rmtree(bus.data)
        bus.data.mkdir()
        (bus.folder / "backup").rename(bus.data / "busbar.db")
    elif how == "the file over itself":
        shutil.copyfile(copy / "busbar.db", bus.data / "busbar.db")
    else:
        shutil.rmtree(bus.data)
        copy.rename(bus.data)
    assert_rewound(bus.up().connect(), kept, lost)


@pytest.mark.parametrize("harm", ["deleted", "a flipped bit", "cut short"])
def test_readers_are_told_when_the_log_has_lost_commits(bus, harm):
    kept = advance(bus.connect(), "kept")
    bus.down()
    lost = advance(bus.up().connect(), "lost-1", "lost-2")
    bus.crash()
    log = bus.data / "busbar.db-wal"
    contents = bytearray(log.read_bytes())
    spot = contents.index(b"lost-1")
    contents[spot] ^= 1
    if harm == "deleted":
        log.unlink()
    else:
        log.write_bytes(contents[:spot] if harm == "cut short" else contents)
    assert_rewound(bus.up().connect(), kept, lost)


def test_a_reader_is_told_by_its_term_when_the_whole_disk_is_rolled_back(bus):
    """As by a snapshot: each file is the same file, and nothing on the disk has seen the lost changes."""
    advance(bus.connect(), "kept")
    bus.down()
    snapshot = {file: file.read_bytes() for file in bus.data.iterdir() if file.name != "reserve"}
    lost = advance(bus.up().connect(), "lost")
    bus.down()
    for file, contents in snapshot.items():
        file.write_bytes(contents)
    client = bus.up().connect()
    client.count("new-1", "new-2")
    assert client.outcome("changes", **lost) == "gone"


def test_a_consumer_that_has_not_asked_is_still_told_after_another_restart(bus):
    kept = advance(bus.connect(), "kept")
    assert_succeeded(bus.tool("backup", "backup"))
    lost = advance(bus.connect(), "lost")
    bus.down()
    assert_succeeded(bus.tool("restore", "--force", "backup"))
    bus.up().crash()
    assert_rewound(bus.up().connect(), kept, lost)


@pytest.mark.parametrize("start", [["--after", "0"], ["--consumer", "billing"]], ids=["a follower", "a consumer"])
def test_watch_ends_with_gone_instead_of_skipping(bus, start):
    bus.connect().count("kept")
    assert_succeeded(bus.tool("backup", "backup"))
    bus.connect().count("lost")
    with running(bus, "watch", *start) as watch:
        assert [next_value(watch)["key"] for _ in range(2)] == ["kept", "lost"]
        watch.send_signal(signal.SIGSTOP)
        bus.down()
        assert_succeeded(bus.tool("restore", "--force", "backup"))
        bus.up().connect().count("new-1", "new-2")
        watch.send_signal(signal.SIGCONT)
        assert watch.wait(20) == 1
        assert (watch.stdout.read(), b"gone" in watch.stderr.read()) == (b"", True)


def test_stops_crashes_backups_and_a_renamed_folder_disturb_nobody(bus, new_bus):
    place = advance(bus.connect(), "first")
    for stop in (bus.down, bus.crash):
        assert_succeeded(bus.tool("backup", "--force", "backup"))
        stop()
        assert_undisturbed(bus.up().connect(), place)
        bus.connect().count("more")
    bus.down()
    moved = new_bus()
    bus.data.rename(moved.data)
    assert_undisturbed(moved.up().connect(), place)


def test_a_power_cut_disturbs_no_reader_that_knows_its_term(new_disk):
    disk = new_disk()
    place = advance(disk.boot(), "first", "second")
    disk.cut_power()
    assert disk.boot().outcome("changes", **place) == "ok"


# PostgreSQL


def refill(server, schema, dump):
    server.sql(f"BEGIN; TRUNCATE {schema}.store, {schema}.journal, {schema}.rows;\n{dump}COMMIT;")


@pytest.mark.parametrize("how", ["refilled", "made anew"])
@pytest.mark.parametrize("leader", ["stopped", "running"])
def test_readers_are_told_when_a_dump_is_restored(new_daemon, server, schema, how, leader):
    bus = new_daemon().up()
    client = bus.connect_once_leading()
    kept = advance(client, "kept")
    dump = server.dump(schema, *(["--data-only"] if how == "refilled" else []))
    lost = advance(client, "lost-1", "lost-2")
    if leader == "stopped":
        bus.down()
    if how == "refilled":
        refill(server, schema, dump)
    else:
        server.sql(f"BEGIN; DROP SCHEMA {schema} CASCADE;\n{dump}COMMIT;")
    if leader == "stopped":
        bus.up()
    else:
        wait_until(lambda: client.read("ping")["store"] not in (lost["store"], ""))
    assert_rewound(bus.connect_once_leading(), kept, lost)
    bus.crash()
    assert_succeeded(bus.tool("verify"))


def test_a_command_sent_just_after_a_restore_is_not_built_on_the_lost_history(new_daemon, server, schema):
    bus = new_daemon().up()
    client = bus.connect_once_leading()
    client.count("till")
    dump = server.dump(schema, "--data-only")
    client.count("till", "till")
    refill(server, schema, dump)
    assert client.insist("counter.add", "till", ONE, id="after")["state"] == {"value": 2}
    assert_succeeded(bus.tool("verify"))


def test_readers_are_told_when_a_clone_of_the_database_is_served_by_another_daemon(new_bus, new_daemon, server, schema):
    bus = new_daemon().up()
    kept = advance(bus.connect_once_leading(), "kept")
    bus.down()
    server.sql(f"CREATE DATABASE {schema} TEMPLATE busbar", database="postgres")
    lost = advance(bus.up().connect_once_leading(), "lost-1", "lost-2")
    assert_rewound(new_bus(server.store(schema, database=schema)).up().connect_once_leading(), kept, lost)


def test_failovers_and_the_databases_upkeep_disturb_nobody(new_daemon, server, schema):
    first = new_daemon().up()
    place = advance(first.connect_once_leading(), "first")
    second = new_daemon().up()
    server.sql(f"VACUUM FULL {schema}.store, {schema}.journal, {schema}.rows; REINDEX SCHEMA {schema}")
    first.crash()
    assert_undisturbed(second.connect_once_leading(), place)
    second.connect().count("second")
    first.up()
    second.down()
    assert_undisturbed(first.connect_once_leading(), place)
