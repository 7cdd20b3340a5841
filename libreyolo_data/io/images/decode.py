"""Decoding images as RGB, and masks and maps as their own values."""

import io
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from ...errors import ImageError
from . import png_header
from .headers import Header, check_bands, decoding, read_header
from .jpeg import decode_jpeg, with_its_end
from .jpeg_segments import END_BYTES
from .ranges import PixelRange, to_8_bit
from .raw import decode_raw

Detail = Callable[[int, int], float]  # upright width, height -> the share of that resolution needed

# The next three tables are by EXIF orientation.
_CV2_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # 1 mirrors left to right, 0 top to bottom, and -1 both
_UNDOING = {6: 8, 8: 6}  # every other orientation undoes itself
_PILLOW_UNDOING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
_LARGEST_JPEG_STEP = 8  # libjpeg-turbo can decode at down to an eighth
_LEAST_REDUCED_JPEG_SIDE = 64  # a smaller JPEG is decoded in full, and shrunk afterwards


def turn_upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return (H, W, ...) `pixels`, stored with this EXIF `orientation`, as a viewer shows them."""
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    if orientation in _CV2_FLIPS:
        pixels = cv2.flip(pixels, _CV2_FLIPS[orientation])
    return pixels


def shrink(pixels: NDArray[Any], across: int, down: int) -> NDArray[Any]:
    """Return the means of blocks of `across` x `down` of (H, W, ...) `pixels`, starting at the top left."""
    while across > 1 or down > 1:  # halving is OpenCV's vectorised case
        x_factor = 2 if across > 1 else 1
        y_factor = 2 if down > 1 else 1
        odd_rows = pixels.shape[0] % y_factor
        odd_columns = pixels.shape[1] % x_factor
        if odd_rows or odd_columns:
            pixels = cv2.copyMakeBorder(pixels, 0, odd_rows, 0, odd_columns, cv2.BORDER_REPLICATE)
        size = (pixels.shape[1] // x_factor, pixels.shape[0] // y_factor)
        # At exactly a half this is the mean too, and along one axis it is four times as fast as INTER_AREA.
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        across //= x_factor
        down //= y_factor
    return pixels


def reduction(share: float) -> int:
    """Return the largest power of two that an image can shrink by and keep `share` of its resolution."""
    factor = max(1, int(1 / share + 1e-9))  # the margin keeps rounding from turning 4 into 3.999...
    return 2 ** (factor.bit_length() - 1)


def reduced_origin(header: Header, step: int) -> tuple[float, float]:
    """Return where the corner of an image decoded at 1 / `step` lies in the upright image.

    The last row and column of a reduced image reach past the edge, and a turn can bring them to the front.
    """
    width, height = header.upright
    overhang_x = -width % step
    overhang_y = -height % step
    x = -overhang_x if header.orientation in (2, 3, 6, 7) else 0
    y = -overhang_y if header.orientation in (3, 4, 7, 8) else 0
    return x, y


def decode_rgb(
    data: bytes, header: Header, name: str, step: int = 1, pixel_range: PixelRange | None = None
) -> NDArray[np.uint8]:
    """Return (H, W, 3) RGB, turned by `header.orientation` and reduced to 1 / `step`, a power of two.

    Alpha is dropped. `to_8_bit` says what becomes of deeper values.
    """
    check_bands(header, name)
    with decoding(name):
        pixels: NDArray[Any] | None = None
        decoded_step = 1  # the part of `step` that the decoder itself has done
        if header.is_deep:
            pixels = to_8_bit(decode_deep(data, header, name), pixel_range, name)
            if pixels.ndim == 2:
                pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        elif header.format == "JPEG":
            if max(header.stored) >= _LEAST_REDUCED_JPEG_SIDE:
                decoded_step = min(step, _LARGEST_JPEG_STEP)
            pixels = decode_jpeg(data, header.stored, decoded_step)
        elif header.format == "PNG" and _is_8_bit_colour(data):
            pixels = _decode_png(data)
        elif header.format == "PPM":
            pixels = decode_raw(data)
        if pixels is None:
            pixels = _decode_with_pillow(data, header)
            decoded_step = 1

        if pixel_range is not None and pixel_range.maps_8_bit and not header.is_deep:
            pixels = to_8_bit(pixels, pixel_range, name)
        remaining_step = step // decoded_step
        pixels = shrink(pixels, remaining_step, remaining_step)
        return turn_upright(pixels, header.orientation)


def _is_8_bit_colour(png: bytes) -> bool:
    return png_header.bit_depth(png) == 8 and png_header.colour_type(png) in (png_header.RGB, png_header.RGBA)


def decode_deep(data: bytes, header: Header, name: str) -> NDArray[np.number]:
    """Return the (H, W) or (H, W, 3) values of an image of more than 8 bits, as they are stored."""
    with decoding(name):
        if header.format == "PNG":
            values = _decode_png(data)
            if values is not None:
                return values
        elif header.mode in ("RGB", "RGBA"):
            return _decode_deep_colour(data, header, name)
        image = _open_as_stored(data)
        if not image.mode.startswith(("I", "F")):  # such as CMYK, which Pillow has cut to 8 bits
            return np.array(image.convert("RGB"), np.uint16) * 257  # 255 becomes 65535
        return _native(np.array(image))


def _decode_deep_colour(data: bytes, header: Header, name: str) -> NDArray[np.number]:
    """Decode to (H, W, 3) RGB with OpenCV. Pillow would keep only the high byte."""
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None:
        raise ValueError("its pixel data is damaged")
    values = np.ascontiguousarray(bgr[..., 2::-1])
    if header.format == "TIFF":
        # OpenCV turns a TIFF whatever it is told. The caller may have changed the orientation in `header`.
        applied = read_header(data, name).orientation
        values = turn_upright(values, _UNDOING.get(applied, applied))
    return values


def _open_as_stored(data: bytes) -> Image.Image:
    """Decode with Pillow, leaving the pixels as they are stored."""
    image = Image.open(io.BytesIO(data))
    image.info.pop("xmp", None)  # Pillow turns a TIFF as it loads it, even by an orientation in XMP
    if image.format == "TIFF":
        orientation = image.getexif().get(Tag.Orientation, 1)
        if orientation in _PILLOW_UNDOING:
            return image.transpose(_PILLOW_UNDOING[orientation])
    image.load()
    return image


def _decode_with_pillow(data: bytes, header: Header) -> NDArray[np.uint8]:
    if header.format == "JPEG" and not data.endswith(END_BYTES):
        data = with_its_end(data) or data
    image = _open_as_stored(data)
    image.info.pop("transparency", None)
    return np.array(image.convert("RGB"))


def decode_values(data: bytes, name: str, as_stored: bool = False) -> NDArray[Any]:
    """Return the numbers in a mask or map at their full depth: (H, W), or (H, W, C) in RGB order.

    A palette file gives its indices. Any EXIF orientation is applied, unless `as_stored`.
    """
    with decoding(name):
        if data.startswith(b"\x93NUMPY"):
            return _decode_npy(data, name)
        header = read_header(data, name)
        values = None
        if header.format == "PNG" and _opencv_keeps_values(data):
            values = _decode_png(data)
        if values is None:
            values = _native(np.array(_open_as_stored(data)))
        elif _is_drawn_in_alpha(data, values):
            raise ImageError(f"{name}: its shapes are only in the alpha channel. Save that as a grey image.")
        return values if as_stored else turn_upright(values, header.orientation)


def _decode_npy(data: bytes, name: str) -> NDArray[Any]:
    values = np.load(io.BytesIO(data), allow_pickle=False)
    if values.ndim not in (2, 3) or values.dtype.kind not in "buif" or not values.size:
        raise ImageError(
            f"{name}: expected a 2-D or 3-D array of numbers, not {values.dtype} {values.shape}."
        )
    return _native(values)


def _opencv_keeps_values(png: bytes) -> bool:
    """OpenCV stretches values of fewer than 8 bits, and turns a palette's indices into colours."""
    return png_header.bit_depth(png) >= 8 and png_header.colour_type(png) != png_header.PALETTE


def _is_drawn_in_alpha(png: bytes, values: NDArray[Any]) -> bool:
    """Whether a PNG, whose other channels are `values`, is of one colour and varies only in its transparency."""
    has_alpha = png_header.colour_type(png) & png_header.ALPHA_BIT
    if not has_alpha or (values != values[0, 0]).any():
        return False
    alpha = np.array(_open_as_stored(png).getchannel("A"))
    return bool(alpha.min() < alpha.max())


def _native(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` contiguous and in this machine's byte order, with booleans as 0 and 1."""
    if values.dtype == bool:
        return np.ascontiguousarray(values, np.uint8)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def _decode_png(png: bytes) -> NDArray[Any] | None:
    """Decode to (H, W) or (H, W, 3) with OpenCV, which unlike Pillow keeps 16-bit colour. Alpha is dropped."""
    has_colour = png_header.colour_type(png) & png_header.COLOUR_BIT
    flags = cv2.IMREAD_COLOR_RGB if has_colour else cv2.IMREAD_GRAYSCALE
    flags |= cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.imdecode(np.frombuffer(png, np.uint8), flags)
