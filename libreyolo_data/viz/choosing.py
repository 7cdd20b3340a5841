"""Choosing the samples to draw, by their file or their classes."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..index_ops.classes import class_ids
from ..index_ops.hashes import THUMBNAIL_DETAIL
from ..io.file_names import stem_of
from ..io.locations import with_slashes
from ..reading.reading import read_sample
from ..structures.index import Index, trainable


def rows_of_files(index: Index, files: Sequence[str], split: str) -> NDArray[np.int64]:
    """Return the samples of `files`. Each is the path, its end or the stem of an image or a label file."""
    rows = []
    for file in files:
        found = [
            row
            for row, paths in enumerate(zip(index.images.names, index.label_files))
            if any(_is_named(path, file) for path in paths if path)
        ]
        if not found:
            raise ConfigError(
                f"The split {split} has no file {file!r}. Its first is {index.images.name(0)}. "
                "If the file is in another split, name that with --split."
            )
        rows += found
    return np.array(list(dict.fromkeys(rows)))


def _is_named(path: str, file: str) -> bool:
    if stem_of(path) == file:
        return True
    if not path.endswith(os.path.basename(file)):  # this spares most paths the slower tests
        return False
    return path == os.path.abspath(file) or with_slashes(f"/{path}").endswith(with_slashes(f"/{file}"))


def rows_with_classes(index: Index, rows: NDArray[np.int64], classes: Sequence[str]) -> Iterator[int]:
    """Yield those of `rows` that show any of `classes`, which are names or ids. Masks are read as needed."""
    schema = index.schema
    if not schema.kind.has_labels and schema.maps[0].field != "masks":
        raise ConfigError(f"A {schema.task} dataset has no classes to choose from.")
    wanted = [int(word) if word.isdecimal() and word not in schema.names else word for word in classes]
    ids = class_ids(wanted, schema.names)
    if schema.kind.has_labels:
        objects = trainable(index.objects)
        owners = objects.owners[np.isin(objects.values.labels, ids)]
        yield from rows[np.isin(rows, owners)].tolist()
        return
    for row in rows.tolist():
        if np.isin(read_sample(index, row, THUMBNAIL_DETAIL).maps[0], ids).any():
            yield row
