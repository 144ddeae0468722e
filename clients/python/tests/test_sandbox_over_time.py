"""Schedules and groups on the sandbox's clock, over spans that a test with a daemon could not wait for."""

from datetime import datetime, timedelta, timezone

import pytest
from busbar import NotFound, Task, Worker
from busbar.testing import Sandbox

ONE = {"amount": 1}
HOUR = 3600

pump = Worker("pump")


@pump.command
def start(task: Task, failures: int = 0):
    if task.attempt <= failures:
        raise OSError("Jammed.")
    task.state = [*(task.state or []), task.client]


def times_of(box):
    return [f"{change.time:%d %H:%M:%S}" for change in box.follow()]


def test_a_cron_schedule_fires_at_each_match_across_a_change_of_the_clocks():
    box = Sandbox(pump, now=datetime(2030, 3, 30, tzinfo=timezone.utc))
    schedule = box.schedule("water", "pump.start", "p", cron="30 2 * * *", zone="Europe/Berlin")
    box.advance(timedelta(days=3))
    assert times_of(box) == ["30 01:30:00", "31 01:00:00", "01 00:30:00"]
    assert [timer.due for timer in box.timers] == [schedule.upcoming[3]]


def test_a_schedule_keeps_its_beat_and_skips_those_that_pass_during_a_firing():
    box = Sandbox(pump, expect_failures=True)
    # The pauses after three failures come to 3.5 seconds.
    box.schedule("water", "pump.start", "p", {"failures": 3}, after=1, every=2)
    box.advance(10)
    assert times_of(box) == ["01 00:00:04", "01 00:00:08"]


def test_discarding_drops_one_firing_of_a_schedule():
    box = Sandbox(pump)
    box.schedule("water", "pump.start", "p", after=HOUR, every=HOUR)
    box.discard(box.timers[0])
    box.advance(2 * HOUR)
    assert times_of(box) == ["01 02:00:00"]


def test_only_the_latest_firing_stays_parked_for_an_error_that_will_recur():
    box = Sandbox(pump, expect_failures=True)
    assert "pump.start" in box.schedule("water", "pump.strat", "p", after=0, every=HOUR).warning
    box.advance(5 * HOUR)
    assert [each.due for each in box.parked] == [box.now]


def test_each_client_has_its_own_schedules():
    box = Sandbox(pump)
    for client in ("panel", "phone"):
        box.schedule("water", "pump.start", "p", after=HOUR, client=client)
    box.unschedule("water", client="panel")
    with pytest.raises(NotFound):
        box.unschedule("water")
    box.advance(HOUR)
    assert box.state("pump", "p") == ["phone"]


def test_a_groups_exception_is_raised_and_leaves_the_change_unhandled():
    box = Sandbox(built_ins=["counter"])
    box.send("counter.add", "k", ONE)
    with pytest.raises(ZeroDivisionError):
        box.group("mailer").run(lambda _: 1 / 0)
    handled = []

    async def handle(change):
        handled.append(change.seq)

    for _ in range(2):
        box.group("mailer").run(handle)
    assert handled == [1]


def test_a_groups_failed_change_comes_again_only_after_its_pause():
    box = Sandbox(built_ins=["counter"], expect_failures=True)
    box.send("counter.add", "k", ONE)
    start, attempts = box.now, []

    def fail(_):
        attempts.append((box.now - start).total_seconds())
        raise OSError("The server is down.")

    for _ in range(16):
        box.group("mailer").run(fail)
        box.advance(0.25)
    assert attempts == [0, 0.5, 1.5, 3.5]


def test_a_group_that_feeds_itself_for_ever_fails_the_test():
    box = Sandbox(built_ins=["counter"])
    box.send("counter.add", "k", ONE)
    with pytest.raises(AssertionError, match="still causing changes"):
        box.group("echo").run(lambda _: box.send("counter.add", "k", ONE))
