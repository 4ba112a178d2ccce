"""Mends a DuckDB file whose writer was killed in the middle of writing a metadata block.

A checkpoint adds its metadata to the free slots of blocks that the last one still uses, and writes
each such block whole, in place. A kill can stop that write between two pages. The slots in use are
the same before and after, so nothing is lost, but the block's checksum fails and DuckDB refuses the
file for good. The layout read here is that of storage version 1.4, which every store has.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import xor
from pathlib import Path
from typing import BinaryIO

MARK = ".writing"  # ends the name of a file that only a killed writer leaves
_PAGE = 4096  # the file begins with three: its own header, and those of the last two checkpoints
_HEADER = struct.Struct("<8x Q 8x Q 8x Q")  # a checkpoint's number, its free list, a block's size
_WORD = struct.Struct("<Q")
_SLOTS = 64  # in a block, after its checksum. Each begins with a pointer to the next


@contextmanager
def marked(database: Path) -> Iterator[None]:
    (mark := Path(f"{database}{MARK}")).touch(0o600)
    try:
        yield
    finally:
        mark.unlink(missing_ok=True)


def mend(database: Path) -> None:
    """Mend a file under the store's lock. Only after a kill, so that other damage still shows."""
    if Path(f"{database}{MARK}").exists() and os.access(database, os.W_OK):
        # If the list of blocks cannot be read, the damage is another, which DuckDB will name.
        with database.open("r+b") as file, suppress(struct.error, OverflowError):
            for start, checksum in _torn(file):
                file.seek(start)
                file.write(_WORD.pack(checksum))


def _torn(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yield the place and true checksum of each metadata block whose stored one is wrong."""
    _, free_list, size = max(_HEADER.unpack(_read(file, n * _PAGE, _HEADER.size)) for n in (1, 2))
    for number in _metadata_blocks(file, free_list, size):
        block = _read(file, start := 3 * _PAGE + number * size, size)
        stored, *words = struct.unpack(f"<{size // _WORD.size}Q", block)
        checksum = reduce(xor, (word * 0xBF58476D1CE4E5B9 for word in words), 5381) % 2**64
        if checksum != stored:
            yield start, checksum


def _metadata_blocks(file: BinaryIO, pointer: int, block_size: int) -> list[int]:
    """Read the free list: free blocks, shared blocks, and then the metadata blocks."""
    slot_size = (block_size - _WORD.size) // _SLOTS // _WORD.size * _WORD.size
    data, seen = b"", {2**64 - 1}
    while pointer not in seen:
        seen.add(pointer)
        index, number = divmod(pointer, 2**56)
        start = 3 * _PAGE + number * block_size + _WORD.size + index * slot_size
        [pointer] = _WORD.unpack_from(slot := _read(file, start, slot_size))
        data += slot[_WORD.size :]
    at = 0
    for entry_size in (8, 12):
        at += _WORD.size + _WORD.unpack_from(data, at)[0] * entry_size
    [blocks] = _WORD.unpack_from(data, at)
    return [_WORD.unpack_from(data, at + _WORD.size + 16 * n)[0] for n in range(blocks)]


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
