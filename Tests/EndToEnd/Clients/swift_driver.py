"""The Swift client's driver, as in client_kit.py. The command line, $BUSBAR_PROGRAM, is built on that client."""

import json
import os
import re
import subprocess
import sys


def lines(command, count, id=None):
    for amount in range(1, int(count) + 1):
        request = {"command": command, "key": "till", "data": {"amount": amount}}
        yield json.dumps(request | {"id": f"{id}{amount}"} if id else request) + "\n"


action, *operands = sys.argv[1:]
arguments = {
    "send": ["send", "counter.add", operands[0], "amount=1"],
    "follow": ["watch", "--after", operands[0]],
    "pour": ["send", "--file", "-"],
}[action]
command = [os.environ["BUSBAR_PROGRAM"], *arguments, "--timeout", "30s"]
pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
with subprocess.Popen(command, text=True, **pipes) as process:
    process.stdin.writelines(lines(*operands) if action == "pour" else [])
    process.stdin.close()
    for value in map(json.loads, process.stdout):
        if action == "follow":
            print(json.dumps({"seq": value["seq"]}), flush=True)
        elif value["ok"]:
            print(json.dumps({"state": value["state"], "duplicate": value.get("duplicate", False)}))
        else:
            print(json.dumps({"error": value["error"]["code"]}))
    complaint = process.stderr.read()
if action == "follow" and (code := re.search(r"^busbar: ([a-z_]+)(?: \(\w+\))?: ", complaint, re.MULTILINE)):
    print(json.dumps({"error": code[1]}))
sys.stderr.write(complaint)
sys.exit(process.returncode)
