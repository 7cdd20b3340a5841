"""Roboflow's `_classes.csv`: a row for each image, and a column of 0 or 1 for each class."""

from typing import cast

from ...config import Config
from ...errors import ConfigError
from ...io.stores import ByteStore
from .records import Records
from .table_layouts import TableLayout
from .table_splits import Collector, read_split, refuse
from .tables import peek_table, read_table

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


_LAYOUT = TableLayout("roboflow_classes", ("_classes.csv",), _fits)
recognise = _LAYOUT.recognise


def parse(config: Config, split: str) -> Records:
    """Read one split."""
    return read_split(config, split, _LAYOUT, _read)


def _read(collector: Collector, files: list[str]) -> None:
    for path in files:
        collector.begin(path)
        table = read_table(path, collector.config.store)
        if "filename" not in table.keys:
            raise ConfigError(f"{path}: expected a header with `filename` and the name of each class.")
        image_column = table.keys.index("filename")
        classes = [(at, name) for at, name in enumerate(table.header) if name and at != image_column]
        names = [*collector.records.names, *(name for _, name in classes)]
        collector.records.names = tuple(dict.fromkeys(names))
        width = len(table.header)

        for line, cells in table.rows:
            cells += [""] * (width - len(cells))
            if cells == table.header:  # as tables have it that were joined
                continue
            document = collector.document(cells[image_column], line)
            if document is None:
                continue
            marks = [_MARKS.get(cells[at].lower()) for at, _ in classes]
            if None in marks or any(cells[width:]):
                refuse(
                    document,
                    line,
                    f"expected 0 or 1 for each of {len(classes)} classes, but found {cells!r:.200}",
                )
            cast(list[str], document.tags).extend(name for (_, name), mark in zip(classes, marks) if mark)
