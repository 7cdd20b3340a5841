"""A split's samples on their way out: each image under a name and in an encoding that its readers find."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..formats.export import ImageRules, Item
from ..images import Header, Size, read_header
from ..index import Index
from ..paths import is_image, stem_of
from ..samples import labelled_view, read_sample

_UNSAFE = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\:*?"<>|#]')
_EIGHT_BIT_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")
_PNG_BIT_DEPTH = 24  # the position of that byte in the file


@dataclass(frozen=True, slots=True)
class WrittenImage:
    """What is remembered of an image, to know it again when it is read back."""

    name: str
    size: Size
    checksum: int
    is_reencoded: bool


def export_items(
    index: Index, rules: ImageRules, stems: set[str], written: list[WrittenImage]
) -> Iterator[Item]:
    """Yield the samples, with their own bytes where possible, and add each to `written`.

    Args:
        stems: The stems that are taken, in lower case. Those of this split are added.
    """
    ids = image_ids(index).tolist()
    for row, title in enumerate(index.images.names):
        data = index.images.read(row)
        header = read_header(data, title)
        format = header.format
        is_reencoded = not _reads_alike(index, row, data, header, rules)
        if is_reencoded:
            format = "JPEG" if format == "JPEG" and not rules.is_lossless else "PNG"
            pixels = read_sample(index, row, file=(data, header)).pixels
            data = _encode(pixels, format)
            size = (pixels.shape[1], pixels.shape[0])
        else:
            size = labelled_view(index, row, header).upright
        name = _free_name(title, format, rules, stems)
        written.append(WrittenImage(name, size, google_crc32c.value(data), is_reencoded))
        yield Item(name, ids[row], data, format, size, index.objects[row])


def image_ids(index: Index) -> NDArray[np.int64]:
    """Return the images' own ids if those tell them apart, and else count from 1."""
    if index.ids is not None and len(np.unique(index.ids)) == len(index):
        return index.ids
    return np.arange(1, len(index) + 1)


def _reads_alike(index: Index, row: int, data: bytes, header: Header, rules: ImageRules) -> bool:
    """Whether the format's readers would all get from these bytes the picture that the labels refer to."""
    if header.format not in rules.extensions:
        return False
    # OpenCV turns an image as EXIF says, and Pillow, TensorFlow and stb_image do not.
    if header.orientation != 1:
        return False
    if index.swapped is not None and index.swapped[row]:
        return False
    # Each reader maps deeper values to 8 bits in a way of its own.
    if header.format == "PNG":
        return data[_PNG_BIT_DEPTH] <= 8
    return header.mode in _EIGHT_BIT_MODES


def _encode(pixels: NDArray[np.uint8], format: str) -> bytes:
    """Return (H, W, 3) RGB `pixels` as a JPEG or PNG file."""
    options = [cv2.IMWRITE_JPEG_QUALITY, 95] if format == "JPEG" else []
    return cv2.imencode(f".{format.lower()}", pixels[..., ::-1], options)[1].tobytes()


def _free_name(title: str, format: str, rules: ImageRules, stems: set[str]) -> str:
    """Return a plain file name with an extension that `rules` allow, whose stem is not yet in `stems`."""
    name = _UNSAFE.sub("_", os.path.basename(title)).lstrip(". ")
    stem = stem_of(name) if is_image(name) else name
    extension = name.removeprefix(stem)
    if extension not in rules.extensions[format]:
        extension = rules.extensions[format][0]
    stem = rules.safe_stem(stem.encode()[:200].decode(errors="ignore").strip() or "image")
    while stem.lower() in stems or stem.lower() in ("classes", "labels"):
        stem = f"{stem}-{len(stems)}"
    stems.add(stem.lower())
    return stem + extension
