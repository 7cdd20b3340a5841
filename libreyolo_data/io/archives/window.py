"""Part of a file, as a file of its own."""

import io
import os
from typing import Any, BinaryIO


class Window(io.RawIOBase):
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
