"""What an image file says about itself, without decoding it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from ...errors import DataError, ImageError

MAX_SIDE = 32_000  # OpenCV's warps address pixels with 16 bits
MAX_PIXELS = 178_000_000  # just under Pillow's own limit
PNG_START_BYTES = 25  # up to its bit depth
_JPEG_MODES = {1: "L", 3: "RGB"}
_PNG_MODES = {2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
_COLOUR_PFM = re.compile(rb"PF\s+(\d{1,9})\s+(\d{1,9})\s")
_DEEP_PPM = re.compile(rb"P6\s+(?:#.*\s+)?\d+\s+\d+\s+65535\s")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0")
_TIFF_COLOURS = {0: 1, 1: 1, 3: 1, 5: 4}  # by PhotometricInterpretation; the others have three
_MOST_PAGES = 1000

Size = tuple[int, int]  # width, height


@dataclass(frozen=True, slots=True)
class Header:
    """What an image file says about itself."""

    format: str  # Pillow's name for it
    stored: Size
    orientation: int  # the EXIF value; 1 is upright
    mode: str  # Pillow's name for its channels
    is_deep: bool = False  # its values have more than 8 bits
    extra_bands: int = 0  # channels or pages beyond grey or colour, and alpha

    @property
    def upright(self) -> Size:
        """The size that a viewer shows."""
        return self.stored[::-1] if self.orientation >= 5 else self.stored


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an `ImageError` that names the file."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Image.UnidentifiedImageError:
        raise ImageError(f"{name}: not an image in a format that Pillow reads.") from None
    except Exception as error:  # decoders raise OSError, ValueError, SyntaxError, struct.error and more
        raise ImageError(f"{name}: cannot be decoded ({error}).") from error


def read_header(data: bytes, name: str) -> Header:
    """Return the format, size and orientation of an encoded image, refusing one that is too large."""
    header = _plain_jpeg_header(data) or _plain_png_header(data)
    if header is None:
        with decoding(name):
            if data.startswith(_TIFF_STARTS):
                header = _tiff_header(data)
            elif found := _COLOUR_PFM.match(data):  # Pillow reads only grey ones
                header = Header("PFM", (int(found[1]), int(found[2])), 1, "RGB", is_deep=True)
            else:
                header = _pillow_header(data, name)
    _check_size(header.stored, name)
    return header


def _pillow_header(data: bytes, name: str) -> Header:
    with Image.open(io.BytesIO(data)) as image:
        _check_size(image.size, name)
        if image.format == "PNG":
            image.load()  # its EXIF may follow its pixels
        # Pillow falls back on an orientation in XMP. OpenCV, browsers and labelling tools do not.
        exif_only = Image.Image()
        exif_only.info = {
            key: image.info[key] for key in ("exif", "Raw profile type exif") if key in image.info
        }
        orientation = _orientation(exif_only.getexif().get(Tag.Orientation))
        is_deep = (
            image.mode.startswith(("I", "F"))
            or (image.format == "PNG" and data[24] == 16)
            or bool(_DEEP_PPM.match(data))
        )
        format = "JPEG" if image.format == "MPO" else str(image.format)
        return Header(format, image.size, orientation, image.mode, is_deep)


def _orientation(value: object) -> int:
    return next((known for known in range(1, 9) if known == value), 1)


def _tiff_header(data: bytes) -> Header:
    """Read a TIFF's tags. Pillow would not open one of float colours or of many bands."""
    first, *others = _tiff_pages(data)
    size = (int(first[Tag.ImageWidth]), int(first[Tag.ImageLength]))
    kind = first.get(Tag.PhotometricInterpretation, 1)
    colours = _TIFF_COLOURS.get(kind, 3)
    spare = max(first.get(Tag.SamplesPerPixel, colours) - colours, 0)
    # A spare channel is alpha unless it is marked as 0, for "unspecified".
    has_alpha = spare > 0 and any(first.get(Tag.ExtraSamples, (2,)))
    # Previews and the levels of a pyramid are smaller, and bit 2 marks a transparency mask.
    pages = sum(
        (page.get(Tag.ImageWidth), page.get(Tag.ImageLength)) == size
        and not page.get(Tag.NewSubfileType, 0) & 5
        for page in others
    )
    mode = "P" if kind == 3 else {1: "L", 3: "RGB", 4: "CMYK"}[colours]
    if has_alpha and mode in ("L", "RGB"):
        mode += "A"
    is_deep = max(first.get(Tag.BitsPerSample, (1,))) > 8
    orientation = _orientation(first.get(Tag.Orientation))
    return Header("TIFF", size, orientation, mode, is_deep, spare - has_alpha + pages)


def _tiff_pages(data: bytes) -> Iterator[TiffImagePlugin.ImageFileDirectory_v2]:
    start = data[: 16 if data[2] == ord("+") else 8]  # a BigTIFF's is longer
    stream = io.BytesIO(data)
    at = TiffImagePlugin.ImageFileDirectory_v2(start).next
    seen: set[int] = set()
    while 0 < at < len(data) and at not in seen and len(seen) < _MOST_PAGES:
        seen.add(at)
        page = TiffImagePlugin.ImageFileDirectory_v2(start)
        stream.seek(at)
        page.load(stream)
        yield page
        at = page.next
    if not seen:
        raise ValueError("the file ends before its tags")


def check_bands(header: Header, name: str) -> None:
    """Refuse an image whose bands would be dropped."""
    if header.extra_bands:
        raise ImageError(
            f"{name}: besides grey or RGB it has {header.extra_bands} more bands or pages, which would be "
            "dropped. Other numbers of `channels` are not supported yet. Save the one or three bands to "
            "train on as images of their own."
        )


def _check_size(size: Size, name: str) -> None:
    if max(size) > MAX_SIDE or not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise ImageError(
            f"{name}: {size[0]}x{size[1]} pixels is outside the limits of {MAX_SIDE:,} a side and "
            f"{MAX_PIXELS:,} in all. Cut the image into tiles."
        )


def _plain_jpeg_header(data: bytes) -> Header | None:
    """Read the size of a JPEG that cannot hold an orientation. Pillow would hold the GIL 30 times as long."""
    at = 2 if data.startswith(b"\xff\xd8") else len(data)
    while at + 9 < len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == 0xE1 or marker == 0xDA:  # EXIF or XMP; or pixel data, with no size before it
            return None
        if marker in (0xC0, 0xC1, 0xC2):
            if data[end : end + 2] == b"\xff\xe1":
                return None
            return Header(
                "JPEG",
                (data[at + 7] << 8 | data[at + 8], data[at + 5] << 8 | data[at + 6]),
                1,
                _JPEG_MODES.get(data[at + 9], "CMYK"),
            )
        at = end
    return None


def is_8_bit_png(start: bytes) -> bool:
    """Whether a file that starts with these `PNG_START_BYTES` is a PNG of 8 bits a value or fewer."""
    return start.startswith(b"\x89PNG") and start[-1] <= 8


def _plain_png_header(data: bytes) -> Header | None:
    """Read the size of a whole PNG that holds no orientation. Pillow would decode it to find that out."""
    at = 8 if data.startswith(b"\x89PNG\r\n\x1a\n") else len(data)
    while at + 12 <= len(data):
        kind = data[at + 4 : at + 8]
        if kind == b"eXIf" or data.startswith(b"Raw profile type exif", at + 8):
            return None
        if kind == b"IEND" and at > 32:
            return Header(
                "PNG",
                (int.from_bytes(data[16:20]), int.from_bytes(data[20:24])),
                1,
                _PNG_MODES.get(data[25], "L"),
                is_deep=data[24] == 16,
            )
        at += 12 + int.from_bytes(data[at : at + 4])
    return None
