"""Prepares and writes the files that a project starts with."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.integrations import pyproject
from crewtrace.rules.loader import DEFAULT_FOLDER
from crewtrace.rules.names import did_you_mean
from crewtrace.rules.packs import pack_names, pack_path
from crewtrace.starter import first_suite
from crewtrace.starter.rules_text import general_rules, near_baseline
from crewtrace.starter.source_tools import tools_in_source
from crewtrace.store.selection import Selection
from crewtrace.suggest.pipeline import mine
from crewtrace.suggest.rule_file import rule_file
from crewtrace.suggest.support import FEWEST_RUNS
from crewtrace.text import count, one_line

WORKFLOW = Path(".github/workflows/crewtrace.yml")
_BASELINE = Path("baseline.json")
_SCHEMA = "rules.schema.json"
_HINT = f"# yaml-language-server: $schema={_SCHEMA}\n"


@dataclass(frozen=True)
class Starter:
    texts: dict[Path, str]
    tools: list[str]
    origin: str  # where the tools' names were read
    command: str  # how the crew is probably started
    recordings: str | None  # their folder, if the command is `crewtrace test`
    notes: list[str]  # about the stored runs
    first_suite: Path | None  # if one is among the texts


def prepare(packs: Iterable[str], store: str | None) -> Starter:
    """Prepare the starter files for the project in the current folder."""
    rules = Path(DEFAULT_FOLDER)
    chosen = {rules / f"{name}.yaml": pack_path(name) for name in map(_pack, packs)}
    on_tokens = [] if rules / "baseline.yaml" in chosen else [near_baseline(_BASELINE.exists())]
    mined = mine(store, Selection())
    if mined.runs:
        tools, unread, origin = mined.tools, set[str](), count(mined.runs, "stored run")
    else:
        (tools, unread), origin = tools_in_source(Path()), "the source"
    if mined.rules:
        starter = rule_file(mined, on_tokens)
    else:
        starter = general_rules(tools, unread, on_tokens)
        if 0 < mined.runs < FEWEST_RUNS:
            mined.notes.append(
                f"the starter rules are general ones. Once {FEWEST_RUNS} runs are stored, add your "
                "crew's own with `crewtrace suggest > rules/suggested.yaml`"
            )
    suite = _suite()
    first = first_suite.draft(store) if mined.runs and not suite else first_suite.FirstSuite()
    if first.path and first.has_target:
        suite = first.path.name
    command = shlex.join(["crewtrace", "test", suite]) if suite else _command()
    texts = {
        rules / "starter.yaml": _HINT + starter,
        **{path: _HINT + pack.read_text("utf-8") for path, pack in chosen.items()},
        rules / _SCHEMA: files("crewtrace.rules").joinpath(_SCHEMA).read_text("utf-8"),
        **({first.path: first.text} if first.path else {}),
        WORKFLOW: _workflow(command, suite),
    }
    recordings, notes = suite and _recordings(suite), [*mined.notes, *first.notes]
    return Starter(texts, sorted(tools), origin, command, recordings, notes, first.path)


def create(path: Path, text: str) -> bool:
    """Write a new file, or return False if something of that name is there already."""
    if path.exists() or path.is_symlink():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise CrewtraceError(
            f"cannot write {path}: {error.strerror} ({error.filename}). "
            "Put that right, and run `crewtrace init` again."
        ) from None
    return True


def _pack(typed: str) -> str:
    name = typed.strip().lower().removesuffix(".yaml")
    if name not in pack_names():
        advice = did_you_mean(name, pack_names())
        raise CrewtraceError(f"there is no pack '{one_line(typed)}'. {advice}")
    return name


def _workflow(command: str, suite: str | None) -> str:
    names = ("workflow.yml", "steps_for_a_suite.yml" if suite else "steps_for_a_command.yml")
    frame, steps = (files(__package__).joinpath(name).read_text("utf-8") for name in names)
    whole = frame.replace("      %STEPS%", textwrap.indent(steps, "      "))
    whole = whole.replace("%INSTALL%", _install()).replace("%RECORDINGS%", _recordings(suite))
    return whole.replace("%COMMAND%", command)


def _recordings(suite: str | None) -> str:
    """Name the suite's recordings for a shell. They are where pytest looks for them too."""
    path = Path(suite or "")
    return shlex.quote((path.parent / "recordings" / path.stem.removesuffix(".suite")).as_posix())


def _suite() -> str | None:
    """Find the first golden set whose name can be written in a workflow."""
    paths = (path for place in (".", "tests") for path in sorted(Path(place).glob("*.suite.y*ml")))
    names = (path.as_posix() for path in paths)
    return next((name for name in names if name.isprintable() and "${{" not in name), None)


def _command() -> str:
    if pyproject.crewai_settings() is not None:
        return "crewai run"
    scripts = (name for name in ("main.py", "app.py", "crew.py") if Path(name).exists())
    return f"python {next(scripts, 'main.py')}"


def _install() -> str:
    if Path("requirements.txt").exists():
        return "uv pip install -r requirements.txt"
    if pyproject.declares_crewtrace():  # perhaps by a path, which the runner does not have
        return "uv sync --frozen --no-install-package crewtrace"
    return "uv sync" if Path("pyproject.toml").exists() else "# Install what your crew needs here."
