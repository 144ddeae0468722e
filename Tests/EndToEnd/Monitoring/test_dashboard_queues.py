"""The dashboard's views of what waits: follow-ups, timers, workers and readers."""

from dashboard_kit import MARKUP


def test_a_parked_follow_up_shows_its_error_and_the_command_that_retries_it(page):
    page.bake(send=[{"command": "oven.cool", "key": "right"}])
    page.work(fail="The fan is stuck.")
    page.open()
    page.click(".concern a")
    page.reads("The fan is stuck.")
    (parked,) = page.client.read("parked")["parked"]
    page.sees(".terminal code", f"busbar retry '{parked['id']}'", f"busbar discard '{parked['id']}'")
    assert page.bus.run("retry", parked["id"]).returncode == 0
    page.reads("Nothing is parked")


def test_a_parked_follow_up_leads_to_those_that_it_holds_up(page):
    parked = page.jam()
    page.open("parked")
    page.sees(".holding", "It holds up 1 follow-up.")
    page.click(".holding a")
    page.sees("h1", "Pending")
    page.sees("td:first-child", "counter.reset", "oven.cool", "oven.cool")
    page.sees("td:nth-child(3)", f"the parked follow-up {parked}", "a worker", "its turn")
    page.client.read("discard", id=parked)
    page.work()
    page.work()
    page.reads("Nothing is pending")


def test_pending_follow_ups_are_paged(page):
    keys = [f"tray-{number}" for number in range(52)]
    page.bake(send=[{"command": "oven.cool", "key": key} for key in keys])
    page.open()
    page.sees("h1", "Overview")
    page.press("w")
    page.sees("td.name .key", *keys[:50])
    page.click('a[rel="next"]')
    page.sees("td.name .key", *keys[50:])


def test_named_workers_are_listed_with_the_highest_release_first(page):
    page.bus.connect().post("oven.bake", "left")
    page.client.read("work", plugin="oven", worker="attic:7", release=9, wait_ms=10_000)
    page.client.read("work", plugin="oven", worker="cellar:8", release=10)
    page.open("workers")
    page.sees('.card[data-key="oven"] td:nth-child(-n + 3)', "cellar:8", "10", "0", "attic:7", "9", "1")


def test_timers_workers_and_consumers_show_what_waits(page):
    page.client.must("counter.add", "door", {"amount": 1})
    page.client.read("changes", consumer="mirror", after=0)
    page.client.read(
        "schedule", name="nightly", command="counter.reset", key="door", after_ms=10**7, every_ms=5_400_000
    )
    page.bus.connect().post("oven.bake", "left")
    page.open("timers")
    page.sees("td:nth-child(n + 3)", "counter.reset", "door", "nightly", "every 1 h 30 min")
    page.open("workers")
    page.sees("td", "oven", "no worker", "1", "0", "0", "never")
    page.open("consumers")
    page.sees("td", "mirror", "behind", "0", "1", "")


def test_a_timer_that_is_overdue_says_what_it_waits_for(page):
    page.bake(send=[{"command": "oven.cool", "key": "right", "after_ms": 1}])
    for path in ["timers"], ["entities", "oven", "right"]:
        page.leave()
        page.open(*path)
        page.sees(".wait", "Waits for a worker.")


def test_a_group_leads_to_its_parked_change_and_that_to_its_entity(page):
    page.client.count("door", "gate", "door")
    first, _ = page.client.read("consume", group=MARKUP, topic="counter/")["deliveries"]
    page.client.read("consume", group=MARKUP, limit=0, done=[{"delivery": first["delivery"], "park": MARKUP}])
    page.open()
    page.sees(".concern span", "Groups have 1 parked change.")
    page.open("consumers")
    page.sees("td", MARKUP, "held up", "counter/", "3", "1", "1")
    page.click("td a.bad")
    page.sees(".parked :is(.holding a, .detail)", MARKUP, "seq 1", MARKUP)
    assert page.texts("main :is(img, script)") == []
    page.click('.holding a[href^="#/entities/"]')
    page.sees("h1", "door")
    page.sees(".timeline ins", "1")
    page.sees(".parked :is(.holding a, .detail)", MARKUP, "seq 1", MARKUP)


def test_a_cron_schedule_shows_its_next_firings_in_its_own_zone(page):
    nightly = {"name": "nightly", "command": "counter.reset", "key": "door", "at": "2037-03-26T12:00:00Z"}
    page.client.read("schedule", **nightly, cron="30 6 * * mon-fri", zone="Europe/Berlin")
    days = ["Mon 2037-03-30", "Tue 2037-03-31", "Wed 2037-04-01", "Thu 2037-04-02"]
    for path in ["timers"], ["entities", "counter", "door"]:
        page.leave()
        page.open(*path)
        page.reads("30 6 * * mon-fri in Europe/Berlin")
        page.sees(".upcoming li", "Fri 2037-03-27 06:30 GMT+1", *(f"{day} 06:30 GMT+2" for day in days))
