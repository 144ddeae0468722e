"""Two network namespaces, and a line between them that has a delay and can be cut.

The line carries IP packets between two TUN devices, since not every kernel has netem. Nothing else leads in or out.
"""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from namespaces import without_network

# A TUN device belongs to the namespace that opened it, so a process in there opens it and hands it out.
_HOLDER = """
import fcntl, os, socket, struct, sys
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
device = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"line", IFF_TUN | IFF_NO_PI))
parent = socket.socket(fileno=0)
socket.send_fds(parent, [b"."], [device])
parent.recv(1)
"""


class End:
    """One namespace. `prefix` runs a command there. While it `is_cut`, what it sends is lost in silence."""

    def __init__(self, address, resources):
        ours, theirs = socket.socketpair()
        with theirs:
            command = [*without_network(), sys.executable, "-c", _HOLDER]
            holder = resources.enter_context(subprocess.Popen(command, stdin=theirs))
        resources.enter_context(ours)
        (self.device,) = socket.recv_fds(ours, 1, 1)[1]
        resources.callback(os.close, self.device)
        self.address, self.prefix = address, ["nsenter", f"--target={holder.pid}", "--net"]
        self.is_cut = False
        setup = f"address add {address}/24 dev line\nlink set line up txqueuelen 10000\nlink set lo up\n"
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=setup, text=True, check=True)

    def fileno(self):
        return self.device


class Line:
    """Joins `near` and `far` for the length of a `with`. `delay` is the round trip, in seconds.

    `carried` is all that has got through.
    """

    def __init__(self, delay=0.0):
        self.delay, self.carried = delay, bytearray()
        self._is_closing = False

    @staticmethod
    def is_possible():
        return os.geteuid() == 0 and Path("/dev/net/tun").exists()

    def __enter__(self):
        with ExitStack() as resources:
            self.near, self.far = End("192.0.2.1", resources), End("192.0.2.2", resources)
            self._resources = resources.pop_all()
        self._carrier = threading.Thread(target=self._carry)
        self._carrier.start()
        return self

    def __exit__(self, *_):
        self._is_closing = True
        self._carrier.join()
        self._resources.close()

    def _carry(self):
        opposite = {self.near: self.far, self.far: self.near}
        under_way = deque()
        while not self._is_closing:
            pause = max(under_way[0][0] - time.monotonic(), 0) if under_way else 0.05
            for sender in select.select(list(opposite), [], [], pause)[0]:
                under_way.append((time.monotonic() + self.delay / 2, sender, os.read(sender.device, 1 << 16)))
            while under_way and under_way[0][0] <= time.monotonic():
                _, sender, packet = under_way.popleft()
                if not sender.is_cut:
                    os.write(opposite[sender].device, packet)
                    self.carried += packet
