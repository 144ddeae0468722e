"""The times at which a client's schedule fires in the sandbox."""

from datetime import datetime, timedelta

from ._errors import BadRequest
from ._json import Object, parse_time
from ._sandbox_cron import Cron

_UPCOMING = 5


class Firings:
    """Reads the arguments of `bus.schedule`, and raises `BadRequest` where the daemon would.

    Attributes:
        fields: What `bus.timers` shows of how it repeats.
    """

    def __init__(self, arguments: Object, now: datetime) -> None:
        _check(arguments)
        self.fields: Object = {name: arguments[name] for name in ("every_ms", "cron") if name in arguments}
        self.first = now + timedelta(milliseconds=arguments.get("after_ms", 0))
        if "at" in arguments:
            self.first = parse_time(arguments["at"])
        self._cron: Cron | None = None
        if "cron" in arguments:
            self.fields["zone"] = arguments.get("zone", "UTC")
            self._cron = Cron(arguments["cron"], self.fields["zone"])
            if (first := self._cron.first_from(self.first)) is None:
                raise BadRequest("bad_data", "cron never fires.")
            self.first = first

    @property
    def upcoming(self) -> tuple[datetime, ...]:
        times = [self.first] if self._cron else []
        while 0 < len(times) < _UPCOMING and (time := self.after(times[-1])):
            times.append(time)
        return tuple(times)

    def after(self, time: datetime) -> datetime | None:
        """The firing that follows one which has ended at that time."""
        if self._cron:
            return self._cron.first_from(time + timedelta(microseconds=1))
        if "every_ms" not in self.fields:
            return None
        every = timedelta(milliseconds=self.fields["every_ms"])
        return self.first + ((time - self.first) // every + 1) * every


def _check(arguments: Object) -> None:
    if arguments["command"].startswith("bus."):
        raise BadRequest("bad_data", "command must not be a bus command.")
    if arguments.get("every_ms") == 0:
        raise BadRequest("bad_data", "every must be at least a millisecond.")
    if "cron" in arguments:
        if "after_ms" in arguments or "every_ms" in arguments:
            raise BadRequest("bad_data", "cron cannot stand beside after or every.")
    elif "zone" in arguments:
        raise BadRequest("bad_data", "zone needs a cron beside it.")
    elif ("at" in arguments) == ("after_ms" in arguments):
        raise BadRequest("bad_data", "A schedule must have either at or after, or a cron.")
