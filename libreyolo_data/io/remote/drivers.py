"""Single requests to any file system that fsspec knows. Retrying is left to the caller.

fsspec shares an async file system between threads, and gives each thread its own of any other kind, since that may
be one connection. So a request borrows an instance here, and has it to itself unless it is async. The instances
share one cache of listings, as many list a file's folder in order to open it.

fsspec has no common way to ask which version of a file a read has brought, so each service has its own.
"""

import asyncio
import calendar
import contextlib
import ftplib
import inspect
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec
from fsspec.asyn import sync
from fsspec.dircache import DirCache

from ..urls import parent_and_name, split_secrets
from .buffer import Piece
from .failures import Refused
from .folders import FOLDER, UNKNOWN, Entry, check_entry_count, tag_for

T = TypeVar("T")
Details = Mapping[str, Any]  # what fsspec says of a path

MICROSECONDS = 1_000_000  # in a second
STALL_SECONDS = 20.0
_SLOWEST_BYTES_PER_SECOND = 50_000
_LISTING_SECONDS = 1800
_THREADS = 64
_CLOCK_SKEW = 60  # seconds by which a server's clock may differ from ours
# What the drivers call the facts that change with a file, the surest first.
_TAGS = ("ETag", "etag", "blob_id", "xet_hash")
_TIMES = ("mtime", "LastModified", "last_modified", "created")


class Driver:
    """Makes requests through fsspec, each in a thread. It belongs to one process and to its event loop.

    The methods that take a file system `fs` run in those threads, and are what a subclass changes.
    """

    has_ranges = True
    connections = 8  # at most, unless the file system is async
    reads_need_listing = (
        True  # if not, fsspec's copy of a listing is dropped: it is many times the size of ours
    )

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        self._options = options
        self._threads = ThreadPoolExecutor(_THREADS, "libreyolo-data-remote")
        self._shared: Any = None  # the one instance of an async file system
        self._idle: list[Any] = []  # the instances of any other
        self._turns = asyncio.Semaphore(self.connections)
        self._listings = DirCache()
        self._first_visits: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by folder
        self._visited: set[str] = set()

    async def connected(self) -> "Driver":
        """Make the first instance, which shows whether the driver is installed and takes its options."""
        fs = await self._in_thread(self._new_instance, 3 * STALL_SECONDS)
        if fs.async_impl:
            self._shared = fs
            self._turns = asyncio.Semaphore(_THREADS)
        else:
            self._idle.append(fs)
        return self

    async def list(self, url: str) -> dict[str, Entry] | None:
        """Return a folder's entries by name; None if the server lists no folders."""
        async with self._visit(url):
            return await self._call(self._list, url, _LISTING_SECONDS)

    async def info(self, url: str) -> Entry:
        """Return what is at `url`."""
        async with self._visit(parent_and_name(url)[0]) as is_first:
            seconds = _LISTING_SECONDS if is_first and self._shared is None else 3 * STALL_SECONDS
            return await self._call(self._info, url, seconds)

    async def fetch(self, url: str, start: int, stop: int, listed: Entry) -> Piece:
        """Return a piece that covers those offsets of a file. The size in `listed` may be `UNKNOWN`."""
        if listed.size == UNKNOWN:
            listed = await self.info(url)
        stop = min(stop, listed.size)
        if start >= stop:
            return Piece(start, b"", listed)
        seconds = 3 * STALL_SECONDS + (stop - start) / _SLOWEST_BYTES_PER_SECOND
        async with self._visit(parent_and_name(url)[0]):
            piece = await self._call(lambda fs, path: self._read(fs, path, start, stop, listed), url, seconds)
        if len(piece.data) != stop - start and listed.agrees_with(piece.entry):
            raise ConnectionError(f"{len(piece.data):,} bytes came in place of {stop - start:,}")
        return piece

    def start_afresh(self) -> None:
        """Forget what the server has said about its files."""
        self._listings.clear()
        self._visited.clear()
        for fs in [*self._idle] if self._shared is None else [self._shared]:
            fs.invalidate_cache()

    async def close(self) -> None:
        """Give up threads and connections."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._disconnect_idle()

    @contextlib.asynccontextmanager
    async def _visit(self, folder: str) -> AsyncIterator[bool]:
        """Yield whether a request is the first in its folder. That one may list it, so the others wait."""
        if folder not in self._visited:
            async with self._first_visits[folder]:
                if folder not in self._visited:
                    try:
                        yield True
                    finally:
                        self._visited.add(folder)
                    return
        yield False

    async def _call(self, request: Callable[[Any, str], T], url: str, seconds: float) -> T:
        """Return `request(fs, path)`, where `path` is what the instance `fs` calls `url`."""
        async with self._turns, self._borrowed() as fs:
            return await self._in_thread(lambda: request(fs, fs._strip_protocol(_inner(url))), seconds)

    @contextlib.asynccontextmanager
    async def _borrowed(self) -> AsyncIterator[Any]:
        if self._shared is not None:
            yield self._shared
            return
        fs = self._idle.pop() if self._idle else await self._in_thread(self._new_instance, 3 * STALL_SECONDS)
        try:
            yield fs
        except (FileNotFoundError, PermissionError):
            self._idle.append(fs)
            raise
        except BaseException:
            # Its connection may be lost or still in use. A server that has hung up on it has on the idle ones too.
            self._idle.append(fs)
            self._disconnect_idle()
            raise
        self._idle.append(fs)

    async def _in_thread(self, function: Callable[[], T], seconds: float) -> T:
        return await asyncio.wait_for(asyncio.wrap_future(self._threads.submit(function)), seconds)

    def _new_instance(self) -> Any:
        fs, _ = fsspec.url_to_fs(self._url, **{**self._options, "skip_instance_cache": True})
        if not fs.async_impl:
            fs.dircache = self._listings
        return fs

    def _disconnect_idle(self) -> None:
        while self._idle:
            self._disconnect(self._idle.pop())

    def _disconnect(self, fs: Any) -> None:
        """End an instance's connection, where dropping the instance does not."""

    def _list(self, fs: Any, path: str) -> dict[str, Entry]:
        listing = fs.ls(path, detail=True)
        if not self.reads_need_listing:
            fs.dircache.pop(path, None)
        check_entry_count(len(listing))
        entries = {}
        for details in listing:
            name = details["name"].strip("/")
            if details["type"] == "link":
                with contextlib.suppress(FileNotFoundError):  # one that dangles fails when it is read
                    details = fs.info(details["name"])
            if name != path.strip("/"):
                entries[name.rpartition("/")[2]] = self._entry_of(details)
        return entries

    def _info(self, fs: Any, path: str) -> Entry:
        return self._entry_of(fs.info(path))

    def _read(self, fs: Any, path: str, start: int, stop: int, listed: Entry) -> Piece:
        """Return those offsets of a file, and its entry from after the read."""
        data = fs.cat_file(path, **span_of(start, stop, listed))
        return Piece(start, data, self._info(fs, path))

    def _entry_of(self, details: Details) -> Entry:
        if details["type"] == "directory":
            return FOLDER
        if details.get("size") is None:
            raise Refused("the server does not say how large a file is")
        size = int(details["size"])
        if tag := self._tag_of(details):
            return Entry(size, tag, is_sure=True)
        seconds = self._time_of(details)
        is_finer_than_seconds = seconds % 1 != 0
        is_sure = seconds != 0 and (is_finer_than_seconds or is_long_past(seconds))
        return Entry(size, modified=round(seconds * MICROSECONDS), is_sure=is_sure)

    def _tag_of(self, details: Details) -> int:
        """Return the `Entry.tag` of a file."""
        return tag_for(next((str(details[name]) for name in _TAGS if details.get(name)), None))

    def _time_of(self, details: Details) -> float:
        """Return when a file was last changed, in seconds since 1970; 0 if that is not known."""
        value = next((details[name] for name in _TIMES if details.get(name)), 0)
        if isinstance(value, datetime):
            return value.timestamp()
        # A count past the year 5000 is one of milliseconds, or finer.
        return value if isinstance(value, int | float) and value < 1e11 else 0


def is_long_past(seconds: float) -> bool:
    """Whether a file of that time, by a server's clock, can no longer change and keep it."""
    return time.time() - seconds > _CLOCK_SKEW


def span_of(start: int, stop: int, listed: Entry) -> dict[str, int]:
    """Return the arguments of `cat_file` for those offsets; none for a whole file."""
    return {} if (start, stop) == (0, listed.size) else {"start": start, "end": stop}


def _inner(url: str) -> str:
    """Return a URL without the wrappers before it, such as `simplecache::`, which the file system stands for."""
    protocols, mark, rest = url.partition("://")
    return protocols.rpartition("::")[2] + mark + rest


class GoogleDriver(Driver):
    """A read asks for the generation that was listed. If that has been replaced, it is not found."""

    reads_need_listing = False

    def _tag_of(self, details: Details) -> int:
        return int(details.get("generation") or 0)

    def _read(self, fs: Any, path: str, start: int, stop: int, listed: Entry) -> Piece:
        takes_generation = "generation" in inspect.signature(fs.url).parameters  # an older gcsfs ignores it
        if not (listed.tag and takes_generation):
            return super()._read(fs, path, start, stop, listed)
        data = fs.cat_file(path, generation=str(listed.tag), **span_of(start, stop, listed))
        return Piece(start, data, listed)


class AzureDriver(Driver):
    """A download comes with its ETag, which adlfs drops. So adlfs's client is asked directly."""

    reads_need_listing = False

    def _read(self, fs: Any, path: str, start: int, stop: int, listed: Entry) -> Piece:
        from azure.core.exceptions import ResourceNotFoundError

        container, name, version = fs.split_path(path)

        async def download() -> Piece:
            async with fs.service_client.get_blob_client(container, name) as blob:
                stream = await blob.download_blob(start, stop - start, version_id=version)
                entry = listed._replace(tag=tag_for(stream.properties.etag))
                return Piece(start, await stream.readall(), entry)

        try:
            return sync(fs.loop, download)
        except ResourceNotFoundError:
            raise FileNotFoundError(path) from None


class _LoginDriver(Driver):
    """For a URL that may hold a user and a password, whose escapes fsspec would leave in."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        url, secrets = split_secrets(url)
        if secrets.login:
            user, _, password = secrets.login.removesuffix("@").partition(":")
            options = {**options, "username": unquote(user), "password": unquote(password)}
        super().__init__(url, options)


class SftpDriver(_LoginDriver):
    """The look that follows a read is a `stat`."""

    def _disconnect(self, fs: Any) -> None:
        fs.client.close()


class FtpDriver(_LoginDriver):
    """fsspec takes any failure for a missing file or an empty folder, and looks at a file only in a listing."""

    reads_need_listing = False

    def _list(self, fs: Any, path: str) -> dict[str, Entry]:
        if not fs.ls(path) and path not in fs.dircache:  # a listing that has failed is not cached
            fs.ftp.voidcmd("TYPE I")  # raises if the connection is at fault
            raise PermissionError("the server does not list this folder")
        return super()._list(fs, path)

    def _info(self, fs: Any, path: str) -> Entry:
        try:
            return super()._info(fs, path)
        except FileNotFoundError:
            fs.ftp.voidcmd("TYPE I")  # raises if the connection is at fault
            raise

    def _read(self, fs: Any, path: str, start: int, stop: int, listed: Entry) -> Piece:
        ftp = fs.ftp
        ftp.voidcmd("TYPE I")
        try:
            connection = ftp.transfercmd(f"RETR {path}", start or None)
        except ftplib.error_perm as error:
            raise Refused(f"the server answered {error}, so it is gone or access is denied") from None
        with connection, connection.makefile("rb") as stream:
            data = stream.read(stop - start)
        with contextlib.suppress(ftplib.error_temp):  # its answer to a transfer that we have ended early
            ftp.voidresp()
        details = {"type": "file", "size": listed.size, "modify": ""}
        with contextlib.suppress(ftplib.error_perm):  # not every server knows these two
            details["size"] = ftp.size(path)
            details["modify"] = ftp.voidcmd(f"MDTM {path}").split()[1]
        return Piece(start, data, self._entry_of(details))

    def _time_of(self, details: Details) -> float:
        whole_seconds = details.get("modify", "").partition(".")[0]
        try:
            return calendar.timegm(time.strptime(whole_seconds, "%Y%m%d%H%M%S"))
        except ValueError:  # a server without MLSD lists a time for people to read
            return 0


DRIVERS: dict[str, type[Driver]] = {
    **dict.fromkeys(("gs", "gcs"), GoogleDriver),
    **dict.fromkeys(("az", "abfs", "abfss"), AzureDriver),
    **dict.fromkeys(("sftp", "ssh"), SftpDriver),
    "ftp": FtpDriver,
}
