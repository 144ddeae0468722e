"""Schedules, with both Python clients."""

from datetime import datetime, timedelta, timezone

import pytest
from harness import ONE, wait_until
from python_kit import busbar, on_both_clients


@on_both_clients
def test_a_cron_schedule_shows_its_next_firings_and_outlives_a_crash(bus, connect):
    friday = datetime(2099, 3, 27, tzinfo=timezone.utc)
    when = {"cron": "30 6 * * mon-fri", "zone": "Europe/Berlin"}
    with connect(bus.commands) as client:
        schedule = client.schedule("wake", "counter.add", "c", ONE, at=friday, **when)
        # Summer time begins that weekend.
        expected = [friday + timedelta(hours=5.5), *(friday + timedelta(days, hours=4.5) for days in range(3, 7))]
        assert (schedule.due, list(schedule.upcoming)) == (expected[0], expected)
        bus.crash()
        bus.up()
        (timer,) = client.timers()
        assert (timer.name, timer.due, timer.data, timer.cron, timer.zone) == ("wake", expected[0], ONE, *when.values())
        client.unschedule("wake")
        with pytest.raises(busbar.NotFound):
            client.unschedule("wake")
        with pytest.raises(busbar.BadRequest, match="zone"):
            client.schedule("wake", "counter.reset", "c", cron="@daily", zone="Europe/Berlni")


@on_both_clients
def test_a_schedule_takes_seconds_or_a_timedelta(bus, connect):
    with connect(bus.commands) as client:
        assert client.schedule("tick", "counter.add", "c", ONE, after=0, every=timedelta(hours=1)).upcoming == ()
        wait_until(lambda: client.get("counter", "c").state == {"value": 1})
        assert wait_until(lambda: [timer.every for timer in client.timers()]) == [3600]
        before = datetime.now(timezone.utc)
        assert 0.9 < (client.schedule("tick", "counter.reset", "c", every=86_400).due - before) / timedelta(1) < 1.1
        with pytest.raises(ValueError, match="after"):
            client.schedule("tick", "counter.reset", "c", after=-1)
