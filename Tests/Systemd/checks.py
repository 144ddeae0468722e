"""The Debian package under a real systemd. The file's name keeps pytest from collecting it anywhere else."""

import json
import os
import re
import shutil
import signal
import urllib.request
from pathlib import Path

import pytest
from machine import (
    CONFIGURATION,
    DATA,
    DROP_IN,
    HERE,
    PACKAGE,
    PREVIOUS_PACKAGE,
    SOCKETS,
    add,
    apt,
    ask,
    attempt,
    configure,
    journal,
    listen_on_tcp,
    logged,
    override,
    run,
    service,
    systemctl,
    wait_for_successor,
    wait_until,
)

ERROR, WARNING, INFO = 3, 4, 6
TCP = "tcp://127.0.0.1:7450"


@pytest.fixture(scope="session")
def packaged_configuration():
    apt("install", PACKAGE)
    assert (service("UnitFileState"), service("SubState")) == ("enabled", "running")
    run("useradd", "--groups", "busbar", "member")
    run("useradd", "outsider")
    return CONFIGURATION.read_text()


@pytest.fixture(autouse=True)
def fresh_daemon(packaged_configuration):
    systemctl("stop", *SOCKETS, "busbar")
    shutil.rmtree(DATA)
    DROP_IN.unlink(missing_ok=True)
    CONFIGURATION.write_text(packaged_configuration)
    systemctl("daemon-reload")
    systemctl("reset-failed")
    systemctl("start", "busbar")


def test_the_daemon_is_serving_once_it_has_started():
    assert service("StatusText") == "Serving /var/lib/busbar/busbar.db."
    assert add(2) == 2
    assert logged(INFO, "commands on ipc:///run/busbar/commands")


def test_the_package_has_a_manual_and_completions():
    assert ".TH" in run("zcat", "/usr/share/man/man1/busbar.1.gz")
    assert "busbar" in run("bash", "-c", "source /usr/share/bash-completion/completions/busbar; complete -p busbar")
    assert Path("/usr/share/zsh/vendor-completions/_busbar").read_text().startswith("#compdef")
    assert "busbar" in Path("/usr/share/fish/vendor_completions.d/busbar.fish").read_text()
    run("busbar", "check", "--config", "/usr/share/doc/busbar/examples/busbar.toml")


def test_the_units_are_valid_and_the_exposure_is_at_most_2():
    assert attempt("systemd-analyze", "verify", "--man=no", "busbar.service", *SOCKETS).stderr == ""
    verdict = run("systemd-analyze", "security", "busbar.service").splitlines()[-1]
    print(verdict)
    assert float(re.search(r"\d+\.\d", verdict).group()) <= 2.0


def test_a_member_of_the_group_may_send_and_another_user_may_not():
    assert add(1, user="member") == 1
    refused = attempt("busbar", "send", "counter.add", "door", "amount=10", "--timeout", "1s", user="outsider")
    assert refused.returncode == 69
    assert add(1, user="member") == 2


def test_a_good_command_writes_nothing_to_standard_error():
    result = attempt("busbar", "send", "counter.add", "door", "amount=1", user="member")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_member_of_the_group_may_neither_read_the_store_nor_use_the_control_socket():
    assert "Permission denied" in attempt("cat", DATA / "busbar.db", user="member").stderr
    refused = attempt("busbar", "stats", "--connect", "ipc:///run/busbar/control", "--timeout", "1s", user="member")
    assert refused.returncode == 69
    assert logged(WARNING, "only root and the daemon's own user")


def test_tcp_and_http_work_in_the_sandbox():
    listen_on_tcp(TCP)
    configure('http = "127.0.0.1:7452"')
    systemctl("restart", "busbar")
    assert add(3, "--connect", TCP, user="outsider") == 3
    with urllib.request.urlopen("http://127.0.0.1:7452/metrics") as metrics:
        assert "busbar_head_seq 1" in metrics.read().decode().splitlines()


def test_a_key_that_only_root_can_read_arrives_as_a_credential(tmp_path):
    server = run("busbar", "keygen", "/etc/busbar/server.key")
    client = run("busbar", "keygen", tmp_path / "client.key")
    listen_on_tcp(TCP)
    configure(f'[security]\nsecret_key_file = "server.key"\n[clients.panel]\nkey = "{client}"\nsend = "*"\nread = ""')
    override("LoadCredential=server.key:/etc/busbar/server.key")
    systemctl("restart", "busbar")
    systemctl("reload", "busbar")
    systemctl("reload", "busbar")
    assert add(4, "--connect", TCP, f"--server-key={server}", "--secret-key-file", tmp_path / "client.key") == 4


def test_a_reload_applies_new_rights_though_no_client_is_an_admin():
    process = service("MainPID")
    configure('[clients.panel]\nuser = "member"\nread = ""')
    systemctl("reload", "busbar")
    refused = attempt("busbar", "send", "counter.add", "door", "amount=1", user="member")
    assert json.loads(refused.stdout)["error"]["code"] == "forbidden"

    configure('send = "counter.add"')
    systemctl("reload", "busbar")
    assert add(1, user="member") == 1
    assert service("MainPID") == process


def test_a_reload_of_a_bad_file_fails_and_keeps_the_old_settings():
    process = service("MainPID")
    configure('[clients.panel]\nuser = "outsider"\n[retention]\nage = "soon"')
    assert attempt("systemctl", "reload", "busbar").returncode != 0
    assert logged(ERROR, "retention.age must be a duration")
    assert add(1, user="member") == 1
    assert service("MainPID") == process


def test_a_bad_file_at_start_is_not_tried_again():
    configure('[retention]\nage = "soon"')
    assert attempt("systemctl", "restart", "busbar").returncode != 0
    assert (service("SubState"), service("ExecMainStatus")) == ("failed", "78")
    assert "retention.age" in run("journalctl", "--unit=busbar", "--priority=err", "--output=cat", "--lines=5")


def test_a_stop_is_clean():
    systemctl("stop", "busbar")
    assert (service("Result"), service("ExecMainStatus")) == ("success", "0")


def test_a_killed_daemon_comes_back_with_its_data_and_ids():
    assert add(5, "--id", "once") == 5
    process = service("MainPID")
    os.kill(int(process), signal.SIGKILL)
    wait_for_successor(process)
    assert add(5, "--id", "once") == 5
    assert add(1) == 6


def test_the_watchdog_ends_a_frozen_daemon_and_spares_an_idle_one():
    override("WatchdogSec=3s")
    systemctl("restart", "busbar")
    assert add(5) == 5
    process, started = service("MainPID"), int(service("ActiveEnterTimestampMonotonic"))
    wait_until(lambda: int(service("WatchdogTimestampMonotonic")) > started + 3_000_000)
    assert service("MainPID") == process

    os.kill(int(process), signal.SIGSTOP)
    wait_for_successor(process)
    history = run("journalctl", "--unit=busbar", "--output=cat")
    assert "Failed with result 'watchdog'" in history
    assert "status=6/ABRT" in history
    assert add(1) == 6


def test_the_socket_units_start_the_daemon_and_outlive_it():
    systemctl("stop", "busbar")
    systemctl("start", *SOCKETS)
    assert attempt("busbar", "get", "counter", "door", "--timeout", "1s", user="outsider").returncode == 69
    assert service("SubState") == "dead"
    assert add(1, user="member") == 1

    systemctl("stop", "busbar")
    assert Path("/run/busbar/changes").is_socket()
    assert add(1, user="member") == 2
    systemctl("reload", "busbar")


@pytest.mark.parametrize("is_listed", [False, True], ids=["as a dynamic user", "as a listed client"])
def test_a_worker_unit_serves_a_plugin(is_listed):
    apt("install", "python3-zmq")
    shutil.copy(HERE / "doubler", "/etc/busbar/workers")
    configure("[workers.doubler]")
    if is_listed:
        run("useradd", "--system", "--user-group", "busbar-doubler")
        configure('[clients.doubler]\nuser = "busbar-doubler"\nwork = "doubler"')
        configure('[clients.panel]\nuser = "member"\nsend = "*"\nread = ""')
    systemctl("reload", "busbar")
    systemctl("start", "busbar-worker@doubler")
    reply = json.loads(run("busbar", "send", "doubler.double", "d1", "value=21", user="member"))
    systemctl("stop", "busbar-worker@doubler")
    assert reply["state"] == {"value": 42, "by": "busbar-doubler"}


def test_a_backup_of_the_running_service_can_be_restored():
    backup = "/var/backups/busbar/busbar.db"
    run("install", "-d", "-o", "busbar", "-m", "700", "/var/backups/busbar")
    assert add(1) == 1
    run("busbar", "backup", "--data-dir", DATA, backup, user="busbar")
    assert add(10) == 11
    systemctl("stop", "busbar")
    run("busbar", "restore", "--data-dir", DATA, "--force", backup, user="busbar")
    systemctl("start", "busbar")
    assert add(1) == 2
    run("busbar", "verify", "--data-dir", DATA, user="busbar")


def test_an_upgrade_restarts_the_daemon_and_keeps_data_and_configuration():
    assert add(7) == 7
    configure("# Edited.")
    process = service("MainPID")
    apt("install", "--reinstall", PACKAGE)
    assert service("MainPID") not in ("0", process)
    assert "# Edited." in CONFIGURATION.read_text()
    assert add(1) == 8


@pytest.fixture
def previous_release():
    apt("purge", "--autoremove", "busbar")
    shutil.rmtree(DATA)
    apt("install", PREVIOUS_PACKAGE)
    yield
    apt("purge", "busbar")
    apt("install", PACKAGE)


@pytest.mark.skipif(not PREVIOUS_PACKAGE.exists(), reason="PREVIOUS_PACKAGE is not set")
def test_an_upgrade_from_the_previous_release_keeps_everything_and_a_backup_leads_back(previous_release):
    def install(package):
        apt("install", "--allow-downgrades", "--option=Dpkg::Options::=--force-confold", package)

    def timers():
        return [(timer["command"], timer["key"], timer["due"]) for timer in ask("timers") if timer["key"] != "ticks"]

    def ticks():
        return ask("send", "counter.add", "ticks", "amount=0")[0]["state"]["value"]

    def assert_everything_is_kept():
        assert (service("UnitFileState"), service("SubState")) == ("enabled", "running")
        assert CONFIGURATION.read_text() == configuration
        assert add(7, "--id", "once", "--connect", TCP) == 7
        assert ask("get", "counter", "door")[0]["state"] == {"value": 8}
        assert ask("get", "kv", "session")[0]["state"] == {"value": "open"}
        assert timers() == waiting
        before = ticks()
        wait_until(lambda: ticks() > before)
        run("busbar", "verify", "--data-dir", DATA, user="busbar")

    listen_on_tcp(TCP)
    configuration = CONFIGURATION.read_text()
    systemctl("restart", "busbar")
    assert add(7, "--id", "once") == 7
    assert add(1) == 8
    run("busbar", "send", "kv.set", "session", "value=open", "ttl_ms=3600000")
    run("busbar", "schedule", "daily", "counter.add", "days", "amount=1", "--every", "24h")
    run("busbar", "schedule", "tick", "counter.add", "ticks", "amount=1", "--every", "1s")
    waiting = timers()
    assert [command for command, _, _ in waiting] == ["kv.expire", "counter.add"]
    backup = "/var/backups/busbar/previous.db"
    run("install", "-d", "-o", "busbar", "-m", "700", "/var/backups/busbar")
    run("busbar", "backup", "--data-dir", DATA, backup, user="busbar")
    run("busbar", "send", "kv.set", "brief", "value=1", "ttl_ms=5000")

    process = service("MainPID")
    install(PACKAGE)
    assert service("MainPID") not in ("0", process)
    logged(INFO, "Serving")
    has_new_format = any("Migrating the store" in line for _, line in journal(service("InvocationID")))
    run("busbar", "check", "--config", CONFIGURATION)
    wait_until(lambda: all(key != "brief" for _, key, _ in timers()))
    assert [entity["key"] for entity in ask("list", "kv")] == ["session"]
    assert_everything_is_kept()
    assert add(10) == 18

    install(PREVIOUS_PACKAGE)
    if has_new_format:
        wait_until(lambda: "Run a newer Busbar." in run("journalctl", "--unit=busbar", "--output=cat"))
        assert service("SubState") != "running"
    systemctl("stop", "busbar")
    run("busbar", "restore", "--data-dir", DATA, "--force", backup, user="busbar")
    systemctl("start", "busbar")
    assert_everything_is_kept()

    install(PACKAGE)
    assert_everything_is_kept()


@pytest.mark.parametrize("removal", ["remove", "purge"])
def test_the_data_outlives_the_package(removal):
    assert add(7) == 7
    process = service("MainPID")
    apt(removal, "busbar")
    assert not Path("/proc", process).exists()
    assert not Path("/usr/bin/busbar").exists()
    assert CONFIGURATION.exists() == (removal == "remove")

    apt("install", PACKAGE)
    assert service("UnitFileState") == "enabled"
    assert add(1, user="member") == 8
