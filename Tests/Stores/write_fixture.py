"""Writes the stores that every later version must open, and the answers that it must give from them.

    python3 Tests/Stores/write_fixture.py Tests/Stores/format-2

Run it once for each new format. The folder of a format that has been released never changes.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "EndToEnd/Support"))

import additions
from harness import Bus, wait_until
from postgres import Server

WORKERS = "[workers.oven]\n[workers.bell]\n"
SETTINGS = WORKERS + '[retention]\nage = "36500d"\nid_age = "36500d"\n'
CENTURY_MS = 36_500 * 86_400_000
CATALOG = [{"name": "heat", "summary": "Heats an oven.", "schema": {"type": "object", "required": ["to"]}}]


def write_era(bus, era):
    """Stores one of everything under keys that begin with `era`. Returns the requests whose outcomes are stored."""
    client, worker, requests = bus.connect(), bus.connect(), []

    def send(command, key=None, data=None, **more):
        requests.append({"command": command, "key": key and f"{era}/{key}", "data": data, **more})
        requests[-1]["id"] = f"{era}-{len(requests)}"
        client.post(**requests[-1])

    def ask(*request, **more):
        send(*request, **more)
        reply = client.reply()
        assert reply["ok"] or reply["error"]["code"] == "refused", reply

    ask("counter.add", "till", {"amount": 2**63 - 1}, meta={"traceparent": "00-01"})
    ask("counter.add", "till", {"amount": 1})
    ask("counter.add", "till", {"amount": -7})
    ask("kv.set", "caf\u00e9", {"value": {"text": "\0\U0001f370", "digits": 10**30, "nothing": None}})
    ask("kv.set", "large", {"value": "x" * 600})
    ask("kv.set", "deleted", {"value": 1})
    time.sleep(0.002)  # So that a read of the past can tell the two changes apart.
    ask("kv.delete", "deleted")
    ask("kv.delete", "absent")
    ask("kv.set", "expiring", {"value": 1, "ttl_ms": CENTURY_MS})
    ask("lease.acquire", "crane", {"holder": "north", "ttl_ms": CENTURY_MS})
    nightly = {"command": "counter.reset", "key": f"{era}/till", "at": "2999-01-01T00:00:00Z", "every_ms": 86_400_000}
    ask("bus.schedule", data={"name": era, **nightly})

    send("oven.heat", "oven", {"to": 180})
    (task,) = worker.read("work", plugin="oven", wait_ms=20_000, commands=CATALOG)["tasks"]
    follow_ups = [
        {"command": "counter.add", "key": f"{era}/heatings", "data": {"amount": 1}},
        {"command": "bell.ring", "key": era, "data": {"times": 2}, "then": "oven.rung"},
        {"command": "counter.add", "key": f"{era}/parked", "data": {"amount": "many"}},
        {"command": "oven.cool", "key": f"{era}/oven", "after_ms": CENTURY_MS, "name": "cool"},
    ]
    state = {"state": {"to": 180, "pin": 1234}, "view": {"to": 180}, "state_version": 2}
    report = {"task": task["task"], **state, "notices": [{"name": "heated"}], "result": "hot", "send": follow_ups}
    assert worker.read("work", plugin="oven", limit=0, done=[report])["rejected"] == []
    assert client.reply()["ok"]
    wait_until(lambda: [step["status"] for step in client.read("trace", id=task["id"])["steps"]].count("pending") == 1)
    client.read("changes", consumer=era, after=client.read("ping")["head"])
    return requests


def write_store(bus, store):
    """Returns requests whose replies must stay the same."""
    bus.write_config(store + SETTINGS)
    client = bus.up().connect_once_leading()
    client.must("counter.add", "pruned", {"amount": 5})
    client.read("changes", consumer="audit", after=1)
    requests = write_era(bus, "rows")

    # To prune the first change, the daemon checkpoints all so far into rows. The consumer keeps the other changes.
    bus.write_config(store + WORKERS + '[retention]\nage = "1ms"')
    client.read("reload")
    wait_until(lambda: client.read("stats")["oldest"] == 2)
    bus.write_config(store + SETTINGS)
    client.read("reload")
    requests += write_era(bus, "tail")

    reads = [("ping", {}), ("timers", {}), ("parked", {}), ("changes", {"consumer": "audit"})]
    reads += [("list", {"plugin": plugin}) for plugin in ("counter", "kv", "lease", "oven")]
    for era in ("rows", "tail"):
        reads += [(verb, {"plugin": "kv", "key": f"{era}/deleted"}) for verb in ("get", "history")]
    reads += [("trace", {"id": request["id"]}) for request in requests if request["command"] == "oven.heat"]
    requests += [{"command": f"bus.{verb}", "data": data} for verb, data in reads]
    return requests


def note_answers(bus, requests):
    """Returns the store's name, and the requests with their replies. It stops the daemon."""
    client = bus.connect()
    exchanges = [{"request": request, "reply": client.ask(**request)} for request in requests]
    for exchange in exchanges:
        if isinstance(result := exchange["reply"].get("result"), dict):
            for passing in ("store", "term", "link"):
                result.pop(passing, None)
    stats = client.read("stats")
    assert bus.down() == 0
    gauges = {name: stats[name] for name in ("head", "oldest", "pending", "timers", "parked", "consumers")}
    return {"store": stats["store"], "stats": gauges, "exchanges": exchanges}


def write_folder(target, write, **answers):
    target.mkdir(parents=True, exist_ok=True)
    with Server() as server:
        for kind, store in (("sqlite", ""), ("postgres", server.store("busbar"))):
            with tempfile.TemporaryDirectory() as folder:
                with Bus(folder) as bus:
                    answers[kind] = note_answers(bus, write(bus, store))
                if kind == "sqlite":
                    with closing(sqlite3.connect(bus.data / "busbar.db")) as database:
                        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                    shutil.copyfile(bus.data / "busbar.db", target / "busbar.db")
        (target / "postgres.sql").write_text(server.dump("busbar"))
    # One line for each exchange.
    (target / "answers.json").write_text(json.dumps(answers).replace(' {"request"', '\n{"request"') + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_folder(Path(sys.argv[1]), write_store, settings=SETTINGS, catalog=CATALOG)
    write_folder(Path(sys.argv[1]) / "additions", additions.write_store, settings=additions.SETTINGS)
