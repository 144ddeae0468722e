"""The clock on which the package measures durations."""

import sys
import time


def now() -> float:
    """Seconds on a clock that is never stepped, and that goes on while the machine is suspended."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    elif sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    else:
        return time.monotonic()
