"""Open Images' tables of boxes, whose coordinates run from 0 to 1 and whose classes are ids such as `/m/01yrx`."""

import operator
import re
from collections import Counter

from ...config import Config
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.locations import folder_of, join
from ...io.stores import ByteStore
from ..common.named import Named, upright
from .records import Records
from .table_boxes import is_in_shares, mark_as_shares
from .table_layouts import TableLayout
from .table_splits import Collector, read_split, refuse
from .tables import Numbers, peek_table, read_rows, read_table

TASKS = ("detect", "segment", "obb")
_BOX = ("xmin", "ymin", "xmax", "ymax")
_NEEDED = {"imageid", "labelname", *_BOX}
_DESCRIPTIONS = re.compile(r".*class.descriptions.*\.csv|classes\.csv")
_YES = ("1", "1.0", "1,0", "true", "True", "TRUE")
_NO = ("0", "0.0", "0,0")


def _fits(path: str, store: ByteStore) -> bool:
    return set(peek_table(path, store).keys) >= _NEEDED


_LAYOUT = TableLayout("open_images", (".csv", ".tsv"), _fits)
recognise = _LAYOUT.recognise


def parse(config: Config, split: str) -> Records:
    """Read one split."""
    return read_split(config, split, _LAYOUT, _read)


def _read(collector: Collector, files: list[str]) -> None:
    for path in files:
        collector.begin(path)
        _read_file(collector, path)
        _report_absent(collector, path)
    records = collector.records
    fitting = Counter(map(is_in_shares, records.objects()))
    if fitting[False] > fitting[True]:
        raise ConfigError(
            f"{files[0]}: Open Images' coordinates run from 0 to 1, but those of {fitting[False]:,} boxes do not. "
            "If they are pixels, rename the column ImageID to filename."
        )
    mark_as_shares(records)


def _read_file(collector: Collector, path: str) -> None:
    table = read_table(path, collector.config.store)
    column = {key: at for at, key in enumerate(table.keys)}
    if not column.keys() >= _NEEDED:
        raise ConfigError(f"{path}: expected a header with ImageID, LabelName, XMin, XMax, YMin and YMax.")
    box_cells = operator.itemgetter(*(column[key] for key in _BOX))
    names = _descriptions(collector.config, folder_of(path))
    numbers = Numbers(path)
    width = len(table.header)
    # An optional column that is missing reads as the empty cell that each row is given at its end.
    group_column = column.get("isgroupof", -1)
    confidence_column = column.get("confidence", -1)
    denied = 0

    for line, cells in table.rows:
        if cells == table.header:  # as tables have it that were joined
            continue
        cells += [""] * max(width - len(cells) + 1, 1)
        document = collector.document(cells[column["imageid"]], line, may_be_absent=True)
        if document is None:
            continue
        name = cells[column["labelname"]]
        box = numbers.read(box_cells(cells), line)
        if box is None or not name or any(cells[width:]):
            refuse(
                document,
                line,
                f"expected {width} cells, with a class and a box, but found {cells[:-1]!r:.200}",
            )
        elif cells[confidence_column] in _NO:
            denied += 1
        else:
            is_group = cells[group_column] in _YES
            document.objects.append(
                Named(names.get(name, name), upright(*box), False, line, is_crowd=is_group)
            )
    if denied:
        collector.note_unread(f"{denied:,} boxes have a Confidence of 0, so they are not read")


def _report_absent(collector: Collector, path: str) -> None:
    """The tables list the whole collection, of which most people download a part. So this is not fatal."""
    count = collector.count_absent()
    if not count:
        return
    cause = f"lists {count:,} images that are not in {collector.config.root}"
    if not collector.records.images:
        raise DatasetNotFoundError(f"{path} {cause}, and none that is.")
    problem = Problem(path, None, f"{cause}, so their boxes are not read", "files.missing_image")
    collector.records.problems.append(problem)


def _descriptions(config: Config, folder: str) -> dict[str, str]:
    """Return the name of each class id. Classes that share a name keep their ids beside it."""
    root = str(config.root)
    metadata = join(folder_of(folder), "metadata")  # where FiftyOne keeps them
    places = [folder, root, join(root, "annotations")]
    if metadata.startswith(root):
        places.append(metadata)
    for place in places:
        files = [name for name in config.listing.files(place) if _DESCRIPTIONS.fullmatch(name.lower())]
        if files:
            file = min(files, key=lambda name: ("boxable" not in name.lower(), name))
            rows = read_rows(join(place, file), config.store)
            names = {cells[0]: cells[1] for _, cells in rows if cells[0].startswith("/") and any(cells[1:2])}
            counts = Counter(names.values())
            return {key: name if counts[name] == 1 else f"{name} ({key})" for key, name in names.items()}
    return {}
