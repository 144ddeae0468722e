#!/usr/bin/env python3
"""Keeps the kv entry quiet/NAME for as long as sensor/NAME has stopped publishing."""

import sys

import busbar


def main() -> None:
    with busbar.Client() as bus:
        quiet = read_alarms(bus)

        def recover(gone: busbar.Gone) -> None:
            print(f"Alarms may have been missed. {gone.message}", file=sys.stderr)
            # A restore takes the alarms back too.
            quiet.clear()
            quiet.update(read_alarms(bus))

        for change in bus.follow("kv/sensor/", consumer="sensor-alarm", on_gone=recover):
            alarm = "quiet/" + change.key.removeprefix("sensor/")
            # An id made from the change has it acted on once, however often it is read.
            id = f"sensor-alarm/{change.store}/{change.seq}"
            if busbar.Notice("expired") in change.notices:
                quiet[alarm] = change.seq
                if not bus.send("kv.set", alarm, {"value": {"since": change.time, "seq": change.seq}}, id=id).duplicate:
                    print(f"{change.key} has gone quiet", flush=True)
            elif change.state and quiet.get(alarm, change.seq) < change.seq:
                del quiet[alarm]
                if not bus.send("kv.delete", alarm, id=id).duplicate:
                    print(f"{change.key} is back", flush=True)


def read_alarms(bus: busbar.Client) -> dict[str, int]:
    """The seq at which each quiet sensor expired.

    Changes can come again after a crash, and an older reading must not clear a newer alarm.
    """
    return {alarm.key: alarm.state["value"]["seq"] for alarm in bus.entities("kv", "quiet/")}


if __name__ == "__main__":
    main()
