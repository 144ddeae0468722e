"""When a cron expression fires in a time zone. A test compares it with the daemon's."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ._errors import BadRequest

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_ITEM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_ZONE = re.compile(r"[A-Z][\w+-]*(?:/[A-Z][\w+-]*)*", re.ASCII)
# A 29 February on one day of the week can be 40 years away.
_HORIZON_DAYS = 41 * 366
_BYTE_LIMIT = 1024
_LONGEST_STEP = 65_535


@dataclass(frozen=True)
class _Field:
    name: str
    lowest: int
    highest: int
    words: str = ""

    def values_in(self, text: str) -> set[int]:
        return {value for item in text.split(",") for value in self._range_of(item)}

    def _range_of(self, item: str) -> range:
        match = _ITEM.fullmatch(item)
        if match and not (match["step"] and match["first"] and not match["last"]):
            first = self._value_of(match["first"]) if match["first"] else self.lowest
            last = self._value_of(match["last"] or match["first"]) if match["first"] else self.highest
            if self.name == "weekday" and first > last == 0:
                last = 7
            step = int(match["step"] or 1)
            if self.lowest <= first <= last <= self.highest and 1 <= step <= _LONGEST_STEP:
                return range(first, last + 1, step)
        forms = f"a value from {self.lowest} to {self.highest}, or * or a rising range with an optional step"
        raise BadRequest("bad_data", f"cron has {item!r} for the {self.name}, which must be {forms}.")

    def _value_of(self, text: str) -> int:
        """Returns -1 for what is no value."""
        words = self.words.split()
        if text.lower() in words:
            return self.lowest + words.index(text.lower())
        return int(text) if text.isdigit() else -1


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("weekday", 0, 7, "sun mon tue wed thu fri sat"),
)


class Cron:
    """Raises `BadRequest` for an expression or a zone that the daemon would not take."""

    def __init__(self, expression: str, zone: str) -> None:
        if len(expression.encode()) > _BYTE_LIMIT:
            raise BadRequest("bad_data", f"cron has more than {_BYTE_LIMIT} bytes.")
        texts = _SHORTHANDS.get(expression.strip().lower(), expression).split()
        if len(texts) != len(_FIELDS):
            raise BadRequest("bad_data", f"cron must have five fields, or be one of {', '.join(_SHORTHANDS)}.")
        minutes, hours, self._days, self._months, weekdays = map(_Field.values_in, _FIELDS, texts)
        self._times = [time(hour, minute) for hour in hours for minute in minutes]
        self._weekdays = {weekday or 7 for weekday in weekdays}
        self._goes_by_the_clock = texts[0].startswith("*") or texts[1].startswith("*")
        self._needs_both_days = texts[2].startswith("*") or texts[4].startswith("*")
        self._zone = _zone_named(zone)
        self._cached_firings_on = lru_cache(4)(self._firings_on)

    def first_from(self, start: datetime) -> datetime | None:
        """The first firing at or after a time."""
        # A skipped time late in a day fires on the next.
        first_day = start.astimezone(self._zone).toordinal() - 1
        for day in map(date.fromordinal, range(first_day, min(first_day + _HORIZON_DAYS, date.max.toordinal()))):
            if self._matches(day):
                firings = self._cached_firings_on(day)
                if (index := bisect_left(firings, start)) < len(firings):
                    return firings[index]
        return None

    def _matches(self, day: date) -> bool:
        matches = (day.day in self._days, day.isoweekday() in self._weekdays)
        return day.month in self._months and (all(matches) if self._needs_both_days else any(matches))

    def _firings_on(self, day: date) -> list[datetime]:
        firings = set()
        for clock in self._times:
            local = datetime.combine(day, clock, self._zone)
            first, second = (local.replace(fold=fold).astimezone(timezone.utc) for fold in (0, 1))
            is_skipped = second < first
            if not self._goes_by_the_clock:
                firings.add(self._jump_between(second, first) if is_skipped else first)
            elif not is_skipped:
                firings |= {first, second}
        return sorted(firings)

    def _jump_between(self, before: datetime, after: datetime) -> datetime:
        def has_jumped(seconds: int) -> bool:
            return (before + timedelta(seconds=seconds)).astimezone(self._zone).utcoffset() == new_offset

        new_offset = after.astimezone(self._zone).utcoffset()
        return before + timedelta(
            seconds=bisect_left(range(int((after - before).total_seconds())), True, key=has_jumped)
        )


def _zone_named(name: str) -> tzinfo:
    if name == "UTC":
        return timezone.utc
    try:
        if _ZONE.fullmatch(name):
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError, ValueError):
        pass
    raise BadRequest("bad_data", f"zone must be a name in the system's time zone database, unlike {name!r}.")
