import pytest
from harness import Bus
from postgres import Server

pytest.register_assert_rewrite("command_line", "faulty_disk")


@pytest.fixture
def new_bus(tmp_path_factory):
    """Makes daemons that are not yet running, and disposes of them after the test."""
    buses = []

    def make(settings="", **options):
        buses.append(Bus(tmp_path_factory.mktemp("bus"), settings, **options))
        return buses[-1]

    yield make
    for each in buses:
        each.dispose()


@pytest.fixture
def bus(new_bus):
    return new_bus().up()


@pytest.fixture
def client(bus):
    return bus.connect()


@pytest.fixture(scope="module")
def server():
    """A PostgreSQL server."""
    with Server() as running:
        yield running
