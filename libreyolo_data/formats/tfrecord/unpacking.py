"""Compressed TFRecords cannot be read at random, so each is unpacked once, into the cache."""

import gzip
import io
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ...errors import LabelError
from ...io.locations import Location
from ...io.storage import RECORDS, cache_dir, digest, locked, require_space
from ...io.stores import LOCAL, ByteStore
from .framing import HEADER_BYTES, frame, is_header, read_records

_PACKED_PIECE_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class RecordFile:
    """A TFRecord file, and where its records can be read at random."""

    path: str
    seekable_path: str  # `path` itself, or its unpacked copy
    store: ByteStore  # the one that holds `seekable_path`


def open_buffered(path: str, store: ByteStore) -> IO[bytes]:
    """Open a file for many small reads."""
    unbuffered: Any = store.open(path)
    return io.BufferedReader(unbuffered)


def seekable_file(path: Location, store: ByteStore) -> RecordFile:
    """Return the file at `path`, after unpacking it if it is compressed and the cache has no current copy."""
    with open_buffered(str(path), store) as file:
        head = file.read(HEADER_BYTES)
        # A record's length may happen to begin like a compressed stream.
        if is_header(head) or not (_is_gzip(head) or _is_zlib(head)):
            return RecordFile(str(path), str(path), store)

        folder = cache_dir(RECORDS, digest(str(path)))
        copy = folder / f"{digest(store.version(str(path)))}.tfrecord"
        with locked(folder / "lock"):
            if not copy.exists():
                for stale_copy in folder.glob("*.tfrecord"):
                    stale_copy.unlink()
                (folder / "source").write_bytes(os.fsencode(path))
                file.seek(0)
                _unpack(file, path, copy, _is_gzip(head))
    return RecordFile(str(path), str(copy), LOCAL)


def _is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


def _is_zlib(head: bytes) -> bool:
    # The first two bytes of a zlib stream, read as one number, are a multiple of 31.
    return head.startswith(b"\x78") and int.from_bytes(head[:2]) % 31 == 0


def _unpack(file: IO[bytes], path: Location, copy: Path, is_gzip: bool) -> None:
    """Write the records in the compressed `file` to `copy`, which appears only when it is whole."""
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else io.BufferedReader(_ZlibReader(file))
    partial = copy.with_name("partial")
    try:
        with partial.open("wb") as out:
            for _, payload in read_records(stream, f"{path} (unpacked)"):
                require_space(copy.parent, len(payload), f"Unpacking {path}")
                out.write(frame(payload))
        partial.replace(copy)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise LabelError(f"{path}: cannot be unpacked, near byte {file.tell()} ({error}).") from None
    finally:
        partial.unlink(missing_ok=True)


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
