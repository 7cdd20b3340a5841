"""Hugging Face's image folders: `metadata.jsonl`, `.csv` or `.parquet` has one row for each image near it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ....config import Config, splits_by_name
from ....errors import DataError
from ....io.listing import Listing
from ....io.locations import Location, join
from ....io.stores import ByteStore
from ....io.text import numbered_lines, peek_text, read_text
from ...finding.label_sources import LabelSource
from ...labels.annotations import ImageAnnotation
from ..listed import LabelFile, ListingFormat
from ..reader import SplitAnnotations
from ..tables import peek_table, read_table
from .card import SPLIT_NAMES, names_in_card, splits_in_card
from .parquet_files import has_column, opened
from .rows import BOX_COLUMNS, CLASS_COLUMNS, OBJECT_COLUMNS, RowReader, lowered, with_proven_form

TASKS = ("detect", "segment", "classify")
_FILE_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_IMAGE_COLUMNS = ("file_name", "image_file_name")
_LABEL_COLUMNS = (*OBJECT_COLUMNS, *BOX_COLUMNS, *CLASS_COLUMNS)


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a metadata file with labels, or a folder that has one in itself, its splits or its `data`."""
    if not listing.store.is_folder(path):
        if not (path.suffix.lower() == ".jsonl" or path.name.lower() in _FILE_NAMES):
            return None
        if not _has_labels(str(path), listing.store):
            return None
        splits = _splits_in(path.parent, listing) if path.name.lower() in _FILE_NAMES else {}
        keys = {"format": "metadata", **(splits or {"train": [path.name]})}
        return Config(path, path.parent, keys, listing, any_split=not splits)

    around = listing.forgiving()
    if splits := _splits_by_card(path, around):
        return Config(path, path, {"format": "metadata", **splits}, listing)
    for inner in ("", "data"):
        splits = _splits_in(path / inner, around)
        folders = [inner, *(join(inner, name) for names in splits.values() for name in names)]
        files = (_file_in(path / folder, around) for folder in folders)
        if any(file and _has_labels(file, listing.store) for file in files):
            entries = {split: [join(inner, name) for name in names] for split, names in splits.items()}
            return Config(
                path, path, {"format": "metadata", **(entries or {"train": [inner or "."]})}, listing
            )
    return None


def _splits_by_card(root: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the folders that the card gives each split, if a metadata file with labels lies in or above them."""
    if "README.md" not in listing.files(root):
        return {}
    try:
        patterns = splits_in_card(root, listing)
    except DataError:
        return {}  # it may be any README
    splits = {}
    for split, own in patterns.items():
        splits[split] = list(
            dict.fromkeys(pattern.partition("*")[0].rpartition("/")[0] or "." for pattern in own)
        )
    folders = [folder for own in splits.values() for folder in own]
    files = (_file_in(place, listing) for folder in folders for place in (root / folder, root))
    has_labels = any(file and _has_labels(file, listing.store) for file in files)
    return splits if has_labels and len(set(folders)) == len(folders) else {}


def _splits_in(folder: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the split folders. Among other folders, such as classes, a single `train` is none."""
    names = listing.folders(folder)
    splits = splits_by_name(names, SPLIT_NAMES)
    is_chance = len(splits) == 1 and len(names) > 1 and _file_in(str(folder), listing)
    return {} if is_chance else splits


def _file_in(folder: str, listing: Listing) -> str | None:
    files = listing.files(folder)
    for name in _FILE_NAMES:
        for spelling in (name, name.capitalize(), name.upper()):
            if spelling in files:
                return join(folder, spelling)
    return None


def _has_labels(path: str, store: ByteStore) -> bool:
    """Whether a file names images and their labels, where others have only captions."""
    if path.lower().endswith(".csv"):
        header = lowered(dict.fromkeys(peek_table(path, store).header))
        start = "".join(f'"{name}"' for name in header)
    elif path.lower().endswith(".parquet"):
        start = "".join(
            f'"{name}"' for name in _LABEL_COLUMNS + _IMAGE_COLUMNS if has_column(path, store, name)
        )
    else:
        start = peek_text(path, store).lower()
    return all(any(f'"{key}"' in start for key in keys) for keys in (_IMAGE_COLUMNS, _LABEL_COLUMNS))


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    return with_proven_form(config, split, _FORMAT.parse)


def _parse_file(config: Config, path: str) -> LabelFile:
    file = LabelFile(path)
    reader = RowReader(config, names_in_card(config, path))
    read = {".csv": _csv_rows, ".parquet": _parquet_rows}.get(Location(path).suffix.lower(), _json_rows)
    for line, columns in read(path, config):
        written = columns and (columns.get("file_name") or columns.get("image_file_name"))
        if columns and isinstance(written, str):
            file.annotations.append(reader.fill(ImageAnnotation(image=written, line=line), columns))
        else:
            file.refuse("expected one whole row on this line, with a `file_name`", line)
    return reader.finish(file)


def _parquet_rows(path: str, config: Config) -> Iterator[tuple[int, dict[str, Any] | None]]:
    with opened(path, config) as parquet:
        yield from enumerate(map(lowered, parquet.read(use_threads=False).to_pylist()), 1)


def _json_rows(path: str, config: Config) -> Iterator[tuple[int, dict[str, Any] | None]]:
    for line, text in numbered_lines(read_text(path, store=config.store)):
        value = _as_json(text)
        yield line, lowered(value) if isinstance(value, dict) else None


def _csv_rows(path: str, config: Config) -> Iterator[tuple[int, dict[str, Any] | None]]:
    table = read_table(path, config.store)
    for line, cells in table.rows:
        # A cell may hold a number, or a list or dict as JSON or as pandas prints it.
        values = [_as_json(cell.replace("'", '"')) or _as_json(cell) for cell in cells]
        values = [
            cell if value is None or isinstance(value, bool) else value for cell, value in zip(cells, values)
        ]
        yield line, None if any(cells[len(table.header) :]) else lowered(dict(zip(table.header, values)))


def _as_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _is_named(name: str) -> bool:
    return name.lower() in _FILE_NAMES


_SOURCE = LabelSource("metadata", _is_named, lambda path, store: True, split_names=SPLIT_NAMES)
_FORMAT = ListingFormat(_SOURCE, _parse_file)
