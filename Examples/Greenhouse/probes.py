#!/usr/bin/env python3
"""Stands in for the soil probes: a publisher that knows nothing of Busbar. Soil dries unless its valve is open."""

import argparse
import json
import random
import time

import hardware
import zmq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zones", nargs="*", default=["north", "south", "east", "west"])
    parser.add_argument("--bind", default="tcp://127.0.0.1:5560")
    options = parser.parse_args()

    moisture = {zone: random.uniform(35, 50) for zone in options.zones}
    with zmq.Context() as context, context.socket(zmq.PUB) as publisher:
        publisher.bind(options.bind)
        while True:
            for zone in moisture:
                change = 2 if hardware.is_open(zone) else -random.uniform(0.1, 0.5)
                moisture[zone] = min(max(moisture[zone] + change, 0), 100)
                publisher.send_multipart([zone.encode(), reading(zone, moisture[zone])])
            time.sleep(0.5)


def reading(zone: str, moisture: float) -> bytes:
    if hardware.fault(zone) == "garbage":
        return b"ERR 17 \xff\xfe"
    celsius = random.gauss(22, 0.2)
    return json.dumps({"moisture": round(moisture, 1), "celsius": round(celsius, 1), "firmware": "2.4"}).encode()


if __name__ == "__main__":
    main()
