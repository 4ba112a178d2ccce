"""Reads trace files, with one module for each format.

A format's `recognises(head)` looks at a file's first bytes. Its `read(stream)` yields, for each
part of the file in turn, that part's spans or the reason it cannot be read. What one JSON value or
one row may hold is a module with `spans_in(document)`, which gives None for a document of another
shape. `shapes` lists those.
"""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import cast

from crewtrace.ingest.formats import console, csv_table, json_documents, otlp_protobuf, parquet
from crewtrace.model.span import Span, Unreadable

_FORMATS = (parquet, otlp_protobuf, console, csv_table, json_documents)
_GZIP = b"\x1f\x8b"
_PACKED = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}
_BUFFER_BYTES = 1 << 20


def read_file(file: io.BufferedReader) -> Iterator[list[Span] | Unreadable]:
    """Yield a file's parts, gzipped or not, whatever its name."""
    try:
        source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        stream = io.BufferedReader(cast(io.RawIOBase, source), _BUFFER_BYTES)
        if not (head := stream.peek(_BUFFER_BYTES)):
            yield Unreadable("the file is empty")
            return
        if packed := _PACKED.get(head[:4]):
            yield Unreadable(f"the file is {packed}. Unpack it first")
            return
        # A program may log any amount before its first span.
        known = next((known for known in _FORMATS if known.recognises(head)), console)
        yield from known.read(stream)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield Unreadable(f"the gzip data is cut short or damaged ({error})")
    except OSError as error:
        yield Unreadable(error.strerror or str(error))
