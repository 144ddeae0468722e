"""The dashboard's list of entities."""

from dashboard_kit import MARKUP
from harness import wait_until
from selenium.webdriver import Keys


def test_entities_are_paged_searched_and_opened_by_keyboard(page):
    doors = [f"door-{number:02}" for number in range(52)]
    for key in [*doors, "lamp"]:
        page.client.must("counter.add", key, {"amount": 1})
    page.open("entities")
    page.sees("td a", *doors[:50])
    page.click('a[rel="next"]')
    page.sees("td a", *doors[50:], "lamp")
    page.press("/", "door-1")
    page.sees("td a", *doors[10:20])
    assert page.browser.current_url.endswith("?prefix=door-1")
    page.press(Keys.TAB * (len(page.texts("main :is(.query :is(input, button), .tabs a, th a)")) + 1))
    page.client.must("counter.add", "door-1", {"amount": 1})
    page.sees("td a", "door-1", *doors[10:20])
    page.press(Keys.ENTER)
    page.sees("h1", "door-10")


ORDERS = {
    "a": {"status": "open", "total": 12},
    "b": {"status": "on hold", "total": 2**70 + 1},
    "c": {"status": "open", "total": 3},
    "d": {"status": "open", "total": 2**70},
    "e": {"total": 40},
}


def store(page, values):
    page.client.pour(("kv.set", key, {"value": value}) for key, value in values.items())
    page.open("entities", "kv")


def search(page, where, by=""):
    for name, text in ("where", where), ("by", by):
        page.click(f'[name="{name}"]')
        page.evaluate("document.activeElement.value = ''")
        page.press(text)
    page.press(Keys.ENTER)


def test_entities_are_filtered_in_the_short_form_or_by_json(page):
    store(page, ORDERS)
    for where, keys in {
        "value.status=open value.total >= 10": "ad",
        'value.status="on hold"': "b",
        "value.total>3 value.total<=40": "ae",
        "value.status!=open": "be",
        f"value.total={2**70 + 1}": "b",
        '{"value.status": {"exists": false}}': "e",
    }.items():
        search(page, where)
        page.sees("td .key", *keys)
    page.sees("h2", "1 entity")
    page.browser.refresh()
    page.sees("td .key", "e")


def test_a_column_sorts_both_ways_and_on_every_page(page):
    store(page, {f"k{number:02}": {"a.b": (number * 7) % 52} for number in range(52)})
    page.sees("th", "Key", "Version", r"value.a\.b")
    page.click("th.field a")
    page.sees("td.field", *map(str, range(50)))
    page.click('th[aria-sort="ascending"] a')
    page.sees("td.field", *map(str, range(51, 1, -1)))
    page.click('a[rel="next"]')
    page.sees("td.field", "1", "0")
    page.click("th.name a")
    page.sees("td .key", *(f"k{number:02}" for number in range(50)))


def test_a_count_by_a_field_leads_to_each_groups_entities(new_dashboard):
    page = new_dashboard('[[index]]\nname = "by-status"\nplugin = "kv"\nfields = ["value.status"]')
    wait_until(lambda: page.client.read("stats")["indexes"]["by-status"]["ready"])
    store(page, ORDERS)
    search(page, "value.total>3", by="value.status")
    page.sees('[data-key="groups"] td:not(:last-child)', '"open"', "2", "null or missing", "1", '"on hold"', "1")
    page.click('[data-key="groups"] tr:last-child a')
    page.sees("td .key", "b")
    page.reads("by the index by-status")
    assert page.evaluate("document.querySelector('[name=where]').value") == 'value.total>3 value.status="on hold"'


def test_a_search_that_is_malformed_or_too_large_says_why(page):
    store(page, {f"k{number}": number for number in range(10_001)})
    search(page, "value=1 open")
    page.reads("The filter cannot be read from open on.", ".failure")
    search(page, '{"value": {"near": 3}}')
    error = page.client.ask("bus.find", data={"plugin": "kv", "where": {"value": {"near": 3}}})["error"]
    page.sees(".failure", f"bad_data {error['message']}")
    search(page, "", by="value")
    error = page.client.ask("bus.count", data={"plugin": "kv", "by": "value"})["error"]
    page.sees(".failure", f"too_large {error['message']}")
    search(page, "value=7")
    page.sees("td .key", "k7")
    page.reads("it does not refresh by itself")


def test_markup_in_names_and_values_stays_text_in_columns_and_counts(page):
    store(page, {"a": {MARKUP: MARKUP}, "b": {MARKUP: 1}})
    page.sees("th.field", f"value.{MARKUP}")
    search(page, "", by=f"value.{MARKUP}")
    page.click('[data-key="groups"] tr:last-child a')
    page.sees("td .key", "a")
    assert page.texts("main :is(img, script)") == []
