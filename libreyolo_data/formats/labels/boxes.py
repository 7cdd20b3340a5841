"""What the four numbers of a box mean, and whether they are pixels. Every reader asks here."""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...config import Config, is_yaml
from ...errors import ConfigError

FORMS = {
    "xyxy": "left, top, right, bottom",
    "xywh": "left, top, width, height",
    "cxcywh": "centre x, centre y, width, height",
}
LARGEST_NORMALIZED = 1.5  # a fraction of the image may overhang it, but no dataset in pixels stays below this
_OVERHANG = 0.02  # of the image's side, by which a box may stick out and still fit
_OWN_OVERHANG = 0.1  # of its own side, where the image's size is unknown
_AREA_TOLERANCE = 0.02
# Real labels have slips, so a form fits despite a few misfits, and it takes several to rule one out.
_SLIPS = 0.02
_FEWEST_MISFITS = 3
_MISFITS_AGAINST_A_GUESS = 0.05
_MISFITS_AGAINST_THE_FORMAT = 0.1
_MISFITS_AGAINST_THE_USER = 0.3
_FEWEST_OVERHANGS = 5


def to_xyxy(numbers: NDArray[np.floating], form: str) -> NDArray[np.floating]:
    """Return the left, top, right and bottom of (N, 4) boxes that are written in `form`."""
    if form == "xyxy":
        return numbers
    start, sides = np.hsplit(numbers, 2)
    if form == "cxcywh":
        return np.hstack([start - sides / 2, start + sides / 2])
    return np.hstack([start, start + sides])


class Units(NamedTuple):
    """The unit of N boxes."""

    are_normalized: bool  # they are fractions of their image's sides, and not pixels
    is_odd: NDArray[np.bool_]  # (N,) it is in the other unit

    @property
    def odd_cause(self) -> str:
        """Why an odd box is refused."""
        own, usual = "fractions of the image", "pixels"
        if self.are_normalized:
            own, usual = usual, own
        return f"the box is in {own}, but most are in {usual}"


def judge_units(boxes: NDArray[np.floating]) -> Units:
    """Return the unit that most of the (N, 4) xyxy `boxes` have. Whole numbers are pixels, however small."""
    is_small = (boxes[:, 2] <= LARGEST_NORMALIZED) & (boxes[:, 3] <= LARGEST_NORMALIZED)
    small = boxes[is_small]
    areas = (small[:, 2] - small[:, 0]) * (small[:, 3] - small[:, 1])
    is_fraction = is_small.copy()
    is_fraction[is_small] = (small % 1 != 0).any(axis=1) & (areas > 0) & (areas < 1) & (small[:, 2] > 0)
    if is_fraction.any() and 2 * len(small) > len(boxes):
        return Units(True, ~is_small)
    return Units(False, is_fraction)


class WrittenBoxes(NamedTuple):
    """N boxes as they are written."""

    numbers: NDArray[np.float64]  # (N, 4)
    sizes: NDArray[np.float64]  # (N, 2) width and height of each one's image, or NaN
    areas: NDArray[np.float64]  # (N,), NaN where none is given

    @property
    def are_normalized(self) -> bool:
        """Whether they are fractions of their images. That is told before their form is, so by their extremes."""
        extremes = np.sort(self.numbers)[:, [0, 0, 3, 3]]
        return judge_units(extremes).are_normalized


def given_form(config: Config) -> str | None:
    """Return the `box_format` of a description, if it has one."""
    form: str = config.get("box_format", str, "").lower()
    if form and form not in FORMS:
        raise ConfigError(f"{config.source}: `box_format` is {form!r}. Choose from {', '.join(FORMS)}.")
    return form or None


def confirm_form(config: Config, boxes: WrittenBoxes, usual: str, place: Callable[[int], str]) -> None:
    """Raise if many boxes do not fit the `usual` form of their format. `place` says where one is written."""
    # An image's recorded size may be of a larger original, so only a box's own numbers speak against it.
    unsized = boxes._replace(sizes=np.full_like(boxes.sizes, np.nan))
    is_inverted, is_outside = _faults(unsized, usual)
    if usual != "cxcywh" or is_outside.sum() < _FEWEST_OVERHANGS:
        is_outside[:] = False
    misfits = np.flatnonzero(is_inverted | is_outside)
    if len(misfits) > _MISFITS_AGAINST_THE_FORMAT * len(is_inverted):
        fault = "end before they start" if is_inverted.any() else "start outside their image"
        counts = f"{len(misfits):,} of {len(is_inverted):,} boxes"
        raise ask_for_form(
            config, f"{place(misfits[0])}: {counts} {fault} if they are read as {FORMS[usual]}"
        )


def ask_for_form(config: Config, doubt: str) -> ConfigError:
    """Return the error that asks how boxes are written."""
    meanings = "; ".join(f"{form} is {meaning}" for form, meaning in FORMS.items())
    advice = config.how_to_add("box_format", "xywh")
    return ConfigError(f"{doubt}. Say how the boxes are written with `box_format`: {meanings}. {advice}")


def proven_form(config: Config, boxes: WrittenBoxes, others: Callable[[], Iterable[WrittenBoxes]]) -> str:
    """Return the form that the description gives or that the boxes prove, or else raise the question.

    Args:
        others: Gives the boxes of the other splits, which are read only if these prove nothing.
    """
    given = given_form(config)
    misfits = _count_misfits(boxes)
    total = len(boxes.numbers)
    if given is not None:
        is_contradicted = misfits[given] >= max(_FEWEST_MISFITS, _MISFITS_AGAINST_THE_USER * total)
        if is_contradicted and min(misfits.values()) <= _SLIPS * total:
            found = _findings(misfits, total)
            raise ConfigError(f"{config.source}: `box_format` is {given}, which the boxes contradict.{found}")
        return given
    if proven := _proven(misfits, total, boxes.are_normalized):
        return proven
    for other in others():
        misfits = {form: misfits[form] + count for form, count in _count_misfits(other).items()}
        total += len(other.numbers)
    if proven := _proven(misfits, total, boxes.are_normalized):
        return proven
    unit = "fractions of the image's sides" if boxes.are_normalized else "pixels"
    raise ConfigError(
        f"{config.source} does not say how its boxes are written. The first is {boxes.numbers[0].tolist()}, "
        f"in {unit}.{_findings(misfits, total)}{_why_in_doubt(misfits, boxes.are_normalized)}\n{_how_to_answer(config)}"
    )


def _why_in_doubt(misfits: dict[str, int], are_normalized: bool) -> str:
    """Return why the one form that fits is not taken, if only one does."""
    fitting = [form for form, count in misfits.items() if not count]
    if len(fitting) != 1:
        return ""
    if fitting == ["xyxy"] and are_normalized:
        return "\nOnly xyxy fits, but so would TensorFlow's top, left, bottom, right, which must be reordered first."
    return f"\nOnly {fitting[0]} fits, but too few boxes speak against the others: they may be slips of the hand."


def _proven(misfits: dict[str, int], total: int, are_normalized: bool) -> str | None:
    """Return the one form that fits, if the others are ruled out."""
    best, second, _ = sorted(misfits, key=misfits.__getitem__)
    if best == "xyxy" and are_normalized:
        return None  # TensorFlow's top, left, bottom, right would fit just as well
    is_alone = misfits[second] >= max(_FEWEST_MISFITS, _MISFITS_AGAINST_A_GUESS * total)
    return best if is_alone and misfits[best] <= _SLIPS * total else None


def _findings(misfits: dict[str, int], total: int) -> str:
    lines = []
    for form, meaning in FORMS.items():
        verdict = "all fit"
        if misfits[form]:
            verdict = (
                f"{misfits[form]:,} of {total:,} are inside out, leave their image or contradict their area"
            )
        lines.append(f"\n  As `box_format: {form}` ({meaning}), {verdict}.")
    return "".join(lines)


def _how_to_answer(config: Config) -> str:
    if is_yaml(config.source) or not config.exists(config.source):
        return "Add the right one of these lines to its keys."
    keys = json.dumps({**config.keys, "path": str(config.root), "box_format": "..."}, ensure_ascii=False)
    return f"Open it with the right one in place of the dots: lyd.load({keys}). The same keys can be saved as a YAML."


def _faults(boxes: WrittenBoxes, form: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which boxes, in `form`, are inside out, and which leave their image."""
    start, end = np.hsplit(_pixel_corners(boxes, form), 2)
    margin = np.where(np.isnan(boxes.sizes), _OWN_OVERHANG * (end - start), _OVERHANG * boxes.sizes)
    return (end < start).any(axis=1), ((start < -margin) | (end > boxes.sizes + margin)).any(axis=1)


def _pixel_corners(boxes: WrittenBoxes, form: str) -> NDArray[np.floating]:
    scales = np.nan_to_num(np.tile(boxes.sizes, 2), nan=1) if boxes.are_normalized else 1
    return to_xyxy(boxes.numbers * scales, form)


def _count_misfits(boxes: WrittenBoxes) -> dict[str, int]:
    """Return how many boxes, in each form, are inside out, leave their image or have another area than is given."""
    is_misplaced = {}
    has_other_area = {}
    for form in FORMS:
        is_inverted, is_outside = _faults(boxes, form)
        is_misplaced[form] = is_inverted | is_outside
        start, end = np.hsplit(_pixel_corners(boxes, form), 2)
        has_other_area[form] = ~np.isclose((end - start).prod(axis=1), boxes.areas, _AREA_TOLERANCE, 1)
    # An `area` may be that of a mask. It counts only if it is the box's own in some form.
    areas_count = any(np.count_nonzero(other) <= _SLIPS * len(other) for other in has_other_area.values())
    return {form: int((is_misplaced[form] | (has_other_area[form] & areas_count)).sum()) for form in FORMS}
