"""Which JPEGs the device may decode.

nvJPEG decodes a damaged file without a word, and gives wrong colours for some rare kinds. So it gets only
files of the usual kind, which libjpeg-turbo has read to the end without a complaint.
"""

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from .jpeg_segments import (
    BASELINE_FRAME,
    COMMENT,
    EXIF,
    HUFFMAN_TABLES,
    SCAN,
    Frame,
    Segment,
    header_segments,
)

# The sampling factors of each channel: grey, 4:4:4, 4:2:2 and 4:2:0.
_SAMPLINGS = (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
_CHANNEL_IDS = (b"\x00", b"\x01", b"\x00\x01\x02", b"\x01\x02\x03")  # others may mean RGB to one decoder
MIN_SIDE = 32
MAX_SIDE = 16_384
# The device decodes at full size, so a larger image would take too much of its memory.
MAX_PIXELS = 64_000_000


def is_usual_kind(data: bytes) -> bool:
    """Whether `data` looks like a baseline JPEG in one scan, of a size and sampling that the hardware takes."""
    by_marker = {marker: Segment(marker, start, end) for marker, start, end in header_segments(data)}
    if not by_marker.keys() >= {BASELINE_FRAME, HUFFMAN_TABLES, SCAN}:
        return False
    frame = Frame(by_marker[BASELINE_FRAME].content(data))
    scan = by_marker[SCAN].content(data)
    if not frame.has_a_channel or not scan:
        return False
    width, height = frame.size
    is_one_scan = scan[0] == frame.channel_count  # a scan's header starts with its number of channels
    return (
        is_one_scan
        and frame.channel_ids in _CHANNEL_IDS
        and frame.samplings in _SAMPLINGS
        and min(width, height) >= MIN_SIDE
        and max(width, height) <= MAX_SIDE
        and width * height <= MAX_PIXELS
    )


def is_sound(data: bytes) -> bool:
    """Whether a JPEG is YCbCr or grey, and decodes with no warning."""
    try:
        _, _, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        if colour_space not in ("YCbCr", "Gray"):
            return False
        # The smallest grey picture is the cheapest that still reads every coefficient.
        simplejpeg.decode_jpeg(data, colorspace="GRAY", min_width=1, min_height=1, strict=True)
    except ValueError:
        return False
    return True


def has_exif(data: bytes) -> bool:
    """Whether a JPEG has a segment in which a decoder could find an orientation."""
    return any(marker == EXIF for marker, _, _ in header_segments(data))


def hide_exif(data: NDArray[np.uint8]) -> None:
    """Turn a JPEG's EXIF into a comment, in place, so that the decoder leaves the pixels as they are stored."""
    view = data.data
    for marker, start, _ in header_segments(view):
        if marker == EXIF:
            view[start + 1] = COMMENT
