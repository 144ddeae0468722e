"""What the scenarios act through. Each language has a driver, which prints one JSON object a line.

    DRIVER send KEY                  adds 1 to that counter, and prints {state, duplicate}
    DRIVER follow AFTER              prints {seq} for each change above that seq
    DRIVER pour COMMAND COUNT [ID]   sends the amounts 1 to COUNT to the key `till` without waiting, and prints
                                     {state, duplicate} for each. With ID, their ids are ID1, ID2 and so on.

A driver finds the daemons in $BUSBAR_CONNECT. After an error it prints {error: CODE}, and exits with 1.
"""

import json
from dataclasses import dataclass

import zmq
from harness import unused_endpoint, wait_until
from python_kit import in_background


class Driver:
    def __init__(self, process):
        self._process = process

    def next(self):
        return json.loads(in_background(self._process.stdout.readline).result(40))

    def last(self):
        value = self.next()
        assert self._process.wait(20) == ("error" in value)
        return value

    def seqs(self, count):
        return [self.next()["seq"] for _ in range(count)]

    def has_ended(self):
        return self._process.poll() is not None

    def rest(self):
        return [json.loads(line) for line in self._process.communicate(timeout=40)[0].splitlines()]


@dataclass
class Request:
    envelope: list
    body: dict


class Proxy:
    """Stands before a daemon, and passes on one command at a time while the test lets it."""

    def __init__(self, bus):
        self.commands = unused_endpoint()
        # Without it, the daemon looks like one that does not know `after`.
        self.is_ordered = True
        self._daemon = bus.connect()
        self.listen()

    def listen(self):
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.bind(self.commands)

    def hang_up(self):
        self._context.destroy(linger=0)

    def take(self):
        """The next command of a plugin, which is left unanswered."""
        return wait_until(self._receive)

    def forward(self, request, *, loses_reply=False):
        assert self.is_ordered or "after" not in request.body
        self._daemon.socket.send_json(request.body)
        reply = self._daemon.reply()
        if request.body["command"] == "bus.ping" and not self.is_ordered:
            reply["result"].pop("ordered", None)
        if not loses_reply:
            self._answer(request, reply)
        return request.body

    def pass_on(self, *, loses_reply=False):
        return self.forward(self.take(), loses_reply=loses_reply)

    def say_busy(self, request):
        error = {"code": "busy", "message": "A queue is full.", "retry": True}
        self._answer(request, {"ok": False, "id": request.body["id"], "error": error})

    def pass_all(self, driver):
        """Returns what the driver has printed, once it has ended."""

        def has_ended():
            while request := self._receive():
                self.forward(request)
            return driver.has_ended()

        wait_until(has_ended, 40)
        return driver.rest()

    def _answer(self, request, reply):
        self._socket.send_multipart([*request.envelope, json.dumps(reply).encode()])

    def _receive(self):
        while self._socket.poll(10):
            *envelope, body = self._socket.recv_multipart()
            request = Request(envelope, json.loads(body))
            if not request.body["command"].startswith("bus."):
                return request
            self.forward(request)
        return None
