"""Where the images or maps of records are: in files, in memory, or behind the user's function."""

import errno
import os
import pickle
import re
import secrets
import threading
import time
import traceback
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cloudpickle

from ...errors import RemoteError, shown
from ...io.embedded import embedded_path, with_extractor
from ...io.file_names import may_be_image
from ...io.locations import join
from ...io.routing import place_of_url
from ...io.stores import ByteStore, Version
from ...io.urls import URL_SECRETS
from ...structures.columns import Strings
from ...structures.index import Files
from .pictures import Encode, encoded

_NOT_IN_A_NAME = re.compile(r"[^\w/-]+")

# A function that seeks in one open video would mix up frames if two threads were in it at once.
_one_at_a_time = threading.RLock()

PAUSES = (0.1, 0.4, 1.5)  # seconds before each further try
# The errors of requests, httpx, botocore and database drivers do not derive from Python's own.
_OUTAGE_NAME = re.compile("Timeout|Connect|OperationalError|IncompleteRead|gaierror")
_LONGEST_CHAIN = 8


def _forget_other_threads() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


class _Held:
    """The `Extractor` of encoded images in memory, by the position of their record."""

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        # Nothing tells whether a key means what it did in another call, so no cache may carry over from one.
        self.token = secrets.randbits(62)

    def read(self, store: ByteStore, file: str, key: str) -> bytes:
        return self.values[_position(key)]

    def version(self, store: ByteStore, file: str, key: str) -> Version:
        return Version.of(0, self.token, _position(key))


class _Called(_Held):
    """The `Extractor` of what a user's function returns for each record's key."""

    def __init__(self, function: Callable[[Any], Any], encode: Encode) -> None:
        self.token = _Held().token
        self._encode = encode
        self._call = (function, {})

    @cached_property
    def _call(self) -> tuple[Callable[[Any], Any], dict[int, Any]]:
        # Each worker unpickles on first use, after it was forked, so that none shares what that opens.
        return pickle.loads(vars(self)["_pickled"])

    @property
    def values(self) -> dict[int, Any]:  # type: ignore[override]
        return self._call[1]

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickled = cloudpickle.dumps(self._call)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"`read` and its keys cannot be sent to worker processes ({error}). "
                "Open connections and videos inside the function."
            ) from error
        return {"token": self.token, "_encode": self._encode, "_pickled": pickled}

    def read(self, store: ByteStore, file: str, key: str) -> bytes:
        position = _position(key)
        with _one_at_a_time:
            function, keys = self._call
            try:
                value = retried(function, keys[position], position)
            except RemoteError:
                raise
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                cause = f"raised {error!r} at {frame.filename}:{frame.lineno}"
                raise OSError(errno.EIO, f"for record {position}, the read function {cause}") from error
            if value is None or isinstance(value, str | os.PathLike):
                raise OSError(errno.EINVAL, f"for record {position}, the read function {_no_picture(value)}")
            try:
                return encoded(value, self._encode)
            except (ValueError, TypeError, OSError) as error:
                cause = f"the read function must return bytes or an array, and its result {error}"
                raise OSError(errno.EINVAL, f"for record {position}, {cause}") from error


def _no_picture(value: Any) -> str:
    """Explain the two usual slips of a read function."""
    if value is None:
        return "returned None, and not bytes or an array; check that it has a `return` and finds the key"
    return (
        "returned a path or text; return the file's bytes, or put the path in the record and pass no function"
    )


def _position(key: str) -> int:
    return int(key.partition(".")[0])


class Pictures:
    """Collects one field of all records, such as their images."""

    def __init__(
        self, field: str, encode: Encode, function: Callable[[Any], Any] | None, store: ByteStore
    ) -> None:
        self._store = store
        self._field = field
        self._encode = encode
        self._has_function = function is not None
        self._extractor = _Called(function, encode) if function is not None else _Held()
        self._values = self._extractor.values
        self._start = embedded_path("records", self._kind, "")
        self._folder = os.getcwd()

    @property
    def _kind(self) -> str:
        return f"{self._extractor.token:x}"

    def place(self, value: Any, position: int) -> tuple[str, str]:
        """Return the path under which the store has `value`, and what to call it if not that."""
        if self._has_function:
            self._values[position] = value
            return f"{self._start}{position}.{self._field}", _name_of_key(value, position)
        if not isinstance(value, str | os.PathLike):
            if isinstance(value, int | tuple | dict):
                option = "read" if self._field == "image" else "read_target"
                raise ValueError(f"is no path, URL, bytes or array. If it is a key, pass {option}=")
            self._values[position] = encoded(value, self._encode)
            return f"{self._start}{position}.{self._field}", f"{self._field}-{position}"
        path = os.fspath(value)
        if not path or "\0" in path:
            raise ValueError(f"is {path!r}, which is no path")
        if "://" in path:
            return place_of_url(path, f"{self._field}-{position}", self._store)
        if path[0] == "~":
            path = os.path.expanduser(path)
        return join(self._folder, path), ""

    def files(self, paths: list[str], titles: list[str]) -> Files:
        """Return the column of what `place` returned."""
        store = self._store
        if self._values:
            store = with_extractor(store, self._kind, self._extractor)
        return Files(Strings(paths), titles=Strings(titles) if any(titles) else None, store=store)


def _name_of_key(key: Any, position: int) -> str:
    """Return a name like a file's. It has no dot but an image extension's, as splits group images by their stems."""
    if type(key) is int:
        return str(key)
    if isinstance(key, tuple | list) and all(isinstance(part, str | int | os.PathLike) for part in key):
        key = "-".join(map(str, key))
    if not isinstance(key, str | os.PathLike):
        return f"image-{position}"
    name = URL_SECRETS.sub("", str(key)) if "://" in str(key) else str(key)
    return name if may_be_image(name) else _NOT_IN_A_NAME.sub("_", name) or f"image-{position}"


def retried(function: Callable[[Any], Any], key: Any, position: int) -> Any:
    """Return `function(key)`. An outage that lasts raises `RemoteError`, so that no good sample is skipped."""
    pauses = iter(PAUSES)
    while True:
        try:
            return function(key)
        except Exception as error:
            if isinstance(error, RemoteError) or not _is_outage(error):
                raise
            pause = next(pauses, None)
            if pause is None:
                cause = f"failed {len(PAUSES) + 1} times, last with {shown(repr(error))}"
                raise RemoteError(
                    f"For record {position}, the read function {cause}. Check its server, and try again."
                ) from error
        time.sleep(pause)


def _is_outage(error: BaseException | None) -> bool:
    """Whether `error`, or one that led to it, is a timeout, a lost connection or a server's failure."""
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            break
        if any(_OUTAGE_NAME.search(kind.__name__) for kind in type(error).__mro__):
            return True
        response = getattr(error, "response", None)
        status = getattr(response, "status_code", None) or getattr(error, "status", None)
        if isinstance(status, int) and (status >= 500 or status in (408, 429)):
            return True
        error = error.__cause__ or error.__context__
    return False
