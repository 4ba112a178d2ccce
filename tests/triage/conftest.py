import pytest

from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401


@pytest.fixture(params=["duckdb", "clickhouse"])
def either_store(request, tmp_path):
    if request.param == "duckdb":
        return tmp_path / "store"
    return emptied(request.getfixturevalue("embedded_store"))
