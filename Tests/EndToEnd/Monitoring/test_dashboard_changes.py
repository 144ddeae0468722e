"""The dashboard's live feed of changes."""

from selenium.webdriver import Keys


def test_the_feed_filters_and_pauses(page):
    page.client.must("counter.add", "first", {"amount": 1})
    page.client.must("kv.set", "other", {"value": 1})
    page.open("changes")
    page.sees("td .key", "other", "first")
    page.press("/", "counter/", Keys.TAB)
    page.sees("td .key", "first")
    page.press("p")
    page.sees("h2", "Paused")
    page.client.must("counter.add", "second", {"amount": 1})
    page.reads("head 3")
    assert page.texts("td .key") == ["first"]
    page.press("p")
    page.sees("td .key", "second", "first")


def test_the_feed_samples_a_flood_and_says_how_much_it_skipped(page):
    page.open("changes")
    page.sees("h2", "Live")
    page.press("p")
    page.sees("h2", "Paused")
    for _ in range(500):
        page.client.post("counter.add", "door", {"amount": 1})
    assert all(page.client.reply()["ok"] for _ in range(500))
    page.press("p")
    seqs = [str(seq) for seq in range(500, 0, -1)]
    page.sees("td:first-child", *seqs[:50], "400 changes skipped to keep up", *seqs[-50:])


def test_the_feed_is_filtered_by_plugin_and_status_however_many_readings_follow(page):
    page.client.count("door", "door")
    page.bake(state=1)
    page.bake(id="empty", delete=True)
    page.client.pour(("kv.set", f"reading-{number}", {"value": number}) for number in range(1500))
    page.open("changes")
    page.click('.toggles [value="counter"]')
    page.sees("td:first-child", "2", "1")
    page.click('.toggles [value="oven"]')
    page.sees("td:first-child", "4", "3", "2", "1")
    page.choose("status", "New")
    page.sees("td:first-child", "3", "1")
    page.client.count("door", "gate")
    page.sees("td .key", "gate", "left", "door")
    page.open("changes", query="?status=deleted")
    page.sees("td:first-child", "4")


def test_the_changes_of_a_batch_are_marked_and_lead_to_one_flow(page):
    page.client.count("alone")
    commands = [{"command": "counter.add", "key": key, "data": {"amount": 1}} for key in ("shelf", "cart")]
    page.client.must("bus.batch", data={"commands": commands}, id="move")
    page.open("changes")
    page.sees("td:nth-child(3)", "counter.add batch 2 to 3", "counter.add batch 2 to 3", "counter.add")
    page.click("td .key")
    page.sees(".timeline header .badge", "created", "batch 2 to 3")
    page.click('.timeline a[href^="#/flows/"]')
    page.sees(".step .key", "shelf", "cart")
    page.open("flows")
    page.sees("td:nth-child(4)", "Settled", "Settled")


def test_an_erasure_takes_its_entitys_states_off_a_feed_that_is_open(page):
    page.client.must("kv.set", "kept", {"value": 1})
    page.client.must("kv.set", "erased", {"value": 2})
    page.open("changes")
    page.sees("td.rest", '{"value": 2}', '{"value": 1}')
    page.client.read("erase", plugin="kv", key="erased")
    page.sees("td.rest", "erased", "erased", '{"value": 1}')
