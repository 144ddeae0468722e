"""Failover of the database itself, to a streaming replica."""

import os
import signal
from contextlib import contextmanager

import pytest
from harness import ONE, assert_succeeded, wait_until
from postgres import PASSWORD, Server


class Cluster:
    def __init__(self, primary, replica):
        self.primary, self.replica = primary, replica
        hosts = ",".join(f"{server.host}:{server.port}" for server in (replica, primary))
        self.store = f'[store]\nurl = "postgresql://busbar:{PASSWORD}@{hosts}/busbar?target_session_attrs=read-write"'

    def set_synchronous(self, is_synchronous):
        self.primary.configure(synchronous_standby_names="*" if is_synchronous else None)
        state = "sync" if is_synchronous else "async"
        wait_until(lambda: self.primary.sql("SELECT sync_state FROM pg_stat_replication", user="postgres") == state)

    def stop_replica_when_up_to_date(self):
        written = self.primary.sql("SELECT pg_current_wal_lsn()")
        wait_until(lambda: self.replica.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'") == "t")
        self.replica.stop()

    @contextmanager
    def replica_frozen(self):
        receiver = int(self.replica.sql("SELECT pid FROM pg_stat_wal_receiver", user="postgres"))
        os.kill(receiver, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(receiver, signal.SIGCONT)

    def fail_over(self):
        self.primary.stop()
        if self.replica.process.poll() is not None:
            self.replica.start()
        assert self.replica.sql("SELECT pg_promote()", user="postgres") == "t"


@pytest.fixture
def cluster():
    with Server() as primary, Server(primary=primary) as replica:
        yield Cluster(primary, replica)


def test_promoting_a_synchronous_replica_under_load_loses_nothing_and_disturbs_nobody(new_bus, cluster):
    cluster.set_synchronous(True)
    bus = new_bus(cluster.store).up()
    client, reader, count = bus.connect_once_leading(), bus.connect(), 600
    client.count("first")
    place = client.place()
    reader.read("changes", consumer="billing", **place)
    assert "no replica" not in bus.log

    with cluster.replica_frozen():
        client.post("counter.add", "second", ONE)
        wait_until(lambda: cluster.primary.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
        assert not client.socket.poll(100)
    assert client.reply()["ok"]

    for number in range(count):
        client.post("counter.add", "till", ONE, id=str(number))
    replies = [client.reply()]
    cluster.fail_over()
    replies += [client.reply() for _ in range(count - 1)]
    client.insist("counter.add", "last", ONE, id="last")
    again = {str(number): client.must("counter.add", "till", ONE, id=str(number)) for number in range(count)}
    assert [reply for reply in replies if reply["ok"] and again[reply["id"]] != reply | {"duplicate": True}] == []
    assert (client.total("till"), client.read("ping")["store"]) == (count, place["store"])
    assert reader.outcome("changes", **place) == reader.outcome("changes", consumer="billing") == "ok"
    assert_succeeded(bus.tool("verify"))


@pytest.mark.parametrize("successor", ["the same daemon", "a standby"])
def test_readers_are_told_when_a_replica_that_had_fallen_behind_is_promoted(new_bus, cluster, successor):
    """It was synchronous when the leader began, and was then let go so that commits could go on without it."""
    cluster.set_synchronous(True)
    bus = new_bus(cluster.store).up()
    client = bus.connect_once_leading()
    client.count("kept")
    kept = client.place()
    client.read("changes", consumer="billing", **kept)
    standby = new_bus(cluster.store).up()
    wait_until(lambda: standby.connect().read("ping")["head"] == 1)
    standby.down()
    cluster.set_synchronous(False)
    cluster.stop_replica_when_up_to_date()
    client.count("lost")
    lost = client.place()
    if successor == "a standby":
        bus.crash()
    cluster.fail_over()

    client = standby.up().connect() if successor == "a standby" else client
    for name in ("new-1", "new-2"):
        client.insist("counter.add", name, ONE, id=name)
    assert (client.total("lost"), client.outcome("changes", **kept)) == (0, "ok")
    places = [lost, {"after": lost["after"], "store": lost["store"]}, {"consumer": "billing"}]
    assert [client.outcome("changes", **place) for place in places] == ["gone"] * 3
