"""Who may use /v1/: tokens, rights, reloads, origins, and the settings that are refused."""

import pytest
from harness import unused_port, wait_until
from http_kit import ADD, OPERATOR, PASSWORD, PING, WITH_PASSWORD, bearer, finish, listed, token

TILL = listed("till", 'send = "counter.add"\nread = "counter/"')
KIOSK = listed("kiosk")
SET = {"command": "kv.set", "key": "k", "data": {"value": 1}}
SHOP = "https://shop.example"
ORIGINS = f'http_origins = ["{SHOP}"]\n'


@pytest.fixture
def shop(new_gateway):
    return new_gateway(ORIGINS + WITH_PASSWORD + OPERATOR + TILL + KIOSK).up()


def reload(shop, clients):
    assert shop.reload(ORIGINS + WITH_PASSWORD + OPERATOR + clients) == {"needs_restart": []}


def names(answer, header):
    return {name.strip().lower() for name in answer.headers[header].split(",")}


# Tokens


def test_only_the_exact_token_gets_in(shop):
    good = token("till")
    for wrong in ("", "Bearer", f"Bearer {good[:-1]}", f"Bearer {good}0", f"Bearer {good.upper()}", f"Basic {good}"):
        assert shop.statuses({"Authorization": wrong}) == {401}, wrong
    refused = shop.post(ADD)
    assert refused.outcome == (401, "forbidden") and refused.headers["www-authenticate"].startswith("Bearer")
    assert shop.head == 0
    for scheme in ("Bearer", "bearer"):
        assert shop.statuses({"Authorization": f"{scheme} {good}"}) == {200}


def test_a_token_and_the_dashboards_password_do_not_stand_in_for_each_other(shop):
    assert shop.post(PING, None, "--user", f"till:{PASSWORD}").status == 401
    assert [shop.get(path, bearer("till")).status for path in ("/", "/metrics", "/api/stats")] == [401] * 3
    assert shop.get("/metrics", None, "--user", f"anyone:{PASSWORD}").status == 200


def test_on_an_open_bus_the_password_guards_the_routes(new_gateway):
    web = new_gateway(WITH_PASSWORD).up()
    assert web.statuses({}) == web.statuses(bearer("till")) == {401}
    assert web.post(ADD, None, "--user", f"anyone:{PASSWORD}!").outcome == (401, "forbidden")
    assert web.post(ADD, None, "--user", f"anyone:{PASSWORD}").reply["seq"] == 1


def test_a_token_has_its_clients_rights_and_ids(shop):
    for request in (SET, {"command": "bus.stats"}, {"command": "bus.list", "data": {"plugin": "kv"}}):
        assert shop.post(request, bearer("till")).outcome == (403, "forbidden")
    shop.post(SET, bearer("kiosk"))
    replies = [shop.post(ADD | {"id": "same"}, bearer(name)).reply for name in ("till", "kiosk", "till")]
    assert [each["seq"] for each in replies] == [2, 3, 2]
    assert [each["client"] for each in shop.client.read("changes")["changes"]] == ["kiosk", "till", "kiosk"]
    assert shop.stream("?after=0", bearer("till")).seqs(2) == [2, 3]


def test_each_request_on_a_connection_needs_its_own_token(shop):
    connection = shop.begin(ADD, bearer("kiosk"))
    assert finish(connection).status == 200
    connection.request("GET", "/v1/openapi.json")
    assert finish(connection).status == 401


def test_a_client_has_one_set_of_ids_over_zeromq_and_http(new_gateway):
    web = new_gateway(OPERATOR + 'token_file = "panel.token"').up()
    first = web.client.must(**ADD, id="once")
    assert web.post(ADD | {"id": "once"}, bearer("panel")).reply == first | {"duplicate": True}


def test_no_token_is_ever_printed(shop):
    shop.post(ADD, bearer("till"))
    shop.post(ADD, bearer("stranger"))
    said = shop.bus.log + shop.bus.tool("check").stdout + str(shop.client.read("stats"))
    assert "0123456789abcdef" not in said


# Reloads


@pytest.mark.parametrize("how", ["revoked", "narrowed", "given a new token"])
def test_a_reload_ends_the_streams_of_a_client_that_is(shop, how):
    till, kiosk = shop.stream(headers=bearer("till")), shop.stream(headers=bearer("kiosk"))
    if how == "given a new token":
        shop.set_token("kiosk", token("new"))
    kiosks_table = {"revoked": "", "narrowed": listed("kiosk", 'read = "kv/"')}.get(how, KIOSK)
    reload(shop, listed("till") + kiosks_table)
    shop.client.count("after")
    assert kiosk.change() is None
    assert till.seqs(1) == [1]
    assert shop.statuses(bearer("kiosk")) == {200 if how == "narrowed" else 401}


def test_a_client_keeps_its_ids_under_a_new_token(shop):
    shop.post(ADD | {"id": "once"}, bearer("till"))
    shop.set_token("till", token("new"))
    reload(shop, TILL)
    assert shop.post(ADD | {"id": "once"}, bearer("new")).reply["duplicate"]


def test_a_revoked_clients_waiting_command_does_not_begin(shop):
    reload(shop, KIOSK + "[workers.oven]")
    waiting = shop.begin({"command": "oven.heat", "key": "left"}, bearer("kiosk"))
    wait_until(lambda: shop.client.read("stats")["workers"]["oven"]["waiting"])
    reload(shop, "[workers.oven]")
    assert shop.client.read("work", plugin="oven")["tasks"] == []
    assert finish(waiting).outcome == (403, "forbidden")


def test_a_reload_that_closes_an_open_bus_ends_its_streams(web):
    stream = web.stream()
    web.reload(OPERATOR + TILL)
    web.bus.connect().count("private")
    assert stream.change() is None
    assert (web.statuses({}), web.statuses(bearer("till"))) == ({401}, {200})


def test_a_reload_with_a_bad_token_changes_nothing(shop):
    stream = shop.stream(headers=bearer("till"))
    shop.set_token("till", "short")
    assert shop.client.outcome("reload") == "bad_data"
    assert shop.post(ADD, bearer("till")).status == 200
    assert stream.seqs(1) == [1]


def test_other_origins_take_a_restart(web):
    assert web.reload(ORIGINS)["needs_restart"] == ["listen.http_origins"]
    assert web.statuses({"Origin": SHOP}) == {403}


# Origins


def test_an_origin_or_host_that_is_not_listed_is_403_even_with_a_token(shop):
    own = f"http://127.0.0.1:{shop.port}"
    for origin in ("null", "http://shop.example", f"{SHOP}:8443", f"{SHOP}.example", own):
        assert shop.statuses({"Origin": origin} | bearer("till")) == {403}, origin
    for options in ([], ["--request", "OPTIONS"]):
        refused = shop.post(ADD, {"Origin": own} | bearer("till"), *options)
        assert refused.outcome == (403, "forbidden") and "access-control-allow-origin" not in refused.headers
    assert shop.statuses({"Host": "shop.example"} | bearer("till")) == {403}
    assert shop.head == 0


def test_a_listed_origin_gets_a_preflight_without_a_token(shop):
    asked = {"Origin": SHOP, "Access-Control-Request-Method": "POST"}
    for path, needed in [("commands", {"content-type", "idempotency-key"}), ("changes", {"last-event-id"})]:
        answer = shop.get(f"/v1/{path}", asked, "--request", "OPTIONS")
        assert (answer.status, answer.headers["access-control-allow-origin"]) == (204, SHOP)
        assert needed | {"authorization"} <= names(answer, "access-control-allow-headers")


def test_a_listed_origin_may_read_every_answer_under_v1_and_no_other(shop):
    page = {"Origin": SHOP} | bearer("till")
    answers = [shop.post(each, page) for each in (ADD, b"{", SET)]
    answers += [shop.post(ADD, {"Origin": SHOP}), shop.post(ADD, page | {"Content-Type": "text/plain"})]
    answers += [shop.get(path, page) for path in ("/v1/changes?after=9", "/v1/absent")]
    assert [each.status for each in answers] == [200, 400, 403, 401, 415, 410, 404]
    for answer in answers:
        assert answer.headers["access-control-allow-origin"] == SHOP
        assert "origin" in names(answer, "vary") and "retry-after" in names(answer, "access-control-expose-headers")
    assert "access-control-allow-origin" not in shop.get("/healthz", page).headers


# Settings


@pytest.mark.parametrize("text", ["x" * 15, "", "x" * 16 + "\n" + "x" * 16, "x" * 16 + " x", token("kiosk")])
def test_a_token_that_is_weak_malformed_or_shared_is_a_fault(new_gateway, text):
    web = new_gateway(KIOSK + TILL)
    web.set_token("till", text)
    done = web.bus.tool("check")
    assert done.returncode == 78 and "clients.till" in done.stderr
    assert "xxxx" not in done.stderr and token("kiosk") not in done.stderr


@pytest.mark.parametrize("origin", ["*", "null", f"{SHOP}/", "shop.example"])
def test_an_origin_that_names_no_site_is_a_fault(new_gateway, origin):
    done = new_gateway(f'http_origins = ["{origin}"]').bus.tool("check")
    assert done.returncode == 78 and "listen.http_origins" in done.stderr


def test_commands_need_a_port_and_beyond_loopback_more_than_a_password(new_gateway):
    bus = new_gateway().bus
    exposed = f'http = "0.0.0.0:{unused_port()}"\nhttp_commands = true\n{WITH_PASSWORD}'
    for settings, named in [("http_commands = true", "listen.http"), (exposed, "insecure")]:
        bus.write_config(settings)
        done = bus.tool("check")
        assert done.returncode == 78 and named in done.stderr
    bus.write_config(exposed + "insecure = true")
    assert bus.tool("check").returncode == 0
