"""The table of an archive's files, and the checks that zip and tar share."""

import io
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import ArchiveError
from ..stores import FolderContents

MAX_MEMBERS = 5_000_000
MAX_NAME_LENGTH = 4096
MAX_DEPTH = 64
MAX_RATIO = 200  # of the unpacked size to the archive's own ...
FREE_BYTES = 256 << 20  # ... unless the unpacked size is below this
MAX_LINKS = 8  # in a chain

# The columns of a member's row. `METHOD` is a zip's compression method, or `PLAIN`.
OFFSET, PACKED_SIZE, SIZE, METHOD, CRC = range(5)
PLAIN = -1  # the bytes of a tar's member begin at its offset, and are not checked when they are read
_UNUSUAL = ("\\", "//", "\0/", "/./", "\0./", "/.\0", "\0.\0", "..", ":")  # in names that are joined by NULs
_DRIVE = re.compile(r"[A-Za-z]:/")


class Entries(NamedTuple):
    """What an archive lists, as it is written there."""

    names: list[str]  # that of a folder ends in a slash
    rows: list[tuple[int, int, int, int, int]]
    links: dict[int, str]  # by position, where each leads from the top of the archive


class Members:
    """An archive's files by name. It pickles as one string and one array."""

    def __init__(self, names: Sequence[str], rows: NDArray[np.int64]) -> None:
        self._joined_names = "\0".join(names)
        self.rows = rows

    def __getstate__(self) -> dict[str, object]:
        return {"_joined_names": self._joined_names, "rows": self.rows}

    def __eq__(self, other: object) -> bool:
        """Whether both have the same files in the same places."""
        if not isinstance(other, Members):
            return NotImplemented
        return self._joined_names == other._joined_names and np.array_equal(self.rows, other.rows)

    @cached_property
    def positions(self) -> dict[str, int]:
        """The row of each name."""
        return dict(zip(self._joined_names.split("\0"), range(len(self.rows))))

    @cached_property
    def folders(self) -> Mapping[str, FolderContents]:
        """What each folder holds. The top one is called ""."""
        files: dict[str, list[str]] = defaultdict(list)
        for path in self.positions:
            folder, _, name = path.rpartition("/")
            files[folder].append(name)
        folders = {"": FolderContents()}
        for folder, names in files.items():
            _add_folder(folders, folder)
            folders[folder].files = set(names) - {""}  # a folder's own entry has no file name
        return folders


def _add_folder(folders: dict[str, FolderContents], folder: str) -> None:
    if folder not in folders:
        parent, _, name = folder.rpartition("/")
        _add_folder(folders, parent)
        folders[parent].folders.append(name)
        folders[folder] = FolderContents()


def refuse_too_many(count: int, archive: str) -> None:
    """Raise if an archive has more members than the limit."""
    if count > MAX_MEMBERS:
        raise ArchiveError(
            f"{archive}: more than the limit of {MAX_MEMBERS:,} files. Split it into several archives."
        )


def refuse_bomb(unpacked_size: float, size: int, archive: str) -> None:
    """Raise if an archive of `size` bytes unpacks to more than any dataset does."""
    if unpacked_size > max(FREE_BYTES, MAX_RATIO * size):
        raise ArchiveError(
            f"{archive}: it unpacks to more than the limit of {MAX_RATIO} times its size. "
            "If you trust it, unpack it and open the folder."
        )


def damaged(archive: str, cause: str) -> ArchiveError:
    """Return the error for an archive that cannot be made sense of."""
    return ArchiveError(f"{archive} is damaged or cut short: {cause}. Download or pack it again.")


def to_members(entries: Entries, archive: str) -> Members:
    """Return the table of `entries`, with plain names and with each link in place of the file that it leads to."""
    names = _plain_names(entries.names, archive)
    members = Members(names, np.array(entries.rows, np.int64).reshape(-1, 5))
    if len(members.positions) < len(names):
        _check_repeats(names, members, archive)
    for position, target in _link_targets(names, entries.links, members, archive):
        members.rows[position] = members.rows[target]
    for folder in members.folders:
        if folder and folder in members.positions:
            raise ArchiveError(f"{archive}: {folder!r} is both a file and a folder. Pack it again.")
    return members


def _plain_names(names: list[str], archive: str) -> list[str]:
    for name in (name for name in names if len(name) > MAX_DEPTH):
        if len(name) > MAX_NAME_LENGTH or name.count("/") + name.count("\\") > MAX_DEPTH:
            raise ArchiveError(
                f"{archive}: the name {name[:100]!r} is past the limit of {MAX_NAME_LENGTH:,} characters "
                f"or of {MAX_DEPTH} folders."
            )
    joined = "\0".join(["", *names, ""])
    if joined.count("\0") != len(names) + 1:
        raise damaged(archive, "a name holds a NUL character")
    if not any(text in joined for text in _UNUSUAL):
        return names
    return [_plain_name(name, archive) for name in names]


def _plain_name(written: str, archive: str) -> str:
    """Return a name with single forward slashes and no `.` among its folders."""
    name = written.replace("\\", "/")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    is_absolute = name.startswith("/") or _DRIVE.match(name)
    if ".." in parts or (is_absolute and parts):
        raise ArchiveError(
            f"{archive}: the member {written!r} lies outside the archive. Pack the dataset with relative paths."
        )
    is_folder = parts and name.endswith(("/", "/."))
    return "/".join(parts) + ("/" if is_folder else "")


def _check_repeats(names: list[str], members: Members, archive: str) -> None:
    """Raise if a zip has two different files of one name. In a tar the last one holds, since `tar -u` appends."""
    for position, name in enumerate(names):
        last = members.positions[name]
        if last == position or members.rows[last, METHOD] == PLAIN:
            continue
        if members.rows[last, [SIZE, CRC]].tolist() != members.rows[position, [SIZE, CRC]].tolist():
            raise ArchiveError(f"{archive} holds two different files called {name!r}. Pack it with only one.")


def _link_targets(
    names: list[str], links: dict[int, str], members: Members, archive: str
) -> Iterator[tuple[int, int]]:
    """Yield the position of each link, and that of the file at its end."""
    for position in links:
        target: int | None = position
        for _ in range(MAX_LINKS):
            if target in links:
                target = members.positions.get(posixpath.normpath(links[target]))
        if target is not None and target not in links:
            yield position, target
        elif "/." not in f"/{names[position]}":  # what is hidden is no part of a dataset
            raise ArchiveError(
                f"{archive}: {names[position]!r} is a link to {links[position]!r}, which is no file in the archive. "
                "Pack the files themselves, as `tar -h` and `zip` without `-y` do."
            )


class FilePart(io.RawIOBase):
    """The `size` bytes of `file` from `start`. Closing it closes that file."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file = file
        self._start = start
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        left = max(self._size - self._position, 0)
        self._file.seek(self._start + self._position)
        count: int = self._file.readinto(memoryview(buffer).cast("B")[:left])  # type: ignore[attr-defined]
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
