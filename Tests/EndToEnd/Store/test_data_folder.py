"""The daemon serves the right store or refuses with the cause, whatever has befallen its folder."""

import os
import shutil
import sqlite3
import stat
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from faulty_disk import fill
from harness import MIB, ONE, assert_succeeded, code, wait_until
from namespaces import with_tiny_folder

TINY_JOURNAL = '[retention]\nage = "1ms"'


@pytest.fixture
def stopped(bus):
    """A daemon that has served, whose till is at 1."""
    bus.connect().count("till")
    assert bus.down() == 0
    return bus


def assert_refuses(bus, cause):
    status, said = bus.refusal()
    assert (status, cause in said) == (1, True), said


# The wrong store


@pytest.mark.parametrize("harm", ["emptied", "deleted"])
def test_a_lost_file_is_not_taken_for_a_new_store_until_the_folder_is_emptied(stopped, harm):
    file = stopped.data / "busbar.db"
    file.write_bytes(b"") if harm == "emptied" else file.unlink()
    for _ in range(2):
        assert_refuses(stopped, "missing or empty")
    shutil.rmtree(stopped.data)
    assert stopped.up().connect().total("till") == 0


def test_a_lost_file_can_be_restored_without_force(stopped):
    assert_succeeded(stopped.tool("backup", "backup"))
    (stopped.data / "busbar.db").write_bytes(b"")
    assert_succeeded(stopped.tool("restore", "backup"))
    assert stopped.up().connect().total("till") == 1


def test_a_url_that_is_added_without_migrating_is_refused_and_spoils_nothing(stopped, server, schema):
    stopped.write_config(server.store(schema))
    for _ in range(2):
        assert_refuses(stopped, "migrate")
    stopped.write_config()
    assert stopped.up().connect().total("till") == 1
    stopped.down()
    assert_succeeded(stopped.tool("migrate", "--to", server.url(), "--schema", schema))
    stopped.write_config(server.store(schema))
    assert stopped.up().connect_once_leading().total("till") == 1


def test_a_url_that_is_added_without_migrating_does_not_serve_another_bus(stopped, new_daemon, server, schema):
    other = new_daemon().up()
    other.connect_once_leading()
    other.down()
    stopped.write_config(server.store(schema))
    assert_refuses(stopped, "busbar.db")


@pytest.mark.parametrize("role", ["leader", "standby"])
@pytest.mark.parametrize("slip", ["no url", "another schema"])
def test_a_daemon_whose_store_is_in_a_database_serves_no_empty_one(new_daemon, server, schema, role, slip):
    bus = new_daemon().up()
    bus.connect_once_leading().count("till")
    if role == "standby":
        bus = new_daemon().up()
        wait_until(lambda: "Standing by" in bus.log)
    bus.down()
    bus.write_config("" if slip == "no url" else server.store(schema + "_misspelt"))
    assert_refuses(bus, "store.url")


def test_a_store_that_is_dropped_under_its_leader_is_not_made_anew(new_daemon, server, schema):
    bus = new_daemon().up()
    bus.connect_once_leading().count("till")
    server.sql(f"DROP SCHEMA {schema} CASCADE")
    wait_until(lambda: "has gone" in bus.log)
    assert server.sql(f"SELECT to_regnamespace('{schema}') IS NULL") == "t"


@pytest.mark.parametrize("tables", [["journal", "rows"], ["rows"], ["store"]], ids=" and ".join)
def test_emptied_tables_are_not_taken_for_a_new_store(new_daemon, server, schema, tables):
    bus = new_daemon().up()
    bus.connect_once_leading().count("till")
    bus.down()
    server.sql("TRUNCATE " + ", ".join(f"{schema}.{table}" for table in tables))
    status, said = bus.refusal()
    assert status == 1, said


# Files that go while they are served


def test_removing_the_lock_file_lets_in_neither_a_second_daemon_nor_a_restore(bus, new_bus):
    assert_succeeded(bus.tool("backup", "backup"))
    (bus.data / "lock").unlink()
    second = new_bus()
    second.data.symlink_to(bus.data)
    assert_refuses(second, "in use")
    assert "in use" in bus.tool("restore", "--force", "backup").stderr
    assert bus.connect().must("counter.add", "till", ONE)["seq"] == 1


@pytest.mark.parametrize("harm", ["folder deleted", "file deleted", "log deleted", "file replaced"])
def test_nothing_is_acknowledged_into_a_file_that_is_gone(bus, harm):
    client, file = bus.connect(), bus.data / "busbar.db"
    client.count("till")
    if harm == "folder deleted":
        shutil.rmtree(bus.data)
    elif harm == "file replaced":
        shutil.copy(file, bus.folder / "copy").rename(file)
    else:
        (file if harm == "file deleted" else bus.data / "busbar.db-wal").unlink()
    client.post("counter.add", "till", ONE)
    assert bus.process.wait(20) == 74
    assert not (client.socket.poll(100) and client.reply()["ok"])
    assert "busbar.db" in bus.log.splitlines()[-1]


# Damage


@pytest.fixture(params=["small", "large"])
def journalless(request, new_bus):
    """A daemon that keeps no journal. Only a small store is read whole at the start."""
    bus = new_bus(TINY_JOURNAL + "\n[workers.oven]").up()
    size = 1 if request.param == "small" else 100_000
    bus.connect().pour((("kv.set", f"a-{number}", {"value": "x" * size}) for number in range(100)), window=8)
    return bus


def checkpoint(bus, client):
    """Stops the daemon once all that it knows is in rows."""
    wait_until(lambda: client.read("stats")["journal_bytes"] == 0)
    assert bus.down() == 0


def replace_in_file(bus, old, new):
    file = bus.data / "busbar.db"
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


@pytest.mark.parametrize("damaged", [b"kv/wictim", b"kv/6ictim"], ids=["to a later one", "to an earlier one"])
def test_a_damaged_key_is_not_taken_for_an_absent_entity(journalless, damaged):
    bus, client = journalless, journalless.connect()
    client.pour(("kv.set", key, {"value": 1}) for key in ["victim", *(f"{a}-{n}" for a in "vz" for n in range(300))])
    checkpoint(bus, client)
    replace_in_file(bus, b"kv/victim", damaged)
    assert bus.tool("verify").returncode == 1
    client = bus.up().connect()
    assert code(client.ask("kv.patch", "victim", {"patch": 2})) == "internal"
    assert client.outcome("get", plugin="kv", key="victim") == "internal"
    assert client.outcome("list", plugin="kv", prefix="vi") == "internal"
    assert client.state("kv", "z-7") == {"value": 1}


def test_a_large_state_that_is_lost_is_not_taken_for_an_absent_entity(journalless):
    bus, client = journalless, journalless.connect()
    client.must("kv.set", "victim", {"value": "x" * 5000})
    checkpoint(bus, client)
    with closing(sqlite3.connect(bus.data / "busbar.db")) as database:
        database.executescript("DELETE FROM large_rows WHERE instr(key, CAST('victim' AS BLOB))")
    assert bus.up().connect().outcome("get", plugin="kv", key="victim") == "internal"


def test_a_damaged_timer_is_logged_and_stops_no_other(journalless):
    bus, client = journalless, journalless.connect()
    for name in ("before", "victim", "after"):
        client.read("schedule", name=name, command="oven.heat", key=name, data={"for": name.upper()}, after_ms=1)
    checkpoint(bus, client)
    replace_in_file(bus, b"VICTIM", b"VICTIN")
    client = bus.up().connect()
    assert {client.take()["key"] for _ in range(2)} == {"before", "after"}
    assert [timer["name"] for timer in client.read("timers")["timers"]] == ["before", "after"]
    assert "does not match its checksum" in bus.log


@pytest.mark.parametrize("name", ["high-water", "running", "digest.key"])
def test_rubbish_in_a_file_beside_the_store_does_not_keep_it_from_being_served(stopped, name):
    (stopped.data / name).write_bytes(b"\xff" * 7)
    assert stopped.up().connect().must("counter.add", "till", ONE)["state"] == {"value": 2}


# Backups


def test_a_backup_touches_nothing_but_its_target(stopped):
    folder = stopped.folder / "backups"
    others = [folder / name for name in ("monday.partial/notes", "monday.partial-wal", "tuesday.partial")]
    others[0].parent.mkdir(parents=True)
    for file in others:
        file.write_text("precious")
    for name in ("monday", "tuesday"):
        assert_succeeded(stopped.tool("backup", folder / name))
    assert set(folder.rglob("*")) == {*others, others[0].parent, folder / "monday", folder / "tuesday"}
    assert {file.read_text() for file in others} == {"precious"}


@pytest.mark.parametrize("kind", ["pipe", "link", "dangling link", "folder"])
def test_a_backup_replaces_only_a_regular_file(stopped, kind):
    target = stopped.folder / "target"
    if kind == "pipe":
        os.mkfifo(target)
    elif kind == "folder":
        target.mkdir()
    else:
        target.symlink_to(stopped.config if kind == "link" else "nowhere")
    before = stat.S_IFMT(target.lstat().st_mode), stopped.config.read_bytes()
    assert stopped.tool("backup", "--force", target).returncode == 1
    assert (stat.S_IFMT(target.lstat().st_mode), stopped.config.read_bytes()) == before


def test_a_store_that_was_migrated_away_is_not_backed_up_as_if_it_were_current(stopped, server, schema):
    assert_succeeded(stopped.tool("migrate", "--to", server.url(), "--schema", schema))
    done = stopped.run("backup", "--data-dir", stopped.data, "nightly")
    assert (done.returncode, "pg_dump" in done.stderr, (stopped.folder / "nightly").exists()) == (1, True, False)


@pytest.mark.parametrize("tool", ["verify", "restore"])
def test_a_copy_can_be_read_from_a_folder_that_cannot_be_written(stopped, tool):
    # Root may write anywhere, and no other user may enter pytest's folder.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="busbar-media-") as name:
        folder = Path(name)
        program, media = shutil.copy(stopped.program, folder), folder / "media"
        media.mkdir()
        shutil.copy(stopped.data / "busbar.db", media)
        for path, mode in [(media / "busbar.db", 0o444), (media, 0o555), (folder, 0o777)]:
            path.chmod(mode)
        arguments = ["--data-dir=media"] if tool == "verify" else ["--data-dir=new", "media/busbar.db"]
        done = subprocess.run([program, tool, *arguments], cwd=folder, user=user, capture_output=True, text=True)
    assert "up to seq 1," in done.stdout, done.stderr


# A full disk


def test_lowering_the_retention_frees_a_full_disk_however_many_entities_have_changed(new_disk):
    disk = new_disk()
    client = disk.boot()
    disk.set("lie")  # Its syncs copy whole files, which takes long at this size.
    client.pour((("kv.set", f"k{number}", {"value": [number, "x" * 100_000]}) for number in range(450)), window=8)
    disk.set("capacity", disk.used() + MIB)
    fill(client)
    disk.bus.write_config('[retention]\nsize = "1MiB"')
    client.read("reload")
    client.insist("counter.add", "till", ONE, id="sale")
    disk.bus.crash()
    client = disk.boot()
    assert [client.state("kv", f"k{number}")["value"][0] for number in (0, 200, 449)] == [0, 200, 449]


def test_a_restored_store_starts_on_a_full_disk(new_disk):
    disk = new_disk()
    disk.boot().count("till")
    assert_succeeded(disk.bus.tool("backup", "backup"))
    disk.bus.down()
    shutil.rmtree(disk.bus.data)
    assert_succeeded(disk.bus.tool("restore", "backup"))
    disk.set("capacity", disk.used())
    client = disk.boot()
    assert client.total("till") == 1
    disk.clear("capacity")
    assert client.insist("counter.add", "till", ONE, id="sale")["state"] == {"value": 2}


def test_a_full_temporary_folder_stops_no_commit(new_bus, tmp_path):
    bus = new_bus('[store]\ncache = "16MiB"').spawn({"TMPDIR": str(tmp_path)}, with_tiny_folder(tmp_path))
    client, count = bus.connect(), 60_000
    client.pour(("kv.set", str(number * 7_654_321 % 10**9), {"value": "x" * 400}) for number in range(count))
    assert (client.read("ping")["head"], bus.down()) == (count, 0)
