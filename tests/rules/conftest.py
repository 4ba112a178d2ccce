"""With BOTH_ENGINES=1 every check here is made on ClickHouse too, and must give the same report.

That takes four times as long. Without it, ClickHouse gets one random rule of each kind.
"""

import dataclasses
import io
import shutil
from contextlib import redirect_stderr

import pytest

import crewtrace
from crewtrace.store.database import writing
from tests.support.clickhouse_server import BOTH_ENGINES, embedded_store, emptied  # noqa: F401
from tests.support.judging import Judge
from tests.support.traces import save


class QuickJudge(Judge):
    """Copying an empty store is quicker than making one."""

    def __init__(self, folder, empty, twin):
        super().__init__(folder)
        self.empty, self.twin = empty, twin

    def add(self, *runs):
        if not self.store.exists():
            shutil.copytree(self.empty, self.store)
        if self.twin:
            save(self.twin, *runs)
        return super().add(*runs)

    def report(self, *bodies, **options):
        if not self.twin:
            return super().report(*bodies, **options)
        try:
            report = super().report(*bodies, **options)
        except crewtrace.CrewtraceError:
            with pytest.raises(crewtrace.CrewtraceError):
                crewtrace.check(self.rules(*bodies), store=self.twin, **options)
            raise
        with redirect_stderr(io.StringIO()):
            twins = crewtrace.check(self.rules(*bodies), store=self.twin, **options)
        assert dataclasses.asdict(twins) == dataclasses.asdict(report)
        return report


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    with writing(store := tmp_path_factory.mktemp("empty")):
        return store


@pytest.fixture
def judge(tmp_path, empty_store, request):
    twin = emptied(request.getfixturevalue("embedded_store")) if BOTH_ENGINES else None
    return QuickJudge(tmp_path, empty_store, twin)
