"""Where a dataset's bytes come from. Every look at a user's files goes through a `ByteStore`."""

import ctypes
import errno
import glob
import hashlib
import itertools
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Generic, NamedTuple, Protocol, TypeVar

from ..errors import DataError, SourceLostError
from . import readahead

MAX_READ_BYTES = 2000 << 20  # what one read can return
_FIRST_READ = 1 << 14
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_PROBED_FILES = 3

T = TypeVar("T")


@dataclass(slots=True)
class FolderContents:
    """The names in one folder. A record for each name would slow the opening of a large dataset."""

    files: set[str] = field(default_factory=set)
    folders: list[str] = field(default_factory=list)
    linked_files: set[str] = field(default_factory=set)  # those of `files` that are symbolic links
    linked_folders: set[str] = field(default_factory=set)


class Span(NamedTuple):
    """Part of a file. A length of 0 means all that follows the offset."""

    path: str
    offset: int = 0
    length: int = 0


class Version(NamedTuple):
    """The state of a file. Every store, cache and copy goes by one rule: equal versions mean equal bytes.

    Equal bytes may have several versions. A store that cannot be sure of a file's state gives it a version that
    only this opening of the dataset has.
    """

    size: int  # bytes
    stamp: int  # of 63 bits

    @classmethod
    def of(cls, size: int, *facts: object) -> "Version":
        """Return the version of a file, given facts of which at least one changes whenever it does."""
        return cls(size, number_for(repr(facts)))


def number_for(text: str) -> int:
    """Return a 63-bit hash that is the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


class ByteStore(Protocol):
    """A picklable, read-only source of files. Paths are strings, and what fails raises `OSError`."""

    def list(self, folder: str) -> FolderContents:
        """Return all that is in a folder, in any order."""

    def may_list(self, folder: str) -> bool:
        """Whether this process may list a folder and reach what is in it."""

    def match(self, pattern: str) -> Sequence[str]:
        """Return the paths that match a pattern with `*` or `**`, in any order."""

    def exists(self, path: str) -> bool:
        """Whether anything is at `path`. Unlike the next two, it raises if it may not look."""

    def is_file(self, path: str) -> bool:
        """Whether `path` is a file."""

    def is_folder(self, path: str) -> bool:
        """Whether `path` is a folder."""

    def real_path(self, path: str) -> str:
        """Return `path` with its links followed."""

    def size(self, path: str) -> int:
        """Return a file's length in bytes."""

    def version(self, path: str) -> Version:
        """Return what changes whenever a file does."""

    def open(self, path: str) -> BinaryIO:
        """Return an unbuffered file, for reading parts of it."""

    def read(self, path: str, limit: int) -> bytes:
        """Return a whole file, or raise if it has more than `limit` bytes."""

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        """Yield each of many small files as `read` returns it, or else its error. The waits overlap."""

    def request(self, spans: Iterator[Span]) -> None:
        """Begin to fetch what will soon be read. What fails, fails again when it is read."""


def unescaped(pattern: str) -> str:
    """Undo `glob.escape`."""
    return re.sub(r"\[([\[?*])\]", r"\1", pattern)


def too_large(limit: int) -> OSError:
    """Return the error for a file of more than `limit` bytes."""
    return OSError(errno.EFBIG, f"larger than the limit of {limit >> 20} MiB")


def _change_time(path: str, status: os.stat_result) -> int:
    """Return when a file was last changed in any way. On Windows, `st_ctime` is when it was made."""
    changed = status.st_ctime_ns
    if sys.platform == "win32":
        import msvcrt

        # FILE_BASIC_INFO: made, read, written and changed, and then attributes.
        times = (ctypes.c_int64 * 5)()
        with open(path, "rb", buffering=0) as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, times, ctypes.sizeof(times))
        changed = times[3]
    return changed


def _is_junction(folder: os.DirEntry[str]) -> bool:
    """Whether a folder is the kind of link that Windows lets every user make."""
    if sys.platform == "win32":
        return folder.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


@dataclass(frozen=True)
class LocalStore:
    """The `ByteStore` of this machine's own folders."""

    def list(self, folder: str) -> FolderContents:
        contents = FolderContents()
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    # A link that loops or dangles counts as a file, which then fails when it is read.
                    if os.path.isdir(entry):
                        contents.linked_folders.add(entry.name)
                    else:
                        contents.linked_files.add(entry.name)
                elif entry.is_dir():
                    if _is_junction(entry):
                        contents.linked_folders.add(entry.name)
                    else:
                        contents.folders.append(entry.name)
                else:
                    contents.files.add(entry.name)
        contents.folders += contents.linked_folders
        contents.files |= contents.linked_files
        return contents

    def may_list(self, folder: str) -> bool:
        try:
            os.scandir(folder).close()  # on Windows, `os.access` allows every folder
        except OSError:
            return False
        return os.access(folder, os.X_OK)

    def match(self, pattern: str) -> Sequence[str]:
        return glob.glob(pattern, recursive=True)

    def exists(self, path: str) -> bool:
        return Path(path).exists()

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def size(self, path: str) -> int:
        return os.path.getsize(path)

    def version(self, path: str) -> Version:
        # The change time moves even if the modification time is set back.
        status = os.stat(path)
        return Version.of(status.st_size, status.st_mtime_ns, _change_time(path, status), status.st_ino)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb", buffering=0)

    def read(self, path: str, limit: int) -> bytes:
        # For a label file, `open()` or asking for the size first would take twice as long.
        descriptor = os.open(path, _READ_FLAGS)
        try:
            data = os.read(descriptor, _FIRST_READ)
            while more := os.read(descriptor, _FIRST_READ):
                size = os.fstat(descriptor).st_size
                if max(size, len(data) + len(more)) > limit:
                    raise too_large(limit)
                data += more + os.read(descriptor, max(size, len(data)))
        finally:
            os.close(descriptor)
        return data

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        for path in readahead.ahead(paths):
            try:
                yield self.read(path, limit)
            except OSError as error:
                yield error

    def request(self, spans: Iterator[Span]) -> None:
        # Requesting a file that is in memory only costs time, and a few files tell whether the rest are.
        probed = list(itertools.islice(spans, _PROBED_FILES))
        if not all(readahead.is_in_memory(span.path, span.offset) for span in probed):
            for span in itertools.chain(probed, spans):
                readahead.request(span.path, span.offset, span.length)


LOCAL: ByteStore = LocalStore()


class PinnedFile(Generic[T]):
    """Refuses to be read once it holds something else. A new hard link, say, changes only its version.

    Args:
        list_contents: Given the path and its version, returns what differs whenever the offsets or the labels do.
    """

    def __init__(self, path: str, list_contents: Callable[[str, Version], T]) -> None:
        self.source = self.path = path
        self._list_contents = list_contents
        self._version = LOCAL.version(path)
        self.contents = list_contents(path, self._version)

    @property
    def version(self) -> Version:
        """Its present version. Raises `SourceLostError` if it has other contents."""
        try:
            version = LOCAL.version(self.path)
            if version == self._version or self._list_contents(self.path, version) == self.contents:
                self._version = version
                return version
        except (FileNotFoundError, DataError):
            pass
        raise SourceLostError(f"{self.path} has changed or gone since it was opened. Open the dataset again.")

    def open(self, buffering: int = 0) -> BinaryIO:
        """Open it for reading."""
        _ = self.version
        return open(self.path, "rb", buffering)
