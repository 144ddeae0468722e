"""A bus whose plugin `gate` lives on other buses, and a check of its copy against a home."""

import json

from harness import wait_until


def link(connect, name="north", plugin="counter", here="gate", **more):
    """A `[[link]]` table. `here` is its `as`."""
    keys = {"name": name, "connect": connect, "plugin": plugin, "as": here} | more
    return "\n".join(["[[link]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items()), ""])


def status(client, name="north"):
    return client.read("stats")["links"][name]


def wait_for_link(client, name="north"):
    """Returns once the link has its first copy, and is in touch with its home."""
    wait_until(lambda: (now := status(client, name))["connected"] and now["snapshots"] and now["lag"] == 0, 30)


def wait_for_problem(client, name="north"):
    return wait_until(lambda: status(client, name).get("problem"), 30)


def states(client, plugin="gate", under=""):
    """The plugin's entities whose keys begin with `under`, by the rest of their keys."""
    pages = client.pages("list", plugin=plugin, prefix=under, limit=10_000)
    return {each["key"].removeprefix(under): each["state"] for page in pages for each in page["entities"]}


def journal(client, topic="gate/", after=0):
    changes = []
    while True:
        page = client.read("changes", topic=topic, after=after, limit=10_000)
        changes += page["changes"]
        after = page["next"]
        if after == page["head"]:
            return changes


def wait_for_states(here, expected, plugin="gate", under="north/"):
    try:
        wait_until(lambda: states(here, plugin, under) == expected, 30)
    except AssertionError:
        assert states(here, plugin, under) == expected, here.read("stats")["links"]


def assert_copied(here, home, after=0):
    """Each change of the home's counters above `after` comes to be one change of `gate`, in the same order."""
    expected = [(each["seq"], f"north/{each['key']}", each["state"]) for each in journal(home, "counter/", after)]
    wait_for_states(here, states(home, "counter"))
    copies = [each for each in journal(here) if each["command"] != "bus.link"]
    assert [(each["origin"]["seq"], each["key"], each["state"]) for each in copies] == expected


class Centre:
    """A running daemon with links. `client` is connected to it."""

    def __init__(self, bus):
        self.bus = bus
        self.up()

    def up(self):
        self.client = self.bus.up().connect()
        return self.client

    def crash(self):
        self.bus.crash()
        self.client.socket.close()

    def reload(self, settings):
        self.bus.write_config(settings)
        assert self.client.read("reload") == {"needs_restart": []}
