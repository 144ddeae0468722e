"""`Sandbox` and the daemon must give the same answers to searches, to reads of the past and to cron expressions."""

import random
import time
from datetime import datetime, timedelta, timezone
from functools import partial

import pytest
import query_model
from python_kit import Sandbox, busbar

ZONES = ["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu", "America/Nuuk"]
# Minutes, hours, days, months and weekdays.
CRON_FIELDS = [
    ["*", "0", "30", "*/20", "10-50/15", "15,45"],
    ["*", "0", "2", "23", "1-3", "*/5", "0,2,3"],
    ["*", "*", "*", "1", "29", "31", "*/2", "25-31"],
    ["*", "*", "*", "2", "MAR-apr", "9-11", "*/3"],
    ["*", "*", "*", "0", "7", "fri-sun", "1-5", "*/2"],
]
# The clocks of one of the zones change soon after each.
EVES = [datetime(2092, *day, tzinfo=timezone.utc) for day in [(3, 30), (4, 5), (4, 6), (9, 7), (10, 4), (10, 26)]]


@pytest.fixture
def both(bus):
    with busbar.Client(bus.commands) as client:
        yield Sandbox(built_ins=["kv", "counter"]), client


def answer_of(ask, world):
    try:
        return ask(world)
    except busbar.BusError as error:
        return type(error), error.code


def agreed(both, ask):
    """The answer of both, which may be an error's class and code."""
    in_sandbox, on_daemon = (answer_of(ask, world) for world in both)
    assert in_sandbox == on_daemon
    return on_daemon


@pytest.mark.parametrize("seed", range(3))
def test_random_searches(both, seed):
    chance = random.Random(seed)
    keys = [f"{chance.choice(query_model.PREFIXES)}{number}" for number in range(60)]
    commands = [busbar.Command("kv.set", key, query_model.random_state(chance)) for key in keys]
    commands = [each for each in commands if each.data["value"] is not None]
    commands += [busbar.Command("kv.delete", key) for key in keys[:5]]
    agreed(both, lambda world: [reply.seq for reply in world.batch(commands)])

    def search(world):
        found = list(world.find("kv", where, prefix=prefix, **sorting))
        groups = world.count_by("kv", by, where, prefix=prefix)
        # Arrays and objects tie with null, so such groups of one size can come in any order.
        ordered = [(None if isinstance(value, list | dict) else value, count) for value, count in groups]
        counts = {query_model.identity(value): count for value, count in groups}
        return found, world.count("kv", where, prefix=prefix), ordered, counts

    sizes = set()
    for _ in range(100):
        _, prefix, where = query_model.random_query(chance).values()
        by, order = query_model.random_path(chance), chance.choice([None, query_model.random_path(chance)])
        sorting = {"order": order, "descending": chance.random() < 0.5, "limit": chance.choice([None, None, 0, 3])}
        sizes.add(agreed(both, search)[1])
    assert len(sizes) > 10
    assert agreed(both, lambda world: list(world.entities("kv", "a")))


def test_searches_at_the_edge_of_what_is_allowed(both):
    agreed(both, lambda world: world.send("kv.set", "k", {"value": [1, {"": 2}]}).seq)
    paths = ["", ".", "value.", "value..0", "value\\", "value\\x", "value.0", "value.00", "value.-1", "value.+0"]
    conditions = [{}, {"like": 1}, {"lt": None}, {"gt": True}, {"lte": []}, {"in": 1}, {"exists": 1}, [], None]
    conditions += [{"in": [0] * count} for count in (0, 1000, 1001)]
    wheres = [{path: 1} for path in paths] + [{"value.0": condition} for condition in conditions]
    wheres += [{f"p{number}": {"exists": False} for number in range(count)} for count in (16, 17)]
    answers = {agreed(both, lambda world, where=where: world.count("kv", where)) for where in wheres}
    assert answers == {0, 1, (busbar.BadRequest, "bad_data")}
    for path in paths:
        agreed(both, lambda world, path=path: (list(world.find("kv", order=path)), world.count_by("kv", path)))


@pytest.mark.parametrize("read", ["get", "history", "inspect", "count"])
def test_reading_a_plugin_that_is_not_there(both, read):
    arguments = ["oven"] if read == "count" else ["oven", "k"]
    # A history is asked for only once it is iterated.
    assert agreed(both, lambda world: list(getattr(world, read)(*arguments))) == (busbar.NotFound, "not_found")


def test_reading_the_past_by_time(both):
    box, client = both
    for command, data in [
        ("kv.set", {"value": 1}),
        ("kv.set", {"value": 2}),
        ("kv.delete", {}),
        ("kv.set", {"value": 3}),
    ]:
        # No two changes may share a millisecond.
        time.sleep(0.003)
        client.send(command, "k", data)
        box.now = next(client.history("kv", "k")).time
        box.send(command, "k", data)

    def read(at, world):
        ending = {"until_head": True} if world is client else {}
        lists = [world.history("kv", "k", since=at), world.history("kv", "k", until=at)]
        lists.append(world.follow("kv/", since=at, **ending))
        return world.get("kv", "k", at=at).version, [[each.seq for each in entries] for entries in lists]

    times = [change.time + timedelta(milliseconds=offset) for change in box.follow() for offset in (-1, 0)]
    assert [agreed(both, partial(read, at))[0] for at in times] == [0, 1, 1, 2, 2, 0, 0, 4]


def upcoming(cron, zone, at):
    return lambda world: world.schedule("s", "counter.reset", "k", cron=cron, zone=zone, at=at).upcoming


@pytest.mark.parametrize("zone", ZONES)
def test_random_cron_expressions(both, zone):
    chance = random.Random(zone)
    for eve in EVES * 15:
        cron = " ".join(map(chance.choice, CRON_FIELDS))
        at = eve + timedelta(minutes=chance.randrange(-300, 1000), seconds=chance.choice([0, 0, 0.001]))
        agreed(both, upcoming(cron, zone, at))


def test_cron_expressions_at_the_edge_of_what_is_allowed(both):
    texts = ["@daily", " @Weekly ", "@hourly", "@monthly", "@yearly", "@reboot", "", "* * * *", "* * * * * *"]
    texts += ["0 0 29 2 */7", "0 0 30 2 *", "0 0 30 2 mon", "0 0 * * 7-0", "0 0 * * 0-0", "0\t0  * * sun-7"]
    minutes = [
        "60",
        "-1",
        "5-1",
        "*/0",
        "5/2",
        "1,",
        "*-5",
        "1-2-3",
        "*/2/2",
        "007",
        "jan",
        "*/65535",
        "*/65536",
        "\u0663",
    ]
    texts += [f"{minute} 0 * * *" for minute in minutes] + [f"{'0,' * count}0 0 * * *" for count in (507, 508)]
    zones = ["Europe/Berlni", "europe/berlin", "Europe", "posix/UTC", "Etc/GMT+5", "Europe//Berlin", ""]
    cases = [(text, None) for text in texts] + [("@daily", zone) for zone in zones]
    answers = {case: [answer_of(upcoming(*case, EVES[0]), world) for world in both] for case in cases}
    assert {case: each for case, each in answers.items() if each[0] != each[1]} == {}
