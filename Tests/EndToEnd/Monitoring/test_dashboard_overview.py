"""The dashboard's first page, and the feeds to which it leads."""

import sqlite3
from contextlib import closing

from dashboard_kit import MARKUP
from feed_kit import STORE, publisher_at, table
from harness import unused_endpoint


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
    for view, title in ("feeds", "Feeds"), ("rejected", "Rejected inputs"):
        page.open(view)
        page.sees("h1", title)
        page.sees(".evidence:last-child code", markup + r"\xff")
        page.reads(markup, ".evidence:first-of-type code")
        assert page.texts("main :is(img, script)") == []


def test_the_overview_shows_each_plugins_share_of_the_journal_and_the_indexes(new_dashboard):
    page = new_dashboard('[[index]]\nname = "by-value"\nplugin = "counter"\nfields = ["value"]')
    page.client.count("door")
    page.client.must("kv.set", "k", {"value": "x" * 5000})
    page.open()
    page.sees('[data-key="storage"] td:is(:first-child, :has(.badge))', "kv", "counter", "by-value", "ready")
    shares = page.evaluate("[...document.querySelectorAll('progress')].map((node) => node.value)")
    assert shares == [page.client.read("stats")["plugin_bytes"][plugin] for plugin in ("kv", "counter")]


def test_the_overview_says_so_until_an_erasures_bytes_are_gone(page):
    page.client.count("door")
    # A reader, such as a backup, keeps the write-ahead log from being emptied.
    with closing(sqlite3.connect(f"file:{page.bus.data}/busbar.db?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM sqlite_schema")
        page.client.read("erase", plugin="counter", key="door")
        page.open()
        page.sees(".concern", "The bytes of 1 erasure are still being overwritten.")
    page.sees(".concern")
