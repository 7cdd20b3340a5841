"""Images as the workers hand them to the device."""

from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..augment.refusals import RGB
from ..io.images import Size
from ..reading.reading import Sample, SampleInfo

NO_VERSION = 0  # that of a file which is gone, or which changed while it was read
Bytes = NDArray[np.uint8] | bytearray  # flat; pickling gives the second for small ones

# What the device's cache holds of one row. `address` is 0 if it holds nothing.
CACHE_ENTRY = np.dtype(
    [
        ("address", "i8"),
        ("version", "i8"),
        ("step", "u2"),
        ("labelled_width", "u2"),
        ("width", "u2"),
        ("height", "u2"),
        ("orientation", "u2"),
    ]
)


class Arrival(NamedTuple):
    """An image on its way to the device."""

    data: Bytes  # the bytes of a JPEG, or those of finished (h, w, C) pixels
    size: Size  # of the finished pixels
    is_jpeg: bool = False
    step: int = 1  # a JPEG is reduced by this, ...
    orientation: int = 1  # ... turned by this EXIF value, ...
    is_swapped: bool = False  # ... and has red and blue exchanged if this is set
    row: int = 0
    version: int = NO_VERSION  # an image with no version is not cached
    labelled_width: int = 0  # at full size; it tells which view of a turned file the labels refer to
    header: tuple[int, int, int] = (0, 0, 1)  # the file's own width, height and orientation
    channels: int = RGB  # of the finished pixels

    @property
    def identity(self) -> tuple[int, int, int]:
        """What differs whenever two images of one row do."""
        return self.version, self.step, self.labelled_width

    def __reduce__(self) -> tuple[Any, ...]:
        # Each image is pickled twice on its way, and a plain buffer takes a third of the time of an array.
        return Arrival, (PickleBuffer(self.data), *self[1:])  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class DeviceSample(SampleInfo):
    """A sample whose image either has an `address` on the device, or is an `arrival`."""

    address: int = 0
    arrival: Arrival | None = None


def reduced_size(size: Size, step: int) -> Size:
    """Return the size of an image that is decoded at 1 / `step`."""
    return -(-size[0] // step), -(-size[1] // step)


def with_pixels(
    sample: Sample, version: int = NO_VERSION, header: tuple[int, int, int] = (0, 0, 1)
) -> DeviceSample:
    """Return a sample that the host has decoded."""
    arrival = Arrival(
        data=np.ascontiguousarray(sample.pixels).reshape(-1),
        size=reduced_size(sample.size, sample.step),
        step=sample.step,
        row=sample.row,
        version=version,
        labelled_width=sample.size[0],
        header=header,
        channels=sample.pixels.shape[2],
    )
    return DeviceSample(**vars(sample.without_image()), arrival=arrival)
