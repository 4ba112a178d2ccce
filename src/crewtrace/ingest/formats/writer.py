"""Writes export files, a batch of whole traces at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, BinaryIO

from pydantic_core import to_json

from crewtrace.ingest.formats import jaeger, parquet
from crewtrace.ingest.otlp_encoder import to_json_request, to_protobuf
from crewtrace.ingest.span_rows import SpanRow
from crewtrace.model.span import Span

Batch = Sequence[tuple[Span, SpanRow]]

_PIECE_CHARACTERS = 1 << 20  # gRPC servers refuse 4 MiB, and a character may take several bytes


def pieces(batches: Iterable[Batch]) -> Iterator[list[Span]]:
    """Split spans into lists that are small enough for one request, or one line."""
    for batch in batches:
        piece: list[Span] = []
        size = 0
        for span, _ in batch:
            weight = 500 + span.characters()
            if piece and size + weight > _PIECE_CHARACTERS:
                yield piece
                piece, size = [], 0
            piece.append(span)
            size += weight
        if piece:
            yield piece


def _protobuf(file: BinaryIO, batches: Iterable[Batch]) -> None:
    file.writelines(map(to_protobuf, pieces(batches)))  # requests back to back are one request


def _json_lines(file: BinaryIO, batches: Iterable[Batch]) -> None:
    file.writelines(to_json(to_json_request(piece)) + b"\n" for piece in pieces(batches))


def _json(file: BinaryIO, batches: Iterable[Batch]) -> None:
    requests = map(to_json_request, pieces(batches))
    _list(file, b"resourceSpans", (each for one in requests for each in one["resourceSpans"]))


def _jaeger(file: BinaryIO, batches: Iterable[Batch]) -> None:
    spans = (span for batch in batches for span, _ in batch)
    traces = groupby(spans, lambda span: span.trace_id)
    _list(file, b"data", (jaeger.to_exact_jaeger(list(trace)) for _, trace in traces))


def _list(file: BinaryIO, key: bytes, items: Iterable[Any]) -> None:
    """Write one JSON document, with an item on each line so that import need not hold it all."""
    file.write(b'{"%s":[' % key)
    file.writelines((b",\n" if place else b"\n") + to_json(it) for place, it in enumerate(items))
    file.write(b"\n]}\n")


WRITERS: dict[str, Callable[[BinaryIO, Iterable[Batch]], None]] = {
    "otlp": _protobuf,
    "otlp-json": _json,
    "otlp-jsonl": _json_lines,
    "jaeger": _jaeger,
    "parquet": parquet.write,
}
