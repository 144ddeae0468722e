import pytest

pytest.register_assert_rewrite("link_kit")

from link_kit import Centre, link, wait_for_link  # noqa: E402


@pytest.fixture
def home(new_bus):
    return new_bus("[workers.valve]").up()


@pytest.fixture
def there(home):
    return home.connect()


@pytest.fixture
def new_centre(new_bus):
    """Starts a daemon, and waits for its link `north`."""

    def make(settings):
        centre = Centre(new_bus(settings))
        wait_for_link(centre.client)
        return centre

    return make


@pytest.fixture
def centre(new_centre, home):
    """Its `gate` is the home's `counter`."""
    return new_centre(link(home.commands))


@pytest.fixture
def here(centre):
    return centre.client
