"""RetinaNet's CSV, which has no header: `path,x1,y1,x2,y2,class`, and `path,,,,,` for an image without objects."""

from ...config import Config
from ...errors import ConfigError
from ...io.file_names import may_be_image
from ...io.locations import folder_of, join
from ...io.stores import ByteStore
from ..finding.label_sources import LabelSource, has_extension
from ..labels.annotations import Shape
from .listed import LabelFile, ListingFormat
from .reader import SplitAnnotations
from .tables import Numbers, peek_rows, read_rows

TASKS = ("detect", "segment", "obb")
_CELLS = 6


def _fits(path: str, store: ByteStore) -> bool:
    rows = [cells for _, cells in peek_rows(path, store)]
    if not rows or not may_be_image(rows[0][0]):
        return False
    whole = [cells for cells in rows if len(cells) >= _CELLS and not any(cells[_CELLS:])]
    return any(not any(cells[1:]) or Numbers(path).read(cells[1:5], 0) for cells in whole)


def _parse_file(config: Config, path: str) -> LabelFile:
    file = LabelFile(path)
    numbers = Numbers(path)
    for line, cells in read_rows(path, config.store):
        annotation = file.annotation(cells[0], line)
        if not any(cells[1:]):
            continue
        is_whole = len(cells) >= _CELLS and cells[5] and not any(cells[_CELLS:])
        box = numbers.read(cells[1:5], line) if is_whole else None
        if box is None:
            annotation.refuse(f"expected path, x1, y1, x2, y2 and class, but found {cells!r:.200}", line)
        else:
            annotation.objects.append(Shape(cells[5], box, False, line))
    numbers.confirm()
    file.names = _listed_classes(config, folder_of(path))
    return file


def _confirm_class_is_last(annotated: SplitAnnotations) -> None:
    """Raise for rows of five numbers whose last cannot be a class, such as `path,class,x,y,w,h` in shares."""
    for file, annotation in zip(annotated.label_files, annotated.annotations):
        for each in annotation.objects:
            if not each.name.isdecimal() and each.name.replace(",", ".").replace(".", "", 1).isdecimal():
                raise ConfigError(_unclear_columns(file, each))


def _confirm_numbers_are_classes(config: Config, annotated: SplitAnnotations) -> None:
    """Raise if classes are numbers that no list has, since the first number of a row may be its class then."""
    if annotated.names or config.listed_names or "box_format" in config.keys:
        return
    if all(each.name.isdecimal() for each in annotated.objects()):
        for file, annotation in zip(annotated.label_files, annotated.annotations):
            if annotation.objects:
                advice = config.how_to_add("box_format", "xyxy")
                raise ConfigError(
                    f"{_unclear_columns(file, annotation.objects[0])} If the class is last: {advice}"
                )


def _unclear_columns(file: str, shape: Shape) -> str:
    return (
        f"{file}:{shape.line}: the row has five numbers, and does not say which is its class. "
        "Give the table a header, such as `filename,class,xmin,ymin,xmax,ymax`."
    )


def _listed_classes(config: Config, folder: str) -> tuple[str, ...]:
    """Return the names in a file of `name,id` rows, such as `classes.csv`, in the order of their ids."""
    for place in dict.fromkeys([folder, str(config.root)]):
        for name in sorted(config.listing.files(place)):
            if not name.lower().endswith(".csv") or not any(
                word in name.lower() for word in ("class", "label")
            ):
                continue
            path = join(place, name)
            if any(_is_class(cells) for _, cells in peek_rows(path, config.store)):
                rows = [cells for _, cells in read_rows(path, config.store) if _is_class(cells)]
                return tuple(cells[0] for cells in sorted(rows, key=lambda cells: int(cells[1])))
    return ()


def _is_class(cells: list[str]) -> bool:
    return len(cells) > 1 and cells[1].isdecimal() and not any(cells[2:]) and not may_be_image(cells[0])


_FORMAT = ListingFormat(LabelSource("retinanet", has_extension(".csv", ".tsv"), _fits), _parse_file)
recognise = _FORMAT.source.recognise


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    annotated = _FORMAT.parse(config, split)
    _confirm_class_is_last(annotated)
    annotated = annotated.with_form(config, "xyxy")
    _confirm_numbers_are_classes(config, annotated)
    return annotated
