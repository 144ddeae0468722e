"""Use cases, run with no daemon."""

import pytest
from busbar import BadRequest, Notice, Refused, Reply, Task, Worker
from busbar.testing import FollowUp, Sandbox

door, bell = Worker("door"), Worker("bell")


@door.command(name="open")
def open_door(task: Task, seconds: float = 10):
    task.state = {"open": True}
    task.announce("opened")
    task.send("shut", task.key, after=seconds, name="shut")
    task.send("bell.ring", "hall", then="rang")


@door.command
def wedge(task: Task):
    task.cancel("shut")


@door.command
def remove(task: Task):
    task.state = None


@door.command(private=True)
def shut(task: Task):
    task.state = {"open": False, "at": task.time}


@door.command
def rang(task: Task, reply: Reply):
    task.state["bell"] = reply.error.reason if isinstance(reply.error, Refused) else reply.result


@bell.command
def ring(task: Task):
    task.state = (task.state or 0) + 1
    if task.state > 2:
        raise Refused("worn_out")
    return task.state


def test_a_reply_has_the_state_and_notices_and_the_flow_runs_to_its_end():
    box = Sandbox(door, bell)
    reply = box.send("door.open", "d")
    assert (reply.seq, reply.state, reply.notices) == (1, {"open": True}, (Notice("opened"),))
    assert box.state("door", "d") == {"open": True, "bell": 1}


def test_a_refusal_commits_nothing_and_reaches_then():
    box = Sandbox(door, bell)
    for _ in range(3):
        box.send("door.open", "d")
    assert (box.state("bell", "hall"), box.state("door", "d")["bell"]) == (2, "worn_out")
    with pytest.raises(Refused, match="worn_out"):
        box.send("bell.ring", "hall")


def test_a_named_timer_is_replaced_and_runs_at_its_own_time():
    box = Sandbox(door)
    box.send("door.open", "d")
    box.send("door.open", "d", {"seconds": 60})
    box.advance(59)
    assert box.state("door", "d") == {"open": True}
    box.advance(100)
    assert box.state("door", "d") == {"open": False, "at": "2030-01-01T00:01:00Z"}


@pytest.mark.parametrize(("command", "state"), [("door.wedge", {"open": True}), ("door.remove", None)])
def test_cancelling_or_deleting_ends_a_named_timer(command, state):
    box = Sandbox(door)
    box.send("door.open", "d")
    box.send(command, "d")
    box.advance(100)
    assert box.state("door", "d") == state


def test_a_command_that_changes_nothing_has_no_seq():
    reply = Sandbox(door).send("door.wedge", "d")
    assert (reply.seq, reply.version, reply.state) == (None, 0, None)


def test_a_follow_up_to_another_plugin_waits_for_the_test_to_answer_it():
    box = Sandbox(door)
    box.send("door.open", "d")
    assert box.sent == [FollowUp("bell.ring", "hall")]
    box.answer(FollowUp("bell.ring", "hall"), error=Refused("muted"))
    assert (box.sent, box.state("door", "d")["bell"]) == ([], "muted")


@pytest.mark.parametrize("command", ["door.shut", "door.rang", "door.opne", "window.open"])
def test_a_private_or_unknown_command_is_unknown(command):
    with pytest.raises(BadRequest, match="unknown_command"):
        Sandbox(door).send(command, "d")


def test_an_old_state_is_upgraded_and_the_view_hides_the_rest():
    safe = Worker("safe", view=lambda state: {"grams": state["grams"]}, upgrades=[lambda kg: {"grams": kg * 1000}])
    safe.command(name="lock")(lambda task, code: task.state.update(code=code))
    box = Sandbox(safe)
    box.put("safe", "s", 2)
    assert box.send("safe.lock", "s", {"code": "1234"}).state == {"grams": 2000}
    box.send("safe.lock", "s", {"code": "5678"})
    assert box.state("safe", "s") == {"grams": 2000, "code": "5678"}
    box.put("safe", "s", {}, state_version=3)
    with pytest.raises(RuntimeError, match="newer worker"):
        box.send("safe.lock", "s", {"code": "1"})


def test_an_outcome_that_json_cannot_hold_or_a_follow_up_that_would_be_parked_fails_the_test():
    broken = Worker("broken")
    broken.command(name="measure")(lambda task: float("nan"))
    broken.command(name="typo")(lambda task: task.send("mesure", "k"))
    with pytest.raises(ValueError, match="JSON"):
        Sandbox(broken).send("broken.measure", "k")
    with pytest.raises(AssertionError, match=r"parked.*Did you mean measure"):
        Sandbox(broken).send("broken.typo", "k")


def test_true_in_place_of_1_is_a_change_and_another_order_of_members_is_not():
    store = Worker("store")
    store.command(name="set")(lambda task, state: setattr(task, "state", state))
    box = Sandbox(store)
    states = [{"on": [1], "at": 0}, {"at": 0, "on": [1]}, {"at": 0, "on": [True]}]
    assert [box.send("store.set", "k", {"state": state}).seq for state in states] == [1, None, 2]
    assert box.state("store", "k")["on"][0] is True


def safe_with(**options):
    safe = Worker("safe", **options)
    safe.command(name="look")(lambda task: None)
    safe.command(name="scrap")(lambda task: setattr(task, "state", None))
    box = Sandbox(safe)
    box.put("safe", "s", {"open": False, "code": "1234"}, view={"open": False})
    return box


def test_a_worker_without_a_view_does_not_publish_what_an_earlier_one_hid():
    box = safe_with()
    with pytest.raises(RuntimeError, match="To stop hiding"):
        box.send("safe.look", "s")
    assert box.send("safe.scrap", "s").version == 0


def test_a_view_equal_to_the_state_ends_the_hiding():
    assert safe_with(view=lambda state: state).send("safe.look", "s").state == {"open": False, "code": "1234"}


def test_a_repeated_id_gets_its_outcome_unless_the_data_differ():
    box = Sandbox(door, bell)
    first = box.send("door.open", "d", {"seconds": 5}, id="visit")
    again = box.send("door.open", "d", {"seconds": 5.0}, id="visit")
    assert (again.duplicate, again.seq, again.state, box.state("bell", "hall")) == (True, first.seq, first.state, 1)
    with pytest.raises(BadRequest, match="id_reused"):
        box.send("door.open", "d", {"seconds": 6}, id="visit")
    assert not box.send("door.open", "d", {"seconds": 6}, id="visit", client="another").duplicate


def test_a_refusal_uses_its_id_up_and_bad_data_does_not():
    box = Sandbox(bell)
    with pytest.raises(BadRequest, match="bad_data"):
        box.send("bell.ring", "hall", {"loudly": True}, id="a")
    box.put("bell", "hall", 2)
    for _ in range(2):
        with pytest.raises(Refused, match="worn_out"):
            box.send("bell.ring", "hall", id="a")
        box.put("bell", "hall", 0)
