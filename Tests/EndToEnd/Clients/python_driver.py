"""The Python client's driver. client_kit.py describes its arguments and its output."""

import json
import sys

import busbar


def show(reply):
    print(json.dumps({"state": reply.state, "duplicate": reply.duplicate}))


def send(bus, key):
    show(bus.send("counter.add", key, {"amount": 1}))


def follow(bus, after):
    for change in bus.follow(after=int(after)):
        print(json.dumps({"seq": change.seq}), flush=True)


def pour(bus, command, count, id=None):
    amounts = range(1, int(count) + 1)
    for reply in bus.send_many(busbar.Command(command, "till", {"amount": n}, id=id and f"{id}{n}") for n in amounts):
        show(reply)


try:
    with busbar.Client() as client:
        {"send": send, "follow": follow, "pour": pour}[sys.argv[1]](client, *sys.argv[2:])
except busbar.BusError as error:
    print(json.dumps({"error": error.code}))
    sys.exit(1)
