"""The headers of a tar in the ustar, GNU or pax format. `tarfile` takes ten times as long to list them."""

import os
import posixpath
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from ...errors import ArchiveError
from .members import MAX_INDEX_BYTES, PLAIN, Entries, damaged, refuse_too_many

_BLOCK = 512
_END_BLOCK = bytes(_BLOCK)
# Two blocks of zeros end a tar, and more fill its last record of 20 blocks.
_MAX_END_BYTES = 21 * _BLOCK
_ADLER_MODULUS = 65521
_MAX_EXTENSION_BYTES = 1 << 20
_FILES = (b"0", b"\0", b"7")
_HARD_LINK, _SYMBOLIC_LINK, _FOLDER = b"1", b"2", b"5"
_GNU_EXTENSIONS = {b"L": b"path", b"K": b"linkpath"}
_PAX, _PAX_GLOBAL = b"x", b"g"
_EXTENSIONS = {_PAX, _PAX_GLOBAL, *_GNU_EXTENSIONS}
_SPARSE = b"S"
_SPARSE_KEYS = (b"GNU.sparse.size", b"GNU.sparse.realsize")
_PAX_RECORD = re.compile(rb"(\d{1,8}) ([^=]+)=")


class _Header(NamedTuple):
    """One member's header, with what the extended headers before it say."""

    kind: bytes
    name: str
    link: str
    offset: int  # of its bytes
    size: int


def read_entries(file: BinaryIO, archive: str) -> Entries:
    """Return what an uncompressed tar lists, or raise if it is damaged or past a limit."""
    names: list[str] = []
    rows: list[int] = []
    links: dict[int, str] = {}
    for kind, name, link, offset, size in _headers(file, archive):
        if kind == _HARD_LINK and link == name:  # as tar writes a file that it was given twice
            continue
        if kind == _FOLDER:
            name = name.rstrip("/") + "/"
        elif kind == _HARD_LINK:
            links[len(names)] = link
        elif kind == _SYMBOLIC_LINK:
            links[len(names)] = posixpath.join(posixpath.dirname(name), link)
        elif kind not in _FILES:
            raise ArchiveError(f"{archive}: {name!r} is a device or a sparse file. Pack only plain files.")
        names.append(name)
        rows += (offset, size, size, PLAIN, 0)
        refuse_too_many(len(names), archive)
    return Entries(names, np.array(rows, np.int64).reshape(-1, 5), links)


def _headers(file: BinaryIO, archive: str) -> Iterator[_Header]:
    extended: dict[bytes, bytes] = {}
    extension_bytes = 0
    offset = 0
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    while (header := file.read(_BLOCK)) != _END_BLOCK:
        kind = header[156:157]
        try:
            size = _checked_size(header, extended)
            if not 0 <= size <= end - offset:
                raise ValueError
            if kind in _EXTENSIONS:
                extension_bytes += size
                if size > _MAX_EXTENSION_BYTES or extension_bytes > MAX_INDEX_BYTES:
                    raise ArchiveError(f"{archive}: its extended headers are past the limit.")
                extended |= _extension(kind, file.read(size))
        except ValueError:
            raise damaged(archive, f"there is no whole tar header and file at byte {offset:,}") from None
        offset += _BLOCK
        if kind not in _EXTENSIONS:
            name = extended.get(b"path") or _name(header)
            link = "" if kind in _FILES else os.fsdecode(extended.get(b"linkpath") or _text(header[157:257]))
            if not extended.keys().isdisjoint(_SPARSE_KEYS):
                kind = _SPARSE
            yield _Header(kind, os.fsdecode(name), link, offset, size)
            extended = {}
        offset += size + -size % _BLOCK
        file.seek(offset)
    _check_end(file, archive)
    if end - offset > _MAX_END_BYTES:
        raise damaged(
            archive,
            f"its last {end - offset:,} bytes are zeros, as in a download that was interrupted "
            "(if it was packed with a blocking factor above 20, pack it without)",
        )


def _check_end(file: BinaryIO, archive: str) -> None:
    """Raise if files follow the zeros that end a tar, since they would be lost."""
    while piece := file.read(_MAX_EXTENSION_BYTES):
        if piece.strip(b"\0"):
            raise damaged(
                archive, "it goes on after its end, as if a header was wiped or two tars were joined"
            )


def _checked_size(header: bytes, extended: dict[bytes, bytes]) -> int:
    """Return the bytes that follow a header. Raises `ValueError` if it does not match its checksum."""
    # The low half of Adler-32 is one more than the sum of the bytes, and far quicker than `sum`.
    total = (zlib.adler32(header[:148] + b" " * 8 + header[156:]) & 0xFFFF) - 1
    if len(header) < _BLOCK or (total - _number(header[148:156])) % _ADLER_MODULUS:
        raise ValueError
    return int(extended[b"size"]) if b"size" in extended else _number(header[124:136])


def _number(field: bytes) -> int:
    if field.startswith(b"\x80"):  # GNU's form for what is too large for octal
        return int.from_bytes(field[1:])
    return int(field.strip(b"\0 ") or b"0", 8)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name(header: bytes) -> bytes:
    name = _text(header[:100])
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return _text(header[345:500]) + b"/" + name if has_prefix else name


def _extension(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    """Return what an extended header says about the next member. Raises `ValueError` if it is malformed."""
    if kind == _PAX_GLOBAL:  # a comment, such as the commit that `git archive` packed
        return {}
    if kind != _PAX:
        return {_GNU_EXTENSIONS[kind]: _text(data)}
    records = {}
    start = 0
    while start < len(data):
        record = _PAX_RECORD.match(data, start)
        if record is None or start + int(record[1]) <= record.end():
            raise ValueError
        start += int(record[1])
        records[record[2]] = data[record.end() : start - 1]
    return records
