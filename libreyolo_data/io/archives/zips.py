"""Zips, read by `zipfile`. A `ZipFile` is kept only while it is listed: it is large, and has one file position."""

import contextlib
import lzma
import os
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from ...errors import ArchiveError
from .members import MAX_NAME_LENGTH, Entries, damaged, refuse_bomb, refuse_too_many

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags
_UNICODE_PATH_FIELD = b"\x75\x70"
_LOCAL_HEADER = struct.Struct("<4s22x2H")  # a signature, and the lengths of the name and the extra fields
_ENTRY_SIGNATURE = b"PK\x01\x02"
_PIECE_BYTES = 16 << 20


def read_entries(file: BinaryIO, archive: str) -> Entries:
    """Return what a zip lists, or raise if it is damaged or past a limit."""
    try:
        with zipfile.ZipFile(file) as zipped:
            infos = zipped.infolist()
            data_bytes = zipped.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
        raise damaged(archive, f"its list of files cannot be read ({error})") from None
    refuse_too_many(len(infos), archive)
    if sum(info.compress_size for info in infos) > data_bytes:
        raise damaged(archive, "its files overlap, or lie past its end")
    refuse_bomb(sum(info.file_size for info in infos), data_bytes, archive)

    entries = Entries([], [], {})
    for position, info in enumerate(infos):
        name = _name(info)
        row = (info.header_offset, info.compress_size, info.file_size, info.compress_type, info.CRC)
        _check_readable(info, name, data_bytes, archive)
        entries.names.append(name)
        entries.rows.append(row)
        if stat.S_ISLNK(info.external_attr >> 16):
            if info.file_size > MAX_NAME_LENGTH:
                raise damaged(archive, f"the link {name!r} is too long")
            target = os.fsdecode(b"".join(member_pieces(file, row, archive)))
            entries.links[position] = posixpath.join(posixpath.dirname(name), target)
    return entries


def _check_readable(info: zipfile.ZipInfo, name: str, data_bytes: int, archive: str) -> None:
    if info.volume:
        raise ArchiveError(f"{archive} is one part of a split zip. Join the parts with `zip -s 0`.")
    if info.flag_bits & _ENCRYPTED:
        raise ArchiveError(f"{archive}: {name!r} is encrypted. Unpack it, and open the folder.")
    if info.compress_type not in _METHODS:
        raise ArchiveError(
            f"{archive}: {name!r} is compressed by method {info.compress_type}, and only store, deflate, bzip2 "
            "and LZMA are read. Unpack it, and open the folder."
        )
    # `zipfile` does not count the entries, so a comment with a wrong length would swallow those after it.
    if not 0 <= info.header_offset <= data_bytes or _ENTRY_SIGNATURE in info.comment:
        raise damaged(archive, f"its list of files is wrong about {name!r}")


def _name(info: zipfile.ZipInfo) -> str:
    """Return a member's name as `unzip` reads it. Many packers write UTF-8 without flagging it."""
    name = info.orig_filename
    if info.flag_bits & _UTF8_NAME or (name.isascii() and _UNICODE_PATH_FIELD not in info.extra):
        return name
    written = name.encode("cp437")
    with contextlib.suppress(UnicodeDecodeError):
        return (_unicode_path(info.extra, written) or written).decode()
    return name


def _unicode_path(extra: bytes, written: bytes) -> bytes:
    """Return the copy of a name in UTF-8, if there is one and the member was not renamed since (APPNOTE 4.6.9)."""
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<2sH", extra)
        if kind == _UNICODE_PATH_FIELD and extra[4:9] == struct.pack("<BL", 1, zlib.crc32(written)):
            return extra[9 : 4 + length]
        extra = extra[4 + length :]
    return b""


def seek_member(file: BinaryIO, offset: int, archive: str) -> int:
    """Move to the bytes of the member whose header is at `offset`, and return where they begin."""
    file.seek(offset)
    header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
    signature, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
    if signature != b"PK\x03\x04":
        raise damaged(archive, "a file is not where its list says")
    return file.seek(offset + len(header) + name_bytes + extra_bytes)


def member_pieces(file: BinaryIO, row: Sequence[int], archive: str) -> Iterator[bytes]:
    """Yield a member in pieces, and raise if it does not match its checksum."""
    info = zipfile.ZipInfo()
    offset, info.compress_size, info.file_size, info.compress_type, info.CRC = row
    seek_member(file, offset, archive)
    is_bounded = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    source: Any = file if is_bounded else _Trickle(file)
    member = zipfile.ZipExtFile(source, "r", info)
    for start in range(0, info.file_size, _PIECE_BYTES):
        size = min(_PIECE_BYTES, info.file_size - start)
        try:
            piece = member.read(size)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError):
            piece = b""
        if len(piece) != size:
            raise damaged(archive, "a file does not match its checksum")
        yield piece
    if info.CRC and not info.file_size:
        raise damaged(archive, "a file does not match its checksum")


class _Trickle:
    """Hands out a file in small pieces. `zipfile` unpacks all the bzip2 or LZMA that it gets, however large."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        return self._file.read(min(size, 256))
