"""What the four numbers of a box mean, in files that do not say. The data proves it, or the user is asked."""

import json
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...config import Config, is_yaml
from ...errors import ConfigError

FORMS = {
    "xyxy": "left, top, right, bottom",
    "xywh": "left, top, width, height",
    "cxcywh": "centre x, centre y, width, height",
}
LARGEST_SHARE = 1.05
_OVERHANG = 0.02  # of the image's side, by which a box may stick out and still fit
_AREA_TOLERANCE = 0.02
# Real labels have slips, so a form fits despite a few misfits, and it takes several to rule one out.
_SLIPS = 0.02
_FEWEST_MISFITS = 3
_MISFITS_AGAINST_A_GUESS = 0.05
_MISFITS_AGAINST_THE_USER = 0.3


class Boxes(NamedTuple):
    """N boxes as written."""

    numbers: NDArray[np.float64]  # (N, 4)
    sizes: NDArray[np.float64]  # (N, 2) width and height of each one's image
    areas: NDArray[np.float64]  # (N,), NaN where none is given

    @property
    def are_shares(self) -> bool:
        """Whether most are written as shares of the image's sides, and not in pixels."""
        return 2 * int((self.numbers.max(axis=1) <= LARGEST_SHARE).sum()) > len(self.numbers)

    def corners(self, form: str) -> NDArray[np.float64]:
        """Return (N, 4) left, top, right and bottom in pixels."""
        pixels = self.numbers * np.tile(self.sizes, 2) if self.are_shares else self.numbers
        if form == "xyxy":
            return pixels
        start, sides = pixels[:, :2], pixels[:, 2:]
        if form == "cxcywh":
            start = start - sides / 2
        return np.hstack([start, start + sides])


def box_form(config: Config, boxes: Boxes, others: Callable[[], Iterable[Boxes]]) -> str:
    """Return the form that the description gives or that the boxes prove, or else raise the question.

    Args:
        others: Gives the boxes of the other splits, which are read only if these prove nothing.
    """
    given: str | None = config.get("box_format", Literal["xyxy", "xywh", "cxcywh"])
    misfits = _count_misfits(boxes)
    total = len(boxes.numbers)
    if given is not None:
        is_contradicted = misfits[given] >= max(_FEWEST_MISFITS, _MISFITS_AGAINST_THE_USER * total)
        if is_contradicted and min(misfits.values()) <= _SLIPS * total:
            found = _findings(misfits, total)
            raise ConfigError(f"{config.source}: `box_format` is {given}, which the boxes contradict.{found}")
        return given
    if proven := _proven(misfits, total, boxes.are_shares):
        return proven
    for other in others():
        misfits = {form: misfits[form] + count for form, count in _count_misfits(other).items()}
        total += len(other.numbers)
    if proven := _proven(misfits, total, boxes.are_shares):
        return proven
    unit = "shares of the image's sides" if boxes.are_shares else "pixels"
    raise ConfigError(
        f"{config.source} does not say how its boxes are written. The first is {boxes.numbers[0].tolist()}, "
        f"in {unit}.{_findings(misfits, total)}{_why_in_doubt(misfits, boxes.are_shares)}\n{_how_to_answer(config)}"
    )


def _why_in_doubt(misfits: dict[str, int], are_shares: bool) -> str:
    """Return why the one form that fits is not taken, if only one does."""
    fitting = [form for form, count in misfits.items() if not count]
    if len(fitting) != 1:
        return ""
    if fitting == ["xyxy"] and are_shares:
        return "\nOnly xyxy fits, but so would TensorFlow's top, left, bottom, right, which must be reordered first."
    return f"\nOnly {fitting[0]} fits, but too few boxes speak against the others: they may be slips of the hand."


def _count_misfits(boxes: Boxes) -> dict[str, int]:
    """Return how many boxes, in each form, are inside out, leave their image or have another area than is given."""
    is_misplaced = {}
    has_other_area = {}
    for form in FORMS:
        start, end = np.hsplit(boxes.corners(form), 2)
        margin = _OVERHANG * boxes.sizes
        is_misplaced[form] = ((end < start) | (start < -margin) | (end > boxes.sizes + margin)).any(axis=1)
        has_other_area[form] = ~np.isclose((end - start).prod(axis=1), boxes.areas, _AREA_TOLERANCE, 1)
    # An `area` may be that of a mask. It counts only if it is the box's own in some form.
    areas_count = any(np.count_nonzero(other) <= _SLIPS * len(other) for other in has_other_area.values())
    return {form: int((is_misplaced[form] | (has_other_area[form] & areas_count)).sum()) for form in FORMS}


def _proven(misfits: dict[str, int], total: int, are_shares: bool) -> str | None:
    """Return the one form that fits, if the others are ruled out."""
    best, second, _ = sorted(misfits, key=misfits.__getitem__)
    if best == "xyxy" and are_shares:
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
    keys = json.dumps({"path": str(config.root), **config.keys, "box_format": "..."}, ensure_ascii=False)
    return f"Open it with the right one in place of the dots: lyd.load({keys}). The same keys can be saved as a YAML."
