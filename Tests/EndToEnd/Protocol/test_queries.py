"""bus.find and bus.count at their edges. test_query_model.py has the ordinary cases."""

import json
from datetime import timedelta

import pytest
from clocks import Machine
from harness import HOUR_MS, MIB, code
from plant import Plant
from query_model import found_keys, index, wait_for_indexes

SLOW = {f"value.p{number}": {"exists": False} for number in range(16)}


@pytest.fixture(params=["", index("v", "value") + index("n", "value.n")], ids=["scanned", "indexed"])
def plant(request, new_bus):
    plant = Plant(new_bus(), request.param)
    wait_for_indexes(plant.client)
    return plant


def store(client, values):
    client.pour(("kv.set", key, {"value": value}) for key, value in values.items())


def error(client, verb, **query):
    return client.ask(f"bus.{verb}", data={"plugin": "kv", **query})["error"]


def test_the_last_of_two_members_counts_and_an_escaped_name_is_the_same_name(plant):
    for key, value in [("twice", '{"n": 1, "n": 2}'), ("escaped", r'{"\u006e": 2}'), ("other", '{"n": 1}')]:
        plant.client.socket.send(f'{{"command": "kv.set", "key": "{key}", "data": {{"value": {value}}}}}'.encode())
        assert plant.client.reply()["ok"]
    assert found_keys(plant.client, where={"value.n": 2}) == ["escaped", "twice"]
    assert found_keys(plant.client, where={"value": {"eq": {"n": 2}}}) == ["escaped", "twice"]
    assert [group["count"] for group in plant.client.read("count", plugin="kv", by="value")["groups"]] == [2, 1]


def test_a_number_with_a_vast_exponent_is_compared_without_being_written_out(plant):
    ascending = ["-1e999999999999", "-1", "1e-999999999999", "1", "9e999999999998", "1e999999999999"]
    for place, number in enumerate(ascending):
        plant.client.socket.send(f'{{"command":"kv.set","key":"{9 - place}","data":{{"value":{number}}}}}'.encode())
        assert plant.client.reply()["ok"]
    assert found_keys(plant.client, order="value", limit=2) == list("987654")


def test_long_values_are_ordered_and_paged_up_to_their_limit(plant):
    store(plant.client, {key: "x" * 60_000 + last for key, last in zip("abc", "312", strict=True)})
    assert found_keys(plant.client, order="value", limit=1) == list("bca")
    store(plant.client, {"vast": "y" * 70_000})
    assert error(plant.client, "find", order="value")["code"] == "too_large"
    assert found_keys(plant.client, where={"value": "y" * 70_000}) == ["vast"]
    assert found_keys(plant.client, order="value", where={"value": {"lt": "y"}}) == list("bca")


def test_four_mebibytes_of_groups_are_too_large(plant):
    store(plant.client, {str(number): str(number) * (MIB - 1000) for number in range(5)})
    assert len(plant.client.read("count", plugin="kv", by="value", where={"value": {"lt": "3"}})["groups"]) == 3
    assert error(plant.client, "count", by="value")["code"] == "too_large"


def test_a_value_whose_ttl_ended_in_downtime_is_neither_found_nor_counted(new_bus):
    machine = Machine(new_bus())
    client = machine.start()
    client.pour(("kv.set", f"k{number}", {"value": 1, "ttl_ms": HOUR_MS if number else None}) for number in range(5000))
    machine.bus.crash()
    machine.set_clock(timedelta(hours=2))
    client = machine.boot()
    client.post("bus.count", data={"plugin": "kv", "where": {"value": 1}})
    client.post("bus.find", data={"plugin": "kv", "where": {"value": 1}})
    results = [client.reply()["result"] for _ in range(2)]
    assert [result.get("count") or len(result["entities"]) for result in results] == [1, 1]


def test_a_cursor_is_good_only_for_a_query_in_its_order(plant):
    store(plant.client, {key: {"n": number} for number, key in enumerate(["mine/a", "mine/b", "a", "b", "z"])})
    cursor = plant.client.read("find", plugin="kv", limit=1)["next"]
    assert found_keys(plant.client, prefix="mine/", after=cursor) == ["mine/a", "mine/b"]
    cursor = plant.client.read("find", plugin="kv", order="value.n", limit=1)["next"]
    assert found_keys(plant.client, prefix="mine/", order="value.n", after=cursor) == ["mine/b"]
    for cut in range(len(cursor)):
        assert plant.client.outcome("find", plugin="kv", order="value.n", after=cursor[:cut]) in ("ok", "bad_data")


@pytest.mark.parametrize("path", ["", "a\\", "a\\b"])
def test_a_malformed_path_is_named_wherever_it_stands(client, path):
    for verb, name, argument in [("find", "order", path), ("count", "by", path), ("count", "where", {path: 1})]:
        fault = error(client, verb, **{name: argument})
        assert fault["code"] == "bad_data" and name in fault["message"], fault


def test_a_path_or_an_operator_that_is_given_twice_is_bad_data(client):
    for where in ['{"a": 1, "a": 2}', '{"a": {"gt": 1, "gt": 2}}']:
        client.socket.send(f'{{"command": "bus.find", "data": {{"plugin": "kv", "where": {where}}}}}'.encode())
        assert code(client.reply()) == "bad_data", where
    assert '"gte"' in error(client, "find", where={"a": {"gteq": 1}})["message"]


def test_commands_and_a_change_of_the_indexes_go_on_during_searches(plant):
    store(plant.client, {f"k{number}": {"n": number} for number in range(20_000)})
    plant.client.must("kv.set", "k7", {"value": {"n": -1}})
    for _ in range(16):
        plant.caller.post("bus.count", data={"plugin": "kv", "where": {"value.n": {"gte": 0}}})
    plant.reload(index("n", "value.other"))
    plant.client.count("door")
    assert [plant.caller.reply()["result"]["count"] for _ in range(16)] == [19_999] * 16


def test_a_connection_has_sixteen_searches_and_they_show_nothing_once_it_has_lost_the_right(new_site):
    site = new_site(panel='read = "kv/"').up()
    store(site.operator, {f"k{number}": {"n": number} for number in range(20_000)})
    panel = site.connect("panel")
    site.list_clients(panel='read = "counter/"')
    for _ in range(17):
        panel.post("bus.find", data={"plugin": "kv", "order": "value.n", "where": SLOW})
    assert code(panel.reply()) == "busy"
    site.operator.read("reload")
    codes = [code(panel.reply()) for _ in range(16)]
    assert codes[-1] == "forbidden" and "ok" not in codes[codes.index("forbidden") :]


def test_a_swift_plugins_hidden_state_is_not_searched(new_bus):
    client = new_bus(index("hash", "passwordHash", plugin="account"), program="diner").up().connect()
    client.must("account.register", "ann", {"password": "eight or more", "displayName": "Ann"})
    wait_for_indexes(client)
    assert found_keys(client, "account", where={"passwordHash": {"gte": ""}}) == []
    assert found_keys(client, "account", where={"displayName": "Ann"}) == ["ann"]
    assert "argon" not in json.dumps(client.read("find", plugin="account", order="passwordHash"))
