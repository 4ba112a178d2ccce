"""Runs the checks of `crewtrace doctor`, each with its advice."""

from __future__ import annotations

import errno
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from crewtrace import pricing, redaction
from crewtrace.errors import CrewtraceError
from crewtrace.integrations import pyproject
from crewtrace.store import spool
from crewtrace.store.database import reading
from crewtrace.store.location import LOSSES_NAME, Location, locate
from crewtrace.store.runs import health
from crewtrace.text import count, listing, seconds
from crewtrace.tracing import faults, losses, settings

_OLDEST_CREWAI = (1, 10)
_LITTLE_ROOM = 20 << 20
_STORED = {
    "all": "prompts, arguments and results are stored",
    "tools": "only tools' arguments and results are stored; rules on other content are undecided",
    "none": "no content is stored; rules on arguments and output are undecided",
}


@dataclass(frozen=True)
class Diagnosis:
    topic: str
    text: str  # for a problem, ends with what to do
    is_problem: bool = False


def diagnose(store: str | None) -> Iterator[Diagnosis]:
    location = locate(store)
    yield from _guarded("crewai", _crewai)  # first: importing it loads .env
    yield from _guarded("install", _install)
    yield from _guarded("capture", _capture)
    yield from _guarded("content", _content)
    yield from _guarded("prices", _prices)
    yield from _guarded("export", _export)
    if store is None and (from_env_file := locate()) != location:
        yield _problem(
            "store",
            f".env sends crews to {from_env_file}, but commands do not read .env and use "
            f"{location}. Set CREWTRACE_STORE in the shell, or pass --store.",
        )
        location = from_env_file
    for topic, look in (("store", _room), ("spool", _spool), ("runs", _runs), ("losses", _losses)):
        yield from _guarded(topic, look, location)


def _problem(topic: str, text: str) -> Diagnosis:
    return Diagnosis(topic, text, is_problem=True)


def _guarded(
    topic: str, look: Callable[..., Iterator[Diagnosis]], *arguments: object
) -> Iterator[Diagnosis]:
    try:
        yield from look(*arguments)
    except CrewtraceError as error:
        yield _problem(topic, str(error))
    except OSError as error:
        yield _problem(topic, f"{error}. Check the owner and mode, or name another --store.")


def _crewai() -> Iterator[Diagnosis]:
    try:
        import crewai
    except Exception as error:
        why = faults.described(error)
        yield _problem("crewai", f"cannot be imported ({why}). Run `pip install -U crewai`.")
        return
    others = (f"{name} {metadata.version(name)}" for name in ("crewtrace", "opentelemetry-sdk"))
    versions = f"{crewai.__version__}, with {', '.join(others)}, Python {platform.python_version()}"
    if tuple(map(int, crewai.__version__.split(".")[:2])) < _OLDEST_CREWAI:
        yield _problem("crewai", f"{versions}. That is too old: run `pip install -U crewai`.")
    else:
        yield Diagnosis("crewai", versions)


def _install() -> Iterator[Diagnosis]:
    """Check that crewtrace is in the project's environment, and that it will stay there."""
    own = Path(".venv").resolve()
    is_another = own.is_dir() and own != Path(sys.prefix).resolve()
    places = ("lib/*/site-packages", "Lib/site-packages")
    is_there = any(any(own.glob(f"{place}/crewtrace-*.dist-info")) for place in places)
    is_project = pyproject.crewai_settings() is not None
    if is_project and is_there and not pyproject.declares_crewtrace():
        yield _problem(
            "install",
            "`crewai install` will remove crewtrace from ./.venv, because pyproject.toml does not "
            f"list it. Run {pyproject.LASTING_INSTALL}.",
        )
    elif is_project and is_another and not is_there:
        if pyproject.declares_crewtrace():
            cause, remedy = "though pyproject.toml lists it", "`crewai install`"
        else:
            cause = "and `crewai install` removes one that pip put there"
            remedy = pyproject.LASTING_INSTALL
        needing = next(filter(_imports_crewtrace, _project_files()), None)
        effect = (
            f"{needing} imports it"
            if needing
            else "`crewtrace run -- crewai run` traces the crew all the same, but suites and the "
            "guard need it there"
        )
        text = f"./.venv has no crewtrace, {cause}. {effect}. Run {remedy}."
        yield Diagnosis("install", text, is_problem=bool(needing))
    elif is_another:
        yield Diagnosis(
            "install",
            "./.venv is another environment, and was not examined. "
            "`crewtrace run -- crewai run` traces it even if it lacks crewtrace.",
        )


def _project_files() -> Iterator[Path]:
    for pattern in ("*.py", "src/**/*.py", "tools/*.py"):
        yield from filter(Path.is_file, sorted(Path().glob(pattern)))


def _imports_crewtrace(path: Path) -> bool:
    return bool(re.search(rb"(?m)^(?:import|from) crewtrace\b", path.read_bytes()))


def _capture() -> Iterator[Diagnosis]:
    if settings.read().disabled:
        yield _problem("capture", f"{settings.OFF_VARIABLE} turns capture off. Unset it.")
    if "crewai" in sys.modules:
        yield from seams()


def seams() -> Iterator[Diagnosis]:
    """Report each place that crewtrace hooks into and that CrewAI or an installed client lacks."""
    from crewtrace.integrations.installation import problem_with
    from crewtrace.integrations.lifecycle import patched

    was_disabled, faults.logger.disabled = faults.logger.disabled, True  # or each is said twice
    try:
        with patched() as installation:
            installation.import_optional_libraries()
    except CrewtraceError:
        return  # a bad setting, which is named under its own topic
    except Exception as error:
        why = faults.described(error)
        yield _problem("capture", f"cannot start with this CrewAI ({why}). Upgrade crewtrace.")
        return
    finally:
        faults.logger.disabled = was_disabled
    for seam in installation.missing:
        yield _problem("capture", problem_with(seam))
    if not installation.missing:
        yield Diagnosis(
            "capture", "CrewAI and the clients have every place that crewtrace hooks into"
        )


def _content() -> Iterator[Diagnosis]:
    chosen = settings.read()
    yield Diagnosis("content", _STORED[chosen.content])
    for problem in chosen.problems:
        yield _problem("settings", problem)
    redaction.configure()


def _prices() -> Iterator[Diagnosis]:
    priced = pricing.configured_prices()
    parts = ((priced.models, "model"), (priced.tools, "hosted tool"))
    if counts := [count(len(each), noun) for each, noun in parts if each]:
        yield Diagnosis("prices", f"{pricing.PRICES_VARIABLE} prices {' and '.join(counts)}")


def _export() -> Iterator[Diagnosis]:
    """Check the export settings, without sending anything."""
    chosen = settings.read()
    if chosen.endpoint is None:
        yield Diagnosis("export", "off, so nothing leaves this machine")
        return
    try:
        url = urlsplit(chosen.endpoint if "//" in chosen.endpoint else f"//{chosen.endpoint}")
        port = url.port
    except ValueError:
        yield _problem("export", "the endpoint is not a URL. Give one like http://localhost:4318.")
        return
    shown = url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl().lstrip("/")
    content = "with content"
    if chosen.export_content == "none":
        content = f"without content ({settings.EXPORT_CONTENT_VARIABLE}=SPAN_ONLY adds it)"
    yield Diagnosis("export", f"to {shown} over {chosen.protocol}, {content}")
    if chosen.protocol == "grpc":
        if find_spec("opentelemetry.exporter.otlp.proto.grpc") is None:
            yield _problem("export", "run `pip install opentelemetry-exporter-otlp-proto-grpc`.")
        if port == 4318:
            yield _problem("export", "4318 is the usual HTTP port. For gRPC, try 4317.")
        return
    if url.scheme not in ("http", "https"):
        yield _problem("export", "the endpoint has no scheme. Start it with http:// or https://.")
    if port == 4317:
        yield _problem(
            "export", "4317 is the usual gRPC port. Use 4318, or OTEL_EXPORTER_OTLP_PROTOCOL=grpc."
        )
    is_exact = bool(os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip())
    if is_exact and not url.path.strip("/"):
        yield _problem("export", "the TRACES_ENDPOINT variable is used as is. Add /v1/traces.")
    elif not is_exact and url.path.rstrip("/").endswith("/v1/traces"):
        yield _problem("export", "/v1/traces is added to this endpoint for you. Take it off.")


def _room(location: Location) -> Iterator[Diagnosis]:
    nearest = next(path for path in (location.spool, *location.spool.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(b"crewtrace")
    except OSError as error:
        remedy = "Free some space" if error.errno == errno.ENOSPC else "Make it a writable folder"
        yield _problem(
            "store",
            f"{nearest} cannot be written ({error.strerror}). {remedy}, or set CREWTRACE_STORE.",
        )
        return
    free = shutil.disk_usage(nearest).free
    if free < _LITTLE_ROOM:
        yield _problem("store", f"{location} has only {free >> 20} MB left. Free some space.")
    else:
        yield Diagnosis("store", f"{location} is writable, with {free / 2**30:,.1f} GB free")


def _spool(location: Location) -> Iterator[Diagnosis]:
    spool.SpoolWriter(location)  # refuses a size limit that is not a number
    yield Diagnosis("spool", f"{count(spool.pending_bytes(location), 'byte')} waiting for a fold")


def _runs(location: Location) -> Iterator[Diagnosis]:
    runs = unfinished = damaged = newest_ns = 0
    if location.exists():
        with reading(str(location)) as db:
            runs, unfinished, newest_ns, damaged = health(db)
    if damaged:
        yield Diagnosis(
            "spool",
            f"{count(damaged, 'damaged frame')} skipped, as after a kill or a full disk. "
            "A run that lost spans shows as incomplete.",
        )
    if not runs:
        yield Diagnosis(
            "runs",
            "none yet. Add `import crewtrace.auto` to the program, or start it with "
            "`crewtrace run -- COMMAND`. If you have, was that in another folder?",
        )
        return
    text = f"{runs:,} stored, the newest {_ago(newest_ns / 1e9)}"
    if unfinished:
        text += f"; {unfinished:,} incomplete (running, killed, or short of spans)"
    yield Diagnosis("runs", text)


def _losses(location: Location) -> Iterator[Diagnosis]:
    noted = losses.read(location.folder)
    if not noted:
        yield Diagnosis("losses", "none noted")
        return
    reasons = list(dict.fromkeys(loss.reason for loss in reversed(noted)))
    yield _problem(
        "losses",
        f"{count(sum(loss.spans for loss in noted), 'span')}, last {_ago(noted[-1].time)} "
        f"({listing(reasons, 3)}). Fix the cause, then delete "
        f"{location.folder / LOSSES_NAME}.",
    )


def _ago(moment: float) -> str:
    elapsed = max(time.time() - moment, 0)
    return f"{count(elapsed // 86400, 'day') if elapsed >= 86400 else seconds(elapsed)} ago"
