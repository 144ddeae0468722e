"""What holds for every view of the dashboard."""

import zmq
from dashboard_kit import MARKUP
from feed_kit import table
from harness import unused_endpoint, wait_until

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
    "links": "Links",
    "pending": "Pending",
}


def test_every_view_has_its_own_url_and_its_own_key(page):
    page.open("nowhere")
    page.sees("h1", "No such view")
    for key, (path, title) in zip("1234567890flw", VIEWS.items(), strict=True):
        page.press(key)
        page.sees("h1", title)
        assert page.browser.current_url.endswith(f"/#/{path}")
        wait_until(lambda: page.texts("main .card"))
    page.browser.back()
    page.browser.refresh()
    page.sees("h1", "Links")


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
    (delivery,) = page.client.read("consume", group=MARKUP)["deliveries"]
    page.client.read("consume", group=MARKUP, limit=0, done=[{"delivery": delivery["delivery"], "park": MARKUP}])
    zone = "America/Argentina/Buenos_Aires"
    page.client.read("schedule", name=MARKUP, command="oven.bake", key=MARKUP, cron="0 0 29 2 *", zone=zone)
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
    page.sees(".timeline .command", "oven.cool", "oven.bake")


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
