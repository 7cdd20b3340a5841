"""Unpacking downloads: nothing leaves the folder, fills the disk or replaces a file."""

import bz2
import gzip
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from ..errors import DownloadError
from ..io.storage import require_space

MAX_MEMBERS = 5_000_000
_BLOCK = 4096  # what even an empty file takes
_COMPRESSIONS = ((b"\x1f\x8b", gzip.open), (b"BZh", bz2.open), (b"\xfd7zXZ", lzma.open))
_DAMAGE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
)

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size, and what opens it


def is_archive(path: Path) -> bool:
    """Whether the content, whatever the name, is a zip or tar archive. A single compressed file is not."""
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return True
    with _reading(path), _decompressed(path) as file:
        return file.read(262).endswith(b"ustar")


def _decompressed(path: Path) -> Any:
    """Open a file for reading, through the compression that its first bytes name."""
    with path.open("rb") as file:
        head = file.read(6)
    return next((opener for start, opener in _COMPRESSIONS if head.startswith(start)), open)(path, "rb")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DownloadError(f"{path.name}: not a readable archive ({error}).") from error


def check_whole(path: Path) -> None:
    """Raise if a compressed file is cut short. A server that gives no length leaves no other sign of that."""
    with _reading(path), _decompressed(path) as file:
        file.seek(0, os.SEEK_END)


def unpack(archive: Path, folder: Path) -> None:
    """Unpack `archive` into the new `folder`, after checking all of its members."""
    folder.mkdir(parents=True)
    with _reading(archive), ExitStack() as stack:
        members, total, free = [], 0, shutil.disk_usage(folder).free
        for name, size, opener in _members(archive, stack):
            parts = PureWindowsPath(name)  # splits at both kinds of slash, and knows drives
            if parts.anchor or ".." in parts.parts or not parts.parts:
                raise DownloadError(f"{archive.name}: the member {name!r} would land outside the dataset.")
            members.append((folder.joinpath(*parts.parts), opener))
            if len(members) > MAX_MEMBERS:
                raise DownloadError(f"{archive.name}: more than the limit of {MAX_MEMBERS:,} files.")
            if (total := total + size + _BLOCK) > free:
                break
        require_space(folder, total, f"Unpacking {archive.name}")
        for path, opener in members:
            path.parent.mkdir(parents=True, exist_ok=True)
            with opener() as source, path.open("wb") as target:  # type: ignore[union-attr]
                shutil.copyfileobj(source, target)


def _members(archive: Path, stack: ExitStack) -> Iterator[Member]:
    file = stack.enter_context(archive.open("rb"))
    if file.peek(2).startswith(b"PK"):
        zipped = zipfile.ZipFile(file)
        yield from (
            (info.filename, info.file_size, partial(zipped.open, info))
            for info in zipped.infolist()
            if not info.is_dir()
        )
        return
    content = stack.enter_context(_decompressed(archive))
    tar = stack.enter_context(tarfile.open(fileobj=content, mode="r:"))  # noqa: SIM115
    for member in tar:
        if member.isfile():
            yield member.name, member.size, partial(tar.extractfile, member)
        elif not member.isdir():
            raise DownloadError(f"{archive.name}: the member {member.name!r} is a link or a device.")
    # `tarfile` takes a missing or broken header for the end, which a whole archive marks with a block of zeros.
    content.seek(tar.offset)
    if content.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise DownloadError(f"{archive.name}: the archive is cut short. Opening it again downloads it anew.")
    content.seek(0, os.SEEK_END)  # checks the compression's own checksum


def merge(source: Path, destination: Path) -> None:
    """Move `source` to `destination` by renaming. A file that is already there stays as it is."""
    if not destination.exists() and not destination.is_symlink():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)
    elif source.is_dir() and destination.is_dir():
        for child in list(source.iterdir()):
            merge(child, destination / child.name)
