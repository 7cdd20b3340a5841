"""TFRecord framing: a length, its checksum, a payload and its checksum, over and over."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import google_crc32c

from ...errors import LabelError
from ...io.storage import RECORDS, cache_dir, digest, fingerprint, locked, require_space

MAX_RECORD_BYTES = 1 << 30
_HEADER = struct.Struct("<QI")
_CHUNK = 1 << 24


def masked_crc(data: bytes) -> int:
    """Return TensorFlow's rotated and shifted CRC32C."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    """Return one record."""
    length = len(payload).to_bytes(8, "little")
    return (
        _HEADER.pack(len(payload), masked_crc(length)) + payload + masked_crc(payload).to_bytes(4, "little")
    )


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] == masked_crc(header[:8])


def read_records(stream: IO[bytes], name: str | Path) -> Iterator[tuple[int, bytes]]:
    """Yield each payload and its offset, with both checksums verified."""
    offset, number = 0, 1
    while header := stream.read(_HEADER.size):
        where = f"{name}: record {number}, at byte {offset},"
        if not _is_header(header):
            raise LabelError(
                f"{where} "
                f"{'is cut off' if len(header) < _HEADER.size else 'has a corrupt length, or this is no TFRecord'}."
            )
        length = _HEADER.unpack(header)[0]
        if length > MAX_RECORD_BYTES:
            raise LabelError(
                f"{where} claims {length:,} bytes, over the limit of {MAX_RECORD_BYTES >> 30} GiB."
            )
        # In pieces, so that a false length takes no more memory than the file has bytes.
        payload = b"".join([stream.read(min(_CHUNK, length - done)) for done in range(0, length, _CHUNK)])
        if len(footer := stream.read(4)) < 4:
            raise LabelError(f"{where} is cut off.")
        if int.from_bytes(footer, "little") != masked_crc(payload):
            raise LabelError(f"{where} fails its checksum.")
        yield offset + _HEADER.size, payload
        offset, number = offset + length + 16, number + 1


class _Inflating(io.RawIOBase):
    """A zlib stream as a file. The standard library has one only for gzip."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError("the compressed stream is cut off")
        return 0


def seekable(path: Path) -> Path:
    """Return `path`, or for a compressed file, which cannot be read at random, an unpacked copy in the cache."""
    with path.open("rb") as file:
        head = file.read(_HEADER.size)
        is_gzip, is_zlib = (
            head.startswith(b"\x1f\x8b"),
            head[:1] == b"\x78" and int.from_bytes(head[:2]) % 31 == 0,
        )
        if _is_header(head) or not (is_gzip or is_zlib):
            return path
        folder = cache_dir(RECORDS, digest(str(path)))
        copy, part = folder / f"{digest(fingerprint(path))}.tfrecord", folder / "partial"
        with locked(folder / "lock"):
            if copy.exists():
                return copy
            for stale in folder.glob("*.tfrecord"):
                stale.unlink()
            (folder / "source").write_bytes(bytes(path))
            file.seek(0)
            stream: Any = gzip.open(file) if is_gzip else io.BufferedReader(_Inflating(file))  # noqa: SIM115
            try:
                with part.open("wb") as out:
                    for _, payload in read_records(stream, f"{path} (unpacked)"):
                        require_space(folder, len(payload), f"Unpacking {path}")
                        out.write(frame(payload))
                return part.replace(copy)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise LabelError(f"{path}: cannot be unpacked, near byte {file.tell()} ({error}).") from None
            finally:
                part.unlink(missing_ok=True)
