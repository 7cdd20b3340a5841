"""Decoding JPEGs, telling one that stops early from one that has lost pixels, and which the device may decode.

nvJPEG decodes a damaged file without a word, and gives wrong colours for some rare kinds. So it gets only
files of the usual kind, which libjpeg-turbo has read to the end without a complaint.
"""

import math

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from .headers import Size
from .jpeg_segments import (
    ARITHMETIC_FRAMES,
    BASELINE_FRAME,
    COMMENT,
    END,
    END_BYTES,
    EXIF,
    HUFFMAN_FRAMES,
    HUFFMAN_TABLES,
    SCAN,
    Frame,
    Segment,
    all_segments,
    header_segments,
)

# libjpeg's warnings for lost pixel data. It fills the gap with grey, and Pillow lets some of these pass.
_ENDS_EARLY = "premature end"
_LOST_PIXELS = (_ENDS_EARLY, "bad huffman", "bad arithmetic", "instead of rst")
_FRAMES = HUFFMAN_FRAMES + ARITHMETIC_FRAMES
_MOST_CUT_OFF = 0.1  # of a file without its end; in a tiny image, one row of blocks is much of the picture
_UNWRITTEN = bytes(64)  # a download that broke off may have left the rest of its file as zeros
_FILLERS = (b"\xa7\x5c" * 64, b"\x35\xe9" * 64, b"\xfa\x12" * 64)  # any bytes that are no marker

# The sampling factors of each channel: grey, 4:4:4, 4:2:2 and 4:2:0.
_SAMPLINGS = (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
_CHANNEL_IDS = (b"\x00", b"\x01", b"\x00\x01\x02", b"\x01\x02\x03")  # others may mean RGB to one decoder
MIN_SIDE = 32
MAX_SIDE = 16_384
# The device decodes at full size, so a larger image would take too much of its memory.
MAX_PIXELS = 64_000_000


def decode_jpeg(data: bytes, size: Size, step: int, colours: str = "RGB") -> NDArray[np.uint8] | None:
    """Decode to RGB or GRAY at 1 / `step`, or return None for a file that only Pillow reads correctly."""
    width = 0  # to libjpeg-turbo, a least size of 0 means the full size
    height = 0
    if step > 1:
        width = math.ceil(size[0] / step)
        height = math.ceil(size[1] / step)
    try:
        _, _, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        if colour_space in ("CMYK", "YCCK"):
            return None
        return simplejpeg.decode_jpeg(data, colours, min_width=width, min_height=height)
    except ValueError as error:
        if _ENDS_EARLY in str(error).lower():
            mended = with_its_end(data)
            if mended is not None:
                return simplejpeg.decode_jpeg(
                    mended, colours, min_width=width, min_height=height, strict=False
                )
        if _has_lost_pixels(error):
            raise
        return None  # harmless oddities, such as spare bytes between segments


def _has_lost_pixels(error: ValueError) -> bool:
    return any(sign in str(error).lower() for sign in _LOST_PIXELS)


def with_its_end(data: bytes) -> bytes | None:
    """Return the JPEG with an end marker, or None if it lacks more than part of its last row of blocks."""
    found = list(all_segments(data))
    frames = [Frame(segment.content(data)) for segment in found if segment.marker in _FRAMES]
    if not frames or not frames[0].has_a_channel:
        return None
    frame = frames[0]
    scans = [segment.content(data) for segment in found if segment.marker == SCAN]
    if _finished_channels(scans) < frame.channel_count:
        return None

    has_end = found[-1].marker == END
    body = data[: found[-1].start] if has_end else data
    if body.endswith(_UNWRITTEN):
        body = body.rstrip(b"\0")
    body = body.rstrip(b"\xff")
    try:
        simplejpeg.decode_jpeg(body + END_BYTES, "GRAY")
    except ValueError as error:
        if _has_lost_pixels(error):
            lost = _share_lost_from_last_row(body, frame)
            if lost is None or (not has_end and lost > _MOST_CUT_OFF):
                return None
    return body + END_BYTES


def _finished_channels(scans: list[bytes]) -> int:
    """Count the channels whose last scan has begun. A progressive file has several scans for each."""
    finished: set[int] = set()
    for scan in scans:
        # A scan's header lists its channels, and ends with its last coefficient and its lowest bit.
        if len(scan) < 6:
            continue
        last_coefficient = scan[-2]
        lowest_bit = scan[-1] & 0x0F
        if last_coefficient == 63 and lowest_bit == 0:
            channel_ids = scan[1:-3:2]
            finished.update(channel_ids)
    return len(finished)


def _share_lost_from_last_row(body: bytes, frame: Frame) -> float | None:
    """Return the share of the image that has no data, or None unless that lies in the last row of blocks.

    libjpeg does not say where it ran out. The first pixels that change when bytes are appended do.
    """
    block_height = 8 * max(sampling & 0x0F for sampling in frame.samplings)
    plain = simplejpeg.decode_jpeg(body + END_BYTES, fastupsample=True, strict=False)
    last_row = (len(plain) - 1) // block_height * block_height
    for filler in _FILLERS:
        filled = simplejpeg.decode_jpeg(body + filler + END_BYTES, fastupsample=True, strict=False)
        if not np.array_equal(filled[:last_row], plain[:last_row]):
            return None
        is_changed = filled[last_row:] != plain[last_row:]
        changed_columns = np.flatnonzero(is_changed.any(axis=(0, 2)))
        if len(changed_columns):
            lost = plain[last_row:, changed_columns[0] :]
            return float(lost.size / plain.size)
    return None  # the gap is not at the end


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
