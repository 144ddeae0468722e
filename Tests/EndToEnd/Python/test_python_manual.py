"""The examples in docs/python.md run as they are printed."""

import re
import sys

from harness import ROOT, wait_until
from python_kit import busbar, program

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


def example(containing):
    (found,) = (text for text in EXAMPLES if containing in text)
    return found


def test_the_client_examples_run(bus, monkeypatch, capsys):
    monkeypatch.setenv("BUSBAR_CONNECT", bus.commands)
    exec(example("send_many"), {})
    exec(example("AsyncClient"), {})
    with busbar.Client() as client:
        exec(example("bus.find"), {"bus": client})
        exec(example("bus.mirror"), {"bus": client})
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("1 {'value': 2} ")
    assert lines[-4:] == ["100", "door-1 {'value': 3}", "5000 {1: 5099, 3: 1}", "{'value': 'eco'}"]


def test_the_example_of_finding_out_shows_a_refusal(bus, capsys):
    with busbar.Client(bus.commands) as client:
        client.send_many([busbar.Command("lease.release", "pump", {"holder": "nobody"})], check=False)
        exec(example("bus.inspect"), {"bus": client})
    assert "lease.release refused refused (not_holder)" in capsys.readouterr().out


def test_the_examples_of_a_batch_a_schedule_and_a_group_run(bus, capsys):
    with busbar.Client(bus.commands) as client:
        exec(example("bus.schedule("), {"bus": client, "busbar": busbar})
        assert capsys.readouterr().out.count("datetime.datetime(") == 5
        source = "import busbar\nbus = busbar.Client()\n" + example("bus.group(")
        with program(bus, sys.executable, "-uc", source) as member:
            wait_until(lambda: [each.key for each in client.parked()] == ["shelf"])
            assert member.stdout.readline() == "cart {'value': 2}\n"
            member.terminate()
            assert member.wait(20) == 0


def test_the_worker_example_serves_and_passes_its_own_test(new_bus, tmp_path):
    bus = new_bus("[workers.oven]").up()
    (tmp_path / "oven.py").write_text(example("oven.main()"))
    (tmp_path / "check.py").write_text(example("Sandbox") + "test_the_oven_is_counted_and_turns_itself_off()")
    with program(bus, sys.executable, tmp_path / "check.py") as check:
        assert check.wait(30) == 0, check.stderr.read()
    with program(bus, sys.executable, tmp_path / "oven.py"), busbar.Client(bus.commands) as client:
        client.send("oven.heat", "o1", {"to": 180}, wait="flow")
        assert client.get("oven", "o1").state == {"to": 180, "bake": 1}
