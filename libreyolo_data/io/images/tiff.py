"""Decoding all bands of a TIFF, whether they are the samples of a pixel or pages."""

import io
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from ...errors import install_advice, shown
from . import tiff_tags
from .headers import Header
from .pillow import open_image, to_array

_UNASSOCIATED_ALPHA = (2,)  # as ExtraSamples; Pillow would divide the colours by any other kind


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
