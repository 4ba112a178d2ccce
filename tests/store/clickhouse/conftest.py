from tests.support.clickhouse_server import clickhouse, embedded_store  # noqa: F401
