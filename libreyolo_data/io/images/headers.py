"""What an image file says about itself, without decoding it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from ...errors import DataError, ImageError
from . import jpeg_segments, npy, png_header, tiff_tags
from .pillow import TIFF_STARTS, open_image
from .raw import raw_size

MAX_SIDE = 32_000  # OpenCV's warps address pixels with 16 bits
MAX_PIXELS = 500_000_000
MAX_VALUES = 2_000_000_000  # pixels times bands
MAX_CHANNELS = 512
PNG_START_BYTES = 25  # up to its bit depth
_JPEG_MODES = {1: "L", 3: "RGB"}
_PNG_MODES = {
    png_header.RGB: "RGB",
    png_header.PALETTE: "P",
    png_header.GREY_ALPHA: "LA",
    png_header.RGBA: "RGBA",
}
_COLOUR_PFM = re.compile(rb"PF\s+(\d{1,9})\s+(\d{1,9})\s")
_DEEP_PPM = re.compile(rb"P6\s+(?:#.*\s+)?\d+\s+\d+\s+65535\s")
_TIFF_COLOURS = {0: 1, 1: 1, 3: 1, 5: 4}  # channels by PhotometricInterpretation; the others have three
_TIFF_PALETTE = 3  # a PhotometricInterpretation
_TIFF_MODES = {1: "L", 3: "RGB", 4: "CMYK"}  # by the number of channels
_TIFF_UNMARKED_ALPHA = (2,)  # the ExtraSamples of a file that has none
_TIFF_PREVIEW_OR_MASK = 0b101  # bits of NewSubfileType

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
    pages: tuple[int, ...] = (0,)  # those of a TIFF that hold its bands
    no_data: float | None = None  # the value that marks a pixel as missing
    is_rare: bool = False  # a TIFF that only tifffile decodes correctly
    array_shape: tuple[int, ...] = ()  # of a `.npy` file, whose size may depend on the dataset's `channels`

    @property
    def bands(self) -> int:
        """How many values a pixel has, with alpha. A palette's colours have three."""
        return (3 if self.mode == "P" else Image.getmodebands(self.mode)) + self.extra_bands

    @property
    def upright(self) -> Size:
        """The size that a viewer shows."""
        is_turned_sideways = self.orientation >= 5
        return self.stored[::-1] if is_turned_sideways else self.stored


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an `ImageError` that names the file."""
    try:
        yield
    except (DataError, MemoryError, ImportError):
        raise
    except Image.UnidentifiedImageError:
        raise ImageError(f"{name}: not an image in a format that Pillow reads.") from None
    except Exception as error:  # decoders raise OSError, ValueError, SyntaxError, struct.error and more
        raise ImageError(f"{name}: cannot be decoded ({error}).") from error


def read_header(data: bytes, name: str) -> Header:
    """Return the format, size and orientation of an encoded image, refusing one that is too large."""
    header = _plain_jpeg_header(data) or _plain_png_header(data) or _raw_header(data)
    if header is None:
        with decoding(name):
            if data.startswith(TIFF_STARTS):
                header = _tiff_header(data)
            elif data.startswith(npy.SIGNATURE):
                header = _npy_header(data)
            elif found := _COLOUR_PFM.match(data):  # Pillow reads only grey ones
                size = (int(found[1]), int(found[2]))
                header = Header("PFM", size, orientation=1, mode="RGB", is_deep=True)
            else:
                header = _pillow_header(data, name)
    _check_size(header.stored, name, header.bands)
    return header


def _raw_header(data: bytes) -> Header | None:
    size = raw_size(data)
    return Header("PPM", size, orientation=1, mode="RGB") if size else None


def _npy_header(data: bytes) -> Header:
    layout = npy.read_layout(data)
    is_deep = layout.dtype != np.uint8
    return for_channels(Header("NPY", (0, 0), 1, "L", is_deep, array_shape=layout.shape), None)


def for_channels(header: Header, channels: int | None) -> Header:
    """Return `header` as a dataset of `channels` bands reads it. Only an array can be read in two ways."""
    if not header.array_shape:
        return header
    height, width, bands = npy.image_shape(header.array_shape, channels)
    if bands == 3:
        return replace(header, stored=(width, height), mode="RGB", extra_bands=0)
    return replace(header, stored=(width, height), mode="L", extra_bands=bands - 1)


def _pillow_header(data: bytes, name: str) -> Header:
    with open_image(data) as image:
        _check_size(image.size, name)
        if image.format == "PNG":
            image.load()  # its EXIF may follow its pixels
        is_deep = (
            image.mode.startswith(("I", "F"))
            or (image.format == "PNG" and png_header.bit_depth(data) == 16)
            or bool(_DEEP_PPM.match(data))
        )
        format = "JPEG" if image.format == "MPO" else str(image.format)
        return Header(format, image.size, _exif_orientation(image), image.mode, is_deep)


def _exif_orientation(image: Image.Image) -> int:
    # Pillow falls back on an orientation in XMP. OpenCV, browsers and labelling tools do not.
    exif_only = Image.Image()
    for key in ("exif", "Raw profile type exif"):
        if key in image.info:
            exif_only.info[key] = image.info[key]
    return _valid_orientation(exif_only.getexif().get(Tag.Orientation))


def _valid_orientation(value: object) -> int:
    """Return a tag's value as an integer from 1 to 8. Any other value means upright."""
    for orientation in range(1, 9):
        if value == orientation:
            return orientation
    return 1


def _tiff_header(data: bytes) -> Header:
    """Read a TIFF's tags. Pillow would not open one of float colours or of many bands."""
    first, *others = tiff_tags.read_pages(data)
    if not others and tiff_tags.hides_pages(first, len(data)):
        raise ValueError("it is a stack with tags for its first page only; save it with tags for every page")
    size = (int(first[Tag.ImageWidth]), int(first[Tag.ImageLength]))
    interpretation = first.get(Tag.PhotometricInterpretation, 1)
    colours = _TIFF_COLOURS.get(interpretation, 3)
    mode = "P" if interpretation == _TIFF_PALETTE else _TIFF_MODES[colours]

    extra_bands = max(first.get(Tag.SamplesPerPixel, colours) - colours, 0)
    # An extra channel is alpha unless it is marked as 0, for "unspecified".
    if extra_bands and any(first.get(Tag.ExtraSamples, _TIFF_UNMARKED_ALPHA)):
        extra_bands -= 1
        if mode in ("L", "RGB"):
            mode += "A"
    pages = {0: first}
    for number, page in enumerate(others, 1):
        # Previews, transparency masks and the smaller levels of a pyramid are no bands.
        page_size = (page.get(Tag.ImageWidth), page.get(Tag.ImageLength))
        if page_size == size and not page.get(Tag.NewSubfileType, 0) & _TIFF_PREVIEW_OR_MASK:
            pages[number] = page
            extra_bands += page.get(Tag.SamplesPerPixel, 1)

    is_deep = any(map(tiff_tags.is_deep, pages.values()))
    is_rare = mode not in ("P", "CMYK") and any(map(tiff_tags.is_rare, pages.values()))
    no_data = tiff_tags.no_data(first)
    orientation = _valid_orientation(first.get(Tag.Orientation))
    return Header("TIFF", size, orientation, mode, is_deep, extra_bands, tuple(pages), no_data, is_rare)


def check_bands(header: Header, name: str, channels: int = 3) -> None:
    """Refuse an image that does not have `channels` bands. Grey and colour pictures suit both 1 and 3."""
    header = for_channels(header, channels)
    # Nothing says that three bands in an array's file are colours. Those of a record's own pixels are.
    has_three_bands = header.bands == 3 and header.format == "NPY" and name.lower().endswith(".npy")
    is_picture = not header.extra_bands and not has_three_bands
    if header.bands == channels or (channels in (1, 3) and is_picture):
        return
    if channels == 3:
        raise ImageError(
            f"{name}: it has {header.bands} bands or pages, and the dataset is RGB. To train on all of them, set "
            f"`channels`. In a dataset's YAML, the line is:\nchannels: {header.bands}"
        )
    raise ImageError(
        f"{name}: its number of bands is {header.bands}, but `channels` is {channels}. "
        "Correct `channels`, or replace the image."
    )


def _check_size(size: Size, name: str, bands: int = 1) -> None:
    width, height = size
    if max(size) > MAX_SIDE or not 0 < width * height <= MAX_PIXELS:
        raise ImageError(
            f"{name}: {width}x{height} pixels is outside the limits of {MAX_SIDE:,} a side and "
            f"{MAX_PIXELS:,} in all. Cut the image into smaller ones."
        )
    if width * height * bands > MAX_VALUES:
        raise ImageError(
            f"{name}: {width}x{height} pixels of {bands} bands is past the limit of {MAX_VALUES:,} values. "
            "Cut the image into smaller ones."
        )


def _plain_jpeg_header(data: bytes) -> Header | None:
    """Read the size of a JPEG that cannot hold an orientation. Pillow would hold the GIL 30 times as long."""
    for marker, start, end in jpeg_segments.header_segments(data):
        if marker == jpeg_segments.EXIF:
            return None
        if marker in jpeg_segments.HUFFMAN_FRAMES:
            frame = jpeg_segments.Frame(data[start + 4 : end])
            exif_follows = data.startswith(b"\xff\xe1", end)
            if exif_follows or not frame.has_size:
                return None
            mode = _JPEG_MODES.get(frame.channel_count, "CMYK")
            return Header("JPEG", frame.size, orientation=1, mode=mode)
    return None


def is_8_bit_png(start: bytes) -> bool:
    """Whether a file that starts with these `PNG_START_BYTES` is a PNG of 8 bits a value or fewer."""
    return start.startswith(b"\x89PNG") and start[-1] <= 8


def _plain_png_header(data: bytes) -> Header | None:
    """Read the size of a whole PNG that holds no orientation. Pillow would decode it to find that out."""
    if not data.startswith(png_header.SIGNATURE):
        return None
    # A chunk is its length, its kind, its content and a checksum. All but the content take four bytes.
    at = len(png_header.SIGNATURE)
    while at + 12 <= len(data):
        kind = data[at + 4 : at + 8]
        if kind == b"eXIf" or data.startswith(b"Raw profile type exif", at + 8):
            return None
        if kind == b"IEND" and at >= png_header.END_OF_HEADER:
            mode = _PNG_MODES.get(png_header.colour_type(data), "L")
            is_deep = png_header.bit_depth(data) == 16
            return Header("PNG", png_header.size(data), orientation=1, mode=mode, is_deep=is_deep)
        at += 12 + int.from_bytes(data[at : at + 4], "big")
    return None
