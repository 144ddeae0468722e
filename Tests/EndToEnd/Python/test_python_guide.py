"""docs/python-guide.md, played from top to bottom. The test stands in for `sudo` and systemd, and runs all the rest."""

import re
import shlex
import sys
from contextlib import ExitStack

from harness import ROOT, wait_until
from python_kit import busbar, on_a_terminal, program

GUIDE = (ROOT / "docs/python-guide.md").read_text()
PYTHON, WORKERS = "/opt/garden/bin/python", "/etc/busbar/workers"


def without_numbering(output):
    return re.sub(r"change \d+ at \S+", "change", output).strip()


class Reader:
    def __init__(self, bus, client, stack):
        self.bus, self.client, self.stack = bus, client, stack
        self.units, self.output = {}, ""

    def python(self, text, prose):
        name = re.findall(r"`(\w+\.py)`", prose)[-1]
        (self.bus.folder / name).write_text(text.replace(PYTHON, sys.executable))

    def toml(self, text, _):
        self.bus.write_config(text)

    def diff(self, text, _):
        path = self.bus.folder / "garden.py"
        for hunk in text.split("@@\n"):
            old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign) for sign in "+-")
            assert path.read_text().count(old) == 1
            path.write_text(path.read_text().replace(old, new))

    def text(self, text, _):
        assert without_numbering(self.output) == without_numbering(text)

    def sh(self, text, _):
        for line in text.splitlines():
            status = 1 if line.endswith("# exits with 1") else 0
            line = line.replace(PYTHON, sys.executable).replace(WORKERS, str(self.bus.folder))
            words = shlex.split(line.partition(" && sleep")[0], comments=True)
            if words[0] == "sudo":
                self.as_root(*words[1:])
            else:
                self.run(words, status)

    def run(self, words, status=0):
        words[0] = self.bus.program if words[0] == "busbar" else words[0]
        done = on_a_terminal(self.bus, *words, cwd=self.bus.folder)
        assert done.returncode == status, done.stdout + done.stderr
        self.output = done.stdout
        if "send" in words:
            wait_until(lambda: not self.client.get("garden", "roses").state["busy"] and self.is_settled())

    def is_settled(self):
        waiting = [each["command"] for each in self.client.call("pending")["pending"]]
        return waiting == ([] if "busbar-worker@valve" in self.units else ["valve.close"])

    def as_root(self, *words):
        match words:
            case ["install", *_]:
                self.run(list(words))
            case ["systemctl", "reload", "busbar"]:
                self.client.call("reload")
            case ["systemctl", "enable", "--now", unit]:
                started = program(self.bus, self.bus.folder / unit.removeprefix("busbar-worker@"))
                self.units[unit] = self.stack.enter_context(started)
                assert "Serving" in self.units[unit].stderr.readline()
            case ["systemctl", "disable", "--now", unit]:
                self.units[unit].terminate()
                assert self.units[unit].wait(20) == 0
            case _:
                assert "venv" in words or words[0].endswith("/pip")


def test_the_guide_does_what_it_says(bus):
    assert f"\nExecStart={WORKERS}/%i\n" in (ROOT / "systemd/busbar-worker@.service").read_text()
    with busbar.Client(bus.commands) as client, ExitStack() as stack:
        reader = Reader(bus, client, stack)
        for prose, kind, text in re.findall(r"(.*?)```(\w+)\n(.*?)```", GUIDE, re.DOTALL):
            getattr(reader, kind)(text, prose)
        history = client.call("history", plugin="garden", key="roses")["changes"]
        notices = [notice["name"] for change in reversed(history) for notice in change["notices"]]
        assert notices == ["no_valve"] + ["watered"] * 4
        assert client.get("garden", "roses").state == {"busy": False, "litres": 8}
        assert (client.get("lease", "pump").state["holder"], client.call("parked")["parked"]) == (None, [])
