"""A client whose endpoints lead to different buses."""

import pytest
from busbar import OtherBus
from scene import A, B, Scene


def test_nothing_is_sent_until_a_daemon_has_named_its_bus_and_a_silent_one_is_left():
    scene = Scene(A, B)
    scene.greeting = None
    scene.submit("1")
    scene.wait(2.9)
    assert (scene.opened, scene.out) == ([A], [])
    scene.wait(0.2)
    scene.greeting = {"bus": "one"}
    scene.wait(0)
    assert (scene.opened, scene.out) == ([A, B], ["1"])


def test_another_bus_gets_nothing_and_the_first_can_still_be_used():
    scene = Scene(A, B)
    scene.greeting = {"bus": "one"}
    sent, unsent = scene.submit("1"), scene.submit("2")
    scene.greeting = {"bus": "two"}
    scene.lose()
    assert scene.out == []
    for call, fate in ((sent, "may or may not"), (unsent, "did not begin")):
        with pytest.raises(OtherBus, match=f"{fate}.* {B} is another bus than the one first reached at {A}"):
            call.success()
    scene.greeting = {"bus": "one"}
    scene.submit("1")
    assert (scene.opened, scene.out, "age_ms" in scene.request) == ([A, B, A], ["1"], True)


@pytest.mark.parametrize(("endpoints", "second"), [([A], {"bus": "two"}), ([A, B], {}), ([A, B], {"bus": "one"})])
def test_a_single_endpoint_a_daemon_with_no_name_and_the_same_bus_are_accepted(endpoints, second):
    scene = Scene(*endpoints)
    scene.greeting = {"bus": "one"}
    scene.submit("1"), scene.submit("2")
    scene.greeting = second
    scene.lose()
    assert scene.out == ["1"]
