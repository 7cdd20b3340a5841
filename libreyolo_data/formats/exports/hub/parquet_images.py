"""The images in a parquet file. Its pages are compressed together, so they are copied once into the cache.

The copy starts with a table of five numbers for each row: offset, length, width, height and extension.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ....config import Config
from ....errors import DataError
from ....io.cache import Copy, write_pieces
from ....io.embedded import embedded_path, with_extractor, with_held_files
from ....io.images import read_header
from ....io.stores import ByteStore, Version

IMAGES = "images"
MASKS = "masks"
EXTENSIONS = (".jpg", ".png", ".webp", ".bmp", ".tiff", ".gif", ".avif")
_FIELDS = 5
_ENTRY_BYTES = 8 * _FIELDS


@dataclass(frozen=True)
class ParquetImages:
    """The `Extractor` of keys that are `<row>/<name>`, with rows from 1."""

    kind: str  # IMAGES or MASKS

    def read(self, store: ByteStore, file: str, key: str) -> bytes:
        """Return one image from the copy."""
        row = int(key.partition("/")[0]) - 1
        with store.open(_copy_name(file, self.kind)) as copy:
            copy.seek(row * _ENTRY_BYTES)
            offset, length = np.frombuffer(copy.read(16), np.int64).tolist()
            copy.seek(offset)
            return copy.read(length)

    def version(self, store: ByteStore, file: str, key: str) -> Version:
        """Return the version of the parquet file that the copy was made from."""
        return store.version(_copy_name(file, self.kind))


def store_with_images(config: Config) -> ByteStore:
    """Return the dataset's store, with the images and masks of the parquet files that get unpacked."""
    store = with_held_files(config.store, config.listing.copies)
    for kind in (IMAGES, MASKS):
        store = with_extractor(store, f"parquet-{kind}", ParquetImages(kind))
    return store


def image_path(file: str, kind: str, row: int, name: str) -> str:
    """Return the path under which such a store has the image or the mask of a row."""
    return embedded_path(file, f"parquet-{kind}", f"{row}/{name}")


def _copy_name(file: str, kind: str) -> str:
    return f"{file} ({kind})"


def unpack(
    file: str, config: Config, kind: str, count: int, images: Iterable[bytes | None]
) -> NDArray[np.int64]:
    """Return the (count, 5) table of a file's images. `images` is read only if the cache has no current copy."""
    name = _copy_name(file, kind)
    copy = Copy(name, config.store.version(file), partial(_write, count, images))
    config.listing.copies[name] = copy
    return np.fromfile(copy.path, np.int64, count * _FIELDS).reshape(count, _FIELDS)


def _write(count: int, images: Iterable[bytes | None], copy: BinaryIO) -> None:
    table = np.zeros((count, _FIELDS), np.int64)
    copy.seek(table.nbytes)
    for row, image in enumerate(images):
        if image:
            table[row] = copy.tell(), len(image), *_size_and_extension(image)
            write_pieces([image], copy)
    copy.seek(0)
    copy.write(table.tobytes())


def _size_and_extension(image: bytes) -> tuple[int, int, int]:
    """Return an image's upright width and height, and the place of its extension in `EXTENSIONS`."""
    try:
        header = read_header(image, "")
    except DataError:
        return 0, 0, 0  # reported when it is measured or read
    extension = f".{header.format.lower()}"
    return *header.upright, EXTENSIONS.index(extension) if extension in EXTENSIONS else 0
