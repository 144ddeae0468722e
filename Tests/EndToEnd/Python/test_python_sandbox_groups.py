"""A group's function must meet the same changes in `Sandbox` as on the daemon, and leave the same ones parked."""

from collections import defaultdict
from contextlib import contextmanager, suppress

import pytest
from harness import wait_until
from python_kit import Sandbox, busbar, in_background

# The sandbox has the daemon's default number of attempts. Only the pauses are shorter here.
SETTINGS = '[retry]\nfirst = "1ms"\nlongest = "1ms"'
DAY = 86_400


class Mailer:
    """It notes each attempt, by key. A value can make it fail so many times, park, or send a command."""

    def __init__(self, client):
        self.client = client
        self.attempts = defaultdict(list)

    def __call__(self, change):
        value = change.state["value"] if change.state else change.command
        self.attempts[change.key].append(value)
        if value == "park" and self.attempts[change.key].count(value) == 1:
            raise busbar.Park("No such address.")
        if isinstance(value, int) and self.attempts[change.key].count(value) <= value:
            raise OSError("The server is down.")
        if value == "forward":
            self.client.send("kv.set", "mail/copy", {"value": "forwarded"})


def picture_of(mailer, parked):
    inspected = [(each.seq, each.attempts, each.detail) for each in mailer.client.inspect("kv", "mail/b").parked]
    summaries = [(each.group, each.seq, each.command, each.key, each.attempts, each.error.code) for each in parked]
    return dict(mailer.attempts), sorted(summaries), inspected


@contextmanager
def running(group, handle):
    member = in_background(group.run, handle)
    try:
        yield
    finally:
        group.stop()
        member.result(20)


def set_values(*pairs):
    return lambda client, _: [client.send("kv.set", key, {"value": value}) for key, value in pairs]


def repair(verb, key):
    def step(client, parked):
        (entry,) = (each for each in parked if each.key == key)
        getattr(client, verb)(entry if isinstance(client, Sandbox) else entry.id)

    return step


STEPS = [
    set_values(("mail/a", "first"), ("other", "unseen"), ("mail/a", 2), ("mail/a", "last"), ("mail/c", "forward")),
    set_values(("mail/a", "park"), ("mail/a", "held"), ("mail/b", 99), ("mail/b", "held"), ("mail/c", "free")),
    repair("retry", "mail/a"),
    repair("retry", "mail/b"),
    repair("discard", "mail/b"),
    set_values(("mail/b", "park")),
    lambda client, _: client.erase("kv", "mail/b"),
]


def test_failures_and_parking_hold_up_only_their_own_entity(new_bus):
    box = Sandbox(built_ins=["kv"], expect_failures=True)
    with busbar.Client(new_bus(SETTINGS).up().commands) as client:
        in_sandbox, on_daemon = Mailer(box), Mailer(client)
        with running(client.group("mailer", "kv/mail/"), on_daemon):
            for number, step in enumerate(STEPS):
                step(box, box.parked)
                for _ in range(30):
                    box.group("mailer", "kv/mail/").run(in_sandbox)
                    box.advance(DAY)
                expected = picture_of(in_sandbox, box.parked)
                step(client, list(client.parked()))
                with suppress(AssertionError):
                    wait_until(lambda expected=expected: picture_of(on_daemon, client.parked()) == expected)
                assert picture_of(on_daemon, client.parked()) == expected, f"after step {number}"
    assert in_sandbox.attempts["mail/b"] == [99] * 40 + ["held", "park", "kv.set", "bus.erase"]


def test_a_group_keeps_the_topic_and_the_start_that_it_was_made_with(bus):
    box = Sandbox(built_ins=["kv"])
    with busbar.Client(bus.commands) as client:
        for world in (box, client):
            world.send("kv.set", "mail/a", {"value": "early"})
        box.group("mailer", "kv/mail/", start="head")
        client.call("consume", group="mailer", topic="kv/mail/", start="head", limit=0)
        for world in (box, client):
            set_values(("other", "unseen"), ("mail/a", "late"))(world, [])
            with pytest.raises(busbar.BadRequest, match="topic"):
                world.group("mailer", "kv/").run(print)
        in_sandbox, on_daemon = Mailer(box), Mailer(client)
        box.group("mailer").run(in_sandbox)
        with running(client.group("mailer"), on_daemon):
            wait_until(lambda: on_daemon.attempts)
    assert in_sandbox.attempts == on_daemon.attempts == {"mail/a": ["late"]}
