"""Which workers get tasks during a deploy, and the reports that give a task back or keep it longer."""

import time

import pytest
from harness import code, wait_until


class Bakery:
    """A daemon whose plugin `oven` has workers of any release, as the test makes them up."""

    def __init__(self, bus):
        self.bus, self.client = bus.up(), bus.connect()

    def order(self, key="left", **more):
        return self.bus.connect().submit("oven.heat", key, **more)

    def work(self, release=0, **arguments):
        return self.client.read("work", plugin="oven", release=release, **arguments)

    def take(self, release=0, **arguments):
        (task,) = self.work(release, wait_ms=15_000, **arguments)["tasks"]
        return task

    def poll(self, release):
        """A worker that is now waiting for a task."""
        return self.bus.connect().submit("bus.work", data={"plugin": "oven", "release": release, "wait_ms": 15_000})

    def report(self, task, report, release=0):
        return self.work(release, limit=0, done=[{"task": task["task"], **report}])

    def members(self):
        members = self.client.read("stats")["workers"]["oven"]["members"]
        return sorted((each["worker"], each["release"], each["out"]) for each in members)


@pytest.fixture
def new_bakery(new_bus):
    return lambda settings='lease = "1m"': Bakery(new_bus(f"[workers.oven]\n{settings}"))


@pytest.fixture
def bakery(new_bakery):
    return new_bakery()


def is_superseded(result):
    return result.get("superseded", False) and result["tasks"] == []


# Releases


def test_only_the_highest_release_gets_tasks_though_a_lower_one_waited_first(bakery):
    old, new = bakery.poll(1), bakery.poll(2)
    for key in ["left", "right"]:
        bakery.order(key)
    result = new.reply()["result"]
    assert ([task["key"] for task in result["tasks"]], result["lease_ms"]) == (["left"], 60_000)
    assert "superseded" not in result
    assert is_superseded(bakery.work(1))
    assert bakery.take(2)["key"] == "right"
    assert not old.socket.poll(50)


def test_a_superseded_workers_report_counts_and_the_next_task_sees_it(bakery):
    first, _ = bakery.order(), bakery.order()
    task = bakery.take(0)
    bakery.work(1)
    assert is_superseded(bakery.work(0, done=[{"task": task["task"], "state": "warm"}]))
    assert first.reply()["state"] == bakery.take(1)["state"] == "warm"


def test_a_waiting_worker_takes_over_a_lease_after_the_higher_release_last_asked(new_bakery):
    bakery = new_bakery('lease = "400ms"')
    began = time.monotonic()
    bakery.work(5)
    bakery.order()
    assert bakery.take(4)["attempt"] == 1
    assert time.monotonic() - began >= 0.39


def test_a_task_that_a_lost_release_held_goes_to_the_one_below(new_bakery):
    bakery = new_bakery('lease = "200ms"')
    bakery.order()
    lost, again = bakery.take(2), bakery.take(1)
    assert (again["id"], again["attempt"]) == (lost["id"], 2)


def test_a_request_that_only_reports_supersedes_nobody(bakery):
    bakery.work(9, limit=0)
    bakery.order()
    assert len(bakery.work(0)["tasks"]) == 1


def test_a_superseded_release_does_not_replace_the_announced_commands(bakery):
    bakery.work(1, commands=[{"name": "preheat"}])
    bakery.work(0, commands=[{"name": "heat"}])
    (oven,) = [plugin for plugin in bakery.client.read("describe")["plugins"] if plugin["name"] == "oven"]
    assert [command["name"] for command in oven["commands"]] == ["preheat"]


def test_a_restart_forgets_who_was_present(bakery):
    bakery.work(3)
    assert is_superseded(bakery.work(0))
    bakery.bus.crash()
    assert "superseded" not in Bakery(bakery.bus).work(0)


def test_the_stats_list_named_workers_with_their_releases_and_tasks(bakery):
    bakery.order()
    task = bakery.take(0, worker="old")
    bakery.work(1, worker="new")
    bakery.work(1)
    assert bakery.members() == [("new", 1, 0), ("old", 0, 1)]
    bakery.report(task, {})
    assert bakery.members() == [("new", 1, 0), ("old", 0, 0)]


def test_the_list_of_workers_is_bounded(bakery):
    bakery.client.pour(("bus.work", None, {"plugin": "oven", "worker": f"w{number}"}) for number in range(1100))
    assert len(bakery.members()) == 1000


@pytest.mark.parametrize("fault", [{"release": -1}, {"release": 1.5}, {"worker": ""}, {"worker": "a\nb"}], ids=str)
def test_a_request_with_a_bad_release_or_name_changes_nothing(bakery, fault):
    bakery.order()
    task = bakery.take()
    arguments = {"release": 7, "worker": "w", "done": [{"task": task["task"], "state": 1}]} | fault
    assert bakery.client.outcome("work", plugin="oven", **arguments) == "bad_data"
    assert (bakery.members(), bakery.client.state("oven", "left")) == ([], None)
    assert "superseded" not in bakery.work(0)


# Passing and extending


def test_a_passed_task_is_offered_again_under_a_new_token_as_the_same_attempt(bakery):
    caller = bakery.order()
    first = bakery.take()
    waiting = bakery.poll(0)
    assert bakery.report(first, {"pass": True})["rejected"] == []
    (second,) = waiting.reply()["result"]["tasks"]
    assert (second["id"], second["attempt"]) == (first["id"], 1)
    assert second["task"] != first["task"]
    for report in [{"pass": True}, {"extend": True}]:
        assert bakery.report(first, report)["stale"] == [first["task"]]
    assert bakery.work()["tasks"] == []
    bakery.report(second, {"state": 1})
    assert caller.reply()["state"] == 1


def test_passing_uses_up_no_attempt_of_a_follow_up(bakery):
    bakery.order(id="heat")
    bakery.report(bakery.take(), {"send": [{"command": "oven.cool", "key": "right", "attempts": 1}]})
    for _ in range(3):
        bakery.report(bakery.take(), {"pass": True})
    task = bakery.take()
    bakery.report(task, {"state": "cool"})
    assert (task["attempt"], bakery.client.state("oven", "right")) == (1, "cool")


def test_a_passed_command_has_not_begun_and_so_can_expire(bakery):
    caller = bakery.order(expires_ms=700)
    bakery.report(bakery.take(), {"pass": True})
    assert code(caller.reply()) == "expired"
    assert bakery.work()["tasks"] == []


def test_an_extended_task_outlives_its_lease_and_keeps_its_release_present(new_bakery):
    bakery = new_bakery('lease = "1s"')
    caller = bakery.order()
    task = bakery.take(1)
    until = time.monotonic() + 1.4
    while time.monotonic() < until:
        assert bakery.report(task, {"extend": True}, release=1)["stale"] == []
        assert is_superseded(bakery.work(0, wait_ms=50))
    assert bakery.work(1)["tasks"] == []
    bakery.report(task, {"state": "done"}, release=1)
    assert caller.reply()["state"] == "done"


def test_extending_does_not_put_off_the_time_out(new_bakery):
    bakery = new_bakery('lease = "1m"\ntimeout = "500ms"')
    worker = bakery.poll(0)
    caller = bakery.order()
    (task,) = worker.reply()["result"]["tasks"]
    wait_until(lambda: bakery.report(task, {"extend": True})["stale"])
    assert code(caller.reply()) == "unavailable"


def test_a_token_whose_lease_was_given_to_another_can_finish_but_neither_pass_nor_extend(new_bakery):
    bakery = new_bakery('lease = "100ms"')
    caller = bakery.order()
    first, _ = bakery.take(), bakery.take()
    for report in [{"pass": True}, {"extend": True}]:
        assert bakery.report(first, report)["stale"] == [first["task"]]
    bakery.report(first, {"state": "slow"})
    assert caller.reply()["state"] == "slow"


def test_pass_or_extend_beside_anything_else_is_invalid(bakery):
    others = [{"state": 1}, {"fail": "No."}, {"refuse": {"reason": "no"}}, {"notices": [{"name": "lit"}]}]
    mixed = [{verb: True} | other for verb in ["pass", "extend"] for other in others]
    for report in [{"pass": True, "extend": True}, *mixed]:
        caller = bakery.order()
        (rejected,) = bakery.report(bakery.take(), report)["rejected"]
        assert (rejected["error"]["code"], code(caller.reply())) == ("bad_data", "internal"), report
    assert bakery.client.read("ping")["head"] == 0


def test_a_schedule_of_a_command_that_no_worker_announced_is_set_with_a_warning(bakery):
    def schedule(command):
        return bakery.client.read("schedule", name=command, command=command, key="left", after_ms=600_000)

    assert "warning" not in schedule("oven.anything")
    bakery.work(limit=0, commands=[{"name": "preheat"}])
    assert "warning" not in schedule("oven.preheat")
    assert "preheat" in schedule("oven.prehaet")["warning"]
    assert len(bakery.client.read("timers")["timers"]) == 3
