"""What a worker passes, extends and reports, on a scripted clock."""

import json

import pytest
from busbar import Worker
from busbar._hand import Hand
from busbar._use_cases import REPORT_LIMIT


def hand_with(*keys, lease=3):
    hand = Hand()
    hand.take([{"task": f"t-{key}", "key": key} for key in keys], lease, 0)
    return hand


def texts(reports):
    return [json.loads(text) for _, _, text in reports]


@pytest.mark.parametrize(("lease", "late"), [(10, 0.25), (0.3, 0.1)])
def test_a_task_that_cannot_begin_in_time_is_passed(lease, late):
    hand = hand_with("a", "b", "c", lease=lease)
    hand.finish(hand.begin(0), b"1")
    hand.finish(hand.begin(late - 0.01), b"2")
    assert hand.begin(late) is None
    assert texts(hand.take_reports()) == [1, 2, {"task": "t-c", "pass": True}]


def test_a_lease_is_extended_at_each_third_until_the_daemon_calls_it_stale():
    hand = hand_with("a")
    task = hand.begin(0)
    assert [len(hand.due_extensions(now)) for now in (0.9, 1, 1.9, 2)] == [0, 1, 0, 1]
    hand.stop_extending(task)
    assert hand.due_extensions(9) == []


def test_a_task_whose_entity_is_still_running_is_passed_and_holds_up_no_other():
    hand = hand_with("a")
    hand.begin(0, slots=3)
    hand.take([{"task": "again", "key": "a"}, {"task": "t-b", "key": "b"}], 3, 1)
    assert (hand.begin(1, slots=3)["key"], hand.begin(1, slots=3), hand.waiting) == ("b", None, 0)
    hand.pass_late(1.25)
    assert texts(hand.take_reports()) == [{"task": "again", "pass": True}]


def test_reports_go_in_requests_that_fit_and_are_kept_in_order_if_one_is_lost():
    hand = hand_with("a", "b", "c", "d")
    for size in (1, REPORT_LIMIT - 1, REPORT_LIMIT):
        hand.finish(hand.begin(0), b"1" * size)
    hand.begin(0)
    hand.put_back(hand.due_extensions(1) + hand.take_reports())
    assert [[task["key"] for _, task, _ in hand.take_reports()] for _ in range(3)] == [["a", "b"], ["c"], []]


@pytest.mark.parametrize(
    "option",
    [{"release": -1}, {"release": 1.5}, {"name": ""}, {"name": "a\n"}, {"name": "é" * 101}, {"concurrency": 0}],
)
def test_a_bad_option_is_named_at_once(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must"):
        Worker("oven", **option)
