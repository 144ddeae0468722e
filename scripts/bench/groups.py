"""Scenarios in which the members of a consumer group work off a backlog."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count

import systems
from generator import Load, Sample
from processes import BenchError
from rig import MILLION, Rig, Row, median_rate, table
from systems import Busbar, Redis, request_text

BACKLOG = 300_000
RATE = "Changes/s"
LIMIT = 100

_names = (f"group-{number}" for number in count())


def drain(rig: Rig) -> Iterator[Row]:
    with rig.busbar() as daemon, systems.redis(rig.data) as redis:
        for system in daemon, redis:
            rig.measure(system, Load(count=rig.scaled(BACKLOG)))
        shapes = {"One": (1, LIMIT), "Four": (4, LIMIT), "Large": (4, 1000)}
        for members, limit in map(shapes.__getitem__, rig.chosen(shapes)):
            results = rig.interleave(
                {
                    Busbar.name: partial(_drain_busbar, rig, daemon, members, limit),
                    Redis.name: partial(_drain_redis, rig, redis, members, limit),
                }
            )
            rates = {name: median_rate(samples) for name, samples in results.items()}
            ratio = {"Ratio": rates[Busbar.name] / rates[Redis.name]} if len(rates) > 1 else {}
            yield {"Members": members, "Limit": limit, **rates, **ratio}


def _drain_busbar(rig: Rig, daemon: Busbar, members: int, limit: int) -> Sample:
    group = next(_names)
    daemon.ask("bus.consume", group=group, limit=0)
    sample = rig.generator.drain(daemon, group, daemon.stored(), members, limit)
    _end_group(daemon, group, parked=0)
    return sample


def _end_group(daemon: Busbar, group: str, parked: int) -> None:
    left = daemon.ask("bus.stats")["groups"][group]
    if left["out"] or left["parked"] != parked or (left["lag"] and not parked):
        raise BenchError(f"A group that should be drained has {left}.")
    daemon.ask("bus.forget", group=group)
    daemon.process.wait_until_idle()


def _drain_redis(rig: Rig, redis: Redis, members: int, limit: int) -> Sample:
    group = next(_names)
    redis.create_group(group)
    sample = rig.generator.drain(redis, group, redis.stored(), members, limit)
    if left := redis.unacknowledged(group):
        raise BenchError(f"Redis has {left:,} entries that were not acknowledged.")
    return sample


def parked(rig: Rig) -> Iterator[Row]:
    behind, others = rig.scaled(MILLION), rig.scaled(BACKLOG)
    with_search: list[Sample] = []

    def past_parked(daemon: Busbar) -> Sample:
        group = next(_names)
        (first,) = daemon.ask("bus.consume", group=group, limit=1)["deliveries"]
        start = time.monotonic()
        done = [{"delivery": first["delivery"], "park": "It cannot be handled."}]
        (other,) = daemon.ask("bus.consume", group=group, limit=1, wait_ms=60_000, done=done)["deliveries"]
        search_seconds = time.monotonic() - start
        daemon.ask("bus.consume", group=group, limit=0, done=[{"delivery": other["delivery"]}])
        sample = rig.generator.drain(daemon, group, others - 1, 1, LIMIT)
        with_search.append(replace(sample, rate=others / (search_seconds + sample.succeeded / sample.rate)))
        _end_group(daemon, group, parked=1)
        return sample

    with rig.busbar() as free, rig.busbar() as blocked:
        rig.fill(blocked, Load(request_text("counter.add", {"amount": 1}, "stuck")), 1 + behind)
        for daemon in free, blocked:
            rig.measure(daemon, Load(count=others))
            # The peak of memory should be that of the group, and not that of the filling.
            daemon.kill()
            daemon.process.start()
            daemon.stored()
        results = rig.interleave(
            {"None": partial(_drain_busbar, rig, free, 1, LIMIT), "One": partial(past_parked, blocked)}
        )
    return table("Parked", results | ({"One, with skipping": with_search} if with_search else {}), RATE)
