"""Decoding images as RGB, and masks and maps as their own values."""

import io
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from ...errors import ImageError
from .headers import Header, check_bands, decoding, read_header
from .jpeg import decode_jpeg, with_its_end
from .ranges import PixelRange, to_8_bit

Detail = Callable[[int, int], float]  # upright width, height -> the share of that resolution needed
_UNDOING = {6: 8, 8: 6}  # every other orientation undoes itself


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


def decode_rgb(
    data: bytes, header: Header, name: str, step: int = 1, pixel_range: PixelRange | None = None
) -> NDArray[np.uint8]:
    """Return (H, W, 3) RGB, turned by `header.orientation` and reduced to 1 / `step`, a power of two.

    Alpha is dropped. `to_8_bit` says what becomes of deeper values.
    """
    check_bands(header, name)
    with decoding(name):
        pixels: np.ndarray | None = None
        done = 1
        if header.is_deep:
            pixels = to_8_bit(decode_deep(data, header, name), pixel_range, name)
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels
        elif header.format == "JPEG":
            done = min(step, 8) if max(header.stored) >= 64 else 1
            pixels = decode_jpeg(data, header.stored, done)
        elif header.format == "PNG" and data[24] == 8 and data[25] in (2, 6):
            pixels = _decode_png(data)
        if pixels is None:
            pixels = _decode_with_pillow(data, header)
            done = 1
        if pixel_range is not None and pixel_range.maps_8_bit and not header.is_deep:
            pixels = to_8_bit(pixels, pixel_range, name)
        return turn_upright(shrink(pixels, step // done, step // done), header.orientation)


def decode_deep(data: bytes, header: Header, name: str) -> NDArray[np.number]:
    """Return the (H, W) or (H, W, 3) values of an image of more than 8 bits, as they are stored."""
    with decoding(name):
        values = None
        if header.format == "PNG":
            values = _decode_png(data)
        elif header.mode in ("RGB", "RGBA"):  # Pillow would keep only the high byte
            values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
            if values is None:
                raise ValueError("its pixel data is damaged")
            values = np.ascontiguousarray(values[..., 2::-1])
            if header.format == "TIFF":  # OpenCV turns these whatever it is told
                turn = read_header(data, name).orientation
                values = turn_upright(values, _UNDOING.get(turn, turn))
        if values is None:
            image = _open_as_stored(data)
            if not image.mode.startswith(("I", "F")):  # such as CMYK, which Pillow has cut to 8 bits
                return np.array(image.convert("RGB"), np.uint16) * 257
            values = _native(np.array(image))
        return values


def _open_as_stored(data: bytes) -> Image.Image:
    """Decode with Pillow, leaving the pixels as they are stored."""
    image = Image.open(io.BytesIO(data))
    image.info.pop("xmp", None)  # Pillow turns a TIFF as it loads it, even by an orientation in XMP
    if image.format == "TIFF" and (orientation := image.getexif().get(Tag.Orientation, 1)) in range(2, 9):
        undo = Image.Transpose
        turns = [undo.FLIP_LEFT_RIGHT, undo.ROTATE_180, undo.FLIP_TOP_BOTTOM, undo.TRANSPOSE]
        return image.transpose([*turns, undo.ROTATE_90, undo.TRANSVERSE, undo.ROTATE_270][orientation - 2])
    image.load()
    return image


def _decode_with_pillow(data: bytes, header: Header) -> NDArray[np.uint8]:
    if header.format == "JPEG" and not data.endswith(b"\xff\xd9"):
        data = with_its_end(data) or data
    image = _open_as_stored(data)
    image.info.pop("transparency", None)
    return np.array(image.convert("RGB"))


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
        if values is not None and _is_drawn_in_alpha(data, values):
            raise ImageError(f"{name}: its shapes are only in the alpha channel. Save that as a grey image.")
        return turn_upright(
            _native(np.array(_open_as_stored(data))) if values is None else values,
            1 if as_stored else header.orientation,
        )


def _is_drawn_in_alpha(png: bytes, values: np.ndarray) -> bool:
    """Whether a PNG, whose other channels are `values`, is of one colour and varies only in its transparency."""
    if not png[25] & 4 or (values != values[0, 0]).any():
        return False
    alpha = np.array(_open_as_stored(png).getchannel("A"))
    return bool(alpha.min() < alpha.max())


def _native(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.uint8 if values.dtype == bool else values.dtype.newbyteorder("="))


def _decode_png(data: bytes) -> np.ndarray | None:
    """Decode with OpenCV, which unlike Pillow keeps 16-bit colour. Alpha is dropped."""
    flags = cv2.IMREAD_COLOR_RGB if data[25] & 2 else cv2.IMREAD_GRAYSCALE
    return cv2.imdecode(
        np.frombuffer(data, np.uint8), flags | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    )
