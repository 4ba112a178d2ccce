"""With BOTH_ENGINES=1 every check here is made on ClickHouse too, and must give the same report.

That takes four times as long. Without it, ClickHouse gets one random rule of each kind.
"""

import dataclasses
import io
from contextlib import redirect_stderr

import pytest

import crewtrace
from tests.support.clickhouse_server import BOTH_ENGINES, embedded_store, emptied  # noqa: F401
from tests.support.judging import Judge
from tests.support.traces import save


class TwinJudge(Judge):
    def __init__(self, folder, twin):
        super().__init__(folder)
        self.twin = twin

    def add(self, *runs):
        save(self.twin, *runs)
        return super().add(*runs)

    def report(self, *bodies, **options):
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


@pytest.fixture
def judge(tmp_path, request):
    if not BOTH_ENGINES:
        return Judge(tmp_path)
    return TwinJudge(tmp_path, emptied(request.getfixturevalue("embedded_store")))
