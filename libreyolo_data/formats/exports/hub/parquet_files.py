"""The parquet files of each split, and the images in their columns.

A file's pages are compressed together, so its images are copied once into the cache.

The copy starts with a table of five numbers for each row: offset, length, width, height and extension.
"""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....config import Config, splits_by_name
from ....config.image_finder import ImageFinder
from ....errors import ConfigError, DataError, LabelError, Problem, install_advice, shown
from ....io.cache import Copy, write_pieces
from ....io.embedded import embedded_path, with_extractor, with_held_files
from ....io.file_names import may_be_image, stem_of
from ....io.images import Size, read_header
from ....io.listing import Listing
from ....io.locations import Location, relative
from ....io.stores import ByteStore, Version
from ...finding.label_sources import LabelSource, has_extension, set_name
from .card import SPLIT_NAMES, splits_in_card

_SCHEMA_BYTES = 1 << 16

MAX_ROWS = 10_000_000  # of one file
MAX_GROUP_BYTES = 4 << 30  # of one row group, unpacked
_IMAGE_COLUMNS = ("image", "img", "pixel_values", "image_bytes", "jpg", "png")
_IMAGES_AT_ONCE = 64

IMAGES = "images"
MASKS = "masks"
EXTENSIONS = (".jpg", ".png", ".webp", ".bmp", ".tiff", ".gif", ".avif")
_FIELDS = 5
_ENTRY_BYTES = 8 * _FIELDS


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a parquet file with the other shards of its set, or a folder of them."""
    # A file that is passed by itself is read whatever its columns, and then says what it lacks.
    is_passed = SOURCE.is_named(path.name) and path.name.lower() != "metadata.parquet"
    source = replace(SOURCE, fits=lambda file, store: True) if is_passed else SOURCE
    config = source.recognise(path, listing)
    if config is None:
        return None
    splits = splits_in_card(path, listing) if config.root == path else {}
    if splits:
        return replace(config, keys={"format": "parquet", **splits})
    files = SOURCE.below(path, listing) if config.root == path else []
    subsets = sorted({_subset(relative(file, path)) for file in files})
    if len(subsets) > 1:
        listed = ", ".join(path / subset for subset in subsets)
        raise ConfigError(f"{path} holds several sets of parquet files. Pass the one you mean: {listed}.")
    splits = {split: list(dict.fromkeys(map(set_name, entries))) for split, entries in config.splits.items()}
    return replace(config, keys={"format": "parquet", **splits})


def _subset(entry: str) -> str:
    return "/".join(folder for folder in entry.split("/")[:-1] if not splits_by_name([folder], SPLIT_NAMES))


def _schema(path: str, store: ByteStore) -> bytes | None:
    """Return the start of a file's footer, or None if it has none. Reading this much needs no pyarrow."""
    with store.open(path) as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(end - 8, 0))
        tail = file.read(8)
        if not tail.endswith(b"PAR1"):
            return None
        length = int.from_bytes(tail[:4], "little")
        file.seek(max(end - 8 - length, 0))
        return file.read(min(length, _SCHEMA_BYTES))


def has_column(path: str, store: ByteStore, name: str) -> bool:
    """Whether a file has a column or a field of this name, which its footer writes after the name's length."""
    return bytes([len(name)]) + name.encode() in (_schema(path, store) or b"")


def _has_images(path: str, store: ByteStore) -> bool:
    """Whether a file holds images, and is no table that lies in another dataset. A damaged shard says so when read."""
    return has_column(path, store, "bytes") or (set_name(path) != path and _schema(path, store) is None)


SOURCE = LabelSource(
    "parquet", has_extension(".parquet"), _has_images, is_sharded=True, split_names=SPLIT_NAMES
)


def split_files(config: Config, split: str) -> list[str]:
    """Return the files of a split. A YAML may list just some shards of a set."""
    return list(filter(SOURCE.is_named, SOURCE.of_split(config, split, takes_part=True)))


class Found(NamedTuple):
    """The image in one cell."""

    path: str | Problem
    size: Size | None = None


@contextlib.contextmanager
def opened(path: str, config: Config) -> Iterator[Any]:
    """Yield a `ParquetFile` that is within the limits."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ModuleNotFoundError as error:
        advice = install_advice("libreyolo-data[parquet]")
        raise ImportError(shown(f"{path} needs pyarrow. {advice}")) from error
    unbuffered: Any = config.store.open(path)
    try:
        with io.BufferedReader(unbuffered) as stream:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if file.metadata.num_rows > MAX_ROWS or any(
                each.total_byte_size > MAX_GROUP_BYTES for each in groups
            ):
                raise LabelError(
                    f"{path}: a parquet file may have {MAX_ROWS:,} rows, and a row group {MAX_GROUP_BYTES >> 30} GiB. "
                    "Write it in smaller parts."
                )
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise  # the disk's or the network's, where pyarrow's own have no number
        raise LabelError(f"{path}: not a whole parquet file ({error}). Download it again.") from None


def image_columns(file: Any, path: str) -> list[str]:
    """Return the columns that hold images. That of the picture itself comes first."""
    schema = file.schema_arrow
    names = [field.name for field in schema if _holds_bytes(field.type)]
    if not names:
        raise LabelError(f"{path}: none of its columns ({', '.join(schema.names)}) holds images.")
    return sorted(names, key=lambda name: name.lower() not in _IMAGE_COLUMNS)


def find_images(config: Config, path: str, file: Any, column: str, kind: str) -> Iterator[Found]:
    """Yield each row's image. A cell has its bytes, or else the path of a file."""
    count = file.metadata.num_rows
    entries = unpack(path, config, kind, count, _each_image(file, column))
    cells: list[Any] = [None] * count
    if "path" in _field_names(file.schema_arrow.field(column).type):
        cells = file.read([f"{column}.path"], use_threads=False).column(0).to_pylist()
    names = [(cell or {}).get("path") or "" for cell in cells]
    in_files = np.flatnonzero(entries[:, 1] == 0).tolist()
    files = iter(
        ImageFinder(config, path).find([names[row] for row in in_files], [row + 1 for row in in_files])
    )
    for row, (written, (_, length, width, height, extension)) in enumerate(zip(names, entries.tolist()), 1):
        if not length:
            yield Found(next(files))
            continue
        name = written.replace("\\", "/").rpartition("/")[2]
        name = name if may_be_image(name) else f"{stem_of(path)}_{row}{EXTENSIONS[extension]}"
        yield Found(image_path(path, kind, row, name), (width, height) if width else None)


def _field_names(kind: Any) -> list[str]:
    return [kind.field(number).name for number in range(kind.num_fields)]


def _holds_bytes(kind: Any) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view") or "bytes" in _field_names(kind)


def _each_image(file: Any, column: str) -> Iterator[bytes | None]:
    # One row group at a time, since pyarrow would otherwise keep all that it has read.
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(_IMAGES_AT_ONCE, [group], [column], use_threads=False):
            for value in batch.column(0).to_pylist():
                yield value["bytes"] if isinstance(value, dict) else value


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
