"""Decoding images as RGB, and masks and maps as their own values."""

import io
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from ...errors import ImageError, install_advice, shown
from . import npy, png_header, tiff_tags
from .geometry import shrink, turn_upright
from .headers import Header, check_bands, decoding, read_header
from .jpeg import decode_jpeg, with_its_end
from .jpeg_segments import END_BYTES
from .pillow import open_image, to_array
from .ranges import PixelRange, to_8_bit
from .raw import decode_raw

Detail = Callable[[int, int], float]  # upright width, height -> the share of that resolution needed

_UNDOING = {6: 8, 8: 6}  # by EXIF orientation; every other orientation undoes itself
_LARGEST_JPEG_STEP = 8  # libjpeg-turbo can decode at down to an eighth
_LEAST_REDUCED_JPEG_SIDE = 64  # a smaller JPEG is decoded in full, and shrunk afterwards

_UNASSOCIATED_ALPHA = (2,)  # as ExtraSamples; Pillow would divide the colours by any other kind


def decode_rgb(
    data: bytes, header: Header, name: str, step: int = 1, pixel_range: PixelRange | None = None
) -> NDArray[np.uint8]:
    """Return (H, W, 3) RGB, as `decode_image` does."""
    return decode_image(data, header, name, 3, step, pixel_range)


def decode_image(
    data: bytes,
    header: Header,
    name: str,
    channels: int,
    step: int = 1,
    pixel_range: PixelRange | None = None,
) -> NDArray[np.uint8]:
    """Return (H, W, `channels`), turned by `header.orientation` and reduced to 1 / `step`, a power of two.

    With one channel or three, alpha is dropped, and grey and colour become each other. `to_8_bit` says what
    becomes of deeper values.
    """
    check_bands(header, name, channels)
    with decoding(name):
        decoded_step = 1  # the part of `step` that the decoder itself has done
        if header.is_deep or header.is_rare or _is_read_as_bands(header, channels):
            pixels = decode_stored(data, header, name, channels)
        else:
            pixels, decoded_step = _decode_picture(data, header, step, is_grey=channels == 1)
        if header.is_deep:
            pixels = to_8_bit(pixels, pixel_range, name, header.no_data)
        elif pixel_range is not None and pixel_range.maps_8_bit:
            pixels = to_8_bit(pixels, pixel_range.for_8_bit(), name)
        pixels = _with_channels(pixels, channels)
        remaining_step = step // decoded_step
        pixels = shrink(pixels, remaining_step, remaining_step)
        return turn_upright(pixels, header.orientation)


def as_rgb(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return (H, W, C) `pixels` as a picture: their first three bands, or the first as grey if there are fewer."""
    if pixels.shape[2] < 3:
        return np.repeat(pixels[..., :1], 3, axis=2)
    return pixels[..., :3]


def _is_read_as_bands(header: Header, channels: int) -> bool:
    """Whether all that the file stores is wanted, and not the grey or colour picture that a viewer shows."""
    return channels not in (1, 3) or header.extra_bands > 0 or header.format == "NPY"


def _with_channels(pixels: NDArray[np.uint8], channels: int) -> NDArray[np.uint8]:
    """Return (H, W) or (H, W, C) `pixels` with `channels` of them, as an array that may be written to."""
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] == channels:
        return np.require(pixels, requirements=("C", "W"))
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return np.atleast_3d(np.asarray(cv2.cvtColor(pixels, conversion), np.uint8))


def _decode_picture(data: bytes, header: Header, step: int, is_grey: bool) -> tuple[NDArray[np.uint8], int]:
    """Return an 8-bit picture as grey or RGB, and the part of `step` by which it is reduced."""
    pixels = None
    if header.format == "JPEG":
        step = min(step, _LARGEST_JPEG_STEP) if max(header.stored) >= _LEAST_REDUCED_JPEG_SIDE else 1
        pixels = decode_jpeg(data, header.stored, step, "GRAY" if is_grey else "RGB")
        if pixels is not None:
            return pixels, step
        if not data.endswith(END_BYTES):
            data = with_its_end(data) or data
    elif header.format == "PNG" and _opencv_keeps_values(data):
        pixels = _decode_png(data)
    elif header.format == "PPM":
        pixels = decode_raw(data)
    if pixels is None:
        pixels = to_array(open_image(data), "L" if header.mode == "L" else "RGB")
    return pixels, 1


def decode_stored(data: bytes, header: Header, name: str, channels: int = 3) -> NDArray[Any]:
    """Return the (H, W) or (H, W, C) values, as they are stored, of an image that is deep or has many bands."""
    with decoding(name):
        if header.format == "NPY":
            return npy.image_array(data, channels)
        if _is_read_as_bands(header, channels):
            return _decode_bands(data, header, name)
        if header.is_rare or (header.format == "TIFF" and header.mode == "L"):
            colours = 3 if header.mode.startswith("RGB") else 1
            return decode_tiff_bands(data, header, name)[..., :colours]
        if header.format == "PNG":
            values = _decode_png(data)
            if values is not None:
                return values
        elif header.mode in ("RGB", "RGBA"):
            return _decode_deep_colour(data, header, name)
        image = open_image(data)
        if not image.mode.startswith(("I", "F")):  # such as CMYK, which Pillow has cut to 8 bits
            return to_array(image, "RGB").astype(np.uint16) * 257  # 255 becomes 65535
        return _native(to_array(image))


def _decode_bands(data: bytes, header: Header, name: str) -> NDArray[Any]:
    """Return (H, W, N), with alpha as a band."""
    if header.format == "TIFF":
        return decode_tiff_bands(data, header, name)
    if header.format != "PNG":
        return to_array(open_image(data))
    bgra = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgra is None:
        raise ValueError("its pixel data is damaged")
    if header.bands == 2:
        return bgra[..., 2:]  # OpenCV repeats the grey
    return cv2.cvtColor(bgra, cv2.COLOR_BGRA2RGBA, dst=bgra)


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


def decode_values(data: bytes, name: str, as_stored: bool = False) -> NDArray[Any]:
    """Return the numbers in a mask or map at their full depth: (H, W), or (H, W, C) in RGB order.

    A palette file gives its indices. Any EXIF orientation is applied, unless `as_stored`.
    """
    with decoding(name):
        if data.startswith(npy.SIGNATURE):
            return np.require(_native(npy.stored_array(data)), requirements="W")
        header = read_header(data, name)
        values = None
        if header.format == "PNG" and _opencv_keeps_values(data):
            values = _decode_png(data)
        if values is None:
            values = _native(to_array(open_image(data)))
        elif _is_drawn_in_alpha(data, values):
            raise ImageError(f"{name}: its shapes are only in the alpha channel. Save that as a grey image.")
        return values if as_stored else turn_upright(values, header.orientation)


def _opencv_keeps_values(png: bytes) -> bool:
    """OpenCV stretches values of fewer than 8 bits, and turns a palette's indices into colours."""
    return png_header.bit_depth(png) >= 8 and png_header.colour_type(png) != png_header.PALETTE


def _is_drawn_in_alpha(png: bytes, values: NDArray[Any]) -> bool:
    """Whether a PNG, whose other channels are `values`, is of one colour and varies only in its transparency."""
    has_alpha = png_header.colour_type(png) & png_header.ALPHA_BIT
    if not has_alpha or (values != values[0, 0]).any():
        return False
    alpha = to_array(open_image(png).getchannel("A"))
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


def decode_tiff_bands(data: bytes, header: Header, name: str) -> NDArray[Any]:
    """Return the (H, W, N) values as they are stored, page after page."""
    if plain_pages := _plain_pages(data, header):
        return _interleaved(plain_pages)
    suits_pillow = _suits_pillow(data, header)
    planes = _pillow_pages(data, header.pages) if suits_pillow else _tifffile_planes(data, header, name)
    planes = [plane * np.uint8(255) if plane.dtype == bool else plane for plane in planes]
    values = _interleaved(planes)
    if values.shape[2] != header.bands:
        raise ValueError("a page with a palette cannot be a band")
    return values


def _plain_pages(data: bytes, header: Header) -> list[NDArray[np.uint8]] | None:
    """Return the pages as (H, W, 1) views of `data`, if each is just its bytes in one run. Nothing is faster."""
    width, height = header.stored
    pages = []
    for number, page in enumerate(tiff_tags.read_pages(data)):
        if number not in header.pages:
            continue
        start = tiff_tags.start_of_plain_bytes(page, width, height)
        if start is None or start + width * height > len(data):
            return None
        pages.append(np.frombuffer(data, np.uint8, width * height, start).reshape(height, width, 1))
    return pages if len(pages) > 1 else None


def _suits_pillow(data: bytes, header: Header) -> bool:
    """Whether it is grey pages or plain RGBA. Pillow decodes those faster than OpenCV and tifffile do."""
    if header.is_rare:
        return False
    if header.bands == len(header.pages):
        return True
    if header.mode != "RGBA" or header.extra_bands or header.is_deep:
        return False
    page = next(tiff_tags.read_pages(data))
    is_interleaved = page.get(Tag.PlanarConfiguration, 1) == 1
    return bool(is_interleaved and page.get(Tag.ExtraSamples, _UNASSOCIATED_ALPHA) == _UNASSOCIATED_ALPHA)


def _pillow_pages(data: bytes, numbers: tuple[int, ...]) -> list[NDArray[Any]]:
    """Return some pages as (H, W, n) values, in this machine's byte order."""
    image: Any = open_image(data)
    pages = []
    for number in numbers:
        image.seek(number)
        values = to_array(image)
        if tiff_tags.value_type(image.tag_v2) == (tiff_tags.UNSIGNED, 32):
            values = values.view(np.uint32)  # Pillow takes them for signed
        pages.append(np.atleast_3d(values.astype(values.dtype.newbyteorder("="), copy=False)))
    return pages


def _tifffile_planes(data: bytes, header: Header, name: str) -> list[NDArray[Any]]:
    tifffile = _import_tifffile(name)
    planes = []
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        for number in header.pages:
            # The axes are the separate samples, the depth, the height, the width and the interleaved samples.
            values = file.pages[number].asarray(squeeze=False, maxworkers=1)
            planes += list(values[:, 0])
    return planes


def _interleaved(planes: list[NDArray[Any]]) -> NDArray[Any]:
    """Join (H, W, n) arrays along their last axis."""
    if len(planes) == 1:
        return planes[0]
    if len(planes) <= 4 and all(plane.dtype == np.uint8 and plane.shape[2] == 1 for plane in planes):
        return cv2.merge(planes)  # several times as fast as NumPy
    return np.concatenate(planes, axis=2)


def _import_tifffile(name: str) -> Any:
    try:
        import imagecodecs  # noqa: F401
        import tifffile
    except ImportError as error:
        advice = install_advice("libreyolo-data[tiff]")
        raise ImportError(shown(f"{name} needs tifffile and imagecodecs. {advice}")) from error
    return tifffile
