"""Reads Parquet tables of spans, and writes ours: a row for each, as sent and as understood."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO

from pydantic_core import from_json

from crewtrace.ingest import otlp_json
from crewtrace.ingest.formats.shapes import Shapes
from crewtrace.ingest.otlp_encoder import to_json_request
from crewtrace.ingest.span_rows import SpanRow
from crewtrace.model.span import Span, Unreadable, json_text

_VERSION_KEY, _VERSION = b"crewtrace.spans", b"1"
_SENT = Span.__slots__
# For queries. Import works them out again.
_UNDERSTOOD = (
    *("run_id", "kind", "subject", "status", "agent", "task", "model", "outcome"),
    *("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost_usd"),
)
_WHOLE_NUMBERS = ("_ns", "_tokens", "span_kind", "status_code")
_ROWS_AT_ONCE = 512


def recognises(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def write(file: BinaryIO, batches: Iterable[Sequence[tuple[Span, SpanRow]]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def type_of(name: str) -> Any:
        if name == "cost_usd":
            return pa.float64()
        return pa.int64() if name.endswith(_WHOLE_NUMBERS) else pa.large_string()

    fields = [(name, type_of(name)) for name in (*_SENT, *_UNDERSTOOD)]
    schema = pa.schema(fields, metadata={_VERSION_KEY: _VERSION})
    with pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
        for batch in batches:
            columns = {name: [getattr(span, name) for span, _ in batch] for name in _SENT}
            columns |= {name: [getattr(row, name) for _, row in batch] for name in _UNDERSTOOD}
            columns["attributes"] = list(map(json_text, columns["attributes"]))
            writer.write_table(pa.table(columns, schema=schema))


def read(stream: io.BufferedReader) -> Iterator[list[Span] | Unreadable]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not stream.seekable():
        yield Unreadable("Parquet cannot be read from a pipe. Save it as a file first")
        return
    try:
        table = pq.ParquetFile(stream, page_checksum_verification=True)
        # Another program drops the version when it filters the rows, and leaves the columns.
        if (table.schema_arrow.metadata or {}).get(_VERSION_KEY, _VERSION) != _VERSION:
            yield Unreadable("written by a newer crewtrace. Upgrade to read it")
            return
        missing = [name for name in _SENT if name not in table.schema_arrow.names]
        if missing and "start_ns" not in missing:
            yield Unreadable(f"Parquet from `crewtrace export`, but with no column {missing[0]}")
            return
        columns, spans_in = (None, Shapes().spans_in) if missing else (_SENT, _exported)
        batches = table.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False)
        for number, row in enumerate(chain.from_iterable(map(_rows, batches)), 1):
            try:
                yield spans_in(row)
            except Unreadable as error:
                yield Unreadable(f"row {number:,}: {error}")
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        yield Unreadable(f"the Parquet data is cut short or damaged ({str(error).strip():.200})")


def _rows(batch: Any) -> list[dict[str, Any]]:
    """Give a batch's rows, with times as counts since 1970: Python's own lack nanoseconds."""
    import pyarrow as pa

    columns = [c.cast("int64") if pa.types.is_timestamp(c.type) else c for c in batch.columns]
    return list(pa.table(columns, batch.schema.names).to_pylist())


def _exported(row: dict[str, Any]) -> list[Span]:
    with otlp_json.faults_as_unreadable("an exported span"):
        span = Span(**row | {"attributes": from_json(row["attributes"])})
        return otlp_json.decode(to_json_request([span]))  # which checks and redacts
