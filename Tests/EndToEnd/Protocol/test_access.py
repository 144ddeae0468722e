"""Who gets in, by CURVE key or by user, and what each client may then do."""

import json
import os
import pwd
import stat
import uuid

import pytest
import zmq
from harness import ONE, Connection, code, unused_endpoint, unused_port, wait_until
from listed_clients import EVERYTHING


def knock(bus, client, logged):
    """Sends a command that must not get in, and waits for the daemon to log the refusal."""
    client.post("counter.add", "till", ONE)
    wait_until(lambda: logged in bus.log)
    assert not client.socket.poll(100)


# Getting in


def test_an_unlisted_key_is_turned_away_and_logged_with_the_reason(new_site):
    site = new_site().up()
    knock(site.bus, site.connect("stranger"), logged=site.public("stranger"))
    assert "not listed" in site.bus.log
    assert site.total("till") == 0


@pytest.mark.parametrize("mistake", ["no CURVE", "wrong server key"])
def test_a_peer_that_gets_curve_wrong_is_turned_away(new_site, mistake):
    site = new_site().up()
    wrong = site.curve("operator") | {"curve_serverkey": site.keys["stranger"][0]}
    knock(site.bus, site.bus.connect(**({} if mistake == "no CURVE" else wrong)), logged="Refused")
    assert site.total("till") == 0


def test_curve_with_no_clients_listed_admits_nobody(new_site):
    site = new_site()
    site.bus.write_config('[security]\nsecret_key_file = "server.key"')
    knock(site.bus.spawn(), site.connect("operator"), logged=site.public("operator"))


def test_listing_clients_shuts_out_tcp_peers_without_a_key(new_bus):
    bus = new_bus(f'[clients.me]\nuser = "{os.geteuid()}"\n{EVERYTHING}').spawn()
    knock(bus, bus.connect(), logged="no key")


def test_an_ipc_peer_has_the_rights_of_its_user(new_bus, tmp_path):
    me = pwd.getpwuid(os.geteuid()).pw_name
    bus = new_bus(f'[clients.me]\nuser = "{me}"\nsend = ["counter.add"]\nread = [""]', commands=f"ipc://{tmp_path}/c")
    client = bus.up().connect()
    client.must("counter.add", "till", ONE)
    assert code(client.ask("counter.reset", "till")) == "forbidden"
    assert client.read("changes")["changes"][0]["client"] == "me"


def test_an_ipc_peer_whose_user_is_not_listed_is_turned_away(new_bus, tmp_path):
    bus = new_bus(f'[clients.other]\nuser = "{os.geteuid() + 1}"\n{EVERYTHING}', commands=f"ipc://{tmp_path}/c")
    knock(bus.spawn(), bus.connect(), logged=f"user {pwd.getpwuid(os.geteuid()).pw_name}")


@pytest.mark.parametrize("setting", ['push = "tcp://0.0.0.0:{}"', 'http = "0.0.0.0:{}"'])
def test_listening_beyond_loopback_unprotected_must_be_asked_for(new_bus, setting):
    setting = setting.format(unused_port())
    bus = new_bus(setting)
    refused = bus.tool("check")
    assert (refused.returncode, "insecure" in refused.stderr) == (78, True)
    bus.write_config(setting + "\n[security]\ninsecure = true")
    assert bus.tool("check").returncode == 0


# The four rights


def test_send_covers_named_commands_whole_plugins_and_schedules(new_site):
    panel = new_site(panel='send = ["counter.add", "kv.*"]').up().connect("panel")
    assert code(panel.ask("counter.add", "till", ONE)) == "ok"
    assert code(panel.ask("kv.delete", "door")) == "ok"
    assert code(panel.ask("counter.reset", "till")) == "forbidden"
    later = {"name": "nightly", "key": "till", "after_ms": 3_600_000}
    assert panel.outcome("schedule", command="counter.add", data=ONE, **later) == "ok"
    assert panel.outcome("schedule", command="counter.reset", **later) == "forbidden"


def test_read_covers_topic_prefixes_in_replies_reads_and_the_feed(new_site):
    panel = new_site(panel='send = "*"\nread = ["counter/site-1/"]').up().connect("panel")
    assert panel.must("counter.add", "site-1/till", ONE)["state"] == {"value": 1}
    assert not {"state", "notices"} & set(panel.must("counter.add", "site-10/till", ONE, id="blind"))
    assert not {"state", "notices"} & set(panel.read("status", id="blind")["reply"])
    for verb in ("get", "history"):
        assert panel.outcome(verb, plugin="counter", key="site-1/till") == "ok"
        assert panel.outcome(verb, plugin="counter", key="site-10/till") == "forbidden"
    assert panel.outcome("list", plugin="counter", prefix="site-1/") == "ok"
    assert panel.outcome("list", plugin="counter", prefix="site-1") == "forbidden"
    page = panel.read("changes")
    assert ([change["key"] for change in page["changes"]], page["next"]) == (["site-1/till"], 2)


def test_the_changes_socket_needs_the_right_to_read_everything(new_site):
    site = new_site(panel='read = ["counter/"]', mirror='read = [""]').up()
    panel, mirror = (
        site.bus.open_socket(zmq.SUB, site.bus.changes, subscribe=b"", **site.curve(name))
        for name in ("panel", "mirror")
    )
    assert mirror.recv_multipart()[0] == b"bus/"
    wait_until(lambda: site.public("panel") in site.bus.log)
    site.operator.must("counter.add", "till", ONE)
    wait_until(lambda: mirror.recv_multipart()[0] == b"counter/till/")
    assert not panel.poll(100)


def test_work_covers_one_plugin_and_its_follow_ups_need_send(new_site):
    site = new_site("[workers.bell]", baker='work = ["oven"]').up()
    baker = site.connect("baker")
    assert baker.outcome("work", plugin="bell") == "forbidden"
    site.operator.post("oven.heat", "left")
    (task,) = baker.read("work", plugin="oven", wait_ms=20_000)["tasks"]
    report = {"task": task["task"], "state": 1, "send": [{"command": "counter.add", "key": "till", "data": ONE}]}
    (rejected,) = baker.read("work", plugin="oven", limit=0, done=[report])["rejected"]
    assert rejected["error"]["code"] == "forbidden"
    assert code(site.operator.reply()) == "internal"
    assert site.total("till") == 0


def test_admin_is_needed_for_operations_and_implies_no_other_right(new_site):
    site = new_site(keeper="admin = true", panel='send = "*"\nread = [""]\nwork = ["oven"]').up()
    keeper, panel = site.connect("keeper"), site.connect("panel")
    for verb in ("timers", "parked", "stats", "reload"):
        assert (keeper.outcome(verb), panel.outcome(verb)) == ("ok", "forbidden")
    for verb in ("retry", "discard"):
        assert (keeper.outcome(verb, id="~x"), panel.outcome(verb, id="~x")) == ("not_found", "forbidden")
    assert code(keeper.ask("counter.add", "till", ONE)) == "forbidden"
    assert keeper.outcome("get", plugin="counter", key="till") == "forbidden"
    assert keeper.outcome("work", plugin="oven") == "forbidden"


def test_each_client_has_its_own_ids_and_schedules(new_site):
    site = new_site(north='send = "*"', south='send = "*"').up()
    north, south = site.connect("north"), site.connect("south")
    north.must("counter.add", "till", ONE, id="1")
    assert south.read("status", id="1") == {"status": "unknown"}
    assert south.outcome("status", id="1", client="north") == "forbidden"
    assert site.operator.read("status", id="1", client="north")["status"] == "done"
    assert south.must("counter.add", "till", ONE, id="1")["seq"] == 2

    for client in (north, south):
        client.read("schedule", name="nightly", command="counter.reset", key="till", after_ms=3_600_000)
    north.read("unschedule", name="nightly")
    assert [timer["client"] for timer in site.operator.read("timers")["timers"]] == ["south"]


@pytest.mark.parametrize("kind", [zmq.PUSH, zmq.PUB], ids=["push", "bound subscription"])
def test_rights_hold_on_the_sockets_that_send_no_reply(new_site, kind):
    endpoint = unused_endpoint()
    setting = f'push = "{endpoint}"' if kind == zmq.PUSH else f'[[subscribe]]\nbind = "{endpoint}"'
    site = new_site(setting, sensor='send = ["counter.add"]').up()
    sensor = Connection(site.bus.open_socket(kind, endpoint, **site.curve("sensor")))
    wait_until(lambda: sensor.post("counter.add", "till", ONE, id="once") or site.total("till"))
    sensor.post("counter.reset", "till")
    wait_until(lambda: site.operator.read("stats")["rejected_inputs"] == 1)
    assert site.total("till") == 1


def test_a_bound_subscription_does_not_lend_its_clients_rights_to_another(new_site):
    endpoint = unused_endpoint()
    setting = f'[[subscribe]]\nbind = "{endpoint}"\nclient = "sensor"'
    site = new_site(setting, sensor='send = "*"', viewer='read = [""]').up()
    viewer, sensor = (
        Connection(site.bus.open_socket(zmq.PUB, endpoint, **site.curve(n))) for n in ("viewer", "sensor")
    )

    def viewer_was_heard():
        viewer.post("counter.add", "viewed", ONE)
        is_refused = site.public("viewer") in site.bus.log or site.operator.read("stats")["rejected_inputs"]
        return is_refused or site.total("viewed")

    wait_until(viewer_was_heard)
    wait_until(lambda: sensor.post("counter.add", "sensed", ONE) or site.total("sensed"))
    assert site.total("viewed") == 0


# Revocation


def test_a_reload_revokes_a_connected_client_from_its_next_command(new_site):
    site = new_site(panel='send = "*"', mirror='read = [""]').up()
    panel, mirror = site.connect("panel"), site.connect("mirror")
    panel.must("counter.add", "till", ONE)
    mirror.post("bus.changes", data={"after": 1, "wait_ms": 20_000})
    mirror.read("ping")

    site.list_clients()
    assert site.operator.read("reload") == {"needs_restart": []}
    assert code(panel.ask("counter.add", "till", ONE)) == "forbidden"
    site.operator.must("counter.add", "till", ONE)
    assert code(mirror.reply()) == "forbidden"

    site.list_clients(panel='send = "*"')
    assert site.operator.read("reload") == {"needs_restart": []}
    assert panel.must("counter.add", "till", ONE)["seq"] == 3


def test_a_revoked_worker_that_was_waiting_gets_no_task(new_site):
    site = new_site(baker='work = ["oven"]').up()
    baker = site.connect("baker")
    baker.post("bus.work", data={"plugin": "oven", "wait_ms": 3000})
    baker.read("ping")
    site.list_clients()
    site.operator.read("reload")
    site.operator.post("oven.heat", "left")
    assert baker.reply().get("result", {}).get("tasks", []) == []


def test_a_revoked_clients_schedule_stops_running(new_site):
    site = new_site(panel='send = "*"').up()
    every = {"after_ms": 0, "every_ms": 20}
    site.connect("panel").read("schedule", name="tick", command="counter.add", key="till", data=ONE, **every)
    wait_until(lambda: site.total("till"))
    site.list_clients()
    site.operator.read("reload")
    total = site.total("till")
    assert wait_until(lambda: site.operator.read("parked")["parked"])[0]["error"]["code"] == "forbidden"
    assert site.total("till") == total


def test_reloading_a_file_without_curve_does_not_let_every_key_in(new_site):
    site = new_site().up()
    site.bus.write_config()
    assert site.operator.outcome("reload") == "bad_data"
    knock(site.bus, site.connect("stranger"), logged=site.public("stranger"))


# The control socket


def test_the_control_socket_administers_and_reads_whatever_clients_says(new_site, tmp_path):
    endpoint = f"ipc://{tmp_path}/control"
    site = new_site(f'control = "{endpoint}"').up()
    control = Connection(site.bus.open_socket(zmq.DEALER, endpoint))
    assert site.bus.run("reload", "--connect", endpoint).returncode == 0
    assert control.outcome("get", plugin="counter", key="till") == "ok"
    assert code(control.ask("counter.add", "till", ONE)) == "forbidden"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_the_control_socket_turns_other_users_away(new_bus):
    # An abstract socket has no file whose mode would do the refusing.
    endpoint = f"ipc://@busbar-test-{uuid.uuid4()}"
    bus = new_bus(f'control = "{endpoint}"').up()
    with (bus.folder / "stderr").open() as log:
        os.seteuid(pwd.getpwnam("nobody").pw_uid)
        try:
            other = Connection(bus.open_socket(zmq.DEALER, endpoint))
            other.post("bus.stats")
            wait_until(lambda: "Refused the user nobody" in log.readline())
        finally:
            os.seteuid(0)
    assert not other.socket.poll(100)


# Keys


def test_keygen_writes_a_private_file_and_never_over_another(new_bus):
    bus = new_bus()
    public, file = bus.run("keygen", "new.key").stdout.strip(), bus.folder / "new.key"
    secret = file.read_bytes()
    assert zmq.curve_public(secret.strip()).decode() == public
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert bus.run("keygen", "new.key").returncode == 1
    assert file.read_bytes() == secret


def test_a_systemd_credential_stands_in_for_the_secret_key_file(new_site, tmp_path):
    site = new_site()
    (site.bus.folder / "server.key").rename(tmp_path / "server.key")
    assert site.bus.tool("check").returncode == 78
    env = {"CREDENTIALS_DIRECTORY": str(tmp_path)}
    site.up(env).operator.must("counter.add", "till", ONE)
    printed = site.bus.tool("check", env=env).stdout
    assert "server.key" in printed
    assert site.keys["server"][1].decode() not in printed + site.bus.log


def test_a_subscription_speaks_curve_to_its_publisher(new_site):
    endpoint, (public, secret) = unused_endpoint(), zmq.curve_keypair()
    setting = f'[[subscribe]]\nconnect = "{endpoint}"\nclient = "feed"\nserver_key = "{public.decode()}"'
    site = new_site(setting + '\nsecret_key_file = "feed.key"', feed='send = ["counter.add"]')
    publisher = site.bus.open_socket(zmq.XPUB, curve_server=True, curve_secretkey=secret)
    publisher.bind(endpoint)
    site.up()
    assert publisher.recv() == b"\x01"
    Connection(publisher).post("counter.reset", "till")
    Connection(publisher).post("counter.add", "till", ONE)
    (change,) = site.operator.read("changes", wait_ms=20_000)["changes"]
    assert (change["command"], change["client"]) == ("counter.add", "feed")


def test_the_command_line_speaks_curve_and_hints_at_a_refused_key(new_site):
    site = new_site().up()
    assert json.loads(site.run("operator", "send", "counter.add", "till", "amount=2").stdout)["state"] == {"value": 2}
    refused = site.run("stranger", "get", "counter", "till", "--timeout", "500ms")
    assert (refused.returncode, "key" in refused.stderr) == (69, True)
