"""The schemas of requests, and those from bus.describe, take exactly what a daemon takes."""

import pytest
from harness import Bus
from jsonschema import Draft202012Validator
from schema_kit import ADD, OVEN, PLAN, assert_fits, validator


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Bus(tmp_path_factory.mktemp("bus"), OVEN) as bus:
        yield bus.up()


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
    client = bus.connect()
    description = client.read("describe")
    assert_fits("reply.schema.json#/$defs/bus.describe", description)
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
