"""Mends a DuckDB file whose writer was killed in the middle of writing a metadata block.

A checkpoint adds its metadata to the free slots of blocks that the last one still uses, and writes
each such block whole, in place. A kill can stop that write between two pages. The slots in use are
the same before and after, so nothing is lost, but the block's checksum fails and DuckDB refuses the
file for good. The layout read here is that of storage version 1.4, which every store has.
"""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import xor
from pathlib import Path
from typing import BinaryIO

from crewtrace.store.location import Location
from crewtrace.store.locks import StoreBusy

if sys.platform != "win32":  # which refuses to reopen a file that is in use
    import fcntl

MARK = ".writing"  # ends the name of a file that only a killed writer leaves
_PAGE = 4096  # the file begins with three: its own header, and those of the last two checkpoints
_HEADER = struct.Struct("<8x Q 8x Q 8x Q")  # a checkpoint's number, its free list, a block's size
_WORD = struct.Struct("<Q")
_SLOTS = 64  # in a block, after its checksum. Each begins with a pointer to the next
_UNREADABLE = (EOFError, OverflowError, ValueError, struct.error)


@contextmanager
def marked(database: Path) -> Iterator[None]:
    (mark := Path(f"{database}{MARK}")).touch()
    try:
        yield
    finally:
        mark.unlink(missing_ok=True)


def mend(location: Location) -> None:
    """Mend a file under the store's lock. Only after a kill, so that other damage still shows."""
    database = location.database
    if not (Path(f"{database}{MARK}").exists() and os.access(database, os.W_OK)):
        return
    # If the list of blocks cannot be read, the damage is another, which DuckDB will name.
    with database.open("r+b", buffering=0) as file, suppress(*_UNREADABLE):
        if any(_torn(file)):  # or so it seems, while another program writes a block
            _lock(file, location)
            for start, checksum in list(_torn(file)):
                file.seek(start)
                file.write(_WORD.pack(checksum))


def _lock(file: BinaryIO, location: Location) -> None:
    """Take DuckDB's own lock until the file is closed. A DuckDB shell heeds no other."""
    if sys.platform != "win32":
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise StoreBusy(location, "another program") from None


def _torn(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yield the place and true checksum of each metadata block whose stored one is wrong."""
    headers = [_read(file, n * _PAGE, _PAGE) for n in (1, 2)]
    if not all(map(_is_whole, headers)):  # other damage, or a file that is summed another way
        return
    _, free_list, size = max(map(_HEADER.unpack_from, headers))
    for number in _metadata_blocks(file, free_list, size):
        if not _is_whole(block := _read(file, start := 3 * _PAGE + number * size, size)):
            yield start, _checksum(block)


def _is_whole(block: bytes) -> bool:
    return _WORD.unpack_from(block) == (_checksum(block),)


def _checksum(block: bytes) -> int:
    words = _WORD.iter_unpack(block[_WORD.size :])
    return int(reduce(xor, (word * 0xBF58476D1CE4E5B9 for (word,) in words), 5381) % 2**64)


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
    if len(data := file.read(size)) < size:
        raise EOFError
    return data
