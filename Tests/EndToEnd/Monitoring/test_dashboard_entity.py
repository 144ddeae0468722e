"""The dashboard's page of one entity."""

import re

from harness import HOUR_MS, wait_until


def test_a_history_shows_differences_in_which_numbers_keep_every_digit(page):
    big = 2**70
    page.client.must("kv.set", "k", {"value": {"big": big, "same": 1, "old": [1]}})
    page.client.must("kv.set", "k", {"value": {"big": big + 1, "same": 1, "__proto__": None}})
    page.client.must("kv.delete", "k")
    page.open("entities", "kv", "k")
    page.sees(".timeline > li > header .badge", "deleted", "created")
    page.sees('[data-key="2"] .differences dt', "value.big", "value.__proto__", "value.old")
    page.sees('[data-key="2"] del', str(big), "[1]")
    page.sees('[data-key="2"] ins', str(big + 1), "null")


def test_the_last_change_on_a_page_of_history_is_compared_with_the_one_before(page):
    for _ in range(30):
        page.client.must("counter.add", "door", {"amount": 1})
    page.open("entities", "counter", "door")
    page.sees(".timeline > li:last-child :is(del, ins)", "5", "6")
    page.click('a[rel="next"]')
    page.sees(".timeline ins", "5", "4", "3", "2", "1")


def test_a_history_has_refusals_and_idle_commands_in_their_place_on_every_page(page):
    for number in range(9):
        page.bake(id=f"change-{number}", state=number)
        page.bake(id=f"refusal-{number}", refuse={"reason": "hot", "message": f"{number} is too hot."})
        page.bake(id=f"idle-{number}")
    page.open("entities", "oven", "left")
    page.sees(".timeline .badge", *["no change", "refused"] * 8, "no change")
    page.sees(".timeline > li:nth-child(2) .failure", "refused: hot 8 is too hot.")
    page.sees(".timeline del", *"76543210")
    page.click('a[rel="next"]')
    page.sees(".timeline .badge", "refused", "created")
    page.choose("show", "Changes only")
    page.sees(".timeline ins", *"876543210")
    assert page.texts(".timeline .badge") == ["created"]


def test_an_entity_shows_what_it_sent_what_is_aimed_at_it_and_what_failed(page):
    cool = {"command": "oven.cool", "key": "right"}
    later = cool | {"data": {"is": "later"}, "after_ms": HOUR_MS, "name": "night"}
    page.bake(state=1, send=[cool, cool | {"data": {"is": "behind"}}, later])
    page.work(fail="The fan is stuck.")
    detail = "The worker failed: The fan is stuck."
    page.bus.connect().submit("oven.bake", "right")
    for key in "left", "right":
        page.open("entities", "oven", key)
        page.sees("h1", key)
        page.sees(".parked :is(h2 > *, .detail)", "oven.cool", "right", "from oven left", detail)
        page.sees('[data-key="Pending"] .json', '{"is": "behind"}')
        page.reads("Waits for the parked follow-up", '[data-key="Pending"]')
        page.sees('[data-key="Timers"] :is(.chip, .json)', "night", '{"is": "later"}')
    page.sees('[data-key="Latest failures"] .detail', detail)
    page.sees(".concern", "1 command from clients is waiting or running.")
    page.reads("It does not exist")


def test_any_number_of_a_state_is_plotted_as_it_changes(page):
    for number, level in enumerate([5, -2.5, None, 8]):
        page.bake(id=f"bake-{number}", state={"fixed": 1, "trays": [{"level": level}], "name": "3"})
    page.open("entities", "oven", "left")
    page.sees('[name="plot"] option', "fixed", "trays.0.level")
    page.sees('[data-key="plot"] b', "8", "-2.5", "8")
    line = page.evaluate("document.querySelector('[data-key=plot] .line').getAttribute('d')")
    heights = [float(height) for height in re.findall(r"(?:M\S+ |V)([\d.]+)", line)]
    assert (line.count("M"), sorted(heights)) == (2, [heights[2], heights[0], heights[1]])
    page.bake(id="more", state={"fixed": 1, "trays": [{"level": 2**70}]})
    page.sees('[data-key="plot"] b', str(2**70), "-2.5", str(2**70))
    page.choose("plot", "fixed")
    page.sees('[data-key="plot"] b', "1", "1", "1")
    assert page.browser.current_url.endswith("?plot=fixed")


def test_an_entity_is_shown_as_of_a_time(page):
    page.client.count("door", "door")
    time = page.client.read("history", plugin="counter", key="door")["changes"][0]["time"]
    wait_until(lambda: page.client.count("other") or page.client.read("changes")["changes"][-1]["time"] > time)
    page.client.count("door")
    page.open("entities", "counter", "door", query=f"?at={time}")
    page.sees(".card > pre", '{"value": 2}', '{"value": 3}')
    page.sees(".timeline ins", "2", "1")
    page.sees('[data-key="plot"] b', "2", "1", "2")


def test_an_erasure_takes_the_past_off_a_page_that_is_open(page):
    for value in 70707, 80808:
        page.client.must("kv.set", "k", {"value": value})
    page.open("entities", "kv", "k")
    page.sees('[data-key="plot"] b', "80808", "70707", "80808")
    page.client.read("erase", plugin="kv", key="k")
    page.sees(".timeline .badge", "erased", "erased", "erased")
    page.sees('[data-key="plot"]')
    assert not re.search("70707|80808", page.texts("main")[0])
    page.open("changes", query="?status=erased")
    page.sees("td .badge", "erased", "erased", "erased")
