"""Builds and runs the load generator, whose source is in load/."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from processes import BenchError, find_program, output_of
from systems import Busbar, System


@dataclass(frozen=True)
class Load:
    request: str | None = None
    """By default, adding 1 to a counter."""
    connections: int = 1
    window: int = 1000
    """Requests in flight on each connection."""
    keys: int = 10_000
    in_order: bool = False
    """Takes the keys in turn instead of at random."""
    count: int = 0
    """A number of requests to send, instead of sending for some time."""


@dataclass(frozen=True)
class Sample:
    """What one run of the generator found."""

    succeeded: int
    failed: int
    rate: float
    p50_ms: float
    p99_ms: float
    cpu: float
    """The share of one core that the generator took."""
    peak_mib: float
    """The server's."""
    server_cpu_us: float
    """The CPU time of all the server's threads, for each request that succeeded."""


def sample_of(system: System, command: Sequence[str | Path]) -> Sample:
    """Runs a generator, whose last line of output has its findings."""
    cpu_before = system.process.cpu_seconds()
    done = subprocess.run(command, stdout=subprocess.PIPE)
    system.process.require_running()
    if done.returncode != 0:
        raise BenchError(f"The load generator failed on {system.name}.")
    findings = json.loads(done.stdout.splitlines()[-1])
    if findings["rate"] == 0:
        raise BenchError(f"{system.name} completed no command in the measured period.")
    cpu_us = 1e6 * (system.process.cpu_seconds() - cpu_before) / findings["succeeded"]
    sample = Sample(**findings, peak_mib=system.process.peak_mib(), server_cpu_us=cpu_us)
    print(
        f"    {system.name}: {sample.rate:,.0f}/s, p99 {sample.p99_ms:.2f} ms, {cpu_us:.1f} µs of CPU each,"
        f" {sample.peak_mib:.0f} MiB, {sample.failed:,} failed; the generator took {sample.cpu:.0%} of a core",
        file=sys.stderr,
    )
    return sample


class Generator:
    def __init__(self, build_folder: Path) -> None:
        self._program = build_folder / "bench-load"
        sources = sorted(Path(__file__).with_name("load").glob("*.c"))
        flags = ["-std=c17", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra"]
        output_of(find_program("cc", "gcc"), *flags, *sources, "-o", self._program)

    def drive(self, system: System, load: Load, warm_up: float, seconds: float) -> Sample:
        options = asdict(load) | {"request": load.request or system.add_request, "in_order": int(load.in_order)}
        options |= {"protocol": system.protocol, "port": system.port, "warm_up": warm_up, "seconds": seconds}
        return sample_of(system, self._command("drive", **options))

    def drain(self, system: System, group: str, changes: int, members: int, limit: int) -> Sample:
        """Handles so many changes, which must be all that the group has."""
        options = {"group": group, "count": changes, "connections": members, "window": limit}
        return sample_of(system, self._command("drain", protocol=system.protocol, port=system.port, **options))

    @contextmanager
    def subscribers(self, daemon: Busbar, count: int, received: list[int], shared_keys: int = 1) -> Iterator[None]:
        """Subscribers that divide so many counters between them or, by default, each take every change.

        At the end, how many changes they got in all is appended to `received`.
        """
        command = self._command("subscribe", port=daemon.changes_port, connections=count, keys=shared_keys)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            if not child.stdout or child.stdout.readline() != b"ready\n":
                raise BenchError("The subscribers could not connect.")
            yield
            findings, _ = child.communicate()
        if child.returncode != 0:
            raise BenchError("The subscribers failed.")
        received.append(json.loads(findings)["changes"])

    def _command(self, mode: str, **options: object) -> list[str]:
        return [str(self._program), mode, *(f"{name}={value}" for name, value in options.items())]
