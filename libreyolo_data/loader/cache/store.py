"""A folder of arrays that several processes add to and read, with no lock between them.

Each writer appends to a pair of files of its own: `.data` holds the arrays, and `.log` a fixed-size record
for each entry, written only after the entry is whole. So a kill leaves at most some bytes that no record
names. A checksum, verified once, catches what a power cut can do.
"""

import contextlib
import functools
import os
import threading
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import msgspec
import numpy as np
from numpy.typing import NDArray

from ..window import Reserve

# The key, in two halves; where the entry is, and the length of its description; and its CRC-32C.
_RECORD = np.dtype(
    [("high", "<u8"), ("low", "<u8"), ("offset", "<u8"), ("length", "<u8"), ("head", "<u4"), ("crc", "<u4")]
)
_ALIGN = 64
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
# A description is used before its checksum is known, so it may hold anything.
_GONE_OR_TORN = (OSError, msgspec.DecodeError, ValueError, TypeError, ArithmeticError)


class StoredArrays(NamedTuple):
    """What was stored under a key."""

    description: Any
    arrays: list[NDArray[Any]]
    mark: int  # tells this entry from any other


class _Records(NamedTuple):
    """All known records, sorted by the first half of their keys. They are replaced as one, for threads' sake."""

    highs: NDArray[np.uint64]
    records: NDArray[np.void]
    writers: NDArray[np.int32]  # places in `Store._writers`


def _padded(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN


def _halves(key: bytes) -> tuple[int, int]:
    return int.from_bytes(key[:8], "little"), int.from_bytes(key[8:], "little")


def _checksum(key: bytes, pieces: Sequence[Any]) -> int:
    return functools.reduce(google_crc32c.extend, pieces, google_crc32c.value(key))


def _mark(writer: str, offset: int) -> int:
    return hash((zlib.crc32(writer.encode()), offset))  # that of a string differs between processes


class Store:
    """Entries by a key of 16 bytes. What has been added shows after the next `refresh`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._logs = LogReader(folder, _RECORD)
        self._known = _Records(np.zeros(0, np.uint64), np.zeros(0, _RECORD), np.zeros(0, np.int32))
        self._writers: list[str] = []
        self._process = 0
        self._own_name = ""  # that of this writer's files
        self._own_end = 0

    def refresh(self) -> None:
        """Take in what any process has added."""
        # A forked child must not append to its parent's files, nor a writer to files that have been deleted.
        is_deleted = self._own_end > 0 and not (self.folder / f"{self._own_name}.data").exists()
        if self._process != os.getpid() or is_deleted:
            self._process = os.getpid()
            self._own_name = uuid.uuid4().hex
            self._own_end = 0
            self._lock = threading.Lock()
        added = self._logs.read_new()
        if not added:
            return
        record_parts = [self._known.records]
        writer_parts = [self._known.writers]
        for writer, new_records in added.items():
            record_parts.append(new_records)
            writer_parts.append(np.full(len(new_records), len(self._writers), np.int32))
            self._writers.append(writer)
        records = np.concatenate(record_parts)
        order = np.argsort(records["high"], kind="stable")
        self._known = _Records(records["high"][order], records[order], np.concatenate(writer_parts)[order])

    def get(
        self, key: bytes, fits: Callable[[Any], bool], reserve: Reserve | None, trusted: int
    ) -> StoredArrays | None:
        """Return a whole entry under `key` whose description `fits`.

        An entry with the `trusted` mark has been found whole before, and its checksum is not computed again.
        With no `reserve`, its arrays are mapped from the file, and only the parts that are used are read.
        """
        for writer, offset, length, head_length, crc in self._places(key):
            mark = _mark(writer, offset)
            with contextlib.suppress(*_GONE_OR_TORN), open(f"{self.folder}/{writer}.data", "rb", 0) as file:
                if not head_length <= length <= os.fstat(file.fileno()).st_size - offset:
                    continue
                file.seek(offset)
                description, layouts = msgspec.msgpack.decode(file.read(head_length))
                if not fits(description):
                    continue
                if reserve is None:
                    data = np.asarray(np.memmap(file, np.uint8, "r", offset, length))
                else:
                    file.seek(offset)
                    data = reserve(length)
                    if file.readinto(data.data) != length:
                        continue
                if mark == trusted or _checksum(key, [data]) == crc:
                    return StoredArrays(description, _arrays(data[_padded(head_length) :], layouts), mark)
        return None

    def descriptions(self, key: bytes) -> list[Any]:
        """Return the description of each entry under `key`, without reading or checking the rest of it."""
        descriptions = []
        for writer, offset, _, head_length, _ in self._places(key):
            with contextlib.suppress(*_GONE_OR_TORN), open(f"{self.folder}/{writer}.data", "rb", 0) as file:
                file.seek(offset)
                head = file.read(min(head_length, os.fstat(file.fileno()).st_size))
                descriptions.append(msgspec.msgpack.decode(head)[0])
        return descriptions

    def _places(self, key: bytes) -> Iterator[tuple[str, int, int, int, int]]:
        """Yield the writer, offset, length, length of the head and checksum of each entry under `key`."""
        known = self._known
        high, low = _halves(key)
        first = known.highs.searchsorted(np.uint64(high))
        end = known.highs.searchsorted(np.uint64(high), "right")
        for at in range(first, end):
            _, found_low, offset, length, head_length, crc = known.records[at].item()
            if found_low == low:
                yield self._writers[known.writers[at]], offset, length, head_length, crc

    def put(self, key: bytes, description: Any, arrays: Sequence[NDArray[Any]]) -> int:
        """Add an entry, and return its mark. Raises `OSError` if it cannot be written; nothing of it then shows."""
        layouts = [(array.dtype.str, array.shape) for array in arrays]
        head = msgspec.msgpack.encode((description, layouts))
        contents = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
        pieces: list[Any] = []
        for piece in (head, *contents):
            pieces.append(piece)
            pieces.append(bytes(-len(piece) % _ALIGN))
        length = sum(map(len, pieces))
        crc = _checksum(key, pieces)

        with self._lock:
            offset = self._own_end
            self._own_end += length
        descriptor = os.open(self.folder / f"{self._own_name}.data", _WRITE_FLAGS, 0o600)
        with open(descriptor, "wb") as file:
            file.seek(offset)
            file.writelines(pieces)
        record = np.array((*_halves(key), offset, length, len(head), crc), _RECORD)
        with self._lock, open(self.folder / f"{self._own_name}.log", "ab") as log:
            log.write(record.tobytes())
        return _mark(self._own_name, offset)


def _arrays(data: NDArray[np.uint8], layouts: Sequence[tuple[str, Sequence[int]]]) -> list[NDArray[Any]]:
    """Return the arrays that lie one after another in `data`, given the dtype and shape of each."""
    arrays = []
    start = 0
    for dtype, shape in layouts:
        array: NDArray[Any] = np.ndarray(shape, dtype, data, start)
        arrays.append(array)
        start += _padded(array.nbytes)
    return arrays


class LogReader:
    """Remembers how far it has read each log. A record that is still being written is left for later."""

    def __init__(self, folder: Path, record: np.dtype[np.void]) -> None:
        self._folder = folder
        self._record = record
        self._bytes_read: dict[str, int] = {}

    def read_new(self) -> dict[str, NDArray[np.void]]:
        """Return the records that were added since the last call, by the name of their writer."""
        added = {}
        for log in self._folder.glob("*.log"):
            with contextlib.suppress(OSError), log.open("rb") as file:  # the cache may be being cleared
                start = file.seek(self._bytes_read.get(log.stem, 0))
                data = file.read()
                records = np.frombuffer(data, self._record, len(data) // self._record.itemsize)
                if len(records):
                    self._bytes_read[log.stem] = start + records.nbytes
                    added[log.stem] = records
        return added
