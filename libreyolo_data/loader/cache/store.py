"""A folder of arrays that several processes add to and read, with no lock between them.

Each writer appends to a pair of files of its own: `.data` holds the arrays, and `.log` a fixed-size record
for each entry, written only after the entry is whole. So a kill leaves at most some bytes that no record
names. A checksum, verified once, catches what a power cut can do.
"""

import contextlib
import os
import threading
import uuid
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..window import Reserve

# The key, in two halves; where the entry is, and the length of its description; and its CRC-32.
_RECORD = np.dtype(
    [("high", "<u8"), ("low", "<u8"), ("offset", "<u8"), ("length", "<u8"), ("head", "<u4"), ("crc", "<u4")]
)
_ALIGN = 64
# A description is used before its checksum is known, so it may hold anything.
_GONE_OR_TORN = (OSError, msgspec.DecodeError, ValueError, TypeError, ArithmeticError)


def _padded(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN


class Store:
    """Entries by a key of 16 bytes. What has been added shows after the next `refresh`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._logged: dict[str, int] = {}  # how much of each writer's log has been read
        # The first half of each key, ascending; its record; and the place of its writer in `_writers`.
        self._table = np.zeros(0, np.uint64), np.zeros(0, _RECORD), np.zeros(0, np.int32)
        self._writers: list[str] = []
        self._process = 0
        self._own = ""  # the name of this writer's files
        self._end = 0

    def refresh(self) -> None:
        """Take in what any process has added."""
        # A forked child must not append to its parent's files, nor a writer to files that have been deleted.
        if self._process != os.getpid() or (self._end and not (self.folder / f"{self._own}.data").exists()):
            self._process = os.getpid()
            self._own = uuid.uuid4().hex
            self._end = 0
            self._lock = threading.Lock()
        parts = [self._table[1:]]
        for log in self.folder.glob("*.log"):
            with contextlib.suppress(OSError), log.open("rb") as file:  # it may be being cleared
                done = file.seek(self._logged.get(log.stem, 0))
                data = file.read()
                if len(records := np.frombuffer(data, _RECORD, len(data) // _RECORD.itemsize)):
                    self._logged[log.stem] = done + records.nbytes
                    parts.append((records, np.full(len(records), len(self._writers), np.int32)))
                    self._writers.append(log.stem)
        if len(parts) > 1:
            records, writers = map(np.concatenate, zip(*parts))
            order = np.argsort(records["high"], kind="stable")
            self._table = records["high"][order], records[order], writers[order]

    def get(
        self, key: bytes, fits: Callable[[Any], bool], reserve: Reserve, trusted: int
    ) -> tuple[Any, list[np.ndarray], int] | None:
        """Return the description, arrays and mark of a whole entry under `key` whose description `fits`.

        An entry with the `trusted` mark has been found whole before, and its checksum is not computed again.
        """
        (highs, records, writers), high = self._table, np.uint64(int.from_bytes(key[:8], "little"))
        for at in range(highs.searchsorted(high), highs.searchsorted(high, "right")):
            (_, low, offset, length, head, crc), name = records[at].tolist(), self._writers[writers[at]]
            if low != int.from_bytes(key[8:], "little"):
                continue
            with contextlib.suppress(*_GONE_OR_TORN), open(f"{self.folder}/{name}.data", "rb", 0) as file:
                if not head <= length <= os.fstat(file.fileno()).st_size - offset:
                    continue
                file.seek(offset)
                description, layouts = msgspec.msgpack.decode(file.read(head))
                if not fits(description):
                    continue
                file.seek(offset)
                data, mark = reserve(length), hash((name, offset))
                if file.readinto(data.data) == length and (
                    mark == trusted or zlib.crc32(data.data, zlib.crc32(key)) == crc
                ):
                    return description, _arrays(data[_padded(head) :], layouts), mark
        return None

    def put(self, key: bytes, description: Any, arrays: Sequence[np.ndarray]) -> int:
        """Add an entry, and return its mark. Raises `OSError` if it cannot be written; nothing of it then shows."""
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
            log.write(
                np.array((*np.frombuffer(key, "<u8"), offset, length, len(head), crc), _RECORD).tobytes()
            )
        return hash((self._own, offset))

    def size(self) -> int:
        """Return the bytes that all writers have used."""
        with os.scandir(self.folder) as entries:
            return sum(entry.stat().st_size for entry in entries if entry.name.endswith(".data"))


def _arrays(data: np.ndarray, layouts: Sequence[tuple[str, Sequence[int]]]) -> list[np.ndarray]:
    arrays, at = [], 0
    for dtype, shape in layouts:
        arrays.append(np.ndarray(shape, dtype, data, at))
        at += _padded(arrays[-1].nbytes)
    return arrays
