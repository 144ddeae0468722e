"""Times that fall between commands."""

from datetime import datetime, timedelta, timezone

from harness import wait_until


def moment():
    """A time that is well apart from those of the commands before and after it."""
    began = datetime.now(timezone.utc)
    wait_until(lambda: datetime.now(timezone.utc) > began + timedelta(milliseconds=10))
    return began + timedelta(milliseconds=5)
