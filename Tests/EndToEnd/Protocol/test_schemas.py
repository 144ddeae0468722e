"""Holds the schemas in proto-docs, and those from bus.describe, against what a daemon takes and says."""

import json
import re
from functools import cache, reduce

import pytest
import zmq
from harness import ROOT, Bus, Connection, unused_endpoint, wait_until
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from link_kit import link, status, wait_for_link, wait_for_problem
from query_model import index, wait_for_indexes

DOCS = ROOT / "proto-docs"
OVEN = '[workers.oven]\ncommands = ["heat", "unlock"]\nsecret = ["unlock"]\n[retry]\nattempts = 1'
ADD = {"command": "counter.add", "key": "k", "data": {"amount": 1}}
PLAN = ADD | {"name": "n", "after_ms": 3_600_000}


@cache
def document(file):
    return json.loads((DOCS / file).read_text())


def resolve(reference, base=None):
    """The schema with its references inlined and its objects closed, so that an undocumented field is a failure."""
    file, _, pointer = reference.partition("#")
    file = file or base

    def expand(node):
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        schema = {name: expand(value) for name, value in node.items() if name not in ("$ref", "$defs", "$schema")}
        if "$ref" in node:
            schema["allOf"] = [resolve(node["$ref"], file)]
        if node.get("type") == "object" and "properties" in node:
            schema.setdefault("additionalProperties", False)
        return schema

    return expand(reduce(dict.get, pointer.split("/")[1:], document(file)))


@cache
def validator(reference):
    return Draft202012Validator(resolve(reference))


def assert_fits(reference, value):
    error = best_match(validator(reference).iter_errors(value))
    assert not error, f"{error.json_path}: {error.message}\n{value}"


class CheckedConnection(Connection):
    """Validates each request that it sends, and each reply."""

    def __init__(self, dealer):
        super().__init__(dealer)
        self.succeeded = set()

    def post(self, command, key=None, data=None, **more):
        assert_fits("request.schema.json", {"command": command, "key": key, "data": data, **more})
        super().post(command, key, data, **more)

    def reply(self, within=20):
        reply = super().reply(within)
        assert_fits("reply.schema.json", reply)
        return reply

    def ask(self, command, key=None, data=None, **more):
        reply = super().ask(command, key, data, **more)
        if reply["ok"] and command.startswith("bus."):
            assert_fits(f"reply.schema.json#/$defs/{command}", reply["result"])
            self.succeeded.add(command)
        return reply


def checked(bus):
    return CheckedConnection(bus.open_socket(zmq.DEALER, bus.commands))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Bus(tmp_path_factory.mktemp("bus"), OVEN) as bus:
        yield bus.up()


@pytest.mark.parametrize("name", ["request", "reply", "change", "heartbeat"])
def test_the_schemas_are_json_schema(name):
    Draft202012Validator.check_schema(document(f"{name}.schema.json"))


def test_every_bus_command_and_all_that_is_published_fit_the_schemas(new_bus):
    bus = new_bus(OVEN).up()
    client, caller = checked(bus), checked(bus)
    subscriber = bus.open_socket(zmq.SUB, bus.changes, subscribe=b"")
    assert_fits("heartbeat.schema.json", json.loads(subscriber.recv_multipart()[1]))

    def work(**report):
        (task,) = client.read("work", plugin="oven", wait_ms=15_000)["tasks"]
        client.read("work", plugin="oven", limit=0, done=[{"task": task["task"], **report}, {"task": "old"}])

    for _ in range(2):
        client.must("counter.add", "k", {"amount": 1}, id="twice", wait="flow", meta={"by": "test"}, age_ms=0)
    client.must("kv.set", "k", {"value": [None], "ttl_ms": 1}, expect=0, expires_ms=60_000)
    client.must("lease.acquire", "k", {"holder": "a", "ttl_ms": 600_000})
    client.read("work", plugin="oven", limit=0, worker="w", release=0)
    client.read("work", plugin="oven", commands=[{"name": "heat", "summary": "Heats.", "schema": {"type": "object"}}])
    refused = {"command": "lease.release", "key": "k", "data": {"holder": "b"}}
    sends = [ADD, refused, {"command": "no.such", "key": "k", "name": "n"}, {"command": "oven.cool", "key": "k"}]
    caller.post("oven.heat", "k", id="bake", wait="flow", meta={"by": "test"}, expires="2999-01-01T00:00:00Z")
    work(state={"pin": 1}, view={}, state_version=2, notices=[{"name": "lit"}], result=1, send=sends, cancel=["x"])
    work(fail="The fan is stuck.")
    assert not caller.reply()["flow"]["settled"]
    wait_until(lambda: client.read("stats")["parked"] == 2)
    follow_up, timer = client.read("parked")["parked"]
    assert client.read("inspect", plugin="oven", key="k")["failures"]
    assert client.read("status", id=timer["id"])["parked"] and client.read("trace", id="bake")["stuck"]
    client.read("retry", id=follow_up["id"])
    work(reject={"code": "unknown_command", "message": "Ovens cool by themselves."})
    for entry in [follow_up, timer]:
        client.read("discard", id=entry["id"])
    client.read("schedule", **PLAN, every_ms=1000)
    for verb in ["ping", "describe", "timers", "pending", "reload"]:
        client.read(verb)
    for known in ["bake", follow_up["id"]]:
        client.read("status", id=known)
        client.read("trace", id=known)
    for plugin in ["counter", "kv", "lease", "oven"]:
        client.read("get", plugin=plugin, key="k")
        client.read("list", plugin=plugin, prefix="", limit=1)
        client.read("history", plugin=plugin, key="k", limit=1)
    client.must("kv.delete", "absent", id="idle")
    for plugin, key in [("lease", "k"), ("kv", "absent")]:
        assert client.read("history", plugin=plugin, key=key, all=True, limit=1)["entries"][0]["outcome"]
    client.read("inspect", plugin="counter", key="k")
    client.read("unschedule", name="n")
    wait_until(lambda: len(client.read("changes", consumer="c")["changes"]) == 6)
    page = client.read("list", plugin="kv")
    client.read("changes", after=page["head"], **{name: page[name] for name in ("store", "term", "readable")})
    client.read("forget", consumer="c", client="")
    raw = client.read("get", plugin="oven", key="k", raw=True)
    client.read("put", plugin="oven", key="k", state={"pin": 2}, view={}, state_version=2, expect=raw["version"])
    put = client.read("changes", raw=True)["changes"][-1]
    assert client.read("trace", id=put["id"])["steps"][0]["plugin"] == "oven"
    client.read("changes", since="2001-01-01T00:00:00Z", topic=["kv/", "oven/"], sparse=True)
    client.read("get", plugin="oven", key="k", at="2999-01-01T00:00:00Z")
    client.read("find", plugin="counter", where={"value": {"gt": 0, "in": [1, 2]}}, order="value", limit=1)
    assert client.read("count", plugin="lease", where={"holder": "a"}, by="holder")["groups"]
    for plugin in ["oven", "lease"]:
        client.read("erase", plugin=plugin, key="k")
        client.read("get", plugin=plugin, key="k", raw=True)
        client.read("history", plugin=plugin, key="k", all=True)
    assert client.must("oven.heat", "k", id="bake", wait="flow")["erased"]
    for step in client.read("trace", id="bake")["steps"]:
        client.read("status", id=step["id"])
    client.must(
        "bus.batch",
        data={"commands": [ADD, {"command": "kv.delete", "key": "j", "expect": 0}]},
        id="x" * 128,
        wait="flow",
    )
    assert client.ask("bus.batch", data={"commands": [ADD, refused]})["error"]["index"] == 1
    (delivery,) = client.read("consume", group="g", topic="counter/", start="oldest", wait_ms=15_000)["deliveries"]
    client.read("consume", group="g", done=[{"delivery": delivery["delivery"], "handled": 1, "park": "Odd."}])
    client.read("schedule", **ADD, name="n", cron="@daily", zone="Asia/Tokyo")
    for verb in ["parked", "timers", "stats"]:
        client.read(verb)
    client.read("forget", group="g")

    results = {name for name in document("reply.schema.json")["$defs"] if name.startswith("bus.")}
    assert client.succeeded == results == set(re.findall(r'"(bus\.\w+)"', json.dumps(document("request.schema.json"))))
    changes = 0
    while changes < 6:
        topic, body = subscriber.recv_multipart()
        assert_fits("heartbeat.schema.json" if topic == b"bus/" else "change.schema.json", json.loads(body))
        changes += topic != b"bus/"


def test_a_feeds_state_and_rejections_fit_the_schema(new_feed):
    feed = new_feed('command = "counter.add"\nlatest = true')
    feed.client = checked(feed.bus)
    assert feed.counts["last_message_ms"] is None
    assert "sample" in feed.rejection(b"door", b"\xff")


def test_follow_ups_that_wait_or_give_up_fit_the_schemas(new_bus):
    bus = new_bus(OVEN).up()
    client, lost = checked(bus), {"command": "no.such", "key": "k"}
    checked(bus).post("oven.heat", "k", id="bake")
    hasty = lost | {"key": "j", "attempts": 1, "expires_ms": 60_000, "meta": {"a": "b"}}
    client.report(client.take(), send=[lost, lost, hasty | {"then": "oven.cool", "context": [1]}])
    wait_until(lambda: [each["waits_for"] for each in client.read("pending")["pending"]] == ["parked", "worker"])
    (ended,) = [step for step in client.read("trace", id="bake")["steps"] if step["status"] == "gave_up"]
    client.read("status", id=ended["id"])
    client.read("parked")
    client.read("work", plugin="oven", release=1, commands=[{"name": "unlock"}])
    assert client.read("work", plugin="oven")["superseded"]
    assert client.read("schedule", name="n", command="oven.heat", key="k", after_ms=60_000)["warning"]


def test_an_index_and_a_journal_with_holes_fit_the_schemas(new_bus):
    client = checked(new_bus(index("v", "value") + '[retention]\nplugins.kv.age = "1ms"').up())
    client.count("a")
    client.must("kv.set", "k", {"value": 1})
    wait_until(lambda: client.outcome("changes", after=0) == "gone")
    assert client.read("changes", limit=1)["sparse"]
    assert wait_for_indexes(client) == [client.read("find", plugin="kv", order="value")["index"]]


def test_links_and_their_copies_fit_the_schemas(new_bus):
    home = new_bus().up()
    there = home.connect()
    there.count("early")
    client = checked(new_bus(link(home.commands) + link(unused_endpoint(), "south")).up())
    wait_for_link(client)
    client.must("gate.add", "north/k", {"amount": 1}, wait="flow", meta={"by": "test"})
    assert client.ask("gate.add", "north/k", {"amount": 1}, expect=0)["error"]["code"] == "conflict"
    there.read("erase", plugin="counter", key="early")
    wait_until(lambda: client.state("gate", "north/early") is None)
    changes = client.read("changes", raw=True, limit_bytes=1 << 20)["changes"]
    assert [(change["command"], "origin" in change) for change in changes] == [
        ("bus.link", True),
        ("gate.add", True),
        ("bus.erase", True),
    ]
    names = [client.read("get", plugin="gate", key=key)["link"].get("name") for key in ("north/k", "south/k", "k")]
    assert names == ["north", "south", None]
    assert "links" in [plugin["served_by"] for plugin in client.read("describe")["plugins"]]
    assert wait_for_problem(client, "south") and status(client, "south")["last_contact_ms"] is None
    client.read("schedule", name="n", command="gate.reset", key="south/k", after_ms=0)
    wait_until(lambda: "waits_for" in client.read("timers")["timers"][0])
    client.read("inspect", plugin="gate", key="south/k")
    client.read("forget", link="north")


def test_a_pruned_trace_and_a_secret_commands_replies_to_a_link_fit_the_schema(new_bus):
    bus = new_bus(OVEN + '\n[retention]\nplugins.kv.age = "1ms"').up()
    client, caller = checked(bus), checked(bus)
    for id, report in [
        ("link.1.a", {"refuse": {"reason": "wrong", "message": "No."}}),
        ("link.1.b", {"send": [{"command": "kv.set", "key": "k", "data": {"value": 1}}]}),
    ]:
        caller.post("oven.unlock", "k", id=id)
        client.report(client.take(), **report)
        assert caller.reply()["secret"]
    wait_until(lambda: client.read("trace", id="link.1.b").get("pruned"))


def test_a_standbys_replies_fit_the_schema(new_daemon):
    new_daemon().up().connect_once_leading()
    client = checked(new_daemon().up())
    assert [client.read(verb)["role"] for verb in ("ping", "stats")] == ["standby"] * 2
    assert client.ask(**ADD)["error"]["code"] == "not_leader"


def test_errors_fit_the_schema(new_bus):
    client = checked(new_bus('[workers.oven]\ntimeout = "1ms"').up())
    client.must(**ADD, id="taken")
    failures = {
        "unknown_command": {"command": "no.such", "key": "k"},
        "bad_data": ADD | {"data": {}},
        "too_large": {"command": "kv.set", "key": "k", "data": {"value": "x" * (1 << 20)}},
        "expired": ADD | {"expires": "2001-01-01T00:00:00Z"},
        "id_reused": ADD | {"key": "other", "id": "taken"},
        "out_of_order": ADD | {"after": "never"},
        "conflict": ADD | {"expect": 0},
        "refused": ADD | {"data": {"amount": 2**63 - 1}, "wait": "flow"},
        "not_found": {"command": "bus.trace", "data": {"id": "never"}},
        "gone": {"command": "bus.changes", "data": {"after": 99}},
        "unavailable": {"command": "oven.heat", "key": "k"},
    }
    assert [client.ask(**request)["error"]["code"] for request in failures.values()] == list(failures)
    for body, code in [(b"{", "bad_json"), (b"{}", "bad_request")]:
        client.socket.send(body)
        assert client.reply()["error"]["code"] == code


def test_a_forgotten_id_fits_the_schema(new_bus):
    client = checked(new_bus('[retention]\nid_age = "1ms"').up())
    client.must(**ADD, id="old")
    wait_until(lambda: client.read("status", id="old")["status"] == "unknown")
    assert client.ask(**ADD, id="old", age_ms=60_000)["error"]["code"] == "id_expired"


def test_a_listed_clients_traffic_fits_the_schemas(new_bus):
    server, own = zmq.curve_keypair(), zmq.curve_keypair()
    rights = 'send = ["*"]\nread = ["counter/"]\nadmin = true'
    bus = new_bus(f'[security]\nsecret_key_file = "key"\n[clients.panel]\nkey = "{own[0].decode()}"\n{rights}')
    (bus.folder / "key").touch(0o600)
    (bus.folder / "key").write_bytes(server[1])
    keys = {"curve_serverkey": server[0], "curve_publickey": own[0], "curve_secretkey": own[1]}
    client = CheckedConnection(bus.up(**keys).open_socket(zmq.DEALER, bus.commands, **keys))
    client.must(**ADD)
    client.read("schedule", **PLAN)
    assert client.read("changes")["changes"][0]["client"] == client.read("timers")["timers"][0]["client"] == "panel"
    assert "state" not in client.must("kv.set", "k", {"value": 1})
    assert client.ask("bus.get", data={"plugin": "kv", "key": "k"})["error"]["code"] == "forbidden"


# Values of every type, at and beyond each bound. Lengths are in ASCII, since a schema cannot count bytes.
PROBES = [
    *[None, True, -1, 0, 1, 2.0, 2.5, 10_000, 10_001, 60_000, 60_001, 4 << 20, (4 << 20) + 1],
    *[3_155_760_000_000, 3_155_760_000_001, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1],
    *["", "x", "~x", "flow", "a\tb", "a\x9f", "x" * 128, "x" * 129, "x" * 200, "x" * 201],
    *["2999-01-01T00:00:00.5+01:00", "2999-01-01", "Counter.add", "counter.", "counter.add.more"],
    *[[], {}, {"a": "b"}, {"a": 1}],
]


def variations(example):
    """The object with each member left out, with each replaced by each probe, and with one too many."""
    for name in example:
        yield {other: value for other, value in example.items() if other != name}
        yield from (example | {name: probe} for probe in PROBES)
    yield example | {"surplus": 1}


def is_well_formed(client, request):
    client.socket.send_json(request)
    return client.reply().get("error", {}).get("code") not in ("bad_request", "bad_data")


def test_the_request_schema_and_the_daemon_agree_on_the_fields(shared):
    client = shared.connect()
    example = {"command": "no.such", "key": "k", "data": {}, "id": "i", "expect": 0, "expires": None, "wait": "commit"}
    for request in variations(example | {"meta": {}, "expires_ms": 60_000, "age_ms": 0, "after": "h"}):
        assert validator("request.schema.json").is_valid(request) == is_well_formed(client, request), request


def test_the_request_schema_and_the_daemon_agree_that_a_bus_command_follows_nothing(shared):
    for after, is_taken in [("h", False), (None, True)]:
        request = {"command": "bus.ping", "after": after}
        assert validator("request.schema.json").is_valid(request) == is_taken
        assert is_well_formed(shared.connect(), request) == is_taken


BUS_ARGUMENTS = {
    "ping": {},
    "get": {"plugin": "kv", "key": "k", "raw": False, "at": None},
    "erase": {"plugin": "kv", "key": "erased"},
    "find": {"plugin": "kv", "prefix": "", "where": {}, "order": "a", "descending": True, "limit": 1},
    "count": {"plugin": "kv", "prefix": "", "where": {}, "by": "a"},
    "put": {"plugin": "oven", "key": "put", "state": 1, "view": None, "state_version": 1, "expect": 99_999},
    "list": {"plugin": "kv", "prefix": "", "after": "", "limit": 1, "limit_bytes": 1},
    "history": {"plugin": "kv", "key": "k", "before": 1, "limit": 1, "all": None, "since": None, "until": None},
    "inspect": {"plugin": "kv", "key": "k"},
    "changes": {"after": 0, "consumer": "c", "topic": "", "store": "another", "limit": 1, "wait_ms": 0}
    | {"term": "another", "readable": ["kv/"], "raw": False, "sparse": False, "since": None, "limit_bytes": 1},
    "forget": {"consumer": "c", "client": "c", "group": None, "link": None},
    "batch": {"commands": [ADD]},
    "consume": {"group": "g", "start": "head", "limit": 0, "lease_ms": 1, "done": []},
    "status": {"id": "i", "client": "c"},
    "trace": {"id": "i", "client": "c"},
    "schedule": {"name": "n", "command": "no.such", "key": "k", "data": {}, "at": None, "after_ms": 1, "every_ms": 1},
    "unschedule": {"name": "n", "client": "c"},
    "timers": {"limit": 1},
    "parked": {"limit": 1},
    "pending": {"limit": 1},
    "retry": {"id": "i"},
    "discard": {"id": "i"},
    "work": {"plugin": "oven", "limit": 0, "done": [], "commands": [], "worker": "w", "release": 0},
}


@pytest.mark.parametrize(("verb", "arguments"), BUS_ARGUMENTS.items(), ids=BUS_ARGUMENTS)
def test_the_request_schema_and_the_daemon_agree_on_a_bus_commands_arguments(shared, verb, arguments):
    client = shared.connect()
    for data in [None, *variations(arguments)]:
        request = {"command": f"bus.{verb}", "data": data}
        assert validator("request.schema.json").is_valid(request) == is_well_formed(client, request), request


def test_the_request_schema_and_the_daemon_agree_on_conditions(shared):
    client, operators = shared.connect(), dict.fromkeys(["eq", "ne", "lt", "lte", "gt", "gte", "contains"], 1)
    wheres = [{"a": each} for each in [*PROBES, *variations(operators | {"in": [], "exists": True})]]
    wheres += [{path: 1} for path in ["", ".", "a.", ".a", "a..b", "a.0", "a\\.b", "a\\\\", "a\\", "a\\b"]]
    wheres += [{"a": {"in": [0] * count}} for count in (1000, 1001)]
    wheres += [dict.fromkeys(map(str, range(count)), 1) for count in (16, 17)]
    for where in wheres:
        request = {"command": "bus.count", "data": {"plugin": "lease", "where": where}}
        assert validator("request.schema.json").is_valid(request) == is_well_formed(client, request), request


def test_the_request_schema_and_the_daemon_agree_on_steps_deliveries_cron_and_what_to_forget(shared):
    client, step = shared.connect(), {"command": "no.such", "key": "k", "data": {}, "expect": 0}
    reports = [*variations({"delivery": "old", "handled": 0, "fail": "No.", "park": None, "extend": None})]
    reports += variations({"delivery": "old", "extend": True, "handled": None, "park": None})
    plans = variations({"after_ms": None, "every_ms": None, "at": None})
    for verb, data in [
        *(("batch", {"commands": [each]}) for each in variations(step)),
        *(("consume", {"group": "g", "limit": 0, "done": [each]}) for each in reports),
        *(("schedule", ADD | {"name": "n", "cron": "@yearly"} | each) for each in plans),
        ("schedule", PLAN | {"zone": "UTC"}),
        *(("forget", each) for each in variations({"link": "l", "group": None, "consumer": None, "client": None})),
        *(("forget", each) for each in variations({"group": "absent", "client": None})),
    ]:
        request = {"command": f"bus.{verb}", "data": data}
        assert validator("request.schema.json").is_valid(request) == is_well_formed(client, request), request


def test_the_request_schema_and_the_daemon_agree_on_reports(shared):
    caller, worker = shared.connect(), shared.connect()
    send = {"command": "kv.delete", "key": "k", "data": {}, "after_ms": 3_600_000, "name": "n", "then": None}
    reports = [
        *variations({"state": 1, "view": 1, "state_version": 1, "delete": False, "result": 1}),
        *variations({"notices": [], "send": [], "cancel": [], "refuse": None, "reject": None, "fail": None}),
        *({"send": [each]} for each in variations(send)),
        *({"send": [each]} for each in variations(send | {"attempts": 1, "expires_ms": 1, "meta": {}})),
        *({"send": [each]} for each in variations(send | {"then": "oven.cool", "context": 1})),
        *variations({"pass": True, "extend": None, "result": None, "delete": False}),
        *variations({"extend": True, "fail": None}),
        *({"notices": [each]} for each in variations({"name": "n", "data": {}})),
        *({"refuse": each} for each in variations({"reason": "r", "message": "m"})),
        *({"reject": each} for each in variations({"code": "bad_data", "message": "m"})),
    ]
    for number in range(len(reports)):
        caller.post("oven.heat", str(number))
    caller.read("ping")
    tasks = worker.read("work", plugin="oven", limit=len(reports))["tasks"]
    done = [report | {"task": task["task"]} for report, task in zip(reports, tasks, strict=True)]
    rejected = {entry["task"] for entry in worker.read("work", plugin="oven", limit=0, done=done)["rejected"]}
    for report in done:
        assert validator("request.schema.json#/$defs/report").is_valid(report) == (report["task"] not in rejected), (
            report
        )


PLUGIN_ARGUMENTS = {
    "counter.add": {"amount": 1},
    "counter.reset": {},
    "kv.set": {"value": 1, "ttl_ms": 600_000},
    "kv.patch": {"patch": {}},
    "kv.delete": {},
    "lease.acquire": {"holder": "a", "ttl_ms": 600_000},
    "lease.release": {"holder": "a"},
}


@pytest.mark.parametrize(("command", "arguments"), PLUGIN_ARGUMENTS.items(), ids=PLUGIN_ARGUMENTS)
def test_a_described_schema_takes_exactly_what_its_command_takes(shared, command, arguments):
    client = shared.connect()
    schemas = {
        f"{plugin['name']}.{described['name']}": described["schema"]
        for plugin in client.read("describe")["plugins"]
        for described in plugin["commands"]
        if plugin["served_by"] == "swift"
    }
    assert schemas.keys() == PLUGIN_ARGUMENTS.keys()
    Draft202012Validator.check_schema(schemas[command])
    for data in [arguments, *variations(arguments)]:
        request = {"command": command, "key": "k", "data": data}
        assert Draft202012Validator(schemas[command]).is_valid(data) == is_well_formed(client, request), request


def specimen(schema):
    """A value that has everything that the schema describes."""
    kind = schema.get("type")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: specimen(member) for name, member in schema.get("properties", {}).items()}
        case "array":
            return [specimen(schema.get("items", {}))]
        case "integer" | "number":
            return max(schema.get("minimum", 1), 1)
        case "boolean":
            return True
    return "2999-01-01T00:00:00Z" if schema.get("format") == "date-time" else schema.get("enum", ["x"])[0]


def test_an_applications_schemas_admit_good_data_and_reject_nothing_that_it_takes(new_bus):
    bus = new_bus(program="diner").up()
    client, description = bus.connect(), checked(bus).read("describe")
    assert description["routes"]
    for plugin in description["plugins"]:
        for described in plugin["commands"]:
            Draft202012Validator.check_schema(described["schema"])
            schema, good = Draft202012Validator(described["schema"]), specimen(described["schema"])
            request = {"command": f"{plugin['name']}.{described['name']}", "key": "k"}
            assert schema.is_valid(good), request
            assert is_well_formed(client, request | {"data": good}), request
            for data in variations(good):
                assert schema.is_valid(data) or not is_well_formed(client, request | {"data": data}), (request, data)


def test_the_pages_name_every_limit_and_statistic(shared):
    client = shared.connect()
    for page, names in [("limits.md", client.read("describe")["limits"]), ("bus-commands.md", client.read("stats"))]:
        assert [name for name in names if f"`{name}`" not in (DOCS / page).read_text()] == []


def test_the_pages_examples_fit_the_schemas():
    decoder = json.JSONDecoder()
    kinds = {"ok": "reply", "prev": "change", "command": "request", "head": "heartbeat"}
    blocks = [block for page in DOCS.glob("*.md") for block in re.findall(r"```json\n(.*?)```", page.read_text(), re.S)]
    assert blocks
    for block in blocks:
        while block := block.strip():
            example, end = decoder.raw_decode(block)
            kind = next(kind for field, kind in kinds.items() if field in example)
            assert_fits(f"{kind}.schema.json", example)
            block = block[end:]
