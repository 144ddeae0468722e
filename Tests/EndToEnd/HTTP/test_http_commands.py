"""POST /v1/commands, with curl: replies, statuses, ids and sizes."""

import json
import re
import subprocess

import pytest
from harness import MIB, ROOT, fetch, unused_port, wait_until
from http_kit import ADD, JSON, PING, finish
from relay import Relay

MANUAL = (ROOT / "proto-docs/http.md").read_text()
HEAT = {"command": "oven.heat", "key": "left"}
STATUSES = {
    code: int(status)
    for status, codes in re.findall(r"^\| (\d{3}) \| ([^|]*)\|", MANUAL, re.MULTILINE)
    for code in re.findall(r"`(\w+)`", codes)
}


def assert_error(answer, code):
    """The status is the one that the manual gives for the code."""
    assert answer.outcome == (STATUSES[code], code)
    assert answer.headers.get("retry-after", "").isdigit() == (answer.status in (429, 503))


def test_the_routes_are_off_by_default(new_bus):
    port = unused_port()
    new_bus(f'http = "127.0.0.1:{port}"').up()
    assert fetch(port, "/v1/commands", "POST", **JSON).status == 405
    assert [fetch(port, path).status for path in ("/v1/changes", "/v1/openapi.json")] == [404, 404]


def test_the_manuals_example_gets_the_reply_that_zeromq_gives(web):
    script = re.search(r"```sh\n(curl .*?)```", MANUAL, re.DOTALL)[1].replace("7452", str(web.port))
    done = subprocess.run(["sh", "-c", script], capture_output=True, check=True, timeout=20, env={"no_proxy": "*"})
    reply = json.loads(done.stdout)
    assert reply["state"] == {"value": 2}
    assert web.client.must("counter.add", "door-1", {"amount": 2}, id=reply["id"]) == reply | {"duplicate": True}


def test_bus_commands_and_long_numbers_go_through(web):
    assert web.post({"command": "kv.set", "key": "é/ü", "data": {"value": 10**40 + 1}}).outcome == (200, "ok")
    read = {"command": "bus.get", "data": {"plugin": "kv", "key": "é/ü"}}
    assert web.post(read).reply == {"ok": True, "result": {"version": 1, "state": {"value": 10**40 + 1}}}


def test_the_manual_has_a_status_for_every_code_that_a_request_can_get():
    table = (ROOT / "proto-docs/README.md").read_text()
    assert STATUSES.keys() == {"ok", *re.findall(r"^\| `(\w+)` \| (?:yes|no) \|", table, re.MULTILINE)} - {"gave_up"}


def test_each_fault_of_a_request_has_its_status(web):
    web.client.must(**ADD, id="taken")
    failures = {
        "bad_json": b'{"command": ',
        "bad_request": [],
        "bad_data": ADD | {"data": {}},
        "unknown_command": ADD | {"command": "counter.halve"},
        "not_found": {"command": "bus.trace", "data": {"id": "never"}},
        "conflict": ADD | {"expect": 0},
        "id_reused": ADD | {"key": "other", "id": "taken"},
        "out_of_order": ADD | {"id": "second", "after": "first"},
        "expired": ADD | {"expires": "2001-01-01T00:00:00Z"},
        "gone": {"command": "bus.changes", "data": {"after": 9}},
        "too_large": {"command": "kv.set", "key": "k", "data": {"value": "x" * MIB}},
        "refused": ADD | {"data": {"amount": 2**63 - 1}},
    }
    for code, request in failures.items():
        assert_error(web.post(request), code)
    assert_error(web.post(b""), "bad_json")
    assert web.head == 1


def test_a_forgotten_id_has_its_status(new_gateway):
    web = new_gateway('[retention]\nid_age = "1ms"').up()
    web.post(ADD, {"Idempotency-Key": "old"})
    wait_until(lambda: web.client.read("status", id="old")["status"] == "unknown")
    assert_error(web.post(ADD | {"age_ms": 60_000}, {"Idempotency-Key": "old"}), "id_expired")


def test_a_workers_troubles_have_their_statuses(new_gateway):
    web = new_gateway('[workers.oven]\n[workers.kiln]\ntimeout = "1ms"').up()
    assert_error(web.post({"command": "kiln.fire", "key": "k"}), "unavailable")
    waiting = web.begin(HEAT)
    web.client.report(web.client.take(), fail="The fan is stuck.")
    assert_error(finish(waiting), "internal")
    crowd = web.bus.connect(sndhwm=0, rcvhwm=0)
    for _ in range(10_002):
        crowd.post(**HEAT)
    assert crowd.reply()["error"]["code"] == "busy"
    assert_error(web.post(HEAT), "busy")


def test_a_lost_commit_and_a_standby_have_their_statuses(new_gateway, server, schema):
    with Relay(server, cuts_at=b"doomed") as relay:
        leader = new_gateway(server.store(schema, port=relay.port)).up()
        leader.bus.connect_once_leading()
        stream = leader.stream()
        assert_error(leader.post(ADD | {"key": "doomed"}), "unknown_outcome")
        assert leader.client.insist(**ADD)["seq"] == 1
        # The stream may have ended with the store's connection, but must not have skipped anything.
        change = stream.change() or leader.stream(headers={"Last-Event-ID": stream.place}).change()
        assert change["seq"] == 1
        standby = new_gateway(server.store(schema)).up()
        wait_until(lambda: standby.post(ADD).reply["error"]["code"] == "not_leader")
        assert_error(standby.post(ADD), "not_leader")
        assert_error(standby.get("/v1/changes"), "not_leader")
        assert standby.post(PING).reply["result"]["role"] == "standby"


def test_what_a_form_could_post_is_not_run(web):
    for kind in ("text/plain", "application/x-www-form-urlencoded", "application/jsonp", ""):
        assert web.post(ADD, {"Content-Type": kind}).outcome == (415, "bad_request"), kind
    assert web.post(ADD, {"Content-Type": "Application/JSON ; charset=utf-8"}).reply["seq"] == 1


def test_a_wrong_method_or_path_is_named(web):
    wrong = web.get("/v1/commands")
    assert (wrong.outcome, wrong.headers["allow"].split(", ")[0]) == ((405, "bad_request"), "POST")
    assert web.get("/v1/changes", JSON, body=ADD).outcome == (405, "bad_request")
    assert web.get("/v1/command", JSON, body=ADD).outcome == (404, "not_found")
    assert web.get("/api/ping", JSON, body=ADD).status == 405
    assert web.head == 0


def test_idempotency_key_is_the_id(web):
    key = {"Idempotency-Key": 'order "7" \\ é'}
    first = web.post(ADD, key).reply
    assert first["id"] == key["Idempotency-Key"]
    for request in (ADD, ADD | {"id": first["id"]}, ADD | {"id": None}):
        assert web.post(request, key).reply == first | {"duplicate": True}
    assert web.post(ADD | {"id": "another"}, key).outcome == (400, "bad_request")
    assert web.post(ADD, {"Idempotency-Key": first["id"] + "  "}).reply["duplicate"]
    assert web.post(ADD, key, "--header", "Idempotency-Key: another").outcome == (400, "bad_request")
    for bad in ("~mine", "x" * 129):
        assert web.post(ADD, {"Idempotency-Key": bad}).outcome == (400, "bad_request")
    assert web.head == 1


@pytest.mark.parametrize("how", ["Expect: 100-continue", "Expect:", "Transfer-Encoding: chunked"])
def test_sizes_are_limited_as_over_zeromq(web, how):
    def post(request):
        return web.post(request, None, "--header", how).outcome

    text = "x" * 900_000
    assert post({"command": "kv.set", "key": "k", "data": {"value": text}}) == (200, "ok")
    put = {"plugin": "oven", "key": "k", "state": [text], "view": text, "expect": 0}
    assert post({"command": "bus.put", "data": put}) == (200, "ok")
    for size in (MIB, 9 * MIB):
        assert post({"command": "kv.set", "key": "k", "data": {"value": "x" * size}}) == (413, "too_large")


def test_a_worker_can_serve_over_http_on_one_connection(web):
    connection = web.begin({"command": "bus.work", "data": {"plugin": "oven", "wait_ms": 15_000}})
    web.client.post(**HEAT)
    (task,) = finish(connection).reply["result"]["tasks"]
    work = {"plugin": "oven", "limit": 0, "done": [{"task": task["task"], "state": {"celsius": 200}}]}
    connection.request("POST", "/v1/commands", json.dumps({"command": "bus.work", "data": work}), JSON)
    assert finish(connection).status == 200
    assert web.client.reply()["state"] == {"celsius": 200}


def test_a_command_whose_sender_hung_up_is_found_by_its_id(web):
    connection = web.begin(HEAT | {"id": "once"})
    task = web.client.take()
    connection.close()
    web.client.report(task, state=1)
    assert web.post(HEAT | {"id": "once"}).reply["duplicate"]


def test_many_long_polls_hold_up_nothing(web):
    polls = [web.begin({"command": "bus.changes", "data": {"after": 0, "wait_ms": 15_000}}) for _ in range(200)]
    assert web.get("/healthz").status == 200
    assert web.post(ADD).status == 200
    assert [finish(poll).reply["result"]["next"] for poll in polls] == [1] * 200


def test_a_daemon_that_stops_answers_what_is_waiting(web):
    waiting = web.begin(HEAT)
    wait_until(lambda: web.client.read("stats")["workers"]["oven"]["waiting"])
    assert web.bus.down() == 0
    assert_error(finish(waiting), "unavailable")
