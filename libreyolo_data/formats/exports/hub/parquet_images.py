"""The images in a parquet file. Its pages are compressed together, so they are copied once into the cache.

The copy starts with a table of five numbers for each row: offset, length, width, height and extension.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....errors import DataError
from ....io.embedded import embedded_path, with_extractor
from ....io.images import read_header
from ....io.storage import RECORDS, cache_dir, digest, locked, require_space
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
        try:
            copy = _copy_of(file, store, self.kind).open("rb", buffering=0)
        except FileNotFoundError:
            cause = "the parquet file has changed or the cache was cleared; open the dataset again"
            raise OSError(errno.ENOENT, cause) from None
        with copy:
            copy.seek(row * _ENTRY_BYTES)
            offset, length = np.frombuffer(copy.read(16), np.int64).tolist()
            copy.seek(offset)
            return copy.read(length)

    def version(self, store: ByteStore, file: str, key: str) -> Version:
        """Return the version of the parquet file."""
        return store.version(file)


def with_parquet_images(store: ByteStore, kind: str) -> ByteStore:
    """Return `store`, with the images or the masks of parquet files."""
    return with_extractor(store, f"parquet-{kind}", ParquetImages(kind))


def image_path(file: str, kind: str, row: int, name: str) -> str:
    """Return the path under which such a store has the image or the mask of a row."""
    return embedded_path(file, f"parquet-{kind}", f"{row}/{name}")


def _copy_of(file: str, store: ByteStore, kind: str) -> Path:
    return cache_dir(RECORDS, digest(file), f"{digest(store.version(file))}.{kind}")


def unpack(
    file: str, store: ByteStore, kind: str, count: int, images: Iterable[bytes | None]
) -> NDArray[np.int64]:
    """Return the (count, 5) table of a file's images. `images` is read only if the cache has no current copy."""
    copy = _copy_of(file, store, kind)
    with locked(copy.with_name("lock")):
        if not copy.exists():
            for stale_copy in copy.parent.glob(f"*.{kind}"):
                stale_copy.unlink()
            copy.with_name("source").write_bytes(os.fsencode(file))
            _write(copy, file, count, images)
        return np.fromfile(copy, np.int64, count * _FIELDS).reshape(count, _FIELDS)


def _write(copy: Path, file: str, count: int, images: Iterable[bytes | None]) -> None:
    """Write the copy, which appears only when it is whole."""
    table = np.zeros((count, _FIELDS), np.int64)
    partial = copy.with_name("partial")
    try:
        with partial.open("wb") as out:
            out.seek(table.nbytes)
            for row, image in enumerate(images):
                if image:
                    require_space(copy.parent, len(image), f"Unpacking {file}")
                    table[row] = out.tell(), len(image), *_size_and_extension(image)
                    out.write(image)
            out.seek(0)
            out.write(table.tobytes())
        partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)


def _size_and_extension(image: bytes) -> tuple[int, int, int]:
    """Return an image's upright width and height, and the place of its extension in `EXTENSIONS`."""
    try:
        header = read_header(image, "")
    except DataError:
        return 0, 0, 0  # reported when it is measured or read
    extension = f".{header.format.lower()}"
    return *header.upright, EXTENSIONS.index(extension) if extension in EXTENSIONS else 0
