"""Prints and writes a check's report, for every command that makes one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.errors import CrewtraceError
from crewtrace.report import streams
from crewtrace.text import count, one_line, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from crewtrace.model.experiment_results import ExperimentReport
    from crewtrace.model.overview import Overview
    from crewtrace.model.results import Report

_EXTENSIONS = {
    ".txt": "text",
    ".json": "json",
    ".xml": "junit",
    ".md": "markdown",
    ".html": "html",
}
_FORMATS = ", ".join(_EXTENSIONS.values())
_PLAIN_WIDTH = 80
_WIDEST = 100

Format = Annotated[
    list[str] | None,
    typer.Option(
        "--format",
        metavar="FORMAT[=FILE]",
        help=f"One of {_FORMATS}. Alone it chooses what is printed (default: text); "
        "with =FILE it writes that file too. Repeatable.",
    ),
]
Output = Annotated[
    list[str] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help=f"Also write a report, by its extension: {' '.join(_EXTENSIONS)}. Repeatable.",
    ),
]


@dataclass(frozen=True)
class Targets:
    printed: str = "text"
    files: Mapping[Path, str] = field(default_factory=dict)

    @property
    def needs_overview(self) -> bool:
        return "html" in (self.printed, *self.files.values())


def targets(
    formats: Sequence[str] | None, outputs: Sequence[str] | None, baseline: str | None = None
) -> Targets:
    """Parse where the report goes. Call it before the work, so that a mistake costs nothing."""
    printed = set()
    wanted = [(name, _format_of_file(name)) for name in outputs or ()]
    for typed in formats or ():
        word, has_file, name = typed.partition("=")
        if has_file:
            wanted.append((name, _format(word)))
        else:
            printed.add(_format(word))
    if len(printed) > 1:
        raise CrewtraceError(
            f"only one format can be printed, not {' and '.join(sorted(printed))}. "
            "Send the others to files, with -o FILE or --format FORMAT=FILE."
        )
    files: dict[Path, str] = {}
    for name, format in wanted:
        path = _writable(name)
        if baseline and os.path.realpath(path) == os.path.realpath(Path(baseline).expanduser()):
            raise CrewtraceError(f"{path} is the baseline. Give the report another name.")
        if files.setdefault(path, format) != format:
            raise CrewtraceError(f"{path} is named for two formats. Give each a file of its own.")
    return Targets(printed.pop() if printed else "text", files)


def publish(report: Report, overview: Overview | None, store: str | None, to: Targets) -> None:
    """Print the report, write its files, and add it to GitHub's step summary."""
    if report.runs:
        against = f", against {one_line(report.baseline)}" if report.baseline else ""
        others = f" Left out: {count(report.left_out, 'other run')}." if report.left_out else ""
        _note(f"Checked {report.selection}{against}.{others}")

    def lines(width: int) -> Iterable[Text]:
        from crewtrace.report import terminal

        return terminal.lines(report, store, width)

    _publish(lines, lambda format: _rendered(format, report, overview, store), to)


def publish_experiment(report: ExperimentReport, store: str | None, to: Targets) -> int:
    """Do the same for an experiment's report, and return its exit code."""
    from crewtrace.report import as_json
    from crewtrace.report.experiments import formats, outline

    shown = outline.of(report, store)
    layouts = {"junit": formats.as_junit, "markdown": formats.as_markdown, "html": formats.as_html}

    def rendered(format: str) -> str:
        return as_json.render(report) if format == "json" else layouts[format](shown)

    _publish(partial(formats.lines, shown), rendered, to)
    return report.exit_code


def _publish(
    lines: Callable[[int], Iterable[Text]], rendered: Callable[[str], str], to: Targets
) -> None:
    if to.printed == "text":
        from crewtrace.report import console

        out = console.stdout()
        for line in lines(text_width(out)):
            out.print(line)
    else:
        streams.print_data(rendered(to.printed))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            _write(Path(summary), "a", f"\n{rendered('markdown')}")
        except CrewtraceError as error:  # nobody asked for it, so it must not change the verdict
            _note(f"No step summary: {one_line(str(error), 300)}", "yellow")
    for path, format in to.files.items():
        plain = (f"{line.plain}\n" for line in lines(_PLAIN_WIDTH)) if format == "text" else None
        _write(path, "w", "".join(plain) if plain else rendered(format))
        _note(f"Wrote {printable(str(path))}")


def text_width(out: Console) -> int:
    return min(out.width, _WIDEST) if out.is_terminal else _PLAIN_WIDTH


def _rendered(format: str, report: Report, overview: Overview | None, store: str | None) -> str:
    match format:
        case "json":
            from crewtrace.report import as_json

            return as_json.render(report)
        case "junit":
            from crewtrace.report import junit

            return junit.render(report, store)
        case "markdown":
            from crewtrace.report import markdown

            return markdown.render(report, store)
    from crewtrace.report import html

    assert overview is not None
    return html.render(report, overview, store)


def _format(typed: str) -> str:
    word = typed.strip().lower()
    word = _EXTENSIONS.get(f".{word}", word)
    if word not in _EXTENSIONS.values():
        raise CrewtraceError(f"--format '{one_line(typed)}' is not one of {_FORMATS}.")
    return word


def _format_of_file(name: str) -> str:
    if format := _EXTENSIONS.get(Path(name).suffix.lower()):
        return format
    raise CrewtraceError(
        f"the name '{one_line(name)}' does not say which format to write. "
        f"End it in one of {' '.join(_EXTENSIONS)}, or use --format FORMAT=FILE."
    )


def _writable(name: str) -> Path:
    try:
        path = Path(name).expanduser()
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if nearest.is_dir() == (nearest is path):
            problem = "it is a folder" if nearest is path else f"{nearest} is not a folder"
        elif not os.access(nearest, os.W_OK):
            problem = f"{nearest} is read-only"
        else:
            return path
    except (OSError, RuntimeError) as error:
        problem = str(error)
    raise CrewtraceError(f"cannot write a report to '{one_line(name)}': {problem}. Name another.")


def _write(path: Path, mode: str, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise CrewtraceError(f"cannot write the report {path}: {error.strerror}.") from None


def _note(text: str, style: str = "dim") -> None:
    if not sys.stderr:  # closed by the shell
        return
    if sys.stderr.isatty():
        from crewtrace.report import console  # rich is slow to import

        console.stderr().print(text, style=style)
    else:
        streams.print_note(text)
