import textwrap

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.suites import loader
from tests.support.warm_workers import warm_workers


@pytest.fixture(autouse=True, scope="module")
def _warm_workers():
    with warm_workers():
        yield


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a suite from its text. The target is added; other files are given by name."""
    monkeypatch.chdir(tmp_path)

    def load(text, **files):
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name.replace("_", ".")).write_bytes(data)
        (tmp_path / "suite.yaml").write_text("target: a:b\n" + textwrap.dedent(text).lstrip("\n"))
        return loader.load("suite.yaml")

    return load


@pytest.fixture
def refusal(load):
    def refusal(text, **files):
        with pytest.raises(CrewtraceError) as caught:
            load(text, **files)
        return str(caught.value)

    return refusal
