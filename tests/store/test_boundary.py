import re
from pathlib import Path

import crewtrace
from crewtrace.store.duckdb.schema import MIGRATIONS

SOURCE = Path(crewtrace.__file__).parent
WRITE_SQL = {"store", "rules", "evaluation"}


def test_only_the_packages_that_write_sql_name_a_table():
    schema = "".join(path.read_text("utf-8") for path in MIGRATIONS.glob("*.sql"))
    tables = {*re.findall(r"CREATE TABLE (\w+)", schema), "stored_settings"}
    assert "stored_runs" in tables
    sql = re.compile(rf"\b({'|'.join(tables)}|sql_text)\b")
    found = {
        str(path.relative_to(SOURCE)): named[0]
        for path in SOURCE.rglob("*.*")
        if path.suffix in (".py", ".html", ".sql")
        and path.relative_to(SOURCE).parts[0] not in WRITE_SQL
        and (named := sql.search(path.read_text("utf-8")))
    }
    assert not found, "call a typed query of crewtrace.store instead"
