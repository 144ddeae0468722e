"""What an operator does to the machine that the checks run on."""

import json
import os
import subprocess
import time
from pathlib import Path

if "BUSBAR_DISPOSABLE_MACHINE" not in os.environ:
    raise RuntimeError("These checks install packages and delete /var/lib/busbar. Run them with scripts/test-systemd.")

HERE = Path(__file__).parent
PACKAGE = HERE / "busbar.deb"
PREVIOUS_PACKAGE = HERE / "previous.deb"
CONFIGURATION = Path("/etc/busbar/busbar.toml")
DATA = Path("/var/lib/busbar")
DROP_IN = Path("/etc/systemd/system/busbar.service.d/check.conf")
SOCKETS = ["busbar-commands.socket", "busbar-changes.socket"]


def attempt(*command, user=None):
    switch = ["runuser", "-u", user, "--"] if user else []
    return subprocess.run([*switch, *command], capture_output=True, text=True, timeout=180)


def run(*command, user=None):
    result = attempt(*command, user=user)
    assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout.strip()


def apt(*arguments):
    run("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes", "--no-install-recommends", *arguments)


def systemctl(*arguments):
    return run("systemctl", *arguments)


def service(name):
    """A property of busbar.service."""
    return systemctl("show", "--value", "--property", name, "busbar")


def override(settings):
    DROP_IN.parent.mkdir(exist_ok=True)
    DROP_IN.write_text(f"[Service]\n{settings}\n")
    systemctl("daemon-reload")


def configure(more):
    CONFIGURATION.write_text(f"{CONFIGURATION.read_text()}\n{more}\n")


def listen_on_tcp(endpoint):
    packaged = '"ipc:///run/busbar/commands"'
    CONFIGURATION.write_text(CONFIGURATION.read_text().replace(packaged, f'[{packaged}, "{endpoint}"]'))


def add(amount, *flags, user=None):
    """Adds to the counter, and returns its new value."""
    reply = run("busbar", "send", "counter.add", "door", f"amount={amount}", *flags, user=user)
    return json.loads(reply)["state"]["value"]


def ask(*arguments):
    """Runs the command line, and returns the JSON value of each line that it prints."""
    return [json.loads(line) for line in run("busbar", *arguments).splitlines()]


def journal(invocation):
    """The priority and text of each line that one run of the daemon has logged."""
    lines = run("journalctl", "--quiet", "--all", "--output=json", f"_SYSTEMD_INVOCATION_ID={invocation}").splitlines()
    return [(int(entry["PRIORITY"]), entry["MESSAGE"]) for entry in map(json.loads, lines)]


def wait_until(check, within=60):
    give_up = time.monotonic() + within
    while not (found := check()):
        assert time.monotonic() < give_up, f"the condition did not come true within {within} s"
        time.sleep(0.05)
    return found


def logged(priority, text):
    """Waits for the daemon's latest run to log the text."""
    invocation = service("InvocationID")
    return wait_until(lambda: any(level == priority and text in line for level, line in journal(invocation)))


def wait_for_successor(process):
    wait_until(lambda: service("MainPID") not in ("0", process) and service("SubState") == "running")
