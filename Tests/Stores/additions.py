"""Fills a store with one of everything that format 2 added, for write_fixture.py."""

import tempfile

from harness import ONE, Bus, wait_until
from link_kit import link, wait_for_link
from query_model import index, wait_for_indexes

# A test puts an endpoint of its own in place of this one.
HOME = "tcp://home"
SERVED = "[workers.oven]\n[workers.bell]\n" + index("value", "value", plugin="counter") + link(HOME)
SETTINGS = SERVED + '[retention]\nage = "36500d"\nid_age = "36500d"\n'
CENTURY_MS = 36_500 * 86_400_000


class Era:
    """Stores things under keys that begin with its name. `requests` are those whose replies must stay the same."""

    def __init__(self, bus, name):
        self.client, self.worker, self.name, self.requests = bus.connect(), bus.connect(), name, []

    def command(self, command, key, **data):
        return {"command": command, "key": f"{self.name}/{key}", "data": data}

    def post(self, command, key=None, data=None):
        self.requests.append({"command": command, "key": key, "data": data, "id": f"{self.name}-{len(self.requests)}"})
        self.client.post(**self.requests[-1])
        return self.requests[-1]["id"]

    def ask(self, *request, **more):
        self.post(*request, **more)
        reply = self.client.reply()
        assert reply["ok"] or reply["error"]["code"] == "refused", reply

    def note(self, verb, **arguments):
        self.requests.append({"command": f"bus.{verb}", "data": arguments})

    def write_batches(self):
        moves = [self.command("counter.add", "shelf", amount=-2), self.command("counter.add", "cart", amount=2)]
        self.ask("bus.batch", data={"commands": moves})
        self.ask("bus.batch", data={"commands": [*moves, self.command("lease.release", "crane", holder="nobody")]})
        self.note("history", plugin="lease", key=f"{self.name}/crane", all=True)

    def write_group(self):
        """Of the batch's changes, the group handles one and parks the other, behind which one more then waits."""
        shelf, cart = self.client.read("consume", group="mail", wait_ms=20_000)["deliveries"]
        done = [{"delivery": shelf["delivery"], "park": "Odd."}, {"delivery": cart["delivery"]}]
        assert self.client.read("consume", group="mail", limit=0, done=done)["stale"] == []
        self.ask(**self.command("counter.add", "shelf", amount=-1))

    def write_timers(self):
        cron = {"cron": "30 6 * * mon-fri", "zone": "Asia/Tokyo", "at": "2999-01-01T00:00:00Z"}
        self.ask("bus.schedule", data={"name": self.name, **self.command("counter.reset", "cart"), **cron})
        past = {"name": f"{self.name}-past", **self.command("kv.set", "fired", value=1), "at": "2001-01-01T00:00:00Z"}
        self.ask("bus.schedule", data=past)
        wait_until(lambda: self.client.state("kv", past["key"]))
        (fired,) = self.client.read("history", plugin="kv", key=past["key"])["changes"]
        self.note("status", id=fired["id"])
        self.note("get", plugin="kv", key=past["key"], at=fired["time"])
        self.note("changes", since=fired["time"], limit=1)
        timer = self.command("bell.ring", "bell") | {"after_ms": CENTURY_MS}
        flow = self.post(**self.command("oven.heat", "oven"))
        self.worker.report(self.worker.take(), state=1, send=[timer, timer, timer | {"name": "cancelled"}])
        assert self.client.reply()["ok"]
        self.ask("bus.discard", data={"id": self.client.read("trace", id=flow)["steps"][0]["timers"][1]["id"]})
        self.post(**self.command("oven.heat", "oven"))
        self.worker.report(self.worker.take(), cancel=["cancelled"])
        assert self.client.reply()["ok"]
        self.note("trace", id=flow)
        self.note("inspect", plugin="oven", key=f"{self.name}/oven")
        self.note("history", plugin="oven", key=f"{self.name}/oven", all=True)

    def write_erasure(self):
        self.ask(**self.command("kv.set", "kept", value="<<kept>>"))
        self.ask(**self.command("kv.set", "erased", value="<<erased>>"))
        self.ask("bus.erase", data={"plugin": "kv", "key": f"{self.name}/erased"})
        self.note("history", plugin="kv", key=f"{self.name}/erased")

    def write_copy(self):
        self.client.must("gate.add", f"north/{self.name}", ONE)
        self.note("history", plugin="gate", key=f"north/{self.name}")

    def write(self):
        for part in (self.write_batches, self.write_group, self.write_timers, self.write_erasure, self.write_copy):
            part()
        return self.requests


def write_store(bus, store):
    """Returns requests whose replies must stay the same."""
    with tempfile.TemporaryDirectory() as folder, Bus(folder) as home:

        def configure(settings):
            bus.write_config(store + settings.replace(HOME, home.commands))

        def reload_until(settings, check):
            configure(settings)
            client.read("reload")
            wait_until(check)
            configure(SETTINGS)
            client.read("reload")

        home.up().connect().count("in the snapshot")
        configure(SETTINGS)
        client = bus.up().connect_once_leading()
        wait_for_link(client)
        wait_for_indexes(client)
        client.read("changes", consumer="audit", after=1, topic="counter/")
        client.read("consume", group="mail", topic="counter/", limit=0)
        client.count("handled")
        (delivery,) = client.read("consume", group="mail", wait_ms=20_000)["deliveries"]
        client.read("consume", group="mail", limit=0, done=[{"delivery": delivery["delivery"]}])

        # A plugin's own age leaves a hole in the journal. This one is long enough to end a stretch of its summary.
        client.must("kv.set", "aged", {"value": "<<aged>>"})
        client.pour(("kv.set", "aged", {"value": number % 2}) for number in range(4096))
        client.must("kv.delete", "aged")
        reload_until(SETTINGS + 'plugins.kv.age = "1ms"', lambda: not client.read("changes", topic="kv/")["changes"])

        # To prune the first change, the daemon checkpoints all so far into rows. The consumer keeps the other changes.
        requests = Era(bus, "rows").write()
        wait_until(lambda: client.read("stats")["erasing"] == 0)
        reload_until(SERVED + '[retention]\nage = "1ms"', lambda: client.read("stats")["oldest"] == 2)
        requests += Era(bus, "tail").write()

    reads = [("ping", {}), ("timers", {}), ("parked", {}), ("changes", {}), ("changes", {"topic": "kv/", "after": 1})]
    reads += [("find", {"plugin": "counter", "order": "value"}), ("list", {"plugin": "gate"})]
    return requests + [{"command": f"bus.{verb}", "data": data} for verb, data in reads]
