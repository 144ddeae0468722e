"""The subcommands that search, count, look into the past and erase."""

import os
import pty
import select

import pytest
from command_line import STEERING, STEERING_CHARACTERS, STEERING_SHOWN, running, screen, table, values
from erasing import traces
from plant import Plant


def store(client, values):
    client.pour(("kv.set", key, {"value": value}) for key, value in values.items())


def test_a_condition_is_cut_at_its_first_operator(bus, client):
    store(
        client,
        {"a": {"t": "x<=y"}, "b": {"t": "!=", "n": -1}, "c": {"t": {"gt": 1}, "n": None}, "d": {"t": 2, "e.f": ""}},
    )

    def keys(*conditions):
        return "".join(each["key"] for each in values(bus, "list", "kv", *(f"--where={one}" for one in conditions)))

    assert [keys("value.t=x<=y"), keys("value.t=!="), keys("value.n>=-1"), keys("value.n=null")] == list("abbc")
    assert [keys('value.t={"gt":1}'), keys("value.e\\.f="), keys("value.t>!=", "value.t<y")] == list("cda")
    store(client, {"e": {"t": ">1"}})
    assert keys('value.t=">1"') == "e"


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("list kv --where =1", "--where"),
        ("list kv --where a>1 --where a>2", "twice"),
        ("count kv --where value", "--where"),
        *((f"count kv --where a{sign}1", "no such operator") for sign in ("==", "=>", "=<", "<>")),
        ("watch --sparse --after 0", "--sparse"),
        ("list kv --csv --json", "--csv"),
        ("get kv k --at yesterday", "--at"),
        ("watch --since 1h --after 0", "--since"),
        ("erase kv", "KEY"),
    ],
)
def test_wrong_usage_is_found_before_anything_is_sent(new_bus, arguments, hint):
    done = new_bus().run(*arguments.split(), "--timeout", "0.05")
    assert done.returncode == 2 and hint in done.stderr, done.stderr


def test_no_two_values_share_a_column(new_bus):
    plant = Plant(new_bus())
    plant.bake("a", state={"key": "own", "version": 7, "a": {"b": 1}, "a.b": 2, "=c": {}, "state": {"key": 3}})
    plant.bake("b", state="=plain")
    header, *rows = table(plant.bus, "list", "oven")
    first, second = (dict(zip(header, row, strict=True)) for row in rows)
    assert len(set(header)) == len(header) and not any(name.startswith("=") for name in header)
    assert [first[name] for name in ("key", "version", "state.version", "a.b", "a\\.b")] == ["a", "1", "7", "1", "2"]
    assert {"own", "3"} <= set(first.values()) and second["state"] == "'=plain"


def test_csv_keeps_text_and_numbers_as_they_are(bus, client):
    texts = {"a": 'a,"b"\r\nc', "b": " \u00e9 e\u0301 ", "c": STEERING, "d": "null"}
    store(client, texts)
    client.socket.send(b'{"command": "kv.set", "key": "e", "data": {"value": -0.10000000000000000001}}')
    client.reply()
    rows = table(bus, "list", "kv", "--sort=-value")
    assert {key: value for key, _, value in rows[1:]} == texts | {"e": "-0.10000000000000000001"}
    assert table(bus, "list", "counter") == [["key", "version"]]


@pytest.mark.parametrize("arguments", ["count kv --by value", "list kv --sort value", "get kv k --at 1ms"])
def test_what_is_found_cannot_steer_the_terminal(bus, client, arguments):
    store(client, {"k": STEERING})
    shown = screen(bus, *arguments.split())
    assert STEERING_SHOWN in shown and not set(shown) & STEERING_CHARACTERS


@pytest.mark.parametrize(("answer", "is_erased"), [(b"\n", False), (b"\x04", False), (b"no\n", False), (b"y\n", True)])
def test_on_a_terminal_erase_takes_only_yes_for_an_answer(request, bus, client, answer, is_erased):
    store(client, {"k": "<<state>>"})
    ours, theirs = pty.openpty()
    with running(bus, "erase", "kv", "k", stdin=theirs, stdout=theirs, stderr=theirs) as eraser:
        assert select.select([ours], [], [], 20)[0]
        os.write(ours, answer)
        assert (eraser.wait(20) == 0) == is_erased
    os.close(ours)
    os.close(theirs)
    assert (client.state("kv", "k") is None) == (not traces(request, bus, ["<<state>>"])) == is_erased


def test_a_terminal_tells_an_erased_change_from_a_deletion(bus, client):
    store(client, {"k": 1})
    values(bus, "erase", "kv", "k")
    for arguments in (["history", "kv", "k"], ["watch", "--after", "0", "--until-head"]):
        assert screen(bus, *arguments).count("erased") == 2, arguments
