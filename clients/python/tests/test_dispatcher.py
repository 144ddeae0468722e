"""The dispatcher on a scripted transport and clock."""

import json
import math
from datetime import datetime, timezone

import pytest
from busbar import Command, Expired, Forbidden, IdExpired, Timeout, Unavailable, _doubtful_ids
from busbar._calls import bus_call, command_call
from busbar._dispatcher import GRACE, Dispatcher
from busbar._failover import Failure
from busbar._target import Target

A, B, C = "tcp://a:1", "tcp://b:1", "tcp://c:1"


class Scene:
    is_looking_up = False

    def __init__(self, *endpoints):
        self.now = 100.0
        self.is_reachable = True
        self.is_connecting = False
        self.opened = []
        self.sent = []
        self.dispatcher = Dispatcher(Target(endpoints or (A,)), self)

    def open(self, endpoint):
        self.opened.append(endpoint)
        self.is_connecting = True

    def send(self, token, body):
        self.sent.append((token, json.loads(body)))

    def close(self):
        self.sent.clear()
        self.is_connecting = False

    @property
    def out(self):
        return [request.get("id", "ping") for _, request in self.sent]

    @property
    def request(self):
        """The one request that is in flight, pings aside."""
        (request,) = (request for _, request in self.sent if "id" in request)
        return request

    def submit(self, id, key="k", timeout=30, **options):
        return self.start(command_call(Command("counter.add", key, id=id, **options), timeout))

    def start(self, call):
        self.dispatcher.submit(call, self.now)
        self.wait(0)
        return call

    def answer(self, id, code=None, retry=True, result=None, **details):
        token, _ = self.sent.pop(self.out.index(id))
        error = {"code": code, "message": "No.", "retry": retry, **details}
        reply = {"ok": False, "id": id, "error": error} if code else {"ok": True, "id": id, "result": result or {}}
        self.dispatcher.received(token, json.dumps(reply).encode(), self.now)
        self.wait(0)

    def lose(self, failure=Failure.DROPPED):
        self.dispatcher.lost(failure, self.now)
        self.wait(0)

    def wait(self, seconds):
        """Wakes the dispatcher only when it asks to be."""
        end = self.now + seconds
        while True:
            if self.is_connecting and self.is_reachable:
                self.is_connecting = False
                self.dispatcher.connected()
            if self.dispatcher.wake_at > end:
                break
            self.now = max(self.now, self.dispatcher.wake_at)
            self.dispatcher.advance(self.now)
        self.now = end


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
