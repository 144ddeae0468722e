"""A command with `after` runs only if that id's outcome is on record, so a client can pipeline for one entity."""

import random

import pytest
from harness import ONE, assert_succeeded, code, wait_until
from plant import JAMMED, NOT_UNDERSTOOD, STORES, Plant, store_table


@pytest.fixture
def plant(new_bus):
    return Plant(new_bus())


def add(id, after=None, **more):
    return {"command": "counter.add", "key": "k", "data": ONE, "id": id, "after": after} | more


def bake(id, after=None, **more):
    return {"command": "oven.bake", "key": "left", "id": id, "after": after} | more


def chain(numbers, make=add):
    """Requests with these ids, each but the first after the one before it."""
    ids = [str(number) for number in numbers]
    return [make(id, after) for id, after in zip(ids, [None, *ids], strict=False)]


def post(connection, *requests):
    for request in requests:
        connection.post(**request)


def codes(connection, count):
    """The codes of so many replies, by id."""
    return {reply["id"]: code(reply) for reply in (connection.reply() for _ in range(count))}


def changed_ids(client):
    return [change["id"] for change in client.read("changes", limit=10_000)["changes"]]


def test_a_ping_says_that_the_daemon_takes_it(client):
    assert client.read("ping")["ordered"] is True


def test_a_chain_that_is_sent_without_waiting_runs_in_order(client):
    post(client, *chain(range(200)))
    assert [client.reply()["state"]["value"] for _ in range(200)] == list(range(1, 201))
    assert changed_ids(client) == [str(number) for number in range(200)]


def test_without_its_predecessor_nothing_runs_or_is_stored_and_the_id_stays_free(client):
    reply = client.ask(**add("second", "first"))
    assert (reply["id"], code(reply), reply["error"]["retry"]) == ("second", "out_of_order", True)
    assert (client.read("ping")["head"], client.read("status", id="second")) == (0, {"status": "unknown"})
    assert client.read("history", plugin="counter", key="k", all=True)["entries"] == []
    client.must(**add("first"))
    reply = client.must(**add("second", "first", data={"amount": 5}))
    assert (reply["state"], "duplicate" in reply) == ({"value": 6}, False)


def test_a_predecessor_that_comes_later_does_not_let_it_run(client):
    post(client, add("second", "first"), add("first"))
    assert codes(client, 2) == {"second": "out_of_order", "first": "ok"}
    assert changed_ids(client) == ["first"]


def test_a_command_needs_no_id_of_its_own_and_may_follow_one_for_another_entity(client):
    assert code(client.ask(**add(None, "first"))) == "out_of_order"
    client.must("kv.set", "elsewhere", {"value": 1}, id="first")
    assert client.must(**add(None, "first"))["state"] == {"value": 1}


@pytest.mark.parametrize(
    ("fields", "own_code", "is_on_record"),
    [
        ({"command": "counter.reset", "data": None}, "ok", True),
        ({"command": "lease.release", "data": {"holder": "nobody"}}, "refused", True),
        ({"data": {"amount": "many"}}, "bad_data", False),
        ({"command": "counter.halve"}, "unknown_command", False),
        ({"expect": 9}, "conflict", False),
        ({"expires": "2001-01-01T00:00:00Z"}, "expired", False),
        ({"surplus": 1}, "bad_request", False),
        ({"after": "never"}, "out_of_order", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_an_outcome_that_is_stored_lets_the_rest_of_a_chain_run(client, fields, own_code, is_on_record):
    post(client, add("first") | fields, add("second", "first"), add("third", "second"))
    theirs = "ok" if is_on_record else "out_of_order"
    assert codes(client, 3) == {"first": own_code, "second": theirs, "third": theirs}
    assert client.total("k") == (2 if is_on_record else 0)


@pytest.mark.parametrize(
    ("report", "own_code", "theirs"),
    [
        ({"state": 1}, "ok", "ok"),
        ({}, "ok", "ok"),
        ({"refuse": JAMMED}, "refused", "ok"),
        ({"fail": "The fan is stuck."}, "internal", "out_of_order"),
        ({"reject": NOT_UNDERSTOOD}, "bad_data", "out_of_order"),
    ],
    ids=["change", "no change", "refusal", "failure", "rejection"],
)
def test_a_command_waits_while_a_worker_has_its_predecessor_and_is_judged_in_its_turn(plant, report, own_code, theirs):
    for request in chain(range(3), bake):
        plant.caller.submit(**request)
    first = plant.client.take()
    assert (first["id"], plant.inspect()["waiting"]) == ("0", 3)
    plant.client.report(first, **report)
    for id in "12" if theirs == "ok" else "":
        task = plant.client.take()
        assert task["id"] == id
        plant.client.report(task, state=id)
    assert codes(plant.caller, 3) == {"0": own_code, "1": theirs, "2": theirs}
    assert plant.client.read("work", plugin="oven")["tasks"] == []


def test_a_predecessor_that_still_runs_for_another_entity_is_not_waited_for(plant):
    plant.caller.submit(**bake("first"))
    assert code(plant.caller.ask(**add("second", "first"))) == "out_of_order"


def test_a_predecessor_that_expires_in_line_takes_its_successor_with_it(plant):
    plant.caller.post(**bake("holder"))
    task = plant.client.take()
    post(plant.caller, bake("first", expires_ms=50), bake("second", "first"))
    assert codes(plant.caller, 1) == {"first": "expired"}
    plant.client.report(task)
    assert codes(plant.caller, 2) == {"holder": "ok", "second": "out_of_order"}


def test_a_command_does_not_overtake_one_that_was_turned_away_as_busy(plant):
    count = plant.client.read("describe")["limits"]["waiting_bytes"] // 2 // 1_000_000 + 3
    post(plant.caller, *chain(range(count), lambda id, after: bake(id, after, data={"bulk": "x" * 1_000_000})))
    turned_away = plant.caller.reply()
    assert code(turned_away) == "busy"
    plant.client.report(plant.client.take())
    late = plant.bus.connect().submit(**bake("late", turned_away["id"]))
    for number in range(1, int(turned_away["id"])):
        task = plant.client.take()
        assert task["id"] == str(number)
        plant.client.report(task)
    assert code(late.reply()) == "out_of_order"


def test_a_repeat_is_a_duplicate_whatever_its_after(client):
    client.must(**add("first"))
    reply = client.must(**add("second", "first"))
    for after in ["first", None, "never"]:
        assert client.ask(**add("second", after)) == reply | {"duplicate": True}
    assert code(client.ask(**add("second", "never", data={"amount": 2}))) == "id_reused"
    assert client.total("k") == 2


@pytest.mark.parametrize(("amount", "own_code"), [(1, "ok"), (2, "id_reused")])
def test_an_old_id_in_a_chain_lets_nothing_overtake_a_command_that_was_lost_before_it(client, amount, own_code):
    client.must(**add("old"))
    rest = [add("old", "lost", data={"amount": amount}), add("last", "old")]
    post(client, *rest)
    assert codes(client, 2) == {"old": own_code, "last": "out_of_order"}
    post(client, add("lost"), *rest)
    assert codes(client, 3) == {"lost": "ok", "old": own_code, "last": "ok"}
    assert changed_ids(client) == ["old", "lost", "last"]


def test_an_old_id_in_a_chain_lets_nothing_overtake_a_command_that_a_worker_then_fails(plant):
    plant.bake(request={"id": "old"}, state=1)
    post(plant.caller, bake("failing"), bake("old", "failing"), bake("last", "old"))
    assert codes(plant.caller, 1) == {"old": "ok"}
    plant.client.report(plant.client.take(), fail="The fan is stuck.")
    assert codes(plant.caller, 2) == {"failing": "internal", "last": "out_of_order"}


def test_a_chain_that_is_sent_again_on_a_new_connection_joins_the_one_that_waits(plant):
    again = plant.bus.connect()
    for request in chain(range(2), bake):
        plant.caller.submit(**request)
    for request in chain(range(3), bake):
        again.submit(**request)
    for number in range(3):
        plant.client.report(plant.client.take(), state=number)
    assert codes(again, 3) == dict.fromkeys("012", "ok")
    assert changed_ids(plant.client) == list("012")


def test_a_command_that_names_itself_never_runs(client):
    assert code(client.ask(**add("self", "self"))) == "bad_request"
    assert client.total("k") == 0


def test_another_clients_id_does_not_count(new_site):
    site = new_site(panel='send = "*"').up()
    panel = site.connect("panel")
    site.operator.must(**add("first"))
    assert code(panel.ask(**add("second", "first"))) == "out_of_order"
    panel.must(**add("first"))
    site.connect("panel").must(**add("second", "first"))
    assert site.total("k") == 3


def test_an_id_that_is_forgotten_is_not_on_record(new_bus):
    client = new_bus('[retention]\nid_age = "1ms"').up().connect()
    client.must(**add("first"))
    wait_until(lambda: client.read("status", id="first")["status"] == "unknown")
    assert code(client.ask(**add("second", "first"))) == "out_of_order"


@pytest.mark.parametrize("after", [7, True, [], {}, "", "~made", "a\tb", "x" * 129], ids=lambda value: repr(value)[:9])
def test_an_after_that_is_no_id_is_a_bad_request_that_names_it(client, after):
    reply = client.ask(**add("second", after))
    assert (reply["id"], code(reply)) == ("second", "bad_request") and "after" in reply["error"]["message"]


def test_a_bus_command_takes_none(client):
    client.must(**add("first"))
    batch = {"commands": [{"command": "counter.add", "key": "k", "data": ONE}]}
    for command, data in [("bus.ping", None), ("bus.batch", batch), ("bus.erase", {"plugin": "counter", "key": "k"})]:
        assert code(client.ask(command, data=data, after="first")) == "bad_request", command
    assert client.total("k") == 1


@pytest.mark.parametrize("store", STORES)
def test_a_crash_keeps_what_is_on_record_and_forgets_what_was_running(request, new_bus, store):
    plant = Plant(new_bus(), store=store_table(request, store))
    plant.client.must(**add("changed"))
    plant.bake(request={"id": "refused"}, refuse=JAMMED)
    plant.caller.post(**bake("running"))
    plant.client.take()
    plant.restart()
    found = [code(plant.client.ask(**add(None, after))) for after in ("changed", "refused", "running")]
    assert found == ["ok", "ok", "out_of_order"]


def test_going_back_to_the_first_unanswered_keeps_the_order_through_losses_and_power_cuts(new_disk):
    disk, chance, answered = new_disk(), random.Random(23), 0

    def send_window(client, size):
        """Loses some of the requests, though not the first. Returns how many it sent."""
        first, *rest = chain(range(answered, answered + size))
        arriving = [first, *(request for request in rest if chance.random() > 0.03)]
        post(client, *arriving)
        return len(arriving)

    for _ in range(4):
        client = disk.boot()
        for _ in range(5):
            replies = codes(client, send_window(client, 40))
            assert set(replies.values()) <= {"ok", "out_of_order"}
            while replies.get(str(answered)) == "ok":
                answered += 1
        send_window(client, 40)
        client.reply()
        disk.cut_power()
    ids = changed_ids(disk.boot())
    assert ids == [str(number) for number in range(len(ids))] and len(ids) > answered >= 20
    assert_succeeded(disk.bus.tool("verify"))
