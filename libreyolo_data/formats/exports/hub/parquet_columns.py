"""Opening a parquet file, and the columns in it that hold images."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ....config import Config
from ....config.image_finder import ImageFinder
from ....errors import LabelError, Problem, install_advice, shown
from ....io.file_names import may_be_image, stem_of
from ....io.images import Size
from .parquet_images import EXTENSIONS, image_path, unpack

MAX_ROWS = 10_000_000  # of one file
MAX_GROUP_BYTES = 4 << 30  # of one row group, unpacked
_IMAGE_COLUMNS = ("image", "img", "pixel_values", "image_bytes", "jpg", "png")
_IMAGES_AT_ONCE = 64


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
