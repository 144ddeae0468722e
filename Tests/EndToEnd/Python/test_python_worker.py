"""Python workers on a real daemon."""

import signal
import sys
import threading
from typing import Annotated

import pytest
from harness import ONE, ROOT, wait_until
from python_kit import busbar, in_background, program, script, serving

OVEN = "[workers.oven]"


def nested(depth):
    return [nested(depth - 1)] if depth else []


def refuse(reason):
    raise busbar.Refused(reason)


SPOILED = {
    "nan": lambda task: float("nan"),
    "surrogate": lambda task: task.announce("named", {"file": "\udcff"}),
    "object": lambda task: object(),
    "deep": lambda task: nested(300),
    "huge": lambda task: "x" * (9 << 20),
    "large": lambda task: "x" * (2 << 20),
    "exception": lambda task: open("\udcff/missing"),  # noqa: SIM115
    "reason": lambda task: refuse(7),
    "malformed": lambda task: task.send("bus.ping", "k"),
}


def new_oven(**options):
    oven = busbar.Worker("oven", **options)

    @oven.command
    def heat(task: busbar.Task, to: Annotated[int, busbar.Range(50, 400)], seconds: float | None = None):
        """Heats the oven.

        This paragraph is not announced.
        """
        if to > 300:
            raise busbar.Refused("too_hot", "The door would melt.")
        task.state = {"to": to, "code": task.meta.get("code")}
        task.announce("heating", {"to": to})
        if seconds is None:
            task.cancel("off")
        else:
            task.send("cool", task.key, after=seconds, name="off")
        return {"id": task.id, "version": task.version, "attempt": task.attempt}

    @oven.command(private=True)
    def cool(task: busbar.Task):
        task.state = None

    @oven.command
    def book(task: busbar.Task):
        task.send("lease.acquire", "socket", {"holder": task.key, "ttl_ms": 60_000}, then="booked")

    @oven.command
    def booked(task: busbar.Task, reply: busbar.Reply):
        task.state = {"socket": reply.error.reason if reply.error else reply.state["holder"]}

    @oven.command
    def count(task: busbar.Task, amount: int):
        task.state = (task.state or 0) + amount
        return SPOILED[task.key](task) if task.key in SPOILED else None

    return oven


def test_a_use_case_commits_its_state_notices_and_result_or_refuses(new_bus):
    bus = new_bus(OVEN).up()
    with serving(new_oven(), bus.commands), busbar.Client(bus.commands) as client:
        reply = client.send("oven.heat", "o", {"to": 180.0}, id="a", meta={"code": "7"})
        assert (reply.state, reply.notices) == ({"to": 180, "code": "7"}, (busbar.Notice("heating", {"to": 180}),))
        assert reply.result == {"id": "a", "version": 0, "attempt": 1}
        with pytest.raises(busbar.Refused, match=r"too_hot.*would melt"):
            client.send("oven.heat", "o", {"to": 350})
        with pytest.raises(busbar.BadRequest, match=r"bad_data: data\.to must be an integer from 50 to 400"):
            client.send("oven.heat", "o", {"to": "hot"})
        for command in ("oven.cool", "oven.booked", "oven.haet"):
            with pytest.raises(busbar.BadRequest, match="unknown_command"):
                client.send(command, "o")
        assert client.get("oven", "o").version == 1

        (described,) = (plugin for plugin in client.call("describe")["plugins"] if plugin["name"] == "oven")
        assert [command["name"] for command in described["commands"]] == ["heat", "book", "count"]
        heat = described["commands"][0]
        assert (heat["summary"], heat["schema"]["required"]) == ("Heats the oven.", ["to"])
        assert heat["schema"]["properties"]["to"] == {"type": "integer", "minimum": 50, "maximum": 400}


def test_timers_follow_ups_and_then_reach_private_commands(new_bus):
    bus = new_bus(OVEN).up()
    with serving(new_oven(), bus.commands), busbar.Client(bus.commands) as client:
        client.send("oven.heat", "o", {"to": 100, "seconds": 3600})
        assert [timer["name"] for timer in client.call("timers")["timers"]] == ["off"]
        client.send("oven.heat", "o", {"to": 100})
        assert client.call("timers")["timers"] == []
        client.send("oven.heat", "o", {"to": 100, "seconds": 0.01})
        wait_until(lambda: client.get("oven", "o").state is None)

        for key in ("first", "second"):
            assert client.send("oven.book", key, wait="flow").flow["settled"]
        assert [oven.state["socket"] for oven in client.entities("oven")] == ["first", "held"]


def test_a_view_hides_state_and_upgrades_run_once(new_bus):
    bus = new_bus(OVEN).up()
    with busbar.Client(bus.commands) as client:
        with serving(new_oven(), bus.commands):
            client.send("oven.count", "o", {"amount": 2})
        with serving(new_oven(view=lambda state: {"above": state > 21}, upgrades=[lambda old: old * 10]), bus.commands):
            states = [client.send("oven.count", "o", {"amount": amount}).state for amount in (0, 1, 1)]
    assert states == [{"above": False}, {"above": False}, {"above": True}]


def test_a_worker_without_a_view_publishes_nothing_that_was_hidden_until_it_asks_to(new_bus, caplog):
    bus = new_bus(OVEN).up()
    with busbar.Client(bus.commands) as client:
        with serving(new_oven(view=lambda state: "hidden"), bus.commands):
            client.send("oven.count", "o", ONE)
        with serving(new_oven(), bus.commands), pytest.raises(busbar.Unavailable):
            client.send("oven.count", "o", ONE)
        assert client.get("oven", "o").state == "hidden"
        assert "view=lambda state: state" in caplog.text
        for expected, options in [(2, {"view": lambda state: state}), (3, {})]:
            with serving(new_oven(**options), bus.commands):
                assert client.send("oven.count", "o", ONE).state == expected


def test_a_bad_outcome_fails_only_its_own_task(new_bus, caplog):
    bus = new_bus(OVEN).up()
    good = [f"good-{number}" for number in range(300)]
    keys = [*good[:200], *SPOILED, *good[200:]]
    with serving(new_oven(), bus.commands), busbar.Client(bus.commands) as client:
        replies = client.send_many([busbar.Command("oven.count", key, ONE) for key in keys], check=False)
        failed = {key: reply.error.code for key, reply in zip(keys, replies, strict=True) if reply.error}
        assert failed == dict.fromkeys(SPOILED, "internal")
        assert {entity.key: entity.state for entity in client.entities("oven")} == dict.fromkeys(good, 1)
    assert "lone surrogate" in caplog.text
    assert "rejected the outcome of oven.count" in caplog.text


def test_reports_that_together_pass_a_frames_limit_all_arrive(new_bus):
    bus = new_bus(OVEN).up()
    oven = busbar.Worker("oven")
    oven.command(name="dump")(lambda task, size: setattr(task, "state", "x" * size))
    sizes = [1] * 500 + [900_000] * 24
    with serving(oven, bus.commands), busbar.Client(bus.commands) as client:
        replies = client.send_many([busbar.Command("oven.dump", str(key), {"size": n}) for key, n in enumerate(sizes)])
    assert [len(reply.state) for reply in replies] == sizes


def test_workers_share_the_load_and_outlive_a_crash_of_the_daemon(new_bus):
    bus = new_bus(OVEN).up()
    commands = [busbar.Command("oven.count", f"o{number % 50}", ONE) for number in range(3000)]
    with serving(new_oven(), bus.commands), serving(new_oven(), bus.commands), busbar.Client(bus.commands) as client:
        sending = in_background(client.send_many, commands)
        wait_until(lambda: client.call("ping")["head"] > 200)
        bus.crash()
        bus.up()
        assert [reply.state for reply in sending.result(60)] == [number // 50 + 1 for number in range(3000)]


def test_stopping_finishes_and_reports_the_task_in_hand(new_bus):
    bus = new_bus(OVEN).up()
    oven, began, may_end = busbar.Worker("oven"), threading.Event(), threading.Event()

    @oven.command
    def bake(task):
        began.set()
        return may_end.wait(20)

    with busbar.Client(bus.commands) as client:
        running, baking = in_background(oven.run, client), in_background(client.send, "oven.bake", "o")
        assert began.wait(20)
        oven.stop()
        may_end.set()
        running.result(20)
        assert baking.result(20).result is True


SCRIPT = """
import os, signal, busbar

oven = busbar.Worker("oven")

@oven.command
def bake(task: busbar.Task) -> str:
    os.kill(os.getpid(), signal.SIGTERM)
    return "baked"

oven.main()
"""


def test_a_script_finds_the_daemon_and_exits_cleanly_on_sigterm_in_a_use_case(new_bus):
    bus = new_bus(OVEN).up()
    with program(bus, sys.executable, "-c", SCRIPT) as worker, busbar.Client(bus.commands) as client:
        assert client.send("oven.bake", "o").result == "baked"
        assert (worker.wait(20), worker.stderr.read()) == (0, "INFO Serving oven.\n")


def test_a_script_stops_while_the_daemon_is_away(new_bus):
    bus = new_bus(OVEN).up()
    with program(bus, sys.executable, "-c", SCRIPT) as worker:
        assert "Serving" in worker.stderr.readline()
        bus.crash()
        worker.send_signal(signal.SIGINT)
        assert (worker.wait(20), worker.stderr.read()) == (0, "")


def test_a_script_says_what_is_wrong_with_its_plugin_or_its_options(bus):
    with program(bus, sys.executable, "-c", SCRIPT) as worker:
        assert worker.wait(20) == 1
        assert worker.stderr.read().startswith("ERROR not_found: ")
    with program(bus, sys.executable, "-c", SCRIPT, "--connect", "localhost") as worker:
        assert worker.wait(20) == 2
        assert "'localhost' is not an endpoint" in worker.stderr.read()


SLOW_SUBPROCESS = """
import subprocess, busbar

oven = busbar.Worker("oven")

@oven.command
def bake(task):
    return subprocess.check_output("echo begun >&2; read line; echo $line", shell=True, text=True)

oven.main()
"""


def test_the_units_stop_signals_only_the_worker_and_a_tasks_subprocess_finishes(new_bus):
    assert "\nKillMode=mixed\n" in (ROOT / "systemd/busbar-worker@.service").read_text()
    bus = new_bus(OVEN).up()
    with script(bus, SLOW_SUBPROCESS) as worker, busbar.Client(bus.commands) as client:
        baking = in_background(client.send, "oven.bake", "o")
        assert "begun\n" in worker.stderr
        worker.terminate()
        worker.stdin.write("baked\n")
        worker.stdin.flush()
        assert (baking.result(20).result, worker.wait(20)) == ("baked\n", 0)
