"""How the dispatcher sends an entity's commands before their turn, with a daemon that takes `after`."""

import pytest
from busbar import BadRequest, Command, Conflict, Timeout
from busbar._calls import command_call
from busbar._dispatcher import GRACE
from busbar._turns import WINDOW
from scene import A, B, Scene


def submit(scene, count, timeout=30, **options):
    return [scene.start(command_call(Command("counter.add", "k", **options), timeout)) for _ in range(count)]


def chain(scene, calls):
    """For each request that is out, the place among the calls of its own id and of that in its `after`."""
    places = {call.id: place for place, call in enumerate(calls)}
    return [(places[each["id"]], places.get(each.get("after"))) for _, each in scene.sent if "id" in each]


def test_each_command_names_the_one_before_it_and_calls_end_in_order():
    scene = Scene(ordered=True)
    calls = submit(scene, 3)
    assert chain(scene, calls) == [(0, None), (1, 0), (2, 1)]
    ended = []
    for call in calls:
        call.when_over = ended.append
    for call in reversed(calls):
        assert ended == []
        scene.answer(call.id)
    assert ended == calls


def test_a_daemon_is_asked_about_after_only_once_a_command_waits():
    scene = Scene()
    scene.greeting = None
    submit(scene, 1)
    assert not scene.is_greeted
    submit(scene, 1)
    assert (scene.is_greeted, len(scene.out)) == (True, 1)


@pytest.mark.parametrize("code", ["busy", "unavailable", "internal", "unknown_outcome"])
def test_a_retry_goes_alone_and_the_window_then_doubles_with_each_round(code):
    scene = Scene(ordered=True)
    calls = submit(scene, 15)
    scene.answer(calls[0].id, code)
    for call in calls[1:]:
        scene.answer(call.id, "out_of_order")
    scene.wait(0.5)
    rounds = []
    while out := scene.out:
        rounds.append(len(out))
        for id in out:
            scene.answer(id)
    assert rounds == [1, 2, 4, 8]
    assert all(call.success() for call in calls)


def test_an_error_that_is_not_stored_fails_only_its_own_command():
    scene = Scene(ordered=True)
    calls = submit(scene, 3)
    scene.answer(calls[1].id, "conflict", retry=False, version=1)
    scene.answer(calls[2].id, "out_of_order", retry=False)
    assert chain(scene, calls) == [(0, None)]
    scene.answer(calls[0].id)
    assert chain(scene, calls) == [(2, None)]
    assert "age_ms" not in scene.request
    with pytest.raises(Conflict):
        calls[1].success()


def test_a_malformed_id_does_not_fail_the_command_that_names_it():
    scene = Scene(ordered=True)
    calls = [scene.submit("~"), *submit(scene, 1)]
    for call in calls:
        scene.answer(call.id, "bad_request", retry=False)
    assert chain(scene, calls) == [(1, None)]
    scene.answer(calls[1].id, "bad_request", retry=False)
    with pytest.raises(BadRequest):
        calls[1].success()


def test_after_a_failover_to_a_daemon_without_after_commands_go_one_at_a_time():
    scene = Scene(A, B, ordered=True)
    calls = submit(scene, 3)
    scene.greeting = {}
    scene.lose()
    for place, call in enumerate(calls):
        assert (chain(scene, calls), "age_ms" in scene.request) == ([(place, None)], True)
        scene.answer(call.id)


def test_a_time_out_starts_at_the_commands_turn_even_if_it_expired_at_the_daemon_before():
    scene = Scene(ordered=True)
    calls = submit(scene, 2, timeout=0.9)
    scene.wait(0.8)
    scene.answer(calls[0].id)
    scene.wait(0.1)
    scene.answer(calls[1].id, "expired", retry=False)
    assert scene.request["expires_ms"] == pytest.approx(800, abs=1)
    scene.answer(calls[1].id)
    assert calls[1].success()


def test_commands_behind_a_time_out_cannot_begin_later_and_are_told_what_is_known():
    scene = Scene(ordered=True)
    calls = submit(scene, 1, timeout=0.5)
    scene.wait(0.25)
    calls += submit(scene, 3, timeout=0.5)
    assert [request["expires_ms"] for _, request in scene.sent] == [500, 250, 250, 250]
    scene.answer(calls[1].id)
    scene.answer(calls[3].id, "out_of_order")
    scene.wait(0.25 + GRACE)
    assert calls[1].success()
    for call, fate in ((calls[2], "may or may not"), (calls[3], "did not begin")):
        with pytest.raises(Timeout, match=f"earlier command .* {fate}"):
            call.success()


def test_callers_own_ids_go_ahead_unless_one_is_out_already():
    scene = Scene(ordered=True)
    for id in "abcad":
        scene.submit(id)
    assert scene.out == ["a", "b", "c"]
    scene.answer("a")
    assert scene.out == ["b", "c", "a", "d"]


@pytest.mark.parametrize(
    "steps",
    [
        [lambda scene: scene.batch("b", "k"), lambda scene: submit(scene, 1)],
        [lambda scene: submit(scene, 1), lambda scene: scene.batch("b", "k")],
        [lambda scene: submit(scene, 1, wait="flow"), lambda scene: submit(scene, 1)],
        [lambda scene: submit(scene, 1), lambda scene: submit(scene, 1, timeout=31)],
        [lambda scene: submit(scene, 1), lambda scene: submit(scene, 1, data={"text": "x" * 70_000})],
    ],
    ids=["behind a batch", "a batch", "behind a flow", "a longer time-out", "a large command"],
)
def test_some_calls_wait_for_their_turn(steps):
    scene = Scene(ordered=True)
    for step in steps:
        step(scene)
    scene.answer(scene.request["id"])
    assert "after" not in scene.request


def test_the_window_is_bounded_and_a_long_run_of_early_outcomes_ends_at_once():
    scene = Scene(ordered=True)
    calls = submit(scene, WINDOW + 1)
    assert len(scene.out) == WINDOW
    for call in reversed(calls[:WINDOW]):
        scene.answer(call.id)
    assert (all(call.is_over for call in calls[:WINDOW]), scene.out) == (True, [calls[-1].id])
