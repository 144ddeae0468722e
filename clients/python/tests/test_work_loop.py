"""What a worker logs of use cases that hang."""

from busbar import Worker
from busbar._work_loop import QUIET_STOP_SECONDS, Settings, WorkLoop

TASK = {"task": "t", "command": "oven.bake", "key": "k"}


def hanging():
    loop = WorkLoop(Worker("oven")._use_cases, None, Settings(None, 0, 1), None, lambda: True)
    loop._hand.take([TASK], 3, 0)
    loop._hand.begin(0)
    return loop


def test_a_stale_extension_names_its_task_once(caplog):
    loop = hanging()
    for now in (1, 2):
        loop._note_ignored(loop._hand.due_extensions(now), {"stale": ["t"], "rejected": []})
    assert caplog.text.count("oven.bake on 'k' is still running") == 1


def test_a_slow_stop_says_once_what_it_waits_for(caplog):
    loop = hanging()
    loop._explain_stop(0)
    assert not caplog.messages
    for now in (QUIET_STOP_SECONDS, 60):
        loop._explain_stop(now)
    assert caplog.messages == ["Waiting for oven.bake on 'k' to end before stopping."]
