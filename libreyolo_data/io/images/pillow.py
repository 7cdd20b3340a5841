"""Decoding with Pillow, under our limits of size and not its own, which are global to the process."""

import contextlib
import io
import math
import struct
import threading
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from . import jpeg_segments, png_header

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0")
_SIGNATURE_BYTES = 16  # what Pillow shows each format
_PIXELS_AT_ONCE = 1 << 22
_NEAR_PILLOWS_LIMIT = 1 << 26  # pixels
_LIMIT_LOCK = threading.Lock()


@contextlib.contextmanager
def _without_pillows_limit(pixels: int) -> Iterator[None]:
    """Lift the limit while a large image's header is read. Pillow 13 checks it there, and has no other way round."""
    if pixels < _NEAR_PILLOWS_LIMIT:
        yield
        return
    with _LIMIT_LOCK:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


class _StoredTiff(TiffImagePlugin.TiffImageFile):
    """A TIFF of any size, whose pixels stay as they are stored."""

    def _setup(self) -> None:
        width, height = self.tag_v2[Tag.ImageWidth], self.tag_v2[Tag.ImageLength]
        with _without_pillows_limit(width * height):
            super()._setup()
        self._size = (width, height)

    def load_prepare(self) -> None:
        """Leave out the base class's check of the size."""
        ImageFile.ImageFile.load_prepare(self)

    def load_end(self) -> None:
        """Leave out the base class's turn by EXIF or XMP."""


def open_image(data: bytes) -> Image.Image:
    """Read the header of an encoded image."""
    with _without_pillows_limit(_jpeg_pixels(data)):
        return open_file(io.BytesIO(data))


def _jpeg_pixels(data: bytes) -> int:
    """Return how many pixels a JPEG says that it has, or 0 for any other file."""
    if data.startswith(jpeg_segments.START_BYTES):
        for marker, start, end in jpeg_segments.header_segments(data):
            frame = jpeg_segments.Frame(data[start + 4 : end])
            if marker in jpeg_segments.HUFFMAN_FRAMES and frame.has_size:
                return math.prod(frame.size)
    return 0


def open_file(file: IO[bytes]) -> Image.Image:
    """Read an image's header, through the class of its format. `Image.open` would limit its size."""
    start = file.read(len(png_header.SIGNATURE))
    file.seek(0)
    try:
        if start.startswith(jpeg_segments.START_BYTES):
            return JpegImagePlugin.JpegImageFile(file)
        if start == png_header.SIGNATURE:
            return PngImagePlugin.PngImageFile(file)
        if start.startswith(TIFF_STARTS):
            return _StoredTiff(file)
    except SyntaxError as error:
        raise Image.UnidentifiedImageError(str(error)) from error
    return _open_other_format(file)


def _open_other_format(file: IO[bytes]) -> Image.Image:
    """Try each format that Pillow has.

    Ultralytics replaces `Image.open` with a function that installs a package whenever a file is not recognised.
    """
    start = file.read(_SIGNATURE_BYTES)
    Image.init()
    for open_as, accepts in list(Image.OPEN.values()):
        with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
            verdict = accepts is None or accepts(start)  # text says why a format that fits cannot be read
            if verdict and not isinstance(verdict, str):
                file.seek(0)
                return open_as(file, "")
    raise Image.UnidentifiedImageError


def to_array(image: Image.Image, mode: str | None = None) -> NDArray[Any]:
    """Return the pixels as they are stored, converted to `mode` if one is given."""
    image.load()
    image.info.pop("transparency", None)
    width, height = image.size
    if width * height <= _PIXELS_AT_ONCE:
        return np.array(image.convert(mode) if mode else image)
    # All at once, Pillow and NumPy would hold four copies of a large image.
    rows = _PIXELS_AT_ONCE // width
    corner = to_array(image.crop((0, 0, 1, 1)), mode)
    pixels = np.empty((height, width, *corner.shape[2:]), corner.dtype)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(top + rows, height)))
        pixels[top : top + rows] = to_array(strip, mode)
    return pixels
