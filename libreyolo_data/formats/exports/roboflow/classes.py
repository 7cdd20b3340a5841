"""Roboflow's `_classes.csv`: a row for each image, and a column of 0 or 1 for each class."""

from ....config import Config
from ....errors import ConfigError
from ....io.stores import ByteStore
from ...finding.label_sources import LabelSource, has_extension
from ..listed import LabelFile, ListingFormat
from ..tables import peek_table, read_table

TASKS = ("classify",)
_MARKS = {
    "0": False,
    "0.0": False,
    "0,0": False,
    "false": False,
    "1": True,
    "1.0": True,
    "1,0": True,
    "true": True,
}


def _fits(path: str, store: ByteStore) -> bool:
    table = peek_table(path, store)
    if "filename" not in table.keys:
        return False
    rows = [cells for _, cells in table.rows]
    return not rows or any(cell.lower() in _MARKS for cells in rows for cell in cells)


def _parse_file(config: Config, path: str) -> LabelFile:
    file = LabelFile(path)
    table = read_table(path, config.store)
    if "filename" not in table.keys:
        raise ConfigError(f"{path}: expected a header with `filename` and the name of each class.")
    image_column = table.keys.index("filename")
    classes = [(at, name) for at, name in enumerate(table.header) if name and at != image_column]
    file.names = tuple(dict.fromkeys(name for _, name in classes))
    width = len(table.header)

    for line, cells in table.rows:
        cells += [""] * (width - len(cells))
        if cells == table.header:  # as tables have it that were joined
            continue
        annotation = file.annotation(cells[image_column], line)
        marks = [_MARKS.get(cells[at].lower()) for at, _ in classes]
        if None in marks or any(cells[width:]):
            annotation.refuse(
                f"expected 0 or 1 for each of {len(classes)} classes, but found {cells!r:.200}", line
            )
        annotation.tags.extend(name for (_, name), mark in zip(classes, marks) if mark)
    return file


_FORMAT = ListingFormat(LabelSource("roboflow_classes", has_extension("_classes.csv"), _fits), _parse_file)
recognise = _FORMAT.source.recognise
parse = _FORMAT.parse
