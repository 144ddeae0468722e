"""The dashboard's plugins, and the drawing of their routes."""

from dashboard_kit import MARKUP
from harness import wait_until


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
