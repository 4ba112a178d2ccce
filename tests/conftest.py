import gc
import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import settings


def _is_roomy(folder):
    """A container's is often small, or may not hold programs."""
    return (
        os.access(folder, os.W_OK)
        and shutil.disk_usage(folder).free > 4 << 30
        and not os.statvfs(folder).f_flag & os.ST_NOEXEC
    )


# In memory, DuckDB and CrewAI's SQLite do not wait for a disk at each commit.
if "TMPDIR" not in os.environ and _is_roomy("/dev/shm"):
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")

# CrewAI and LiteLLM read these on import. They keep both off the network and out of $HOME.
_STORAGE = tempfile.TemporaryDirectory(
    prefix="crewai-", dir=os.environ.get("PYTEST_DEBUG_TEMPROOT")
)
for _name in [name for name in os.environ if name.startswith(("CREWTRACE_", "OTEL_", "GITHUB_"))]:
    del os.environ[_name]
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",
    CREWAI_STORAGE_DIR=_STORAGE.name,
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OPENAI_BASE_URL="http://127.0.0.1:9/unscripted",
    SSL_CERT_DIR=_STORAGE.name,  # no test uses TLS, and each client would load every certificate
)
os.environ.pop("SSL_CERT_FILE", None)

# A shell starts a background job with SIGINT ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# As the `crewtrace` command does. Imports make millions of objects, and next to no garbage.
gc.set_threshold(200_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.browser",
    "tests.support.judging",
    "tests.support.scheduling",
    "tests.support.tracing",
    "tests.support.warm_store",
]


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so no collection needs to walk it again


@pytest.fixture
def world():
    """CrewAI takes seconds to import, so only tests that ask for this pay."""
    from tests.support.crews import serve_world

    yield from serve_world()
