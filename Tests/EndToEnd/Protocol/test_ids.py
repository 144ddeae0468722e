"""A repeat never runs twice: not past the id window, under another client name, or with other secret data."""

import json
import os
import time

import pytest
import zmq
from command_line import addition, running, values, write
from harness import HOUR_MS, ONE, assert_succeeded, code, unused_endpoint, wait_until
from listed_clients import EVERYTHING

FEW_IDS = "[retention]\nid_count = 1000"
SAFE = '[workers.oven]\nsecret = ["unlock"]'
SALE = {"command": "counter.add", "key": "till", "data": ONE, "id": "sale"}
UNLOCK = {"command": "oven.unlock", "key": "left", "data": {"pin": "open sesame", "tries": 1}, "id": "visit"}
ACCOUNT = {"password": "open sesame, please", "displayName": "Ann"}


def crowd_out(client, name):
    """Sends new ids until that one is forgotten."""

    def is_forgotten():
        for _ in range(500):
            client.post("counter.add", "crowd", ONE, id=os.urandom(8).hex())
        assert all(client.reply()["ok"] for _ in range(500))
        return client.read("status", id=name)["status"] == "unknown"

    wait_until(is_forgotten)


def stored_bytes(bus):
    return b"".join(file.read_bytes() for file in bus.data.glob("busbar.db*"))


# The window


@pytest.mark.parametrize("limit", ["id_count", "id_age", "age"])
def test_a_retry_whose_id_may_be_forgotten_does_not_run_even_after_a_restart(new_bus, limit):
    bus = new_bus(FEW_IDS if limit == "id_count" else f'[retention]\n{limit} = "50ms"').up()
    client = bus.connect()
    client.must(**SALE)
    crowd_out(client, "sale")
    error = client.ask(**SALE, age_ms=60_000)["error"]
    assert (error["code"], error["retry"]) == ("id_expired", False)
    bus.crash()
    client = bus.up().connect()
    assert code(client.ask(**SALE, age_ms=60_000)) in ("id_expired", "ok")
    assert client.total("till") == 1


def test_a_retry_that_was_held_up_on_its_way_does_not_run_again(new_bus):
    client = new_bus(FEW_IDS).up().connect()
    began = time.monotonic()
    client.must(**SALE)
    crowd_out(client, "sale")
    age_on_leaving = max(0, round((time.monotonic() - began) * 1000) - 300)
    assert code(client.ask(**SALE, age_ms=age_on_leaving)) == "id_expired"


def test_a_retry_runs_if_nothing_as_young_is_forgotten(new_bus):
    client = new_bus(FEW_IDS).up().connect()
    assert client.must(**SALE, age_ms=2**63 - 1)["state"] == {"value": 1}
    crowd_out(client, "sale")
    assert wait_until(lambda: client.ask(**SALE | {"id": "young"}, age_ms=100).get("state")) == {"value": 2}
    assert client.must(**SALE | {"id": "young"}, age_ms=HOUR_MS)["duplicate"]


def test_a_retried_schedule_whose_id_may_be_forgotten_is_not_set_again(new_bus):
    client = new_bus(FEW_IDS).up().connect()
    plan = {"name": "later", "command": "counter.add", "key": "till", "data": ONE, "after_ms": HOUR_MS}
    client.must("bus.schedule", data=plan, id="plan")
    client.read("unschedule", name="later")
    crowd_out(client, "plan")
    assert code(client.ask("bus.schedule", data=plan, id="plan", age_ms=60_000)) == "id_expired"
    assert client.read("timers")["timers"] == []


def test_the_command_line_does_not_double_a_command_whose_reply_and_id_are_lost(new_bus):
    bus, relay_at = new_bus(FEW_IDS).up(), unused_endpoint()
    client, relay = bus.connect(), bus.open_socket(zmq.ROUTER)
    relay.bind(relay_at)
    where = {"BUSBAR_CONNECT": f"{relay_at},{bus.commands}"}
    with running(bus, "send", "counter.add", "till", "amount=1", "--timeout", "60s", env=where) as sender:
        while True:
            *envelope, body = relay.recv_multipart()
            answer = client.must(**(request := json.loads(body)))
            if request["command"] != "bus.ping":
                break
            relay.send_multipart([*envelope, json.dumps(answer).encode()])
        crowd_out(client, request["id"])
        relay.close()
        reply = json.loads(sender.communicate(timeout=60)[0])
    # It may have moved on while the id was still known.
    assert reply.get("duplicate") or code(reply) == "id_expired"
    assert client.total("till") == 1


def test_a_file_longer_than_the_window_is_not_doubled_by_sending_it_again(new_bus):
    bus = new_bus(FEW_IDS).up()
    file = write(bus, "".join(addition(f"k{number}", id=f"line-{number}") + "\n" for number in range(4000)))
    values(bus, "send", "--file", file)
    client = bus.connect()
    wait_until(lambda: client.read("status", id="line-0")["status"] == "unknown")
    again = values(bus, "send", "--file", file, status=1)
    assert (code(again[0]), client.read("ping")["head"]) == ("id_expired", 4000)


# Clients' names


def listing(name):
    return f'[clients.{name}]\nuser = "{os.geteuid()}"\n{EVERYTHING}' if name else ""


@pytest.mark.parametrize(
    ("names", "how"),
    [
        (["", "panel"], "reload"),
        (["", "panel"], "restart"),
        (["panel", "kiosk", "desk"], "reload"),
        (["panel", "kiosk", "panel"], "restart"),
        (["panel", ""], "restart"),
    ],
    ids=["listed", "listed at a restart", "renamed twice", "renamed and back", "opened"],
)
def test_a_repeat_finds_its_outcome_under_its_clients_former_names(new_bus, tmp_path, names, how):
    bus = new_bus(f"[workers.oven]\n{listing(names[0])}", commands=f"ipc://{tmp_path}/commands").up()
    bus.connect().must(**SALE | {"id": "0"})
    for count, name in enumerate(names[1:], 1):
        bus.write_config(f"[workers.oven]\n{listing(name)}")
        if how == "reload":
            bus.connect().read("reload")
        else:
            bus.crash()
            bus.up()
        client = bus.connect()
        repeats = [client.must(**SALE | {"id": str(number)}).get("duplicate") for number in range(count + 1)]
        assert repeats == [True] * count + [None]


def test_a_repeat_joins_a_command_that_was_running_when_its_client_was_listed(new_bus, tmp_path):
    bus = new_bus("[workers.oven]", commands=f"ipc://{tmp_path}/commands").up()
    first, worker = bus.connect().submit("oven.heat", "left", id="bake"), bus.connect()
    task = worker.take()
    bus.write_config("[workers.oven]\n" + listing("panel"))
    worker.read("reload")
    repeat = bus.connect().submit("oven.heat", "left", id="bake")
    worker.report(task, state="hot")
    assert first.reply()["seq"] == repeat.reply()["seq"] == worker.must("oven.heat", "left", id="bake")["seq"] == 1


def test_a_client_whose_key_is_replaced_keeps_its_ids(new_site):
    site = new_site(panel='send = "*"').up()
    site.connect("panel").must(**SALE)
    site.keys["panel"] = zmq.curve_keypair()
    site.reload(panel='send = "*"')
    assert site.connect("panel").must(**SALE)["duplicate"]


# Secret data


def unlock(bus):
    caller, worker = bus.connect().submit(**UNLOCK), bus.connect()
    worker.report(worker.take(), state="open", result="the code")
    return caller.reply()


def test_a_secret_commands_data_is_compared_although_it_is_not_stored(new_bus):
    bus = new_bus(SAFE).up()
    first = unlock(bus)
    bus.crash()
    client = bus.up().connect()
    assert client.ask(**UNLOCK | {"data": {"tries": 1.0, "pin": "open sesame"}}) == first | {"duplicate": True}
    assert code(client.ask(**UNLOCK | {"data": {"pin": "open barley", "tries": 1}})) == "id_reused"
    assert b"sesame" not in stored_bytes(bus)


def test_other_secret_data_does_not_share_a_running_commands_outcome(new_bus):
    bus = new_bus(SAFE).up()
    bus.connect().submit(**UNLOCK)
    assert code(bus.connect().ask(**UNLOCK | {"data": {"pin": "open barley"}})) == "id_reused"


def test_a_backup_is_no_means_to_try_out_secrets(new_bus):
    bus, elsewhere = new_bus(SAFE).up(), new_bus(SAFE)
    first = unlock(bus)
    assert_succeeded(bus.tool("backup", "copy"))
    assert (bus.data / "digest.key").read_bytes() not in (bus.folder / "copy").read_bytes()
    assert_succeeded(elsewhere.tool("restore", bus.folder / "copy"))
    client = elsewhere.up().connect()
    guesses = [UNLOCK, UNLOCK | {"data": {"pin": "open barley"}}]
    assert [code(client.ask(**guess)) for guess in guesses] == ["id_expired"] * 2
    assert client.read("status", id="visit")["reply"] == first


def test_the_diner_does_not_take_another_password_under_the_same_id(new_bus):
    client = new_bus(program="diner").up().connect()
    client.must("account.register", "ann", ACCOUNT, id="join")
    wrong = ACCOUNT | {"password": "open barley, please"}
    assert code(client.ask("account.register", "ann", wrong, id="join")) == "id_reused"


def test_a_swift_plugins_secret_stays_one_when_workers_take_its_place(new_bus):
    bus = new_bus("[workers.account]", program="diner").up()
    caller, worker = bus.connect().submit("account.register", "ann", ACCOUNT), bus.connect()
    task = worker.take("account")
    worker.report(task, state={"displayName": "Ann"})
    assert (task["data"], caller.reply()["ok"]) == (ACCOUNT, True)
    assert b"sesame" not in stored_bytes(bus)
    plan = {"name": "later", "command": "account.register", "key": "bob", "data": ACCOUNT, "after_ms": HOUR_MS}
    assert worker.outcome("schedule", **plan) == "bad_data"


@pytest.mark.parametrize("settings", [(SAFE, "[workers.oven]"), ("[workers.oven]", SAFE)], ids=["until", "since"])
def test_data_is_not_stored_if_its_command_was_secret_until_or_since_a_reload(new_bus, settings):
    bus = new_bus(settings[0]).up()
    caller, worker = bus.connect().submit(**UNLOCK), bus.connect()
    bus.write_config(settings[1])
    worker.read("reload")
    worker.report(worker.take(), state="open")
    assert (caller.reply()["ok"], b"sesame" in stored_bytes(bus)) == (True, False)
