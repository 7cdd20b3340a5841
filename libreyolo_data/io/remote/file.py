"""A remote file that can be read like a local one."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any

from .shelf import Piece

FIRST_BLOCK = 1 << 16
_LARGEST_BLOCK = 16 << 20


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
