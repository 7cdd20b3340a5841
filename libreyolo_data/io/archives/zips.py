"""A zip's central directory, as PKWARE's APPNOTE.TXT defines it.

`zipfile` makes an object for every member, which takes longer than reading all the labels does, and it shares one
file position between readers.
"""

import os
import posixpath
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import ArchiveError
from .members import (
    MAX_INDEX_BYTES,
    MAX_NAME_LENGTH,
    METHOD,
    OFFSET,
    PACKED_SIZE,
    SIZE,
    Entries,
    damaged,
    refuse_bomb,
    refuse_too_many,
)
from .zip_members import BZIP2, DEFLATED, STORED, read_member

_END = struct.Struct("<4s2H2xH2L2x")
_END_64 = struct.Struct("<4s12x2L8x3Q")
_LOCATOR_BYTES = 20  # of the record between those two
_LONGEST_COMMENT = 0xFFFF
_ENTRY = np.dtype(
    {
        "names": ["signature", "flags", "method", "crc", "packed", "size", "name", "extra", "mode", "offset"],
        "formats": ["S4", "<u2", "<u2", "<u4", "<u4", "<u4", "<u2", "<u2", "<u2", "<u4"],
        "offsets": [0, 8, 10, 16, 20, 24, 28, 30, 40, 42],
    }
)
_ENTRY_LENGTHS = struct.Struct("<28x3H")  # of the name, the extra fields and the comment that follow it
_IN_ZIP64 = 0xFFFFFFFF
_ZIP64_FIELD, _UNICODE_NAME_FIELD = 0x0001, 0x7075
_ENCRYPTED = 1


class _Directory(NamedTuple):
    """The list of members at the end of a zip."""

    data: bytes
    members: int
    start: int


def read_entries(file: BinaryIO, archive: str) -> Entries:
    """Return what a zip lists, or raise if it is damaged or past a limit."""
    try:
        directory = _read_directory(file, archive)
        starts = np.fromiter(_entry_starts(directory, archive), np.int64)
        entries = _fixed_fields(directory.data, starts, archive)
        rows = np.stack(
            [entries[name] for name in ("offset", "packed", "size", "method", "crc")], 1, dtype=np.int64
        )
        name_starts = starts + _ENTRY.itemsize
        name_ends = name_starts + entries["name"]
        extra_ends = name_ends + entries["extra"]

        def extra(position: int) -> bytes:
            return directory.data[name_ends[position] : extra_ends[position]]

        for position in np.flatnonzero((rows[:, :METHOD] == _IN_ZIP64).any(1)).tolist():
            _widen(rows[position], extra(position))
        written = [directory.data[start:end] for start, end in zip(name_starts.tolist(), name_ends.tolist())]
        try:
            names = [name.decode() for name in written]
        except UnicodeDecodeError:
            names = [_decode_name(name, extra(position)) for position, name in enumerate(written)]
    except (struct.error, IndexError):
        raise damaged(archive, "its list of files ends too soon") from None
    _check_readable(entries, names, archive)
    _check_sizes(rows, directory.start, archive)

    links = {}
    for position in np.flatnonzero(entries["mode"] & 0o170000 == stat.S_IFLNK).tolist():
        if rows[position, SIZE] > MAX_NAME_LENGTH:
            raise damaged(archive, f"the link {names[position]!r} is too long")
        target = os.fsdecode(read_member(file, rows[position].tolist(), archive))
        links[position] = posixpath.join(posixpath.dirname(names[position]), target)
    return Entries(names, rows, links)


def _read_directory(file: BinaryIO, archive: str) -> _Directory:
    size = file.seek(0, os.SEEK_END)
    tail_start = file.seek(max(size - _LONGEST_COMMENT - _END.size - _LOCATOR_BYTES - _END_64.size, 0))
    tail = file.read()
    end = tail.rfind(b"PK\x05\x06")
    if end < 0:
        raise damaged(archive, "it does not end with a list of its files")
    _, disk, first_disk, count, length, start = _END.unpack_from(tail, end)
    end_64 = end - _LOCATOR_BYTES - _END_64.size
    if end_64 >= 0 and tail.startswith(b"PK\x06\x06", end_64):
        end = end_64
        _, disk, first_disk, count, length, start = _END_64.unpack_from(tail, end)
    if disk or first_disk:
        raise ArchiveError(f"{archive} is one part of a split zip. Join the parts with `zip -s 0`.")
    refuse_too_many(count, archive)
    if length > MAX_INDEX_BYTES:
        raise ArchiveError(f"{archive}: its list of files is past the limit of {MAX_INDEX_BYTES >> 20} MiB.")
    if start + length != tail_start + end:
        raise damaged(archive, "its list of files is not where it should be")
    file.seek(start)
    return _Directory(file.read(length), count, start)


def _entry_starts(directory: _Directory, archive: str) -> Iterator[int]:
    data = directory.data
    lengths_at = _ENTRY_LENGTHS.unpack_from
    fixed_bytes = _ENTRY.itemsize
    start = 0
    for _ in range(directory.members):
        yield start
        name, extra, comment = lengths_at(data, start)
        start += fixed_bytes + name + extra + comment
    if start != len(data):
        raise damaged(archive, f"its list does not have the {directory.members:,} files that it should")


def _fixed_fields(data: bytes, starts: NDArray[np.int64], archive: str) -> NDArray[np.void]:
    """Return the part of each entry that has a fixed length."""
    at_every_byte = np.ndarray(
        max(len(data) - _ENTRY.itemsize + 1, 0), f"V{_ENTRY.itemsize}", data, strides=(1,)
    )
    entries = at_every_byte[starts].view(_ENTRY)
    if (entries["signature"] != b"PK\x01\x02").any():
        raise damaged(archive, "its list of files cannot be read")
    return entries


def _extra_field(extra: bytes, wanted: int) -> bytes:
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<2H", extra)
        if kind == wanted:
            return extra[4 : 4 + length]
        extra = extra[4 + length :]
    return b""


def _widen(row: NDArray[np.int64], extra: bytes) -> None:
    """Fill in the numbers that did not fit in 32 bits."""
    columns = [column for column in (SIZE, PACKED_SIZE, OFFSET) if row[column] == _IN_ZIP64]
    row[columns] = struct.unpack_from(f"<{len(columns)}q", _extra_field(extra, _ZIP64_FIELD))


def _decode_name(name: bytes, extra: bytes) -> str:
    """Return a name that is UTF-8, flagged or not; or else has a copy in UTF-8; or else is in the DOS code page."""
    copy = _extra_field(extra, _UNICODE_NAME_FIELD)[5:]  # after a version and a checksum
    try:
        return (copy or name).decode()
    except UnicodeDecodeError:
        return name.decode("cp437")


def _check_readable(entries: NDArray[np.void], names: list[str], archive: str) -> None:
    encrypted = np.flatnonzero(entries["flags"] & _ENCRYPTED)
    if len(encrypted):
        raise ArchiveError(
            f"{archive}: {names[encrypted[0]]!r} is encrypted. Unpack it, and open the folder."
        )
    unknown = np.flatnonzero(~np.isin(entries["method"], (STORED, DEFLATED, BZIP2)))
    if len(unknown):
        raise ArchiveError(
            f"{archive}: {names[unknown[0]]!r} is compressed by method {entries['method'][unknown[0]]}, and only "
            "store, deflate and bzip2 are read. Unpack it, and open the folder."
        )


def _check_sizes(rows: NDArray[np.int64], data_bytes: int, archive: str) -> None:
    """Raise unless the members fit side by side in the `data_bytes` before the directory, and unpack to little."""
    is_outside = (rows[:, :METHOD] < 0).any() or (rows[:, OFFSET] > data_bytes).any()
    if is_outside or rows[:, PACKED_SIZE].sum(dtype=float) > data_bytes:
        raise damaged(archive, "its files overlap, or lie past its end")
    refuse_bomb(rows[:, SIZE].sum(dtype=float), data_bytes, archive)
