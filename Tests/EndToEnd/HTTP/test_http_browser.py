"""The recipe in docs/recipes/web, behind a real nginx and in Chromium, and pages of other origins."""

import http.client
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from dashboard_kit import Page, chromium
from harness import MIB, ONE, ROOT, unused_port, wait_until
from http_kit import ADD, JSON, OPERATOR, Stream, bearer, curl, header_options, token

RECIPE = ROOT / "docs/recipes/web"


def replaced(text, replacements):
    for old, new in replacements.items():
        assert old in text, old
        text = text.replace(old, str(new))
    return text


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, port, upstream):
    """Runs the recipe's configuration, with only its addresses and paths changed."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "These tests need Debian's nginx."
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "key.pem"]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", *key, *names, "-out", "certificate.pem"]
    subprocess.run(request, cwd=folder, check=True, capture_output=True)
    places = {"listen 443": f"listen 127.0.0.1:{port}", ":7452": f":{upstream}", "/etc/ssl/busbar": folder}
    site = replaced((RECIPE / "nginx.conf").read_text(), places | {"/var/www/busbar": RECIPE / "site"})
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    types = "types { text/html html; text/javascript js; }"
    main = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch} {types}\n{site} }}"
    (folder / "nginx.conf").write_text(main)
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield
        finally:
            process.kill()


class Site:
    """The recipe's daemon, as it is reached through nginx."""

    def __init__(self, web, port, certificate):
        self.web, self.port, self.certificate = web, port, certificate
        self.url = f"https://127.0.0.1:{port}"

    def curl(self, path, headers, body=None):
        return curl(self.url + path, "--cacert", self.certificate, *header_options(headers), body=body)

    def stream(self, headers):
        context = ssl.create_default_context(cafile=self.certificate)
        return Stream(http.client.HTTPSConnection("127.0.0.1", self.port, timeout=10, context=context), "", headers)


@pytest.fixture
def site(new_gateway, tmp_path):
    port, web = unused_port(), new_gateway()
    addresses = {"[listen]\n": "", ":7452": f":{web.port}", "bus.example.org": f"127.0.0.1:{port}"}
    web.bus.write_config(replaced((RECIPE / "busbar.toml").read_text(), addresses) + OPERATOR)
    with nginx(tmp_path, port, web.up().port):
        yield Site(web, port, tmp_path / "certificate.pem")


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        # The certificate is the test's own.
        running.execute_cdp_cmd("Security.setIgnoreCertificateErrors", {"ignore": True})
        yield running


@pytest.fixture
def page(browser, site):
    page = Page(browser, site.port)
    browser.get(site.url)
    yield page
    page.leave()


def log_in(page, text):
    field = page.browser.find_element("name", "token")
    field.clear()
    field.send_keys(text, "\n")


def test_nginx_passes_commands_and_streams_and_hides_the_dashboard(site):
    panel = JSON | bearer("panel") | {"Host": "bus.example.org"}
    stream = site.stream(panel)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: site.curl("/v1/commands", panel, ADD), range(8)))
    assert sorted(each.reply["seq"] for each in answers) == stream.seqs(8) == list(range(1, 9))
    stream.close()
    site.web.client.count("door")
    assert site.stream(panel | {"Last-Event-ID": stream.place}).seqs(1) == [9]
    assert site.curl("/v1/commands", JSON, ADD).outcome == (401, "forbidden")
    assert site.curl("/v1/commands", panel, ADD | {"data": {"pad": "x" * 2 * MIB}}).outcome == (413, "too_large")
    assert [site.curl(path, panel).status for path in ("/metrics", "/api/stats")] == [404, 404]


def test_the_page_follows_and_sends_through_restarts_of_the_daemon(site, page):
    web = site.web
    log_in(page, token("panel"))
    page.sees("#status", "Following.")
    for stop in (web.bus.crash, web.bus.down):
        stop()
        page.sees("#status", "Reconnecting.")
        page.click("#add")
        # These commit while the page cannot be connected, since the daemon has no HTTP port.
        settings = web.bus.config.read_text()
        web.bus.write_config()
        web.up().client.pour([("counter.add", "door", ONE)] * 20)
        web.bus.down()
        web.bus.config.write_text(settings)
        web.up()
        page.sees("#status", "Following.")
        wait_until(lambda: web.client.total("door") % 21 == 0)
    page.sees("#changes li", *(f"door: {value}" for value in range(1, 43)))


def test_the_page_stops_at_a_token_that_is_wrong_or_replaced(site, page):
    refusal = site.curl("/v1/commands", JSON | bearer("wrong"), ADD).reply["error"]["message"]
    log_in(page, token("wrong"))
    page.sees("#status", refusal)
    log_in(page, token("panel"))
    page.sees("#status", "Following.")
    site.web.set_token("panel", token("new"))
    site.web.client.read("reload")
    page.sees("#status", refusal)


FETCH = """
const [url, body] = arguments;
const headers = {"Content-Type": "application/json", "Idempotency-Key": "once", Authorization: "Bearer unused"};
const sent = fetch(url, {method: "POST", headers, body: JSON.stringify(body)});
return sent.then((answer) => answer.status, () => "blocked");
"""
LISTEN = """
window.seen = [];
window.source = new EventSource(arguments[0]);
source.onmessage = (event) => seen.push(JSON.parse(event.data).seq);
"""


def test_only_a_listed_origin_can_post_and_its_event_source_resumes_by_itself(new_gateway, site, page):
    listing, other = new_gateway(f'http_origins = ["{site.url}"]').up(), new_gateway().up()

    def post(web, request):
        return page.browser.execute_script(FETCH, f"http://127.0.0.1:{web.port}/v1/commands", request)

    assert [post(listing, ADD), post(listing, {}), post(other, ADD)] == [200, 400, "blocked"]
    assert other.head == 0
    page.browser.get_log("browser")  # The browser has rightly complained.
    page.browser.execute_script(LISTEN, f"http://127.0.0.1:{listing.port}/v1/changes?after=0")
    wait_until(lambda: page.evaluate("seen") == [1])
    listing.bus.crash()
    listing.up().client.count("a", "b")
    wait_until(lambda: len(page.evaluate("seen")) >= 3)
    assert page.evaluate("seen") == [1, 2, 3]
