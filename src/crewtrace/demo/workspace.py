"""Makes the demo's store, and keeps the demo's files and settings inside it."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from crewtrace.errors import CrewtraceError
from crewtrace.store.location import locate

_MARKER = "made-by-crewtrace-demo"
_FOREIGN_SETTINGS = ("CREWTRACE_", "OTEL_", "CREWAI_")


def renew_store(store: Path) -> None:
    """Leave an empty store there. Only the traces of an earlier demo are ever deleted."""
    location = locate(store)
    if location.lone:
        raise CrewtraceError(f"The demo's store is a folder, and {store} names a file.")
    try:
        if store.exists() and any(store.iterdir()) and not (store / _MARKER).exists():
            raise CrewtraceError(
                f"{store} is not the store of an earlier demo, so it is left as it is. "
                "Give --store a new or empty folder."
            )
        if location.spool.exists():
            shutil.rmtree(location.spool)
        for suffix in ("", ".wal"):
            Path(f"{location.database}{suffix}").unlink(missing_ok=True)
        location.create()
        (store / _MARKER).write_text("`crewtrace demo` replaces the traces in this folder.\n")
    except OSError as error:
        raise CrewtraceError(
            f"The demo cannot make its store in {store}: {error.strerror}. "
            "Give --store a folder that you can write to."
        ) from None


@contextmanager
def isolated(store: Path) -> Iterator[None]:
    """Turn telemetry off, hide settings and keep files in the store. Import CrewAI in here."""
    with (
        tempfile.TemporaryDirectory(dir=store.resolve(), ignore_cleanup_errors=True) as home,
        mock.patch.dict(os.environ),
        # CrewAI and LiteLLM load the project's .env, on import and again later.
        mock.patch("dotenv.load_dotenv"),
    ):
        _seal(home)
        yield


def _seal(home: str) -> None:
    for name in [name for name in os.environ if name.startswith(_FOREIGN_SETTINGS)]:
        del os.environ[name]
    folders = ("HOME", "USERPROFILE", "LOCALAPPDATA", "XDG_DATA_HOME", "XDG_CONFIG_HOME")
    os.environ.update(
        dict.fromkeys(folders, home),
        CREWAI_STORAGE_DIR=home,
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_TRACING_ENABLED="false",
        CREWAI_DISABLE_VERSION_CHECK="true",
        CREWAI_TESTING="true",  # or else a first run asks whether to upload its trace
        LITELLM_LOCAL_MODEL_COST_MAP="True",
    )
