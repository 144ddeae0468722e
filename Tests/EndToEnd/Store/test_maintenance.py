"""Looking after an SQLite store: retention, backup, restore, verify, and the stores that a daemon refuses."""

import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest
from harness import HOUR_MS, MIB, ONE, assert_succeeded, wait_until


def succeed(bus, *arguments):
    assert_succeeded(bus.tool(*arguments))


def count_to(client, total, key="till"):
    """Each command gets a commit, and so a block of the journal, of its own."""
    for number in range(1, total + 1):
        client.must("counter.add", key, ONE, id=f"{key}-{number}")


def till(client):
    return client.read("get", plugin="counter", key="till")["state"]


def oldest(client):
    return client.read("stats")["oldest"]


def write_megabytes(client, count):
    for number in range(count * 10):
        client.must("kv.set", f"bulk-{number % 3}", {"value": [number, "x" * 50_000]})


def edit(bus, script):
    with closing(sqlite3.connect(bus.data / "busbar.db")) as database:
        database.executescript(script)


def overwrite(path, old, new):
    contents = path.read_bytes()
    assert old in contents
    path.write_bytes(contents.replace(old, new))


def store_files(bus):
    """The contents of the store's file and its log. An empty log says the same as none."""
    files = [bus.data / "busbar.db", bus.data / "busbar.db-wal"]
    return [file.read_bytes() if file.exists() else b"" for file in files]


# Retention


def test_old_changes_are_pruned_and_all_that_is_unfinished_stays(new_bus):
    bus = new_bus('[retention]\nage = "100ms"\n[workers.oven]\n[workers.bell]').up()
    client, worker = bus.connect(), bus.connect()
    count_to(client, 3)
    client.must("kv.set", "door", {"value": "open", "ttl_ms": HOUR_MS})
    client.post("oven.heat", "left")
    (task,) = worker.read("work", plugin="oven", wait_ms=20_000)["tasks"]
    sends = [{"command": "bell.ring", "key": "hall"}, {"command": "counter.unheard_of", "key": "till"}]
    worker.read("work", plugin="oven", limit=0, done=[{"task": task["task"], "state": "hot", "send": sends}])
    assert client.reply()["seq"] == 5

    wait_until(lambda: oldest(client) == 6)
    error = client.ask("bus.changes", data={"after": 0})["error"]
    assert (error["code"], error["reason"], error["oldest"]) == ("gone", "pruned", 6)
    bus.crash()
    succeed(bus, "verify")

    client = bus.up().connect()
    assert client.read("history", plugin="counter", key="till")["changes"] == []
    assert [timer["key"] for timer in client.read("timers")["timers"]] == ["door"]
    assert [parked["command"] for parked in client.read("parked")["parked"]] == ["counter.unheard_of"]
    assert client.read("work", plugin="bell", wait_ms=20_000)["tasks"][0]["command"] == "bell.ring"
    reply = client.must("counter.add", "till", ONE, expect=3)
    assert (reply["seq"], reply["state"]) == (6, {"value": 4})


def test_a_consumers_backlog_outlives_the_age_limit_until_it_is_forgotten(new_bus):
    bus = new_bus().up()
    client = bus.connect()
    count_to(client, 5)
    client.read("changes", consumer="audit", after=2)
    bus.write_config('[retention]\nage = "1ms"')
    client.read("reload")

    wait_until(lambda: oldest(client) > 1)
    assert [change["seq"] for change in client.read("changes", consumer="audit")["changes"]] == [3, 4, 5]
    client.read("forget", consumer="audit")
    wait_until(lambda: oldest(client) == 6)


def test_the_size_limit_beats_a_consumer_and_the_files_stop_growing(new_bus):
    bus = new_bus('[retention]\nsize = "2MiB"').up()
    client = bus.connect()
    client.read("changes", consumer="audit", after=0)
    sizes = []
    for _ in range(5):
        write_megabytes(client, 8)
        wait_until(lambda: client.read("stats")["journal_bytes"] <= 2 * MIB)
        sizes.append(sum(file.stat().st_size for file in bus.data.glob("busbar.db*")))

    # The last three rounds write 24 MiB. The allowance is for where in a round the pruning happens to fall.
    assert sizes[-1] - sizes[-4] < 8 * MIB, sizes
    assert client.ask("bus.changes", data={"consumer": "audit"})["error"]["reason"] == "pruned"
    assert client.read("get", plugin="kv", key="bulk-1")["state"]["value"][0] == 79


@pytest.mark.parametrize("limit", ['id_age = "100ms"', "id_count = 2"])
def test_ids_are_forgotten_past_their_limit_and_ping_says_since_when(new_bus, limit):
    client = new_bus(f"[retention]\n{limit}").up().connect()
    count_to(client, 10)
    wait_until(lambda: client.read("status", id="till-1")["status"] == "unknown")
    assert client.read("ping")["ids_since"] > client.read("changes")["changes"][0]["time"]
    assert client.must("counter.add", "till", ONE, id="till-1")["state"] == {"value": 11}


# Backup and restore


def test_a_backup_under_load_restores_to_one_moment_under_a_new_name(bus, new_bus):
    client = bus.connect()
    count_to(client, 20)
    client.must("kv.set", "door", {"value": "open", "ttl_ms": HOUR_MS})
    client.read("changes", consumer="audit", after=7)
    with subprocess.Popen([bus.program, "backup", bus.folder / "copy.db", "--config", bus.config]) as backup:
        while backup.poll() is None:
            client.must("counter.add", "till", ONE)
    assert backup.returncode == 0
    assert not (bus.folder / "copy.db").stat().st_mode & stat.S_IRWXO

    second = new_bus()
    succeed(second, "restore", bus.folder / "copy.db")
    restored, original = second.up().connect(), client.read("ping")
    head = restored.read("ping")["head"]
    assert 21 <= head <= original["head"]
    assert till(restored) == {"value": head - 1}
    assert restored.must("counter.add", "till", ONE, id="till-20")["duplicate"]
    assert restored.read("timers") == client.read("timers")
    assert restored.read("stats")["consumers"] == {"audit": 7}
    error = restored.ask("bus.changes", data={"after": 1, "store": original["store"]})["error"]
    assert (error["code"], error["reason"]) == ("gone", "other_store")


def test_restore_needs_the_daemon_stopped_and_force_to_replace_a_store(bus):
    count_to(bus.connect(), 2)
    succeed(bus, "backup", "copy.db")
    bus.connect().must("counter.add", "till", ONE)
    running = bus.tool("restore", "copy.db", "--force")
    assert (running.returncode, "in use" in running.stderr) == (1, True)

    bus.crash()
    before = store_files(bus)
    unforced = bus.tool("restore", "copy.db")
    assert (unforced.returncode, "--force" in unforced.stderr) == (1, True)
    assert store_files(bus) == before

    succeed(bus, "restore", "copy.db", "--force")
    assert till(bus.up().connect()) == {"value": 2}


@pytest.mark.parametrize("fault", ["altered", "cut short", "empty", "absent"])
def test_a_bad_backup_never_replaces_a_store(bus, fault):
    bus.connect().must("kv.set", "door", {"value": "unlocked"})
    succeed(bus, "backup", "copy.db")
    bus.down()
    copy, before = bus.folder / "copy.db", store_files(bus)
    if fault == "altered":
        overwrite(copy, b"unlocked", b"UNLOCKED")
    elif fault == "absent":
        copy.unlink()
    else:
        copy.write_bytes(copy.read_bytes()[: 6000 if fault == "cut short" else 0])

    done = bus.tool("restore", "copy.db", "--force")
    assert (done.returncode, "copy.db" in done.stderr) == (1, True), done.stderr
    assert store_files(bus) == before


def test_a_backup_never_replaces_a_file_of_the_store_itself(bus):
    client = bus.connect()
    count_to(client, 1)
    for name in [file.name for file in bus.data.iterdir()] + ["MIGRATED"]:
        assert bus.tool("backup", f"data/../data/{name}", "--force").returncode == 1, name
    client.must("counter.add", "till", ONE)
    bus.crash()
    assert till(bus.up().connect()) == {"value": 2}


@pytest.mark.parametrize("arguments", [["backup", "copy.db"], ["verify"]])
def test_a_tool_makes_no_store_where_there_is_none(new_bus, arguments):
    bus = new_bus()
    assert bus.tool(*arguments).returncode == 1
    assert list(bus.folder.rglob("*.db*")) == []


def test_a_stop_says_so_if_a_reader_keeps_the_log(bus):
    client = bus.connect()
    count_to(client, 1)
    with closing(sqlite3.connect(f"file:{bus.data}/busbar.db?mode=ro", uri=True)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM journal")
        client.must("counter.add", "till", ONE)
        assert bus.down() == 0
    assert "stays in" in bus.log


def test_after_a_clean_stop_the_one_file_holds_everything(bus, new_bus):
    count_to(bus.connect(), 3)
    assert bus.down() == 0
    moved = new_bus()
    moved.data.mkdir()
    shutil.copy(bus.data / "busbar.db", moved.data)
    assert till(moved.up().connect()) == {"value": 3}


# Damage


@pytest.fixture
def stopped(new_bus):
    """A store with the counters `pruned` and `kept` in its rows, seqs 2 to 4 behind them, and 5 to 7 in its tail."""
    bus = new_bus().up()
    client = bus.connect()
    count_to(client, 1, "pruned")
    count_to(client, 3, "kept")
    client.read("changes", consumer="audit", after=1)
    # Pruning is the quickest way to a checkpoint.
    bus.write_config('[retention]\nage = "1ms"')
    client.read("reload")
    wait_until(lambda: oldest(client) == 2)
    count_to(client, 3, "tail")
    succeed(bus, "verify")
    bus.down()
    return bus


def row(key):
    return f"key = CAST(char(2) || 'counter/{key}' AS BLOB)"


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("UPDATE journal SET records = zeroblob(length(records)) WHERE seq = 3", ["checksum", "after seq 2, up to 3"]),
        ("DELETE FROM journal WHERE seq = 3", ["lacks the records 3 to 3"]),
        (f"UPDATE rows SET value = zeroblob(length(value)) WHERE {row('pruned')}", ["counter/pruned", "checksum"]),
        (f"DELETE FROM rows WHERE {row('kept')}", ["counter/kept", "missing"]),
    ],
    ids=["altered change", "missing change", "altered entity", "missing entity"],
)
def test_verify_names_the_damage(stopped, script, named):
    edit(stopped, script)
    before = store_files(stopped)
    done = stopped.tool("verify")
    assert done.returncode == 1
    assert [part for part in named if part not in done.stdout + done.stderr] == [], done.stdout + done.stderr
    assert store_files(stopped) == before
    assert stopped.tool("backup", "copy.db").returncode == 1
    assert list(stopped.folder.glob("copy.db*")) == []


def assert_refused_untouched(bus, named):
    before = store_files(bus)
    assert bus.spawn().process.wait(20) == 1
    assert named in bus.log.splitlines()[-1]
    assert store_files(bus) == before


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("PRAGMA user_version = 1000", "newer Busbar"),
        ("PRAGMA application_id = 7", "not a Busbar store"),
        ("UPDATE journal SET records = zeroblob(length(records)) WHERE seq = 7", "checksum"),
        ("DELETE FROM journal WHERE seq = 6", "lacks the records"),
    ],
    ids=["newer", "foreign", "altered tail", "gap in the tail"],
)
def test_a_newer_or_damaged_store_is_refused_and_left_untouched(stopped, script, named):
    edit(stopped, script)
    assert_refused_untouched(stopped, named)


def test_a_store_that_ends_short_of_its_checkpoint_is_refused(stopped):
    edit(stopped, "DELETE FROM journal WHERE seq >= 3")
    assert_refused_untouched(stopped, "journal")


def test_a_file_that_is_no_database_is_refused_and_left_untouched(new_bus):
    bus = new_bus()
    bus.data.mkdir()
    (bus.data / "busbar.db").write_text("Dear diary,\n" * 1000)
    assert_refused_untouched(bus, "busbar.db")


def test_a_restore_that_was_cut_short_is_not_taken_for_a_new_store(bus):
    count_to(bus.connect(), 1)
    succeed(bus, "backup", "copy.db")
    bus.down()
    (bus.data / "busbar.db").rename(bus.data / "busbar.db.partial")
    assert_refused_untouched(bus, "Run it again")
    succeed(bus, "restore", "copy.db")
    assert till(bus.up().connect()) == {"value": 1}


def test_no_file_of_the_store_is_open_to_other_users(new_bus):
    bus = new_bus().spawn(prefix=["sh", "-c", 'umask 022; exec "$@"', "sh"])
    count_to(bus.connect(), 1)
    assert [file.name for file in bus.data.iterdir() if file.stat().st_mode & 0o007] == []


def test_a_log_without_its_file_is_refused_and_left_untouched(bus):
    count_to(bus.connect(), 1)
    bus.crash()
    (bus.data / "busbar.db").write_bytes(b"")
    assert_refused_untouched(bus, "Restore a backup")


def test_verify_counts_no_deleted_entity(bus, client):
    for key in "ab":
        client.must("kv.set", key, {"value": 1})
    client.must("kv.delete", "a")
    assert bus.tool("verify").stdout.strip().endswith("up to seq 3, and 1 entity.")
