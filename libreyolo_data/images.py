"""Encoded bytes to upright RGB pixels."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from .errors import DataError, ImageError

MAX_SIDE = 32_000  # OpenCV's warps address pixels with 16 bits
MAX_PIXELS = 178_000_000  # just under Pillow's own limit
_ORIENTATION = 0x0112
_JPEG_MODES, _PNG_MODES = {1: "L", 3: "RGB"}, {2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
# libjpeg's warnings for lost pixel data. It fills the gap with grey, and Pillow lets some of these pass.
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")

Size = tuple[int, int]  # width, height
Detail = Callable[[int, int], float]  # upright width, height -> the share of that resolution needed


@dataclass(frozen=True, slots=True)
class Header:
    """What an image file says about itself."""

    format: str  # Pillow's name for it
    stored: Size
    orientation: int  # the EXIF value; 1 is upright
    mode: str  # Pillow's name for its channels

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
        with decoding(name), Image.open(io.BytesIO(data)) as image:
            _check_size(image.size, name)
            orientation = image.getexif().get(_ORIENTATION, 1)
            orientation = int(orientation) if orientation in range(1, 9) else 1
            # Pillow turns a TIFF as it opens it, and reports the turned size.
            size = image.size[::-1] if image.format == "TIFF" and orientation >= 5 else image.size
            header = Header(
                "JPEG" if image.format == "MPO" else str(image.format), size, orientation, image.mode
            )
    _check_size(header.stored, name)
    return header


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


def _plain_png_header(data: bytes) -> Header | None:
    """Read the size of a whole PNG that holds no orientation. Pillow would decode it to find that out."""
    at = 8 if data.startswith(b"\x89PNG\r\n\x1a\n") else len(data)
    while at + 12 <= len(data):
        kind = data[at + 4 : at + 8]
        if kind == b"eXIf" or data.startswith((b"Raw profile type exif", b"XML:com.adobe.xmp"), at + 8):
            return None
        if kind == b"IEND" and at > 32:
            return Header(
                "PNG",
                (int.from_bytes(data[16:20]), int.from_bytes(data[20:24])),
                1,
                _PNG_MODES.get(data[25], "L"),
            )
        at += 12 + int.from_bytes(data[at : at + 4])
    return None


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return (H, W, ...) `pixels`, stored with this EXIF `orientation`, as a viewer shows them."""
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip is None else cv2.flip(pixels, flip)


def shrink(pixels: np.ndarray, across: int, down: int) -> np.ndarray:
    """Return the means of blocks of `across` x `down` pixels, starting at the top left."""
    while across > 1 or down > 1:  # halving is OpenCV's vectorised case
        fx, fy = 2 if across > 1 else 1, 2 if down > 1 else 1
        odd_rows, odd_columns = pixels.shape[0] % fy, pixels.shape[1] % fx
        if odd_rows or odd_columns:
            pixels = cv2.copyMakeBorder(pixels, 0, odd_rows, 0, odd_columns, cv2.BORDER_REPLICATE)
        size = (pixels.shape[1] // fx, pixels.shape[0] // fy)
        # At exactly a half this is the mean too, and along one axis it is four times as fast as INTER_AREA.
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        across, down = across // fx, down // fy
    return pixels


def reduction(share: float) -> int:
    """Return the largest power of two that an image can shrink by and keep `share` of its resolution."""
    return 1 << (max(1, int(1 / share + 1e-9)).bit_length() - 1)


def reduced_origin(header: Header, step: int) -> tuple[float, float]:
    """Return where the corner of an image decoded at 1 / `step` lies in the upright image.

    The last row and column of a reduced image reach past the edge, and a turn can bring them to the front.
    """
    width, height = header.upright
    return (
        -(-width % step) if header.orientation in (2, 3, 6, 7) else 0,
        -(-height % step) if header.orientation in (3, 4, 7, 8) else 0,
    )


def decode_rgb(data: bytes, header: Header, name: str, step: int = 1) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB, turned by `header.orientation` and reduced to 1 / `step`, a power of two.

    Alpha is dropped, and 16-bit values keep their high byte.
    """
    with decoding(name):
        pixels, done = None, 1
        if header.format == "JPEG":
            done = min(step, 8) if max(header.stored) >= 64 else 1
            pixels = _decode_jpeg(data, header.stored, done)
        elif header.format == "PNG" and data[24] == 8 and data[25] in (2, 6):
            pixels = _decode_png(data)
        if pixels is None:
            pixels, done = _decode_with_pillow(data), 1
        return turn_upright(shrink(pixels, step // done, step // done), header.orientation)


def _decode_jpeg(data: bytes, size: Size, step: int) -> np.ndarray | None:
    """Decode with libjpeg-turbo, or return None for a file that only Pillow reads correctly."""
    try:
        if simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK"):
            return None
        width, height = (-(-size[0] // step), -(-size[1] // step)) if step > 1 else (0, 0)
        return simplejpeg.decode_jpeg(data, min_width=width, min_height=height)
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _LOST_PIXELS):
            raise
        return None  # harmless oddities, such as spare bytes between segments


def open_as_stored(data: bytes) -> Image.Image:
    """Decode with Pillow, leaving the pixels as they are stored."""
    image = Image.open(io.BytesIO(data))
    if image.format == "TIFF" and (orientation := image.getexif().get(_ORIENTATION, 1)) in range(2, 9):
        undo = Image.Transpose
        turns = [undo.FLIP_LEFT_RIGHT, undo.ROTATE_180, undo.FLIP_TOP_BOTTOM, undo.TRANSPOSE]
        return image.transpose([*turns, undo.ROTATE_90, undo.TRANSVERSE, undo.ROTATE_270][orientation - 2])
    image.load()
    return image


def _decode_with_pillow(data: bytes) -> np.ndarray:
    image = open_as_stored(data)
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        grey = np.clip(values * 255 if values.max() <= 1 else values, 0, 255).round()
    elif image.mode.startswith("I"):
        grey = np.clip(np.asarray(image), 0, 65535) >> 8
    else:
        image.info.pop("transparency", None)
        return np.array(image.convert("RGB"))
    return cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2RGB)


def decode_values(data: bytes, name: str, as_stored: bool = False) -> np.ndarray:
    """Return the numbers in a mask or map at their full depth: (H, W), or (H, W, C) in RGB order.

    A palette file gives its indices. Any EXIF orientation is applied, unless `as_stored`.
    """
    with decoding(name):
        if data.startswith(b"\x93NUMPY"):
            values = np.load(io.BytesIO(data), allow_pickle=False)
            if values.ndim not in (2, 3) or values.dtype.kind not in "buif" or not values.size:
                raise ImageError(
                    f"{name}: expected a 2-D or 3-D array of numbers, not {values.dtype} {values.shape}."
                )
            return _native(values)
        header = read_header(data, name)
        values = _decode_png(data) if header.format == "PNG" and data[24] >= 8 and data[25] != 3 else None
        return turn_upright(
            _native(np.array(open_as_stored(data))) if values is None else values,
            1 if as_stored else header.orientation,
        )


def _native(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.uint8 if values.dtype == bool else values.dtype.newbyteorder("="))


def _decode_png(data: bytes) -> np.ndarray | None:
    """Decode with OpenCV, which unlike Pillow keeps 16-bit colour. Alpha is dropped."""
    flags = cv2.IMREAD_COLOR_RGB if data[25] & 2 else cv2.IMREAD_GRAYSCALE
    return cv2.imdecode(
        np.frombuffer(data, np.uint8), flags | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    )
