"""From an archive's path to its store. Its content, not its name, says what kind it is."""

import bz2
import functools
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from ...errors import ArchiveError
from ..stores import LOCAL, ByteStore
from . import tars, zips
from .copies import cached_copy
from .members import Members, damaged, refuse_bomb, to_members
from .store import ArchiveStore, Stamp, stamp_of

COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")
_TAR_MAGIC = slice(257, 262)
_PIECE_BYTES = 16 << 20
_REMEMBERED = 4  # tables; each split of a dataset, and each look at it by a trainer, opens its archive anew


def open_archive(path: str, outer: ByteStore) -> ArchiveStore:
    """Return the store of the archive that `outer` has at `path`."""
    version = outer.version(path)
    file = path
    if outer is not LOCAL or _compression(path, outer):
        file = str(cached_copy(path, version, _uncompressed(path, outer)))
    with open(file, "rb") as opened:
        stamp = stamp_of(opened)
    return ArchiveStore(path, file, stamp, version, _members(file, path, stamp, version))


@functools.lru_cache(_REMEMBERED)
def _members(file: str, archive: str, stamp: Stamp, version: object) -> Members:
    """Return the table of the archive in `file`. The last two arguments keep an old table from being used."""
    with open(file, "rb") as opened:
        head = opened.read(_TAR_MAGIC.stop)
        if head.startswith(_ZIP_STARTS):
            return to_members(zips.read_entries(opened, archive), archive)
        if head[_TAR_MAGIC] == b"ustar":
            return to_members(tars.read_entries(opened, archive), archive)
    raise ArchiveError(
        f"{archive} is no zip or tar archive: it begins with {head[:40]!r}. Download or pack it again."
    )


def _compression(path: str, outer: ByteStore) -> Callable[..., Any] | None:
    """Return what opens the compressed stream at `path`, if it is one."""
    with outer.open(path) as file:
        head = file.read(_TAR_MAGIC.stop)
    if head[_TAR_MAGIC] == b"ustar":  # its first member's name may begin like anything
        return None
    return next((opener for start, opener in COMPRESSIONS.items() if head.startswith(start)), None)


def _uncompressed(path: str, outer: ByteStore) -> Iterator[bytes]:
    """Yield the archive in pieces, without any compression around the whole of it."""
    size = outer.size(path)
    open_compressed = _compression(path, outer)
    total = 0
    with outer.open(path) as file:
        buffered: Any = io.BufferedReader(file, _PIECE_BYTES)
        stream: BinaryIO = open_compressed(buffered) if open_compressed else buffered
        while piece := _next_piece(stream, path):
            total += len(piece)
            refuse_bomb(total, size, path)
            yield piece


def _next_piece(stream: BinaryIO, archive: str) -> bytes:
    try:
        return stream.read(_PIECE_BYTES)
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        raise damaged(archive, f"it cannot be decompressed ({error})") from None
