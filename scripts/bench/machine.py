"""The hardware and the software that figures were measured on."""

import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

from processes import BenchError, find_program, output_of, scratch_folder
from rig import Rig, Row

SERVERS = {"Redis": "redis-server", "Tarantool": "tarantool", "NATS": "nats-server", "PostgreSQL": "postgres"}
LIBRARIES = {"libzmq": "libzmq5", "SQLite": "libsqlite3-0"}


def file_system(folder: Path) -> str:
    return output_of("findmnt", "--noheadings", "--output", "FSTYPE", "--target", folder).split()[-1]


def describe(rig: Rig) -> dict[str, str]:
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processors)
    kind = "virtual CPUs" if " hypervisor" in processors else "CPUs"
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "Date": time.strftime("%Y-%m-%d", time.gmtime()),
        "Hardware": f"{len(os.sched_getaffinity(0))} {kind} ({model[1] if model else platform.machine()}),"
        f" {memory_gib:.0f} GiB of memory, {file_system(rig.data)}",
        "System": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {_version_in(platform.release())}",
        "Versions": ", ".join(_versions(rig)),
        "Rounds": f"{rig.sizes.rounds} of {rig.sizes.seconds:g} s",
    }


def _versions(rig: Rig) -> Iterator[str]:
    """Of all that is installed."""
    yield f"Busbar {_version_in(output_of(rig.binaries / 'busbar', '--version'))}"
    if rig.baseline:
        yield f"baseline {_version_in(output_of(rig.baseline / 'busbar', '--version'))}"
    for name, package in LIBRARIES.items():
        with suppress(BenchError, OSError):
            yield f"{name} {_version_in(output_of('dpkg-query', '--show', '--showformat=${Version}', package))}"
    for name, program in SERVERS.items():
        with suppress(BenchError):
            yield f"{name} {_version_in(output_of(find_program(program, program), '--version'))}"


def _version_in(text: str) -> str:
    found = re.search(r"\d+(\.\d+)+", text)
    return found[0] if found else text


def disk(rig: Rig) -> Iterator[Row]:
    """The scenario that times a bare sync, which bounds every durable system's latency."""
    times_ms: list[float] = []
    with scratch_folder(rig.data) as folder, (folder / "probe").open("wb", buffering=0) as probe:
        until = time.monotonic() + rig.sizes.seconds
        while len(times_ms) < 2 or time.monotonic() < until:
            start = time.monotonic()
            probe.write(bytes(4096))
            os.fdatasync(probe)
            times_ms.append(1000 * (time.monotonic() - start))
    p99_ms = quantiles(times_ms, n=100, method="inclusive")[-1]
    yield {"p50, ms": median(times_ms), "p99, ms": p99_ms}
