"""Decoding JPEGs, and telling a file that stops a few bytes early from one that has lost pixels."""

import re
from collections.abc import Iterator

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from .headers import Size

# libjpeg's warnings for lost pixel data. It fills the gap with grey, and Pillow lets some of these pass.
_ENDS_EARLY = "premature end"
_LOST_PIXELS = (_ENDS_EARLY, "bad huffman", "bad arithmetic", "instead of rst")
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # the start of a segment, or the end of the image
_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_SCAN = 0xDA
_END = b"\xff\xd9"
_MOST_CUT_OFF = 0.1  # of a file without its end; in a tiny image, one row of blocks is much of the picture
_UNWRITTEN = bytes(64)  # a download that broke off may have left the rest of its file as zeros
_FILLERS = (b"\xa7\x5c" * 64, b"\x35\xe9" * 64, b"\xfa\x12" * 64)  # any bytes that are no marker


def decode_jpeg(data: bytes, size: Size, step: int) -> NDArray[np.uint8] | None:
    """Decode at 1 / `step` with libjpeg-turbo, or return None for a file that only Pillow reads correctly."""
    width = -(-size[0] // step) if step > 1 else 0
    height = -(-size[1] // step) if step > 1 else 0
    try:
        if simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK"):
            return None
        return simplejpeg.decode_jpeg(data, min_width=width, min_height=height)
    except ValueError as error:
        if _ENDS_EARLY in str(error).lower() and (mended := with_its_end(data)):
            return simplejpeg.decode_jpeg(mended, min_width=width, min_height=height, strict=False)
        if _has_lost_pixels(error):
            raise
        return None  # harmless oddities, such as spare bytes between segments


def _has_lost_pixels(error: ValueError) -> bool:
    return any(sign in str(error).lower() for sign in _LOST_PIXELS)


def with_its_end(data: bytes) -> bytes | None:
    """Return the JPEG with an end marker, or None if it lacks more than part of its last row of blocks."""
    segments = list(_segments(data))
    frame = next((content for marker, _, content in segments if marker in _FRAMES), b"")
    scans = [content for marker, _, content in segments if marker == _SCAN]
    if len(frame) < 9 or _finished_channels(scans) < frame[5]:
        return None
    last_marker, last_start, _ = segments[-1]
    has_end = last_marker == _END[1]
    body = data[:last_start] if has_end else data
    if body.endswith(_UNWRITTEN):
        body = body.rstrip(b"\0")
    body = body.rstrip(b"\xff")
    try:
        simplejpeg.decode_jpeg(body + _END, "GRAY")
    except ValueError as error:
        if _has_lost_pixels(error):
            lost = _share_lost_from_last_row(body, frame)
            if lost is None or (not has_end and lost > _MOST_CUT_OFF):
                return None
    return body + _END


def _segments(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield the marker, position and content of each segment, up to the end of the first image."""
    at = 0
    while found := _MARKER.search(data, at):
        if found[0] == _END:
            yield _END[1], found.start(), b""
            return
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield found[0][1], found.start(), data[found.end() + 2 : at]


def _finished_channels(scans: list[bytes]) -> int:
    """Count the channels whose last scan has begun. A progressive file has several scans for each."""
    finished: set[int] = set()
    for scan in scans:
        # A scan's header lists its channels, and ends with its last coefficient and its lowest bit.
        if len(scan) >= 6 and scan[-2] == 63 and scan[-1] & 0x0F == 0:
            finished.update(scan[1:-3:2])
    return len(finished)


def _share_lost_from_last_row(body: bytes, frame: bytes) -> float | None:
    """Return the share of the image that has no data, or None unless that lies in the last row of blocks.

    libjpeg does not say where it ran out. The first pixels that change when bytes are appended do.
    """
    block_height = 8 * max(sampling & 0x0F for sampling in frame[7::3])
    plain = simplejpeg.decode_jpeg(body + _END, fastupsample=True, strict=False)
    last_row = (len(plain) - 1) // block_height * block_height
    for filler in _FILLERS:
        filled = simplejpeg.decode_jpeg(body + filler + _END, fastupsample=True, strict=False)
        if not np.array_equal(filled[:last_row], plain[:last_row]):
            return None
        changed = np.flatnonzero((filled[last_row:] != plain[last_row:]).any(axis=(0, 2)))
        if len(changed):
            return float(plain[last_row:, changed[0] :].size / plain.size)
    return None  # the gap is not at the end
