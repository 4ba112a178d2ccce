import pytest

from crewtrace.recording import faults


@pytest.fixture
def warnings(caplog):
    faults.counts.clear()
    return lambda: [entry.getMessage() for entry in caplog.records]
