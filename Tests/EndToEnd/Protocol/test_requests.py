"""Envelopes, the fields of a request, ids, and the built-in plugins, on the commands socket."""

import json
import re

import pytest
import zmq
from harness import MIB, Bus, wait_until

ADD = '"command": "counter.add", "key": "k"'


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """One daemon for all the requests that must leave no trace."""
    with Bus(tmp_path_factory.mktemp("bus")) as bus:
        yield bus.up()


def exchange(client, body):
    client.socket.send(body.encode() if isinstance(body, str) else body)
    return client.reply()


def nested(depth):
    return "[" * depth + "]" * depth


def test_a_req_socket_gets_the_whole_outcome(bus):
    req = bus.open_socket(zmq.REQ, bus.commands)
    req.send_json({"command": "counter.add", "key": "door", "data": {"amount": 2}, "id": "first"})
    assert req.recv_json() == {
        "ok": True,
        "id": "first",
        "seq": 1,
        "version": 1,
        "state": {"value": 2},
        "notices": [{"name": "added", "data": {"amount": 2}}],
    }


@pytest.mark.parametrize("envelope", [[], [b""], [b"\x00\xff", b"", b"tag"], [b"hop"] * 16])
@pytest.mark.parametrize("body", [b'{"command": "bus.ping"}', b"junk"])
def test_the_frames_before_the_body_come_back(untouched, envelope, body):
    dealer = untouched.connect().socket
    dealer.send_multipart([*envelope, body])
    assert dealer.recv_multipart()[:-1] == envelope


def test_a_seventeenth_envelope_frame_drops_the_request(client):
    client.socket.send_multipart([b"hop"] * 17 + [b'{"command": "counter.reset", "key": "k"}'])
    stats = client.read("stats")
    assert (stats["rejected_inputs"], stats["head"]) == (1, 0)


@pytest.mark.parametrize("body", [b'\xef\xbb\xbf{"command":"bus.ping"}', b' {"command":"bus.ping"}\r\n\0\0'])
def test_a_byte_order_mark_and_a_terminator_are_skipped(untouched, body):
    assert exchange(untouched.connect(), body)["result"]["role"] == "leader"


BAD_REQUESTS = {
    "empty": (b"", "bad_json", "0"),
    "trailing comma": ('{"command": "bus.ping",}', "bad_json", "23"),
    "two values": ('{"command": "bus.ping"} {}', "bad_json", "24"),
    "latin-1": (b'{"key": "\xe9"}', "bad_json", "9"),
    "lone surrogate": (r'{"key": "\ud800"}', "bad_json", "surrogate"),
    "nan": (f'{{{ADD}, "data": {{"amount": NaN}}}}', "bad_json", "58"),
    "array": ("[]", "bad_request", "object"),
    "no command": ("{}", "bad_request", '"command"'),
    "no dot": ('{"command": "counter", "key": "k"}', "bad_request", "PLUGIN.NAME"),
    "no key": ('{"command": "counter.reset"}', "bad_request", '"key"'),
    "long key": (json.dumps({"command": "kv.delete", "key": "é" * 101}), "bad_request", "200 bytes"),
    "control in key": (r'{"command": "kv.delete", "key": "a\u0085"}', "bad_request", "control"),
    "reserved id": (f'{{{ADD}, "id": "~mine"}}', "bad_request", "~"),
    "misspelt field": (f'{{{ADD}, "expcet": 1}}', "bad_request", 'Did you mean "expect"?'),
    "repeated field": (f'{{{ADD}, "key": "l"}}', "bad_request", '"key" is repeated'),
    "negative expect": (f'{{{ADD}, "expect": -1}}', "bad_request", '"expect"'),
    "no such day": (f'{{{ADD}, "expires": "2031-02-29T00:00:00Z"}}', "bad_request", "RFC 3339"),
    "large meta": (f'{{{ADD}, "meta": {{"a": "{"x" * 1017}"}}}}', "bad_request", "1024"),
    "large body": (f'{{{ADD}, "data": {{"x": "{"x" * MIB}"}}}}', "too_large", str(MIB)),
    "deep": (f'{{"command": "kv.set", "key": "k", "data": {{"value": {nested(63)}}}}}', "too_large", "64"),
    "very deep": ("[" * 100_000, "too_large", "64"),
    "misspelt plugin": ('{"command": "countr.add", "key": "k"}', "unknown_command", '"counter"'),
    "misspelt command": ('{"command": "counter.ad", "key": "k"}', "unknown_command", '"counter.add"'),
    "misspelt bus command": ('{"command": "bus.pong"}', "unknown_command", '"bus.ping"'),
    "private command": ('{"command": "kv.expire", "key": "k"}', "unknown_command", "kv.expire"),
    "missing argument": (f"{{{ADD}}}", "bad_data", "data.amount"),
    "missing value": ('{"command": "kv.set", "key": "k"}', "bad_data", "data.value"),
    "unknown argument": (f'{{{ADD}, "data": {{"amount": 1, "by": 1}}}}', "bad_data", "by"),
    "repeated argument": (f'{{{ADD}, "data": {{"amount": 1, "amount": 1}}}}', "bad_data", "amount"),
    "fraction": (f'{{{ADD}, "data": {{"amount": 9007199254740993.5}}}}', "bad_data", "data.amount"),
    "quoted number": (f'{{{ADD}, "data": {{"amount": "3"}}}}', "bad_data", "data.amount"),
    "past 64 bits": (f'{{{ADD}, "data": {{"amount": {2**63}}}}}', "bad_data", "data.amount"),
    "vast exponent": (f'{{{ADD}, "data": {{"amount": 1e{"9" * 50}}}}}', "bad_data", "data.amount"),
    "past": (f'{{{ADD}, "data": {{"amount": 1}}, "expires": "2001-01-01T01:00:00+01:00"}}', "expired", "T00:00:00"),
    "absent plugin": ('{"command": "bus.get", "data": {"plugin": "kw", "key": "k"}}', "not_found", '"kv"'),
}


@pytest.mark.parametrize(("body", "code", "hint"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_is_told_its_fault_and_stores_nothing(untouched, body, code, hint):
    client = untouched.connect()
    error = exchange(client, body)["error"]
    assert (error["code"], error["retry"]) == (code, False)
    assert hint in error["message"]
    assert client.read("ping")["head"] == 0


def test_an_error_carries_an_id_that_follows_the_fault(untouched):
    assert exchange(untouched.connect(), '{"command": 7, "id": "mine"}')["id"] == "mine"


def test_a_request_may_reach_every_limit(client):
    start = f'{{"command": "kv.set", "key": "{"é" * 100}", "id": "{"i" * 128}", "meta": {{"a": "{"x" * 1016}"}}, '
    body = f'{start}"data": {{"value": {nested(62)}}}}}'.encode()
    assert exchange(client, body.ljust(MIB))["seq"] == 1


def test_a_state_cannot_be_patched_past_its_limit(client):
    client.must("kv.patch", "k", {"patch": {"a": "x" * 600_000}})
    assert client.ask("kv.patch", "k", {"patch": {"b": "x" * 600_000}})["error"]["code"] == "too_large"
    assert client.read("get", plugin="kv", key="k")["version"] == 1


def test_a_whole_number_may_be_spelt_any_way(client):
    for spelling in ["3.0", "1e2", "2500e-2", "-0", "1" + "0" * 170 + "e-170"]:
        reply = exchange(client, f'{{{ADD}, "data": {{"amount": {spelling}}}}}')
    assert reply["state"] == {"value": 129}


def test_a_stored_number_keeps_every_digit(client):
    number = b"123456789012345678901234567890.000000000000000000001"
    exchange(client, b'{"command": "kv.set", "key": "k", "data": {"value": %s}}' % number)
    client.post("bus.get", data={"plugin": "kv", "key": "k"})
    assert number in client.socket.recv()


def test_keys_that_only_look_alike_are_different_entities(client):
    values = [client.must("counter.add", key, {"amount": 1})["state"]["value"] for key in ["\u00e9", "e\u0301"]]
    assert values == [1, 1]


def test_pipelined_commands_to_one_entity_run_in_order(client):
    for number in range(500):
        client.post("counter.add", "k", {"amount": 1}, id=str(number))
    replies = [client.reply() for _ in range(500)]
    assert {int(reply["id"]): reply["state"]["value"] for reply in replies} == {n: n + 1 for n in range(500)}


def test_expect_guards_creation_update_and_recreation(client):
    version = client.must("kv.set", "k", {"value": 1}, expect=0)["version"]
    error = client.ask("kv.set", "k", {"value": 2}, expect=0)["error"]
    assert (error["code"], error["version"]) == ("conflict", version)
    assert client.must("kv.delete", "k", expect=version)["version"] == 0
    assert client.must("kv.set", "k", {"value": 3}, expect=0)["version"] == 3


def test_a_repeat_gets_the_first_reply_even_after_a_crash(bus, client):
    first = client.must("counter.add", "k", {"amount": 100}, id="once", expect=0)
    client.must("counter.add", "k", {"amount": 1})
    bus.crash()
    client = bus.up().connect()
    respelt = f'{{"data": {{ "\\u0061mount": 1e2 }}, {ADD}, "id": "once", "expires": "2001-01-01T00:00:00Z"}}'
    assert exchange(client, respelt) == first | {"duplicate": True}
    assert client.read("get", plugin="counter", key="k")["state"] == {"value": 101}
    assert client.read("status", id="once") == {"status": "done", "reply": first}


@pytest.mark.parametrize(
    ("command", "key", "data"),
    [("counter.reset", "k", {}), ("counter.add", "other", {"amount": 1}), ("counter.add", "k", {"amount": 2})],
)
def test_an_id_cannot_serve_another_command(client, command, key, data):
    client.must("counter.add", "k", {"amount": 1}, id="taken")
    assert client.ask(command, key, data, id="taken")["error"]["code"] == "id_reused"


def test_a_success_that_changed_nothing_is_stored_too(client):
    first = client.must("kv.delete", "k", id="early")
    assert first == {"ok": True, "id": "early", "version": 0, "state": None, "notices": []}
    client.must("kv.set", "k", {"value": 1})
    assert client.ask("kv.delete", "k", id="early") == first | {"duplicate": True}
    assert client.read("get", plugin="kv", key="k")["state"] == {"value": 1}


def test_a_refusal_is_stored_and_a_conflict_is_not(client):
    client.must("counter.add", "k", {"amount": 2**63 - 1})
    refusal = client.ask("counter.add", "k", {"amount": 1}, id="refused")
    assert refusal["error"]["reason"] == "overflow"
    assert client.ask("counter.reset", "k", id="reset", expect=9)["error"]["code"] == "conflict"
    assert client.read("status", id="reset") == {"status": "unknown"}
    assert client.must("counter.reset", "k", id="reset")["notices"] == [{"name": "reset", "data": {}}]
    assert client.ask("counter.add", "k", {"amount": 1}, id="refused") == refusal | {"duplicate": True}


def test_the_daemon_makes_ids_that_it_can_look_up_and_never_repeats(bus, client):
    replies = [client.must("kv.delete", "k") for _ in range(3)]
    bus.crash()
    client = bus.up().connect()
    replies += [client.must("kv.delete", "k") for _ in range(3)]
    assert len({reply["id"] for reply in replies}) == 6
    for reply in replies:
        assert re.fullmatch(r"~[!-~]{1,63}", reply["id"])
        assert client.read("status", id=reply["id"])["reply"] == reply


@pytest.mark.parametrize("guess", ["", "~", "~a-0-0", "~a-1-0", "~a--1-0", "~a-2rrvthnxtr-0-2rrvthnxtr", "~-" * 99])
def test_an_id_that_was_never_given_is_unknown(untouched, guess):
    client = untouched.connect()
    assert client.read("status", id=guess) == {"status": "unknown"}
    for command in ["bus.trace", "bus.retry", "bus.discard"]:
        assert client.ask(command, data={"id": guess})["error"]["code"] == "not_found"


def test_stats_count_plugin_commands_by_outcome(client):
    for _ in range(2):
        client.must("counter.reset", "k", id="twice")
    client.ask("counter.add", "k")
    client.ask("nothing.here", "k")
    stats = client.read("stats")
    assert (stats["commands"], stats["duplicates"]) == (4, 1)
    assert stats["errors"] == {"bad_data": 1, "unknown_command": 1}
    assert stats["outcomes"]["counter"] == {"ok": 2, "bad_data": 1}


def test_setting_an_equal_value_is_no_change(client):
    client.must("kv.set", "k", {"value": {"a": 1, "b": None}})
    reply = client.must("kv.set", "k", {"value": {"b": None, "a": 1.0}})
    assert "seq" not in reply
    assert reply["version"] == 1


def test_null_is_a_value(client):
    assert client.must("kv.set", "k", {"value": None})["state"] == {"value": None}
    assert client.read("get", plugin="kv", key="k")["version"] == 1


def test_a_patch_merges_objects_and_replaces_all_else(client):
    created = client.must("kv.patch", "k", {"patch": {"fan": {"on": True, "rpm": 9}, "tags": [1], "x": None}})
    assert created["state"]["value"] == {"fan": {"on": True, "rpm": 9}, "tags": [1]}
    merged = client.must("kv.patch", "k", {"patch": {"fan": {"rpm": None}, "tags": [None]}})
    assert merged["state"]["value"] == {"fan": {"on": True}, "tags": [None]}
    assert client.must("kv.patch", "k", {"patch": "off"})["state"]["value"] == "off"


def test_a_lease_has_one_holder_and_a_rising_token(client):
    def acquire(holder):
        return client.ask("lease.acquire", "arm", {"holder": holder, "ttl_ms": 600_000})

    token = acquire("a")["state"]["token"]
    assert acquire("a")["state"]["token"] == token
    assert acquire("b")["error"]["reason"] == "held"
    assert client.ask("lease.release", "arm", {"holder": "b"})["error"]["reason"] == "not_holder"
    released = client.must("lease.release", "arm", {"holder": "a"})
    assert released["state"] == {"holder": None, "token": token, "until": None}
    assert acquire("b")["state"]["token"] > token


def test_a_frame_past_the_limit_costs_only_its_connection(bus, client):
    sender = bus.connect()
    monitor = sender.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    sender.socket.send(b" " * (8 * MIB + 1))
    wait_until(lambda: monitor.poll(10))
    assert client.must("counter.reset", "k")["seq"] == 1
