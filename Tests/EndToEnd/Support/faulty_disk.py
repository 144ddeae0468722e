"""A disk under a daemon that a test can slow, fail, fill or cut off, and loads for it. faulty_disk.c plays the disk."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import wait_until

FILE, LOG = "busbar.db", "busbar.db-wal"


def build_library(folder):
    built = folder / "faulty_disk.so"
    source = Path(__file__).with_name("faulty_disk.c")
    flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Wextra"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, "-o", built, source, "-ldl"], check=True)
    return built


class Disk:
    """The switches of the disk under one daemon's data folder."""

    def __init__(self, bus, library):
        self.bus = bus
        self.panel = bus.folder / "panel"
        self.platter = self.panel / "platter"
        self.platter.mkdir(parents=True)
        self.env = {
            "LD_PRELOAD": str(library),
            "FAULTY_DISK_FOLDER": str(bus.data.resolve()),
            "FAULTY_DISK_PANEL": str(self.panel),
        }

    def boot(self):
        client = self.bus.up(self.env).connect()
        client.read("stats")
        return client

    def set(self, switch, value=""):
        (self.panel / "next").write_text(str(value))
        (self.panel / "next").rename(self.panel / switch)

    def clear(self, *switches):
        for switch in switches:
            (self.panel / switch).unlink(missing_ok=True)

    def is_stalled(self):
        return (self.panel / "stalled").exists()

    def checkpoints(self):
        return (self.panel / "syncs").read_text().split().count(FILE)

    def used(self):
        return sum(file.stat().st_size for file in self.bus.data.iterdir())

    def cut_power(self, sparing=()):
        """Drops all that was not synced, except in the files `sparing`, which the kernel happened to write back."""
        if self.bus.process.poll() is None:
            self.bus.crash()
        self.clear("stall", "stalled")
        for name in sparing:
            shutil.copy(self.bus.data / name, self.platter)
        shutil.rmtree(self.bus.data)
        shutil.copytree(self.platter, self.bus.data)


class Load:
    """Keeps commands in flight, and remembers which were acknowledged."""

    WINDOW = 32

    def __init__(self, padding, keys=50):
        self.padding, self.keys = "x" * padding, keys
        self.sent = 0
        self.acknowledged = {}

    def post(self, client, number):
        client.post("kv.set", f"key-{number % self.keys}", {"value": [number, self.padding]}, id=str(number))

    def run(self, client, until):
        """Returns with commands still in flight."""
        in_flight = 0

        def advance():
            nonlocal in_flight
            while not until():
                for _ in range(self.WINDOW - in_flight):
                    self.post(client, self.sent)
                    self.sent += 1
                in_flight = self.WINDOW - self.collect(client)
                if in_flight == self.WINDOW:
                    return False
            return True

        wait_until(advance, 60)

    def collect(self, client):
        count = 0
        while client.socket.poll(0 if count else 10):
            reply = client.reply()
            assert reply["ok"], reply
            self.acknowledged[reply["id"]] = reply["seq"]
            count += 1
        return count

    def lost(self, client):
        stored = {change["id"]: change["seq"] for change in journal(client)}
        return [name for name, seq in self.acknowledged.items() if stored.get(name) != seq]


def journal(client):
    changes = []
    while page := client.read("changes", after=len(changes), limit=10_000)["changes"]:
        changes += page
    assert [change["seq"] for change in changes] == list(range(1, len(changes) + 1))
    assert len({change["id"] for change in changes}) == len(changes)
    return changes


def fill(client):
    """Writes until the disk is full. Returns the number of commands that succeeded, and the error of the next."""
    for count in range(2000):
        reply = client.ask("kv.set", "bulk", {"value": [count, "x" * 50_000]}, id=f"bulk-{count}")
        if not reply["ok"]:
            return count, reply["error"]
    raise AssertionError("the disk never filled")
