"""Raw reads, puts, pending follow-ups and rehearsals from Python."""

import json
import subprocess
import sys

import pytest
from python_kit import busbar, environment_for, on_a_terminal, on_both_clients, program


@on_both_clients
def test_a_state_is_read_whole_and_put_right(new_bus, connect):
    bus = new_bus("[workers.safe]").up()
    hiding = {"state": {"open": False, "code": "12"}, "view": {"open": False}, "state_version": 3}
    with connect(bus.commands) as client:
        assert [client.put("safe", "s", **hiding, expect=0, id="first") for _ in range(2)] == [1, 1]
        assert client.get("safe", "s") == busbar.Entity("s", 1, hiding["view"])
        assert client.get("safe", "s", raw=True) == busbar.Entity("s", 1, **hiding)
        with pytest.raises(busbar.BadRequest, match="view"):
            client.put("safe", "s", hiding["state"], expect=1)
        with pytest.raises(busbar.Conflict):
            client.put("safe", "s", **hiding, expect=0)
        client.send("counter.add", "c", {"amount": 2})
        changes = client.follow(raw=True)
        put, added = next(changes), next(changes)
    assert (put.command, put.data, put.whole, put.state_version) == ("bus.put", None, hiding["state"], 3)
    assert (added.data, added.whole, added.follow_up) == ({"amount": 2}, None, False)


@on_both_clients
def test_pending_goes_through_every_page(new_bus, connect):
    bus = new_bus("[workers.oven]\n[workers.bell]").up()
    worker = bus.connect()
    bus.connect().submit("oven.heat", "o")
    worker.report(worker.take(), send=[{"command": "bell.ring", "key": "b"}] * 1100)
    with connect(bus.commands) as client:
        first, *others = client.pending()
    assert first == busbar.Pending(id=first.id, command="bell.ring", key="b", attempts=0, waits_for="worker")
    assert [each.waits_for for each in others] == ["turn"] * 1099


TILL = """
import sys, busbar

till = busbar.Worker(sys.argv[1], view=lambda state: "hidden")

@till.command
def sell(task, price: int):
    if task.rehearsal:
        print("noise")
    task.state = {"sum": (task.state or {"sum": 0})["sum"] + min(price, int(sys.argv[2])), "at": task.time}

till.main(sys.argv[3:])
"""


def till(*arguments):
    return [sys.executable, "-c", TILL, *arguments]


def test_a_rehearsal_speaks_to_a_pipe_and_to_a_terminal(new_bus):
    bus = new_bus("[workers.till]\n[workers.idle]").up()

    def rehearse(*arguments):
        command = till(*arguments, "--rehearse")
        done = subprocess.run(command, env=environment_for(bus), capture_output=True, text=True, timeout=60)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    with program(bus, *till("till", "9999")), busbar.Client(bus.commands) as client:
        client.send_many([busbar.Command("till.sell", f"t{n % 100}", {"price": n}) for n in range(1, 1201)])
        assert rehearse("till", "9999")[:2] == (0, [{"same": 1200, "different": 0, "failed": 0, "skipped": 0}])
        status, (finding, counts), _ = rehearse("till", "1199")
        assert (status, counts["different"], finding["key"]) == (1, 1, "t0")
        assert finding["differences"] == [{"path": "state.sum", "recorded": 7800, "rehearsed": 7799}]
        shown = on_a_terminal(bus, *till("till", "1199", "--rehearse"))
        assert shown.stdout.endswith("\n1,199 same, 1 different, 0 failed, 0 skipped\n")
        assert "0%: 1 same" in shown.stderr and shown.stderr.endswith("\r\x1b[K")
        assert client.call("ping")["head"] == 1200
    assert "Nothing was compared" in rehearse("idle", "0")[2]
    status, lines, errors = rehearse("tlil", "0")
    assert (status, lines) == (1, []) and "not_found" in errors
