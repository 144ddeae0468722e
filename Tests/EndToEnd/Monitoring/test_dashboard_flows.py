"""The dashboard's latest flows, and the tree of one."""

from harness import HOUR_MS
from selenium.webdriver import Keys


def test_a_change_leads_to_the_tree_of_its_flow(page):
    count = {"command": "counter.add", "key": "loaves", "data": {"amount": 1}}
    page.bake(send=[count, {"command": "oven.cool", "key": "right"}])
    page.work(send=[{"command": "lease.release", "key": "door", "data": {"holder": "nobody"}}])
    page.open("changes", query="?topic=counter/")
    page.click('td a[href^="#/flows/"]')
    page.sees(".card > header .badge", "A step was refused")
    page.sees(".tree > li > .step .command", "oven.bake")
    page.sees(".tree > li > ul > li > .step .command", "counter.add", "oven.cool")
    page.sees(".tree ul ul :is(.command, .badge)", "lease.release", "refused")
    page.sees(".step[aria-current] .command", "counter.add")
    page.press("/", "unheard-of", Keys.ENTER)
    page.reads('No flow has the id "unheard-of"')


def test_a_flow_that_loops_is_cut_short_but_shows_the_step_that_is_stuck(page):
    again = [{"command": "oven.turn", "key": "left"}]
    page.bake(send=again)
    for _ in range(219):
        page.work(send=again)
    page.work(fail="Dizzy.")
    page.open("flows", "bake")
    page.sees(".step .badge", *["done"] * 200, "parked")
    page.reads("20 of the steps are left out.")
    page.reads("Steps more than 10 deep are drawn side by side.")


def test_a_flows_steps_show_what_they_wait_for_or_when_they_ended(page):
    parked = page.jam()
    page.open("flows", "bake")
    page.sees(".step .badge", "done", "gave up", "parked", "pending", "pending", "pending")
    page.sees(".wait", f"Waits for the parked follow-up {parked}.", "Waits for a worker.", "Waits for its turn.")
    page.reads("gave_up: unknown_command", ".step.is-warn .failure")
    times = [step["time"] for step in page.client.read("trace", id="bake")["steps"][:2]]
    assert page.evaluate("[...document.querySelectorAll('.step time')].map((node) => node.dateTime)") == times
    page.click(".wait .bad a")
    page.sees(".step[aria-current] .badge", "parked")


def test_a_flow_is_stuck_behind_another_flows_parked_follow_up(page):
    page.jam()
    page.bus.connect().post("oven.bake", "left", id="later")
    (task,) = [task for task in (page.client.take(), page.client.take()) if task["id"] == "later"]
    page.client.report(task, send=[{"command": "counter.reset", "key": "right"}])
    page.open("flows", "later")
    page.sees(".card > header .badge", "Stuck")


def test_a_step_that_waits_for_a_retry_shows_its_attempts(page):
    page.bus.config.write_text(page.bus.config.read_text().replace("attempts = 1", 'first = "1h"'))
    page.client.read("reload")
    page.bake(send=[{"command": "oven.cool", "key": "right"}])
    page.work(fail="The fan is stuck.")
    page.open("flows", "bake")
    page.sees(".wait", "Waits for a retry, after 1 attempt.")


def test_a_flow_goes_on_through_its_timers_and_is_stuck_while_one_of_their_steps_is_parked(page):
    cool = {"command": "oven.cool", "key": "left", "after_ms": 1}
    page.bake(send=[cool, cool | {"command": "oven.clean", "after_ms": HOUR_MS, "name": "clean"}])
    page.work(send=[{"command": "oven.vent", "key": "left"}])
    page.work(fail="The fan is stuck.")
    page.open("flows", "bake")
    page.sees(".card > header .badge", "Stuck")
    page.sees(".timer .step :is(.command, .badge)", "oven.cool", "done", "oven.vent", "parked", "oven.clean", "set")
    page.reads("Due in 59 min", ".wait")
    page.client.read("retry", id=page.client.read("parked")["parked"][0]["id"])
    page.work()
    page.sees(".card > header .badge", "Waits for a timer")


def test_a_chain_of_timers_that_is_too_long_to_draw_is_still_stuck_and_leads_on(page):
    again = [{"command": "oven.turn", "key": "left", "after_ms": 1}]
    page.bake(send=again)
    for _ in range(22):
        page.work(send=again)
    page.work(fail="Dizzy.")
    page.open("flows", "bake")
    page.sees(".card > header .badge", "Stuck")
    page.reads("A step beyond those that are drawn is parked.")
    page.click('.step a[href^="#/flows/"]')
    page.sees(".step .badge", "done", "done", "parked")


def test_the_latest_flows_are_filtered_by_plugin_and_status_however_many_readings_follow(page):
    refusal = {"command": "lease.release", "key": "door", "data": {"holder": "nobody"}}
    page.bake("refused", id="first", state=1, send=[refusal])
    page.bake("stuck", id="second", state=1, send=[{"command": "counter.halve", "key": "k"}])
    page.bake("settled", id="third", state=1)
    page.client.pour(("kv.set", f"reading-{number}", {"value": number}) for number in range(1000))
    page.open("flows")
    page.sees("td:nth-child(2)", *["kv.set"] * 25)
    page.click('.toggles [value="oven"]')
    page.sees("td:nth-child(4)", "Settled", "Stuck", "A step was refused")
    page.choose("status", "Stuck")
    page.sees("td:nth-child(3)", "stuck")
    page.reads("unknown_command", ".culprit")
    page.open("flows", query="?plugins=lease&status=refused")
    page.sees("td:nth-child(3)", "refused")
    page.sees(".toggles label:has(:checked), option:checked", "A step was refused", "lease")


def test_a_timer_that_is_overdue_says_in_its_flow_what_it_waits_for(page):
    page.bake(send=[{"command": "oven.cool", "key": "right", "after_ms": 1}])
    page.open("flows", "bake")
    page.sees(".card > header .badge", "Running")
    page.sees(".wait", "Waits for a worker.")
