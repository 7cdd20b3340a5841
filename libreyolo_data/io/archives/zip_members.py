"""Reading the bytes of a zip's member."""

import bz2
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from .members import damaged

STORED, DEFLATED, BZIP2 = 0, 8, 12
_LOCAL_HEADER = struct.Struct("<4s22x2H")
_PIECE_BYTES = 1 << 20


def data_offset(file: BinaryIO, offset: int, archive: str) -> int:
    """Return where the bytes begin of the member whose header is at `offset`."""
    file.seek(offset)
    return offset + _header_bytes(file.read(_LOCAL_HEADER.size), archive)


def _header_bytes(data: bytes, archive: str) -> int:
    if len(data) < _LOCAL_HEADER.size or not data.startswith(b"PK\x03\x04"):
        raise damaged(archive, "a file is not where its list says")
    _, name, extra = _LOCAL_HEADER.unpack_from(data)
    return _LOCAL_HEADER.size + name + extra


def read_member(file: BinaryIO, row: Sequence[int], archive: str) -> bytes:
    """Return a whole member, after checking it against its checksum."""
    offset, packed_size, size, method, crc = row
    file.seek(data_offset(file, offset, archive))
    data = file.read(packed_size)
    if method != STORED:
        data = _decompress(_decompressor(method), data, size + 1, archive)
    if len(data) != size or zlib.crc32(data) != crc:
        raise damaged(archive, "a file does not match its checksum")
    return data


def member_pieces(file: BinaryIO, row: Sequence[int], archive: str) -> Iterator[bytes]:
    """Yield a large member in pieces, and then raise if it does not match its checksum."""
    offset, packed_size, size, method, crc = row
    file.seek(data_offset(file, offset, archive))
    decompressor = _decompressor(method)
    found_crc = 0
    for start in range(0, packed_size, _PIECE_BYTES):
        piece = file.read(min(_PIECE_BYTES, packed_size - start))
        if method != STORED:
            piece = _decompress(decompressor, piece, size + 1, archive)
        size -= len(piece)
        if size < 0:
            break
        found_crc = zlib.crc32(piece, found_crc)
        yield piece
    if size or found_crc != crc:
        raise damaged(archive, "a file does not match its checksum")


def _decompressor(method: int) -> Any:
    return bz2.BZ2Decompressor() if method == BZIP2 else zlib.decompressobj(-zlib.MAX_WBITS)


def _decompress(decompressor: Any, data: bytes, limit: int, archive: str) -> bytes:
    try:
        return decompressor.decompress(data, limit)
    except (zlib.error, OSError, EOFError):
        raise damaged(archive, "a file cannot be decompressed") from None
