"""How the dispatcher retries, keeps order and moves to another endpoint."""

import pytest
from busbar import Forbidden, Timeout, Unavailable
from busbar._calls import bus_call
from busbar._dispatcher import GRACE
from busbar._failover import Failure
from scene import A, B, C, Scene


def test_entities_are_pipelined_and_replies_may_overtake():
    scene = Scene()
    first, second = scene.submit("1", key="a"), scene.submit("2", key="b")
    assert scene.out == ["1", "2"]
    scene.answer("2")
    assert (first.is_over, second.success()["id"]) == (False, "2")


def test_a_retried_command_is_not_overtaken_by_the_next_to_its_entity():
    scene = Scene()
    scene.submit("1"), scene.submit("2")
    scene.answer("1", "busy")
    assert scene.out == []
    scene.wait(0.5)
    assert scene.out == ["1"]
    scene.answer("1")
    assert scene.out == ["2"]


@pytest.mark.parametrize("code", ["busy", "unavailable", "unknown_outcome", "a_code_from_the_future"])
def test_a_retryable_error_is_retried_under_the_same_id(code):
    scene = Scene()
    call = scene.submit("1")
    for _ in range(5):
        scene.answer("1", code)
        scene.wait(0.5)
    scene.answer("1")
    assert call.success()["ok"]


def test_internal_is_given_up_after_three_attempts():
    scene = Scene()
    call = scene.submit("1")
    for _ in range(3):
        scene.answer("1", "internal")
        scene.wait(0.5)
    with pytest.raises(Unavailable, match="internal"):
        call.success()


def test_what_was_out_on_a_lost_connection_goes_to_the_next_endpoint_in_order():
    scene = Scene(A, B)
    scene.submit("1", key="a"), scene.submit("2", key="b")
    scene.lose()
    assert (scene.opened, scene.out) == ([A, B], ["1", "2"])


def test_a_hint_is_followed_even_to_an_endpoint_that_was_not_given():
    scene = Scene(A, B)
    scene.submit("1")
    scene.answer("1", "not_leader", leader=C)
    assert (scene.opened, scene.out) == ([A, C], ["1"])


def test_a_hint_that_leads_nowhere_does_not_hide_the_other_endpoints():
    scene = Scene(A, B)
    scene.submit("1")
    scene.answer("1", "not_leader", leader=C)
    scene.lose(Failure.UNREACHABLE)
    assert scene.opened == [A, C, B]


@pytest.mark.parametrize("hint", [None, "tcp://*:7450", "nonsense", 7, A])
def test_an_unusable_hint_is_ignored(hint):
    scene = Scene(A, B)
    scene.submit("1")
    scene.answer("1", "not_leader", leader=hint)
    assert scene.opened == [A, B]


def test_a_frozen_daemon_is_left_after_three_seconds():
    scene = Scene(A, B)
    scene.submit("1")
    scene.wait(2.9)
    assert (scene.opened, scene.out) == ([A], ["1", "ping"])
    scene.wait(0.2)
    assert (scene.opened, scene.out) == ([A, B], ["1"])


def test_a_long_poll_stays_with_a_daemon_that_answers_pings():
    scene = Scene(A, B)
    call = bus_call("changes", {"wait_ms": 60_000}, timeout=1)
    scene.dispatcher.submit(call, scene.now)
    for _ in range(40):
        scene.wait(1.2)
        scene.answer("ping", result={"role": "leader"})
    assert (scene.opened, call.is_over) == ([A], False)


def test_a_daemon_that_lost_its_database_is_left():
    scene = Scene(A, B)
    scene.submit("1")
    scene.answer("1", "unavailable")
    scene.answer("ping", result={"role": "standby"})
    scene.wait(0.5)
    assert (scene.opened, scene.out) == ([A, B], ["1"])


def test_attempts_to_connect_slow_down():
    scene = Scene()
    scene.submit("1")
    for _ in range(1000):
        if scene.out:
            scene.lose(Failure.UNREACHABLE)
        scene.wait(0.01)
    assert 20 <= len(scene.opened) <= 30


def test_a_time_out_names_the_last_error_and_fails_the_commands_behind_it():
    scene = Scene()
    first, second = scene.submit("1", timeout=0.5), scene.submit("2")
    scene.answer("1", "busy")
    scene.wait(0.5 + GRACE)
    with pytest.raises(Timeout, match=r"within 0\.5 s.*last said busy") as caught:
        first.success()
    assert caught.value.id == "1"
    with pytest.raises(Timeout, match="Not sent"):
        second.success()
    assert "2" not in scene.out


@pytest.mark.parametrize(("timeout", "cause"), [(0.5, "too short"), (2, "frozen"), (30, "frozen")])
def test_a_time_out_blames_the_daemon_only_once_a_ping_has_gone_unanswered(timeout, cause):
    scene = Scene()
    call = scene.submit("1", timeout=timeout)
    scene.wait(timeout + GRACE)
    assert cause in call.error.message


def test_the_clock_of_a_command_starts_when_its_turn_comes():
    scene = Scene()
    calls = [scene.submit(str(number), timeout=1) for number in range(5)]
    for number in range(5):
        scene.wait(0.9)
        scene.answer(str(number))
    assert all(call.success()["ok"] for call in calls)


def test_an_abandoned_command_is_never_sent_and_its_late_reply_is_ignored():
    scene = Scene()
    first, second, third = scene.submit("1"), scene.submit("2"), scene.submit("3")
    scene.dispatcher.abandon(second, scene.now)
    scene.dispatcher.abandon(first, scene.now)
    scene.answer("1")
    assert (scene.out, first.reply, third.is_over) == (["3"], None, False)


@pytest.mark.parametrize("body", [b"", b"hello", b"[]", b'{"ok": false}', b"\xff"])
def test_a_peer_that_is_no_busbar_fails_the_call(body):
    scene = Scene()
    call = scene.submit("1")
    scene.dispatcher.received(scene.sent[0][0], body, scene.now)
    assert call.error.code == "bad_reply"


def test_a_ping_that_went_with_a_closed_connection_is_not_held_against_the_next():
    scene = Scene(A, B)
    scene.submit("1")
    scene.wait(1.5)
    assert scene.out == ["1", "ping"]
    scene.dispatcher.close()
    scene.wait(60)
    scene.submit("2")
    scene.wait(0.5)
    assert (scene.opened, scene.out) == ([A, A], ["2"])


def test_a_reader_that_is_refused_ends_once_no_other_endpoint_will_have_it():
    scene = Scene(A, B)
    reading, command = scene.start(bus_call("changes", {}, 30, ends_if_refused=True)), scene.submit("1")
    scene.lose(Failure.DROPPED)
    scene.lose(Failure.REFUSED)
    assert not reading.is_over
    scene.lose(Failure.UNREACHABLE)
    with pytest.raises(Forbidden, match="refused a client with no key"):
        reading.success()
    assert not command.is_over
