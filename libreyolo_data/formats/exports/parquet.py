"""Hugging Face's parquet files: one row for each image, with its bytes and its labels."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...config import Config, splits_by_name
from ...errors import LabelError, Problem
from ...io.embedded import embedded_path, with_extractor
from ...io.file_names import is_image, stem_of
from ...io.listing import Listing
from .hub_names import NamesByColumn, names_in_card, names_in_features
from .hub_records import Rows, to_records
from .hub_rows import Row, RowReader, lowered
from .images import ImageFinder
from .parquet_files import describe_folder, is_parquet, split_files, whole_set
from .parquet_images import EXTENSIONS, KIND, ParquetImages, unpack
from .records import Records

TASKS = ("detect", "segment", "classify")
MAX_ROWS = 10_000_000  # of one file
MAX_GROUP_BYTES = 4 << 30  # of one row group, unpacked
_IMAGE_COLUMNS = ("image", "img", "pixel_values", "image_bytes", "jpg", "png")
_IMAGES_AT_ONCE = 64


def recognise(path: Path, listing: Listing) -> Config | None:
    """Describe a parquet file with the other shards of its set, or a folder of them."""
    if listing.store.is_folder(str(path)):
        splits = describe_folder(path, listing)
        return Config(path, path, {"format": "parquet", **splits}, listing) if splits else None
    if not is_parquet(path.name):
        return None
    split = next(iter(splits_by_name([path.name])), "train")
    return Config(
        path, path.parent, {"format": "parquet", split: [whole_set(path.name)]}, listing, any_split=True
    )


def parse(config: Config, split: str) -> Records:
    """Read one split."""
    return to_records(config, split, _read_rows)


def _read_rows(config: Config, split: str) -> Rows:
    found = Rows(with_extractor(config.store, KIND, ParquetImages()))
    for path in split_files(config, split):
        with _opened(path, config) as file:
            _read_file(config, path, file, found)
    return found


@contextlib.contextmanager
def _opened(path: str, config: Config) -> Iterator[Any]:
    """Yield a `ParquetFile` that is within the limits."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ModuleNotFoundError as error:
        raise ImportError(f'{path} needs pyarrow. Run pip install "libreyolo-data[parquet]".') from error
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


def _read_file(config: Config, path: str, file: Any, found: Rows) -> None:
    schema = file.schema_arrow
    image_columns = [field.name for field in schema if _holds_bytes(field.type)]
    if not image_columns:
        raise LabelError(f"{path}: none of its columns ({', '.join(schema.names)}) holds images.")
    column = next((name for name in image_columns if name.lower() in _IMAGE_COLUMNS), image_columns[0])
    has_paths = "path" in _field_names(schema.field(column).type)
    wanted = [name for name in schema.names if name not in image_columns]
    table = file.read([*wanted, f"{column}.path"] if has_paths else wanted, use_threads=False)
    entries = unpack(path, config.store, file.metadata.num_rows, _each_image(file, column))

    reader = RowReader(config, _names_in_schema(schema, path) or names_in_card(config, path))
    others = {name.lower() for name in image_columns if name != column}  # such as class masks
    reader.unread |= others - {key.lower() for key in config.texts("ignore_keys")}
    finder = ImageFinder(config, path)
    rows = []
    for line, (columns, entry) in enumerate(zip(table.to_pylist(), entries.tolist()), 1):
        _, length, width, height, kind = entry
        written = (columns.pop(column, None) or {}).get("path") or ""
        image: str | Problem
        if length:
            name = os.path.basename(written.replace("\\", "/"))
            name = name if is_image(name) else f"{stem_of(path)}_{line}{EXTENSIONS[kind]}"
            image = embedded_path(path, KIND, f"{line}/{name}")
        else:
            image = finder.find(written, line)
        if isinstance(image, Problem):
            found.problems.append(image)
        else:
            rows.append(
                reader.fill(Row(image, path, line, (width, height) if width else None), lowered(columns))
            )
    found.add(path, rows, reader)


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


def _names_in_schema(schema: Any, path: str) -> NamesByColumn:
    written = (schema.metadata or {}).get(b"huggingface")
    if written is None:
        return {}
    try:
        return names_in_features(json.loads(written).get("info", {}).get("features"))
    except (ValueError, AttributeError, RecursionError):
        raise LabelError(
            f"{path}: the `huggingface` entry of its schema is not the JSON of its features."
        ) from None
