"""A dispatcher on a scripted transport and clock."""

import json

from busbar import Command
from busbar._batches import Batch
from busbar._calls import batch_call, command_call
from busbar._dispatcher import _GREETING_TOKEN, Dispatcher
from busbar._failover import Failure
from busbar._target import Target

A, B, C = "tcp://a:1", "tcp://b:1", "tcp://c:1"


class Scene:
    is_looking_up = False

    def __init__(self, *endpoints, ordered=False):
        # What the daemon says of itself when the dispatcher greets it. With `None` it is silent.
        self.greeting = {"bus": "one", "ordered": True} if ordered else {}
        self.is_greeted = False
        self.now = 100.0
        self.is_reachable = True
        self.is_connecting = False
        self.is_open = False
        self.opened = []
        self.sent = []
        self.dispatcher = Dispatcher(Target(endpoints or (A,)), self)

    def open(self, endpoint):
        self.opened.append(endpoint)
        self.is_connecting = True
        self.is_open = True

    def send(self, token, body):
        if token == _GREETING_TOKEN:
            self.is_greeted = True
        else:
            self.sent.append((token, json.loads(body)))

    def close(self):
        self.sent.clear()
        self.is_open = False
        self.is_greeted = False
        self.is_connecting = False

    @property
    def out(self):
        return [request.get("id", "ping") for _, request in self.sent]

    @property
    def request(self):
        """The one request that is in flight, pings aside."""
        (request,) = (request for _, request in self.sent if "id" in request)
        return request

    def submit(self, id, key="k", timeout=30, **options):
        return self.start(command_call(Command("counter.add", key, id=id, **options), timeout))

    def batch(self, id, keys, timeout=30):
        return self.start(batch_call(Batch([Command("counter.add", key) for key in keys], id), timeout))

    def start(self, call):
        self.dispatcher.submit(call, self.now)
        self.wait(0)
        return call

    def answer(self, id, code=None, retry=True, result=None, **details):
        token, _ = self.sent.pop(self.out.index(id))
        error = {"code": code, "message": "No.", "retry": retry, **details}
        reply = {"ok": False, "id": id, "error": error} if code else {"ok": True, "id": id, "result": result or {}}
        self.dispatcher.received(token, json.dumps(reply).encode(), self.now)
        self.wait(0)

    def lose(self, failure=Failure.DROPPED):
        self.dispatcher.lost(failure, self.now)
        self.wait(0)

    def wait(self, seconds):
        """Wakes the dispatcher only when it asks to be."""
        end = self.now + seconds
        while True:
            if self.is_connecting and self.is_reachable:
                self.is_connecting = False
                self.dispatcher.connected()
            if self.is_greeted and self.greeting is not None:
                self.is_greeted = False
                reply = json.dumps({"ok": True, "result": self.greeting}).encode()
                self.dispatcher.received(_GREETING_TOKEN, reply, self.now)
            if self.dispatcher.wake_at > end:
                break
            self.now = max(self.now, self.dispatcher.wake_at)
            self.dispatcher.advance(self.now)
        self.now = end
