"""bus.work: tasks, reports and leases, and the follow-ups and timers that a worker sends."""

import json

import pytest
from harness import HOUR_MS, wait_until

COUNT = {"command": "counter.add", "key": "loaves", "data": {"amount": 1}}


class Kitchen:
    """A daemon whose plugin `oven` is served by workers, with one client and one worker that the test steers."""

    def __init__(self, bus):
        self.bus = bus
        self.start()

    def start(self):
        self.client, self.worker = self.bus.up().connect(), self.bus.connect()

    def restart(self):
        self.bus.crash()
        self.start()

    def order(self, name="heat", key="left", data=None, **more):
        """Sends a command from a connection of its own, which is returned once the daemon has taken the command up."""
        caller = self.bus.connect()
        caller.post(f"oven.{name}", key, data, **more)
        assert "role" in caller.read("ping")
        return caller

    def work(self, **arguments):
        return self.worker.read("work", plugin="oven", **arguments)

    def take(self):
        (task,) = self.work(wait_ms=15_000)["tasks"]
        return task

    def report(self, task, **report):
        return self.work(limit=0, done=[{"task": task["task"], **report}])

    def serve(self, report, key="left", **more):
        """Sends a command, reports on it so, and returns the caller's reply."""
        caller = self.order(key=key, **more)
        self.report(self.take(), **report)
        return caller.reply()

    def state(self, plugin="oven", key="left"):
        return self.client.read("get", plugin=plugin, key=key)["state"]

    def parked(self):
        return self.client.read("parked")["parked"]


@pytest.fixture
def new_kitchen(new_bus):
    return lambda settings="": Kitchen(new_bus(f"[workers.oven]\n{settings}"))


@pytest.fixture
def kitchen(new_kitchen):
    return new_kitchen('commands = ["heat", "unlock"]\nsecret = ["unlock"]\nlease = "1m"')


def statuses(trace):
    return [(step["command"], step["status"]) for step in trace["steps"]]


def test_a_command_becomes_a_task_and_its_report_the_reply(kitchen):
    caller = kitchen.order(data={"to": 180}, id="h", meta={"by": "cook"}, expires="2999-01-01T01:00:00+01:00")
    task = kitchen.take()
    assert {name: task[name] for name in task if name not in ("task", "time")} == {
        **{"id": "h", "command": "oven.heat", "key": "left", "data": {"to": 180}, "state": None, "version": 0},
        **{"attempt": 1, "meta": {"by": "cook"}, "expires": "2999-01-01T00:00:00.000Z"},
    }
    assert kitchen.client.read("status", id="h") == {"status": "running"}
    receipt = kitchen.report(task, state=[180], notices=[{"name": "lit"}], result="ok")
    assert receipt == {"stale": [], "rejected": [], "lease_ms": 60_000, "tasks": []}
    assert caller.reply() == {
        **{"ok": True, "id": "h", "seq": 1, "version": 1, "state": [180]},
        **{"notices": [{"name": "lit", "data": {}}], "result": "ok"},
    }


def test_an_entity_has_one_task_out_and_the_next_sees_its_state(kitchen):
    for key, name in [("left", "1"), ("left", "2"), ("right", "3")]:
        kitchen.order(key=key, id=name)
    first, other = kitchen.work(limit=10)["tasks"]
    assert (first["id"], other["id"]) == ("1", "3")
    (second,) = kitchen.work(limit=10, wait_ms=15_000, done=[{"task": first["task"], "state": "hot"}])["tasks"]
    assert (second["id"], second["state"], second["version"]) == ("2", "hot", 1)


def test_a_repeat_of_a_running_command_shares_its_outcome(kitchen):
    first, repeat = kitchen.order(id="h"), kitchen.order(id="h")
    assert kitchen.client.ask("oven.heat", "right", id="h")["error"]["code"] == "id_reused"
    kitchen.report(kitchen.take(), state=1)
    assert repeat.reply() == first.reply() | {"duplicate": True}
    assert kitchen.work()["tasks"] == []


def test_only_a_new_state_a_notice_or_a_deletion_is_a_change(kitchen):
    reports = [{"state": {"a": 1, "b": 2}}, {"state": {"b": 2.0, "a": 1}}, {}, {"notices": [{"name": "rang"}]}]
    replies = [kitchen.serve(report) for report in [*reports, {"delete": True}, {"delete": True}]]
    assert [reply.get("seq") for reply in replies] == [1, None, None, 2, 3, None]
    assert [reply["version"] for reply in replies] == [1, 1, 1, 2, 0, 0]


def test_clients_see_the_view_and_workers_the_state_with_its_version(kitchen):
    assert kitchen.serve({"state": {"pin": "4711"}, "view": "locked", "state_version": 3})["state"] == "locked"
    assert kitchen.serve({"notices": [{"name": "rang"}]})["state"] == "locked"
    kitchen.restart()
    reads = [kitchen.client.read("changes"), kitchen.client.read("list", plugin="oven"), kitchen.state()]
    assert "pin" not in json.dumps([*reads, kitchen.client.read("history", plugin="oven", key="left")])
    kitchen.order()
    task = kitchen.take()
    assert (task["state"], task["state_version"]) == ({"pin": "4711"}, 3)


def test_a_secret_commands_data_reaches_only_the_worker(kitchen):
    kitchen.order("unlock", data={"pin": "open sesame"})
    task = kitchen.take()
    assert task["data"] == {"pin": "open sesame"}
    kitchen.report(task, state="open")
    assert "data" not in kitchen.client.read("history", plugin="oven", key="left")["changes"][0]
    plan = {"name": "n", "command": "oven.unlock", "key": "left", "after_ms": 0}
    assert "secret" in kitchen.client.ask("bus.schedule", data=plan)["error"]["message"]
    assert not any(b"sesame" in file.read_bytes() for file in kitchen.bus.data.iterdir() if file.is_file())


@pytest.mark.parametrize(
    ("report", "error", "status"),
    [
        ({"refuse": {"reason": "door_open", "message": "Shut it."}}, ("refused", False, "Shut it."), "done"),
        ({"reject": {"code": "bad_data", "message": "Too hot."}}, ("bad_data", False, "Too hot."), "unknown"),
        ({"fail": "fuse"}, ("internal", True, "The command failed. The daemon's log has the details."), "unknown"),
    ],
)
def test_a_report_that_says_no_commits_nothing_else(kitchen, report, error, status):
    told = kitchen.serve(report | {"state": 1, "send": [COUNT]}, id="h")["error"]
    assert (told["code"], told["retry"], told["message"]) == error
    assert kitchen.client.read("status", id="h")["status"] == status
    stats = kitchen.client.read("stats")
    assert (stats["head"], stats["pending"]) == (0, 0)


INVALID_REPORTS = {
    "data.done[0].state must not be null": {"state": None},
    "data.done[0].state cannot stand beside delete": {"state": 1, "delete": True},
    "data.done[0].state has 1048578 bytes": {"state": "x" * (1 << 20)},
    "data.done[0] nests deeper": {"state": json.loads("[" * 64 + "]" * 64)},
    "data.done[0].view needs a state": {"view": 1},
    'Did you mean "notices"?': {"notice": []},
    "data.done[0].notices[1].name is missing": {"notices": [{"name": "a"}, {}]},
    "data.done[0].reject.code": {"reject": {"code": "busy", "message": ""}},
    "data.done[0].send[0].key is missing": {"send": [{"command": "kv.delete"}]},
    "data.done[0].send[0].command must not be a bus command": {"send": [COUNT | {"command": "bus.ping"}]},
    "data.done[0].send[0].then": {"send": [COUNT | {"then": "kv.set"}]},
    "secret": {"send": [COUNT | {"command": "oven.unlock"}]},
}


@pytest.mark.parametrize(("hint", "report"), INVALID_REPORTS.items(), ids=INVALID_REPORTS)
def test_an_invalid_report_fails_its_own_task_and_names_the_field(kitchen, hint, report):
    unlucky, lucky = kitchen.order(key="left"), kitchen.order(key="right")
    bad, good = (task["task"] for task in kitchen.work(limit=2)["tasks"])
    (rejection,) = kitchen.work(wait_ms=60_000, done=[{"task": bad, **report}, {"task": good, "state": 1}])["rejected"]
    assert rejection["task"] == bad
    assert hint in rejection["error"]["message"]
    assert (unlucky.reply()["error"]["code"], lucky.reply()["seq"]) == ("internal", 1)


def test_a_batch_of_reports_may_be_larger_than_a_request(kitchen):
    callers = [kitchen.order(key=key) for key in "abc"]
    kitchen.work(done=[{"task": task["task"], "state": "x" * 1_000_000} for task in kitchen.work(limit=3)["tasks"]])
    assert [caller.reply()["seq"] for caller in callers] == [1, 2, 3]


@pytest.mark.parametrize("winner", [0, 1], ids=["the slow worker", "its successor"])
def test_after_a_lease_ends_the_first_report_wins(new_kitchen, winner):
    kitchen = new_kitchen('lease = "20ms"')
    caller = kitchen.order()
    tasks = [kitchen.take(), kitchen.take()]
    assert [(task["id"], task["attempt"]) for task in tasks] == [(tasks[0]["id"], 1), (tasks[0]["id"], 2)]
    assert kitchen.report(tasks[winner], state="won")["stale"] == []
    assert kitchen.report(tasks[1 - winner], state="lost")["stale"] == [tasks[1 - winner]["task"]]
    assert caller.reply()["state"] == kitchen.state() == "won"


def test_a_task_is_not_lost_on_a_worker_that_has_left(new_kitchen):
    kitchen = new_kitchen('lease = "50ms"')
    leaver = kitchen.bus.connect()
    leaver.post("bus.work", data={"plugin": "oven", "wait_ms": 60_000})
    assert leaver.read("stats")["workers"]["oven"]["idle_workers"] == 1
    leaver.socket.close()
    kitchen.order(id="h")
    assert kitchen.take()["id"] == "h"


def test_a_caller_gives_up_on_an_absent_or_silent_worker(new_kitchen):
    kitchen = new_kitchen('timeout = "300ms"')
    assert kitchen.client.ask("oven.heat", "left")["error"]["code"] == "unavailable"
    kitchen.worker.post("bus.work", data={"plugin": "oven", "wait_ms": 15_000})
    kitchen.worker.read("ping")
    assert kitchen.client.ask("oven.heat", "left")["error"]["code"] == "unavailable"
    (task,) = kitchen.worker.reply()["result"]["tasks"]
    assert kitchen.report(task, state="late")["stale"] == [task["task"]]
    assert kitchen.state() is None


def test_announced_commands_are_described_even_after_a_restart(kitchen):
    heat = {"name": "heat", "summary": "Heats.", "schema": {"type": "object", "required": ["to"]}}
    kitchen.work(commands=[heat, {"name": "cool"}])
    kitchen.restart()
    (oven,) = (plugin for plugin in kitchen.client.read("describe")["plugins"] if plugin["served_by"] == "workers")
    assert oven["commands"] == [heat, {"name": "unlock", "summary": "", "schema": {"type": "object"}, "secret": True}]
    assert kitchen.client.ask("oven.cool", "left")["error"]["code"] == "unknown_command"
    assert kitchen.worker.ask("bus.work", data={"plugin": "kv"})["error"]["code"] == "not_found"


def test_a_repeated_argument_never_reaches_a_worker(new_kitchen):
    kitchen = new_kitchen('timeout = "50ms"')
    kitchen.client.socket.send(b'{"command": "oven.heat", "key": "left", "data": {"to": 1, "to": 900}}')
    assert kitchen.client.reply()["error"]["code"] == "bad_data"


def test_follow_ups_run_in_order_and_carry_their_flow(kitchen):
    sends = [{"command": "kv.set", "key": "log", "data": {"value": number}} for number in range(50)]
    reply = kitchen.serve({"send": sends}, id="h", wait="flow", meta={"by": "cook"})
    assert reply["flow"]["settled"]
    assert statuses(reply["flow"]) == [("oven.heat", "done")] + [("kv.set", "done")] * 50
    changes = kitchen.client.read("changes")["changes"]
    assert [change["state"]["value"] for change in changes] == list(range(50))
    assert all((change["cause"], change["flow"], change["meta"]) == ("h", "h", {"by": "cook"}) for change in changes)
    assert kitchen.client.read("trace", id=changes[7]["id"]) == reply["flow"]


def test_then_brings_back_a_success_or_a_refusal(kitchen):
    release = {"command": "lease.release", "key": "door", "data": {"holder": "me"}}
    kitchen.serve({"send": [COUNT | {"then": "oven.counted"}, release | {"then": "oven.released"}]}, id="h")
    replies = {}
    for _ in range(2):
        task = kitchen.take()
        assert (task["key"], task["follow_up"]) == ("left", True)
        replies[task["command"]] = task["data"]
        kitchen.report(task)
    assert replies["oven.counted"]["state"] == {"value": 1}
    assert replies["oven.released"]["error"]["reason"] == "not_holder"
    assert kitchen.client.read("trace", id="h")["settled"]


def test_a_follow_up_keeps_its_id_across_a_crash_and_takes_effect_once(kitchen):
    kitchen.serve({"send": [{"command": "oven.cool", "key": "right"}]})
    before = kitchen.take()
    kitchen.restart()
    after = kitchen.take()
    assert after["id"] == before["id"]
    assert kitchen.report(before, send=[COUNT])["stale"] == [before["task"]]
    kitchen.report(after, send=[COUNT])
    kitchen.restart()
    wait_until(lambda: kitchen.client.read("stats")["pending"] == 0)
    assert kitchen.state("counter", "loaves") == {"value": 1}


def test_a_failing_follow_up_is_tried_again_then_parked_until_retried(new_kitchen):
    kitchen = new_kitchen('[retry]\nfirst = "1ms"\nattempts = 3')
    kitchen.serve({"send": [{"command": "oven.cool", "key": "right", "data": {"to": 20}}]}, id="h")
    for attempt in [1, 2, 3]:
        task = kitchen.take()
        assert task["attempt"] == attempt
        kitchen.report(task, fail="the fan is stuck")
    kitchen.restart()
    (entry,) = kitchen.parked()
    assert (entry["id"], entry["data"], entry["attempts"]) == (task["id"], {"to": 20}, 3)
    assert entry["error"]["code"] == "internal"
    assert "the fan is stuck" in entry["detail"]
    assert kitchen.client.read("retry", id=entry["id"]) == {}
    kitchen.report(kitchen.take(), state="cool")
    assert statuses(kitchen.client.read("trace", id="h")) == [("oven.heat", "done"), ("oven.cool", "done")]


def test_waiting_for_a_worker_is_no_attempt(new_kitchen):
    kitchen = new_kitchen('timeout = "50ms"\n[retry]\nfirst = "1ms"\nattempts = 1')
    kitchen.client.read("schedule", name="warm", command="oven.heat", key="left", after_ms=0)
    for _ in range(3):
        assert kitchen.client.ask("oven.heat", "right")["error"]["code"] == "unavailable"
    assert kitchen.parked() == []
    task = kitchen.take()
    assert (task["key"], task["attempt"], "follow_up" in task) == ("left", 1, False)


def test_a_parked_follow_up_holds_back_only_its_own_pair_of_entities(kitchen):
    flow = kitchen.serve({"send": [COUNT | {"data": {"amount": "one"}}, COUNT]}, id="h", wait="flow")["flow"]
    assert not flow["settled"]
    assert [status for _, status in statuses(flow)] == ["done", "parked", "pending"]
    kitchen.restart()
    kitchen.serve({"send": [COUNT | {"data": {"amount": 10}}]}, key="right", wait="flow")
    assert kitchen.state("counter", "loaves") == {"value": 10}
    (entry,) = kitchen.parked()
    assert (entry["error"]["code"], entry["attempts"]) == ("bad_data", 1)
    kitchen.client.read("discard", id=entry["id"])
    flow = kitchen.client.must("oven.heat", "left", id="h", wait="flow")["flow"]
    assert [status for _, status in statuses(flow)] == ["done", "discarded", "done"]
    assert kitchen.state("counter", "loaves") == {"value": 11}


def test_a_flow_is_parked_past_its_ten_thousandth_step(kitchen):
    kitchen.serve({"send": [COUNT] * 10_000})
    assert wait_until(kitchen.parked)[0]["error"]["code"] == "too_large"
    assert kitchen.state("counter", "loaves") == {"value": 9999}


def test_a_timers_name_belongs_to_the_entity_that_set_it(kitchen):
    def timers():
        return sorted(timer["key"] for timer in kitchen.client.read("timers")["timers"])

    def timer(key, name=None):
        return COUNT | {"key": key, "name": name, "after_ms": HOUR_MS}

    kitchen.serve({"state": 1, "send": [timer("a", "bell"), timer("b", "fan"), timer("c", "lamp"), timer("unnamed")]})
    kitchen.serve({"send": [timer("other", "bell")]}, key="right")
    kitchen.serve({"send": [timer("new", "bell")], "cancel": ["fan", "never set"]})
    assert timers() == ["c", "new", "other", "unnamed"]
    kitchen.serve({"delete": True})
    assert timers() == ["other", "unnamed"]


def test_a_timer_that_is_cancelled_while_a_worker_has_it_takes_no_effect(kitchen):
    kitchen.serve({"send": [{"command": "oven.cool", "key": "right", "name": "fan"}]})
    firing = kitchen.take()
    kitchen.serve({"cancel": ["fan"]})
    assert kitchen.report(firing, state="cool")["stale"] == [firing["task"]]
    assert (kitchen.state(key="right"), kitchen.client.read("stats")["timers"]) == (None, 0)
