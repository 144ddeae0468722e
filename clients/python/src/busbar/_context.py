"""The package's own ZeroMQ context.

pyzmq's global context belongs to the application, which may end it or give its sockets other default options.
"""

import os

import zmq


class Socket(zmq.Socket[bytes]):
    """A socket that only its owner closes."""

    def __del__(self) -> None:
        """pyzmq would warn here. But a socket stays open on purpose at exit, and in a forked child."""


# libzmq's default of 1,023 sockets is too few for a program with hundreds of threads.
_SOCKET_LIMIT = 65_535

# A context does not work after a fork, so each process makes one. Those of its ancestors stay here untouched.
_by_process: dict[int, "zmq.Context[zmq.Socket[bytes]]"] = {}


def new_socket(kind: int) -> Socket:
    process = os.getpid()
    if process not in _by_process:
        context = zmq.Context()
        context.set(zmq.MAX_SOCKETS, _SOCKET_LIMIT)
        # Two threads may get here at once. A lock would not do, because a fork could copy it while it is held.
        if _by_process.setdefault(process, context) is not context:
            context.term()
    return Socket(_by_process[process], kind)
