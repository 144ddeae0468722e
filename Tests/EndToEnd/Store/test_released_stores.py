"""Every version opens the stores that earlier ones wrote. If a test here fails, mend the code and not the store.

Each store has one of everything twice: under `rows/`, which is checkpointed, and under `tail/`, which is only in the
journal. Tests/Stores/write_fixture.py wrote them. From format 2 on, a second store in `additions` has what that
format added.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timezone

import pytest
from erasing import erase, traces
from harness import ROOT, assert_succeeded, unused_endpoint, wait_until
from query_model import index, wait_for_indexes

ERAS = ("rows", "tail")
FORMATS = sorted((ROOT / "Tests/Stores").glob("format-*"))
ADDITIONS = sorted((ROOT / "Tests/Stores").glob("format-*/additions"))
assert FORMATS and ADDITIONS
with_additions = pytest.mark.parametrize("folder", ADDITIONS, ids=lambda folder: folder.parent.name)
CURRENT_FORMAT = 2


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def answers(folder):
    # The home of a link is away.
    return json.loads((folder / "answers.json").read_text().replace("tcp://home", unused_endpoint()))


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


def assert_answers(client, expected):
    if client.read("ping")["store"] != expected["store"]:
        assert client.outcome("changes", consumer="audit") == "gone"
        client.read("changes", consumer="audit", after=expected["stats"]["consumers"]["audit"], sparse=True)
    for exchange in expected["exchanges"]:
        reply = client.ask(**exchange["request"])
        if exchange["request"]["command"] == "bus.ping":
            # Ids do not age in downtime that cannot be measured, so this moves on by as much.
            then = exchange["reply"]["result"]["ids_since"]
            assert then <= reply["result"]["ids_since"] <= datetime.now(timezone.utc).isoformat()
            reply["result"]["ids_since"] = then
        assert known_part(reply, exchange["reply"]) == exchange["reply"], (exchange["request"], reply)
    assert known_part(client.read("stats"), expected["stats"]) == expected["stats"]


def test_a_released_store_gives_the_answers_that_it_gave_when_written(copy, folder, answers, kind):
    assert_succeeded(copy.tool("verify"))
    client = copy.up().connect_once_leading()
    assert_answers(client, answers[kind])
    (oven,) = (plugin for plugin in client.read("describe")["plugins"] if plugin["name"] == "oven")
    assert known_part(oven["commands"], answers["catalog"]) == answers["catalog"]
    # Loading a dump is a restore, which gives a store a new name. So is copying a file that knows when it was made.
    is_renamed = client.read("ping")["store"] != answers[kind]["store"]
    if kind == "postgres" or folder.name == "format-1":
        assert is_renamed == (kind == "postgres")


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


def test_a_released_store_takes_a_batch_a_cron_schedule_and_a_group(copy, answers, kind):
    client = copy.up().connect_once_leading()
    moves = [{"command": "counter.add", "key": f"{era}/till", "data": {"amount": 1}} for era in ERAS]
    client.must("bus.batch", data={"commands": moves})
    due = client.read("schedule", name="rows", **moves[0], cron="@yearly")["due"]
    copy.crash()
    client = copy.up().connect_once_leading()
    assert [timer["due"] for timer in client.read("timers")["timers"] if timer["name"] == "rows"] == [due]
    deliveries = client.read("consume", group="audit", topic="counter/", wait_ms=20_000)["deliveries"]
    changes = sorted((change for each in deliveries for change in each["changes"]), key=lambda change: change["seq"])
    assert changes == client.read("changes", topic="counter/")["changes"]
    assert_succeeded(copy.tool("verify"))


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_released_store_can_be_migrated(copy, answers, folder, new_bus, server):
    schema = folder.name.replace("-", "_")
    done = copy.tool("migrate", "--to", server.url(), "--schema", schema)
    assert done.returncode == 0, done.stderr
    migrated = new_bus(server.store(schema) + answers["settings"]).up()
    client = migrated.connect_once_leading()
    assert client.read("ping")["store"] == answers["sqlite"]["store"]
    assert_answers(client, answers["sqlite"])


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
    assert_answers(client, answers[kind])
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
    assert_answers(client, expected)


# What format 2 added


@with_additions
def test_released_additions_give_the_answers_that_they_gave_when_written(request, copy, answers, kind):
    assert_succeeded(copy.tool("verify"))
    client = copy.up().connect_once_leading()
    assert_answers(client, answers[kind])
    wait_until(lambda: client.read("stats")["erasing"] == 0)
    assert traces(request, copy, ["<<erased", "<<aged", "<<kept"]) == {"<<kept"}


@with_additions
def test_a_released_group_goes_on_from_its_parked_changes(copy, answers, kind):
    client = copy.up().connect_once_leading()
    for parked in client.read("parked")["parked"]:
        client.read("retry", id=parked["id"])
    handled = []

    def handle():
        deliveries = client.read("consume", group="mail", wait_ms=100)["deliveries"]
        client.read("consume", group="mail", limit=0, done=[{"delivery": each["delivery"]} for each in deliveries])
        handled.extend(change for each in deliveries for change in each["changes"])
        return client.read("stats")["groups"]["mail"]["lag"] == 0

    wait_until(handle)
    found = sorted((change["key"], change["state"]["value"]) for change in handled)
    assert found == [(f"{era}/shelf", value) for era in ERAS for value in (-3, -2)]


@with_additions
def test_a_released_index_follows_new_commands(copy, answers, kind):
    client = copy.up().connect_once_leading()
    client.must("counter.add", "rows/cart", {"amount": 5})
    result = client.read("find", plugin="counter", where={"value": {"gte": 2}}, order="value")
    assert ([each["key"] for each in result["entities"]], result["index"]) == (["tail/cart", "rows/cart"], "value")
    assert_succeeded(copy.tool("verify"))


@with_additions
def test_a_released_link_knows_its_home_from_another_bus(copy, answers, kind, new_bus):
    (endpoint,) = re.findall(r'connect = "(.*)"', answers["settings"])
    new_bus(commands=endpoint).up()
    client = copy.up().connect_once_leading()
    wait_until(lambda: "forget the link" in client.read("stats")["links"]["north"].get("problem", ""))
    assert [client.state("gate", f"north/{era}") for era in ERAS] == [{"value": 1}] * 2
