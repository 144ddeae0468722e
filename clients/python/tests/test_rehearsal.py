"""A rehearsal's verdicts and what it shows of them, over made-up changes."""

import json
import os
import tracemalloc

import pytest
from busbar import Gone, Refused, Worker, _earlier_states
from busbar._rehearsal import Rehearsal
from busbar._rehearsal_output import json_lines, text_lines
from busbar._rehearsal_program import rehearse
from busbar.testing import Sandbox

TIME = "2030-01-01T00:00:00.000Z"


def change(seq, state, prev=0, key="k", **more):
    command = {"command": "till.sell", "id": f"c{seq}", "time": TIME, "data": {}}
    return {"seq": seq, "prev": prev, "key": key, "state": state, "notices": [], **command, **more}


def till(sell, **options):
    worker = Worker("till", **options)
    worker.command(name="sell")(sell)
    return worker


def count(task):
    task.state = (task.state or 0) + 1


def rehearsed(worker, changes):
    rehearsal = Rehearsal(worker._use_cases)
    for each in changes:
        rehearsal.take(each)
    rehearsal.close()
    return rehearsal


def counts(same=0, different=0, failed=0, skipped=0):
    return {"same": same, "different": different, "failed": failed, "skipped": skipped}


def test_a_task_has_what_the_recorded_one_had_also_after_a_deletion():
    seen = []

    def sell(task):
        seen.append((task.rehearsal, task.id, task.state, task.version, task.client, task.meta, task.time.year))

    changes = [change(3, "shown", whole="all"), change(5, None, 3, client="c", meta={"a": "b"}), change(8, 1, 5)]
    rehearsed(till(sell, view=str.upper), changes)
    assert seen == [
        (True, "c3", None, 0, None, {}, 2030),
        (True, "c5", "all", 3, "c", {"a": "b"}, 2030),
        (True, "c8", None, 0, None, {}, 2030),
    ]


def test_what_cannot_be_run_is_skipped_and_its_state_serves_the_next():
    secret = change(4, 8, 3)
    del secret["data"]
    changes = [change(2, 6, 1), change(3, 7, 2), secret, change(5, 50, 4, command="bus.put"), change(6, 51, 5)]
    rehearsal = rehearsed(till(count), [*changes, change(7, None, 6, erased=True), change(8, 1, 7)])
    assert (rehearsal.totals, len(rehearsal.skips)) == (counts(same=2, skipped=5), 4)


def test_both_states_are_upgraded_and_an_upgrade_in_place_runs_once_on_each():
    def to_cents(state):
        state["sum"] *= 100
        return state

    def sell(task):
        task.state = {"sum": (task.state or {"sum": 0})["sum"] + 100}

    changes = [change(1, {"sum": 1}), change(2, {"sum": 2}, 1), change(3, {"sum": 300}, 2, state_version=2)]
    assert rehearsed(till(sell, upgrades=[to_cents]), changes).totals == counts(same=3)


def test_findings_say_what_differs_and_where_it_failed():
    def sell(task, items):
        match items.pop():
            case "refuse":
                raise Refused("closed", "Not today.")
            case "raise":
                raise ValueError("\x1b[2J")
        task.state = {"same": 1.0, "flag": 1, "new one": None, "list": [1], "long": "x" * 500 + "b"}
        task.announce("sold")

    recorded = {"same": 1, "flag": True, "list": [1, 2], "long": "x" * 500 + "a"}
    changes = [change(1, recorded, data={"items": [item]}) for item in ("differ", "refuse", "raise")]
    rehearsal = rehearsed(till(sell), [*changes, change(4, 1)])
    lines = text_lines(rehearsal, is_coloured=False)
    assert lines[:8] == [
        f'Different: change 1 at {TIME}, till.sell "k" {{"items":["differ"]}}',
        "  - recorded   state.flag: true",
        "  + rehearsed  state.flag: 1",
        "  - recorded   state.list[1]: 2",
        f'  - recorded   state.long: ...{"x" * 98}a"',
        f'  + rehearsed  state.long: ...{"x" * 98}b"',
        '  + rehearsed  state["new one"]: null',
        '  + rehearsed  notices[0]: {"name":"sold","data":{}}',
    ]
    assert {"  now refused (closed): Not today.", "  ValueError: \\x1b[2J"} < set(lines)
    *findings, last = map(json.loads, json_lines(rehearsal))
    assert findings[2]["place"].startswith(__file__) and findings[3]["message"].startswith("bad_data: data.items")
    assert last == counts(different=2, failed=2)


def test_only_the_first_findings_are_kept_and_the_rest_are_counted():
    rehearsal = rehearsed(till(count), [change(seq, 0, key=str(seq)) for seq in range(1, 26)])
    assert len(json_lines(rehearsal)) == 11
    assert "15 more differed or failed." in text_lines(rehearsal, is_coloured=True)


def test_states_that_do_not_fit_in_memory_come_back_from_disk(monkeypatch):
    monkeypatch.setattr(_earlier_states, "MEMORY_BYTES", 100_000)
    entities, padding = 500, "x" * 10_000

    def sell(task):
        task.state = [(task.state or [0])[0] + 1, padding]

    changes = (
        change(n + 1, [n // entities + 1, padding], max(n + 1 - entities, 0), str(n % entities))
        for n in range(3 * entities)
    )
    tracemalloc.start()
    try:
        assert rehearsed(till(sell), changes).totals == counts(same=3 * entities)
        assert tracemalloc.get_traced_memory()[1] < entities * len(padding) / 3
    finally:
        tracemalloc.stop()


def test_the_sandbox_rehearses_its_own_changes():
    box = Sandbox(till(count))
    box.send("till.sell", "k")
    box.put("till", "k", 10)
    box.send("till.sell", "k")
    assert box.rehearse(till(count)) == counts(same=2, skipped=1)
    assert box.rehearse(till(lambda task: setattr(task, "state", 1))) == counts(same=1, different=1, skipped=1)
    assert box.state("till", "k") == 11


class Journal:
    """Stands in for a client. It answers `bus.changes` with each of these pages or errors in turn."""

    def __init__(self, *answers):
        self.answers = list(answers)

    def get(self, *_, raw):
        pass

    def call(self, verb, **arguments):
        if isinstance(answer := self.answers.pop(0), BaseException):
            raise answer
        return {"changes": answer, "next": answer[-1]["seq"], "head": 4, "store": "s", "term": "t"}


def gone(reason):
    error = Gone("gone", "No.")
    error.details = {"reason": reason, "oldest": 3}
    return error


def test_a_rehearsal_that_pruning_overtakes_says_so_and_ends_at_the_first_head(capsys, caplog):
    journal = Journal([change(1, 1)], gone("pruned"), [change(3, 3, 2), change(4, 4, 3), change(5, 0, 4)])
    assert rehearse(till(count)._use_cases, journal) == 0
    assert json.loads(capsys.readouterr().out) == counts(same=2, skipped=1)
    assert "pruned during the rehearsal" in caplog.text


def test_a_rehearsal_that_is_cut_short_prints_no_counts(capsys):
    with pytest.raises(Gone):
        rehearse(till(count)._use_cases, Journal([change(1, 1)], gone("other_store")))
    assert rehearse(till(count)._use_cases, Journal([change(1, 1)], KeyboardInterrupt())) == 130
    assert capsys.readouterr().out == ""


def test_upgrades_are_shown_beside_the_counts_on_a_terminal_and_in_a_pipe(capsys):
    def forget(state):
        state["owner"] = None
        return state

    def changes():
        return [change(3, {"owner": "bob"}), change(4, None, 3)]

    worker = till(lambda task: setattr(task, "state", None if task.state else {"owner": None}), upgrades=[forget])
    expected = [
        "2 states were upgraded first, and upgrades are not checked.",
        '  The first: change 3, till.sell "k"',
        '  before     {"owner":"bob"}',
        '  after      {"owner":null}',
    ]
    assert set(expected) < set(text_lines(rehearsed(worker, changes()), is_coloured=False))
    assert rehearse(worker._use_cases, Journal(changes())) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out), err.splitlines()) == (counts(same=2), expected)


def test_views_that_would_differ_are_shown_beside_the_counts(capsys):
    assert (
        rehearse(till(count, view=str)._use_cases, Journal([change(3, "1", whole=1), change(4, "?", 3, whole=2)])) == 0
    )
    out, err = capsys.readouterr()
    assert json.loads(out) == counts(same=2)
    assert err.startswith("1 view would differ") and "change 4" in err and 'rehearsed  "2"' in err


def test_what_a_child_process_prints_goes_to_standard_error(capfd):
    rehearse(till(lambda task: os.system("printf child"))._use_cases, Journal([change(4, None)]))
    out, err = capfd.readouterr()
    assert (json.loads(out), err) == (counts(same=1), "child")
