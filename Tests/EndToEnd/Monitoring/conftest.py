import pytest
from dashboard_kit import Dashboard
from harness import unused_endpoint, unused_port


@pytest.fixture
def new_dashboard(browser, new_bus):
    pages = []

    def make(settings="", **options):
        port, push = unused_port(), unused_endpoint()
        listen = f'http = "127.0.0.1:{port}"\npush = "{push}"\n'
        bus = new_bus(f"{listen}[retry]\nattempts = 1\n[workers.oven]\n{settings}", **options)
        (bus.folder / "http.password").write_text("sesame\n")
        pages.append(Dashboard(browser, bus.up(), port, push))
        return pages[-1]

    yield make
    for each in pages:
        each.leave()


@pytest.fixture
def page(new_dashboard):
    return new_dashboard()
