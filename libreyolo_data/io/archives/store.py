"""The `ByteStore` of one archive."""

import errno
import fnmatch
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from ...errors import ArchiveError
from ..file_names import is_image
from ..locations import join, parts_of
from ..stores import LOCAL, FolderContents, Span, Version, too_large
from .copies import cached_copy
from .members import METHOD, OFFSET, PACKED_SIZE, PLAIN, SIZE, Members
from .window import Window
from .zip_members import STORED, data_offset, member_pieces, read_member

Stamp = tuple[int, int]  # a file's size and modification time

MAX_WHOLE_BYTES = 2000 << 20  # of a member that is read at once
_SMALL_BYTES = 1 << 18  # a larger member that is no image may hold many, and is read in parts
_HEADER_BYTES = 1 << 10  # more than a zip usually puts before a member


def stamp_of(file: BinaryIO) -> Stamp:
    """Return what tells whether the offsets into an open file still hold."""
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


@dataclass(eq=False, repr=False)
class ArchiveStore:
    """The files below `path`, which names an archive.

    Each call opens the archive for itself, so that threads and forked processes share no file position.
    """

    path: str  # as the user knows it
    file: str  # on this machine, and not compressed as a whole: `path` itself, or its copy in the cache
    stamp: Stamp  # of `file`
    opened_version: Version  # of `path`
    members: Members
    _checked: set[int] = field(default_factory=set)  # the offsets of large members that match their checksum

    def _name(self, path: str) -> str:
        """Return the part of `path` below the archive."""
        return path[len(self.path) + 1 :].replace(os.sep, "/").rstrip("/")

    def _position(self, path: str) -> int:
        name = self._name(path)
        if not name or name not in self.members.positions:
            code = errno.EISDIR if name in self.members.folders else errno.ENOENT
            raise OSError(code, os.strerror(code), path)
        return self.members.positions[name]

    def _row(self, path: str) -> Sequence[int]:
        return self.members.rows[self._position(path)].tolist()

    def _open_file(self, buffering: int = 0) -> BinaryIO:
        file = open(self.file, "rb", buffering)  # noqa: SIM115
        if stamp_of(file) != self.stamp:
            file.close()
            raise ArchiveError(f"{self.path} has changed since it was opened. Open the dataset again.")
        return file

    def _contents(self, file: BinaryIO, row: Sequence[int], limit: int) -> bytes:
        if row[SIZE] > limit:
            raise too_large(limit)
        if row[METHOD] != PLAIN:
            return read_member(file, row, self.path)
        file.seek(row[OFFSET])
        return file.read(row[SIZE])

    def list(self, folder: str) -> FolderContents:
        contents = self.members.folders.get(self._name(folder))
        if contents is None:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
        return FolderContents(set(contents.files), [*contents.folders])

    def may_list(self, folder: str) -> bool:
        return self.is_folder(folder)

    def match(self, pattern: str) -> Sequence[str]:
        parts = parts_of(pattern)[len(parts_of(self.path)) :]
        return [join(self.path, name) for name in _matches(self.members, "", parts)]

    def exists(self, path: str) -> bool:
        return self.is_file(path) or self.is_folder(path)

    def is_file(self, path: str) -> bool:
        name = self._name(path)
        return bool(name) and name in self.members.positions

    def is_folder(self, path: str) -> bool:
        return self._name(path) in self.members.folders

    def real_path(self, path: str) -> str:
        return path

    def size(self, path: str) -> int:
        return self._row(path)[SIZE]

    def version(self, path: str) -> Version:
        row = self._row(path)
        of_archive = LOCAL.version(self.file) if self.file == self.path else self.opened_version
        return Version.of(row[SIZE], of_archive, row[OFFSET])

    def open(self, path: str) -> BinaryIO:
        row = self._row(path)
        if row[SIZE] <= _SMALL_BYTES or is_image(path) or path.endswith((".npy", ".npz")):
            with self._open_file() as file:
                return io.BytesIO(self._contents(file, row, MAX_WHOLE_BYTES))
        if row[METHOD] not in (PLAIN, STORED):
            return LOCAL.open(str(cached_copy(path, self.opened_version, self._pieces(row))))
        if row[METHOD] == STORED and row[OFFSET] not in self._checked:
            for _ in self._pieces(row):
                pass
            self._checked.add(row[OFFSET])
        file = self._open_file()
        start = row[OFFSET] if row[METHOD] == PLAIN else data_offset(file, row[OFFSET], self.path)
        return cast(BinaryIO, Window(file, start, row[SIZE]))

    def _pieces(self, row: Sequence[int]) -> Iterator[bytes]:
        with self._open_file() as file:
            yield from member_pieces(file, row, self.path)

    def read(self, path: str, limit: int) -> bytes:
        with self._open_file() as file:
            return self._contents(file, self._row(path), limit)

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        with self._open_file(io.DEFAULT_BUFFER_SIZE) as file:
            for path in paths:
                try:
                    yield self._contents(file, self._row(path), limit)
                except OSError as error:
                    yield error

    def request(self, spans: Iterator[Span]) -> None:
        LOCAL.request(self._in_file(span) for span in spans if self.is_file(span.path))

    def _in_file(self, span: Span) -> Span:
        row = self._row(span.path)
        return Span(self.file, row[OFFSET] + span.offset, (span.length or row[PACKED_SIZE]) + _HEADER_BYTES)


def _matches(members: Members, folder: str, parts: Sequence[str]) -> Iterator[str]:
    """Yield the names below `folder` that match the parts of a pattern. As for `glob`, hidden ones do not."""
    contents = members.folders[folder.rstrip("/")]
    part, *rest = parts
    if part == "**":
        yield from _matches(members, folder, rest or ["*"])
        rest = [*parts]
    elif not rest:
        yield from (folder + name for name in _named(contents.files, part))
        return
    for name in _named(contents.folders, part):
        yield from _matches(members, f"{folder}{name}/", rest)


def _named(names: Iterable[str], pattern: str) -> Iterator[str]:
    visible = (name for name in names if pattern.startswith(".") or not name.startswith("."))
    return (name for name in visible if fnmatch.fnmatchcase(name, pattern))
