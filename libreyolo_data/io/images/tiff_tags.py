"""The tags of a TIFF's pages, and what they say about its values."""

import contextlib
import io
import itertools
import re
import sys
from collections.abc import Iterator

import PIL
from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

Page = TiffImagePlugin.ImageFileDirectory_v2

UNSIGNED, SIGNED, FLOAT = 1, 2, 3  # values of SampleFormat
_MOST_PAGES = 1000
_GDAL_NO_DATA = 42113  # a tag
_IMAGEJ_COUNT = re.compile(r"^images=(\d{1,9})$", re.MULTILINE)
_PLANAR = 2
_UNCOMPRESSED = 1
# A page's bytes are its grey levels, row after row, if each of these tags is 1 or missing.
_PLAIN_IF_ONE = (Tag.Compression, Tag.SamplesPerPixel, Tag.FillOrder, Tag.Orientation, Tag.Predictor)
_BLACK_IS_ZERO = 1
_OPENCV_COMPRESSIONS = (*range(1, 9), 32773, 32946)  # the fax kinds, LZW, JPEG, Deflate and PackBits
_PILLOW_COMPRESSIONS = [*_OPENCV_COMPRESSIONS, 32771, 32809, 34676, 34677, 34925]  # the last is LZMA
_ZSTANDARD = 50000
if int(PIL.__version__.split(".")[0]) >= 12 and sys.platform != "win32":  # other wheels may lack it
    _PILLOW_COMPRESSIONS.append(_ZSTANDARD)


def read_pages(data: bytes) -> Iterator[Page]:
    """Yield the tags of each page. A damaged file's pages may form a loop."""
    is_big_tiff = data[2] == ord("+")
    start = data[:16] if is_big_tiff else data[:8]
    stream = io.BytesIO(data)
    at = Page(start).next
    seen: set[int] = set()
    while 0 < at < len(data) and at not in seen and len(seen) < _MOST_PAGES:
        seen.add(at)
        page = Page(start)
        stream.seek(at)
        page.load(stream)
        yield page
        at = page.next
    if not seen:
        raise ValueError("the file ends before its tags")


def hides_pages(only_page: Page, file_bytes: int) -> bool:
    """Whether further images follow its pixels with no tags of their own, as ImageJ and tifffile may write."""
    description = str(only_page.get(Tag.ImageDescription, ""))
    # A single image that was cut from a stack may have kept its description.
    has_room = file_bytes >= 2 * sum(only_page.get(Tag.StripByteCounts, ()))
    if has_room and description.startswith("ImageJ="):
        count = _IMAGEJ_COUNT.search(description)
        return count is not None and int(count[1]) > 1
    return description.startswith("{") and '"truncated": true' in description


def value_type(page: Page) -> tuple[int, int]:
    """Return the SampleFormat and the bits of a page's values."""
    return max(page.get(Tag.SampleFormat, (UNSIGNED,))), max(page.get(Tag.BitsPerSample, (1,)))


def is_deep(page: Page) -> bool:
    """Whether its values are other than 0..255."""
    kind, bits = value_type(page)
    return bits > 8 or kind == SIGNED


def is_rare(page: Page) -> bool:
    """Whether it is of a kind that Pillow and OpenCV refuse, or decode wrongly without a word."""
    kind, bits = value_type(page)
    samples = page.get(Tag.SamplesPerPixel, 1)
    compression = page.get(Tag.Compression, _UNCOMPRESSED)
    if (kind, bits) in ((SIGNED, 8), (FLOAT, 16)) or compression not in _PILLOW_COMPRESSIONS:
        return True
    if samples == 1:
        is_swapped_twice = page.prefix == b"MM" and kind != UNSIGNED and compression != _UNCOMPRESSED
        return bits == 64 or is_swapped_twice
    if (kind, bits) == (UNSIGNED, 32):
        return True  # OpenCV 4.11 refuses such colours
    is_planar = page.get(Tag.PlanarConfiguration) == _PLANAR
    return bits > 8 and (samples == 2 or is_planar or compression not in _OPENCV_COMPRESSIONS)


def start_of_plain_bytes(page: Page, width: int, height: int) -> int | None:
    """Return where a page's grey levels begin, if they lie in one run of `width` x `height` plain bytes."""
    is_grey = page.get(Tag.PhotometricInterpretation) == _BLACK_IS_ZERO and value_type(page) == (UNSIGNED, 8)
    if not is_grey or any(page.get(tag, 1) != 1 for tag in _PLAIN_IF_ONE):
        return None
    starts = page.get(Tag.StripOffsets, ())
    lengths = page.get(Tag.StripByteCounts, ())
    if not starts or sum(lengths) != width * height:
        return None
    is_one_run = starts == tuple(itertools.accumulate(lengths[:-1], initial=starts[0]))
    return int(starts[0]) if is_one_run else None


def no_data(page: Page) -> float | None:
    """Return the value that marks a pixel as missing, if GDAL's tag gives one."""
    with contextlib.suppress(KeyError, ValueError, TypeError):
        return float(page[_GDAL_NO_DATA])
    return None
