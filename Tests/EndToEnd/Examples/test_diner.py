"""The example application as a whole: its settings, its files, its catalogue service and its secrets."""

import subprocess

from harness import BINARIES, unused_endpoint, wait_until


def test_a_password_reaches_neither_the_store_nor_the_log_nor_the_history(new_bus):
    bus = new_bus('[log]\nlevel = "debug"', program="diner").up()
    connection, password = bus.connect(), "a-password-to-look-for"
    reply = connection.must("account.register", "t4", {"password": password, "displayName": "Table 4"})
    assert reply["state"] == {"displayName": "Table 4", "signedIn": True}
    assert connection.ask("account.logIn", "t4", {"password": password + "?"})["error"]["reason"] == "wrong_password"
    (change,) = connection.read("history", plugin="account", key="t4")["changes"]
    assert "data" not in change
    bus.down()
    files = [path.read_bytes() for path in bus.folder.rglob("*") if path.is_file()]
    assert any(b"$argon2id$" in contents for contents in files)
    assert not any(password.encode() in contents for contents in files)


def test_the_menu_comes_from_a_file_as_people_save_it(new_bus):
    bus = new_bus('[plugins.order]\nmenu_file = "menu.json"', program="diner")
    assert bus.tool("check").returncode == 78
    (bus.folder / "menu.json").write_bytes(b'\xef\xbb\xbf{"soup": 300}\r\n')
    connection = bus.up().connect()
    connection.must("stock.restock", "soup", {"quantity": 5})
    order = {"customer": "t4", "items": [{"sku": "soup", "quantity": 2}]}
    assert connection.must("order.place", "o", order, wait="flow")["state"]["cents"] == 600
    assert connection.read("get", plugin="order", key="o")["state"]["status"] == "confirmed"
    assert connection.ask("stock.restock", "tea", {"quantity": 1})["error"]["reason"] == "unknown_sku"


def test_a_cached_search_outlives_the_daemon_and_the_catalogue(new_bus):
    endpoint = unused_endpoint()
    bus = new_bus(f'[plugins.search]\ncatalogue = "{endpoint}"\ncache_file = "cache.json"', program="diner").up()

    def search(key):
        connection = bus.connect()
        connection.must("search.query", key, {"text": "tea"}, wait="flow")
        return connection.read("get", plugin="search", key=key)["state"]

    with subprocess.Popen([BINARIES / "diner-catalogue", endpoint]) as catalogue:
        try:
            fresh = wait_until(lambda: (state := search("first"))["source"] == "catalogue" and state)
        finally:
            catalogue.kill()
    bus.crash()
    bus.up()
    stale = search("second")
    assert (stale["source"], stale["results"]) == ("cache", fresh["results"])
    assert len(fresh["results"]["dishes"]) == 3
