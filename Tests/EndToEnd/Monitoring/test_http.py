"""The HTTP port: health, metrics, the alert rules, and who may read what."""

import base64
import json
import re
import socket
import subprocess
from urllib.parse import quote

import pytest
import zmq
from feed_kit import STORE, table
from harness import ROOT, assert_succeeded, fetch, unused_endpoint, unused_port, wait_until
from query_model import index, wait_for_indexes

ALERTS = ROOT / "config/alerts.yml"
MANUAL = ROOT / "docs/monitoring.md"
SITE = ROOT / "Sources/BusbarDashboard/site"
PASSWORD = "correct horse: é"
WITH_PASSWORD = '[security]\nhttp_password_file = "http.password"\n'
WITH_CLIENTS = '[clients.panel]\nuser = "nobody"\nread = [""]\n'
DATA_READS = {
    "get": {"plugin": "kv", "key": "k"},
    "list": {"plugin": "kv"},
    "find": {"plugin": "kv", "order": "value"},
    "count": {"plugin": "kv", "by": "value"},
    "history": {"plugin": "kv", "key": "k"},
    "inspect": {"plugin": "kv", "key": "k"},
    "changes": {},
    "status": {"id": "first"},
    "trace": {"id": "first"},
    "timers": {},
    "pending": {},
    "parked": {},
}


class Web:
    """A daemon's HTTP port."""

    def __init__(self, new_bus, settings):
        self.port = unused_port()
        self.listen = f'http = "127.0.0.1:{self.port}"\n'
        self.bus = new_bus(self.listen + settings)
        (self.bus.folder / "http.password").write_text(PASSWORD + "\n")
        self.bus.up()

    def fetch(self, path, method="GET", password=None, user="anyone", **headers):
        if password is not None:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        return fetch(self.port, path, method, **headers)

    def api(self, verb, data=None, **options):
        return json.loads(self.fetch(f"/api/{verb}?data={quote(json.dumps(data or {}))}", **options).text)

    def samples(self):
        lines = [line for line in self.fetch("/metrics").text.splitlines() if not line.startswith("#")]
        return {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}

    def metric_types(self):
        return dict(re.findall(r"^# TYPE (\w+) (\w+)$", self.fetch("/metrics").text, re.MULTILINE))


@pytest.fixture
def serve(new_bus):
    return lambda settings="": Web(new_bus, settings)


@pytest.fixture
def web(serve):
    return serve(f"[workers.oven]\n{table('tanks', unused_endpoint(), STORE + 'latest = true')}\n{index('v', 'value')}")


def promtool(*arguments, stdin=None):
    assert_succeeded(subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, timeout=60))


def test_a_leader_is_healthy(web):
    answer = web.fetch("/healthz")
    assert (answer.status, answer.text) == (200, "ok\n")


def test_promtool_accepts_the_metrics_whatever_a_consumer_is_called(web):
    client = web.bus.connect()
    client.must("counter.add", "door", {"amount": 1})
    client.ask("nothing.here", "door")
    client.read("changes", consumer='a "b" \\ {c}/é', after=0)
    promtool("check", "metrics", stdin=web.fetch("/metrics").text)
    assert web.samples()[r'busbar_consumer_lag{consumer="a \"b\" \\ {c}/é"}'] == 1


def test_metrics_count_what_happened(web):
    client = web.bus.connect()
    for _ in range(2):
        client.must("counter.add", "door", {"amount": 1}, id="once")
    client.must("lease.acquire", "lamp", {"holder": "a", "ttl_ms": 600_000})
    client.ask("lease.acquire", "lamp", {"holder": "b", "ttl_ms": 600_000})
    client.ask("counter.add", "door", {"amount": "many"})
    client.post("oven.heat", "left")
    wait_until(lambda: web.samples()['busbar_worker_tasks_waiting{plugin="oven"}'] == 1)
    expected = {
        'busbar_commands_total{plugin="lease",outcome="ok"}': 1,
        'busbar_commands_total{plugin="lease",outcome="refused"}': 1,
        'busbar_commands_total{plugin="counter",outcome="bad_data"}': 1,
        "busbar_duplicates_total": 1,
        "busbar_command_seconds_count": 5,
        "busbar_head_seq": 2,
        "busbar_timers": 1,
        "busbar_leader": 1,
        "busbar_healthy": 1,
    }
    samples = web.samples()
    assert {series: samples[series] for series in expected} == expected


def test_metrics_tell_of_indexes_erasures_and_each_plugins_journal(web):
    client = web.bus.connect()
    client.must("kv.set", "k", {"value": "x" * 1000})
    wait_for_indexes(client)
    samples = web.samples()
    assert (samples['busbar_index_ready{index="v"}'], samples["busbar_erasures_unfinished"]) == (1, 0)
    assert samples['busbar_plugin_journal_bytes{plugin="kv"}'] == client.read("stats")["plugin_bytes"]["kv"] > 2000


def test_metrics_tell_of_a_group_whatever_it_is_called(web):
    client, name = web.bus.connect(), 'a "b" \\ é'
    client.count("a", "b", "c")
    first, *_ = client.read("consume", group=name, wait_ms=20_000)["deliveries"]
    client.read("consume", group=name, limit=0, done=[{"delivery": first["delivery"], "park": "Odd."}])
    promtool("check", "metrics", stdin=web.fetch("/metrics").text)
    samples, label = web.samples(), r'{group="a \"b\" \\ é"}'
    assert [samples[f"busbar_group_{each}{label}"] for each in ("lag", "deliveries_out", "changes_parked")] == [3, 2, 1]


def test_no_label_carries_a_key_or_a_name_that_a_client_made_up(web):
    client = web.bus.connect()
    client.must("counter.add", "madeup", {"amount": 1})
    client.ask("madeup.add", "door")
    client.ask("counter.madeup", "door")
    assert "madeup" not in web.fetch("/metrics").text
    assert web.samples()['busbar_commands_total{plugin="",outcome="unknown_command"}'] >= 1


def test_the_manual_lists_every_metric_with_its_type(web):
    listed = re.findall(r"^\| `(\w+)\S*` \| (counter|gauge|histogram) \|", MANUAL.read_text(), re.MULTILINE)
    assert dict(listed) == web.metric_types()


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", ROOT / "Tests/EndToEnd/Monitoring/alert_cases.yml")


def test_the_alert_rules_use_metrics_that_exist(web):
    used = {name.removesuffix("_bucket") for name in re.findall(r"\b(?:busbar|process)_\w+", ALERTS.read_text())}
    assert used and used <= set(web.metric_types())


def test_the_manual_explains_every_alert():
    explained = re.findall(r"^\| `(Busbar\w+)` \|", MANUAL.read_text(), re.MULTILINE)
    assert explained == re.findall(r"alert: (\w+)", ALERTS.read_text())


def test_every_file_of_the_dashboard_is_served_as_it_is(web):
    for file in SITE.iterdir():
        assert web.fetch(f"/{file.name}").text == file.read_text(), file.name
    assert web.fetch("/").headers["Content-Type"] == "text/html; charset=utf-8"
    assert web.fetch("/main.js").headers["Content-Type"] == "text/javascript; charset=utf-8"


@pytest.mark.parametrize("path", ["/", "/api/stats", "/absent"])
def test_every_answer_has_a_strict_content_security_policy(web, path):
    headers = web.fetch(path).headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "require-trusted-types-for 'script'" in policy
    assert "unsafe" not in policy
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_the_api_gives_what_the_bus_commands_do(web):
    client = web.bus.connect()
    client.must("kv.set", "k", {"value": 2**70 + 1}, id="first")
    wait_for_indexes(client)
    for verb, data in DATA_READS.items():
        assert web.api(verb, data)["result"] == client.read(verb, **data), verb


def test_the_port_changes_nothing(web):
    for method in ["POST", "PUT", "DELETE"]:
        answer = web.fetch("/api/ping", method)
        assert (answer.status, answer.headers["Allow"]) == (405, "GET, HEAD")
    for verb in [
        "retry",
        "discard",
        "schedule",
        "unschedule",
        "forget",
        "work",
        "reload",
        "put",
        "erase",
        "batch",
        "consume",
    ]:
        assert web.fetch(f"/api/{verb}").status == 404
    assert web.api("changes", {"consumer": "mine", "after": 0})["error"]["code"] == "bad_data"
    assert web.bus.connect().read("stats")["consumers"] == {}


def test_the_api_refuses_long_polls_and_data_that_is_no_object(web):
    assert web.api("changes", {"wait_ms": 60_000})["error"]["code"] == "bad_data"
    for text in ["{", "[1]", "%FF"]:
        assert json.loads(web.fetch(f"/api/get?data={text}").text)["ok"] is False


def test_a_foreign_host_is_refused_on_loopback(web):
    for host in ["example.com", f"example.com:{web.port}", "localhost.example.com", "127.0.0.1.example.com"]:
        assert [web.fetch(path, Host=host).status for path in ["/", "/metrics", "/api/stats"]] == [403] * 3, host
    for host in ["localhost", f"LOCALHOST:{web.port}", f"127.0.0.1:{web.port}", f"[::1]:{web.port}"]:
        assert web.fetch("/metrics", Host=host).status == 200, host


def test_the_password_guards_all_but_the_health_check(serve):
    web = serve(WITH_PASSWORD)
    assert web.fetch("/healthz").status == 200
    for path in ["/", "/main.js", "/metrics", "/api/stats", "/api/changes"]:
        for wrong in [None, "", PASSWORD[:-1], PASSWORD + " "]:
            answer = web.fetch(path, password=wrong)
            assert answer.status == 401 and answer.headers["WWW-Authenticate"].startswith("Basic "), (path, wrong)
        assert [web.fetch(path, user=user, password=PASSWORD).status for user in ["ops", "x"]] == [200, 200]


def test_listening_beyond_loopback_takes_a_password(new_bus):
    listen = f'http = "0.0.0.0:{unused_port()}"\n'
    bus = new_bus(listen)
    refused = bus.tool("check")
    assert refused.returncode == 78 and "http_password_file" in refused.stderr
    (bus.folder / "http.password").write_text(PASSWORD)
    for security in [WITH_PASSWORD, "[security]\ninsecure = true"]:
        bus.write_config(listen + security)
        assert bus.tool("check").returncode == 0


def with_data_and_then_clients(serve, security):
    push = unused_endpoint()
    settings = f'push = "{push}"\n{security}'
    web = serve(settings)
    client = web.bus.connect()
    client.must("kv.set", "k", {"value": "private"}, id="first")
    web.bus.open_socket(zmq.PUSH, push).send_json({"command": "kv.private", "key": "k"})
    wait_until(lambda: client.read("stats")["rejected_inputs"] == 1)
    web.bus.write_config(web.listen + settings + WITH_CLIENTS)
    client.read("reload")
    return web


def test_data_is_hidden_when_clients_are_listed_and_there_is_no_password(serve):
    web = with_data_and_then_clients(serve, "")
    for verb, data in DATA_READS.items():
        error = web.api(verb, data)["error"]
        assert error["code"] == "forbidden" and "http_password_file" in error["message"], verb
    assert web.api("stats")["result"]["head"] == 1
    assert "private" not in web.fetch("/api/stats").text
    assert web.api("describe")["ok"]
    assert web.samples()["busbar_head_seq"] == 1


def test_the_password_shows_the_data_of_a_bus_that_lists_its_clients(serve):
    web = with_data_and_then_clients(serve, WITH_PASSWORD)
    assert web.api("get", DATA_READS["get"], password=PASSWORD)["result"]["state"] == {"value": "private"}
    assert "kv.private" in web.api("stats", password=PASSWORD)["result"]["latest_rejections"][0]["reason"]


def test_a_browser_that_stalls_holds_up_neither_commands_nor_scrapes(web):
    client = web.bus.connect()
    for key in "abcd":
        client.must("kv.set", key, {"value": "x" * 900_000})
    with socket.create_connection(("127.0.0.1", web.port)) as mute, socket.socket() as deaf:
        mute.sendall(b"GET /metrics HTTP/1.1\r\nHost: local")
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.settimeout(20)
        deaf.connect(("127.0.0.1", web.port))
        deaf.sendall(b"GET /api/changes HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3)
        assert deaf.recv(12) == b"HTTP/1.1 200"
        assert client.must("counter.add", "door", {"amount": 1})["seq"] == 5
        assert web.samples()["busbar_head_seq"] == 5


# The letter of the specifications


def status_line(web, request):
    with socket.create_connection(("127.0.0.1", web.port), timeout=20) as browser:
        browser.sendall(request.encode())
        return browser.makefile().readline().rstrip()


@pytest.mark.parametrize(
    "body",
    ["Content-Length: 2\r\n\r\n{}", "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"],
    ids=["whole", "chunked"],
)
def test_a_get_with_a_body_is_answered(web, body):
    assert status_line(web, f"GET /healthz HTTP/1.1\r\nHost: localhost\r\n{body}") == "HTTP/1.1 200 OK"


def test_an_absolute_url_names_the_page_and_the_host(web):
    assert json.loads(web.fetch(f"http://localhost:{web.port}/api/ping?data=%7B%7D").text)["ok"]
    assert web.fetch(f"HTTP://localhost:{web.port}").text == web.fetch("/").text
    foreign = web.fetch("http://elsewhere.test/api/ping", Host="localhost")
    assert foreign.status == web.fetch("/api/ping", Host="elsewhere.test").status != 200


def test_the_scheme_of_a_password_may_be_in_any_case(serve):
    web, token = serve(WITH_PASSWORD), base64.b64encode(f"ops:{PASSWORD}".encode()).decode()
    schemes = ["basic", "BASIC", "Basic ", "Bearer"]
    assert [web.fetch("/metrics", Authorization=f"{each} {token}").status for each in schemes] == [200, 200, 200, 401]


def test_every_counter_is_there_before_its_first_increment(serve):
    web = serve()
    client = web.bus.connect()
    web.bus.write_config(web.listen + '[workers.oven]\ntimeout = "1ms"')
    client.read("reload")
    before = web.samples()
    for command in ["oven.heat", "counter.add", "counter.reset", "no.such", "bus.trace"]:
        client.ask(command, "k")
    counters = {series for series in web.samples() if "_total" in series}
    assert counters - before.keys() == set()
    assert before['busbar_commands_total{plugin="oven",outcome="unavailable"}'] == 0
