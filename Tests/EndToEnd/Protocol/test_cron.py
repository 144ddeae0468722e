"""Cron schedules come when a naive model says, which watches a zone's clock minute by minute."""

import random
import zoneinfo
from datetime import date, datetime, timedelta, timezone
from itertools import islice

import pytest
from clocks import Machine, moment
from harness import ONE, Bus, code, wait_until
from plant import STORES, store_table

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
BEAT = {"name": "beat", "command": "counter.add", "key": "beats", "data": ONE}
MONTHS = dict(enumerate(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], 1))
WEEKDAYS = dict(enumerate(["sun", "mon", "tue", "wed", "thu", "fri", "sat"]))
# Their clocks change at midnight, by half an hour or two hours, back in winter, or at an hour below 0 or above 24.
ODD_ZONES = ["America/Havana", "America/Santiago", "Australia/Lord_Howe", "Antarctica/Troll", "Europe/Dublin"]
ODD_ZONES += ["America/Nuuk", "Asia/Jerusalem", "Africa/Casablanca", "Pacific/Chatham", "Asia/Gaza", "Africa/Cairo"]


def random_field(chance, low, high, likely, names=None):
    """A field's text and its values. It tends to have the value `likely`."""

    def spell(value):
        return chance.choice([str(value), (names or {}).get(value, f"{value:02}").title()])

    if (kind := chance.random()) < 0.35:
        step = 1 if kind < 0.2 else chance.randint(2, high // 2)
        return "*" if step == 1 else f"*/{step}", set(range(low, high + 1, step))
    parts, values = [], set()
    for first in [likely, chance.randint(low, high), chance.randint(low, high)][: chance.randint(1, 3)]:
        last, step = chance.choice([first, chance.randint(first, high)]), chance.choice([1, 1, 2, 7])
        parts.append(spell(first) if first == last else f"{spell(first)}-{spell(last)}" + f"/{step}" * (step > 1))
        values |= set(range(first, last + 1, step))
    return ",".join(parts), values


class Expression:
    """A random one that tends to match the local time `likely`."""

    def __init__(self, chance, likely, is_daily):
        fields = [random_field(chance, 0, 59, likely.minute), random_field(chance, 0, 23, likely.hour)]
        days = [(1, 31, likely.day), (1, 12, likely.month, MONTHS), (0, 7, likely.isoweekday(), WEEKDAYS)]
        fields += [("*", range(32)) if is_daily else random_field(chance, *each) for each in days]
        self.texts, (self.minutes, self.hours, self.days, self.months, self.weekdays) = zip(*fields, strict=True)
        self.text = " ".join(self.texts)

    def has_star(self, *fields):
        return any(self.texts[field].startswith("*") for field in fields)

    def matches_day(self, day):
        either = [day.day in self.days, day.isoweekday() in self.weekdays or day.isoweekday() % 7 in self.weekdays]
        return day.month in self.months and (all if self.has_star(2, 4) else any)(either)

    def matches(self, local):
        return local.minute in self.minutes and local.hour in self.hours and self.matches_day(local)

    def firings(self, minutes):
        """`minutes` is from `watch_clock`."""
        for time, local, skipped in minutes:
            if self.has_star(0, 1):
                fires = self.matches(local)
            else:
                fires = (self.matches(local) and not local.fold) or any(map(self.matches, skipped))
            if fires:
                yield time


def watch_clock(zone, start, length):
    """Each minute, what the zone's clock shows then, and the local times that it has just skipped."""
    before = (start - MINUTE).astimezone(zone).replace(tzinfo=None)
    for time in (start + number * MINUTE for number in range(length // MINUTE)):
        local = time.astimezone(zone).replace(tzinfo=None)
        yield time, local, [before + number * MINUTE for number in range(1, (local - before) // MINUTE)]
        before = local


def clock_changes(zone, year):
    """For each, a moment that is at most an hour before it."""

    def changes_within(start, step, count):
        times = (start + number * step for number in range(count))
        return [
            time for time in times if time.astimezone(zone).utcoffset() != (time + step).astimezone(zone).utcoffset()
        ]

    days = changes_within(datetime(year, 1, 1, tzinfo=timezone.utc), DAY, 365)
    return [changes_within(day, HOUR, 24)[0] for day in days]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Bus(tmp_path_factory.mktemp("bus")) as bus:
        yield bus.up().connect()


def upcoming(client, cron, zone, start):
    return [
        moment(each) for each in client.read("schedule", **BEAT, cron=cron, zone=zone, at=start.isoformat())["upcoming"]
    ]


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/New_York", *ODD_ZONES])
def test_firings_around_a_change_of_the_clocks_are_the_models(client, name):
    zone, chance = zoneinfo.ZoneInfo(name), random.Random(name)
    # A zone's file lists its changes up to 2037, and has a rule for later ones.
    for change in clock_changes(zone, 2036) + clock_changes(zone, chance.randint(2038, 2099)):
        minutes = list(watch_clock(zone, change - 3 * HOUR, 2 * DAY))
        for _ in range(20):
            likely = minutes[180][1] + chance.randint(-60, 180) * MINUTE
            expression, first = Expression(chance, likely, is_daily=chance.random() < 0.6), chance.randrange(360)
            reply = client.ask(
                "bus.schedule", data=BEAT | {"cron": expression.text, "zone": name, "at": minutes[first][0].isoformat()}
            )
            promised = [moment(each) for each in reply["result"]["upcoming"]] if reply["ok"] else []
            expected = list(islice(expression.firings(minutes[first:]), 5))
            assert [time for time in promised if time <= minutes[-1][0]] == expected, (expression.text, minutes[first])


def test_days_are_the_models_over_many_years(client):
    chance, start = random.Random(20), datetime(2095, 1, 1, tzinfo=timezone.utc)
    for _ in range(300):
        expression = Expression(chance, datetime(2096, chance.choice([1, 2, 2]), 29), is_daily=False)
        days = (date(2095, 1, 1) + number * DAY for number in range(250 * 365))
        expected = list(islice(filter(expression.matches_day, days), 5))
        cron = " ".join(["0", "0", *expression.texts[2:]])
        assert [time.date() for time in upcoming(client, cron, "UTC", start)] == expected, cron


def test_every_zone_of_the_system_has_its_noon_in_summer_and_winter(client):
    start = datetime(2050, 12, 2, tzinfo=timezone.utc)
    for name in sorted(zoneinfo.available_timezones() - {"localtime"}):
        noons = [
            datetime(year, month, 15, 12, tzinfo=zoneinfo.ZoneInfo(name)) for year in (2051, 2052) for month in (1, 7)
        ]
        assert upcoming(client, "0 12 15 1,7 *", name, start)[:4] == noons, name


def test_the_calendars_end_is_no_trap(client):
    for at in ["9999-12-31T23:59:00Z", "9998-01-01T00:00:00Z", "0001-01-01T00:00:00Z"]:
        for zone in ("Pacific/Kiritimati", "America/New_York"):
            reply = client.ask("bus.schedule", data=BEAT | {"cron": "0 0 1 1 *", "zone": zone, "at": at})
            assert all(map(moment, reply["result"]["upcoming"])) if reply["ok"] else code(reply) == "bad_data"


@pytest.mark.parametrize("cron", ["5-1 * * * *", "0 0 * * fri-mon", "\u0663 * * * *", "+1 * * * *", "0 9 * * *\n0"])
def test_what_other_crons_read_in_their_own_ways_is_refused(client, cron):
    assert client.outcome("schedule", **BEAT, cron=cron) == "bad_data"


# Firing


def due(client):
    (timer,) = client.read("timers")["timers"]
    return moment(timer["due"])


@pytest.mark.parametrize("store", STORES)
def test_it_fires_once_at_each_promised_time_through_a_change_of_the_clocks_and_a_crash(request, new_bus, store):
    machine, start = Machine(new_bus(store_table(request, store))), datetime(2036, 10, 25, 23, 50, tzinfo=timezone.utc)
    machine.set_time(start)
    machine.start()
    client = machine.bus.connect_once_leading()
    promised = upcoming(client, "*/30 2 * * *", "Europe/Berlin", start)
    for number, time in enumerate(promised[:4], 1):
        machine.set_time(time)
        wait_until(lambda: due(client) == promised[number])  # noqa: B023
        if number == 2:
            machine.bus.crash()
            machine.set_time(promised[0])
            machine.start()
            client = machine.bus.connect_once_leading()
        assert (client.total("beats"), due(client)) == (number, promised[number])
    assert machine.bus.tool("verify").returncode == 0


def test_a_firing_has_its_clients_present_rights_and_a_parked_one_ends_nothing(new_site):
    site = new_site(panel='send = "*"')
    machine, start = Machine(site.bus), datetime(2036, 1, 1, 0, 30, tzinfo=timezone.utc)
    machine.set_time(start)
    site.up({"BUSBAR_SOAK_CLOCK": str(machine.file)})
    promised = upcoming(site.connect("panel"), "@hourly", None, start)
    site.reload(panel="")
    machine.set_time(promised[0])
    (parked,) = wait_until(lambda: site.operator.read("parked")["parked"])
    assert (parked["error"]["code"], due(site.operator)) == ("forbidden", promised[1])
    site.reload(panel='send = "*"')
    site.operator.read("retry", id=parked["id"])
    wait_until(lambda: site.total("beats") == 1)
    assert due(site.operator) == promised[1]
