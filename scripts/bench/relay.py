"""A TCP relay on loopback that makes a server seem far away. It runs as a process of its own."""

import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Queue
from threading import Thread

from processes import Process, free_ports, scratch_folder

CHUNK_BYTES = 256 << 10
MOST_CHUNKS_UNDER_WAY = 256


@contextmanager
def delayed(server_port: int, round_trip_ms: float, parent: Path) -> Iterator[int]:
    """A port that leads to the server's, with half of the round trip added each way."""
    (port,) = free_ports(1)
    command = [sys.executable, __file__, str(port), str(server_port), str(round_trip_ms / 2000)]
    with scratch_folder(parent) as folder, Process(command, folder) as process:
        process.wait_for_log("ready")
        yield port


def _serve(port: int, server_port: int, delay_seconds: float) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        print("ready", flush=True)
        while True:
            client, _ = listener.accept()
            Thread(target=_join, args=(client, server_port, delay_seconds)).start()


def _join(client: socket.socket, server_port: int, delay_seconds: float) -> None:
    with client, socket.create_connection(("127.0.0.1", server_port)) as server:
        answers = Thread(target=_carry, args=(server, client, delay_seconds))
        answers.start()
        _carry(client, server, delay_seconds)
        answers.join()


def _carry(source: socket.socket, sink: socket.socket, delay_seconds: float) -> None:
    """Reading goes on while earlier chunks wait, so that their delays overlap as they do on a wire."""
    under_way: Queue[tuple[float, bytes] | None] = Queue(MOST_CHUNKS_UNDER_WAY)

    def deliver() -> None:
        for due, chunk in iter(under_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            with suppress(OSError):
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    delivery = Thread(target=deliver)
    delivery.start()
    with suppress(OSError):
        while chunk := source.recv(CHUNK_BYTES):
            under_way.put((time.monotonic() + delay_seconds, chunk))
    under_way.put(None)
    delivery.join()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
