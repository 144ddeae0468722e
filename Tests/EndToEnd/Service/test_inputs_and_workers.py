"""An input without a reply outwaits a worker that is away, also across a stop of the daemon."""

import time

import pytest
import zmq
from command_line import addition
from erasing import erase
from feed_kit import publisher_at, table, text
from harness import code, unused_endpoint, wait_until
from link_kit import link, status, wait_for_link

HASTY_OVEN = '[workers.oven]\nlease = "100ms"\ntimeout = "300ms"\n'
OVEN = "[workers.oven]\n"


class Site:
    """A daemon, with a client and a pusher that outlast its restarts."""

    def __init__(self, bus, door):
        self.bus = bus.up()
        self.client = bus.connect_once_leading()
        self.pusher = bus.open_socket(zmq.PUSH, door)

    def push(self, *numbers, command="oven.heat", **more):
        for number in numbers:
            self.pusher.send_json({"command": command, "key": "left", "data": {"n": number}, **more})

    def push_and_wait(self, *numbers, **more):
        """Returns once they are in the oven's line."""
        before = self.waiting
        self.push(*numbers, **more)
        wait_until(lambda: self.waiting == before + len(numbers))

    @property
    def waiting(self):
        return self.client.read("inspect", plugin="oven", key="left")["waiting"]

    @property
    def rejections(self):
        return [each["reason"] for each in self.client.read("stats")["latest_rejections"]]

    def work(self, count):
        """The numbers of the next tasks, after which there must be none."""
        numbers = []
        for _ in range(count):
            task = self.client.take()
            numbers.append(task["data"]["n"])
            self.client.report(task, state=task["data"])
        assert self.client.read("work", plugin="oven", wait_ms=100)["tasks"] == []
        return numbers

    def outlast_the_timeout(self):
        assert code(self.client.ask("oven.heat", "right")) == "unavailable"

    def restart(self, meanwhile=lambda: None):
        assert self.bus.down() == 0
        meanwhile()
        self.client = self.bus.up().connect_once_leading()


@pytest.fixture
def new_site(new_bus):
    def make(settings=OVEN):
        door = unused_endpoint()
        return Site(new_bus(f'push = "{door}"\n{settings}'), door)

    return make


def test_inputs_wait_for_a_worker_past_the_timeout(new_site):
    site = new_site(HASTY_OVEN)
    site.push_and_wait(0, 1, 2)
    site.outlast_the_timeout()
    assert (site.rejections, site.waiting) == ([], 3)


def test_an_input_whose_worker_vanished_goes_to_the_next_as_a_later_attempt(new_site):
    site = new_site(HASTY_OVEN)
    site.push(0)
    lost = site.client.take()
    site.outlast_the_timeout()
    site.client.must("bus.put", data={"plugin": "oven", "key": "left", "expect": 0, "state": {"mended": True}})
    assert site.client.report(lost, state={"late": True})["stale"] == [lost["task"]]
    again = site.client.take()
    assert (again["id"], again["attempt"], again["state"]) == (lost["id"], 2, {"mended": True})


def test_an_input_is_handed_out_again_though_its_lease_outlasts_the_timeout(new_site):
    site = new_site(OVEN + 'timeout = "300ms"')
    site.push(0)
    assert [site.client.take()["attempt"] for _ in range(3)] == [1, 2, 3]


def test_an_input_that_ends_worker_after_worker_makes_way(new_site):
    site = new_site(HASTY_OVEN)
    site.push(0, 1)
    for attempt in (1, 2, 3):
        task = site.client.take()
        assert (task["data"]["n"], task["attempt"]) == (0, attempt)
        site.outlast_the_timeout()
    assert site.rejections == ["unavailable: No worker reported in time."]
    assert site.client.take()["data"]["n"] == 1


def test_inputs_for_an_absent_worker_do_not_block_their_socket_for_good(new_site):
    site = new_site(HASTY_OVEN)
    for number in range(60):
        site.pusher.send_json({"command": "oven.heat", "key": f"k{number}", "data": {"pad": "x" * 900_000}})
    site.pusher.send_string(addition("till"))
    wait_until(lambda: site.client.total("till"))
    assert set(site.rejections) == {"unavailable: No worker asked for this command in time."}
    assert site.client.read("stats")["workers"]["oven"]["waiting"] >= 25


def test_a_stop_keeps_waiting_inputs_in_order_and_whole(new_site):
    site = new_site()
    site.push_and_wait(0, id="first", meta={"by": "müller"})
    site.push_and_wait(1, after="first", expires_ms=60_000)
    site.push_and_wait(2, expect=77)
    site.push_and_wait(3, expires="2999-01-01T00:00:00Z")
    site.client.take()
    site.restart(meanwhile=lambda: site.push(4))
    site.restart()
    first = site.client.take()
    assert (first["id"], first["meta"]) == ("first", {"by": "müller"})
    site.client.report(first)
    assert site.work(3) == [1, 3, 4]
    assert [reason.partition(":")[0] for reason in site.rejections] == ["conflict"]
    site.restart()
    assert site.work(0) == []


@pytest.mark.parametrize("size", [1000, 100_000])
def test_a_stop_keeps_all_that_a_slowed_pusher_has_sent(new_site, size):
    site = new_site(OVEN + '[retention]\nsize = "4MiB"')
    site.pusher.sndtimeo, sent = 1000, 0
    with pytest.raises(zmq.Again):
        for sent in range(200_000):
            site.pusher.send_json(
                {"command": "oven.heat", "key": f"k{sent % 500}", "data": {"n": sent, "p": "x" * size}}
            )
    site.restart()
    numbers, done = [], []
    while tasks := site.client.read("work", plugin="oven", limit=500, wait_ms=2000, done=done)["tasks"]:
        numbers += [task["data"]["n"] for task in tasks]
        done = [{"task": task["task"]} for task in tasks]
    # libzmq drops the messages that the pusher's end was writing to the connection.
    assert len(numbers) == len(set(numbers)) >= sent - 2 - 8192 // size


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("arguments", [["n"], ["n", "room"]])
def test_a_key_field_fits_the_command_that_the_first_worker_describes(new_site, arguments, restarts):
    feed = unused_endpoint()
    site = new_site(OVEN + table("feed", feed, 'command = "oven.heat"\nkey_field = "room"'))
    publisher_at(site.bus, feed).send_multipart([b"", text({"room": "left", "n": 7})])
    wait_until(lambda: site.waiting)
    if restarts:
        site.restart()
    commands = [{"name": "heat", "schema": {"type": "object", "properties": {name: {} for name in arguments}}}]
    (task,) = site.client.read("work", plugin="oven", wait_ms=15_000, commands=commands)["tasks"]
    site.client.report(task, state=1)
    (recorded,) = site.client.read("history", plugin="oven", key="left")["changes"]
    assert sorted(task["data"]) == sorted(recorded["data"]) == arguments


def test_time_spent_stopped_counts_toward_an_expiry(new_site):
    site = new_site()
    site.push_and_wait(0, expires_ms=5000)
    site.push_and_wait(1)
    site.restart(meanwhile=lambda: time.sleep(4))
    assert site.work(1) == [1]
    assert [reason.partition(":")[0] for reason in site.rejections] == ["expired"]


def test_kept_inputs_keep_their_senders_rights(new_bus, tmp_path):
    door, feed = f"ipc://{tmp_path}/push", unused_endpoint()

    def settings(rights):
        clients = f'[clients.me]\nuser = "{tmp_path.owner()}"\nwork = ["*"]\nread = [""]\nadmin = true\n'
        clients += f"[clients.sensor]\nsend = {rights}\n"
        return OVEN + clients + table("feed", feed, 'client = "sensor"')

    bus = new_bus(settings('["oven.heat", "oven.cool"]'), commands=f"ipc://{tmp_path}/c", changes=f"ipc://{tmp_path}/p")
    site, publisher = Site(bus, door), publisher_at(bus, feed)
    for number, command in enumerate(["oven.cool", "oven.heat"]):
        publisher.send_json({"command": command, "key": "left", "data": {"n": number}})
    wait_until(lambda: site.waiting == 2)
    site.restart(meanwhile=lambda: bus.write_config(settings('["oven.heat"]')))
    task = site.client.take()
    assert (task["command"], task["client"]) == ("oven.heat", "sensor")
    assert [reason.partition(":")[0] for reason in site.rejections] == ["forbidden"]


def test_a_kept_reading_still_makes_way_for_a_newer(new_site):
    feed = unused_endpoint()
    site = new_site(OVEN + table("feed", feed, 'command = "oven.heat"\nlatest = true'))
    publisher = publisher_at(site.bus, feed)
    publisher.send_multipart([b"left", text({"n": 0})])
    wait_until(lambda: site.waiting)
    site.restart()
    wait_until(lambda: publisher.recv()[0] == 1)
    publisher.send_multipart([b"left", text({"n": 1})])
    wait_until(lambda: site.client.read("stats")["subscriptions"]["feed"]["superseded"])
    assert site.work(1) == [1]


def test_a_stop_keeps_what_waits_for_a_link(new_bus, new_site):
    home = new_bus().up()
    site = new_site(link(home.commands))
    wait_for_link(site.client)
    home.down()
    wait_until(lambda: not status(site.client)["connected"])
    site.pusher.send_json({"command": "gate.add", "key": "north/till", "data": {"amount": 1}})
    site.pusher.send_string(addition("here"))
    wait_until(lambda: site.client.total("here"))
    site.restart()
    there = home.up().connect()
    assert wait_until(lambda: there.total("till")) == 1


def test_a_secret_input_is_not_written_down(new_site):
    site = new_site(OVEN + 'secret = ["unlock"]')
    site.push_and_wait("<<pin>>", command="oven.unlock")
    site.push_and_wait(1)
    site.bus.down()
    assert b"<<pin>>" not in (site.bus.data / "inputs").read_bytes()
    assert site.bus.log.count("Rejected an input") == 1


def test_kept_inputs_do_not_overwrite_what_came_later(new_site):
    site = new_site()
    site.push_and_wait(0)
    kept = []
    site.restart(meanwhile=lambda: kept.append((site.bus.data / "inputs").read_bytes()))
    assert site.work(1) == [0]
    site.restart(meanwhile=lambda: (site.bus.data / "inputs").write_bytes(kept[0]))
    assert (site.work(0), "has moved on" in site.rejections[0]) == ([], True)


@pytest.mark.parametrize("length", [0, 5, 30, -1])
def test_a_file_of_inputs_that_was_cut_short_is_reported(new_site, length):
    site = new_site()
    file = site.bus.data / "inputs"
    site.push_and_wait(0)
    site.restart(meanwhile=lambda: file.write_bytes(file.read_bytes()[:length]))
    assert (site.work(0), "cut short" in site.rejections[0], file.exists()) == ([], True, False)


def test_an_erasure_drops_the_inputs_that_wait_for_its_entity(new_site):
    site = new_site()
    site.push_and_wait(0, 1)
    waiting_client = site.bus.connect().submit("oven.heat", "left", {"n": 2})
    site.client.read("erase", plugin="oven", key="left")
    site.push(3)
    assert (site.work(2), site.rejections, waiting_client.reply()["ok"]) == ([2, 3], [], True)


def test_an_erasure_forgets_the_rejections_that_may_quote_its_entity(new_feed):
    feed = new_feed('command = "counter.add"')
    for frames in [b"bob", b'{"amount": "<<bob>>"}'], [b"bob", b"<<bob>>"], [b"ann", b'{"amount": "<<ann>>"}']:
        assert "<<" in feed.rejection(*frames)["sample"]
    erase(feed.client, plugin="counter", key="bob")
    stats = feed.client.read("stats")
    assert ([each["topic"] for each in stats["latest_rejections"]], stats["rejected_inputs"]) == (["ann"], 3)
