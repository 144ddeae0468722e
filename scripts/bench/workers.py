"""Scenarios in which one worker, in Python or in C++, serves a trivial plugin."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from generator import Load, Sample
from processes import Process, find_program, output_of, scratch_folder
from rig import FAILED, MILLION, PEAK, Rig, Row, table
from systems import Busbar, request_text

ROOT = Path(__file__).resolve().parents[2]
ADD = request_text("tally.add", {"amount": 1})
PYTHON = [f"PYTHONPATH={ROOT / 'clients/python/src'}", sys.executable, "-B", str(Path(__file__).with_name("tally.py"))]
REHEARSAL_SECONDS = 900


def speed(rig: Rig) -> Iterator[Row]:
    def trial(program: Sequence[str]) -> Sample:
        with _served(rig, program) as (daemon, worker):
            return replace(rig.measure(daemon, Load(ADD, keys=1000)), peak_mib=worker.peak_mib())

    programs = {name: PYTHON if name == "Python" else [_build_cpp_worker()] for name in rig.chosen(["Python", "C++"])}
    return table("Worker", rig.interleave({name: partial(trial, program) for name, program in programs.items()}))


def rehearsal(rig: Rig) -> Iterator[Row]:
    """The changes go round the entities, so each earlier state is as far back as it can be."""
    with _served(rig, PYTHON) as (daemon, _):
        rig.fill(daemon, Load(ADD, keys=rig.scaled(MILLION // 2)), rig.scaled(MILLION))
        changes = daemon.stored()
        with scratch_folder(rig.data) as folder:
            start = time.monotonic()
            with Process([*_connected(PYTHON, daemon), "--rehearse"], folder) as process:
                peak_mib = process.run_to_end(REHEARSAL_SECONDS)
            seconds = time.monotonic() - start
            same = json.loads([line for line in process.log().splitlines() if line.startswith("{")][-1])["same"]
    yield {"Changes/s": changes / seconds, PEAK: peak_mib, FAILED: changes - same}


@contextmanager
def _served(rig: Rig, program: Sequence[str]) -> Iterator[tuple[Busbar, Process]]:
    with (
        rig.busbar(settings="[workers.tally]") as daemon,
        scratch_folder(rig.data) as folder,
        Process(_connected(program, daemon), folder) as worker,
    ):
        # This is answered once the worker has started.
        daemon.ask("tally.add", "00000000", amount=0)
        yield daemon, worker


def _connected(program: Sequence[str], daemon: Busbar) -> list[str]:
    return ["env", f"BUSBAR_CONNECT=tcp://127.0.0.1:{daemon.port}", *program]


def _build_cpp_worker() -> str:
    source, folder = ROOT / "clients/cpp", ROOT / ".build/cpp-bench"
    cmake, release = find_program("cmake", "cmake"), "-DCMAKE_BUILD_TYPE=Release"
    output_of(cmake, "-S", source, "-B", folder / "library", release, f"-DCMAKE_INSTALL_PREFIX={folder / 'prefix'}")
    output_of(cmake, "--build", folder / "library", "--target", "install")
    output_of(cmake, "-S", source / "tests", "-B", folder / "tests", release, f"-DCMAKE_PREFIX_PATH={folder}/prefix")
    output_of(cmake, "--build", folder / "tests", "--target", "tally")
    return str(folder / "tests/tally")
