"""Seeing a feed: sequence numbers, stats, metrics, the log and samples; and reloading feeds."""

import json
import socket
import struct
import subprocess

import pytest
import zmq
from feed_kit import STORE, Feed, publisher_at, table, text
from harness import assert_succeeded, code, fetch, unused_endpoint, unused_port, wait_until

NUMBERED = STORE + 'frame = 1\nsequence = { frame = 2, format = "text" }'


def send_numbered(feed, *messages):
    for index, (topic, number) in enumerate(messages):
        feed.send(topic.encode(), text(index), str(number).encode())


@pytest.mark.parametrize(("format", "layout"), [("u32le", "<I"), ("u32be", ">I"), ("u64le", "<Q"), ("u64be", ">Q")])
def test_a_jump_in_a_binary_counter_is_counted(new_feed, format, layout):
    feed = new_feed(NUMBERED.replace("text", format))
    for number in 254, 255, 256, 300:
        feed.send(b"t", text(number), struct.pack(layout, number))
    feed.reaches(messages=4, missed=43)


def test_numbers_count_for_each_topic_and_drop_no_message(new_feed):
    feed = new_feed(NUMBERED)
    gaps = [("a", 5), ("b", 90), ("a", 8), ("b", 91)]
    restarts = [("a", 8), ("a", 1), ("a", 3)]
    unreadable = [("b", "x"), ("b", ""), ("b", 92)]
    send_numbered(feed, *gaps, *restarts, *unreadable)
    feed.send(b"b", b"true")
    feed.changes(11)
    feed.reaches(messages=11, missed=3, rejected=0)


def test_numbers_may_run_over_all_topics_and_stand_in_the_body(new_feed):
    feed = new_feed(STORE + 'sequence = { field = "body.head.n", per = "feed" }')
    for topic, number in [(b"a", 1), (b"b", 2), (b"a", 3), (b"b", 6)]:
        feed.send(topic, text({"head": {"n": number}}))
    feed.reaches(messages=4, missed=2)


def test_a_rejected_message_was_not_missed(new_feed):
    feed = new_feed(NUMBERED)
    for body, number in [(b"1", b"1"), (b"{", b"2"), (b"3", b"3")]:
        feed.send(b"t", body, number)
    feed.reaches(messages=3, missed=0, rejected=1)


def test_the_largest_jumps_overflow_nothing(new_feed):
    feed = new_feed(NUMBERED)
    send_numbered(feed, *[("t", number) for number in [0, 2**64 - 1] * 3])
    feed.changes(6)
    assert feed.counts["missed"] >= 2**53


def test_topics_past_ten_thousand_are_stored_all_the_same(new_feed):
    feed = new_feed(NUMBERED)
    send_numbered(feed, *[(f"t{index}", 1) for index in range(10_100)])
    wait_until(lambda: feed.client.read("ping")["head"] == 10_100)
    feed.reaches(missed=0, rejected=0)


def test_a_feed_is_connected_while_its_publisher_is_there(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(table("feed", endpoint)).up()
    feed = Feed(bus, None)
    assert feed.counts == {"connected": False, "messages": 0, "rejected": 0, "missed": 0, "last_message_ms": None}
    feed.publisher = publisher_at(bus, endpoint)
    feed.send(b"t", b"1")
    feed.reaches(connected=True, messages=1)
    feed.publisher.close()
    feed.reaches(connected=False, messages=1)
    earlier = feed.counts["last_message_ms"]
    wait_until(lambda: feed.counts["last_message_ms"] > earlier)


def test_a_peer_that_never_greets_is_not_connected_and_the_log_warns(new_bus):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        endpoint = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        bus = new_bus(table("feed", endpoint)).up()
        quiet = len(bus.log)
        wait_until(lambda: endpoint in bus.log[quiet:])
        assert not Feed(bus, None).counts["connected"]
    warned = len(bus.log)
    publisher_at(bus, endpoint)
    wait_until(lambda: endpoint in bus.log[warned:])


def test_a_bound_feed_is_connected_until_its_last_publisher_leaves(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(table("feed", endpoint, how="bind")).up()
    first, second = (bus.open_socket(zmq.XPUB, endpoint) for _ in range(2))
    first.recv(), second.recv()
    feed = Feed(bus, second)
    first.close()
    feed.send(b"t", b"1")
    feed.reaches(connected=True, messages=1)
    second.close()
    feed.reaches(connected=False)


def test_a_subscription_without_a_name_has_its_endpoint(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(f'[[subscribe]]\nconnect = "{endpoint}"\n' * 3).up()
    assert set(bus.connect().read("stats")["subscriptions"]) == {endpoint, f"{endpoint}#2", f"{endpoint}#3"}


def test_the_metrics_and_the_command_line_have_a_feeds_state(new_feed):
    port = unused_port()
    feed = new_feed(NUMBERED, listen=f'http = "127.0.0.1:{port}"\n')
    send_numbered(feed, ("t", 1), ("t", 5))
    feed.send(b"t", b"{", b"6")
    feed.reaches(connected=True, messages=3, rejected=1)
    metrics = fetch(port, "/metrics").text
    for name, value in {"connected": 1, "messages_total": 3, "rejected_total": 1, "missed_total": 3}.items():
        assert f'busbar_subscription_{name}{{name="feed"}} {value}\n' in metrics
    assert_succeeded(subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True))
    assert json.loads(feed.bus.run("stats").stdout)["subscriptions"]["feed"]["missed"] == 3


def test_a_rejection_has_the_topic_and_a_sample_of_the_body(new_feed):
    feed = new_feed(STORE + "frame = 1")
    entry = feed.rejection(b"tank/1", b"\x00\x1b\x7f\xff ~" + b"x" * 100, b"trailer")
    assert (entry["source"], entry["topic"]) == ("feed", "tank/1")
    assert entry["sample"] == r"\x00\x1b\x7f\xff ~" + "x" * 58


def test_a_command_that_its_plugin_rejects_has_a_sample_too(new_feed):
    entry = new_feed('command = "counter.add"').rejection(b"door", b'{"amount": "many"}')
    assert (entry["topic"], entry["sample"]) == ("door", '{"amount": "many"}')


@pytest.mark.parametrize("command", ["oven.unlock", "oven.{topic}"])
def test_what_could_be_secret_is_never_sampled(new_feed, command):
    feed = new_feed(f'command = "{command}"\n[workers.oven]\nsecret = ["unlock"]')
    entry = feed.rejection(b"unlock", b'{"pin": "sesame"')
    assert set(entry) == {"time", "source", "reason"}
    assert "sesame" not in entry["reason"] + feed.bus.log


def test_rights_hold_for_a_feeds_commands_and_for_its_samples(new_site):
    endpoint = unused_endpoint()
    site = new_site(
        table("feed", endpoint, 'client = "plant"\ncommand = "kv.{body.do}"\ndata_field = "value"'),
        plant='send = ["kv.set"]',
        whole='admin = true\nread = ["kv/"]',
        part='admin = true\nread = ["kv/tank/", "counter/"]',
        blind="admin = true",
    ).up()
    feed = Feed(site.bus, publisher_at(site.bus, endpoint), client=site.operator)
    assert "forbidden" in feed.reason(b"tank", b'{"do": "delete"}')
    for name, sees in {"whole": True, "part": False, "blind": False}.items():
        (entry,) = site.connect(name).read("stats")["latest_rejections"]
        assert ("topic" in entry, "sample" in entry) == (sees, sees), name


def test_a_reload_adds_changes_and_removes_feeds_and_the_others_miss_nothing(new_bus):
    kept, changed, removed, added = (unused_endpoint() for _ in range(4))
    steady = table("kept", kept, NUMBERED)
    bus = new_bus(table("removed", removed, how="bind") + steady + table("changed", changed)).up()
    feed = Feed(bus, publisher_at(bus, kept), "kept")
    other = publisher_at(bus, changed)

    bus.write_config(steady + table("changed", changed, STORE + 'format = "text"') + table("added", added))
    admin = bus.connect()
    for number in range(2000):
        if number == 1000:
            admin.post("bus.reload")
        feed.send(b"kept", text(number), text(number))
    assert admin.reply()["result"]["needs_restart"] == []
    feed.reaches(connected=True, messages=2000, missed=0)
    assert not feed.publisher.poll(0), "the subscription was made again"
    assert set(admin.read("stats")["subscriptions"]) == {"kept", "changed", "added"}

    def is_read_as_text():
        other.send_multipart([b"changed", b"1"])
        return admin.state("kv", "changed") == {"value": "1"}

    wait_until(is_read_as_text)
    publisher_at(bus, added).send_multipart([b"added", b"1"])
    wait_until(lambda: admin.state("kv", "added"))
    bus.open_socket(zmq.SUB).bind(removed)


def test_a_feed_whose_mapping_is_reloaded_keeps_its_socket_and_its_counts(new_feed):
    feed = new_feed(STORE)
    feed.reason(b"t", b"warm")
    feed.bus.config.write_text(feed.bus.config.read_text() + 'format = "text"')
    feed.client.read("reload")
    wait_until(lambda: feed.send(b"t", b"warm") or feed.client.state("kv", "t"))
    assert feed.counts["rejected"] >= 1 and not feed.publisher.poll(0)


def test_a_reload_changes_a_bound_feed_on_the_same_endpoint(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(table("feed", endpoint, how="bind")).up()
    publisher, client = bus.open_socket(zmq.PUB, endpoint), bus.connect()
    bus.write_config(table("feed", endpoint, STORE + 'key = "new"', how="bind"))
    client.read("reload")
    wait_until(lambda: publisher.send_multipart([b"t", b"1"]) or client.state("kv", "new"))


def test_a_reload_that_cannot_bind_changes_nothing(new_feed):
    feed, free = new_feed(STORE), unused_endpoint()
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken = f"tcp://127.0.0.1:{squatter.getsockname()[1]}"
        retry = "[retry]\nattempts = 1\n[workers.oven]\n"
        feed.bus.write_config(table("free", free, how="bind") + table("taken", taken, how="bind") + retry)
        reply = feed.client.ask("bus.reload")
    assert code(reply) == "bad_data" and taken in reply["error"]["message"]
    assert set(feed.client.read("stats")["subscriptions"]) == {"feed"}
    assert "oven" not in [plugin["name"] for plugin in feed.client.read("describe")["plugins"]]
    feed.send(b"t", b"1")
    assert feed.stored() == [("t", 1)]
    feed.bus.write_config(table("free", free, how="bind"))
    feed.client.read("reload")
