"""The scenario that times one light client beside each heavy load."""

import json
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from statistics import quantiles
from urllib.parse import urlsplit

import heavy_loads
import relay
import systems
from heavy_loads import Stage
from processes import PATIENCE_SECONDS
from rig import FAILED, Rig, Row
from systems import Busbar

ROUND_TRIP_MS = 5
PAUSE_SECONDS = 0.005
PERIODS = 2


def bystander(rig: Rig) -> Iterator[Row]:
    loads: dict[str, heavy_loads.HeavyLoad] = {"None": Stage.daemon, **heavy_loads.ALL}
    if not heavy_loads.can_replace_hosts():
        print(f"    Leaving out {heavy_loads.LOOK_UP!r}: this user may not make namespaces.", file=sys.stderr)
        del loads[heavy_loads.LOOK_UP]
    stores: dict[str, Callable[[], AbstractContextManager[str | None]]] = {
        "SQLite": nullcontext,
        "PostgreSQL": partial(_distant_postgres, rig),
    }
    seconds = PERIODS * rig.sizes.seconds
    for label in rig.chosen(loads):
        row: Row = {"Load": label}
        failures = 0
        for store in rig.chosen(stores):
            with stores[store]() as url, loads[label](Stage(rig, url, seconds)) as daemon:
                times_ms, failed = _light_client(daemon, rig.sizes.warm_up, seconds)
            row[store] = quantiles(times_ms, n=100, method="inclusive")[-1] if len(times_ms) > 1 else times_ms[0]
            print(f"    {store}: the longest wait was {max(times_ms):.1f} ms", file=sys.stderr)
            failures += failed
        yield row | {FAILED: failures}


@contextmanager
def _distant_postgres(rig: Rig) -> Iterator[str]:
    with systems.postgres(rig.data) as url:
        near_port = urlsplit(url).port
        assert near_port
        with relay.delayed(near_port, ROUND_TRIP_MS, rig.data) as port:
            yield url.replace(f":{near_port}/", f":{port}/")


def _light_client(daemon: Busbar, warm_up: float, seconds: float) -> tuple[list[float], int]:
    """The milliseconds of each command that ended after the warm-up, and how many commands failed."""
    times_ms: list[float] = []
    failed = 0
    measured_from = time.monotonic() + warm_up
    with daemon.connect() as dealer:
        while not times_ms or time.monotonic() < measured_from + seconds:
            request = {"command": "counter.add", "key": "bystander", "data": {"amount": 1}, "id": str(uuid.uuid4())}
            body = json.dumps(request).encode()
            start = time.monotonic()
            dealer.send(body)
            is_answered = dealer.poll(PATIENCE_SECONDS * 1000)
            end = time.monotonic()
            if end >= measured_from:
                times_ms.append(1000 * (end - start))
            if not is_answered:
                daemon.process.require_running()
                return times_ms, failed + 1
            failed += not json.loads(dealer.recv())["ok"]
            time.sleep(PAUSE_SECONDS)
    return times_ms, failed
