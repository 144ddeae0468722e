"""Holds the schemas in proto-docs against what a daemon says, and against the pages beside them."""

import json
import re

import pytest
import zmq
from harness import Bus, Connection, unused_endpoint, wait_until
from jsonschema import Draft202012Validator
from link_kit import link, status, wait_for_link, wait_for_problem
from query_model import index, wait_for_indexes
from schema_kit import ADD, DOCS, OVEN, PLAN, assert_fits, document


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
