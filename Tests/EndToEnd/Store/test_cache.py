"""A store that is larger than its cache, whose rows a second thread reads ahead of their commands."""

import random
from collections import Counter
from pathlib import Path

from harness import ONE, assert_succeeded


def test_pipelined_commands_see_the_latest_state_of_entities_that_keep_leaving_the_cache(new_bus):
    bus = new_bus('[store]\ncache = "1MiB"').up()
    client, dice = bus.connect(), random.Random(1)
    keys = [f"{dice.randrange(30_000):05}" for _ in range(90_000)]
    client.pour((("counter.add", key, ONE) for key in keys), window=1000)

    threads = [each.read_text().strip() for each in Path(f"/proc/{bus.process.pid}/task").glob("*/comm")]
    assert "fetch" in threads
    pages = client.pages("list", plugin="counter", limit=10_000)
    assert {each["key"]: each["state"]["value"] for page in pages for each in page["entities"]} == Counter(keys)
    assert bus.down() == 0
    assert (bus.data / "busbar.db-wal").stat().st_size == 0
    assert_succeeded(bus.tool("verify"))
