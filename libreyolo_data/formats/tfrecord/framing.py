"""TFRecord framing: a length, its checksum, a payload and its checksum, over and over."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import google_crc32c

from ...errors import LabelError

MAX_RECORD_BYTES = 1 << 30
_HEADER = struct.Struct("<QI")  # the payload's length, and the checksum of that length
_FOOTER = struct.Struct("<I")  # the payload's checksum
HEADER_BYTES = _HEADER.size
_LENGTH_BYTES = 8
_PIECE_BYTES = 1 << 24


def masked_crc(data: bytes) -> int:
    """Return TensorFlow's rotated and shifted CRC32C."""
    crc = google_crc32c.value(data)
    rotated = crc >> 15 | crc << 17
    return (rotated + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    """Return one record."""
    length = len(payload).to_bytes(_LENGTH_BYTES, "little")
    header = _HEADER.pack(len(payload), masked_crc(length))
    footer = _FOOTER.pack(masked_crc(payload))
    return header + payload + footer


def is_header(data: bytes) -> bool:
    """Whether `data` is a length with the right checksum."""
    if len(data) != HEADER_BYTES:
        return False
    _, checksum = _HEADER.unpack(data)
    return checksum == masked_crc(data[:_LENGTH_BYTES])


def read_records(stream: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """Yield each payload's offset and the payload, with both checksums verified."""
    offset = 0
    number = 1
    while header := stream.read(HEADER_BYTES):
        where = f"{name}: record {number}, at byte {offset},"
        if len(header) < HEADER_BYTES:
            raise LabelError(f"{where} is cut off.")
        if not is_header(header):
            raise LabelError(f"{where} has a corrupt length, or this is no TFRecord.")
        length, _ = _HEADER.unpack(header)
        if length > MAX_RECORD_BYTES:
            limit = f"{MAX_RECORD_BYTES >> 30} GiB"
            raise LabelError(f"{where} claims {length:,} bytes, over the limit of {limit}.")

        payload = _read_in_pieces(stream, length)
        footer = stream.read(_FOOTER.size)
        if len(footer) < _FOOTER.size:
            raise LabelError(f"{where} is cut off.")
        (checksum,) = _FOOTER.unpack(footer)
        if checksum != masked_crc(payload):
            raise LabelError(f"{where} fails its checksum.")

        yield offset + HEADER_BYTES, payload
        offset += HEADER_BYTES + length + _FOOTER.size
        number += 1


def checksum_of_records(file: IO[bytes]) -> int:
    """Return a checksum of the records' own lengths and checksums, which takes one small read for each."""
    between = file.read(HEADER_BYTES)
    total = zlib.crc32(between)
    while is_header(header := between[-HEADER_BYTES:]):
        length, _ = _HEADER.unpack(header)
        file.seek(min(length, MAX_RECORD_BYTES), os.SEEK_CUR)
        between = file.read(_FOOTER.size + HEADER_BYTES)
        total = zlib.crc32(between, total)
    return total


def _read_in_pieces(stream: IO[bytes], length: int) -> bytes:
    """Read up to `length` bytes, such that a false length takes no more memory than the file has bytes."""
    pieces = [stream.read(min(_PIECE_BYTES, length - done)) for done in range(0, length, _PIECE_BYTES)]
    return b"".join(pieces)
