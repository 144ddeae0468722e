"""The Python client's part in test_client_scenarios.py, which describes its arguments and its output."""

import json
import sys

import busbar

action, operand = sys.argv[1:]
try:
    with busbar.Client() as bus:
        if action == "send":
            reply = bus.send("counter.add", operand, {"amount": 1})
            print(json.dumps({"state": reply.state, "duplicate": reply.duplicate}))
        else:
            for change in bus.follow(after=int(operand)):
                print(json.dumps({"seq": change.seq}), flush=True)
except busbar.BusError as error:
    print(json.dumps({"error": error.code}))
    sys.exit(1)
