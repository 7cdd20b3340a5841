"""Compressed TFRecords cannot be read at random, so each is unpacked once, into the cache."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from ...errors import LabelError
from ...io.cache import Copy, write_pieces
from ...io.embedded import HeldFile
from ...io.held_files import PinnedFile
from ...io.routing import RoutingStore, is_on_disk
from ...io.stores import ByteStore, Version
from .framing import HEADER_BYTES, checksum_of_records, frame, is_header, read_records

_PACKED_PIECE_BYTES = 1 << 16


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
