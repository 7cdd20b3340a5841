"""A folder of arrays that several processes add to and map into memory, with no lock between them.

Each writer appends to a pair of files of its own: `.data` holds the arrays, and `.log` a fixed-size record
for each entry, written only after the entry is whole. So a kill leaves at most some bytes that no record
names. A checksum, verified once, catches what a power cut can do.
"""

import contextlib
import math
import mmap
import os
import struct
import threading
import uuid
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

_RECORD = struct.Struct("<16sQQII")  # key, offset, length, length of the description, CRC-32
_ALIGN = 64


def _padded(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN


class Store:
    """Entries by key. What has been added shows after the next `refresh`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._entries: dict[bytes, list[tuple[str, int, int, int, int]]] = {}
        self._maps: dict[str, mmap.mmap] = {}
        self._logged: dict[str, int] = {}  # how much of each log has been read
        self._verified: set[tuple[str, int]] = set()
        self._process = 0

    def refresh(self) -> None:
        """Take in what any process has added."""
        if self._process != os.getpid():  # a forked child must not append to its parent's files
            self._process, self._own, self._end, self._lock = (
                os.getpid(),
                uuid.uuid4().hex,
                0,
                threading.Lock(),
            )
        for log in self.folder.glob("*.log"):
            with contextlib.suppress(OSError, ValueError):  # it is being cleared, or is still empty
                self._read_log(log)

    def _read_log(self, log: Path) -> None:
        name = log.stem
        with log.open("rb") as file:
            file.seek(self._logged.get(name, 0))
            records = file.read()
        if records := records[: len(records) - len(records) % _RECORD.size]:
            with log.with_suffix(".data").open("rb") as file:
                self._maps[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._logged[name] = self._logged.get(name, 0) + len(records)
            for key, *place in _RECORD.iter_unpack(records):
                self._entries.setdefault(key, []).append((name, *place))  # type: ignore[arg-type]

    def get(self, key: bytes) -> Iterator[tuple[Any, list[np.ndarray]]]:
        """Yield the description and read-only arrays of each whole entry under `key`."""
        for name, offset, length, head, crc in self._entries.get(key, ()):
            view = memoryview(self._maps[name])[offset : offset + length]
            if (name, offset) not in self._verified:
                if not 0 < len(view) == length or zlib.crc32(view, zlib.crc32(key)) != crc:
                    continue
                self._verified.add((name, offset))
            (description, layouts), arrays, at = msgspec.msgpack.decode(view[:head]), [], _padded(head)
            for dtype, shape in layouts:
                arrays.append(np.frombuffer(view, dtype, math.prod(shape), at).reshape(shape))
                at += _padded(arrays[-1].nbytes)
            yield description, arrays

    def put(self, key: bytes, description: Any, arrays: Sequence[np.ndarray]) -> None:
        """Add an entry. Raises `OSError` if it cannot be written; nothing of it then shows."""
        head = msgspec.msgpack.encode((description, [(array.dtype.str, array.shape) for array in arrays]))
        pieces: list[Any] = []
        for piece in (memoryview(head), *(np.ascontiguousarray(array).data.cast("B") for array in arrays)):
            pieces += [piece, bytes(-len(piece) % _ALIGN)]
        crc, length = zlib.crc32(key), sum(map(len, pieces))
        for piece in pieces:
            crc = zlib.crc32(piece, crc)
        with self._lock:
            offset, self._end = self._end, self._end + length
        with open(
            os.open(
                self.folder / f"{self._own}.data",
                os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0),
                0o600,
            ),
            "wb",
        ) as file:
            file.seek(offset)
            file.writelines(pieces)
        with self._lock, open(self.folder / f"{self._own}.log", "ab") as log:
            log.write(_RECORD.pack(key, offset, length, len(head), crc))
        self._verified.add((self._own, offset))

    def size(self) -> int:
        """Return the bytes that all writers have used."""
        with os.scandir(self.folder) as entries:
            return sum(entry.stat().st_size for entry in entries if entry.name.endswith(".data"))
