import pytest

from crewtrace.tracing import faults


@pytest.fixture
def warnings(caplog):
    faults.counts.clear()
    return lambda: [entry.getMessage() for entry in caplog.records]
