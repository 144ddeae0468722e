import pytest
from http_kit import Gateway


@pytest.fixture
def new_gateway(new_bus):
    """Makes daemons with `/v1/` that are not yet running."""
    gateways = []

    def make(settings="", **options):
        gateways.append(Gateway(new_bus(**options), settings))
        return gateways[-1]

    yield make
    for each in gateways:
        each.close_streams()


@pytest.fixture
def web(new_gateway):
    return new_gateway("[workers.oven]").up()
