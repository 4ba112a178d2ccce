"""The files that a project starts with."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.rules.loader import DEFAULT_FOLDER
from crewtrace.rules.names import did_you_mean
from crewtrace.rules.packs import pack_names, pack_path
from crewtrace.starter.rules_text import general_rules, suggested_rules
from crewtrace.starter.source_tools import tools_in_source
from crewtrace.store.selection import Selection
from crewtrace.suggest.mining import mine
from crewtrace.text import count, one_line

WORKFLOW = Path(".github/workflows/crewtrace.yml")
_SCHEMA = "rules.schema.json"
_HINT = f"# yaml-language-server: $schema={_SCHEMA}\n"


@dataclass(frozen=True)
class Starter:
    texts: dict[Path, str]
    tools: list[str]
    origin: str  # where the tools' names were read
    command: str  # how the crew is probably started
    notes: list[str]  # about the stored runs


def prepare(packs: Iterable[str], store: str | None) -> Starter:
    """For the project in the current folder."""
    rules = Path(DEFAULT_FOLDER)
    chosen = {rules / f"{name}.yaml": pack_path(name) for name in map(_pack, packs)}
    has_baseline = Path("baseline.json").exists()
    mined = mine(store, Selection())
    if mined.runs:
        tools, unread, origin = mined.tools, set[str](), count(mined.runs, "stored run")
    else:
        (tools, unread), origin = tools_in_source(Path()), "the source"
    if mined.rules:
        starter = suggested_rules(mined, has_baseline)
    else:
        starter = general_rules(tools, unread, has_baseline)
    command = _command()
    workflow = files(__package__).joinpath("workflow.yml").read_text("utf-8")
    texts = {
        rules / "starter.yaml": _HINT + starter,
        **{path: _HINT + pack.read_text("utf-8") for path, pack in chosen.items()},
        rules / _SCHEMA: files("crewtrace.rules").joinpath(_SCHEMA).read_text("utf-8"),
        WORKFLOW: workflow.replace("%INSTALL%", _install()).replace("%COMMAND%", command),
    }
    return Starter(texts, sorted(tools), origin, command, mined.notes)


def create(path: Path, text: str) -> bool:
    """False if something of that name is there already."""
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


def _command() -> str:
    project = Path("pyproject.toml")
    if project.is_file() and b"[tool.crewai]" in project.read_bytes():
        return "crewai run"
    scripts = (name for name in ("main.py", "app.py", "crew.py") if Path(name).exists())
    return f"python {next(scripts, 'main.py')}"


def _install() -> str:
    if Path("requirements.txt").exists():
        return "uv pip install -r requirements.txt"
    return "uv sync" if Path("pyproject.toml").exists() else "# Install what your crew needs here."
