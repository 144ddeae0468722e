"""Whatever goes wrong, each entity's commands take effect and end in order, and what a caller is told is true."""

import random

import pytest
from busbar import Command
from busbar._calls import command_call
from faulty_daemon import FaultyDaemon
from scene import A, B, Scene

COMMANDS = 120


class Run:
    """A caller that sends, repeats and cancels commands at random, until all have ended."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.scene = Scene(*self.chance.choice([[A], [A, B]]), ordered=True)
        self.daemon = FaultyDaemon(self.scene, self.chance, self.chance.choice([0.0, 0.02, 0.1, 0.25]))
        self.timeouts = self.chance.choice([[1000], [2], [1000, 2]])
        self.calls = []
        self.ended = []
        self.abandoned = set()
        for _ in range(200_000):
            if len(self.ended) + len(self.abandoned) == COMMANDS:
                break
            self._act()
            self.daemon.step()
            self.scene.wait(0.002)
        self.daemon.drain()

    def _act(self):
        if len(self.calls) < COMMANDS and self.chance.random() < 0.5:
            call = command_call(self._next_command(), self.chance.choice(self.timeouts))
            call.when_over = self.ended.append
            self.calls.append(call)
            self.scene.start(call)
        elif self.chance.random() < 0.004 and (waiting := [call for call in self.calls if not call.is_over]):
            self.abandoned.add(call := self.chance.choice(waiting))
            self.scene.dispatcher.abandon(call, self.scene.now)

    def _next_command(self):
        key = self.chance.choice("aab")
        if self.daemon.ran[key] and self.chance.random() < 0.1:
            return Command("counter.add", key, {}, id=self.chance.choice(list(self.daemon.ran[key])))
        fate = self.chance.choices([None, "refused", "conflict", "bad_data"], [30, 2, 1, 1])[0]
        return Command("counter.add", key, {"fate": fate})


def end_of(call):
    return call.error.code if call.error else "ok" if call.reply["ok"] else call.reply["error"]["code"]


@pytest.mark.parametrize("seed", range(150))
def test_commands_take_effect_and_end_in_order(seed):
    run = Run(seed)
    for key in "ab":
        calls = [call for call in run.calls if call.command.key == key]
        ran = run.daemon.ran[key]
        assert list(ran) == [id for id in dict.fromkeys(call.id for call in calls) if id in ran]
        ended = [call for call in run.ended if call.command.key == key]
        assert ended == [call for call in calls if call not in run.abandoned]
        for call in filter(lambda call: "fate" in call.command.data, ended):
            assert end_of(call) in (call.command.data["fate"] or "ok", "internal", "timeout")
            if end_of(call) in ("ok", "refused"):
                assert call.id in ran
            elif call.error and "may or may not" not in call.error.message:
                assert call.id not in ran


def test_the_runs_meet_every_kind_of_end_and_send_ahead():
    runs = [Run(seed) for seed in range(20)]
    ends = {end_of(call) for run in runs for call in run.ended}
    assert ends >= {"ok", "refused", "conflict", "bad_data", "timeout"}
    assert all(run.daemon.sent_ahead for run in runs)
