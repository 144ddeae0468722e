"""A model of a daemon and the network to it, in which a seed decides what happens next and what goes wrong."""

import json
import math
from collections import defaultdict, deque

from busbar._failover import Failure


class FaultyDaemon:
    """Serves a scene's requests. A command's data may have its `fate`: the code of the error that it always gets.

    Attributes:
        ran: For each key, the ids that got an outcome, in order, each with the time of that.
    """

    def __init__(self, scene, chance, fault_rate):
        self.ran = defaultdict(dict)
        self.sent_ahead = 0
        self._scene, self._chance, self._fault_rate = scene, chance, fault_rate
        self._outcomes = {}
        # Repeats that came before the command that they follow had an outcome.
        self._early_repeats = set()
        self._lines = defaultdict(deque)
        self._replies = []

    def step(self):
        if self._goes_wrong(0.1):
            self._chance.choice([self._scene.lose, self._fail_over, self._stall])()
        else:
            self._chance.choice([self._read, self._run, self._deliver])()

    def drain(self):
        while any(self._lines.values()):
            self._run()

    def _goes_wrong(self, share=1.0):
        return self._chance.random() < self._fault_rate * share

    def _fail_over(self):
        """The next leader may be of a release without `after`."""
        self._lines.clear()
        self._scene.greeting = self._chance.choice([{}, {"bus": "one", "ordered": True}])
        self._scene.lose(Failure.DROPPED)

    def _stall(self):
        self._scene.wait(self._chance.uniform(0, 2.5))

    def _read(self):
        if not self._scene.sent:
            return
        token, request = self._scene.sent.pop(0)
        sender = (len(self._scene.opened), token)
        if "after" in request:
            assert self._scene.greeting.get("ordered")
            self.sent_ahead += 1
        if request["command"] == "bus.ping":
            self._reply(sender, None)
        elif request["id"] in self._outcomes:
            if self._is_in_order(request):
                self._early_repeats.discard(request["id"])
            else:
                self._early_repeats.add(request["id"])
            self._reply(sender, self._outcomes[request["id"]])
        elif self._goes_wrong(0.5):
            self._reply(sender, self._chance.choice(["busy", "busy", "not_leader"]))
        elif request["data"].get("fate") == "bad_data":
            self._reply(sender, "bad_data")
        else:
            expires_at = self._scene.now + request.get("expires_ms", math.inf) / 1000
            self._lines[request["key"]].append((sender, request, expires_at))

    def _run(self):
        if lines := [line for line in self._lines.values() if line]:
            sender, request, expires_at = self._chance.choice(lines).popleft()
            self._reply(sender, self._take_turn(request, expires_at))

    def _take_turn(self, request, expires_at):
        id, fate = request["id"], request["data"].get("fate")
        if id in self._outcomes:
            return self._outcomes[id]
        if self._scene.now >= expires_at:
            return "expired"
        if not self._is_in_order(request):
            return "out_of_order"
        if self._goes_wrong():
            return self._chance.choice(["unavailable", "internal", "unknown_outcome"])
        if fate == "conflict":
            return fate
        self._outcomes[id] = fate
        self.ran[request["key"]][id] = self._scene.now
        return "unknown_outcome" if self._goes_wrong(0.5) else fate

    def _is_in_order(self, request):
        after = request.get("after")
        return after is None or (after in self._outcomes and after not in self._early_repeats)

    def _reply(self, sender, code):
        retry = code in ("busy", "not_leader", "unavailable", "internal", "unknown_outcome")
        error = {"code": code, "message": "No.", "retry": retry, "reason": "no"}
        self._replies.append((sender, {"ok": False, "error": error} if code else {"ok": True, "result": {}}))

    def _deliver(self):
        if not self._replies:
            return
        (connection, token), reply = self._replies.pop(self._chance.randrange(min(len(self._replies), 4)))
        if connection == len(self._scene.opened) and self._scene.is_open:
            self._scene.dispatcher.received(token, json.dumps(reply).encode(), self._scene.now)
