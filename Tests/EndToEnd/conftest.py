import shutil
import uuid

import pytest
from xdist.scheduler import LoadFileScheduling

pytest.register_assert_rewrite("command_line", "faulty_disk", "feed_kit", "link_kit", "schema_kit")

from dashboard_kit import chromium  # noqa: E402
from faulty_disk import Disk, build_library  # noqa: E402
from feed_kit import start_feed  # noqa: E402
from harness import Bus  # noqa: E402
from listed_clients import Site  # noqa: E402
from postgres import Server  # noqa: E402


class ByFile(LoadFileScheduling):
    """Gives a process whole files. The two that need the installed C++ package stay together, to build it once."""

    def _split_scope(self, nodeid):
        return super()._split_scope(nodeid).replace("Clients/test_client_scenarios.py", "Cpp/test_cpp_package.py")


def pytest_xdist_make_scheduler(config, log):
    return ByFile(config, log)


@pytest.fixture
def new_bus(tmp_path_factory):
    """Makes daemons that are not yet running, and disposes of them after the test. Their logs stay."""
    buses = []

    def make(settings="", **options):
        buses.append(Bus(tmp_path_factory.mktemp("bus"), settings, **options))
        return buses[-1]

    yield make
    for each in buses:
        each.dispose()
        # Each store holds a reserve of disk, and a run makes thousands.
        shutil.rmtree(each.data, ignore_errors=True)


@pytest.fixture
def bus(new_bus):
    return new_bus().up()


@pytest.fixture
def client(bus):
    return bus.connect()


@pytest.fixture
def new_feed(new_bus):
    """Starts daemons with one subscription, named `feed`, whose publisher is connected."""
    return lambda settings, listen="": start_feed(new_bus, settings, listen)


@pytest.fixture(scope="module")
def server():
    """A PostgreSQL server."""
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def schema():
    return f"bus_{uuid.uuid4().hex}"


@pytest.fixture
def new_daemon(new_bus, server, schema):
    """Makes daemons that share one store in PostgreSQL."""
    return lambda settings="", listen="": new_bus(f"{listen}\n{server.store(schema)}{settings}")


@pytest.fixture
def new_site(new_bus):
    return lambda settings="", **rights: Site(new_bus(), settings, **rights)


@pytest.fixture(scope="session")
def disk_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("library"))


@pytest.fixture
def new_disk(new_bus, disk_library):
    return lambda settings="": Disk(new_bus(settings), disk_library)
