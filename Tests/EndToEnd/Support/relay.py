"""A stretch of network on loopback that a test can bring to a halt, or cut."""

import contextlib
import select
import socket
import threading

# What PostgreSQL says once it has committed, or answered a read.
READY_FOR_QUERY = b"Z\0\0\0\5I"


class Relay:
    """For the length of a `with`, its `port` leads to a server's. While `flowing` is clear, nothing gets through.

    The first connection to carry `cuts_at` gets no answer, and is cut. With `delivers`, the server commits first.
    """

    def __init__(self, server, cuts_at=None, delivers=False):
        self._cuts_at, self._delivers, self._armed = cuts_at, delivers, threading.Semaphore()
        self.round_trips = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self._target = (server.host, server.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(self._target) as far:
            is_doomed = False
            while True:
                source = select.select([near, far], [], [])[0][0]
                chunk = source.recv(1 << 16)
                self.flowing.wait()
                is_doomed = is_doomed or (self._cuts_at and self._cuts_at in chunk and self._armed.acquire(False))
                if not chunk or (is_doomed and (not self._delivers or chunk.endswith(READY_FOR_QUERY))):
                    return
                self.round_trips += chunk.endswith(READY_FOR_QUERY)
                if source is near or not is_doomed:
                    (far if source is near else near).sendall(chunk)
