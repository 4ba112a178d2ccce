"""How xdist shares out the files: the slow ones first, and alike ones to the same worker."""

import pytest

# Each row is one worker's job. Where it has several files, they share something slow to start.
_SLOW = (
    (
        "tests/examples/",
        "tests/suites/",
        "tests/experiments/",
        "tests/pytest_plugin/",
        "tests/releases/",
    ),  # warm_workers
    ("tests/faults/test_harness.py",),
    # These import the providers' clients.
    ("tests/integrations/test_llm_", "tests/integrations/test_bill.py", "tests/judges/test_struct"),
    (
        "tests/rules/test_properties.py",
        "tests/store/clickhouse/",
        "tests/judges/test_retrieval.py::test_other_tools_retriever_spans_are_read[clickhouse]",
    ),  # chdb
    ("tests/docker/test_stack.py",),
    ("tests/docker/test_image.py",),
)


def _row(node_id):
    return next((n for n, row in enumerate(_SLOW) if node_id.startswith(row)), len(_SLOW))


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: _row(item.nodeid))


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """One more than the cores, to use the time that the whole suite spends waiting for servers."""
    return (yield) + (not config.option.file_or_dir)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            row = _row(nodeid)
            return _SLOW[row][0] if row < len(_SLOW) else super()._split_scope(nodeid)

    if config.option.dist != "loadfile":
        return None
    config.option.loadscopereorder = False  # by number of tests, which leaves the slowest for last
    return Scheduling(config, log)
