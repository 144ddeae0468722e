"""Times as the daemon writes them, and a daemon whose time of day a test can set."""

import os
import struct
import uuid
from datetime import datetime, timedelta, timezone

from namespaces import with_file_replaced


def moment(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


class Machine:
    """A daemon with a time of day of its own."""

    def __init__(self, bus):
        self.bus, self.file = bus, bus.folder / "clock"
        self.file.write_bytes(bytes(8))
        self.offset = timedelta()

    def set_clock(self, offset):
        """`offset` is from the true time."""
        self.offset = offset
        descriptor = os.open(self.file, os.O_WRONLY)
        os.write(descriptor, struct.pack("<q", offset // timedelta(microseconds=1)))
        os.close(descriptor)

    def set_time(self, time):
        """The clock runs on from there."""
        self.set_clock(time - datetime.now(timezone.utc))

    def now(self):
        return datetime.now(timezone.utc) + self.offset

    def start(self, prefix=()):
        client = self.bus.spawn({"BUSBAR_SOAK_CLOCK": str(self.file)}, prefix).connect()
        client.read("ping")
        return client

    def boot(self):
        """Starts the daemon as after a reboot, when the uptime says nothing of how long it was down."""
        (self.bus.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        return self.start(with_file_replaced("/proc/sys/kernel/random/boot_id", self.bus.folder / "boot_id"))
