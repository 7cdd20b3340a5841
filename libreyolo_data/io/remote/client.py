"""Requests side by side, each tried several times."""

import asyncio
import atexit
import contextlib
import errno
import os
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import fsspec
from fsspec.asyn import get_loop

from ...errors import RemoteError, install_advice
from ..urls import origin_of, split_secrets
from .drivers import DRIVERS, Driver
from .failures import Busy, Refused, is_denial, is_misuse, without_secrets

T = TypeVar("T")

PAUSES = (0.1, 0.5, 2.0, 5.0)  # seconds before each further try
_IN_FLIGHT = 64
_PACKAGES = {
    **dict.fromkeys(("s3", "s3a"), "libreyolo-data[s3]"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs", "abfss", "adl"), "adlfs"),
    **dict.fromkeys(("http", "https"), "aiohttp"),
    **dict.fromkeys(("sftp", "ssh"), "paramiko"),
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
        self._busy_until: dict[str, float] = {}  # by host or bucket, on the monotonic clock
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

    def start_afresh(self) -> None:
        """Empty the drivers' own caches, so that a new opening sees the files as they are now."""
        for driver in self._drivers.copy().values():
            driver.start_afresh()

    async def ask(self, url: str, request: Callable[[Driver], Awaitable[T]]) -> T:
        """Return the answer to a request about `url`. Raises `FileNotFoundError` or `RemoteError`."""
        kind = RemoteError
        origin = origin_of(url)
        for pause in (*PAUSES, None):
            try:
                async with self._turns:
                    await self._wait_for(origin)
                    return await request(await self._driver(url))
            except FileNotFoundError:
                raise FileNotFoundError(errno.ENOENT, "No such file", self.shown(url)) from None
            except Refused as error:
                cause = str(error)
                break
            except Exception as error:  # each driver has kinds of its own
                if is_denial(error):
                    kind = Denied
                    cause = f"access is denied ({error}). Check the credentials in `storage_options`"
                    break
                if is_misuse(error):
                    cause = f"{type(error).__name__}: {error}. Check the URL and `storage_options`"
                    break
                if isinstance(error, Busy):
                    until = time.monotonic() + error.seconds
                    self._busy_until[origin] = max(until, self._busy_until.get(origin, 0))
                cause = f"{len(PAUSES) + 1} tries failed, the last with {type(error).__name__}: {error}"
            if pause is not None:
                await asyncio.sleep(pause * self._jitter.uniform(0.5, 1))
        # Raised out here, it has no link to the driver's error, which may hold credentials.
        raise kind(self.shown(f"{split_secrets(url)[0]} cannot be read: {cause.rstrip('.: ')}."))

    async def _wait_for(self, origin: str) -> None:
        """Hold a request back for as long as its server has asked of any."""
        while (seconds := self._busy_until.get(origin, 0) - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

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
                package = _PACKAGES.get(protocol)
                if protocol == "hf" and error.name == "aiohttp":
                    package = "aiohttp"
                advice = install_advice(package) if package else error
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
        if protocol == "hf" and origin_of(url) != "hf://buckets":
            from .hub import HubDriver

            return await HubDriver(url, options).connected()
        kind = DRIVERS.get(protocol, Driver)
        return await kind(url, self.options if "::" in protocol else options).connected()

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
