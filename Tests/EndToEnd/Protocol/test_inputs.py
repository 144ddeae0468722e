"""The inputs that get no reply: push, subscriptions to requests, and foreign feeds."""

import json
from decimal import Decimal

import pytest
import zmq
from feed_kit import publisher_at
from harness import unused_endpoint, wait_until


def addition(key, amount=1, **more):
    return json.dumps({"command": "counter.add", "key": key, "data": {"amount": amount}, **more}).encode()


def state(client, plugin, key):
    """The entity's state, once it exists."""
    return wait_until(lambda: client.read("get", plugin=plugin, key=key)["state"])


def rejections(client, count):
    """The reasons, oldest first, once there are that many."""
    wait_until(lambda: client.read("stats")["rejected_inputs"] >= count)
    return [entry["reason"] for entry in reversed(client.read("stats")["latest_rejections"])]


@pytest.fixture
def pushing(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(f'push = "{endpoint}"').up()
    return bus, bus.open_socket(zmq.PUSH, endpoint)


@pytest.fixture
def subscribed(new_bus):
    """Starts a daemon with one subscription, and returns a client of it and the publisher."""

    def start(settings=""):
        endpoint = unused_endpoint()
        bus = new_bus(f'[[subscribe]]\nconnect = "{endpoint}"\n{settings}').up()
        return bus.connect(), publisher_at(bus, endpoint)

    return start


def test_pushed_commands_run_in_order_and_once_for_each_id(pushing):
    bus, push = pushing
    for number in range(3000):
        push.send(addition("k", number // 2, id=str(number // 2), wait="flow"))
    push.send_multipart([b"any", b"envelope", addition("last")])
    client = bus.connect()
    state(client, "counter", "last")
    changes = client.read("changes", topic="counter/k/", limit=10_000)["changes"]
    assert [change["id"] for change in changes] == [str(number) for number in range(1500)]
    assert client.read("status", id="3")["reply"]["state"] == {"value": 6}


def test_a_push_that_cannot_run_is_counted_and_logged(pushing):
    bus, push = pushing
    for body in [b"{", b'{"command": "bus.ping"}', addition("k", "one"), addition("k", expect=5)]:
        push.send(body)
    push.send_multipart([b""] * 17 + [addition("k")])
    client = bus.connect()
    codes = [reason.split(":")[0] for reason in rejections(client, 5)]
    assert sorted(codes) == ["bad_data", "bad_json", "conflict", "too_large", "unknown_command"]
    assert client.read("ping")["head"] == 0
    wait_until(lambda: "Rejected an input from push: bad_json" in bus.log)


def test_a_refused_push_is_an_outcome_and_no_rejection(pushing):
    bus, push = pushing
    push.send_json({"command": "lease.release", "key": "k", "data": {"holder": "a"}, "id": "mine"})
    client = bus.connect()
    assert wait_until(lambda: client.read("status", id="mine").get("reply"))["error"]["reason"] == "not_holder"
    assert client.read("stats")["rejected_inputs"] == 0


@pytest.mark.parametrize(
    "frames",
    [[b"topic", addition("k")], [b"topic " + addition("k")], [addition("k")], [b"\xef\xbb\xbf" + addition("k")]],
    ids=["two frames", "topic and space", "bare", "bare with a byte order mark"],
)
def test_a_published_request_may_be_framed_in_any_way(subscribed, frames):
    client, publisher = subscribed()
    publisher.send_multipart(frames)
    assert state(client, "counter", "k") == {"value": 1}


def test_a_subscription_takes_only_its_topics(subscribed):
    client, publisher = subscribed('topics = ["orders"]')
    publisher.send_multipart([b"chatter", addition("k", 10)])
    publisher.send_multipart([b"orders.north", addition("k")])
    assert state(client, "counter", "k") == {"value": 1}
    assert client.read("ping")["head"] == 1


def test_a_bound_subscription_hears_several_publishers(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(f'[[subscribe]]\nbind = "{endpoint}"').up()
    for key in "ab":
        publisher = bus.open_socket(zmq.XPUB, endpoint)
        publisher.recv()
        publisher.send(addition(key))
        assert state(bus.connect(), "counter", key) == {"value": 1}


def test_a_subscription_outlives_its_publisher(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(f'[[subscribe]]\nconnect = "{endpoint}"').up()
    for key in ["before", "after"]:
        publisher = publisher_at(bus, endpoint)
        publisher.send(addition(key))
        assert state(bus.connect(), "counter", key) == {"value": 1}
        publisher.close()


def test_a_subscription_comes_back_after_a_frame_past_the_limit(subscribed):
    client, publisher = subscribed()
    publisher.send(b"x" * ((8 << 20) + 1))
    wait_until(lambda: publisher.recv()[0] == 1)
    publisher.send(addition("k"))
    assert state(client, "counter", "k") == {"value": 1}


@pytest.mark.parametrize("value", [21.5, "warm", None, [1, 2], {"command": "counter.reset"}])
def test_a_foreign_body_goes_under_the_data_field_with_its_topic_as_key(subscribed, value):
    client, publisher = subscribed('command = "kv.set"\ndata_field = "value"')
    publisher.send(b"hall/temperature " + json.dumps(value).encode())
    assert state(client, "kv", "hall/temperature") == {"value": value}


def test_a_key_field_stays_in_a_body_that_is_wrapped(subscribed):
    client, publisher = subscribed('command = "kv.set"\ndata_field = "value"\nkey_field = "sensor"')
    publisher.send_json({"sensor": 17, "celsius": 4})
    assert state(client, "kv", "17") == {"value": {"sensor": 17, "celsius": 4}}


def test_a_key_field_leaves_the_data_of_a_command_without_that_argument(subscribed):
    client, publisher = subscribed('command = "counter.add"\nkey_field = "door"')
    publisher.send_multipart([b"turnstile", b'{"door": "north", "amount": 3}'])
    assert state(client, "counter", "north") == {"value": 3}


def test_a_key_field_that_is_an_argument_stays_and_constants_win(subscribed):
    client, publisher = subscribed('command = "lease.acquire"\nkey_field = "holder"\ndata = { ttl_ms = 600000 }')
    publisher.send_json({"holder": "arm", "ttl_ms": 1})
    state(client, "lease", "arm")
    (change,) = client.read("history", plugin="lease", key="arm")["changes"]
    assert change["data"] == {"holder": "arm", "ttl_ms": 600_000}


@pytest.mark.parametrize(
    ("settings", "frames", "hint"),
    [
        ("", [b"door", b"three"], "bad_json"),
        ("", [b"door", b"3"], "data_field"),
        ("", [b'{"amount": 3}'], "topic"),
        ("", [b"\xff\x00", b'{"amount": 3}'], "topic"),
        ("", [b"door", b'{"amount": 3, "amount": 4}'], "repeated"),
        ('key_field = "door"', [b'{"amount": 3}'], '"door"'),
        ('key_field = "door"', [b'{"door": "", "amount": 3}'], "1 to 200 bytes"),
    ],
)
def test_a_foreign_message_that_does_not_fit_is_rejected_with_its_cause(subscribed, settings, frames, hint):
    client, publisher = subscribed(f'command = "counter.add"\n{settings}')
    publisher.send_multipart(frames)
    publisher.send_multipart([b"next", b'{"door": "next", "amount": 1}' if settings else b'{"amount": 1}'])
    assert state(client, "counter", "next") == {"value": 1}
    assert client.read("ping")["head"] == 1
    assert hint in rejections(client, 1)[0]


def test_a_number_among_the_constants_keeps_its_digits(new_bus):
    endpoint, numbers = unused_endpoint(), ["0.1", "19.99", "1.000000000000000001", "-2.5e-3", "9007199254740993"]
    constants = f"data = {{ value = [{', '.join(numbers)}, +1_000.5] }}"
    bus = new_bus(f'[[subscribe]]\nconnect = "{endpoint}"\ncommand = "kv.set"\n{constants}').up()
    client = bus.connect()
    publisher_at(bus, endpoint).send_multipart([b"tank", b"{}"])
    client.post("bus.changes", data={"after": 0, "wait_ms": 15_000})
    (change,) = json.loads(client.socket.recv(), parse_float=Decimal)["result"]["changes"]
    assert change["state"]["value"] == [Decimal(number) for number in [*numbers, "1000.5"]]
