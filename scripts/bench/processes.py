"""Throw-away server processes: their folders, ports, memory and time."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE_SECONDS = 60


class BenchError(Exception):
    """Why a scenario has no figures."""


def find_program(name: str, package: str) -> str:
    """Looks on the PATH, and then where Debian keeps servers."""
    postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *postgres]))
    if not found:
        raise BenchError(f"{name} is not installed. On Debian: apt-get install {package}")
    return found


def output_of(*command: str | Path, user: str | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, user=user, cwd="/")
    if done.returncode != 0:
        raise BenchError(f"{command[0]} ended with status {done.returncode}: {done.stderr.strip()}")
    return done.stdout.strip()


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="busbar-bench-", dir=parent) as folder:
        # Otherwise this server's first syncs would pay for what the last one left unwritten.
        os.sync()
        yield Path(folder)


class Process:
    """A server that logs to a file in its folder, and is stopped on leaving a `with` block."""

    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        user: str | None = None,
        stop_signal: signal.Signals = signal.SIGKILL,
    ) -> None:
        self._command, self.folder, self._user, self._stop_signal = command, folder, user, stop_signal
        self._log = folder / "log"
        self.start()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with self._log.open("a") as log:
            self._child = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self.folder, user=self._user)

    def stop(self) -> None:
        self._child.send_signal(self._stop_signal)
        self._child.wait()

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def require_running(self) -> None:
        if self._child.poll() is not None:
            raise self._error(f"ended with status {self._child.returncode}")

    def wait_until(self, condition: Callable[[], object], goal: str, seconds: int = PATIENCE_SECONDS) -> None:
        give_up = time.monotonic() + seconds
        while not condition():
            self.require_running()
            if time.monotonic() > give_up:
                raise self._error(f"did not {goal} within {seconds} s")
            time.sleep(0.005)

    def wait_until_idle(self) -> None:
        """For background work that nothing reports, such as freeing a dropped index."""

        def is_idle() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.3)
            return self.cpu_seconds() - before < 0.003

        self.wait_until(is_idle, "come to rest")

    def wait_for_log(self, text: str) -> None:
        self.wait_until(lambda: text in self.log(), "start")

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def run_to_end(self, seconds: int) -> float:
        """Returns the last peak seen, in MiB. The one that `wait4` gives would include the benchmark's own memory."""
        peak_mib, give_up = 0.0, time.monotonic() + seconds
        while self._child.poll() is None:
            if time.monotonic() > give_up:
                raise self._error(f"did not end within {seconds} s")
            # A process that is ending has no memory to show.
            with suppress(BenchError, IndexError):
                peak_mib = self.peak_mib()
            time.sleep(0.02)
        if self._child.returncode != 0:
            self.require_running()
        return peak_mib

    def memory_mib(self) -> float:
        return self._status_kib("VmRSS") / 1024

    def peak_mib(self) -> float:
        """The most that has been resident since the process started, as the kernel recorded it."""
        return self._status_kib("VmHWM") / 1024

    def cpu_seconds(self) -> float:
        """From the process's own clock, since /proc counts only in ticks of 10 ms."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self._child.pid, ctypes.byref(clock)) != 0:
            raise self._error("has no CPU clock")
        return time.clock_gettime(clock.value)

    def thread_seconds(self) -> dict[tuple[int, str], float]:
        """The CPU time of each thread, by its id and name. The first thread's name is "main"."""
        times = {}
        for task in Path(f"/proc/{self._child.pid}/task").iterdir():
            name = "main" if int(task.name) == self._child.pid else (task / "comm").read_text().strip()
            times[int(task.name), name] = int((task / "schedstat").read_text().split()[0]) / 1e9
        return times

    def _status_kib(self, field: str) -> int:
        self.require_running()
        return int(Path(f"/proc/{self._child.pid}/status").read_text().split(f"{field}:")[1].split()[0])

    def _error(self, what: str) -> BenchError:
        last_lines = self.log().splitlines()[-15:]
        return BenchError("\n".join([f"{Path(self._command[0]).name} {what}.", *last_lines]))
