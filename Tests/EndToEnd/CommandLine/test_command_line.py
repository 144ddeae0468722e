"""The subcommands that talk to a daemon: for programs through a pipe, and for people through a terminal."""

import json
import re
import select
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import zmq
from command_line import STEERING, STEERING_CHARACTERS, STEERING_SHOWN, addition, next_value, running, screen, values
from harness import unused_endpoint, wait_until

COLOUR = re.compile(r"\x1b\[\d+m")


@pytest.fixture
def stuck(new_bus):
    """A bus on which the flow `bake` has one step done and one parked."""
    bus = new_bus("[workers.oven]").up()
    caller, worker = bus.connect(), bus.connect()
    caller.post("oven.bake", "left", id="bake", wait="flow")
    (task,) = worker.read("work", plugin="oven", wait_ms=15_000)["tasks"]
    sends = [{"command": "counter.reset", "key": "loaves"}, {"command": "bell.ring", "key": "hall"}]
    worker.read("work", plugin="oven", done=[{"task": task["task"], "send": sends}])
    caller.reply()
    wait_until(lambda: caller.read("stats")["pending"] == 0)
    return bus


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("value=3", 3),
        ('value="3"', "3"),
        ("value=007", "007"),
        ("value=", ""),
        ("value=a=b c", "a=b c"),
        ("value=[null, true]", [None, True]),
        (' {"value": {"é": 1}}', {"é": 1}),
    ],
)
def test_send_takes_an_object_or_pairs_whose_values_are_json_if_they_parse(bus, argument, value):
    assert values(bus, "send", "kv.set", "k", argument)[0]["state"] == {"value": value}
    assert values(bus, "get", "kv", "k") == [{"version": 1, "state": {"value": value}}]


def test_send_passes_on_its_flags_and_status_finds_the_outcome(bus):
    command = ["send", "--id=mine", "--expect", "0", "--wait", "flow", "counter.add", "--", "--key", "amount=-2"]
    (first,), (second,) = values(bus, *command), values(bus, *command)
    assert (first["id"], first["state"], first["flow"]["steps"][0]["key"]) == ("mine", {"value": -2}, "--key")
    assert second == first | {"duplicate": True}
    assert values(bus, "status", "mine")[0]["reply"]["seq"] == 1


def test_an_error_reply_is_printed_and_exits_with_1(bus):
    done = bus.run("send", "counter.ad", "k")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "unknown_command")
    assert 'Did you mean "counter.add"?' in done.stderr
    done = bus.run("get", "countr", "k")
    assert (done.returncode, done.stdout) == (1, "")
    assert 'Did you mean "counter"?' in done.stderr


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("", "Name a subcommand"),
        ("histroy kv k", 'Did you mean "history"?'),
        ("list kv --prefx a", 'Did you mean "--prefix"?'),
        ("get kv", "KEY is missing"),
        ("get kv a b", '"b" is one operand too many'),
        ("get kv k --timeout soon", "--timeout must be a duration"),
        ("get kv k --connect nowhere", '"nowhere" must be'),
        ("get kv k --server-key x", "go together"),
        ("list kv --limit", "--limit needs a value"),
        ("send kv.set k value", "name=value"),
        ("send kv.set k {value:1}", "not JSON"),
        ("send kv.set k value=1 value=2", "twice"),
        ("send kv.set k --expect 99999999999999999999", "--expect must be"),
        ("send --file - --id x", "--file"),
        ("schedule n counter.reset k", "--at or --after"),
        ("completions tcsh", "bash, zsh or fish"),
    ],
)
def test_wrong_usage_exits_with_2_and_says_what_is_wrong(new_bus, arguments, hint):
    done = new_bus().run(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert hint in done.stderr


@pytest.mark.parametrize("arguments", ["send kv.delete k", "send --file -", "list kv", "watch", "top", "bench"])
def test_without_a_daemon_the_status_is_69_and_the_endpoint_is_named(new_bus, arguments):
    bus = new_bus()
    done = bus.run(*arguments.split(), "--timeout", "0.05", stdin=addition("k"))
    assert (done.returncode, done.stdout) == (69, "")
    assert bus.commands in done.stderr


def test_a_daemon_that_is_only_slow_is_not_called_absent(new_bus):
    done = new_bus("[workers.oven]").up().run("send", "oven.heat", "left", "--timeout", "0.8")
    assert (done.returncode, "is up" in done.stderr, "Start one" in done.stderr) == (69, True, False), done.stderr


def answer_busy(daemon, times, until):
    busy = json.dumps({"ok": False, "error": {"code": "busy", "message": "Not now.", "retry": True}}).encode()
    while not until():
        if daemon.poll(10):
            *envelope, _ = daemon.recv_multipart()
            if (times := times - 1) >= 0:
                daemon.send_multipart([*envelope, busy])


@pytest.mark.parametrize(("answers", "status"), [(1, 69), (1000, 1)], ids=["then silence", "every time"])
def test_busy_is_the_last_word_only_if_it_answers_the_last_attempt(new_bus, answers, status):
    bus = new_bus()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as daemon, ThreadPoolExecutor() as pool:
        daemon.linger = 0
        daemon.bind(bus.commands)
        sending = pool.submit(bus.run, "send", "kv.delete", "k", "--timeout", "0.8")
        answer_busy(daemon, answers, until=sending.done)
    assert (sending.result().returncode, "Not now." in sending.result().stdout + sending.result().stderr) == (
        status,
        True,
    )


def test_busy_is_not_the_last_word_on_a_command_that_was_out_when_a_connection_ended(new_bus):
    bus = new_bus()
    with zmq.Context() as context, ThreadPoolExecutor() as pool:
        context.linger = 0
        with zmq.Context() as doomed, doomed.socket(zmq.ROUTER) as daemon:
            daemon.bind(bus.commands)
            sending = pool.submit(bus.run, "send", "kv.delete", "k", "--timeout", "2")
            assert daemon.poll(20_000)
        with context.socket(zmq.ROUTER) as daemon:
            daemon.bind(bus.commands)
            answer_busy(daemon, 1000, until=sending.done)
    assert (sending.result().returncode, "Not now." in sending.result().stderr) == (69, True)


def test_connect_beats_the_environment_and_moves_on_to_an_endpoint_that_answers(bus):
    arguments = ["stats", "--connect", unused_endpoint(), "--connect", bus.commands]
    assert values(bus, *arguments, env={"BUSBAR_CONNECT": "nonsense"})[0]["role"] == "leader"


def test_send_waits_for_a_daemon_that_is_starting(new_bus):
    bus = new_bus()
    with running(bus, "send", "counter.reset", "k", "--timeout", "1m") as sender:
        bus.up()
        assert (next_value(sender)["seq"], sender.wait(20)) == (1, 0)


def test_every_subcommand_has_help_and_is_in_the_manual_and_completions(new_bus):
    bus = new_bus()
    names = re.findall(r"^  (\w+)  ", bus.run("--help").stdout, re.M)
    texts = [bus.run("manual").stdout, *(bus.run("completions", shell).stdout for shell in ["bash", "zsh", "fish"])]
    assert {"send", "serve", "watch"} <= set(names)
    for name in names:
        page = bus.run(name, "--help").stdout
        assert page.startswith(f"Usage: busbar {name}")
        assert page == bus.run("help", name).stdout
        assert all(name in text for text in texts)
    completion = f'{texts[1]}\nCOMP_WORDS=(busbar list --pr) COMP_CWORD=2; _busbar; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", completion], text=True) == "--prefix\n"


def test_describe_gives_the_daemons_description_or_a_graph(bus):
    (description,) = values(bus, "describe")
    assert description == bus.connect().read("describe")
    assert bus.run("--version").stdout == f"busbar {description['version']}\n"
    assert bus.run("describe", "--graph").stdout == "flowchart LR\n"
    assert re.search(r"^kv\.set +value, ttl_ms\? +Stores", screen(bus, "describe"), re.M)


def test_list_and_history_go_through_every_page(bus):
    keys = [f"{number:04}" for number in range(1100)]
    client = bus.connect()
    for key in keys + ["busy"] * 1100:
        client.post("counter.add", key, {"amount": 1})
    assert all(client.reply()["ok"] for _ in range(2200))
    assert [entity["key"] for entity in values(bus, "list", "counter")] == [*keys, "busy"]
    assert [entity["key"] for entity in values(bus, "list", "counter", "--prefix", "01", "--limit", 3)] == keys[100:103]
    assert [change["seq"] for change in values(bus, "history", "counter", "busy")] == list(range(2200, 1100, -1))


def test_data_that_was_sent_on_several_lines_is_printed_on_one(bus):
    values(bus, "send", "kv.set", "k", '{\n  "value": [\n    1\n  ]\n}')
    assert [change["data"] for change in values(bus, "history", "kv", "k")] == [{"value": [1]}]


def test_watch_starts_at_the_head(bus):
    client = bus.connect()
    client.must("counter.reset", "old")
    with running(bus, "watch") as watcher:
        wait_until(lambda: client.must("counter.reset", "new") and select.select([watcher.stdout], [], [], 0)[0])
        assert next_value(watcher)["key"] == "new"


def test_watch_keeps_to_its_topic_and_misses_nothing_across_a_crash(bus):
    values(bus, "send", "--file", "-", stdin="\n".join(addition("a") for _ in range(2)))
    with running(bus, "watch", "counter/a/", "--after", "1") as watcher:
        assert next_value(watcher)["seq"] == 2
        bus.crash()
        client = bus.up().connect()
        for key in "aba":
            client.must("counter.reset", key)
        assert [next_value(watcher)["seq"] for _ in range(2)] == [3, 5]
    assert "gone" in bus.run("watch", "--after", 99).stderr


def test_watch_resumes_as_a_consumer_until_that_is_forgotten(bus):
    client = bus.connect()
    for seq in [1, 2]:
        client.must("counter.reset", "k")
        with running(bus, "watch", "--consumer", "audit") as watcher:
            assert next_value(watcher)["seq"] == seq
            wait_until(lambda: client.read("stats")["consumer_lag"] == {"audit": 0})
    assert values(bus, "forget", "audit") == [{}]
    assert values(bus, "forget", "audit", status=1) == []


@pytest.mark.parametrize("arguments", ["list kv", "watch --after 0"])
def test_a_reader_that_leaves_ends_a_read_quietly(bus, arguments):
    bus.connect().must("kv.set", "k", {"value": "x" * 500_000})
    with running(bus, *arguments.split()) as process:
        process.stdout.close()
        assert (process.wait(20), process.stderr.read()) == (0, b"")


def test_schedules_are_set_listed_and_removed(bus):
    (later,) = values(bus, "schedule", "later", "counter.reset", "k", "--at", "2999-01-01T01:00:00+01:00")
    assert later == {"due": "2999-01-01T00:00:00.000Z"}
    values(bus, "schedule", "hourly", "counter.add", "k", "amount=5", "--after", "1ms", "--every", "1h")
    assert wait_until(lambda: values(bus, "get", "counter", "k")[0]["state"]) == {"value": 5}
    assert [(timer["name"], timer.get("every_ms")) for timer in values(bus, "timers")] == [
        ("hourly", 3_600_000),
        ("later", None),
    ]
    assert values(bus, "unschedule", "hourly") == values(bus, "unschedule", "later") == [{}]
    assert screen(bus, "timers") == "There are none.\n"


def test_a_parked_follow_up_is_found_retried_and_discarded(stuck):
    (entry,) = values(stuck, "parked")
    assert (entry["command"], entry["error"]["code"]) == ("bell.ring", "unknown_command")
    assert values(stuck, "retry", entry["id"]) == [{}]
    assert wait_until(lambda: values(stuck, "parked")) == [entry]
    assert values(stuck, "discard", entry["id"]) == [{}]
    assert [step["status"] for step in values(stuck, "trace", "bake")[0]["steps"]] == ["done", "done", "discarded"]


def test_trace_draws_a_tree(stuck):
    assert re.sub(r", id \S+|id \S+, ", "", screen(stuck, "trace", "bake")).splitlines() == [
        "oven.bake left  done  id bake",
        "├─ counter.reset loaves  done  seq 1",
        '└─ bell.ring hall  parked  There is no plugin "bell".',
        "The flow is stuck: something is parked, and waits for retry or discard.",
    ]


def test_reload_names_what_needs_a_restart_and_fails_on_a_bad_file(bus):
    bus.write_config(f'push = "{unused_endpoint()}"')
    assert values(bus, "reload") == [{"needs_restart": ["listen.push"]}]
    bus.write_config("[retension]")
    done = bus.run("reload")
    assert done.returncode == 1
    assert "retention" in done.stderr


def test_bench_stats_and_top_count_the_same_commands(bus):
    (result,) = values(bus, "bench", "--duration", "50ms", "--keys", 3, "--window", 8)
    assert sum(entity["state"]["value"] for entity in values(bus, "list", "counter")) == result["commands"] > 0
    assert values(bus, "stats")[0]["commands"] == result["commands"]
    assert re.search(rf"^commands +{result['commands']}$", screen(bus, "stats"), re.M)
    readings = values(bus, "top", "--interval", "10ms", "--limit", 2)
    assert [reading["counter"]["commands_per_second"] for reading in readings] == [0, 0]


def test_a_terminal_gets_tables_and_differences(bus):
    client = bus.connect()
    client.must("kv.set", "日本", {"value": 1})
    for rpm in [900, 1200]:
        client.must("kv.set", "fan", {"value": {"on": True, "rpm": rpm}})
    assert screen(bus, "list", "kv").splitlines() == [
        "KEY   VERSION  STATE",
        'fan         3  {"value":{"on":true,"rpm":1200}}',
        '日本        1  {"value":1}',
    ]
    assert screen(bus, "history", "kv", "fan").splitlines()[1:3] == ["    - value.rpm: 900", "    + value.rpm: 1200"]
    assert screen(bus, "get", "kv", "absent") == "There is no such entity.\n"


def test_colour_is_only_for_terminals_that_want_it(bus):
    command = ["send", "counter.reset", "k", "--id", "r"]
    values(bus, *command)
    plain, coloured = screen(bus, *command, NO_COLOR="1"), screen(bus, *command, TERM="xterm")
    assert plain.startswith("ok  seq 1, duplicate, id r\n")
    assert coloured != COLOUR.sub("", coloured) == plain == screen(bus, *command, TERM="dumb")
    assert json.loads(screen(bus, *command, "--json", TERM="xterm"))["seq"] == 1


@pytest.mark.parametrize("arguments", ["get kv k", "list kv", "list kv --json", "history kv k", "status s"])
def test_stored_text_cannot_steer_the_terminal(bus, arguments):
    bus.connect().must("kv.set", "k", {"value": {STEERING: STEERING}}, id="s")
    shown = screen(bus, *arguments.split())
    assert STEERING_SHOWN in shown
    assert not set(shown) & STEERING_CHARACTERS
