"""Decoding all the samples of an index in threads, with no more at once than memory allows."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, Problem
from ..io.images import Detail, Header, read_header
from ..io.memory import available_memory
from ..structures.index import Index
from ..structures.prefetch import request_following
from .reading import Sample, eighth_size, read_sample, unreadable

T = TypeVar("T")

_MOST_BYTES = 1 << 30
_MEMORY_SHARE = 0.25  # of what is available
_COPIES = 3  # a decoder's own, the array made from it, and a converted or rotated one


class Allowance:
    """The memory that threads share for decoding. An image that needs more than all of it is decoded alone."""

    def __init__(self) -> None:
        self._total = min(_MOST_BYTES, int(_MEMORY_SHARE * available_memory()))
        self._used = 0
        self._change = threading.Condition()

    @contextmanager
    def for_image(self, header: Header) -> Iterator[None]:
        """Wait until there is room to decode an image, and hold that room."""
        width, height = header.stored
        size = _COPIES * width * height * max(header.bands, 3) * (4 if header.is_deep else 1)
        with self._change:
            self._change.wait_for(lambda: not self._used or self._used + size <= self._total)
            self._used += size
        try:
            yield
        finally:
            with self._change:
                self._used -= size
                self._change.notify_all()


def in_threads(function: Callable[[int], T], rows: Sequence[int]) -> list[T]:
    """Return what `function` gives for each row. The first error ends the work."""
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        return list(pool.map(function, rows))
    finally:
        pool.shutdown(cancel_futures=True)


def use_sample(index: Index, row: int, detail: Detail, use: Callable[[Sample], T], allowance: Allowance) -> T:
    """Decode a sample once there is room for it, and return what `use` makes of it."""
    request_following(index, row)
    data = index.images.read(row)
    header = read_header(data, index.images.name(row))
    with allowance.for_image(header):
        return use(read_sample(index, row, detail, (data, header)))


def readable_samples(index: Index) -> tuple[NDArray[np.bool_], list[Problem]]:
    """Return which of the (n,) samples decode, and the problem of each image that does not."""
    if index.tiling is not None and index.whole_rows is not None:
        images, image_of_tile = np.unique(index.whole_rows, return_inverse=True)
        is_readable, problems = readable_samples(index.tiling.whole.take(images))
        return is_readable[image_of_tile], problems
    allowance = Allowance()

    def problem_of(row: int) -> Problem | None:
        try:
            use_sample(index, row, eighth_size, lambda _: None, allowance)
        except DataError as error:
            return unreadable(index, row, error)
        return None

    found = in_threads(problem_of, range(len(index)))
    return np.array([problem is None for problem in found], bool), [problem for problem in found if problem]
