"""The loads of the bystander scenario. Each starts a daemon, and keeps it loaded during its `with` block."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import background
import zmq
from generator import Load, Sample
from processes import BenchError, output_of, scratch_folder
from rig import Rig
from systems import Busbar, request_text

LOOK_UP = "A feed whose name look-up hangs"
OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")
# nscd would look the name up outside the namespace, so it is hidden too.
REPLACE_HOSTS = """set -e
mount --bind "$0/hosts" /etc/hosts
mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf
if [ -d /var/run/nscd ]; then mount -t tmpfs none /var/run/nscd; fi
exec "$@"
"""


@dataclass(frozen=True)
class Stage:
    """Where a load runs, and for how long after the warm-up."""

    rig: Rig
    store_url: str | None
    seconds: float

    def daemon(self, settings: str = "", prefix: Sequence[str | Path] = ()) -> AbstractContextManager[Busbar]:
        return self.rig.busbar(store_url=self.store_url, settings=settings, prefix=prefix)


HeavyLoad = Callable[[Stage], AbstractContextManager[Busbar]]


def can_replace_hosts() -> bool:
    try:
        output_of(*OWN_MOUNTS, "mount", "--bind", "/etc/hosts", "/etc/hosts")
    except (BenchError, OSError):
        return False
    return True


@contextmanager
def hanging_look_up(stage: Stage) -> Iterator[Busbar]:
    """The daemon's only source of names is a named pipe. Opening it hangs until a writer comes, who has no names."""
    ended = 0
    with scratch_folder(stage.rig.data) as folder:
        os.mkfifo(folder / "hosts")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")

        def end_look_up() -> None:
            nonlocal ended
            # This fails unless a reader is waiting.
            with suppress(OSError):
                os.close(os.open(folder / "hosts", os.O_WRONLY | os.O_NONBLOCK))
                ended += 1

        feed = '[[subscribe]]\nconnect = "tcp://publisher.invalid:5557"'
        with (
            background.repeating(end_look_up, every_seconds=stage.seconds / 4),
            stage.daemon(feed, [*OWN_MOUNTS, "sh", "-c", REPLACE_HOSTS, folder]) as daemon,
        ):
            before = ended
            yield daemon
            if ended == before:
                raise BenchError("No name look-up hung during the measurement.")


@contextmanager
def rare_topics(stage: Stage) -> Iterator[Busbar]:
    with stage.daemon() as daemon:
        _require_success(stage.rig.measure(daemon, Load(count=stage.rig.scaled(500_000))))
        with background.followers(daemon, 8):
            yield daemon


@contextmanager
def large_patches(stage: Stage) -> Iterator[Busbar]:
    with stage.daemon() as daemon:
        daemon.ask("kv.set", "large", value={f"member-{index:05}": f"{index:013}" for index in range(30_000)})
        with _driving(stage, daemon, Load(request_text("kv.patch", {"patch": {"latest": "$ID"}}, "large"), window=8)):
            yield daemon


@contextmanager
def expiring_values(stage: Stage) -> Iterator[Busbar]:
    def value(key: str, after_ms: int) -> str:
        return request_text("kv.set", {"value": 1, "ttl_ms": after_ms}, key)

    with stage.daemon() as daemon:
        count = stage.rig.scaled(100_000)
        _set_for_one_moment(stage, daemon, value, count)
        yield daemon
        if daemon.ask("bus.stats")["timers"] == count:
            raise BenchError("No value expired during the measurement.")


@contextmanager
def idle_long_polls(stage: Stage) -> Iterator[Busbar]:
    with stage.daemon() as daemon, background.long_polls(daemon, 50, each=stage.rig.scaled(200)):
        yield daemon


@contextmanager
def absent_worker(stage: Stage) -> Iterator[Busbar]:
    def timer(key: str, after_ms: int) -> str:
        return request_text(
            "bus.schedule", {"name": key, "command": "oven.heat", "key": key, "after_ms": after_ms}, None
        )

    with stage.daemon("[workers.oven]") as daemon:
        # More than the daemon keeps in memory for one plugin.
        _set_for_one_moment(stage, daemon, timer, stage.rig.scaled(120_000))
        yield daemon
        if daemon.ask("bus.stats")["workers"]["oven"]["waiting"] == 0:
            raise BenchError("No timer waited for the worker during the measurement.")


@contextmanager
def unread_log(stage: Stage) -> Iterator[Busbar]:
    with scratch_folder(stage.rig.data) as folder:
        os.mkfifo(folder / "pipe")
        with (
            open(os.open(folder / "pipe", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe,
            stage.daemon(prefix=["sh", "-c", 'exec "$@" 2>"$0"', folder / "pipe"]) as daemon,
            daemon.connect() as admin,
        ):
            while pipe.write(b"\n"):
                pass

            def cause_a_line() -> None:
                with suppress(zmq.Again):
                    admin.send(b'{"command":"bus.reload"}', zmq.DONTWAIT)

            with background.repeating(cause_a_line, every_seconds=0.01):
                yield daemon
            daemon.process.wait_until(lambda: b"Reloaded" in (pipe.readall() or b""), "log its reloads")


@contextmanager
def saturating_pipeline(stage: Stage) -> Iterator[Busbar]:
    with stage.daemon() as daemon, _driving(stage, daemon, Load()):
        yield daemon


ALL: dict[str, HeavyLoad] = {
    LOOK_UP: hanging_look_up,
    "Followers of rare topics": rare_topics,
    "Patches to a large entity": large_patches,
    "Values expiring at once": expiring_values,
    "Idle long polls": idle_long_polls,
    "Timers for an absent worker": absent_worker,
    "An unread log pipe": unread_log,
    "A saturating pipeline": saturating_pipeline,
}


@contextmanager
def _driving(stage: Stage, daemon: Busbar, load: Load) -> Iterator[None]:
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(stage.rig.generator.drive, daemon, load, stage.rig.sizes.warm_up, stage.seconds)
        yield
        _require_success(outcome.result())


def _set_for_one_moment(stage: Stage, daemon: Busbar, request: Callable[[str, int], str], count: int) -> None:
    """Sends requests with a key and a delay each, in batches whose delays all end when the next warm-up does."""
    batches, warm_up = 20, stage.rig.sizes.warm_up
    size = count // batches
    moment = time.monotonic() + 2 * stage.seconds
    for batch in range(batches):
        if (left := moment - time.monotonic()) < warm_up:
            raise BenchError(f"Only {batch * size:,} of {count:,} timers were set before they came due.")
        load = Load(request(f"{batch}-$KEY", round(1000 * left)), keys=size, in_order=True, count=size)
        _require_success(stage.rig.drive(daemon, load))
    time.sleep(max(moment - warm_up - time.monotonic(), 0))


def _require_success(sample: Sample) -> None:
    if sample.failed:
        raise BenchError(f"{sample.failed:,} commands of a heavy load failed.")
