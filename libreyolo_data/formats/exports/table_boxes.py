"""What the four numbers of a box mean, and checking that against the data."""

from collections.abc import Callable, Sequence

from ...config import Config
from ...errors import ConfigError
from ..accounting.unread import ignored_keys, names_a_shape, names_a_turn, shape_cause, turn_cause
from ..common.named import SHARES, Document, Named, upright
from .records import Records
from .table_splits import Collector, refuse

Corners = Callable[[float, float, float, float], tuple[float, ...]]  # gives `Named.points`

_CORNERS: dict[str, Corners] = {
    "xyxy": upright,
    "xywh": lambda x, y, w, h: upright(x, y, x + w, y + h),
    "cxcywh": lambda x, y, w, h: upright(x - w / 2, y - h / 2, x + w / 2, y + h / 2),
}
_MEANINGS = "xyxy is two corners, xywh the top left corner and the size, and cxcywh the centre and the size"
# Odd boxes are slips of the hand below these numbers, and a sign of another convention above them.
_ODD_SHARE = 0.1
_FEWEST_OVERHANGS = 5
_LARGEST_SHARE = 1.5  # a share may overhang its image, but no dataset in pixels stays below this


def corners_for(config: Config, usual: str) -> Corners:
    """Return the way from four numbers to corners: as `box_format` says, or else the `usual` one."""
    name = config.get("box_format", str, usual).lower()
    if name not in _CORNERS:
        raise ConfigError(f"{config.source}: `box_format` is {name!r}, but {_MEANINGS}.")
    return _CORNERS[name]


def ask_box_format(config: Config, doubt: str) -> ConfigError:
    """Return the error that asks how boxes are written."""
    advice = config.how_to_add("box_format", "xywh")
    return ConfigError(f"{doubt}. Say how the boxes are written with `box_format`: {_MEANINGS}. {advice}")


def confirm_corners(config: Config, records: Records) -> None:
    """Raise if boxes that were taken for two corners often end before they start."""
    inverted = [each for each in records.objects() if _is_inverted(each.points)]
    _confirm(config, records, inverted, "end before they start if they are read as two corners")


def _is_inverted(points: Sequence[float]) -> bool:
    return points[4] < points[0] or points[5] < points[1]


def confirm_centres(config: Config, records: Records) -> None:
    """Raise if boxes that were taken to be given by their centre often start outside their image."""
    outside = [each for each in records.objects() if _starts_outside(each.points)]
    if len(outside) >= _FEWEST_OVERHANGS:
        _confirm(config, records, outside, "start outside their image if x and y are their centre")


def _starts_outside(points: Sequence[float]) -> bool:
    """Whether over a tenth of a box lies to the left of its image, or above it."""
    return points[0] * 9 < -points[4] or points[1] * 9 < -points[5]


def _confirm(config: Config, records: Records, odd: list[Named], what: str) -> None:
    total = sum(len(document.objects) for document in records.documents)
    if "box_format" in config.keys or len(odd) <= _ODD_SHARE * total:
        return
    pairs = zip(records.label_files, records.documents)
    file = next(file for file, document in pairs if odd[0] in document.objects)
    place = f"{file}:{odd[0].line}" if odd[0].line else file
    raise ask_box_format(config, f"{place}: {len(odd):,} of {total:,} boxes {what}")


def is_in_shares(named: Named) -> bool:
    """Whether a box is so small and so near the corner that its numbers cannot be pixels."""
    return max(named.points) <= _LARGEST_SHARE


def settle_units(records: Records) -> None:
    """Take coordinates for shares of the image if all of them are that small, and some are fractions."""
    if not all(map(is_in_shares, records.objects())):
        _refuse_shares(records)
    elif any(number % 1 for each in records.objects() for number in each.points):
        mark_as_shares(records)


def _refuse_shares(records: Records) -> None:
    for document in records.documents:
        for each in document.objects:
            # Its right side alone clears nearly every box, and is quick to look at.
            if each.points[2] <= _LARGEST_SHARE and is_in_shares(each) and _is_under_a_pixel(each.points):
                cause = f"the box of a {each.name!r} is in shares of the image, but others are in pixels"
                refuse(document, each.line or None, cause)


def _is_under_a_pixel(points: Sequence[float]) -> bool:
    return 0 < (points[4] - points[0]) * (points[5] - points[1]) < 1


def mark_as_shares(records: Records) -> None:
    """Say of every document that its coordinates run from 0 to 1."""
    records.documents = [Document(each.objects, each.problems, SHARES, True) for each in records.documents]


class OtherFields:
    """Accounts for the fields beside a box that may say more of where its object is."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._ignored = set(ignored_keys(collector.config))

    def matters(self, key: str) -> bool:
        """Whether a field is named like an angle or a shape."""
        return key.lower() not in self._ignored and (names_a_turn(key) or names_a_shape(key))

    def account(self, key: str, value: object, document: Document, line: int | None) -> None:
        """Refuse a box that the field turns, and report once that a shape is not read."""
        if not value or not self.matters(key):
            return
        if not names_a_turn(key):
            self._collector.note_unread(shape_cause(key))
            self._ignored.add(key.lower())
        elif str(value).strip("-0.,"):
            refuse(document, line, turn_cause(key))
