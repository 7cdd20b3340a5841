"""Open Images' tables of boxes, whose coordinates run from 0 to 1 and whose classes are ids such as `/m/01yrx`."""

import operator
import re
from collections import Counter
from functools import cache

import numpy as np

from ...config import Config
from ...config.image_finder import ImageFinder
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.locations import folder_of, join
from ...io.stores import ByteStore
from ..finding.label_sources import LabelSource, has_extension
from ..labels.annotations import Shape
from ..labels.boxes import LARGEST_NORMALIZED
from .listed import LabelFile, ListingFormat
from .reader import SplitAnnotations
from .tables import Numbers, peek_table, read_rows, read_table

TASKS = ("detect", "segment", "obb")
_BOX = ("xmin", "ymin", "xmax", "ymax")
_NEEDED = {"imageid", "labelname", *_BOX}
_DESCRIPTIONS = re.compile(r".*class.descriptions.*\.csv|classes\.csv")
_YES = ("1", "1.0", "1,0", "true", "True", "TRUE")
_NO = ("0", "0.0", "0,0")


def _fits(path: str, store: ByteStore) -> bool:
    return set(peek_table(path, store).keys) >= _NEEDED


def _parse_file(config: Config, path: str) -> LabelFile:
    file = LabelFile(path)
    table = read_table(path, config.store)
    column = {key: at for at, key in enumerate(table.keys)}
    if not column.keys() >= _NEEDED:
        raise ConfigError(f"{path}: expected a header with ImageID, LabelName, XMin, XMax, YMin and YMax.")
    box_cells = operator.itemgetter(*(column[key] for key in _BOX))
    names = _descriptions(config, folder_of(path))
    numbers = Numbers(path)
    width = len(table.header)
    # An optional column that is missing reads as the empty cell that each row is given at its end.
    group_column = column.get("isgroupof", -1)
    confidence_column = column.get("confidence", -1)
    has_image = cache(ImageFinder(config, path).has_image_named)
    absent = set()
    denied = 0

    for line, cells in table.rows:
        if cells == table.header:  # as tables have it that were joined
            continue
        cells += [""] * max(width - len(cells) + 1, 1)
        image = cells[column["imageid"]]
        if not has_image(image):
            absent.add(image)
            continue
        annotation = file.annotation(image, line)
        name = cells[column["labelname"]]
        box = numbers.read(box_cells(cells), line)
        if box is None or not name or any(cells[width:]):
            annotation.refuse(
                f"expected {width} cells, with a class and a box, but found {cells[:-1]!r:.200}", line
            )
        elif cells[confidence_column] in _NO:
            denied += 1
        else:
            is_group = cells[group_column] in _YES
            annotation.objects.append(Shape(names.get(name, name), box, False, line, is_crowd=is_group))
    if denied:
        file.pass_over(f"{denied:,} boxes have a Confidence of 0, so they are not read")
    if absent:
        _report_absent(config, file, len(absent))
    return file


def _report_absent(config: Config, file: LabelFile, count: int) -> None:
    """The tables list the whole collection, of which most people download a part. So this is not fatal."""
    cause = f"lists {count:,} images that are not in {config.root}"
    if not file.annotations:
        raise DatasetNotFoundError(f"{file.path} {cause}, and none that is.")
    file.problems.append(
        Problem(file.path, None, f"{cause}, so their boxes are not read", "files.missing_image")
    )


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


_FORMAT = ListingFormat(LabelSource("open_images", has_extension(".csv", ".tsv"), _fits), _parse_file)
recognise = _FORMAT.source.recognise


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    annotated = _FORMAT.parse(config, split)
    boxes = annotated.boxes()
    if 2 * np.count_nonzero(boxes.numbers.max(axis=1, initial=0) > LARGEST_NORMALIZED) > len(boxes.numbers):
        raise ConfigError(
            f"{annotated.label_files[0]}: Open Images' coordinates run from 0 to 1, but those of most boxes do not. "
            "If they are pixels, rename the column ImageID to filename."
        )
    for annotation in annotated.annotations:
        annotation.box_form = "xyxy"
        annotation.is_normalized = True
    return annotated
