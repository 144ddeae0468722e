"""The dashboard of a real daemon, in Chromium."""

import os
import shutil
from urllib.parse import quote

import pytest
import zmq
from feed_kit import STORE, publisher_at, table
from harness import unused_endpoint, unused_port, wait_until
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script></td>\"'&amp;/?#%"
VIEWS = {
    "": "Overview",
    "plugins": "Plugins",
    "entities": "Entities",
    "changes": "Changes",
    "flows": "Flows",
    "parked": "Parked",
    "timers": "Timers",
    "workers": "Workers",
    "consumers": "Consumers",
    "rejected": "Rejected inputs",
    "feeds": "Feeds",
}


@pytest.fixture(scope="module")
def browser():
    # Without a driver's path, Selenium would go and download one.
    driver = shutil.which("chromedriver")
    assert driver, "These tests need Debian's chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    for flag in ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1280,900"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


class Dashboard:
    def __init__(self, browser, bus, port, push):
        self.browser, self.bus, self.port, self.push = browser, bus, port, push
        self.client = bus.connect()

    def open(self, *path, query="", login=""):
        route = "/".join(quote(part, safe="") for part in path)
        self.browser.get(f"http://{login}127.0.0.1:{self.port}/#/{route}{query}")

    def evaluate(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def sees(self, selector, *expected):
        """Waits until the elements that match have just these texts."""
        try:
            wait_until(lambda: self.texts(selector) == list(expected))
        except AssertionError:
            assert self.texts(selector) == list(expected)

    def reads(self, text, selector="main"):
        wait_until(lambda: any(text in each for each in self.texts(selector)))

    def click(self, selector):
        wait_until(lambda: self.browser.find_elements("css selector", selector))[0].click()

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def work(self, **report):
        """Reports on the oven's next task."""
        (task,) = self.client.read("work", plugin="oven", wait_ms=10_000)["tasks"]
        self.client.read("work", plugin="oven", limit=0, done=[{"task": task["task"], **report}])

    def bake(self, key="left", **report):
        """Runs `oven.bake`, with the id `bake`, to the report given."""
        caller = self.bus.connect()
        caller.post("oven.bake", key, id="bake")
        self.work(**report)
        return caller.reply()


@pytest.fixture
def new_dashboard(browser, new_bus):
    def make(settings="", **options):
        port, push = unused_port(), unused_endpoint()
        listen = f'http = "127.0.0.1:{port}"\npush = "{push}"\n'
        bus = new_bus(f"{listen}[retry]\nattempts = 1\n[workers.oven]\n{settings}", **options)
        (bus.folder / "http.password").write_text("sesame\n")
        return Dashboard(browser, bus.up(), port, push)

    yield make
    browser.get("about:blank")
    # This takes in exceptions, and breaches of the content security policy.
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def page(new_dashboard):
    return new_dashboard()


def test_every_view_has_its_own_url_and_its_own_key(page):
    page.open("nowhere")
    page.sees("h1", "No such view")
    for key, (path, title) in zip("1234567890f", VIEWS.items(), strict=True):
        page.press(key)
        page.sees("h1", title)
        assert page.browser.current_url.endswith(f"/#/{path}")
        wait_until(lambda: page.texts("main .card"))
    page.browser.back()
    page.browser.refresh()
    page.sees("h1", "Rejected inputs")


def test_the_overview_charts_commands_latency_and_errors(page):
    page.open()
    page.sees("#health", "Healthy")
    page.client.must("counter.add", "door", {"amount": 1})
    page.client.ask("counter.add", "door", {"amount": "many"})
    page.sees('tr[data-key="counter"] td:nth-child(n + 3)', "1", "0", "1")
    page.reads("counter", ".legend")
    page.reads("bad_data", ".legend")
    assert len(page.texts('.chart .bars[d^="M"]')) == 2
    assert len(page.texts('.chart .line[d^="M"]')) == 3


def test_a_plugin_shows_its_arguments_whatever_schema_a_worker_announces(page):
    trays = {"type": "array", "items": {"type": "object", "properties": {"size": {"type": "integer", "minimum": 1}}}}
    odd = {"properties": {"a": None, "b": True, "c": {"type": {"toString": 1}}}, "required": 7}
    commands = [
        {"name": "bake", "summary": MARKUP, "schema": {"properties": {"trays": trays}, "required": ["trays"]}},
        {"name": "odd", "schema": odd},
    ]
    page.client.read("work", plugin="oven", limit=0, commands=commands)
    page.open("plugins")
    page.click('a[href="#/plugins/oven"]')
    page.sees("h2", "oven.bake", "oven.odd")
    page.sees(
        ".card:first-child td",
        *["trays", "array of object", "required", ""],
        *["trays[].size", "integer", "optional", "minimum 1"],
    )
    page.reads(MARKUP)


def test_the_routes_of_an_application_are_drawn(new_dashboard):
    page = new_dashboard(program="diner")
    pairs = {(route["from"], route["to"]) for route in page.client.read("describe")["routes"]}
    assert ("order", "stock") in pairs
    page.open("plugins")
    assert set(wait_until(lambda: page.texts(".routes a"))) == {name for pair in pairs for name in pair}
    assert len(page.texts(".routes .arrow")) == len(pairs)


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
    page.press(Keys.TAB * (len(page.texts(".tabs a")) + 1))
    page.client.must("counter.add", "door-1", {"amount": 1})
    page.sees("td a", "door-1", *doors[10:20])
    page.press(Keys.ENTER)
    page.sees("h1", "door-10")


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


def test_a_change_leads_to_the_tree_of_its_flow(page):
    count = {"command": "counter.add", "key": "loaves", "data": {"amount": 1}}
    page.bake(send=[count, {"command": "oven.cool", "key": "right"}])
    page.work(send=[{"command": "lease.release", "key": "door", "data": {"holder": "nobody"}}])
    page.open("changes", query="?topic=counter/")
    page.click('td a[href^="#/flows/"]')
    page.sees(".card > header .badge", "Settled")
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


def jam(page, key="right"):
    """Starts the flow `bake`, whose follow-ups end or wait in every way but a retry. Returns the parked one's id."""
    lost, count = {"command": "counter.halve", "key": key}, {"command": "counter.reset", "key": key}
    cool = {"command": "oven.cool", "key": key}
    page.bake(send=[lost | {"key": "other", "attempts": 1}, lost, count, cool, cool])
    return wait_until(lambda: page.client.read("parked")["parked"])[0]["id"]


def test_a_flows_steps_show_what_they_wait_for_or_when_they_ended(page):
    parked = jam(page)
    page.open("flows", "bake")
    page.sees(".step .badge", "done", "gave up", "parked", "pending", "pending", "pending")
    page.sees(".wait", f"Waits for the parked follow-up {parked}.", "Waits for a worker.", "Waits for its turn.")
    page.reads("gave_up: unknown_command", ".step.is-warn .failure")
    times = [step["time"] for step in page.client.read("trace", id="bake")["steps"][:2]]
    assert page.evaluate("[...document.querySelectorAll('.step time')].map((node) => node.dateTime)") == times
    page.click(".wait .bad a")
    page.sees(".step[aria-current] .badge", "parked")


def test_a_flow_is_stuck_behind_another_flows_parked_follow_up(page):
    jam(page)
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


def test_a_parked_follow_up_leads_to_those_that_it_holds_up(page):
    parked = jam(page)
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
    page.sees("td .key", *keys[:50])
    page.click('a[rel="next"]')
    page.sees("td .key", *keys[50:])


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


def test_a_feed_shows_its_state_and_a_sample_of_what_it_rejected(new_dashboard):
    endpoint = unused_endpoint()
    numbered = STORE + 'frame = 1\nlatest = true\nsequence = { frame = 2, format = "text" }'
    page = new_dashboard(table("tanks", endpoint, numbered))
    page.open()
    page.reads("No publisher is connected to tanks.")
    page.click(".concern a")
    page.sees('[data-key="tanks"] td:is(:nth-child(2), :last-child)', "disconnected", "never")
    publisher, markup = publisher_at(page.bus, endpoint), MARKUP[:50]
    publisher.send_multipart([MARKUP.encode(), b"1", b"1"])
    publisher.send_multipart([MARKUP.encode(), markup.encode() + b"\xff", b"5"])
    page.sees('[data-key="tanks"] td:not(:nth-child(3), :last-child)', "tanks", "connected", "2", "1", "3", "0")
    for view in "feeds", "rejected":
        page.open(view)
        page.sees("h1", VIEWS[view])
        page.sees(".evidence:last-child code", markup + r"\xff")
        page.reads(markup, ".evidence:first-of-type code")
        assert page.texts("main :is(img, script)") == []


def fill_with_markup(page):
    """Returns each view that shows some of it."""
    follow_ups = [{"command": "oven.cool", "key": MARKUP}, {"command": "oven.burn", "key": MARKUP + "2"}]
    follow_ups.append(follow_ups[-1])
    timer = {"command": "oven.cool", "key": MARKUP, "name": MARKUP, "after_ms": 600_000}
    page.bake(MARKUP, state={MARKUP: MARKUP}, send=[*follow_ups, timer])
    page.work(refuse={"reason": "hot", "message": MARKUP})
    page.work(fail=MARKUP)
    page.client.read("changes", consumer=MARKUP, after=0)
    page.client.read("work", plugin="oven", worker=MARKUP)
    page.bus.open_socket(zmq.PUSH, page.push).send_json({"command": "kv.delete", "key": "k", MARKUP: 1})
    lists = [[name] for name in ["changes", "flows", "parked", "timers", "consumers", "rejected", "pending", "workers"]]
    return [["entities", "oven"], ["entities", "oven", MARKUP], ["flows", "bake"], *lists]


def test_markup_in_keys_states_and_errors_stays_text(page):
    for path in fill_with_markup(page):
        page.browser.get("about:blank")
        page.open(*path)
        page.reads("<img src=x onerror=alert(1)>", "main .card")
        assert page.texts("main :is(img, script)") == [], path
    page.open("flows", "bake")
    page.sees(".step.is-warn .failure", f"refused: hot {MARKUP}")
    page.click(".step .key")
    page.sees("h1", MARKUP)
    page.sees(".timeline .command", "oven.bake")


def test_no_view_is_wider_than_a_phone(new_dashboard):
    page = new_dashboard(table("long-name" * 7, unused_endpoint()))
    paths = [[], ["plugins"], ["plugins", "kv"], ["feeds"], *fill_with_markup(page)]
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        for path in paths:
            page.browser.get("about:blank")
            page.open(*path)
            wait_until(lambda: page.texts("main .card"))
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")) < 128

    page.open()
    page.sees("#theme", "Theme: system")
    for scheme in ["light", "dark"]:
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        assert is_dark() == (scheme == "dark")
    page.click("#theme")
    page.browser.refresh()
    page.sees("#theme", "Theme: light")
    assert not is_dark()


def test_the_page_says_when_the_daemon_is_gone_and_goes_on_when_it_is_back(page):
    page.client.must("counter.add", "before", {"amount": 1})
    page.open("changes")
    page.sees("td .key", "before")
    page.bus.crash()
    page.reads("The daemon is not answering.", '[role="alert"]')
    assert page.texts("#health, td .key") == ["Not answering", "before"]
    page.bus.up().connect().must("counter.add", "after", {"amount": 1})
    page.sees("td .key", "after", "before")
    page.sees('[role="alert"]', "")


def test_the_page_says_why_data_is_hidden(new_dashboard):
    page = new_dashboard()
    page.bus.config.write_text(page.bus.config.read_text() + '[clients.panel]\nuser = "nobody"\n')
    page.client.read("reload")
    for path in ["entities", "changes", "rejected"]:
        page.open(path)
        page.sees("h1", VIEWS[path])
        page.reads("security.http_password_file")


def test_the_page_works_behind_its_password(new_dashboard):
    page = new_dashboard('[security]\nhttp_password_file = "http.password"')
    page.client.must("counter.add", "door", {"amount": 1})
    page.open("entities", "counter", login="anyone:sesame@")
    page.sees("td .key", "door")
