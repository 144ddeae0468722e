"""The right to repair: reading a state whole, putting one in place, and the raw journal."""

import json
from urllib.parse import quote

import pytest
import zmq
from harness import MIB, ONE, Connection, code, fetch, unused_port, wait_until

OVEN = '[workers.oven]\nsecret = ["unlock"]\nlease = "1m"'
LEFT = {"plugin": "oven", "key": "left"}
DOOR = {"plugin": "counter", "key": "door"}
HIDDEN = {"state": {"pin": 4711}, "view": "locked", "state_version": 3}


@pytest.fixture
def bus(new_bus):
    return new_bus(OVEN).up()


def serve(caller, worker, report, command="oven.heat", data=None, **more):
    caller.post(command, "left", data, **more)
    worker.report(worker.take(), **report)
    return caller.reply()


def test_a_raw_get_gives_the_whole_state_and_the_view_where_that_differs(bus, client):
    serve(bus.connect(), client, HIDDEN)
    client.count("door")
    assert client.read("get", **LEFT, raw=True) == HIDDEN | {"version": 1}
    assert client.read("get", **LEFT, raw=False) == {"version": 1, "state": "locked"}
    assert client.read("get", **DOOR, raw=True) == {"version": 2, "state": {"value": 1}, "state_version": 1}
    absent = client.read("get", plugin="oven", key="right", raw=True)
    assert (absent["version"], absent["state"]) == (0, None)


def test_a_put_is_a_change_without_data_that_survives_a_crash_and_takes_effect_once(bus, client):
    serve(bus.connect(), client, HIDDEN)
    put = LEFT | {"state": {"pin": 1234}, "view": "reset", "expect": 1}
    first = client.must("bus.put", data=put, id="mend", meta={"why": "lost pin"})
    assert first["result"] == {"seq": 2}
    bus.crash()
    client = bus.up().connect()
    assert client.must("bus.put", data=put, id="mend") == first | {"duplicate": True}
    assert code(client.ask("bus.put", data=put | {"state": {"pin": 9}}, id="mend")) == "id_reused"
    (change,) = client.read("changes", after=1)["changes"]
    assert {name: change[name] for name in change if name != "time"} == {
        **{"seq": 2, "prev": 1, **LEFT, "command": "bus.put", "id": "mend"},
        **{"state": "reset", "notices": [], "meta": {"why": "lost pin"}},
    }
    assert client.read("history", **LEFT)["changes"][0] == change
    assert "data" not in client.read("changes", after=1, raw=True)["changes"][0]
    assert "pin" not in json.dumps([client.read("status", id="mend"), client.read("trace", id="mend")])
    bus.connect().post("oven.heat", "left")
    task = client.take()
    assert (task["state"], task["version"], task["state_version"]) == ({"pin": 1234}, 2, 3)


def test_a_deleted_entity_that_had_a_view_is_not_put_back_without_one(bus, client):
    serve(bus.connect(), client, HIDDEN)
    serve(bus.connect(), client, {"delete": True})
    assert client.outcome("put", **LEFT, state=HIDDEN["state"], expect=0) == "bad_data"
    assert client.read("put", **LEFT, state=HIDDEN["state"], view="locked", expect=0) == {"seq": 3}


def test_a_put_creates_an_entity_and_is_published(bus, client):
    subscriber = bus.open_socket(zmq.SUB, bus.changes, subscribe=b"")
    subscriber.recv_multipart()
    client.read("put", **LEFT, **HIDDEN, expect=0)
    while (frames := subscriber.recv_multipart())[0] == b"bus/":
        pass
    assert (frames[0], json.loads(frames[1])["state"]) == (b"oven/left/", "locked")
    assert b"4711" not in frames[1]


def test_a_put_that_does_not_fit_changes_nothing(bus, client):
    serve(bus.connect(), client, HIDDEN)
    client.count("door")
    mend = LEFT | {"state": {"pin": 1}, "view": "v", "expect": 1}
    faults = [
        (mend | {"expect": 0}, "conflict"),
        (mend | {"expect": None}, "bad_data"),
        (mend | {"view": None}, "bad_data"),
        (mend | {"state": None}, "bad_data"),
        (mend | {"state_version": 0}, "bad_data"),
        (mend | {"plugin": "stove"}, "not_found"),
        (DOOR | {"state": {"value": "many"}, "expect": 2}, "bad_data"),
        (DOOR | {"state": {"value": 5}, "state_version": 2, "expect": 2}, "bad_data"),
    ]
    assert [client.outcome("put", **data) for data, _ in faults] == [expected for _, expected in faults]
    assert client.ask("bus.put", data=mend | {"expect": 7})["error"]["version"] == 1
    assert client.read("ping")["head"] == 2


def test_a_swift_plugin_goes_on_from_a_state_that_was_put(client):
    client.count("door")
    client.read("put", **DOOR, state={"value": 41}, expect=1)
    assert client.must("counter.add", "door", ONE)["state"] == {"value": 42}


def test_a_put_goes_ahead_of_commands_that_no_worker_has_taken(bus, client):
    callers = [bus.connect().submit("oven.heat", "left", id=name) for name in "ab"]
    assert client.read("put", **LEFT, state=0, expect=0) == {"seq": 1}
    for number, caller in enumerate(callers):
        task = client.take()
        assert (task["id"], task["state"]) == ("ab"[number], number)
        client.report(task, state=number + 1)
        assert caller.reply()["ok"]


@pytest.mark.parametrize(
    ("report", "outcome", "state"),
    [({"state": "hot"}, "conflict", "hot"), ({}, "ok", "mended"), ({"pass": True}, "ok", "mended")],
    ids=["changed", "unchanged", "passed"],
)
def test_a_put_waits_for_a_task_that_is_out(bus, client, report, outcome, state):
    for _ in range(2):
        bus.connect().submit("oven.heat", "left")
    task = client.take()
    mender = bus.connect().submit("bus.put", data=LEFT | {"state": "mended", "expect": 0})
    assert not mender.socket.poll(50)
    client.report(task, **report)
    assert code(mender.reply()) == outcome
    assert client.take()["state"] == state


def test_a_command_that_was_overtaken_by_a_put_has_its_expectation_checked_again(bus, client):
    caller = bus.connect().submit("oven.heat", "left", expect=0)
    client.read("put", **LEFT, state="mended", expect=0)
    assert code(caller.reply()) == "conflict"


def test_a_waiting_put_expires_and_a_repeat_of_one_takes_effect_once(bus, client):
    bus.connect().post("oven.heat", "left")
    task = client.take()
    put = LEFT | {"state": "mended", "expect": 0}
    assert code(client.ask("bus.put", data=put, expires_ms=20)) == "expired"
    menders = [bus.connect().submit("bus.put", data=put, id="mend") for _ in range(2)]
    client.report(task)
    assert [mender.reply()["result"] for mender in menders] == [{"seq": 1}] * 2


def test_the_largest_state_can_be_put_back_with_its_view(client):
    state, view = "s" * (MIB - 2), "v" * (MIB - 2)
    assert client.outcome("put", **LEFT, state=state + "s", expect=0) == "too_large"
    client.read("put", **LEFT, state=state, view=view, expect=0)
    assert client.read("get", **LEFT, raw=True) == {"version": 1, "state": state, "view": view, "state_version": 1}


def test_raw_changes_have_what_it_takes_to_run_each_command_again(bus, client):
    caller = bus.connect()
    caller.post("oven.heat", "left", {"to": 180})
    task = client.take()
    client.report(task, **HIDDEN, send=[{"command": "counter.add", "key": "door", "data": ONE}])
    caller.reply()
    wait_until(lambda: client.total("door"))
    serve(caller, client, {"state": 1, "view": 1}, "oven.unlock", {"pin": 4711})
    plain, raw = (client.read("changes", raw=raw)["changes"] for raw in (False, True))
    additions = [
        {"data": {"to": 180}, "whole": {"pin": 4711}, "state_version": 3},
        {"data": ONE, "state_version": 1, "follow_up": True},
        {"state_version": 1},
    ]
    assert raw == [change | more for change, more in zip(plain, additions, strict=True)]
    assert "4711" not in json.dumps(plain)
    assert raw[0]["time"] == task["time"]


def test_a_raw_and_a_plain_reader_that_wait_together_each_get_their_own_form(bus, client):
    readers = [bus.connect().submit("bus.changes", data={"raw": raw, "wait_ms": 15_000}) for raw in (True, False)]
    serve(bus.connect(), client, HIDDEN)
    assert ["whole" in reader.reply()["result"]["changes"][0] for reader in readers] == [True, False]


# The right


def test_no_other_right_implies_repair_and_it_implies_no_other(new_site):
    site = new_site(mender='repair = ["oven"]', root='repair = "*"').up()
    mender, root = site.connect("mender"), site.connect("root")
    serve(site.connect("operator"), site.operator, HIDDEN)

    def outcomes(client, entity):
        topic = entity["plugin"] + "/"
        return {
            client.outcome("get", **entity, raw=True),
            client.outcome("changes", topic=topic, raw=True),
            client.outcome("put", **entity, state={"value": 1}, view={"value": 1}, expect=99).replace("conflict", "ok"),
        }

    assert outcomes(site.operator, LEFT) == outcomes(mender, DOOR) == {"forbidden"}
    assert outcomes(mender, LEFT) == outcomes(root, DOOR) == {"ok"}
    for topic in ["", "oven"]:
        assert [each.outcome("changes", topic=topic, raw=True) for each in (mender, root)] == ["forbidden", "ok"]
    assert mender.read("changes", topic="oven/le", raw=True)["changes"][0]["whole"] == {"pin": 4711}
    assert {root.outcome("get", **LEFT), root.outcome("stats"), code(root.ask("oven.heat", "left"))} == {"forbidden"}
    mender.read("put", **LEFT, **HIDDEN | {"view": "mended"}, expect=1)
    assert site.operator.read("history", **LEFT)["changes"][0]["client"] == "mender"


def test_what_waits_is_forbidden_once_the_right_is_taken_away(new_site):
    site = new_site(mender='repair = "oven"\nread = ""').up()
    site.connect("operator").submit("oven.heat", "left")
    task = site.operator.take()
    put = site.connect("mender").submit("bus.put", data=LEFT | {"state": "mended", "expect": 0})
    reader = site.connect("mender").submit("bus.changes", data={"topic": "oven/", "raw": True, "wait_ms": 15_000})
    site.reload(mender='read = ""')
    site.operator.report(task)
    assert [code(put.reply()), code(reader.reply())] == ["forbidden"] * 2
    assert site.operator.state("oven", "left") is None


def test_the_control_socket_may_repair(new_site, tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('run')}/control"
    site = new_site(f'control = "{endpoint}"').up()
    control = Connection(site.bus.open_socket(zmq.DEALER, endpoint))
    control.read("put", **LEFT, **HIDDEN, expect=0)
    assert control.read("get", **LEFT, raw=True)["state"] == {"pin": 4711}


def test_the_dashboard_may_not_repair_even_on_an_open_bus(new_bus):
    port = unused_port()
    client = new_bus(f'http = "127.0.0.1:{port}"\n{OVEN}').up().connect()
    client.read("put", **LEFT, **HIDDEN, expect=0)

    def api(verb, **data):
        return fetch(port, f"/api/{verb}?data={quote(json.dumps(data))}")

    for response in [api("get", **LEFT, raw=True), api("changes", raw=True)]:
        assert code(json.loads(response.text)) == "forbidden"
    assert api("put", **LEFT, state=1, view=1, expect=1).status == 404
