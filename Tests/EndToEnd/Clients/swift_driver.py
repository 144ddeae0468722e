"""The Swift client's part in test_client_scenarios.py. The command line, $BUSBAR_PROGRAM, is built on that client."""

import json
import os
import re
import subprocess
import sys

action, operand = sys.argv[1:]
arguments = ["send", "counter.add", operand, "amount=1"] if action == "send" else ["watch", "--after", operand]
# `watch` ends by itself once nobody reads its output.
command = [os.environ["BUSBAR_PROGRAM"], *arguments, "--timeout", "30s"]
with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
    for value in map(json.loads, process.stdout):
        if action == "follow":
            print(json.dumps({"seq": value["seq"]}), flush=True)
        elif value["ok"]:
            print(json.dumps({"state": value["state"], "duplicate": value.get("duplicate", False)}))
        else:
            print(json.dumps({"error": value["error"]["code"]}))
    complaint = process.stderr.read()
if action == "follow" and (code := re.search(r"\b([a-z_]+): [A-Z]", complaint)):
    print(json.dumps({"error": code[1]}))
sys.stderr.write(complaint)
sys.exit(process.returncode)
