"""Walking the segments of a JPEG file. Each is 0xFF, a marker, a two-byte length and its content."""

import re
from collections.abc import Iterator
from typing import NamedTuple

BASELINE_FRAME = 0xC0
HUFFMAN_FRAMES = (BASELINE_FRAME, 0xC1, 0xC2)  # baseline, extended and progressive
ARITHMETIC_FRAMES = (0xC9, 0xCA)
HUFFMAN_TABLES = 0xC4
END = 0xD9
SCAN = 0xDA
EXIF = 0xE1  # XMP has the same marker
COMMENT = 0xFE
START_BYTES = b"\xff\xd8"
END_BYTES = b"\xff\xd9"
# After 0xFF, the bytes left out here are pixel data, padding, or a marker that has no content.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_WITHOUT_CONTENT = frozenset((0x00, 0x01, *range(0xD0, END + 1), 0xFF))


class Segment(NamedTuple):
    """Where one segment lies in its file."""

    marker: int
    start: int  # of its 0xFF
    end: int  # past its last byte, even if the file is cut off before that

    def content(self, data: bytes) -> bytes:
        """Return what follows the marker and the length."""
        return data[self.start + 4 : self.end]


def header_segments(data: bytes | memoryview) -> Iterator[tuple[int, int, int]]:
    """Yield the segments up to the first scan's header, for as long as each directly follows the last.

    Each is the fields of a `Segment`. Every image passes here, and making the record would take twice as long.
    """
    if data[:2] != START_BYTES:
        return
    start = len(START_BYTES)
    last_start = len(data) - 4
    while start <= last_start and data[start] == 0xFF:
        marker = data[start + 1]
        if marker in _WITHOUT_CONTENT:
            return
        end = start + 2 + (data[start + 2] << 8 | data[start + 3])  # the length counts its own two bytes
        yield marker, start, end
        if marker == SCAN:
            return
        start = end


def all_segments(data: bytes) -> Iterator[Segment]:
    """Yield the segments up to the end of the first image, passing over pixel data and stray bytes."""
    if not data.startswith(START_BYTES):
        return
    end = len(START_BYTES)
    while found := _MARKER.search(data, end):
        start = found.start()
        marker = data[start + 1]
        if marker == END:
            yield Segment(END, start, start + 2)
            return
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
        yield Segment(marker, start, end)


class Frame(NamedTuple):
    """The content of a frame segment, which describes the picture."""

    content: bytes

    @property
    def has_size(self) -> bool:
        """Whether it is long enough for `size` and `channel_count`."""
        return len(self.content) >= 6

    @property
    def has_a_channel(self) -> bool:
        """Whether it is long enough to describe the first channel too."""
        return len(self.content) >= 9

    @property
    def size(self) -> tuple[int, int]:
        """The width and height."""
        height = int.from_bytes(self.content[1:3], "big")
        width = int.from_bytes(self.content[3:5], "big")
        return width, height

    @property
    def channel_count(self) -> int:
        """1 for grey, 3 for colour and 4 for CMYK."""
        return self.content[5]

    @property
    def channel_ids(self) -> bytes:
        """One byte for each channel."""
        return self.content[6::3]

    @property
    def samplings(self) -> bytes:
        """One byte for each channel: its sampling factor across in the high four bits, and down in the low."""
        return self.content[7::3]
