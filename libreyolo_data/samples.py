"""Reading one sample of an index from disk."""

from dataclasses import dataclass, replace

import numpy as np

from .errors import DataError, Problem
from .images import Detail, Size, decode_rgb, read_header, reduced_origin, reduction
from .index import Index


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One decoded sample. Its pixels may be reduced: pixel k then starts at `origin + k * step`."""

    row: int  # in the index
    name: str
    size: Size  # of the full image that the labels refer to
    pixels: np.ndarray  # (h, w, 3) uint8 RGB
    step: int = 1
    origin: tuple[float, float] = (0, 0)


def read_sample(index: Index, row: int, detail: Detail | None = None) -> Sample:
    """Decode sample `row`, at reduced size if `detail` says that less than half its resolution is needed."""
    name, data = index.images.names[row], index.images.read(row)
    header = read_header(data, name)
    if index.as_stored is not None and index.as_stored[row]:
        header = replace(header, orientation=1)
    step = 1 if detail is None else reduction(detail(*header.upright))
    return Sample(
        row, name, header.upright, decode_rgb(data, header, name, step), step, reduced_origin(header, step)
    )


def unreadable(index: Index, row: int, error: DataError) -> Problem:
    """Return the record of a sample that `read_sample` refused."""
    name = index.images.names[row]
    return Problem(name, None, str(error).removeprefix(f"{name}: "), "images.corrupt", True, name)
