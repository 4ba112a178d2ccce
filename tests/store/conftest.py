import pytest


@pytest.fixture(scope="module")
def warm_store():
    """Off here: creating and opening the store are among the things tested."""
