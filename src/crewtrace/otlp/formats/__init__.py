"""One module for each kind of trace file.

A format's `recognises(head)` looks at a file's first bytes. Its `read(stream)` yields, for each
part of the file in turn, that part's spans or the reason it cannot be read.
"""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import cast

from crewtrace.otlp.formats import json_documents
from crewtrace.otlp.span import Span, Unreadable

_FORMATS = (json_documents,)
_GZIP = b"\x1f\x8b"
_BUFFER_BYTES = 1 << 16


def read_file(file: io.BufferedReader) -> Iterator[list[Span] | Unreadable]:
    """A file's parts, gzipped or not, whatever its name."""
    try:
        if file.peek(2).startswith(_GZIP):
            unzipped = cast(io.RawIOBase, gzip.GzipFile(fileobj=file))
            file = io.BufferedReader(unzipped, _BUFFER_BYTES)
        head = file.peek(_BUFFER_BYTES)
        for known in _FORMATS:
            if known.recognises(head):
                yield from known.read(file)
                return
        yield Unreadable("not OTLP/JSON or JSON Lines in UTF-8" if head else "the file is empty")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield Unreadable(f"the gzip data is cut short or damaged ({error})")
    except OSError as error:
        yield Unreadable(error.strerror or str(error))
