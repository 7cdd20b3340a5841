"""TFRecord framing: a length, its checksum, a payload and its checksum, over and over.

A compressed file cannot be read at random, so it is unpacked once, into the cache.
"""

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import google_crc32c

from ...errors import LabelError
from ...io.cache import Copy, write_pieces
from ...io.embedded import HeldFile
from ...io.routing import RoutingStore, is_on_disk
from ...io.stores import ByteStore, PinnedFile, Version

MAX_RECORD_BYTES = 1 << 30
_HEADER = struct.Struct("<QI")  # the payload's length, and the checksum of that length
_FOOTER = struct.Struct("<I")  # the payload's checksum
HEADER_BYTES = _HEADER.size
_LENGTH_BYTES = 8
_PIECE_BYTES = 1 << 24

_PACKED_PIECE_BYTES = 1 << 16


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


@dataclass(frozen=True, slots=True)
class RecordFile:
    """A TFRecord file, and where its records can be read at random."""

    path: str
    held: HeldFile | None  # its unpacked copy, or itself on this machine. Other stores check their own reads.

    @property
    def seekable_path(self) -> str:
        """Its own path, or that of its copy."""
        return self.held.path if self.held else self.path

    def open(self, store: ByteStore) -> IO[bytes]:
        """Open it for many small reads."""
        unbuffered: Any = self.held.open() if self.held else store.open(self.path)
        return io.BufferedReader(unbuffered)


def seekable_file(path: str, store: ByteStore) -> RecordFile:
    """Return the file at `path`, after unpacking it if it is compressed and the cache has no current copy."""
    packed = RecordFile(path, None)
    with packed.open(store) as file:
        head = file.read(HEADER_BYTES)
        # A record's length may happen to begin like a compressed stream.
        if is_header(head) or not (_is_gzip(head) or _is_zlib(head)):
            is_local = isinstance(store, RoutingStore) and is_on_disk(path, store)
            return RecordFile(path, PinnedFile(path, _checksum_of)) if is_local else packed
        file.seek(0)
        records = _unpacked(file, path, _is_gzip(head))
        return RecordFile(path, Copy(path, store.version(path), partial(write_pieces, records)))


def _checksum_of(path: str, _: Version) -> int:
    with open(path, "rb", buffering=0) as file:
        return checksum_of_records(file)


def _is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


def _is_zlib(head: bytes) -> bool:
    # The first two bytes of a zlib stream, read as one number, are a multiple of 31.
    return head.startswith(b"\x78") and int.from_bytes(head[:2], "big") % 31 == 0


def _unpacked(file: IO[bytes], path: str, is_gzip: bool) -> Iterator[bytes]:
    """Yield the records in the compressed `file`, each in its frame."""
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else io.BufferedReader(_ZlibReader(file))
    try:
        for _, payload in read_records(stream, f"{path} (unpacked)"):
            yield frame(payload)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise LabelError(f"{path}: cannot be unpacked, near byte {file.tell()} ({error}).") from None


class _ZlibReader(io.RawIOBase):
    """A zlib stream as a file. The standard library has one only for gzip."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._inflater = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(_PACKED_PIECE_BYTES)
            data = self._inflater.decompress(packed, len(buffer))
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError("the compressed stream is cut off")
        return 0
