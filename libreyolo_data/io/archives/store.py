"""The `ByteStore` of one archive."""

import errno
import fnmatch
import functools
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, cast

from ..cache import Copy, write_pieces
from ..file_names import is_image
from ..locations import join, parts_of, with_slashes
from ..stores import LOCAL, MAX_READ_BYTES, ByteStore, FolderContents, PinnedFile, Span, Version, too_large
from .contents import PIECE_BYTES, compression_of, decompressed, list_members, member_pieces
from .members import METHOD, OFFSET, PACKED_SIZE, PLAIN, SIZE, FilePart, Members, refuse_bomb
from .zips import seek_member

_SMALL_BYTES = 1 << 18  # a larger member that is no image may hold many, and is read in parts
_HEADER_BYTES = 1 << 10  # more than a zip usually puts before a member
_REMEMBERED = 4  # tables; each split of a dataset, and each look at it by a trainer, opens its archive anew


@functools.lru_cache(_REMEMBERED)
def _members(archive: str, file: str, version: Version) -> Members:
    """Return the table of the archive in `file`, which has that version."""
    with open(file, "rb") as opened:
        return list_members(opened, archive, version.size)


def _is_compressed(path: str) -> bool:
    with LOCAL.open(path) as file:
        return compression_of(file) is not None


def _uncompressed(path: str, outer: ByteStore) -> Iterator[bytes]:
    """Yield the archive in pieces, without any compression around the whole of it."""
    size = outer.size(path)
    total = 0
    unbuffered: Any = outer.open(path)
    with io.BufferedReader(unbuffered, PIECE_BYTES) as file, decompressed(file, path) as stream:
        while piece := stream.read(PIECE_BYTES):
            total += len(piece)
            refuse_bomb(total, size, path)
            yield piece


class ArchiveStore:
    """The files below `path`, at which `outer` has an archive.

    Each call opens the archive for itself, so that threads and forked processes share no file position.
    """

    def __init__(self, path: str, outer: ByteStore) -> None:
        self.path = path
        self._file: Copy | PinnedFile[Members]  # on this machine, and not compressed as a whole
        if outer is LOCAL and not _is_compressed(path):
            self._file = PinnedFile(path, functools.partial(_members, path))
            self.members = self._file.contents
        else:
            write = functools.partial(write_pieces, _uncompressed(path, outer))
            self._file = Copy(path, outer.version(path), write)
            self.members = _members(path, self._file.path, self._file.version)
        self._checked: set[Version] = set()  # of the large members that match their checksum
        self._unpacked: dict[int, Copy] = {}  # large members that are compressed, by their offset

    def _name(self, path: str) -> str:
        """Return the part of `path` below the archive."""
        return with_slashes(path[len(self.path) + 1 :]).rstrip("/")

    def _position(self, path: str) -> int:
        name = self._name(path)
        if not name or name not in self.members.positions:
            code = errno.EISDIR if name in self.members.folders else errno.ENOENT
            raise OSError(code, os.strerror(code), path)
        return self.members.positions[name]

    def _row(self, path: str) -> Sequence[int]:
        return self.members.rows[self._position(path)].tolist()

    def _contents(self, file: BinaryIO, row: Sequence[int], limit: int) -> bytes:
        if row[SIZE] > limit:
            raise too_large(limit)
        return b"".join(member_pieces(file, row, self.path))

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
        return Version.of(row[SIZE], self._file.version, row[OFFSET])

    def open(self, path: str) -> BinaryIO:
        row = self._row(path)
        if row[SIZE] <= _SMALL_BYTES or is_image(path) or path.endswith((".npy", ".npz")):
            with self._file.open() as file:
                return io.BytesIO(self._contents(file, row, MAX_READ_BYTES))
        if row[METHOD] not in (PLAIN, zipfile.ZIP_STORED):
            if row[OFFSET] not in self._unpacked:
                write = functools.partial(write_pieces, self._pieces(row))
                self._unpacked[row[OFFSET]] = Copy(path, self.version(path), write)
            return self._unpacked[row[OFFSET]].open()
        file = self._file.open()
        if row[METHOD] == PLAIN:
            return cast(BinaryIO, FilePart(file, row[OFFSET], row[SIZE]))
        if self.version(path) not in self._checked:
            for _ in self._pieces(row):
                pass
            self._checked.add(self.version(path))
        return cast(BinaryIO, FilePart(file, seek_member(file, row[OFFSET], self.path), row[SIZE]))

    def _pieces(self, row: Sequence[int]) -> Iterator[bytes]:
        with self._file.open() as file:
            yield from member_pieces(file, row, self.path)

    def read(self, path: str, limit: int) -> bytes:
        with self._file.open() as file:
            return self._contents(file, self._row(path), limit)

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        with self._file.open(io.DEFAULT_BUFFER_SIZE) as file:
            for path in paths:
                try:
                    yield self._contents(file, self._row(path), limit)
                except OSError as error:
                    yield error

    def request(self, spans: Iterator[Span]) -> None:
        LOCAL.request(self._in_file(span) for span in spans if self.is_file(span.path))

    def _in_file(self, span: Span) -> Span:
        row = self._row(span.path)
        return Span(
            self._file.path, row[OFFSET] + span.offset, (span.length or row[PACKED_SIZE]) + _HEADER_BYTES
        )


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
