"""Listing and unpacking an archive in a file. Its content, not its name, says what kind it is."""

import bz2
import gzip
import lzma
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ...errors import ArchiveError, DataError
from ..file_names import can_name_a_file
from ..storage import require_space
from . import tars, zips
from .members import METHOD, OFFSET, PLAIN, SIZE, FilePart, Members, damaged, to_members

PIECE_BYTES = 16 << 20
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lambda file: lzma.open(_without_padding(file)),  # noqa: SIM115
}
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")
_DISK_BLOCK = 4096  # what even an empty file takes


def _head(file: BinaryIO) -> bytes:
    head = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    return head


def _is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head[257:262] == b"ustar"  # it is a damaged one
    return True


def _without_padding(file: BinaryIO) -> Any:
    """Return an xz file less the zeros that may follow it, which `lzma` takes for a stream that is cut off."""
    size = file.seek(0, os.SEEK_END)
    tail_start = file.seek(max(size - tarfile.RECORDSIZE, 0))
    return FilePart(file, 0, tail_start + len(file.read().rstrip(b"\0")))


def compression_of(file: BinaryIO) -> Callable[..., Any] | None:
    """Return what opens the compressed stream in `file`, if it is one."""
    head = _head(file)
    if _is_tar(head):  # its first member's name may begin like anything
        return None
    return next((opener for start, opener in _COMPRESSIONS.items() if head.startswith(start)), None)


@contextmanager
def decompressed(file: BinaryIO, archive: str) -> Iterator[BinaryIO]:
    """Yield `file` without any compression around the whole of it."""
    open_compressed = compression_of(file)
    try:
        yield open_compressed(file) if open_compressed else file
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        is_of_stream = not isinstance(error, DataError) and getattr(error, "errno", None) is None
        if is_of_stream:
            raise damaged(archive, f"it cannot be decompressed ({error})") from None
        raise


def is_archive(path: Path) -> bool:
    """Whether a file is a zip or a tar. A single compressed file is not."""
    with path.open("rb") as file, decompressed(file, path.name) as stream:
        head = _head(stream)
    return _is_tar(head) or head.startswith(_ZIP_STARTS)


def list_members(file: BinaryIO, archive: str, packed_size: int) -> Members:
    """Return the table of the archive in `file`, or raise if it is unsound."""
    head = _head(file)
    if _is_tar(head):
        return to_members(tars.read_entries(file, archive, packed_size), archive)
    if head.startswith(_ZIP_STARTS):
        return to_members(zips.read_entries(file, archive), archive)
    raise ArchiveError(
        f"{archive} is no zip or tar archive: it begins with {head[:40]!r}. Download or pack it again."
    )


def member_pieces(file: BinaryIO, row: Sequence[int], archive: str) -> Iterator[bytes]:
    """Yield the bytes of the member that has `row` in the table."""
    if row[METHOD] != PLAIN:
        yield from zips.member_pieces(file, row, archive)
        return
    file.seek(row[OFFSET])
    for start in range(0, row[SIZE], PIECE_BYTES):
        yield file.read(min(PIECE_BYTES, row[SIZE] - start))


def unpack(archive: Path, folder: Path) -> None:
    """Unpack `archive` into the new `folder`, after checking all of its members. A link becomes a copy."""
    folder.mkdir(parents=True)
    with archive.open("rb") as file, decompressed(file, archive.name) as stream:
        members = list_members(stream, archive.name, archive.stat().st_size)
        size = int(members.rows[:, SIZE].sum()) + _DISK_BLOCK * len(members.rows)
        require_space(folder, size, f"Unpacking {archive.name}")
        files = [(members.rows[at].tolist(), name) for name, at in members.positions.items()]
        for row, name in sorted(files):  # a compressed stream can only go forward
            if not name or name.endswith("/"):
                continue
            path = folder / name
            # On Windows, `D:a` would lie outside the folder, and `A.txt` would replace `a.txt`.
            if not all(map(can_name_a_file, name.split("/"))) or path.exists():
                raise ArchiveError(
                    f"{archive.name}: no file of its own can be called {name!r} on this system. "
                    "Download the archive, and open it without unpacking it."
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as target:
                target.writelines(member_pieces(stream, row, archive.name))
