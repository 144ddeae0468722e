"""Links on the dashboard, in Chromium."""

import pytest
from dashboard_kit import MARKUP, Page, chromium
from harness import ONE, unused_endpoint, unused_port
from link_kit import link, wait_for_problem, wait_for_states
from listed_clients import Site


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    page = Page(browser, unused_port())
    yield page
    page.leave()


def test_a_link_that_goes_down_is_named_and_its_copies_are_marked_until_it_is_back(new_bus, new_centre, home, page):
    south = new_bus().up()
    home.connect().count("a1")
    south.connect().count("b1")
    tables = link(home.commands, prefix="a", under=MARKUP) + link(south.commands, "south", prefix="b", under=MARKUP)
    here = new_centre(f'http = "127.0.0.1:{page.port}"\n{tables}').client
    wait_for_states(here, {"a1": {"value": 1}, "b1": {"value": 1}}, under=MARKUP)
    page.open("plugins")
    page.sees('tr[data-key="gate"] .badge', "links")
    page.press("l")
    page.sees("main .badge", "connected", "connected")
    page.sees("main a.key", f"gate/{MARKUP}a", f"gate/{MARKUP}b")

    home.crash()
    wait_for_problem(here)
    page.sees("main .badge", "down", "connected")
    page.reads(home.commands, "td.note")
    page.open()
    page.reads("The link north is down. ", '[data-key="link north"]')
    page.reads(home.commands, '[data-key="link north"]')
    page.open("entities", "gate")
    page.sees('td[data-heading="Key"]', f"{MARKUP}a1", f"{MARKUP}b1")
    page.sees('td[data-heading="Link"]', "north is down", "south")
    here.read("schedule", name="waits", command="gate.add", key=f"{MARKUP}a1", data=ONE, after_ms=0)
    page.click("td a.key")
    page.reads("This copy may be old: the link north is down.", ".concern")
    page.sees(".wait", "Waits for the link north.")

    home.up()
    page.sees(".timeline header .badge", "from north, seq 2", "created", "from north, seq 1")
    page.sees('[data-key="link"]')
    page.open("changes")
    page.reads("gate.add from north, seq 2", 'td[data-heading="Command"]')


def test_the_first_page_says_why_a_home_will_not_do(new_bus, home, page):
    closed = Site(new_bus()).up()
    keys = {"server_key": closed.public("server"), "secret_key_file": str(closed.bus.folder / "stranger.key")}
    refused = link(closed.bus.commands, "refused", **keys)
    tables = refused + link(home.changes, "publisher") + link(home.commands, "lacking", plugin="oven")
    new_bus(f'http = "127.0.0.1:{page.port}"\n{tables}').up()
    page.open()
    page.reads("it refused this client", '[data-key="link refused"]')
    page.reads("commands", '[data-key="link publisher"]')
    page.reads('it has no plugin "oven"', '[data-key="link lacking"]')


def test_the_first_page_names_only_a_few_of_many_links_that_are_down(new_bus, page):
    away = unused_endpoint()
    new_bus(f'http = "127.0.0.1:{page.port}"\n' + "".join(link(away, f"site-{n}") for n in range(5))).up()
    page.open()
    page.reads("And 2 more problems with links.")
    assert len(page.texts('[data-key^="link site"]')) == 3
    page.click('[data-key="links"] a')
    page.sees('td[data-heading="Last contact"]', *["never"] * 5)
