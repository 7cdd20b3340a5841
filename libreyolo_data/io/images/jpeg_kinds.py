"""Which JPEGs the device may decode.

nvJPEG decodes a damaged file without a word, and gives wrong colours for some rare kinds. So it gets only
files of the usual kind, which libjpeg-turbo has read to the end without a complaint.
"""

from collections.abc import Iterator

import numpy as np
import simplejpeg
from numpy.typing import NDArray

_BASELINE_FRAME = 0xC0
_HUFFMAN_TABLES = 0xC4
_SCAN = 0xDA
_EXIF = 0xE1
_COMMENT = 0xFE
# The sampling factors of each component: grey, 4:4:4, 4:2:2 and 4:2:0.
_SAMPLINGS = (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
_COMPONENT_IDS = (b"\x00", b"\x01", b"\x00\x01\x02", b"\x01\x02\x03")  # others may mean RGB to one decoder
MIN_SIDE = 32
MAX_SIDE = 16_384
MAX_PIXELS = (
    64_000_000  # the device decodes at full size, so a larger image would take too much of its memory
)


def _segments(data: memoryview) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, start and end of each segment, up to the first scan's header."""
    start = 2 if data[:2] == b"\xff\xd8" else len(data)
    while start + 4 <= len(data) and data[start] == 0xFF:
        marker = data[start + 1]
        end = start + 2 + (data[start + 2] << 8 | data[start + 3])
        yield marker, start, end
        if marker == _SCAN:
            return
        start = end


def is_usual_kind(data: bytes) -> bool:
    """Whether `data` looks like a baseline JPEG in one scan, of a size and sampling that the hardware takes."""
    view = memoryview(data)
    contents = {marker: view[start + 4 : end] for marker, start, end in _segments(view)}
    if not contents.keys() >= {_BASELINE_FRAME, _HUFFMAN_TABLES, _SCAN}:
        return False
    frame = bytes(contents[_BASELINE_FRAME])
    height = int.from_bytes(frame[1:3])
    width = int.from_bytes(frame[3:5])
    is_one_scan = contents[_SCAN][:1] == frame[5:6]
    return (
        is_one_scan
        and frame[6::3] in _COMPONENT_IDS
        and frame[7::3] in _SAMPLINGS
        and min(width, height) >= MIN_SIDE
        and max(width, height) <= MAX_SIDE
        and width * height <= MAX_PIXELS
    )


def is_sound(data: bytes) -> bool:
    """Whether a JPEG is YCbCr or grey, and decodes with no warning."""
    try:
        if simplejpeg.decode_jpeg_header(data)[2] not in ("YCbCr", "Gray"):
            return False
        # The smallest grey picture is the cheapest that still reads every coefficient.
        simplejpeg.decode_jpeg(data, colorspace="GRAY", min_width=1, min_height=1, strict=True)
    except ValueError:
        return False
    return True


def has_exif(data: bytes) -> bool:
    """Whether a JPEG has a segment in which a decoder could find an orientation."""
    return any(marker == _EXIF for marker, _, _ in _segments(memoryview(data)))


def hide_exif(data: NDArray[np.uint8]) -> None:
    """Turn a JPEG's EXIF into a comment, in place, so that the decoder leaves the pixels as they are stored."""
    view = data.data
    for marker, start, _ in _segments(view):
        if marker == _EXIF:
            view[start + 1] = _COMMENT
