"""The `ByteStore` of buckets and web servers."""

import errno
import fnmatch
import functools
import glob
import io
import itertools
import os
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, BinaryIO, cast

from ...errors import RemoteError
from ..stores import MAX_READ_BYTES, FolderContents, Span, Version, number_for, too_large
from ..urls import child, parent_and_name, plain, split_secrets
from .buffer import Piece, shared_buffer
from .catalogue import Catalogue
from .client import together
from .folders import UNKNOWN, Entry

_USUAL_BYTES = 1 << 18  # assumed of a file whose size is not known yet
_MOST_REQUESTED = 4096
_GROUP = 64  # small files that are handed over together
_GROUPS_AHEAD = 4

FIRST_BLOCK = 1 << 16
_LARGEST_BLOCK = 16 << 20


class RemoteStore:
    """Reads URLs such as `s3://bucket/key`. It sees the files as they were when it first listed them.

    A file that the server does not have raises `OSError`. All other failures raise `RemoteError`.

    Args:
        storage_options: For fsspec's driver, or one such mapping for each protocol.
    """

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        options = dict(storage_options or {})
        self._catalogue = Catalogue(options)
        self._name = uuid.uuid4().hex  # of this opening, in the buffer and in the versions that are not sure
        of_web = (options, options.get("http", {}), options.get("https", {}))
        self._params = [each.get("params") for each in of_web if isinstance(each, Mapping)]
        shared_buffer()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        shared_buffer()  # it has to exist before the workers are forked

    def __repr__(self) -> str:
        return "RemoteStore()"

    def list(self, folder: str) -> FolderContents:
        listing = self._catalogue.folder(plain(folder))
        if listing is None:
            return FolderContents()
        return FolderContents(set(listing.files), sorted(listing.folders))

    def may_list(self, folder: str) -> bool:
        return self._catalogue.permitted_folder(plain(folder)) is not None

    def match(self, pattern: str) -> Sequence[str]:
        url = pattern
        parts: deque[str] = deque()
        while parent_and_name(url)[0]:
            url, name = parent_and_name(url)
            parts.appendleft(name)
        return [*self._matches(url, parts)]

    def _matches(self, url: str, parts: Iterable[str]) -> Iterator[str]:
        parts = deque(parts)
        while parts and not glob.has_magic(parts[0]):
            url = child(url, parts.popleft())
        if not parts:
            if self.exists(url):
                yield url
            return
        part, *rest = parts
        contents = self.list(url)
        if part == "**":
            yield from self._matches(url, rest or ["*"])
            rest = ["**", *rest]
        for name in contents.folders if rest else [*contents.folders, *contents.files]:
            if fnmatch.fnmatchcase(name, part) and (part[0] == "." or name[0] != "."):
                yield from self._matches(child(url, name), rest) if rest else [child(url, name)]

    def exists(self, path: str) -> bool:
        return self._catalogue.entry(plain(path)) is not None

    def is_file(self, path: str) -> bool:
        entry = self._catalogue.entry(plain(path))
        return entry is not None and not entry.is_folder

    def is_folder(self, path: str) -> bool:
        entry = self._catalogue.entry(plain(path))
        return entry is not None and entry.is_folder

    def real_path(self, path: str) -> str:
        return path

    def size(self, path: str) -> int:
        return self.entry(path).size

    def version(self, path: str) -> Version:
        entry = self.entry(path)
        # Caches know a file by its URL without login and query, though those may choose it.
        asked_with = (*split_secrets(path)[1], self._params)
        opening = "" if entry.is_sure else self._name
        return Version.of(entry.size, entry.tag, entry.modified, asked_with, opening)

    def open(self, path: str) -> BinaryIO:
        piece_of = functools.partial(self._piece, path)
        if self._catalogue.lacks_size(path):  # its first bytes come with that
            piece = piece_of(0, 1, FIRST_BLOCK)
            return cast(BinaryIO, RemoteFile(piece.entry.size, piece_of, piece))
        return cast(BinaryIO, RemoteFile(self.size(path), piece_of, None))

    def read(self, path: str, limit: int) -> bytes:
        with self.open(path) as file:
            if file.seek(0, os.SEEK_END) > limit:
                raise too_large(limit)
            file.seek(0)
            return file.read()

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        client = self._catalogue.client
        groups = (paths[first : first + _GROUP] for first in range(0, len(paths), _GROUP))
        started = (
            client.start(together(self._fetch_whole(path, limit) for path in group)) for group in groups
        )
        pending: deque[Future[Any]] = deque(itertools.islice(started, _GROUPS_AHEAD))
        try:
            while pending:
                yield from pending[0].result()
                pending.popleft()
                pending.extend(itertools.islice(started, 1))
        finally:
            for future in pending:
                future.cancel()

    def request(self, spans: Iterator[Span]) -> None:
        client = self._catalogue.client
        paths = []
        wanted = []
        for path, start, length in itertools.islice(spans, _MOST_REQUESTED):
            if length == 1:  # all that one byte can tell is whether the file is there
                self._catalogue.expect(path)
                continue
            size = self._known_size(path)
            stop = start + (length or MAX_READ_BYTES)
            stop = stop if size == UNKNOWN else min(stop, size)
            expected = (length or _USUAL_BYTES) if size == UNKNOWN else stop - start
            if expected > 0 and (not start or client.has_ranges(path)):
                paths.append(path)
                wanted.append((self._key(path), start, stop, expected))
        tickets = shared_buffer().claim(wanted) if wanted else []
        fetches = [
            self._shelve(ticket, path, start, stop)
            for ticket, path, (_, start, stop, _) in zip(tickets, paths, wanted)
            if ticket is not None
        ]
        if fetches:
            client.start(together(fetches))

    def _key(self, path: str) -> int:
        return number_for(self._name + path)

    def _known_size(self, path: str) -> int:
        entry = self._catalogue.known(path)
        return UNKNOWN if entry is None else entry.size

    def entry(self, path: str) -> Entry:
        """Return what the server said of a file when this store first saw it."""
        entry = self._catalogue.detailed(path)
        if entry is None:
            raise self._missing(path)
        if entry.is_folder:
            raise IsADirectoryError(errno.EISDIR, "Is a directory", self._catalogue.client.shown(path))
        return entry

    def changed_file(self, other: "RemoteStore") -> str | None:
        """Return the URL of a file that has changed between this store's look at it and that of `other`."""
        return self._catalogue.changed_file(other._catalogue)

    def _missing(self, path: str) -> Exception:
        """Return the error for a file that the server does not have. One that it had is not to be skipped."""
        if self._catalogue.known(path):
            return self._changed(path)
        return FileNotFoundError(errno.ENOENT, "No such file", self._catalogue.client.shown(path))

    def _changed(self, path: str) -> RemoteError:
        shown = self._catalogue.client.shown(path)
        return RemoteError(
            f"{shown} has changed on the server since it was listed, or is gone. Open the dataset again."
        )

    def _piece(self, path: str, start: int, stop: int, further: int) -> Piece:
        if stop - start > MAX_READ_BYTES:
            raise too_large(MAX_READ_BYTES)
        piece = shared_buffer().take(self._key(path), start, stop)
        # Another process may have fetched it, and held it to another entry.
        if piece is None or not self._is_as_listed(path, piece):
            fetching = self._catalogue.client.start(self._fetch(path, start, further))
            if start == 0:
                length = further if further < self._known_size(path) else 0
                self.request(Span(each, 0, length) for each in self._catalogue.likely_after(path))
            piece = fetching.result()
        return piece

    def _is_as_listed(self, path: str, piece: Piece) -> bool:
        return self._catalogue.pin(path, piece.entry).agrees_with(piece.entry)

    async def _fetch(self, path: str, start: int, stop: int) -> Piece:
        """Return a piece of the file as it was listed. Every read comes through here."""
        listed = self._catalogue.known(path) or Entry()
        try:
            piece = await self._catalogue.client.ask(
                path, lambda driver: driver.fetch(path, start, stop, listed)
            )
        except FileNotFoundError:
            raise self._missing(path) from None
        if not self._is_as_listed(path, piece):
            raise self._changed(path)
        return piece

    async def _shelve(self, ticket: int, path: str, start: int, stop: int) -> None:
        piece = None
        try:
            piece = await self._fetch(path, start, stop)
        except (OSError, RemoteError):
            pass  # its reader tries again, and raises
        finally:
            shared_buffer().put(ticket, piece)

    async def _fetch_whole(self, path: str, limit: int) -> bytes | OSError:
        size = self._known_size(path)
        if size > limit:
            return too_large(limit)
        if size == 0:
            return b""
        try:
            piece = await self._fetch(path, 0, limit)
        except OSError as error:
            return error
        return too_large(limit) if piece.entry.size > limit else piece.data


class RemoteFile(io.RawIOBase):
    """Each read costs one request at most. Reads that follow one another are fetched in growing blocks.

    Args:
        piece_of: Returns a piece that covers `start` to `stop`. If it has to ask, it asks up to `further`.
        piece: What has been fetched already.
    """

    def __init__(self, size: int, piece_of: Callable[[int, int, int], Piece], piece: Piece | None) -> None:
        self._size = size
        self._piece_of = piece_of
        self._piece = piece
        self._position = 0
        self._block = FIRST_BLOCK

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self._size
        if offset < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._position = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""
        piece = self._piece
        if piece is None or not piece.covers(start, stop):
            follows_on = piece is not None and 0 <= start - piece.start <= len(piece.data) + self._block
            self._block = min(4 * self._block, _LARGEST_BLOCK) if follows_on else FIRST_BLOCK
            piece = self._piece = self._piece_of(start, stop, max(stop, start + self._block))
        self._position = stop
        return piece.data[start - piece.start : stop - piece.start]

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)
