import os
import signal
import tempfile

import pytest
from hypothesis import settings

# CrewAI and LiteLLM read these on import. They keep both off the network and out of $HOME.
_STORAGE = tempfile.TemporaryDirectory(prefix="crewai-")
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

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.browser", "tests.support.judging", "tests.support.tracing"]


@pytest.fixture
def world():
    """CrewAI takes seconds to import, so only tests that ask for this pay."""
    from tests.support.crews import serve_world

    yield from serve_world()
