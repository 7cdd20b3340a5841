"""Hugging Face's image folders: `metadata.jsonl` or `metadata.csv` has one row for each image beside or below it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ...config import Config, splits_by_name
from ...errors import DatasetNotFoundError, Problem
from ...io.listing import Listing
from ...io.locations import Location, folder_of, join, prefix_of
from ...io.stores import ByteStore
from ...io.text import numbered_lines, read_text
from .hub_names import names_in_card
from .hub_records import Rows, to_records
from .hub_rows import BOX_COLUMNS, CLASS_COLUMNS, OBJECT_COLUMNS, Row, RowReader, lowered
from .images import ImageFinder
from .records import Records
from .tables import peek_table, peek_text, read_table

TASKS = ("detect", "segment", "classify")
_FILE_NAMES = ("metadata.jsonl", "metadata.csv")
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


def _splits_in(folder: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the split folders. Among other folders, such as classes, a single `train` is none."""
    names = listing.folders(folder)
    splits = splits_by_name(names)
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
    else:
        start = peek_text(path, store).lower()
    return all(any(f'"{key}"' in start for key in keys) for keys in (_IMAGE_COLUMNS, _LABEL_COLUMNS))


def parse(config: Config, split: str) -> Records:
    """Read one split."""
    return to_records(config, split, _read_rows)


def _read_rows(config: Config, split: str) -> Rows:
    found = Rows(config.store)
    for entry in config.entries(split):
        is_file = config.store.is_file(entry)
        folder = str(entry.parent if is_file else entry)
        path = (
            str(entry)
            if is_file
            else _file_in(folder, config.listing) or _file_in(str(entry.parent), config.listing)
        )
        if path is None:
            raise DatasetNotFoundError(
                f"{config.source}: `{split}` names {entry}, which has no metadata.jsonl."
            )
        reader = RowReader(config, names_in_card(config, path))
        rows = list(_rows_of_file(config, path, reader, found.problems))
        if folder_of(path) != folder:  # one file for all splits
            found.problems += _in_no_split(config, path, rows)
            rows = [row for row in rows if row.image.startswith(prefix_of(folder))]
            reader.splits.clear()  # the folders have told them apart
        found.add(path, _merged(rows), reader)
        found.problems += _unlisted(config, path, folder, rows)
    return found


def _rows_of_file(config: Config, path: str, reader: RowReader, problems: list[Problem]) -> Iterator[Row]:
    finder = ImageFinder(config, path)
    read = _csv_rows if path.lower().endswith(".csv") else _json_rows
    for line, columns in read(path, config.store):
        written = columns and (columns.get("file_name") or columns.get("image_file_name"))
        if not columns or not isinstance(written, str):
            cause = "expected one whole row on this line, with a `file_name`"
            problems.append(Problem(path, line, cause, "labels.syntax", fatal=True))
            continue
        image = finder.find(written, line)
        if isinstance(image, Problem):
            problems.append(image)
        else:
            yield reader.fill(Row(image, path, line), columns)


def _json_rows(path: str, store: ByteStore) -> Iterator[tuple[int, dict[str, Any] | None]]:
    for line, text in numbered_lines(read_text(path, store=store)):
        value = _as_json(text)
        yield line, lowered(value) if isinstance(value, dict) else None


def _csv_rows(path: str, store: ByteStore) -> Iterator[tuple[int, dict[str, Any] | None]]:
    table = read_table(path, store)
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


def _merged(rows: list[Row]) -> list[Row]:
    """Return one row for each image. Two would each show the other's objects as background."""
    by_image: dict[str, Row] = {}
    for row in rows:
        first = by_image.setdefault(row.image, row)
        if first is not row:
            first.objects += row.objects
            first.tags += row.tags
            first.problems += row.problems
    return list(by_image.values())


def _in_no_split(config: Config, path: str, rows: list[Row]) -> list[Problem]:
    folders = tuple(prefix_of(entry) for split in config.splits for entry in config.entries(split))
    outside = [row for row in rows if not row.image.startswith(folders)]
    cause = f"{len(outside):,} rows name images that are in no split's folder"
    return [Problem(path, outside[0].line, cause, "files.unused_images")] if outside else []


def _unlisted(config: Config, path: str, folder: str, rows: list[Row]) -> list[Problem]:
    unlisted = set(config.listing.images(folder)) - {row.image for row in rows}
    if not unlisted:
        return []
    cause = f"has no row for {len(unlisted):,} images, such as {min(unlisted)}, so they are not used"
    return [Problem(path, None, cause, "files.unused_images")]
