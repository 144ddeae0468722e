"""docs/tutorial.md, played from top to bottom. Only its endpoints are replaced, and its installation is left out."""

import re
import shlex
import sys
from contextlib import ExitStack

from harness import ROOT, unused_endpoint, wait_until
from python_kit import busbar, on_a_terminal, program

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def fits(output, printed):
    """Whether the output is what the tutorial prints, where … stands for anything."""
    return re.fullmatch(".*".join(map(re.escape, printed.strip().split("…"))), output.strip(), re.DOTALL)


class Reader:
    def __init__(self, bus, folder, stack):
        self.bus, self.folder, self.stack = bus, folder, stack
        self.jobs = []

    def save(self, text, prose):
        name = re.findall(r"`(\w+\.(?:py|toml))`", prose)[-1]
        (self.folder / name).write_text(text)

    def type_in(self, session):
        for line, printed in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
            self.enter(shlex.split(line), printed)

    def enter(self, words, printed):
        match words:
            case ["busbar", "serve", "--config", name, "&"]:
                self.bus.write_config((self.folder / name).read_text())
                self.jobs.append(self.bus.up().process)
            case ["busbar", "reload"]:
                self.bus.write_config((self.folder / "busbar.toml").read_text())
                self.expect(words, printed)
            case ["python", name, "&"]:
                job = self.stack.enter_context(program(self.bus, sys.executable, self.folder / name))
                self.jobs.append(job)
                if name != "probe.py":
                    assert "Serving" in job.stderr.readline()
            case ["kill", number]:
                job = self.jobs[int(number.removeprefix("%")) - 1]
                job.terminate()
                assert job.wait(20) == 0
            case ["sleep", _]:
                pass  # The read that follows is repeated until it fits.
            case [*command, ">", name]:
                (self.folder / name).write_text(self.run(command).stdout)
            case ["busbar", "get" | "trace", *_]:
                wait_until(lambda: fits(self.run(words).stdout, printed), 30)
            case _:
                self.expect(words, printed)

    def run(self, words):
        executable = {"busbar": self.bus.program, "python": sys.executable}.get(words[0], words[0])
        return on_a_terminal(self.bus, executable, *words[1:], cwd=self.folder)

    def expect(self, words, printed):
        done = self.run(words)
        assert fits(done.stdout or done.stderr, printed), done.stdout + done.stderr


def test_the_tutorial_does_what_it_says(new_bus, tmp_path):
    bus, folder = new_bus(), tmp_path / "garden"
    folder.mkdir()
    page = TUTORIAL.replace("tcp://127.0.0.1:5556", unused_endpoint())
    with ExitStack() as stack:
        reader = Reader(bus, folder, stack)
        for prose, kind, text in re.findall(r"(.*?)```(\w+)\n(.*?)```", page, re.DOTALL):
            if kind == "console":
                reader.type_in(text)
            elif kind != "sh":
                reader.save(text, prose)

        with busbar.Client(bus.commands) as client:
            history = client.history("bed", "ferns")
            assert [notice.name for entry in history for notice in entry.notices] == ["no_valve"]
            assert list(client.parked()) == []
