"""Memory that processes share, and values passed through it without copying their large arrays.

Only a loader and its own workers can write to a block, so what is in it may be pickled.
"""

import contextlib
import ctypes
import mmap
import os
import pickle
import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .files import SharedFile, above_standard_streams

OWN = -1
Place = tuple[int, int, int]  # the number of another block, or `OWN`; and a start and an end in it
Packed = tuple[bytes, list[Place]]  # a pickle, and the place of each array that was left out of it

_HEADER = struct.Struct("<qqqq")  # tag, start and end of what was published, bytes touched
_ALIGN = 64
_SMALL = 1 << 16  # such an array is copied, so that keeping it does not keep the block
_LEAST = 1 << 24
_MAP_FIXED = 0x10  # the value on Linux and macOS, which `mmap` does not name


class Block:
    """Memory that grows as needed. One process at a time fills it, from the start.

    Attributes:
        shrinks: Whether it gives unused pages back. A GPU that has them registered would go on reading the old ones.
    """

    def __init__(self, file: SharedFile | None = None) -> None:
        self.shrinks = True
        self.file = file or SharedFile()
        self._map: mmap.mmap | None = None
        self._end = _ALIGN
        self._reserved: list[tuple[int, int, int]] = []  # address, start and size, since the last `pack`

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.file,)

    @property
    def size(self) -> int:
        """Its length in bytes."""
        return os.fstat(self.file.descriptor).st_size

    def mapped(self, size: int) -> mmap.mmap:
        """Return a mapping of at least `size` bytes. Pages that are never touched take no memory."""
        if self._map is None or len(self._map) < size:
            length = self.size
            if length < size:
                length = max(size + size // 2, _LEAST)
                if sys.platform != "win32":  # there, mapping a file is what lengthens it
                    os.ftruncate(self.file.descriptor, length)
            with above_standard_streams():  # a mapping has a descriptor of its own
                self._map = mmap.mmap(self.file.descriptor, length)
        return self._map

    def give_back(self, start: int, end: int) -> None:
        """Free the pages between two offsets, where the system can. `start` is that of a page."""
        if sys.platform == "linux" and hasattr(mmap, "MADV_REMOVE"):
            with contextlib.suppress(OSError):  # a temporary file's disk may not do it
                self.mapped(end).madvise(mmap.MADV_REMOVE, start, end - start)

    def unshare(self) -> None:
        """Make the arrays that refer to the block copy-on-write, where they are. Later ones are shared again."""
        mapping = self._map
        if mapping is None:
            return
        self._map = None
        remap = ctypes.CDLL(None, use_errno=True).mmap
        remap.restype = ctypes.c_void_p
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        placed = remap(
            ctypes.c_void_p(address),
            ctypes.c_size_t(len(mapping)),
            mmap.PROT_READ | mmap.PROT_WRITE,
            mmap.MAP_PRIVATE | _MAP_FIXED,
            self.file.descriptor,
            ctypes.c_long(0),
        )
        if placed != address:
            raise OSError(ctypes.get_errno(), "A batch could not be kept apart from a forked process")

    def rewind(self) -> None:
        """Begin to fill the block anew."""
        self._end = _ALIGN
        self._reserved = []

    def reserve(self, size: int) -> NDArray[np.uint8]:
        """Return the next `size` bytes."""
        start = self._end
        padding = -size % _ALIGN
        self._end += size + padding
        array = np.frombuffer(self.mapped(self._end), np.uint8, size, start)
        self._reserved.append((array.ctypes.data, start, size))
        return array

    def pack(self, value: Any, borrowed: Mapping[int, Place] | None = None) -> Packed:
        """Pickle `value`, with its large arrays left in the block. Those that lie elsewhere are copied in.

        `borrowed` gives the places of arrays that may stay in another block, by their addresses.
        """
        places: list[Place] = []

        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if len(raw) < _SMALL:
                return True
            data = np.frombuffer(raw, np.uint8)
            place = borrowed.get(data.ctypes.data) if borrowed else None
            if place is None:
                start = self._place(data)
                place = (OWN, start, start + len(data))
            places.append(place)
            return False

        data = pickle.dumps(value, 5, buffer_callback=is_inline)
        self._reserved = []
        return data, places

    def _place(self, data: NDArray[np.uint8]) -> int:
        wanted = data.ctypes.data
        for address, start, size in self._reserved:
            if address <= wanted < address + size:
                return start + wanted - address
        start = self._end
        np.copyto(self.reserve(len(data)), data)
        return start

    def publish(self, tag: int, packed: list[Packed]) -> None:
        """Finish filling the block, and let other processes find `packed` under `tag`."""
        data = pickle.dumps(packed)
        start = self._end
        end = start + len(data)
        memory = self.mapped(end)
        memory[start:end] = data
        touched = max(_HEADER.unpack_from(memory)[3], end)
        # Without this, each block would stay as large as the largest thing that it held.
        if self.shrinks and touched > max(2 * end, _LEAST):
            self.give_back(end + -end % mmap.PAGESIZE, touched)
            touched = end
        _HEADER.pack_into(memory, 0, tag, start, end, touched)

    @property
    def tag(self) -> int:
        """That of what was last published; 0 at first."""
        return _HEADER.unpack_from(self.mapped(_ALIGN))[0]

    def memory(self) -> NDArray[np.uint8]:
        """Return what was last published as bytes, which every array that is unpacked from them keeps alive."""
        _, _, end, _ = _HEADER.unpack_from(self.mapped(_ALIGN))
        return np.frombuffer(self.mapped(end), np.uint8, end)

    def put(self, value: Any, borrowed: Mapping[int, Place] | None = None) -> None:
        """Publish one value."""
        self.publish(1, [self.pack(value, borrowed)])

    def get(self) -> Any:
        """Return the value that was `put`."""
        memory = self.memory()
        return unpack(published(memory)[0], memory)


def published(memory: NDArray[np.uint8]) -> list[Packed]:
    """Return what was published in a block's `memory`."""
    _, start, end, _ = _HEADER.unpack_from(memory.data)
    return pickle.loads(memory[start:end].data)


def unpack(
    packed: Packed, memory: NDArray[np.uint8], others: Mapping[int, NDArray[np.uint8]] | None = None
) -> Any:
    """Return the value that was packed. Its large arrays are views of `memory`, or of the `others` it borrowed."""
    data, places = packed
    memories = {OWN: memory, **others} if others else {OWN: memory}
    return pickle.loads(data, buffers=[memories[block][start:end] for block, start, end in places])
