"""A split's samples on their way out: each image under a name and in an encoding that its readers find."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, DataWarning, LabelError
from ..formats.common.writing import ImageRules, Item
from ..io.file_names import is_image, stem_of
from ..io.images import Header, Size, read_header
from ..io.images.headers import decoding
from ..io.images.jpeg import with_its_end
from ..io.images.jpeg_segments import END_BYTES
from ..io.text import printable
from ..samples.pixels import pixel_range_of
from ..samples.reading import labelled_view, read_sample
from ..structures.ahead import request_following, samples_ahead
from ..structures.index import Index

_UNSAFE = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\:*?"<>|#]')
_RESERVED_STEMS = ("classes", "labels")  # an image's label file must not pass for a list of class names
_MOST_STEM_BYTES = 200  # file systems allow 255, and a number and an extension may yet be added
_JPEG_QUALITY = 95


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
    ids = _image_ids(index)
    for row in samples_ahead(index, range(len(index))):
        title = index.images.name(row)
        data = index.images.read(row)
        header = read_header(data, title)
        format = header.format
        is_reencoded = not _reads_alike(index, row, header, rules) or _is_cut_short(data, header, title)
        if is_reencoded:
            if format != "JPEG" or rules.is_lossless:
                format = "PNG"
            pixels = read_sample(index, row, file=(data, header)).pixels
            data = _encode(pixels, format)
            height, width = pixels.shape[:2]
            size = (width, height)
        else:
            size = labelled_view(index, row, header).upright
        name = _free_name(title, format, rules, stems)
        written.append(WrittenImage(name, size, google_crc32c.value(data), is_reencoded))
        yield Item(name, ids[row], data, format, size, index.objects[row])


def eighth_size(*_: object) -> float:
    """Ask `read_sample` for an eighth of an image's size, at which a JPEG decodes quickest."""
    return 1 / 8


def without_unreadable(index: Index) -> Index:
    """Return `index` without the images that fail to decode, and warn of those."""

    def failure(row: int) -> str | None:
        request_following(index, row)
        try:
            read_sample(index, row, eighth_size)
        except DataError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as pool:
        failures = list(pool.map(failure, range(len(index))))
    causes = [cause for cause in failures if cause is not None]
    if not causes:
        return index
    message = f"Images left out, since they cannot be read: {len(causes):,}. The first is {causes[0]}"
    warnings.warn(printable(message), DataWarning, stacklevel=3)
    is_readable = np.array([cause is None for cause in failures], bool)
    return index.take(is_readable)


def _image_ids(index: Index) -> Sequence[int | str]:
    """Return the images' own ids if those tell them apart, and else count from 1."""
    ids = _text_ids(index) if index.ids is None else index.ids.tolist()
    if len(set(ids)) == len(index):
        return ids
    return range(1, len(index) + 1)


def _text_ids(index: Index) -> list[int | str]:
    """Return the ids in the images' COCO JSON, which an index leaves out unless all are numbers."""
    path = index.label_files[0]
    if not path.lower().endswith(".json") or len(set(index.label_files)) > 1:
        return []
    from ..formats.coco.structure import Coco, read_json

    try:
        records = read_json(Path(path), Coco, index.images.store).images
    except LabelError:
        return []  # it is a labelling tool's own JSON
    records_by_basename: dict[str, list[tuple[str, int | str]]] = {}
    for record in records:
        file_name = os.path.normpath(record.file_name.replace("\\", "/"))
        namesakes = records_by_basename.setdefault(os.path.basename(file_name), [])
        namesakes.append((file_name, record.id))
    ids = []
    for image in index.images.names:
        namesakes = records_by_basename.get(os.path.basename(image), [])
        for file_name, image_id in namesakes:
            # Where several records share a base name, their folders tell them apart.
            if len(namesakes) == 1 or image.endswith(os.sep + file_name):
                ids.append(image_id)
                break
    return ids


def _reads_alike(index: Index, row: int, header: Header, rules: ImageRules) -> bool:
    """Whether the format's readers would all get from this file the picture that the labels refer to."""
    if header.format not in rules.extensions:
        return False
    # OpenCV turns an image as EXIF says, and Pillow, TensorFlow and stb_image do not.
    if header.orientation != 1:
        return False
    if index.swapped is not None and index.swapped[row]:
        return False
    # Each reader maps deeper values to 8 bits in a way of its own, and none knows `pixel_range`.
    return not header.is_deep and not pixel_range_of(index, row).maps_8_bit


def _is_cut_short(data: bytes, header: Header, name: str) -> bool:
    """Whether this is a JPEG without an end marker, which Pillow and torchvision refuse."""
    if header.format != "JPEG" or data.endswith(END_BYTES):
        return False
    with decoding(name):
        whole = with_its_end(data)
    return whole is None or not data.startswith(whole)  # phones put data of their own after the marker


def _encode(pixels: NDArray[np.uint8], format: str) -> bytes:
    """Return (H, W, 3) RGB `pixels` as a JPEG or PNG file."""
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY] if format == "JPEG" else []
    bgr = pixels[..., ::-1]
    _, encoded = cv2.imencode(f".{format.lower()}", bgr, options)
    return encoded.tobytes()


def _free_name(title: str, format: str, rules: ImageRules, stems: set[str]) -> str:
    """Return a plain file name with an extension that `rules` allow, whose stem is not yet in `stems`."""
    name = _UNSAFE.sub("_", os.path.basename(title)).lstrip(". ")
    stem = stem_of(name) if is_image(name) else name
    extension = name.removeprefix(stem)
    if extension not in rules.extensions[format]:
        extension = rules.extensions[format][0]
    shortened = stem.encode()[:_MOST_STEM_BYTES].decode(errors="ignore").strip()
    stem = rules.safe_stem(shortened or "image")
    while stem.lower() in stems or stem.lower() in _RESERVED_STEMS:
        stem = f"{stem}-{len(stems)}"
    stems.add(stem.lower())
    return stem + extension
