"""How images are written: which files can be copied or linked, and encoding the others.

A hard link to the source takes no space, and outlives that file's name.
"""

import io
import os
import sys
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..formats.writing import ImageRules, Sink
from ..io.images import Header
from ..io.images.headers import decoding
from ..io.images.jpeg import with_its_end
from ..io.images.jpeg_segments import END_BYTES
from ..reading.reading import decode_pixels, pixel_range_of
from ..structures.index import Index

GREY_OR_RGB = (1, 3)  # the numbers of channels that every format holds
_JPEG_QUALITY = 95
_TO_OPENCV_ORDER = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}  # by the number of channels


def is_rgba(index: Index) -> bool:
    """Whether the images are colour and a fourth band, which OpenCV reads as BGRA. The first stands for all."""
    if index.schema.channels != 4 or not len(index):
        return False
    return index.images.header(0).mode.startswith("RGB")


def rules_for_bands(rules: ImageRules, index: Index) -> ImageRules:
    """Return `rules` as they apply to the images of `index`, and to those of its other splits.

    OpenCV gives the bands of RGBA files and of TIFF pages in different orders, so a dataset gets one kind alone.
    """
    if index.schema.channels in GREY_OR_RGB:
        return rules
    extensions = {"PNG": (".png", ".PNG")} if is_rgba(index) else {"TIFF": (".tiff", ".tif")}
    return replace(rules, extensions=extensions)


def can_be_copied(index: Index, row: int, data: bytes, header: Header, rules: ImageRules) -> bool:
    """Whether the format's readers would all get from this file the picture that the labels refer to."""
    if header.format not in rules.extensions:
        return False
    # OpenCV turns an image as EXIF says, and Pillow, TensorFlow and stb_image do not.
    if header.orientation != 1:
        return False
    if index.swapped is not None and index.swapped[row]:
        return False
    # Each reader maps deeper values to 8 bits in a way of its own, and none knows `pixel_range`.
    if header.is_deep or pixel_range_of(index, row).maps_8_bit:
        return False
    if _is_cut_short(data, header, index.images.name(row)):
        return False
    channels = index.schema.channels
    if channels == 3:
        return True
    if header.format == "TIFF":
        has_page_per_band = len(header.pages) == channels
        return has_page_per_band and _opencv_stacks(data, decode_pixels(index, row, data, header))
    return header.mode == ("L" if channels == 1 else "RGBA")


def _is_cut_short(data: bytes, header: Header, name: str) -> bool:
    """Whether this is a JPEG without an end marker, which Pillow and torchvision refuse."""
    if header.format != "JPEG" or data.endswith(END_BYTES):
        return False
    with decoding(name):
        whole = with_its_end(data)
    return whole is None or not data.startswith(whole)  # phones put data of their own after the marker


def _opencv_stacks(data: bytes, pixels: NDArray[np.uint8]) -> bool:
    """Whether the pages that OpenCV finds in a TIFF, which Ultralytics stacks, are the (H, W, C) `pixels`."""
    try:
        _, pages = cv2.imdecodemulti(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return False
    bands = np.moveaxis(pixels, 2, 0)
    return len(pages) == len(bands) and all(map(np.array_equal, pages, bands))


def new_format(header: Header, rules: ImageRules) -> str:
    """Return the encoding for pixels that came from a file with this header."""
    if header.format == "JPEG" and "JPEG" in rules.extensions and not rules.is_lossless:
        return "JPEG"
    return "PNG" if "PNG" in rules.extensions else "TIFF"


def encode(pixels: NDArray[np.uint8], format: str) -> bytes:
    """Return (H, W, C) `pixels` as a JPEG, a PNG, or a TIFF with a page for each band."""
    if format == "TIFF":
        first, *others = [Image.fromarray(band) for band in np.moveaxis(pixels, 2, 0)]
        file = io.BytesIO()
        first.save(file, "TIFF", save_all=True, append_images=others, compression="tiff_adobe_deflate")
        return file.getvalue()
    channels = pixels.shape[2]
    ordered = pixels if channels == 1 else cv2.cvtColor(pixels, _TO_OPENCV_ORDER[channels])
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY] if format == "JPEG" else []
    _, encoded = cv2.imencode(f".{format.lower()}", ordered, options)
    return encoded.tobytes()


class FileBytes(bytes):
    """All the bytes of the file at `path`."""

    path: str


@dataclass(frozen=True)
class LinkingSink(Sink):
    """A folder in which `FileBytes` become links where the disk allows, and copies elsewhere."""

    links: set[str] = field(default_factory=set)  # the names that share their bytes with a source's file

    def save(self, name: str, content: bytes | str) -> None:
        if name in self.links:  # writing to it would change the source
            raise FileExistsError(f"{self.path(name)} was to be written twice.")
        if not isinstance(content, FileBytes) or not self._link(name, content.path):
            super().save(name, content)

    def _link(self, name: str, source: str) -> bool:
        if sys.platform == "win32" and not os.access(source, os.W_OK):
            return False  # the link would be read-only too, and Windows deletes no such file
        if os.path.islink(source):  # a link to a relative link would lead nowhere
            source = os.path.realpath(source)
        try:
            os.link(source, self.path(name))
        except FileExistsError:
            raise
        except OSError:  # it is on another disk, in an archive or on a server
            return False
        self.links.add(name)
        return True
