"""Commands, follow-ups and timers that go home through a link."""

import pytest
from erasing import traces
from harness import ONE, code, wait_until
from link_kit import Centre, assert_copied, journal, link, status, wait_for_link, wait_for_problem
from listed_clients import Site
from plant import JAMMED, THEN, Plant

ADD = {"command": "gate.add", "key": "north/1", "data": ONE}


def test_a_reply_has_this_buss_numbers_and_a_read_sees_it(here, there):
    there.must("kv.set", "k", {"value": 1})
    here.count("a", "b", "c")
    reply = here.must(**ADD, id="mine", meta={"by": "ops"})
    notices = [{"name": "added", "data": ONE}]
    assert reply == {"ok": True, "id": "mine", "seq": 4, "version": 4, "state": {"value": 1}, "notices": notices}
    read = here.read("get", plugin="gate", key="north/1")
    assert (read["version"], read["state"], read["link"]["name"]) == (4, {"value": 1}, "north")
    assert here.read("status", id="mine") == {"status": "done", "reply": reply}
    assert journal(there, "counter/")[0]["meta"] == {"by": "ops"}


def test_pipelined_commands_keep_their_order_for_each_key(here, there):
    for n in range(1500):
        here.post("gate.add", f"north/{n % 5}", ONE, id=str(n))
    replies = [here.reply() for _ in range(1500)]
    assert {int(each["id"]): each["state"]["value"] for each in replies} == {n: n // 5 + 1 for n in range(1500)}
    assert_copied(here, there)


def test_a_command_that_names_an_earlier_one_never_overtakes_it(here, there):
    assert code(here.ask(**ADD, id="second", after="first")) == "out_of_order"
    here.must(**ADD, id="first")
    assert here.must(**ADD, id="second", after="first")["state"] == there.state("counter", "1") == {"value": 2}


def test_a_chain_of_commands_is_pipelined_and_breaks_where_the_home_fails(new_centre, home, there):
    here = new_centre(link(home.commands, plugin="valve")).client

    def post_from(first):
        for n in range(first, 4):
            here.post("gate.turn", "north/1", {"n": n}, id=str(n), after=str(n - 1) if n else None)

    def serve(n, **report):
        task = there.take("valve")
        assert task["data"] == {"n": n}
        there.report(task, **report)

    def codes(count):
        return [code(each) for each in sorted((here.reply() for _ in range(count)), key=lambda each: each["id"])]

    post_from(0)
    wait_until(lambda: there.read("inspect", plugin="valve", key="1")["waiting"] == 4)
    serve(0, state=0)
    serve(1, fail="The valve is stuck.")
    assert codes(4) == ["ok", "internal", "out_of_order", "out_of_order"]
    post_from(1)
    for n in (1, 2, 3):
        serve(n, state=n)
    assert codes(3) == ["ok"] * 3
    assert [each["state"] for each in journal(here)] == [0, 1, 2, 3]


def test_a_command_that_deletes_or_changes_nothing_is_answered(new_centre, home):
    here = new_centre(link(home.commands, plugin="kv")).client
    here.must("gate.set", "north/k", {"value": 1})
    deleted, idle = here.must("gate.delete", "north/k"), here.must("gate.delete", "north/k")
    assert (deleted["seq"], deleted["version"], deleted["state"]) == (2, 0, None)
    assert (idle.get("seq"), idle["version"], idle["state"]) == (None, 0, None)


def test_the_homes_errors_come_back(here, there):
    here.must("gate.add", "north/1", {"amount": 2**63 - 1}, id="taken")
    refusal = here.ask(**ADD, id="over")
    assert (refusal["id"], refusal["error"]["reason"]) == ("over", "overflow")
    assert here.ask(**ADD, id="over") == refusal | {"duplicate": True}
    failures = {
        "bad_data": ADD | {"data": {"amount": "many"}},
        "unknown_command": ADD | {"command": "gate.halve"},
        "id_reused": ADD | {"id": "taken"},
        "expired": ADD | {"expires": "2001-01-01T00:00:00Z"},
        "not_found": ADD | {"key": "west/1"},
    }
    assert [code(here.ask(**request)) for request in failures.values()] == list(failures)
    assert code(here.ask(**ADD | {"key": "north/"})) == "not_found"
    assert there.read("ping")["head"] == 1


def test_expect_is_a_version_here_and_fails_once_the_home_has_moved_on(centre, here, there):
    here.count("a", "b")
    version = here.must(**ADD, expect=0)["version"]
    assert here.ask(**ADD, expect=1)["error"]["version"] == version == 3
    version = here.must(**ADD, expect=version)["version"]
    with centre.bus.frozen():
        here.post(**ADD, expect=version)
        there.count("1")
    error = here.reply()["error"]
    assert (error["code"], error["version"]) == ("conflict", 5)
    assert here.must(**ADD, expect=5)["state"] == {"value": 4}


def test_expect_holds_for_a_copy_that_came_by_snapshot(new_centre, home, there):
    there.count("0", "0", "1", "2")
    here = new_centre(link(home.commands)).client
    assert here.must(**ADD, expect=here.read("get", plugin="gate", key="north/1")["version"])["state"] == {"value": 2}


def test_ids_of_different_buses_do_not_meet(new_centre, home, here, there):
    other = new_centre(link(home.commands)).client
    there.must("counter.add", "1", ONE, id="same")
    for client in (here, other, here, other):
        client.must(**ADD, id="same")
    assert there.total("1") == 3


def test_what_only_the_home_can_do_is_refused_and_names_the_link(here, there):
    here.must(**ADD)
    entity = {"plugin": "gate", "key": "north/1"}
    requests = {"put": entity | {"state": 1, "expect": 1}, "erase": entity, "batch": {"commands": [ADD]}}
    for verb, data in requests.items():
        error = here.ask(f"bus.{verb}", data=data)["error"]
        assert error["code"] == "bad_data" and "north" in error["message"], verb
    assert there.total("1") == 1


def test_a_slow_command_delays_no_other_and_an_expiry_goes_home(new_centre, home, there):
    centre = new_centre(link(home.commands, plugin="valve") + link(home.commands, "south", here="door"))
    here, slow = centre.client, centre.bus.connect()
    wait_for_link(here, "south")
    assert code(here.ask("gate.open", "north/late", expires_ms=200)) == "expired"
    slow.post("gate.open", "north/slow")
    task = there.take("valve")
    assert task["key"] == "slow"
    here.must("door.add", "south/1", ONE)
    here.post("gate.open", "north/quick")
    there.report(there.take("valve"), state=1)
    assert here.reply()["state"] == 1
    there.report(task, refuse=JAMMED)
    assert slow.reply()["error"]["reason"] == "jammed"


def test_a_secret_commands_data_is_stored_on_neither_bus(request, new_bus, new_centre):
    home = new_bus('[workers.valve]\nsecret = "unlock"').up()
    there, centre = home.connect(), new_centre(link(home.commands, plugin="valve"))
    centre.client.post("gate.unlock", "north/1", {"pin": "marigold"}, id="once")
    there.report(there.take("valve"), state=1)
    assert centre.client.reply()["ok"]
    later = {"name": "later", "command": "gate.unlock", "key": "north/1", "data": {"pin": "marigold"}, "after_ms": 0}
    assert centre.client.outcome("schedule", **later) == "bad_data"
    assert [traces(request, bus, ["marigold"]) for bus in (home, centre.bus)] == [set(), set()]


def test_a_command_that_has_only_just_become_secret_is_not_stored_either(request, new_centre, home, there):
    centre = new_centre(link(home.commands, plugin="valve"))
    home.write_config('[workers.valve]\nsecret = "unlock"')
    there.read("reload")
    for key, report in [("1", {"state": 1}), ("2", {"refuse": JAMMED})]:
        centre.client.post("gate.unlock", f"north/{key}", {"pin": "marigold"}, id=key)
        there.report(there.take("valve"), **report)
        reply = centre.client.reply()
        assert centre.client.ask("gate.unlock", f"north/{key}", {"pin": "marigold"}, id=key) == reply | {
            "duplicate": True
        }
    assert traces(request, centre.bus, ["marigold"]) == set()


def test_a_command_needs_the_right_here_and_the_links_at_home(new_bus):
    home = Site(new_bus(), centre='send = "counter.add"\nread = "counter/"').up()
    keys = {"server_key": home.public("server"), "secret_key_file": str(home.bus.folder / "centre.key")}
    rights = {"blind": 'send = "gate.*"', "reader": 'read = "gate/north/"'}
    centre = Site(new_bus(), link(home.bus.commands, **keys), **rights).up()
    wait_for_link(centre.operator)
    blind, reader = centre.connect("blind"), centre.connect("reader")
    assert blind.must(**ADD, id="same").keys() == {"ok", "id", "seq", "version"}
    assert centre.operator.must(**ADD, id="same")["state"] == reader.state("gate", "north/1") == {"value": 2}
    assert [code(reader.ask(**ADD)), code(blind.ask("gate.reset", "north/1"))] == ["forbidden"] * 2
    assert blind.outcome("get", plugin="gate", key="north/1") == reader.outcome("forget", link="north") == "forbidden"
    assert [each["client"] for each in journal(home.operator, "counter/")] == ["centre"] * 2


def test_a_command_crosses_eight_links_and_no_more(new_centre, home, there):
    chain = [new_centre(link(home.commands, under=""))]
    for _ in range(8):
        chain.append(new_centre(link(chain[-1].bus.commands, plugin="gate", under="")))
    assert chain[7].client.must("gate.add", "1", ONE)["state"] == {"value": 1}
    assert code(chain[8].client.ask("gate.add", "1", ONE)) == "too_large"
    assert wait_until(lambda: chain[8].client.state("gate", "1")) == there.state("counter", "1") == {"value": 1}


# Follow-ups and timers


@pytest.fixture
def plant(new_bus, home):
    plant = Plant(new_bus(), link(home.commands))
    wait_for_link(plant.client)
    return plant


def stop(home, here):
    home.crash()
    wait_until(lambda: not status(here)["connected"])


def test_a_flow_crosses_to_the_home_and_back(plant):
    plant.send(ADD | THEN, ADD | THEN | {"data": {"amount": 2**63 - 1}})
    assert plant.heard()["state"] == {"value": 1}
    assert plant.heard()["error"]["reason"] == "overflow"
    assert [step["status"] for step in plant.steps() if step["command"] == "gate.add"] == ["done", "refused"]


def test_follow_ups_wait_for_the_home_in_order_and_take_effect_once(plant, home, there):
    stop(home, plant.client)
    plant.send(*(ADD | {"data": {"amount": n}} for n in range(1, 41)))
    plant.restart()
    assert (len(plant.pending()), {each["attempts"] for each in plant.pending()}) == (40, {0})
    home.up()
    wait_until(lambda: there.total("1"))
    plant.restart()
    wait_until(lambda: plant.pending() == [])
    assert [each["notices"][0]["data"]["amount"] for each in journal(there, "counter/")] == list(range(1, 41))
    assert_copied(plant.client, there)


def test_a_follow_up_that_never_left_gives_up_at_its_expiry(plant, home, there):
    stop(home, plant.client)
    plant.send(ADD | THEN | {"expires_ms": 100})
    assert plant.why_it_gave_up() == "expired"
    home.up()
    assert plant.client.insist(**ADD)["state"] == {"value": 1}


def test_a_follow_up_does_not_give_up_while_its_outcome_is_unknown(new_bus, home, there):
    plant = Plant(new_bus(), link(home.commands, plugin="valve"))
    wait_for_link(plant.client)
    plant.send({"command": "gate.open", "key": "north/1", "expires_ms": 3000} | THEN)
    expiry = there.read("stats")["uptime_ms"] + 3000
    task = there.take("valve")
    plant.bus.crash()
    there.report(task, state="open")
    wait_until(lambda: there.read("stats")["uptime_ms"] > expiry)
    home.down()
    plant.start()
    assert plant.client.read("work", plugin="oven", wait_ms=300)["tasks"] == []
    home.up()
    assert plant.heard()["state"] == "open"


def test_a_follow_up_whose_id_the_home_has_forgotten_is_parked_and_not_run_again(new_bus):
    home = new_bus('[workers.valve]\n[retention]\nid_age = "1ms"').up()
    there, plant = home.connect(), Plant(new_bus(), link(home.commands, plugin="valve"))
    plant.send({"command": "gate.open", "key": "north/1"})
    task = there.take("valve")
    plant.bus.crash()
    there.report(task, state="open")
    wait_until(lambda: there.read("status", id=task["id"])["status"] == "unknown")
    plant.start()
    (parked,) = wait_until(plant.parked)
    assert parked["error"]["code"] == "id_expired"
    assert there.read("work", plugin="valve")["tasks"] == []


def test_a_follow_up_that_no_link_covers_or_the_home_rejects_is_parked(plant):
    plant.send(ADD | {"key": "west/1"}, ADD | {"data": {}})
    wait_until(lambda: len(plant.parked()) == 2)
    assert sorted(each["error"]["code"] for each in plant.parked()) == ["bad_data", "not_found"]


def test_a_schedule_can_be_set_before_the_home_was_ever_reached(new_bus):
    home = new_bus()
    here = Centre(new_bus(link(home.commands))).client
    here.read("schedule", name="soon", after_ms=0, **ADD)
    wait_for_problem(here)
    there = home.up().connect()
    wait_until(lambda: here.read("stats")["timers"] == 0)
    assert here.state("gate", "north/1") == there.state("counter", "1") == {"value": 1}
