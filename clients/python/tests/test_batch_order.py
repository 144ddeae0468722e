"""Batches among a client's other commands: their ids, their turns and their time-outs."""

import random

import pytest
from busbar import Command, Timeout
from busbar._batches import Batch
from busbar._calls import batch_call
from busbar._dispatcher import GRACE
from scene import Scene


def test_a_batch_waits_for_all_its_entities_and_holds_up_only_those():
    scene = Scene()
    scene.submit("1", "a"), scene.batch("2", "abb"), scene.submit("3", "b"), scene.submit("4", "c")
    assert scene.out == ["1", "4"]
    scene.answer("1")
    scene.answer("2", "busy")
    scene.wait(0.5)
    assert scene.out == ["4", "2"]
    scene.answer("2")
    assert scene.out == ["4", "3"]


def test_a_batch_that_is_abandoned_while_it_waits_frees_its_other_entities():
    scene = Scene()
    scene.submit("1", "a")
    batch = scene.batch("2", "ab")
    scene.submit("3", "b"), scene.submit("4", "a")
    scene.dispatcher.abandon(batch, scene.now)
    scene.wait(0)
    assert scene.out == ["1", "3"]


def test_a_time_out_fails_all_that_waits_for_it_through_batches_and_nothing_else():
    scene = Scene()
    scene.submit("1", "a", timeout=0.5), scene.submit("2", "b"), scene.submit("3", "b")
    behind = [scene.batch("4", "ab"), scene.batch("5", "bc"), scene.submit("6", "c")]
    scene.wait(0.5 + GRACE)
    for call in behind:
        with pytest.raises(Timeout, match="Not sent"):
            call.success()
    scene.answer("2")
    scene.submit("7", "c")
    assert scene.out == ["1", "3", "7"]


@pytest.mark.parametrize("seed", range(20))
def test_each_entitys_requests_end_in_order_whatever_is_retried_lost_or_abandoned(seed):
    rng, scene = random.Random(seed), Scene()
    keys = {str(number): rng.sample("abcdef", rng.randint(1, 3)) for number in range(60)}
    calls = {id: scene.batch(id, each, timeout=1000) for id, each in keys.items()}
    while unfinished := [id for id, call in calls.items() if not call.is_over]:
        scene.wait(0.5)
        out = [id for id in scene.out if id in unfinished]
        first = [
            id
            for id in unfinished
            if not any(set(keys[id]) & set(keys[each]) for each in unfinished[: unfinished.index(id)])
        ]
        assert sorted(out) == sorted(first)
        match rng.randrange(8):
            case 0:
                scene.dispatcher.abandon(calls[rng.choice(unfinished)], scene.now)
            case 1:
                scene.lose()
            case 2:
                scene.answer(rng.choice(out), "busy")
            case _:
                scene.answer(rng.choice(out))


def test_the_same_commands_make_the_same_batch_and_it_has_its_age():
    scene, commands = Scene(), [Command("counter.add", key) for key in "ab"]
    first = scene.start(batch_call(Batch(commands, None), 30))
    scene.answer(first.id)
    scene.wait(60)
    scene.start(batch_call(Batch(commands, None), 30))
    assert (scene.request["id"], scene.request["age_ms"]) == (first.id, 60_000)
    scene.answer(first.id)
    scene.start(batch_call(Batch([commands[0], Command("counter.add", "b")], None), 30))
    assert (scene.request["id"] == first.id, "age_ms" in scene.request) == (False, False)


@pytest.mark.parametrize("option", [{"meta": {"by": "me"}}, {"wait": "flow"}])
def test_an_option_that_only_the_whole_batch_can_have_is_not_dropped_silently(option):
    with pytest.raises(ValueError, match="Command 1 has its own"):
        Batch([Command("counter.reset", "a"), Command("counter.reset", "b", **option)], None)
