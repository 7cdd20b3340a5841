"""Unpacking downloads: nothing leaves the folder, fills the disk or replaces a file."""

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
from typing import IO, Any, NamedTuple

from ..errors import DownloadError
from ..io.archives.members import MAX_MEMBERS
from ..io.archives.opening import COMPRESSIONS
from ..io.storage import require_space

_BLOCK = 4096  # what even an empty file takes
_DAMAGE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
)
_TAR_MAGIC_END = 262  # a tar's first header has "ustar" just before this offset


class _Member(NamedTuple):
    """A file in an archive."""

    name: str
    size: int  # bytes, once unpacked
    open: Callable[[], Any]  # returns a binary file


def is_archive(path: Path) -> bool:
    """Whether the content, whatever the name, is a zip or tar archive. A single compressed file is not."""
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return True
    with _reading(path), _decompressed(path) as file:
        return file.read(_TAR_MAGIC_END).endswith(b"ustar")


def _decompressed(path: Path) -> Any:
    """Open a file for reading, through the compression that its first bytes name."""
    with path.open("rb") as file:
        head = file.read(6)
    for start, open_compressed in COMPRESSIONS.items():
        if head.startswith(start):
            return open_compressed(path, "rb")
    return path.open("rb")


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
        free = shutil.disk_usage(folder).free
        total = 0
        members = []
        paths = []
        for member in _members(archive, stack):
            paths.append(_destination(member, archive, folder))
            members.append(member)
            if len(members) > MAX_MEMBERS:
                raise DownloadError(f"{archive.name}: more than the limit of {MAX_MEMBERS:,} files.")
            total += member.size + _BLOCK
            if total > free:
                break  # it is refused below, and listing the rest could take long
        require_space(folder, total, f"Unpacking {archive.name}")

        for member, path in zip(members, paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            with member.open() as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)


def _destination(member: _Member, archive: Path, folder: Path) -> Path:
    """Return the path in `folder` that `member` is unpacked to."""
    name = PureWindowsPath(member.name)  # splits at both kinds of slash, and knows drives
    if name.anchor or ".." in name.parts or not name.parts:
        raise DownloadError(f"{archive.name}: the member {member.name!r} would land outside the dataset.")
    return folder.joinpath(*name.parts)


def _members(archive: Path, stack: ExitStack) -> Iterator[_Member]:
    """Return the archive's files, which can be opened until `stack` is closed."""
    file = stack.enter_context(archive.open("rb"))
    if file.peek(2).startswith(b"PK"):
        return _zip_members(file)
    return _tar_members(archive, stack)


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    zipped = zipfile.ZipFile(file)
    for info in zipped.infolist():
        if not info.is_dir():
            yield _Member(info.filename, info.file_size, partial(zipped.open, info))


def _tar_members(archive: Path, stack: ExitStack) -> Iterator[_Member]:
    content = stack.enter_context(_decompressed(archive))
    tar = stack.enter_context(tarfile.open(fileobj=content, mode="r:"))  # noqa: SIM115
    for member in tar:
        if member.isfile():
            yield _Member(member.name, member.size, partial(tar.extractfile, member))
        elif not member.isdir():
            raise DownloadError(f"{archive.name}: the member {member.name!r} is a link or a device.")
    # `tarfile` takes a missing or broken header for the end, which a whole archive marks with a block of zeros.
    content.seek(tar.offset)
    if content.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise DownloadError(f"{archive.name}: the archive is cut short. Opening it again downloads it anew.")
    content.seek(0, os.SEEK_END)  # checks the compression's own checksum


def move_into(source: Path, destination: Path) -> None:
    """Move `source` to `destination` by renaming. A file that is already there stays as it is."""
    if not destination.exists() and not destination.is_symlink():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)
    elif source.is_dir() and destination.is_dir():
        for child in list(source.iterdir()):
            move_into(child, destination / child.name)
