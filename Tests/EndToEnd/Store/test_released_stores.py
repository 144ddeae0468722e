"""Every version opens the stores that earlier ones wrote. If a test here fails, mend the code and not the store.

Each store has one of everything twice: under `rows/`, which is checkpointed, and under `tail/`, which is only in the
journal. Tests/Stores/write_fixture.py wrote them.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timezone

import pytest
from erasing import erase, traces
from harness import ROOT, assert_succeeded, wait_until
from query_model import index, wait_for_indexes

ERAS = ("rows", "tail")
FORMATS = sorted((ROOT / "Tests/Stores").glob("format-*"))
assert FORMATS
CURRENT_FORMAT = 2


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def answers(folder):
    return json.loads((folder / "answers.json").read_text())


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def copy(request, new_bus, folder, answers, kind):
    """A daemon, not yet running, on a copy of the store."""
    if kind == "postgres":
        server = request.getfixturevalue("server")
        server.sql("DROP SCHEMA IF EXISTS busbar CASCADE;\n" + (folder / "postgres.sql").read_text())
        return new_bus(server.store("busbar") + answers["settings"])
    bus = new_bus(answers["settings"])
    bus.data.mkdir()
    shutil.copyfile(folder / "busbar.db", bus.data / "busbar.db")
    return bus


@pytest.fixture
def stored_format(request, copy, kind):
    """Reads the format of the copy."""
    if kind == "postgres":
        return lambda: int(request.getfixturevalue("server").sql("SELECT format FROM busbar.store"))
    return lambda: format_of(copy.data / "busbar.db")


def format_of(file):
    with closing(sqlite3.connect(file)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def known_part(actual, expected):
    """`actual` without the fields that the protocol has gained since `expected` was written down."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {name: known_part(value, expected[name]) for name, value in actual.items() if name in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [known_part(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def assert_answers(client, expected, is_restored=False):
    if is_restored:
        assert client.outcome("changes", consumer="audit") == "gone"
        client.read("changes", consumer="audit", after=expected["stats"]["consumers"]["audit"])
    for exchange in expected["exchanges"]:
        reply = client.ask(**exchange["request"])
        if exchange["request"]["command"] == "bus.ping":
            # Ids do not age in downtime that cannot be measured, so this moves on by as much.
            then = exchange["reply"]["result"]["ids_since"]
            assert then <= reply["result"]["ids_since"] <= datetime.now(timezone.utc).isoformat()
            reply["result"]["ids_since"] = then
        assert known_part(reply, exchange["reply"]) == exchange["reply"]
    assert known_part(client.read("stats"), expected["stats"]) == expected["stats"]


def test_a_released_store_gives_the_answers_that_it_gave_when_written(copy, answers, kind):
    assert_succeeded(copy.tool("verify"))
    client = copy.up().connect_once_leading()
    assert_answers(client, answers[kind], is_restored=kind == "postgres")
    (oven,) = (plugin for plugin in client.read("describe")["plugins"] if plugin["name"] == "oven")
    assert known_part(oven["commands"], answers["catalog"]) == answers["catalog"]
    # Loading a dump is a restore, which gives a store a new name.
    assert (client.read("ping")["store"] == answers[kind]["store"]) == (kind == "sqlite")


def test_the_work_left_in_a_released_store_can_be_finished(copy, answers, kind):
    client = copy.up().connect_once_leading()
    for _ in ERAS:
        (ring,) = client.read("work", plugin="bell", wait_ms=20_000)["tasks"]
        assert (ring["command"], ring["data"]) == ("bell.ring", {"times": 2})
        client.read("work", plugin="bell", limit=0, done=[{"task": ring["task"], "result": "rang"}])
        (rung,) = client.read("work", plugin="oven", wait_ms=20_000)["tasks"]
        assert (rung["command"], rung["key"], rung["data"]["result"]) == ("oven.rung", f"{ring['key']}/oven", "rang")
        assert (rung["state"], rung["state_version"]) == ({"to": 180, "pin": 1234}, 2)
        client.read("work", plugin="oven", limit=0, done=[{"task": rung["task"], "cancel": ["cool"]}])
    for parked in client.read("parked")["parked"]:
        client.read("discard", id=parked["id"])
    for era in ERAS:
        client.read("unschedule", name=era)
        client.must("kv.delete", f"{era}/expiring")
        client.must("lease.release", f"{era}/crane", {"holder": "north"})
    reply = client.must("counter.add", "pruned", {"amount": 1}, expect=1)
    assert (reply["seq"], reply["state"]) == (answers[kind]["stats"]["head"] + 5, {"value": 6})

    copy.crash()
    assert_succeeded(copy.tool("verify"))
    stats = copy.up().connect_once_leading().read("stats")
    assert (stats["pending"], stats["parked"], stats["timers"], stats["head"]) == (0, 0, 0, reply["seq"])


def test_a_released_stores_entities_can_be_inspected_and_their_flows_mended(copy, answers, kind):
    client = copy.up().connect_once_leading()
    for era in ERAS:
        oven = {"plugin": "oven", "key": f"{era}/oven"}
        seen = client.read("inspect", **oven)
        (timer,), (ring,), (parked,) = seen["timers"], seen["pending"], seen["parked"]
        assert (timer["name"], ring["data"], parked["data"]) == ("cool", {"times": 2}, {"amount": "many"})
        assert timer["from"] == ring["from"] == parked["from"] == oven
        assert client.read("inspect", plugin="bell", key=era)["pending"] == [ring]
        assert client.read("inspect", plugin="counter", key=f"{era}/till")["timers"][0]["name"] == era
        trace = client.read("trace", id=parked["id"])
        assert trace["stuck"] and [each["status"] for each in trace["steps"][0]["timers"]] == ["set"]
        for entry in (timer, ring, parked):
            client.read("discard", id=entry["id"])
        rung = client.take()
        assert (rung["key"], rung["data"]["error"]["reason"]) == (oven["key"], "discarded")
        client.report(rung)

        till = {"plugin": "counter", "key": f"{era}/till"}
        client.ask("counter.add", till["key"], {"amount": 8})
        refusal, *older = client.read("history", **till, all=True)["entries"]
        assert refusal["error"]["reason"] == "overflow"
        assert [each for each in older if "seq" in each] == client.read("history", **till)["changes"]
    assert_succeeded(copy.tool("verify"))


def test_a_released_store_can_be_indexed_searched_and_read_as_it_was(copy, answers, kind):
    copy.config.write_text(copy.config.read_text() + index("value", "value", plugin="counter"))
    client = copy.up().connect_once_leading()
    wait_for_indexes(client)
    result = client.read("find", plugin="counter", where={"value": {"gt": 1}}, order="value")
    assert ([each["key"] for each in result["entities"]], result["index"]) == (
        ["pruned", "rows/till", "tail/till"],
        "value",
    )
    for era in ERAS:
        entity = {"plugin": "kv", "key": f"{era}/deleted"}
        deletion, creation = client.read("history", **entity)["changes"]
        assert client.read("get", **entity, at=creation["time"]) == {"version": creation["seq"], "state": {"value": 1}}
        assert (
            client.read("changes", since=deletion["time"], topic=f"kv/{era}/deleted/")["changes"][-1]["seq"]
            == deletion["seq"]
        )
    assert_succeeded(copy.tool("verify"))


def test_what_a_released_version_stored_can_be_erased(request, copy, answers, kind):
    texts = {"x" * 600, '"pin"', "traceparent", '"many"'}
    client = copy.up().connect_once_leading()
    assert traces(request, copy, texts) == texts
    for era in ERAS:
        for topic in ["kv/large", "oven/oven", "counter/till", "counter/parked"]:
            plugin, key = topic.split("/")
            erase(client, plugin, f"{era}/{key}")
    assert traces(request, copy, texts) == set()
    assert_succeeded(copy.tool("verify"))
    copy.crash()
    client = copy.up().connect_once_leading()
    repeats = [client.ask("counter.add", "rows/till", {"amount": 1}, id=f"rows-{number}") for number in (1, 2)]
    assert [(each["ok"], each["erased"]) for each in repeats] == [(True, True), (False, True)]
    assert {timer["command"] for timer in client.read("timers")["timers"]} == {"kv.expire", "lease.expire"}
    assert (client.take("bell")["data"], client.read("stats")["parked"]) == ({"times": 2}, 0)


def test_a_plugins_own_age_reaches_what_a_released_version_stored(copy, answers, kind):
    client = copy.up().connect_once_leading()
    kept = client.read("changes", topic="counter/")["changes"]
    for consumer in ("audit", *ERAS):
        client.read("forget", consumer=consumer)
    copy.config.write_text(copy.config.read_text() + 'plugins.kv.age = "1ms"')
    client.read("reload")
    wait_until(lambda: client.read("changes", topic="kv/")["changes"] == [])
    assert client.read("changes", topic="counter/")["changes"] == kept
    assert client.state("kv", "tail/large") == {"value": "x" * 600}
    assert_succeeded(copy.tool("verify"))


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_released_store_can_be_migrated(copy, answers, folder, new_bus, server):
    schema = folder.name.replace("-", "_")
    done = copy.tool("migrate", "--to", server.url(), "--schema", schema)
    assert done.returncode == 0, done.stderr
    migrated = new_bus(server.store(schema) + answers["settings"]).up()
    assert_answers(migrated.connect_once_leading(), answers["sqlite"])


def test_only_serving_brings_a_released_store_to_the_current_format(copy, stored_format, folder, answers, kind):
    tools = [["check"], ["verify"]] + ([["backup", "copy"]] if kind == "sqlite" else [])
    for arguments in tools:
        assert_succeeded(copy.tool(*arguments))
        assert f"format-{stored_format()}" == folder.name
    store = copy.up().connect_once_leading().read("ping")["store"]
    copy.crash()
    assert stored_format() == CURRENT_FORMAT
    assert_succeeded(copy.tool("verify"))
    client = copy.up().connect_once_leading()
    assert_answers(client, answers[kind], is_restored=kind == "postgres")
    assert client.read("ping")["store"] == store


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_backup_before_an_upgrade_is_in_the_format_that_the_old_release_reads(copy, folder):
    assert_succeeded(copy.tool("backup", "copy"))
    assert f"format-{format_of(copy.folder / 'copy')}" == folder.name


def test_a_backup_of_a_released_format_can_be_restored(new_bus, folder, answers):
    bus = new_bus(answers["settings"])
    backup = shutil.copy(folder / "busbar.db", bus.folder / "backup")
    assert_succeeded(bus.tool("restore", backup))
    assert backup.read_bytes() == (folder / "busbar.db").read_bytes()
    client, expected = bus.up().connect(), answers["sqlite"]
    assert client.read("ping")["store"] != expected["store"]
    assert_answers(client, expected, is_restored=True)
