"""Hugging Face's parquet files: one row for each image, with its bytes and its labels."""

import json
from typing import Any

from ...config import Config, splits_by_name
from ...errors import LabelError, Problem
from ...io.listing import Listing
from ...io.locations import Location
from ..accounting.unread import ignored_keys
from .hub_names import NamesByColumn, names_in_card, names_in_features
from .hub_records import Rows, to_records
from .hub_rows import Row, RowReader, lowered
from .parquet_columns import find_images, image_columns, opened
from .parquet_files import describe_folder, is_parquet, split_files, whole_set
from .parquet_images import IMAGES, with_parquet_images
from .records import Records

TASKS = ("detect", "segment", "classify")


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a parquet file with the other shards of its set, or a folder of them."""
    if listing.store.is_folder(path):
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
    found = Rows(with_parquet_images(config.store, IMAGES))
    for path in split_files(config, split):
        with opened(path, config) as file:
            _read_file(config, path, file, found)
    return found


def _read_file(config: Config, path: str, file: Any, found: Rows) -> None:
    schema = file.schema_arrow
    picture, *other_images = image_columns(file, path)
    labels = [name for name in schema.names if name not in (picture, *other_images)]
    table = file.read(labels, use_threads=False).to_pylist() if labels else [{}] * file.metadata.num_rows
    reader = RowReader(config, _names_in_schema(schema, path) or names_in_card(config, path))
    reader.unread |= {name.lower() for name in other_images} - ignored_keys(config)
    rows = []
    for line, (columns, image) in enumerate(zip(table, find_images(config, path, file, picture, IMAGES)), 1):
        if isinstance(image.path, Problem):
            found.problems.append(image.path)
        else:
            rows.append(reader.fill(Row(image.path, path, line, image.size), lowered(columns)))
    found.add(path, rows, reader)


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
