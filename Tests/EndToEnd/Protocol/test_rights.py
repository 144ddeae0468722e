"""Nobody gets what they may not read now, by any route, and a reader that loses a right is told."""

import json
import os
import signal

import pytest
import zmq
from command_line import next_value, running
from harness import ONE, code, wait_until
from listed_clients import EVERYTHING

READS_ALL = 'read = ""'
READS_BOTH = 'read = ["kv/", "counter/"]'
READS_COUNTERS = 'read = "counter/"'
SECRET = {"value": {"iban": "HIDDEN"}}


def keys(page):
    return [change["key"] for change in page["changes"]]


def subscribe(site, name):
    subscriber = site.bus.open_socket(zmq.SUB, site.bus.changes, subscribe=b"", **site.curve(name))
    assert subscriber.recv_multipart()[0] == b"bus/"
    return subscriber


def topics_until_silence(subscriber):
    topics = set()
    while subscriber.poll(200):
        topics.add(subscriber.recv_multipart()[0])
    return topics - {b"bus/"}


# Readers that lose a right


@pytest.mark.parametrize("rights", [{}, {"former": READS_COUNTERS}], ids=["removed", "narrowed"])
def test_a_subscriber_hears_nothing_after_the_reload_that_takes_its_right(new_site, rights):
    site = new_site(former=READS_ALL).up()
    former, allowed = subscribe(site, "former"), subscribe(site, "operator")
    assert site.reload(**rights) == {"needs_restart": []}
    site.operator.must("kv.set", "salary", SECRET)
    wait_until(lambda: allowed.recv_multipart()[0] == b"kv/salary/")
    assert topics_until_silence(former) == set()


def test_a_subscriber_of_an_open_bus_is_cut_off_when_the_bus_is_closed(new_bus, tmp_path):
    bus = new_bus(commands=f"ipc://{tmp_path}/commands").up()
    client, stranger = bus.connect(), bus.open_socket(zmq.SUB, bus.changes, subscribe=b"")
    assert stranger.recv_multipart()[0] == b"bus/"
    bus.write_config(f'[workers.oven]\n[clients.me]\nuser = "{os.geteuid()}"\n{EVERYTHING}')
    client.read("reload")
    client.must("kv.set", "salary", SECRET)
    assert topics_until_silence(stranger) == set()


def test_a_waiting_poll_is_told_that_its_reader_has_lost_a_right(new_site):
    site = new_site(panel=READS_BOTH).up()
    wide, narrow = (
        site.connect("panel").submit("bus.changes", data={"topic": topic, "wait_ms": 60_000})
        for topic in ("", "counter/")
    )
    site.reload(panel=READS_COUNTERS)
    assert code(wide.reply()) == "forbidden"
    site.operator.count("till")
    assert keys(narrow.reply()["result"]) == ["till"]


@pytest.mark.parametrize("first", ["changes", "list"])
def test_a_reader_that_lost_a_right_between_two_pages_neither_goes_stale_nor_skips(new_site, first):
    site = new_site(panel=READS_BOTH).up()
    panel = site.connect("panel")
    page = panel.read("list", plugin="kv") if first == "list" else panel.read("changes")
    place = {"after": page["head"], "term": page["term"], "readable": page["readable"]}
    site.reload(panel=READS_COUNTERS)
    site.operator.must("kv.set", "mode", {"value": "eco"})
    assert panel.outcome("changes", **place) == "forbidden"
    site.reload(panel=READS_ALL)
    assert keys(panel.read("changes", **place)) == ["mode"]


def test_a_consumer_that_lost_a_right_is_told_until_it_names_a_place(new_site):
    site = new_site(panel=READS_BOTH).up()
    site.connect("panel").read("changes", consumer="main", after=0)
    site.bus.crash()
    site.list_clients(panel=READS_COUNTERS)
    site.up().operator.count("till")
    panel = site.connect("panel")
    assert [panel.outcome("changes", consumer="main") for _ in range(2)] == ["forbidden"] * 2
    panel.read("changes", consumer="main", after=0)
    assert keys(panel.read("changes", consumer="main")) == ["till"]


def test_a_consumers_read_of_one_topic_does_not_hide_the_loss_of_another(new_site):
    site = new_site(panel=READS_BOTH).up()
    panel = site.connect("panel")
    panel.read("changes", consumer="main", after=0)
    site.reload(panel=READS_COUNTERS)
    assert panel.outcome("changes", consumer="main", topic="counter/") == "ok"
    assert panel.outcome("changes", consumer="main") == "forbidden"


def test_watch_ends_with_an_error_when_it_loses_a_right(new_site):
    site = new_site(panel=READS_BOTH).up()
    site.operator.count("till")
    credentials = [f"--server-key={site.public('server')}", "--secret-key-file", "panel.key"]
    with running(site.bus, "watch", "--after", "0", *credentials) as watch:
        assert next_value(watch)["key"] == "till"
        site.reload(panel=READS_COUNTERS)
        assert (watch.wait(20), b"kv/" in watch.stderr.read()) == (1, True)


# Consumers


def test_each_client_has_its_own_consumers(new_site):
    site = new_site(billing=READS_ALL, kiosk=READS_COUNTERS).up()
    billing, kiosk = site.connect("billing"), site.connect("kiosk")
    site.operator.count(*"abc")
    billing.read("changes", consumer="main", after=1)
    assert kiosk.outcome("forget", consumer="main") == "not_found"
    assert kiosk.outcome("forget", consumer="main", client="billing") == "forbidden"
    kiosk.read("changes", consumer="main", after=3)
    assert keys(billing.read("changes", consumer="main")) == ["b", "c"]
    assert site.operator.read("stats")["consumers"] == {"billing/main": 1, "kiosk/main": 3}


def test_an_admin_forgets_anyones_consumer_and_says_whose_if_there_are_several(new_site):
    site = new_site(billing=READS_ALL, kiosk=READS_ALL).up()
    site.operator.count("till")
    for after, name in enumerate(["billing", "kiosk"]):
        site.connect(name).read("changes", consumer="main", after=after)
    assert site.operator.outcome("forget", consumer="main") == "bad_data"
    assert site.run("operator", "forget", "main", "--client", "kiosk").returncode == 0
    assert site.operator.read("stats")["consumers"] == {"main": 0}
    site.operator.read("forget", consumer="main")
    assert site.operator.read("stats")["consumers"] == {}


def test_no_consumer_is_hidden_by_another_whose_name_looks_like_its_label(new_site):
    site = new_site(billing=READS_ALL, kiosk=READS_ALL).up()
    site.operator.count(*"ab")
    for after, (client, name) in enumerate([("billing", "main"), ("kiosk", "main"), ("kiosk", "billing/main")]):
        site.connect(client).read("changes", consumer=name, after=after)
    assert sorted(site.operator.read("stats")["consumers"].values()) == [0, 1, 2]


def test_a_consumer_follows_its_client_when_that_is_listed_and_renamed(new_bus, tmp_path):
    bus = new_bus(commands=f"ipc://{tmp_path}/commands").up()
    client = bus.connect()
    client.count(*"ab")
    client.read("changes", consumer="main", after=1)
    for name in ("panel", "kiosk"):
        bus.write_config(f'[workers.oven]\n[clients.{name}]\nuser = "{os.geteuid()}"\n{EVERYTHING}')
        client.read("reload")
        assert keys(client.read("changes", consumer="main")) == ["b"]
        assert client.read("stats")["consumers"] == {"main": 1}


def test_a_consumer_follows_a_renamed_client_although_the_ids_of_that_time_are_forgotten(new_site):
    site = new_site('[retention]\nid_age = "1ms"', panel=READS_ALL).up()
    site.operator.count(*"ab")
    site.connect("panel").read("changes", consumer="main", after=1)
    site.operator.must("counter.add", "c", ONE, id="last")
    wait_until(lambda: site.operator.read("status", id="last")["status"] == "unknown")
    site.keys["kiosk"] = site.keys["panel"]
    site.reload(kiosk=READS_ALL)
    assert keys(site.connect("kiosk").read("changes", consumer="main")) == ["b", "c"]


# Routing ids


@pytest.mark.parametrize("has_left", [True, False], ids=["it has left", "it is still there"])
def test_a_reply_does_not_reach_whoever_takes_the_routing_id(new_site, has_left):
    site = new_site(office=READS_ALL, panel=READS_COUNTERS).up()
    office = site.bus.connect(routing_id=b"desk", reconnect_ivl=-1, **site.curve("office"))
    office.submit("bus.changes", data={"wait_ms": 60_000})
    if has_left:
        office.socket.close()
    panel = site.bus.connect(routing_id=b"desk", **site.curve("panel"))
    assert panel.outcome("get", plugin="kv", key="salary") == "forbidden"
    site.operator.must("kv.set", "salary", SECRET)
    wait_until(lambda: site.operator.read("stats")["dropped_replies"] == 1)
    assert "role" in panel.read("ping")


# Other entities' states


def bill(site, then="oven.billed"):
    """Has the oven patch a hidden value, and hear of the outcome."""
    worker = site.operator
    worker.must("kv.set", "account", SECRET)
    site.connect("operator").submit("oven.bake", "left")
    patch = {"command": "kv.patch", "key": "account", "data": {"patch": {"owes": 1}}, "then": then}
    worker.report(worker.take(), state="baking", send=[patch])


def test_a_history_shows_a_thens_data_without_an_entity_that_the_reader_may_not_read(new_site):
    site = new_site(panel='read = "oven/"', clerk='read = ["oven/", "kv/"]').up()
    bill(site)
    site.operator.report(site.operator.take(), state="billed")
    panel, clerk = (site.connect(name).read("history", plugin="oven", key="left") for name in ("panel", "clerk"))
    assert panel["changes"][0]["data"].keys() == {"ok", "id", "seq", "version"}
    assert "HIDDEN" in json.dumps(clerk)


def test_a_thens_task_lacks_an_entity_that_the_worker_who_takes_it_may_not_read(new_site):
    site = new_site(baker='work = "oven"').up()
    bill(site)
    assert site.connect("baker").take()["data"].keys() == {"ok", "id", "seq", "version"}


@pytest.mark.parametrize("read", ["[]", '"oven/"'], ids=["nothing", "the target"])
def test_a_parked_follow_up_shows_an_admin_only_what_it_may_read(new_site, read):
    site = new_site("[retry]\nattempts = 1", keeper=f"admin = true\nread = {read}").up()
    bill(site)
    site.operator.report(site.operator.take(), fail="The fan is stuck.")
    (whole,) = wait_until(lambda: site.operator.read("parked")["parked"])
    (shown,) = site.connect("keeper").read("parked")["parked"]
    assert ("HIDDEN" in json.dumps(whole), "HIDDEN" in json.dumps(shown)) == (True, False)
    assert ("detail" in shown) == (read != "[]")


def test_a_workers_words_about_a_parked_follow_up_are_not_for_an_admin_without_read(new_site):
    site = new_site(keeper="admin = true").up()
    bill(site)
    site.operator.report(site.operator.take(), reject={"code": "bad_data", "message": "HIDDEN is no IBAN."})
    (shown,) = wait_until(lambda: site.connect("keeper").read("parked")["parked"])
    assert (shown["error"]["code"], "HIDDEN" in json.dumps(shown)) == ("bad_data", False)


@pytest.mark.parametrize(
    "report",
    [{"state": "HIDDEN", "result": "HIDDEN"}, {"refuse": {"reason": "poor", "message": "HIDDEN is overdrawn."}}],
    ids=["a result", "a refusal"],
)
def test_anothers_outcome_tells_an_admin_without_read_nothing_of_the_entity(new_site, report):
    site = new_site(keeper="admin = true", panel='send = "*"').up()
    panel = site.connect("panel").submit("oven.bake", "left", id="bake")
    site.operator.report(site.operator.take(), **report)
    assert panel.reply() == panel.read("status", id="bake")["reply"]
    for reader, sees in [(site.operator, True), (site.connect("keeper"), False)]:
        status, trace = (reader.read(verb, id="bake", client="panel") for verb in ("status", "trace"))
        assert (status["status"], "HIDDEN" in json.dumps([status, trace])) == ("done", sees)


def test_a_repeat_shows_no_state_that_its_client_may_no_longer_read(new_site):
    site = new_site(panel='send = "*"\nread = ""').up()
    panel = site.connect("panel")
    assert "state" in panel.must("kv.set", "account", SECRET, id="first")
    site.reload(panel='send = "*"')
    assert "HIDDEN" not in json.dumps([panel.must("kv.set", "account", SECRET, id="first")])
    assert "HIDDEN" not in json.dumps([panel.read(verb, id="first") for verb in ("status", "trace")])


# Views


def test_a_report_without_a_view_does_not_publish_a_hidden_state(new_bus):
    bus = new_bus("[workers.oven]").up()
    caller, worker = bus.connect(), bus.connect()

    def serve(**report):
        caller.submit("oven.heat", "left")
        task = worker.take()
        return task.get("has_view"), len(worker.report(task, **report)["rejected"]), code(caller.reply())

    assert serve(state={"pin": "HIDDEN"}, view={}) == (None, 0, "ok")
    assert serve(state={"pin": "HIDDEN", "at": 2}) == (True, 1, "internal")
    assert serve(notices=[{"name": "looked"}]) == (True, 0, "ok")
    assert "HIDDEN" not in json.dumps(worker.read("changes"))
    assert serve(state={"at": 3}, view={"at": 3}) == (True, 0, "ok")
    assert serve(state={"at": 4}) == (None, 0, "ok")


# Reloads


@pytest.mark.parametrize("kept", ["nothing", "what precedes the clients"])
def test_no_reload_of_a_truncated_file_opens_a_closed_bus(new_bus, tmp_path, kept):
    rights = f'[clients.panel]\nuser = "{os.geteuid()}"\nsend = "counter.add"\nadmin = true'
    bus = new_bus(rights, commands=f"ipc://{tmp_path}/commands").up()
    client = bus.connect()
    bus.config.write_text("" if kept == "nothing" else bus.config.read_text().partition("[clients")[0])
    bus.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "not reloaded" in bus.log)
    assert client.outcome("reload") == "bad_data"
    assert code(bus.connect().ask("kv.set", "mode", {"value": 1})) == "forbidden"
    client.count("till")


def test_a_reload_of_an_emptied_file_takes_no_plugin_away(new_bus):
    bus = new_bus("[workers.oven]").up()
    bus.config.write_text("")
    client = bus.connect()
    assert (client.outcome("reload"), client.outcome("work", plugin="oven")) == ("bad_data", "ok")
