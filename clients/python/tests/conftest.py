from collections import OrderedDict

import pytest
from busbar import _doubtful_ids


@pytest.fixture(autouse=True)
def no_doubtful_ids(monkeypatch):
    """The package remembers these for the whole process, and tests use the same ids."""
    monkeypatch.setattr(_doubtful_ids, "_first_sent_at", OrderedDict())
