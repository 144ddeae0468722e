"""One set of scenarios runs in `Sandbox` and on the daemon. All that a test could see of them must be the same."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import fields
from functools import partial

import pytest
from harness import wait_until
from python_kit import Sandbox, busbar, serving

SETTINGS = "[workers.panel]\n[workers.fan]\n[workers.dead]"
HOUR = 3600
ENTITIES = [("panel", "p"), ("panel", "q"), *((plugin, "k") for plugin in ("fan", "counter", "kv", "lease"))]
# These come from the clock, from chance, or from the order in which different entities' commands happen to run.
UNREPEATABLE = {"id", "cause", "flow", "behind", "time", "due", "seq", "prev", "version", "batch", "store"}


def new_workers():
    panel, fan = busbar.Worker("panel"), busbar.Worker("fan", view=lambda state: {"runs": len(state)})

    @panel.command
    def relay(task, sends: list[dict], cancel: str = "", delete: bool = False):
        task.state = None if delete else task.state or []
        if cancel:
            task.cancel(cancel)
        for options in sends:
            task.send(**options)

    @panel.command
    def heard(task, reply: busbar.Reply):
        task.state = [*(task.state or []), {**summary_of(reply), "context": reply.context, "meta": task.meta}]

    @fan.command
    def start(task, failures: int = 0, refuse: bool = False, **rest):
        if task.attempt <= failures:
            raise OSError("Jammed.")
        if refuse:
            raise busbar.Refused("night")
        task.state = [*(task.state or []), {"attempt": task.attempt, "meta": task.meta, **rest}]
        task.announce("started", rest)
        return len(task.state)

    return panel, fan


def summary_of(reply):
    if reply.error:
        return {"error": [reply.error.code, getattr(reply.error, "reason", None), reply.error.retry]}
    notices = [[notice.name, notice.data] for notice in reply.notices]
    changed = {"changed": reply.seq is not None, "exists": reply.version > 0}
    changed |= {"duplicate": reply.duplicate, "erased": reply.erased}
    return {"state": timeless(reply.state), "result": reply.result, "notices": notices, **changed}


def timeless(state):
    """A lease's token and end come from the clock, so only their forms can be compared."""
    if isinstance(state, dict) and "token" in state:
        return {**state, **{name: re.sub(r"\d", "0", str(state[name])) for name in ("token", "until")}}
    return state


def repeatable(value):
    """All of one of the client's values that two runs must agree on. Of the rest it keeps only whether it is there."""
    if isinstance(value, busbar.BusError):
        return value.code, getattr(value, "reason", None), value.retry
    if isinstance(value, list | tuple):
        return [repeatable(each) for each in value]
    if isinstance(value, dict):
        members = ((name, each) for name, each in timeless(value).items() if name not in ("term", "message"))
        return {name: bool(each) if name in UNREPEATABLE else repeatable(each) for name, each in members}
    if hasattr(value, "__dataclass_fields__"):
        return repeatable({field.name: getattr(value, field.name) for field in fields(value)})
    return value


class InSandbox:
    def __init__(self):
        self.box = Sandbox(*new_workers(), built_ins=["counter", "kv", "lease"], expect_failures=True)
        self.send, self.advance, self.state = self.box.send, self.box.advance, self.box.state
        self.erase, self.batch = self.box.erase, self.box.batch
        self.client, self.follow = self.box, self.box.follow

    def retry(self):
        self.box.retry(self.box.parked[0])

    def discard(self, among="parked", index=0):
        self.box.discard(getattr(self.box, among)[index])

    def notices(self):
        return [(each.plugin, each.key, each) for each in self.box.notices]

    def unfinished(self):
        return unfinished(self.box.timers, self.box.pending, self.box.parked)


class OnDaemon:
    def __init__(self, client):
        self.client, self.send, self.advance = client, client.send, time.sleep
        self.erase, self.batch = client.erase, client.batch
        self.follow = partial(client.follow, after=0, until_head=True)

    def state(self, plugin, key):
        return self.client.get(plugin, key, raw=True).state

    def retry(self):
        self.client.retry(next(self.client.parked()).id)

    def discard(self, among="parked", index=0):
        self.client.discard(list(getattr(self.client, among)())[index].id)

    def notices(self):
        changes = self.client.call("changes", limit=1000)["changes"]
        return [
            (each["plugin"], each["key"], busbar.Notice(**notice)) for each in changes for notice in each["notices"]
        ]

    def unfinished(self):
        return unfinished(self.client.timers(), self.client.pending(), self.client.parked())


def unfinished(timers, pending, parked):
    return {
        "timers": [(each.command, each.key, each.name) for each in timers],
        "pending": [(each.command, each.key, each.attempts, each.waits_for) for each in pending],
        "parked": [(each.command, each.data, each.attempts, each.error.code) for each in parked],
    }


def send(command, key, data=None, **options):
    def step(world):
        try:
            return summary_of(world.send(command, key, data, **options))
        except busbar.BusError as error:
            return summary_of(busbar.Reply(id="", error=error))

    return step


def batch(*commands, id=None, expect=None):
    """`expect` is that of the last command."""

    def step(world):
        parts = [*(busbar.Command(*each) for each in commands[:-1]), busbar.Command(*commands[-1], expect=expect)]
        try:
            return [summary_of(reply) for reply in world.batch(parts, id=id, meta={"by": "me"})]
        except busbar.BusError as error:
            return error.code, error.index

    return step


def relay(*sends, key="p", meta=None, **data):
    return send("panel.relay", key, {"sends": sends, **data}, meta=meta)


def ask(command="fan.start", data=None, key="k", **options):
    return {"command": command, "key": key, "data": data, "then": "heard", **options}


def advance(seconds):
    """What follows must be a state that lasts, since the daemon's clock does not stop."""
    return lambda world: world.advance(seconds)


def erase(plugin, key):
    def step(world):
        world.erase(plugin, key)

    return step


def schedule(name, command, data=None, **when):
    def step(world):
        try:
            return bool(world.client.schedule(name, command, "k", data, **when).warning)
        except busbar.BusError as error:
            return error.code

    return step


def unschedule(name):
    def step(world):
        try:
            return world.client.unschedule(name)
        except busbar.BusError as error:
            return error.code

    return step


def failures_of(plugin, key):
    return lambda world: repeatable(world.client.inspect(plugin, key).failures)


def together(*steps):
    return lambda world: [step(world) for step in steps]


def lease(verb, holder, **data):
    return send(f"lease.{verb}", "k", {"holder": holder, **data})


ADD = ("counter.add", "k", {"amount": 1})
ASK = ("panel.relay", "p", {"sends": [ask("dead.start"), ask(after=HOUR, name="t")]})
CANCEL = ("panel.relay", "p", {"sends": [], "cancel": "t"})

SCENARIOS = {
    "counter": [
        send("counter.reset", "k"),
        *(send("counter.add", "k", {"amount": amount}) for amount in (0, 2**63 - 1, 1, 2**63, 1.5, -2.0, None)),
        *(send("counter.add", "k", {"amount": amount}, id="once") for amount in (-1, -1, -2)),
        send("counter.add", "k", {"amount": 1, "more": 1}),
    ],
    "kv": [
        send("kv.delete", "k"),
        send("kv.patch", "k", {"patch": None}),
        *(send("kv.set", "k", {"value": value}) for value in (None, {"a": {"b": 1}}, {"a": {"b": 1.0}})),
        *(send("kv.patch", "k", {"patch": patch}) for patch in ({"a": {"b": None, "c": {"d": None}}}, {}, [1], {})),
        *(send("kv.set", "k", {"value": 1, "ttl_ms": ttl}) for ttl in (0, HOUR * 1000, None, HOUR * 1000)),
        send("kv.set", "k"),
        send("kv.expire", "k"),
        send("kv.delete", "k"),
        together(send("kv.set", "k", {"value": 1, "ttl_ms": 50}), advance(0.05)),
    ],
    "lease": [
        lease("release", "a"),
        *(lease("acquire", holder, ttl_ms=HOUR * 1000) for holder in "aab"),
        *(lease("release", holder) for holder in "baa"),
        lease("acquire", "b"),
        together(lease("acquire", "b", ttl_ms=50), advance(0.05)),
    ],
    "replies": [
        send("fan.start", "k", {"failures": 1}),
        relay(ask(data={"speed": 2}, context={"n": [1]}, meta={"step": "2"}), meta={"by": "me", "step": "1"}),
        relay(ask(data={"refuse": True}, context=False)),
        relay(ask("lease.acquire", {"holder": "p", "ttl_ms": HOUR * 1000})),
        relay(ask("lease.acquire", {"holder": "q", "ttl_ms": 1})),
    ],
    "parking": [
        relay(ask("lease.aquire"), ask("lease.release", {"holder": "p"})),
        relay(ask("lease.release", {"holder": "q"}), key="q"),
        lambda world: world.retry(),
        lambda world: world.discard(),
        together(relay(ask(data={"failures": "all"}, after=0.05, name="t")), advance(0.05)),
        relay(ask()),
        relay(cancel="t"),
    ],
    "discarding": [
        relay(*(ask("dead.start", context=number) for number in range(3)), ask(after=HOUR, name="t", context="t")),
        lambda world: world.discard("pending", 1),
        lambda world: world.discard("pending", 0),
        lambda world: world.discard("timers"),
    ],
    "erasing": [
        relay(*(ask("dead.start", context=number) for number in range(3)), ask("dead.start", key="other")),
        relay(ask("dead.start", key="other"), ask("dead.start", after=HOUR), ask(after=HOUR), key="q"),
        relay(ask(after=2 * HOUR, name="t"), key="q"),
        erase("dead", "k"),
        erase("panel", "q"),
        lambda world: world.discard("pending", 1),
        *(send("kv.set", "k", {"value": 1, "ttl_ms": HOUR * 1000}, id="once") for _ in range(2)),
        erase("kv", "k"),
        send("kv.set", "k", {"value": 2}, id="once"),
        send("kv.set", "k", {"value": 3}),
    ],
    "batches": [
        *(batch(ADD, ASK, ("fan.start", "k", data)) for data in ({"refuse": True}, {"failures": 1}, {"refuse": 1})),
        batch(ADD, ADD, expect=0),
        batch(ASK, ADD, expect=0),
        failures_of("counter", "k"),
        failures_of("fan", "k"),
        *(batch(ADD, ASK, ("fan.start", "k"), ("kv.delete", "k"), id="once") for _ in range(2)),
        batch(ADD, id="once"),
        batch(CANCEL, ("fan.strat", "k")),
        batch(ASK, CANCEL),
        erase("counter", "k"),
        batch(ADD, ASK, ("fan.start", "k"), ("kv.delete", "k"), id="once"),
    ],
    "retries": [
        together(relay(ask(data={"failures": 1}), ask(data={"second": True})), advance(0.5)),
        together(relay(ask(data={"failures": 9}, attempts=2, context="c"), ask()), advance(0.5)),
    ],
    "giving up": [
        relay(ask(data={"failures": "all"}, attempts=5)),
        relay(ask("lease.aquire", expires=HOUR)),
        together(relay(ask("dead.start", expires=0.1, context=1)), advance(0.1)),
        together(relay(ask(data={"failures": 9}, expires=0.3)), advance(0.3)),
        relay(ask("fan.strat"), ask("dead.start"), ask("dead.start")),
        together(relay(ask(expires=0.1)), advance(0.1)),
    ],
    "timers": [
        relay(ask(after=2 * HOUR, name="a"), ask(after=3 * HOUR), ask(after=HOUR, name="b")),
        relay(ask(after=4 * HOUR, name="b", key="other")),
        together(relay(ask(after=0.05, name="a", meta={"set": "early"}), meta={"by": "me"}), advance(0.05)),
        relay(delete=True),
    ],
    "failed attempts": [
        *(send("fan.start", "k", data) for data in ({"failures": 1}, {"refuse": True}, {"refuse": 1}, {})),
        send("fan.strat", "k"),
        send("fan.start", "k", expect=0),
        relay(ask(data={"failures": "all"})),
        failures_of("fan", "k"),
        erase("fan", "k"),
        failures_of("fan", "k"),
    ],
    "schedules": [
        send("fan.start", "k"),
        together(schedule("once", "fan.start", {"speed": 1}, after=0.05), advance(0.05)),
        schedule("beat", "counter.add", {"amount": 1}, after=0, every=HOUR),
        schedule("refused", "fan.start", {"refuse": True}, after=0, every=2 * HOUR),
        schedule("parked", "fan.strat", after=0, every=3 * HOUR),
        lambda world: world.retry(),
        lambda world: world.discard(),
        schedule("refused", "fan.start", every=4 * HOUR),
        *(unschedule(name) for name in ("parked", "parked", "once")),
        lambda world: world.discard("timers", 1),
        erase("counter", "k"),
    ],
    "bad schedules": [
        *(schedule("s", "kv.delete", **when) for when in ({}, {"after": 1, "every": 0})),
        *(schedule("s", "kv.delete", cron="@daily", **when) for when in ({"after": 1}, {"every": 1})),
        schedule("s", "kv.delete", after=1, zone="UTC"),
        *(schedule("s", "lease.acquire", {"holder": "a", "ttl_ms": ttl}, after=HOUR) for ttl in (0, 1)),
        *(schedule("s", command, after=HOUR) for command in ("bus.ping", "kv.delte", "kv.expire", "counter.add")),
    ],
}


def picture_of(world):
    notices = defaultdict(list)
    for plugin, key, notice in world.notices():
        notices[plugin, key].append(notice)
    picture = {"notices": notices, **world.unfinished()}
    for plugin, key in ENTITIES:
        inspection = repeatable(world.client.inspect(plugin, key))
        picture |= {
            (plugin, key, "state"): timeless(world.state(plugin, key)),
            (plugin, key, "raw"): repeatable(world.client.get(plugin, key, raw=True)),
            # How often a follow-up fails before it expires depends on the machine's speed.
            (plugin, key, "inspection"): inspection | {"failures": None},
            (plugin, key, "history"): repeatable(list(world.client.history(plugin, key, all=True))),
            (plugin, key, "changes"): repeatable(list(world.follow(f"{plugin}/{key}/"))),
            (plugin, key, "raw changes"): repeatable(list(world.follow(f"{plugin}/{key}/", raw=True))),
        }
    return picture


@pytest.mark.parametrize("steps", SCENARIOS.values(), ids=SCENARIOS)
def test_the_sandbox_does_what_the_daemon_does(new_bus, steps):
    bus = new_bus(SETTINGS).up()
    panel, fan = new_workers()
    with serving(panel, bus.commands), serving(fan, bus.commands), busbar.Client(bus.commands) as client:
        sandbox, daemon = InSandbox(), OnDaemon(client)
        for number, step in enumerate(steps):
            assert step(sandbox) == step(daemon), f"step {number}"
            expected = picture_of(sandbox)
            with suppress(AssertionError):
                wait_until(lambda expected=expected: picture_of(daemon) == expected, 10)
            assert expected == picture_of(daemon), f"after step {number}"
        # Each takes up to a second to stop, and need not wait for the other.
        panel.stop()
