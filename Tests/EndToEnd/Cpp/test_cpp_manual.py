"""The examples of docs/cpp.md, with the library taken in through FetchContent."""

import pytest
from cpp_builds import with_fetch_content
from harness import code, wait_until
from python_kit import in_background, program


@pytest.fixture
def examples(tmp_path_factory):
    return with_fetch_content(tmp_path_factory)


def next_line(process):
    return in_background(process.stdout.readline).result(20).strip()


def stop(process):
    process.terminate()
    assert process.wait(20) == 0, process.stderr.read()


def test_the_client(examples, bus, client):
    with program(bus, examples / "client") as process:
        assert process.communicate(timeout=60) == ('{"value":5}\n{"value":2}\nnot_holder\n', "")
        assert process.returncode == 0
    assert (client.total("door-99"), client.total("shelf")) == (1, 3)
    assert [timer["zone"] for timer in client.read("timers")["timers"]] == ["Europe/Oslo"]


@pytest.mark.parametrize("reader", ["follower", "member"])
def test_a_reader_goes_on_through_a_kill_and_resumes_after_a_stop(examples, bus, reader):
    bus.connect().count("a")
    with program(bus, examples / reader) as process:
        assert next_line(process).split()[0] == "a"
        bus.crash()
        bus.up().connect().count("b")
        # A member gets a change again if the kill took its report.
        wait_until(lambda: next_line(process).split()[0] == "b")
        stop(process)
    bus.connect().count("c")
    with program(bus, examples / reader) as process:
        assert next_line(process).split()[0] == "c"


def test_the_worker(examples, new_bus):
    bus = new_bus("[workers.oven]").up()
    with program(bus, examples / "worker") as process:
        client = bus.connect()
        client.must("oven.bake", "left", {"degrees": 220, "seconds": 3600})
        assert client.ask("oven.bake", "left", {"degrees": 220, "seconds": 1})["error"]["reason"] == "busy"
        assert code(client.ask("oven.finish", "left")) == "unknown_command"
        client.must("oven.bake", "right", {"degrees": 180, "seconds": 1})
        bus.crash()
        client = bus.up().connect()
        wait_until(lambda: client.total("loaves") == 1)
        assert client.state("oven", "right") == {"degrees": 0, "loaves": 1}
        stop(process)
