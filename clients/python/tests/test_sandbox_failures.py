"""Follow-ups that fail, wait and give up, with no daemon."""

import asyncio
from datetime import datetime, timedelta
from enum import Enum

import pytest
from busbar import BadRequest, Command, GaveUp, Notice, Reply, Task, Unavailable, Worker
from busbar.testing import EntityNotice, FollowUp, Sandbox

panel, fan = Worker("panel"), Worker("fan")
START = {"command": "fan.start", "key": "f"}


@panel.command
def relay(task: Task, **options):
    task.send(**options)


@panel.command
def heard(task: Task, reply: Reply):
    task.state = [reply.error.reason if isinstance(reply.error, GaveUp) else reply.result, reply.context]
    task.announce("heard")


@fan.command
async def start(task: Task, after_failures: int = 0):
    await asyncio.sleep(0)
    if task.attempt <= after_failures:
        raise OSError("Jammed.")
    task.state = dict(task.meta)
    return task.attempt


def test_an_unanswered_follow_up_gives_up_at_its_expiry_which_counts_from_when_it_is_due():
    box = Sandbox(panel)
    box.send("panel.relay", "p", {**START, "after": 5, "expires": 10, "then": "heard", "context": {"n": 0}})
    assert [(timer, timer.due - box.now) for timer in box.timers] == [(FollowUp(**START), timedelta(seconds=5))]
    box.advance(14.9)
    assert box.sent[0].context == {"n": 0}
    box.advance(0.1)
    assert (box.sent, box.timers, box.state("panel", "p")) == ([], [], ["expired", {"n": 0}])
    assert box.notices == [Notice("heard")] == [EntityNotice("heard", plugin="panel", key="p")]
    assert box.notices != [EntityNotice("heard", plugin="panel", key="q")]


def test_a_test_can_make_a_follow_up_give_up_only_if_it_could():
    box = Sandbox(panel)
    box.send("panel.relay", "p", {**START, "then": "heard"})
    box.send("panel.relay", "q", {**START, "then": "heard", "attempts": 2})
    with pytest.raises(ValueError, match="cannot give up"):
        box.answer(box.sent[0], error=GaveUp("attempts"))
    box.answer(box.sent[1], error=GaveUp("attempts"))
    assert (box.state("panel", "p"), box.state("panel", "q")) == (None, ["attempts", None])


def test_a_failure_is_raised_unless_it_is_expected():
    with pytest.raises(OSError, match="Jammed"):
        Sandbox(panel, fan).send("panel.relay", "p", {**START, "data": {"after_failures": 1}, "attempts": 2})
    with pytest.raises(Unavailable, match="Jammed"):
        Sandbox(fan, expect_failures=True).send("fan.start", "f", {"after_failures": 1})


def test_retries_pause_as_the_daemons_do_and_end_in_parking():
    box = Sandbox(panel, fan, expect_failures=True)
    box.send("panel.relay", "p", {**START, "data": {"after_failures": 20}})
    box.send("panel.relay", "p", {**START, "meta": {"by": "p"}})
    box.advance(0.5 + 1 + 2)
    assert [(each.attempts, each.waits_for) for each in box.pending] == [(4, "retry"), (0, "turn")]
    box.advance(timedelta(minutes=15))
    (parked,) = box.parked
    assert (parked.attempts, parked.error.code, box.pending[0].waits_for) == (20, "internal", "parked")
    box.discard(parked)
    assert (box.state("fan", "f"), box.pending, box.parked) == ({"by": "p"}, [], [])


@pytest.mark.parametrize(("among", "options"), [("sent", {}), ("pending", {}), ("timers", {"after": 5})])
def test_the_sender_hears_of_a_discard_and_the_follow_up_never_runs(among, options):
    box = Sandbox(panel)
    box.send("panel.relay", "p", {**START, "then": "heard", "context": 1, **options})
    box.discard(getattr(box, among)[0])
    assert (box.state("panel", "p"), box.sent) == (["discarded", 1], [])
    box.deploy(fan)
    box.advance(10)
    assert box.state("fan", "f") is None
    with pytest.raises(ValueError, match="is not in parked, pending or timers"):
        box.discard(FollowUp(**START))


def test_what_was_erased_is_not_rehearsed_and_does_not_run_again():
    box = Sandbox(fan)
    box.send("fan.start", "f", id="a", meta={"by": "me"})
    box.erase("fan", "f")
    repeat = box.send("fan.start", "f", {"after_failures": 9}, id="a")
    assert (repeat.seq, repeat.erased, repeat.state, repeat.result, box.state("fan", "f")) == (1, True, *[None] * 3)
    assert box.rehearse(fan) == {"same": 0, "different": 0, "failed": 0, "skipped": 2}


def test_a_slip_in_a_follow_up_to_a_real_built_in_fails_the_test():
    with pytest.raises(AssertionError, match=r"parked.*Did you mean acquire"):
        Sandbox(panel, built_ins=["lease"]).send("panel.relay", "p", {"command": "lease.aquire", "key": "l"})
    with pytest.raises(ValueError, match="'leese' is not built in"):
        Sandbox(built_ins=["leese"])


def test_a_worker_that_is_deployed_takes_what_was_waiting_for_it():
    box = Sandbox(panel)
    box.send("panel.relay", "p", {**START, "then": "heard"})
    box.deploy(fan)
    assert (box.sent, box.state("panel", "p")) == ([], [1, None])


@pytest.mark.parametrize(
    "options",
    [
        {"context": 1},
        {"context": "x" * 65_535, "then": "heard"},
        {"attempts": 0},
        {"attempts": True},
        {"attempts": 1_000_001},
        {"command": "fan.st art"},
        {"command": "bus.put"},
        {"key": 5},
        {"key": "é" * 101},
        {"key": "a\n"},
        {"name": ""},
        {"then": "fan.start"},
        {"after": 1e11},
        {"expires": 1e12},
        {"expires": 0},
        {"expires": timedelta(0)},
        {"expires": -1},
        {"expires": datetime(2030, 1, 1)},
        {"meta": {"to": "y" * 600}},
        {"meta": {"step": 2}},
    ],
)
def test_an_option_that_the_daemon_would_reject_raises_in_the_use_case(options):
    sender = Worker("sender")
    sender.command(name="go")(lambda task: task.send(**START | options))
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Sandbox(sender).send("sender.go", "s", meta={"by": "x" * 600})


def test_a_key_may_be_anything_that_is_written_as_a_string():
    sender = Worker("sender")
    sender.command(name="go")(lambda task: task.send("fan.start", Enum("Room", {"HALL": "hall"}).HALL, after=0))
    box = Sandbox(sender)
    box.send("sender.go", "s")
    assert box.sent == [FollowUp("fan.start", "hall")]


def test_a_put_needs_a_view_if_the_entity_was_deleted_with_one():
    safe = Worker("safe", view=len)
    safe.command(name="set")(lambda task, to=None: setattr(task, "state", to))
    box = Sandbox(safe)
    for state in ("1234", None):
        box.send("safe.set", "s", {"to": state})
    with pytest.raises(BadRequest, match="view is missing"):
        box.put("safe", "s", "1234")
    box.put("safe", "s", "1234", view=4)
    assert box.state("safe", "s") == "1234"


def test_a_tasks_time_has_whole_milliseconds():
    clock = Worker("clock")
    clock.command(name="read")(lambda task: task.time.microsecond)
    box = Sandbox(clock)
    box.advance(0.0015)
    assert box.send("clock.read", "c").result == 1000


def test_a_batch_in_which_a_use_case_raises_leaves_nothing():
    box = Sandbox(panel, fan)
    box.send("fan.start", "f")
    steps = [Command("panel.relay", "p", {**START, "after": 5}), Command("fan.start", "f", {"after_failures": 1})]
    with pytest.raises(OSError, match="Jammed"):
        box.batch([Command("fan.start", "f"), Command("fan.start", "g"), *steps], meta={"by": "me"})
    assert (box.state("fan", "f"), box.state("fan", "g"), box.timers) == ({}, None, [])
    (reply,) = box.batch([Command("fan.start", "f", expect=1)], meta={"by": "you"}, id="b")
    assert (reply.id, reply.seq, box.rehearse(fan)["same"]) == ("b#0", 2, 2)
    with pytest.raises(BadRequest, match="1 to 1000"):
        box.batch([])
