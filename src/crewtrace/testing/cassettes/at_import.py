"""Records and replays the embeddings that a crew asks for while its module is being imported.

A crew loads its knowledge as it is built, and one that stands at the top of a module is built once
for all the cases.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

from crewtrace.integrations.import_hook import ImportHook
from crewtrace.integrations.lifecycle import patched
from crewtrace.integrations.patches import Wrap
from crewtrace.testing.cassettes import embeddings, file
from crewtrace.testing.cassettes.environment import offline_environment
from crewtrace.testing.setup_errors import SetupErrors


@contextmanager
def recording_import(path: Path) -> Iterator[None]:
    """Write the file only if the block asked for embeddings."""
    kept: dict[str, file.Embedding] = {}
    with _patching(embeddings.recording_into(kept)):
        yield
    if kept:
        file.write(path, file.Cassette(crewai=version("crewai"), embeddings=list(kept.values())))


@contextmanager
def replaying_import(path: Path) -> Iterator[None]:
    setup_errors = SetupErrors()
    recorded = embeddings.by_key(file.read(path).embeddings if path.exists() else ())

    def find(key: str) -> file.Embedding:
        if key not in recorded:
            setup_errors.raise_(
                f"{path} lacks embeddings that the target asks for as it is imported. "
                "If its knowledge has changed, record it again."
            )
        return recorded[key]

    # A module may make its LLMs as it is imported, and they may want a key.
    wraps = embeddings.replaying_from(find, setup_errors)
    with offline_environment(), _patching(wraps), setup_errors.raised_at_the_end():
        yield


def reusing_import(path: Path) -> AbstractContextManager[None]:
    return _patching(embeddings.reusing(file.read(path).embeddings if path.exists() else ()))


@contextmanager
def _patching(wraps: Mapping[str, Wrap]) -> Iterator[None]:
    """Patch once CrewAI is there. The module may have settings to make before it imports that."""
    with ExitStack() as stack:

        def patch(_module: str) -> None:
            stack.enter_context(stack.enter_context(patched()).patching(wraps))

        if "crewai" in sys.modules:
            patch("crewai")
        else:
            stack.callback(ImportHook(["crewai"], patch).remove)
        yield
