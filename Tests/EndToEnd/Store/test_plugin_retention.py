"""A plugin's own age takes its changes out of the middle of the journal, and nobody skips them unawares."""

import random
from datetime import datetime, timezone

import pytest
from command_line import screen, values
from harness import HOUR_MS, ONE, assert_succeeded, code, wait_until
from plant import JAMMED, OPEN, STORES, THEN, Plant, serve, store_table


def brief(*plugins):
    return "[retention]\n" + "".join(f'plugins.{plugin}.age = "1ms"\n' for plugin in plugins)


def write(client, rounds=10):
    """Readings in `kv`, with counts among them. Returns the counts' seqs."""
    seqs = []
    for number in range(rounds):
        client.pour(("kv.set", f"probe-{probe}", {"value": [number, "x" * 2000]}) for probe in range(50))
        seqs.append(client.must("counter.add", "door", ONE)["seq"])
    return seqs


def wait_until_thinned(client, plugin="kv"):
    wait_until(lambda: not client.read("stats")["plugin_bytes"].get(plugin), 30)


def reason(client, verb, **arguments):
    reply = client.ask(f"bus.{verb}", data=arguments)
    return "ok" if reply["ok"] else reply["error"].get("reason")


@pytest.mark.parametrize("store", STORES)
def test_a_plugins_changes_go_and_every_read_that_needs_them_says_so(request, new_bus, store):
    plant, start = Plant(new_bus(), store=store_table(request, store)), datetime.now(timezone.utc).isoformat()
    plant.client.must("kv.set", "first", {"value": 1}, id="first")
    seqs = write(plant.client)
    before = plant.client.read("stats")
    assert 2_000_000 < before["plugin_bytes"]["kv"] < before["journal_bytes"]
    plant.reload(brief("kv"))
    wait_until_thinned(plant.client)
    plant.configure("")
    plant.restart()

    client, probe = plant.client, {"plugin": "kv", "key": "probe-7"}
    stats = client.read("stats")
    assert stats["journal_bytes"] < 100_000 and stats["plugin_bytes"]["counter"] == before["plugin_bytes"]["counter"]
    assert (client.state(**probe)["value"][0], client.read("count", plugin="kv")["count"]) == (9, 51)
    assert client.read("history", **probe) == {"changes": [], "next": None}
    assert [reason(client, "changes", after=after) for after in (0, seqs[-1] - 2, seqs[-1] - 1)] == ["pruned"] * 2 + [
        "ok"
    ]
    assert reason(client, "changes", since=start) == reason(client, "get", **probe, at=start) == "pruned"
    assert [change["seq"] for change in client.read("changes", since=start, topic="counter/")["changes"]] == seqs
    assert client.read("get", plugin="counter", key="door", at=start)["version"] == 0
    assert code(client.ask("kv.set", "first", {"value": 1}, id="first", age_ms=HOUR_MS)) == "id_expired"
    assert client.must("counter.add", "door", ONE, id="new", age_ms=0)["seq"] == seqs[-1] + 1
    assert_succeeded(plant.bus.tool("verify"))


def test_a_sparse_reader_is_told_of_later_holes_once_it_has_passed_the_earlier(new_bus):
    plant = Plant(new_bus(), brief("kv"))
    seqs = write(plant.client)
    wait_until_thinned(plant.client)
    first = plant.client.read("changes", limit=2)
    assert ([change["seq"] for change in first["changes"]], first["sparse"]) == (seqs[:2], True)
    assert reason(plant.client, "changes", after=first["next"]) == "pruned"
    rest = plant.client.read("changes", after=first["next"], sparse=True)
    assert ([change["seq"] for change in rest["changes"]], "sparse" in rest) == (seqs[2:], False)
    seqs += write(plant.client, 1)
    wait_until_thinned(plant.client)
    assert reason(plant.client, "changes", after=rest["next"]) == "pruned"
    assert [change["seq"] for change in values(plant.bus, "watch", "--consumer", "new", "--until-head")] == seqs
    assert [change["seq"] for change in values(plant.bus, "watch", "--sparse", "--until-head")] == seqs
    assert "gone" in plant.bus.run("watch", "--after", rest["next"], "--until-head").stderr


def test_a_consumer_holds_what_its_latest_topic_covers_even_across_a_crash(new_bus):
    plant = Plant(new_bus())
    plant.client.read("changes", consumer="audit", topic="k", after=0)
    seqs = write(plant.client)
    plant.configure(brief("kv", "counter"))
    plant.restart()
    wait_until_thinned(plant.client, "counter")
    assert len(plant.client.read("changes", consumer="audit", topic="k", limit=1000)["changes"]) == 500
    plant.client.read("changes", consumer="audit", topic="k", after=seqs[4])
    wait_until(lambda: reason(plant.client, "changes", topic="kv/", after=0) == "pruned")
    assert len(plant.client.read("changes", consumer="audit", topic="k", limit=1000)["changes"]) == 250
    plant.client.read("changes", consumer="audit", topic="lease/", after=seqs[4])
    wait_until_thinned(plant.client)


def test_what_a_removed_command_sent_still_runs(new_bus):
    plant = Plant(new_bus())
    plant.bake(state={"pin": 1}, view="locked", send=[OPEN | THEN | {"context": 7}, OPEN | {"after_ms": HOUR_MS}])
    plant.bake(refuse=JAMMED)
    plant.client.count("door")
    plant.reload(brief("oven"))
    wait_until_thinned(plant.client, "oven")
    plant.restart()
    assert plant.client.read("history", plugin="oven", key="left", all=True)["entries"] == []
    assert (len(plant.inspect()["timers"]), plant.inspect()["state"]) == (1, "locked")
    plant.client.report(plant.client.take("valve"), state="open")
    assert plant.heard()["context"] == 7
    assert_succeeded(plant.bus.tool("verify"))


def test_a_flow_is_not_called_unsettled_because_a_step_was_removed(new_bus):
    plant = Plant(new_bus(), brief("kv"))
    plant.send({"command": "kv.set", "key": "k", "data": {"value": 1}}, wait="flow")
    wait_until_thinned(plant.client)
    trace = plant.client.read("trace", id="bake")
    assert trace["settled"] and trace["pruned"] and {step["status"] for step in trace["steps"]} == {"done"}


def test_a_trace_has_the_unfinished_steps_behind_one_that_was_removed(new_bus):
    plant = Plant(new_bus())
    plant.send(OPEN)
    onward = [{"command": "no.such", "key": "k"}, {"command": "oven.cool", "key": "left"}]
    plant.client.report(plant.client.take("valve"), state=1, send=onward)
    wait_until(plant.parked)
    whole = plant.client.read("trace", id="bake")
    plant.reload(brief("valve"))
    wait_until_thinned(plant.client, "valve")
    trace = plant.client.read("trace", id="bake")
    assert ("pruned" in whole, trace["pruned"], trace["stuck"], trace["settled"]) == (False, True, True, False)
    left = {step["id"]: step["status"] for step in whole["steps"] if step["command"] != "valve.open"}
    assert {step["id"]: step["status"] for step in trace["steps"]} == left and len(trace["steps"]) == 3
    shown = screen(plant.bus, "trace", "bake")
    assert all(text in shown for text in ("no.such", "oven.cool", "no longer retained")), shown


def test_a_reader_is_not_stopped_by_holes_in_what_it_may_not_read(new_site):
    site = new_site(brief("kv"), panel='read = "counter/"').up()
    seqs = write(site.operator, 2)
    wait_until_thinned(site.operator)
    assert [change["seq"] for change in site.connect("panel").read("changes", after=0)["changes"]] == seqs


def test_a_then_stays_hidden_from_a_reader_when_the_change_that_it_tells_of_is_removed(new_site):
    site = new_site(brief("kv"), panel='read = "oven/"').up()
    send = [{"command": "kv.set", "key": "salary", "data": {"value": "HIDDEN"}} | THEN]
    serve(site.connect("operator"), site.operator, "oven.bake", "left", send=send)
    site.operator.report(site.operator.take(), state=1)
    wait_until_thinned(site.operator)
    (change,) = site.connect("panel").read("history", plugin="oven", key="left")["changes"]
    assert "HIDDEN" not in str(change)


@pytest.mark.parametrize(("store", "rounds"), [("sqlite", 8), ("postgres", 2)])
def test_amid_removals_erasures_and_kills_the_past_is_right_or_gone(request, new_bus, store, rounds):
    plant, chance, changes = Plant(new_bus(), store=store_table(request, store)), random.Random(19), []

    def write():
        key = chance.choice("abcdefgh")
        command = chance.choice(
            [("kv.set", key, {"value": chance.random()}), ("kv.delete", key), ("counter.add", key, ONE)]
        )
        if chance.random() < 0.03:
            command = "bus.erase", None, {"plugin": "kv", "key": key}
            for change in changes:
                change["state"] = None if (change["plugin"], change["key"]) == ("kv", key) else change["state"]
        if plant.client.must(*command).get("seq") or command[1] is None:
            changes.extend(plant.client.read("changes", after=len(changes))["changes"])

    def check():
        asked = chance.choice(changes)
        entity = {name: chance.choice(changes)[name] for name in ("plugin", "key")}
        own = [each for each in changes if entity.items() <= each.items()]
        earlier = [None, *(each["state"] for each in own if each["time"] <= asked["time"])]
        reply = plant.client.ask("bus.get", data=entity | {"at": asked["time"]})
        assert (
            reply["result"]["state"] == earlier[-1]
            if reply["ok"]
            else (code(reply), entity["plugin"]) == ("gone", "kv")
        )
        history = [each["seq"] for each in plant.client.read("history", **entity, limit=1000)["changes"]]
        assert history == [each["seq"] for each in own[::-1]][: len(history) if entity["plugin"] == "kv" else None]
        reply = plant.client.ask("bus.changes", data={"after": asked["seq"] - 1, "limit": 10_000})
        assert code(reply) == "gone" or len(reply["result"]["changes"]) == len(changes) - asked["seq"] + 1
        return reply["ok"]

    answered = set()
    for number in range(rounds):
        for _ in range(100):
            write()
        plant.reload(brief("kv"))
        if number % 2:
            wait_until_thinned(plant.client)
        plant.configure("")
        plant.restart()
        for _ in range(100):
            write()
        answered |= {check() for _ in range(60)}
    assert answered == {True, False}
    assert_succeeded(plant.bus.tool("verify"))


def test_kills_while_it_thins_lose_nothing_else_and_the_whole_journal_can_still_be_pruned(new_bus):
    plant, seqs = Plant(new_bus(), brief("kv")), []
    for _ in range(4):
        seqs += write(plant.client)
        plant.restart()
    wait_until_thinned(plant.client)
    assert [change["seq"] for change in plant.client.read("changes", topic="counter/", after=0)["changes"]] == seqs
    plant.reload('[retention]\nage = "1ms"')
    wait_until(lambda: plant.client.read("stats")["oldest"] == seqs[-1] + 1)
    # `oldest` moves as the commit that prunes begins, and these as it ends.
    wait_until(lambda: not any(plant.client.read("stats")["plugin_bytes"].values()))
    assert_succeeded(plant.bus.tool("verify"))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('plugins.fridge.age = "1d"', "retention.plugins.fridge"),
        ('plugins.kv.size = "1GiB"', "retention.plugins.kv.size"),
        ("plugins.kv.age = 5", "retention.plugins.kv.age"),
        ('plugins.kv = "1d"', "retention.plugins.kv"),
        ('age = "1h"\nplugins.kv.age = "61m"', "retention.plugins.kv.age"),
    ],
)
def test_a_bad_age_is_named_by_check(new_bus, line, named):
    done = new_bus(f"[retention]\n{line}").tool("check")
    assert done.returncode == 78 and named in done.stderr, done.stderr
