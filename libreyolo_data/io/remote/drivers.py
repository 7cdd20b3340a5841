"""Single requests to any file system that fsspec knows. Retrying is left to the caller."""

import asyncio
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import fsspec

from .failures import Refused
from .folders import FOLDER, UNKNOWN, Entry, check_entry_count, number_for
from .shelf import Piece

T = TypeVar("T")

STALL_SECONDS = 20.0
_SLOWEST_BYTES_PER_SECOND = 50_000
_LISTING_SECONDS = 1800
_THREADS = 64
# What the drivers call the facts that change with a file, the surest first.
_STAMPS = ("ETag", "etag", "blob_id", "generation", "LastModified", "last_modified", "mtime", "created")


class Driver:
    """Makes requests through fsspec, each in a thread. It belongs to one process and to its event loop."""

    has_ranges = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._fs, _ = fsspec.url_to_fs(url, **options)
        self._threads = ThreadPoolExecutor(_THREADS, "libreyolo-data-remote")

    async def list(self, url: str) -> dict[str, Entry] | None:
        """Return a folder's entries by name; None if the server lists no folders."""
        details = await self._call(functools.partial(self._fs.ls, _inner(url), detail=True), _LISTING_SECONDS)
        self._fs.invalidate_cache()  # its own copy is many times the size of ours
        check_entry_count(len(details))
        own_name = self._fs._strip_protocol(_inner(url)).strip("/")
        names = [each["name"].strip("/") for each in details]
        return {
            name.rpartition("/")[2]: entry_of(each) for name, each in zip(names, details) if name != own_name
        }

    async def info(self, url: str) -> Entry:
        """Return what is at `url`."""
        return entry_of(await self._call(functools.partial(self._fs.info, _inner(url)), 3 * STALL_SECONDS))

    async def fetch(self, url: str, start: int, stop: int, size: int) -> Piece:
        """Return a piece that covers those offsets of a file, whose `size` may be `UNKNOWN`."""
        if size == UNKNOWN:
            size = (await self.info(url)).size
        stop = min(stop, size)
        span = {} if (start, stop) == (0, size) else {"start": start, "end": stop}
        seconds = 3 * STALL_SECONDS + (stop - start) / _SLOWEST_BYTES_PER_SECOND
        data = await self._call(functools.partial(self._fs.cat_file, _inner(url), **span), seconds)
        if len(data) != stop - start:
            raise ConnectionError(f"{len(data):,} bytes came in place of {stop - start:,}")
        return Piece(start, data, size)

    async def close(self) -> None:
        """Give up threads and connections."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _call(self, function: Callable[[], T], seconds: float) -> T:
        return await asyncio.wait_for(asyncio.wrap_future(self._threads.submit(function)), seconds)


def _inner(url: str) -> str:
    """Return a URL without the wrappers before it, such as `simplecache::`, which the file system stands for."""
    protocols, mark, rest = url.partition("://")
    return protocols.rpartition("::")[2] + mark + rest


def entry_of(details: Mapping[str, Any]) -> Entry:
    """Return the entry for what fsspec says of a path."""
    if details["type"] == "directory":
        return FOLDER
    if details.get("size") is None:
        raise Refused("the server does not say how large a file is")
    stamp = next((details[name] for name in _STAMPS if details.get(name)), "")
    return Entry(int(details["size"]), number_for(str(stamp)))
