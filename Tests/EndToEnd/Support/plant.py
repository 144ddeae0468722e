"""A daemon in which the test plays the workers of `oven` and `valve`."""

import uuid

from harness import wait_until

WORKERS = '[workers.oven]\nsecret = ["unlock"]\n[workers.valve]\n'
STORES = ["sqlite", "postgres"]
OPEN = {"command": "valve.open", "key": "gas"}
THEN = {"then": "oven.heard"}
JAMMED = {"reason": "jammed", "message": "The door is jammed."}
NOT_UNDERSTOOD = {"code": "bad_data", "message": "Not like that."}


def store_table(request, store):
    """The `[store]` table for a new store of that kind."""
    return request.getfixturevalue("server").store(f"bus_{uuid.uuid4().hex}") if store == "postgres" else ""


def serve(caller, worker, command, key, request=None, **report):
    """Sends a command, answers its task with the report, and returns the reply."""
    caller.post(command, key, **(request or {}))
    task = worker.take(command.partition(".")[0])
    assert (task["command"], task["key"]) == (command, key)
    assert worker.report(task, **report)["rejected"] == []
    return caller.reply()


class Plant:
    """Its ovens send follow-ups, mostly to valves. `settings` is TOML that begins with a table."""

    def __init__(self, bus, settings="", store=""):
        self.bus, self.store = bus, store
        self.configure(settings)
        self.start()

    def configure(self, settings):
        self.bus.write_config(f"{self.store}{WORKERS}{settings}")

    def reload(self, settings):
        self.configure(settings)
        assert self.client.read("reload") == {"needs_restart": []}

    def start(self):
        self.client = self.bus.up().connect_once_leading()
        self.caller = self.bus.connect()

    def restart(self):
        """Kills the daemon, and starts it again."""
        self.bus.crash()
        self.client.socket.close()
        self.caller.socket.close()
        self.start()

    def bake(self, key="left", request=None, **report):
        return serve(self.caller, self.client, "oven.bake", key, request, **report)

    def send(self, *follow_ups, id="bake", **more):
        """Has the oven `left` send these, and returns the reply to the command that did."""
        self.caller.post("oven.bake", "left", id=id, **more)
        self.receipt = self.client.report(self.client.take(), send=list(follow_ups))
        return self.caller.reply()

    def heard(self):
        """The reply that the oven's next `then` delivers."""
        task = self.client.take()
        assert (task["command"], task["key"]) == ("oven.heard", "left")
        self.client.report(task)
        return task["data"]

    def why_it_gave_up(self):
        error = self.heard()["error"]
        assert (error["code"], error["retry"]) == ("gave_up", False)
        return error["reason"]

    def fail(self):
        self.client.report(self.client.take("valve"), fail="The valve is stuck.")

    def park(self):
        """Has the valves' next task parked, and returns its id."""
        task = self.client.take("valve")
        self.client.report(task, reject=NOT_UNDERSTOOD)
        wait_until(lambda: task["id"] in [each["id"] for each in self.parked()])
        return task["id"]

    def inspect(self, plugin="oven", key="left"):
        return self.client.read("inspect", plugin=plugin, key=key)

    def steps(self, id="bake"):
        return self.client.read("trace", id=id)["steps"]

    def timers(self):
        return self.client.read("timers", limit=10_000)["timers"]

    def pending(self):
        return self.client.read("pending", limit=10_000)["pending"]

    def parked(self):
        return self.client.read("parked", limit=10_000)["parked"]

    def is_at_rest(self):
        stats = self.client.read("stats")
        offered = self.client.read("work", plugin="valve")["tasks"]
        return (stats["pending"], stats["parked"], stats["timers"], offered) == (0, 0, 0, [])
