"""The dashboard of a real daemon, in Chromium."""

import os
import shutil
from urllib.parse import quote

from harness import wait_until
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script></td>\"'&amp;/?#%"


def chromium():
    # Without a driver's path, Selenium would go and download one.
    driver = shutil.which("chromedriver")
    assert driver, "These tests need Debian's chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    for flag in ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1280,900"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Page:
    """A browser's view of the dashboard at a port."""

    def __init__(self, browser, port):
        self.browser, self.port = browser, port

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
            assert (found := self.texts(selector)) == list(expected), found

    def reads(self, text, selector="main"):
        try:
            wait_until(lambda: any(text in each for each in self.texts(selector)))
        except AssertionError:
            assert text in (found := "\n".join(self.texts(selector))), found

    def click(self, selector):
        self._use(selector, lambda element: element.click())

    def choose(self, name, text):
        self._use(f'select[name="{name}"]', lambda element: Select(element).select_by_visible_text(text))

    def _use(self, selector, action):
        def attempt():
            try:
                for element in self.browser.find_elements("css selector", selector)[:1]:
                    action(element)
                    return True
            except StaleElementReferenceException:
                return False  # A refresh has replaced it.

        wait_until(attempt)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def leave(self):
        self.browser.get("about:blank")
        # This takes in exceptions, and breaches of the content security policy.
        errors = [entry for entry in self.browser.get_log("browser") if entry["source"] != "network"]
        assert errors == [], errors


class Dashboard(Page):
    """A page with its daemon, whose plugin `oven` the test serves."""

    def __init__(self, browser, bus, port, push):
        super().__init__(browser, port)
        self.bus, self.push = bus, push
        self.client = bus.connect()

    def work(self, **report):
        """Reports on the oven's next task."""
        (task,) = self.client.read("work", plugin="oven", wait_ms=10_000)["tasks"]
        self.client.read("work", plugin="oven", limit=0, done=[{"task": task["task"], **report}])

    def bake(self, key="left", id="bake", **report):
        """Runs `oven.bake` to the report given."""
        caller = self.bus.connect()
        caller.post("oven.bake", key, id=id)
        self.work(**report)
        return caller.reply()

    def jam(self, key="right"):
        """Starts the flow `bake`, whose follow-ups end or wait in all ways but a retry. Returns the parked one's id."""
        lost, count = {"command": "counter.halve", "key": key}, {"command": "counter.reset", "key": key}
        cool = {"command": "oven.cool", "key": key}
        self.bake(send=[lost | {"key": "other", "attempts": 1}, lost, count, cool, cool])
        return wait_until(lambda: self.client.read("parked")["parked"])[0]["id"]
