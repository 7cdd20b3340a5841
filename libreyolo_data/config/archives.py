"""Unpacking downloads: nothing leaves the folder, fills the disk or replaces a file."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from ..errors import DownloadError
from ..storage import require_space

MAX_MEMBERS = 5_000_000
_BLOCK = 4096  # what even an empty file takes

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size, and what opens it


def is_archive(path: Path) -> bool:
    """Whether the content, whatever the name, is a zip or tar archive."""
    with path.open("rb") as file:
        head = file.read(262)
    return head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head.endswith(b"ustar")


def unpack(archive: Path, folder: Path) -> None:
    """Unpack `archive` into the new `folder`, after checking all of its members."""
    folder.mkdir(parents=True)
    try:
        with ExitStack() as stack:
            members, total, free = [], 0, shutil.disk_usage(folder).free
            for name, size, opener in _members(archive, stack):
                parts = PureWindowsPath(name)  # splits at both kinds of slash, and knows drives
                if parts.anchor or ".." in parts.parts or not parts.parts:
                    raise DownloadError(
                        f"{archive.name}: the member {name!r} would land outside the dataset."
                    )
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
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
    ) as error:
        raise DownloadError(f"{archive.name}: not a readable archive ({error}).") from error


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
    tar = stack.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
    for member in tar:
        if member.isfile():
            yield member.name, member.size, partial(tar.extractfile, member)
        elif not member.isdir():
            raise DownloadError(f"{archive.name}: the member {member.name!r} is a link or a device.")


def merge(source: Path, destination: Path) -> None:
    """Move `source` to `destination` by renaming. A file that is already there stays as it is."""
    if not destination.exists() and not destination.is_symlink():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)
    elif source.is_dir() and destination.is_dir():
        for child in list(source.iterdir()):
            merge(child, destination / child.name)
