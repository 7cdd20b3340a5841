"""Hugging Face's parquet files: one row for each image, with its bytes and its labels."""

import json
from typing import Any

from ....config import Config
from ....config.description import resolved_once
from ....errors import LabelError, Problem
from ...labels.annotations import ImageAnnotation
from ..listed import LabelFile, confirm_one_split
from ..reader import SplitAnnotations
from .card import NamesByColumn, names_in_card, names_in_features
from .parquet_files import IMAGES, SOURCE, find_images, image_columns, opened, split_files, store_with_images
from .rows import RowReader, lowered, with_proven_form

TASKS = ("detect", "segment", "classify")


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    return with_proven_form(config, split, _read_rows)


@resolved_once
def _read_rows(config: Config, split: str) -> SplitAnnotations:
    annotated = SplitAnnotations(store=store_with_images(config))
    for path in split_files(config, split):
        with opened(path, config) as parquet:
            file = _parse_file(config, path, parquet)
        confirm_one_split(config, file)
        for row in file.annotations:
            annotated.add(row.image, path, row)
        annotated.problems += file.problems
        annotated.names = tuple(dict.fromkeys(annotated.names + file.names))
    annotated.problems += SOURCE.unused(config, split)
    return annotated


def _parse_file(config: Config, path: str, parquet: Any) -> LabelFile:
    schema = parquet.schema_arrow
    picture, *other_images = image_columns(parquet, path)
    labels = [name for name in schema.names if name not in (picture, *other_images)]
    table = (
        parquet.read(labels, use_threads=False).to_pylist() if labels else [{}] * parquet.metadata.num_rows
    )
    names = _names_in_schema(schema, path) or names_in_card(config, path)
    reader = RowReader(config, names, unread=map(str.lower, other_images))
    file = LabelFile(path)
    for line, (columns, image) in enumerate(
        zip(table, find_images(config, path, parquet, picture, IMAGES)), 1
    ):
        if isinstance(image.path, Problem):
            file.problems.append(image.path)
        else:
            file.annotations.append(
                reader.fill(ImageAnnotation(image=image.path, line=line, size=image.size), lowered(columns))
            )
    return reader.finish(file)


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
