"""Defines `import` and `export`, which move traces in and out."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app, with_options
from crewtrace.errors import CrewtraceError
from crewtrace.store.selection import Selection
from crewtrace.text import count, printable

if TYPE_CHECKING:
    from crewtrace.ingest.formats.writer import Batch
    from crewtrace.store.direct_import import Imported
    from crewtrace.store.export import Export

_PROGRESS_EVERY_S = 2.0


class FileFormat(str, Enum):
    otlp = "otlp"
    otlp_json = "otlp-json"
    otlp_jsonl = "otlp-jsonl"
    jaeger = "jaeger"
    parquet = "parquet"


class ContentChoice(str, Enum):
    all = "all"
    tools = "tools"
    none = "none"


_ENDINGS = {
    ("jaeger.json",): FileFormat.jaeger,
    (".json",): FileFormat.otlp_json,
    (".jsonl", ".ndjson"): FileFormat.otlp_jsonl,
    (".pb", ".binpb", ".otlp"): FileFormat.otlp,
    (".parquet",): FileFormat.parquet,
}


class _Progress:
    """Prints a line now and then on standard error, so that a quick command prints none."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def note(self, done: str, share: float) -> None:
        if time.monotonic() - self._last >= _PROGRESS_EVERY_S:
            self._last = time.monotonic()
            # One JSON document is all read before its first span is stored.
            print(f"{done} ({share:.0%})" if 0 < share < 1 else done, file=sys.stderr)


@app.command("import")
def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            help="OTLP; Tempo's, Jaeger's or Langfuse's exports; spans as JSON, CSV or Parquet;"
            " chat transcripts; or a log with ConsoleSpanExporter's output. Gzipped or not.",
        ),
    ],
    store: options.Store = None,
) -> None:
    """Store traces from files. Importing a file twice changes nothing."""
    from crewtrace.store.direct_import import import_files

    progress = _Progress()

    def note(so_far: Imported) -> None:
        share = so_far.bytes_read / so_far.total_bytes if so_far.total_bytes else 0
        progress.note(f"{count(so_far.added.offered, 'span')} read so far", share)

    imported = import_files(store, files, note)
    added = imported.added
    repeated = added.offered - added.spans
    print(
        f"Imported {count(added.spans, 'span')} and {count(added.runs, 'run')}"
        + (f", with {count(added.scores, 'score')}" if added.scores else "")
        + (f"; {count(repeated, 'span')} already stored." if repeated else ".")
    )
    for warning in imported.warnings:
        print(f"warning: {printable(warning)}.", file=sys.stderr)
    for problem in imported.problems:
        print(f"error: {printable(problem)}", file=sys.stderr)
    if imported.problems:
        if added.offered:
            print("The rest is stored. Mend these and import again.", file=sys.stderr)
        raise typer.Exit(2)


@app.command()
@with_options(selection=options.selection)
def export(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Ends in .pb, .json, .jsonl, .jaeger.json or .parquet, and .gz to compress."
            " Default: standard output.",
        ),
    ] = None,
    form: Annotated[
        FileFormat | None,
        typer.Option(
            "--format", case_sensitive=False, help="Default: by the file's name, or otlp-json."
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Send over OTLP: http://host:4318 or grpc://host:4317."),
    ] = None,
    content: Annotated[
        ContentChoice | None,
        typer.Option(
            case_sensitive=False,
            help="Prompts, answers and tools' arguments and results; only the tools'; or none."
            " Default: all to a file, none to an endpoint.",
        ),
    ] = None,
    store: options.Store = None,
    *,
    selection: Selection,
) -> None:
    """Write stored runs to a file or an OTLP endpoint."""
    from crewtrace.ingest.formats.writer import pieces
    from crewtrace.server.exporter import Sender
    from crewtrace.store.export import Export, write_file, write_out
    from crewtrace.store.location import locate
    from crewtrace.tracing import settings

    if endpoint is not None and (output or form):
        raise CrewtraceError("--endpoint sends OTLP and writes no file. Drop -o and --format")
    sender = None if endpoint is None else Sender(endpoint)
    output = None if output == Path("-") else output
    if output and output.resolve() == locate(store).database:
        raise CrewtraceError(f"{output} is the store itself. Name another file with -o")
    form = form or _format_of(output)
    if (
        not (output or sender)
        and form in (FileFormat.otlp, FileFormat.parquet)
        and sys.stdout.isatty()
    ):
        raise CrewtraceError(f"{form.value} is not text. Name a file with -o")
    selected = Export(store, selection)
    if selected.is_empty:
        print(f"Nothing was exported: there are none of {selection.describe()}.", file=sys.stderr)
        raise typer.Exit(3)
    shown = content or ContentChoice(settings.read().export_content if sender else "all")
    batches = _batches(selected, shown)
    if sender:
        sender.send(pieces(batches))
    elif output:
        write_file(output, form.value, batches)
    else:
        write_out(form.value, batches)
    amount = f"{count(selected.spans, 'span')} and {count(len(selected.run_ids), 'run')}"
    if destination := sender.name if sender else output:
        print(f"Exported {amount} to {printable(str(destination))}", file=sys.stderr)
    if content is None and shown != ContentChoice.all:
        print("Prompts and answers were left out. --content all sends them.", file=sys.stderr)


def _format_of(output: Path | None) -> FileFormat:
    if output is None:
        return FileFormat.otlp_json
    for endings, form in _ENDINGS.items():
        if output.name.lower().removesuffix(".gz").endswith(endings):
            return form
    raise CrewtraceError(
        f"the name {output} does not say which format to write. End it in .pb, .json, .jsonl,"
        " .jaeger.json or .parquet, or give --format"
    )


def _batches(selected: Export, content: ContentChoice) -> Iterator[Batch]:
    from crewtrace.ingest.content_filter import without_content

    progress = _Progress()
    for batch in selected:
        if content == ContentChoice.all:
            yield batch
        else:
            keep_tools = content == ContentChoice.tools
            yield [without_content(span, row, keep_tools=keep_tools) for span, row in batch]
        progress.note(f"{count(selected.spans, 'span')} exported so far", selected.share)
