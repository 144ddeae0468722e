"""Looks for text in all that a store holds."""

from contextlib import suppress

from harness import wait_until


def wait_for_erasures(client):
    wait_until(lambda: client.read("stats")["erasing"] == 0, 60)


def erase(client, plugin="oven", key="left"):
    """Returns the erasure's seq, once the bytes are said to be gone."""
    seq = client.read("erase", plugin=plugin, key=key)["seq"]
    wait_for_erasures(client)
    return seq


def traces(request, bus, texts):
    """Those of the texts that are in a file of the data folder, or in a live row of the daemon's PostgreSQL schema."""
    held = []
    for file in bus.data.iterdir():
        with suppress(FileNotFoundError):
            held.append(file.read_bytes())
    schema = bus.config.read_text().partition('schema = "')[2].partition('"')[0]
    rows = request.getfixturevalue("server").dump(schema, "--data-only") if schema else ""
    return {text for text in texts if text.encode().hex() in rows or any(text.encode() in each for each in held)}
