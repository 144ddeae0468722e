"""What the dispatcher tells the daemon of a command's time left and its id's age, and the caller of its fate."""

import math
from datetime import datetime, timezone

import pytest
from busbar import Command, Expired, Forbidden, IdExpired, Timeout, _doubtful_ids
from busbar._calls import bus_call, command_call
from busbar._dispatcher import GRACE
from scene import A, B, Scene


def test_each_attempt_carries_the_time_left_when_its_connection_is_established():
    scene = Scene()
    scene.is_reachable = False
    scene.submit("1", timeout=10)
    scene.wait(4)
    assert scene.out == []
    scene.is_reachable = True
    scene.wait(0)
    assert scene.request["expires_ms"] == 6000
    scene.wait(0.5)
    scene.lose()
    assert scene.request["expires_ms"] == 5500


@pytest.mark.parametrize(
    ("verb", "timeout", "expected"),
    [
        *((verb, 2, 2000) for verb in ("schedule", "unschedule", "bus.retry", "discard")),
        ("get", 2, None),
        ("schedule", math.inf, None),
    ],
)
def test_only_a_request_with_an_effect_and_a_time_out_carries_the_time_left(verb, timeout, expected):
    scene = Scene()
    scene.start(bus_call(verb, {}, timeout))
    assert scene.request.get("expires_ms") == expected


def test_an_outcome_that_comes_within_the_grace_counts():
    scene = Scene()
    call = scene.submit("1", timeout=0.5)
    scene.wait(0.7)
    scene.answer("1")
    assert call.success()["ok"]


def test_a_command_that_the_daemon_says_nothing_of_is_in_doubt_after_the_grace():
    scene = Scene()
    call = scene.submit("1", timeout=0.5)
    scene.wait(0.5 + GRACE)
    assert "may or may not have been applied" in call.error.message


LATER = datetime(2100, 1, 1, tzinfo=timezone.utc)


@pytest.mark.parametrize("expires", [None, LATER])
def test_an_expiry_at_the_time_out_is_a_time_out_of_a_command_that_never_began(expires):
    scene = Scene()
    call = scene.submit("1", timeout=0.5, expires=expires)
    scene.wait(0.5)
    scene.answer("1", "expired", retry=False)
    with pytest.raises(Timeout, match="did not begin, and never will"):
        call.success()


def test_the_callers_own_expiry_is_not_a_time_out():
    scene = Scene()
    call = scene.submit("1", timeout=0.5, expires=LATER)
    scene.wait(0.4)
    scene.answer("1", "expired", retry=False)
    with pytest.raises(Expired):
        call.success()


def test_an_expiry_says_nothing_of_an_attempt_that_went_to_another_daemon():
    scene = Scene(A, B)
    call = scene.submit("1", timeout=0.5)
    scene.lose()
    scene.wait(0.5)
    scene.answer("1", "expired", retry=False)
    assert "may or may not have been applied" in call.error.message


@pytest.mark.parametrize(
    ("setback", "fate"),
    [
        (Scene.lose, "may or may not"),
        (lambda scene: scene.answer("1", "busy"), "was not applied"),
        (lambda scene: scene.answer("1", "not_leader"), "did not begin"),
    ],
)
def test_nothing_is_sent_again_within_the_grace(setback, fate):
    scene = Scene(A, B)
    call = scene.submit("1", timeout=0.5)
    scene.wait(0.6)
    setback(scene)
    assert (scene.out, fate in call.error.message) == ([], True)


def test_a_command_that_was_never_sent_needs_no_grace():
    scene = Scene()
    scene.is_reachable = False
    call = scene.submit("1", timeout=0.5)
    scene.wait(0.5)
    assert "did not begin" in call.error.message


@pytest.mark.parametrize(
    ("setback", "has_age"),
    [
        (Scene.lose, True),
        (lambda scene: scene.wait(3), True),
        (lambda scene: scene.answer("1", "unknown_outcome"), True),
        (lambda scene: scene.answer("1", "busy"), False),
        (lambda scene: scene.answer("1", "not_leader"), False),
    ],
)
def test_an_attempt_carries_the_ids_age_if_an_earlier_one_may_have_taken_effect(setback, has_age):
    scene = Scene(A, B)
    scene.submit("1")
    assert "age_ms" not in scene.request
    setback(scene)
    scene.wait(0.1)
    assert ("age_ms" in scene.request) == has_age


def test_the_age_counts_from_the_first_attempt_is_rounded_up_and_stays_after_a_clear_error():
    scene = Scene()
    scene.is_reachable = False
    scene.submit("1")
    scene.wait(2)
    scene.is_reachable = True
    scene.wait(0.2501)
    scene.lose()
    assert scene.request["age_ms"] == 251
    scene.answer("1", "busy")
    scene.wait(0.1)
    assert scene.request["age_ms"] == 271


@pytest.mark.parametrize(("verb", "has_age"), [("schedule", True), ("get", False)])
def test_a_bus_command_carries_an_age_only_if_it_has_an_effect(verb, has_age):
    scene = Scene()
    scene.start(bus_call(verb, {}, 30))
    scene.lose()
    assert ("age_ms" in scene.request) == has_age


def test_an_id_that_was_left_in_doubt_has_its_age_in_any_client_until_it_has_an_outcome():
    first, second = Scene(), Scene()
    first.dispatcher.abandon(first.submit("1"), first.now)
    second.wait(60)
    expired = second.submit("1")
    second.answer("1", "id_expired", retry=False)
    with pytest.raises(IdExpired):
        expired.success()
    second.submit("1")
    assert second.request["age_ms"] == 60_000
    second.answer("1")
    second.submit("1")
    assert "age_ms" not in second.request


def test_a_command_that_was_applied_has_its_age_when_it_is_sent_again():
    scene, command = Scene(), Command("counter.add", "k", id="1")
    scene.start(command_call(command, 30))
    scene.answer("1")
    scene.wait(60)
    scene.start(command_call(command, 30))
    assert scene.request["age_ms"] == 60_000
    assert command == Command("counter.add", "k", id="1")


def test_only_the_latest_doubtful_ids_are_remembered(monkeypatch):
    monkeypatch.setattr(_doubtful_ids, "LIMIT", 2)
    for id in "abc":
        _doubtful_ids.remember(id, 1.0)
    assert [_doubtful_ids.first_sent_at(id) for id in "abc"] == [None, 1.0, 1.0]


def test_a_right_that_was_lost_between_attempts_does_not_hide_the_doubt():
    scene = Scene()
    call = scene.submit("1")
    scene.lose()
    scene.answer("1", "forbidden", retry=False)
    with pytest.raises(Forbidden, match="earlier attempt may have been applied"):
        call.success()


@pytest.mark.parametrize("code", ["unavailable", "internal"])
def test_an_expiry_after_an_attempt_that_may_have_begun_says_so(code):
    scene = Scene()
    call = scene.submit("1", expires=LATER)
    for setback in (code, "busy"):
        scene.answer("1", setback)
        scene.wait(0.5)
    scene.answer("1", "expired", retry=False, message="It expired before it began.")
    with pytest.raises(Expired, match=r"earlier attempt may have begun\. The command was not applied"):
        call.success()
