"""Requests side by side, each tried several times."""

import asyncio
import atexit
import contextlib
import errno
import os
import random
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import fsspec
from fsspec.asyn import get_loop

from ...errors import RemoteError, install_advice
from ..urls import origin_of
from .drivers import Driver
from .failures import Refused, is_misuse, without_secrets

T = TypeVar("T")

PAUSES = (0.1, 0.5, 2.0, 5.0)  # seconds before each further try
_IN_FLIGHT = 64
_PACKAGES = {
    **dict.fromkeys(("s3", "s3a"), "libreyolo-data[s3]"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs", "abfss", "adl"), "adlfs"),
    **dict.fromkeys(("http", "https"), "aiohttp"),
    "hf": "huggingface_hub",
}
# None is ever freed: in a forked child, that would close the connections of its parent.
_CLIENTS: list["Client"] = []


class Denied(RemoteError):
    """The server does not let these credentials do what was asked."""


class Client:
    """One process's connections for one set of options. Its coroutines run on fsspec's event loop."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.process = os.getpid()
        self.options = options
        self._loop = get_loop()
        self._drivers: dict[str, Any] = {}  # by host or bucket
        self._connecting = asyncio.Lock()
        self._turns = asyncio.Semaphore(_IN_FLIGHT)
        self._running: set[Future[Any]] = set()
        self._jitter = random.Random()  # the user's seeded generator must not move
        atexit.register(self._close)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Run `work` in the background."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._running.add(future)  # the loop holds its tasks only weakly
        future.add_done_callback(self._running.discard)
        return future

    def has_ranges(self, url: str) -> bool:
        """Whether the server has not yet sent a whole file in place of a part."""
        return getattr(self._drivers.get(origin_of(url)), "has_ranges", True)

    async def ask(self, url: str, request: Callable[[Driver], Awaitable[T]]) -> T:
        """Return the answer to a request about `url`. Raises `FileNotFoundError` or `RemoteError`."""
        kind = RemoteError
        for pause in (*PAUSES, None):
            try:
                async with self._turns:
                    return await request(await self._driver(url))
            except FileNotFoundError:
                raise FileNotFoundError(errno.ENOENT, "No such file", self.shown(url)) from None
            except PermissionError as error:
                kind = Denied
                cause = f"access is denied ({error}). Check the credentials in `storage_options`"
                break
            except Refused as error:
                cause = str(error)
                break
            except Exception as error:  # each driver has kinds of its own
                cause = f"{len(PAUSES) + 1} tries failed, the last with {type(error).__name__}: {error}"
                if is_misuse(error):
                    cause = f"{type(error).__name__}: {error}. Check the URL and `storage_options`"
                    break
            if pause is not None:
                await asyncio.sleep(pause * self._jitter.uniform(0.5, 1))
        # Raised out here, it has no link to the driver's error, which may hold credentials.
        raise kind(self.shown(f"{url} cannot be read: {cause.rstrip('.: ')}."))

    def shown(self, text: str) -> str:
        """Return `text` without secrets."""
        return without_secrets(text, self.options)

    async def _driver(self, url: str) -> Any:
        origin = origin_of(url)
        if origin in self._drivers:
            return self._drivers[origin]
        protocol = url.partition("://")[0]
        async with self._connecting:
            try:
                if origin not in self._drivers:
                    self._drivers[origin] = await self._new_driver(protocol, url)
            except ImportError as error:
                advice = install_advice(_PACKAGES[protocol]) if protocol in _PACKAGES else error
                raise Refused(f"the driver for {protocol}:// is not installed. {advice}") from None
            except (TypeError, ValueError) as error:
                raise Refused(f"{error}. Check the URL and `storage_options`") from None
        return self._drivers[origin]

    async def _new_driver(self, protocol: str, url: str) -> Any:
        known = fsspec.available_protocols()
        is_by_protocol = all(
            name in known and isinstance(each, Mapping) for name, each in self.options.items()
        )
        options = self.options.get(protocol, {}) if is_by_protocol else self.options
        if protocol in ("s3", "s3a"):
            from .s3 import S3Driver

            return S3Driver(options)
        if protocol in ("http", "https"):
            from .web import WebDriver

            return WebDriver(options)
        # Some drivers wait for this very loop while they connect.
        return await asyncio.to_thread(Driver, url, self.options if "::" in protocol else options)

    def _close(self) -> None:
        if self.process == os.getpid():
            for future in self._running.copy():
                future.cancel()
            for driver in self._drivers.values():
                with contextlib.suppress(Exception):  # the process is ending
                    self.start(driver.close()).result(1)


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Return the results of requests that run side by side."""
    return await asyncio.gather(*work)


def client_for(options: Mapping[str, Any]) -> Client:
    """Return this process's client for those options."""
    process = os.getpid()
    for client in _CLIENTS:
        if client.process == process and client.options == options:
            return client
    _CLIENTS.append(Client(options))
    return _CLIENTS[-1]
