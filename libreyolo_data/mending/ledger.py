"""The record of all that `clean` changed, and of all that it left to a person."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import Problem, shown
from ..io.text import printable

LOG_NAME = "changes.log"

# The heading of each kind of entry, in the order in which they are listed.
_CHANGES = {
    "unreadable": "Images left out, since they are missing or cannot be read",
    "unlisted": "Images left out with any labels that they have, since they are in no split",
    "repeated_row": "Repeated rows removed",
    "repeated_image": "Repeated images removed",
    "leak": "Images taken out of a split, since another has their twin",
    "no_area": "Objects of no area removed",
    "clipped": "Boxes cut at the edge of their image",
    "cut_polygon": "Polygons cut at the edge of their image",
    "rectangle": "Boxes written as rectangular polygons, since the task is segment",
    "background": "Images that had no label file, and are now marked as background",
    "fields": "Fields left out",
    "class": "Classes dropped, renamed or renumbered",
    "new_id": "Annotations that got a new id",
    "new_name": "Images that got a new name",
    "reencoded": "Images encoded again, so that other readers see them right",
    "layout": "Changes of format, task and splits",
}
_LEFT = {
    "unread_split": "Splits that cannot be read, and are not in the result",
    "held_back": "Faults that keep an image or its labels out of the result until you correct the source",
    "labels_differ": "Copies of one image whose labels differ",
    "held_twin": "Copies of an image that another split holds back",
    "overhang": "Polygons and oriented boxes that still reach past the edge of their image",
    "near_leak": "Images in different splits that look alike",
    "near_image": "Images in one split that look alike",
    "near_row": "Nearly equal boxes of one class",
    "note": "Other notes on the source",
}


@dataclass
class Cleaning:
    """What `clean` did. Each entry names a file of the source, and its `kind` says what happened."""

    yaml: Path  # opens the result
    log: Path  # holds `str(self)`
    format: str = ""
    images: dict[str, int] = field(default_factory=dict)  # by split
    linked: int = 0  # images that are hard links to the source's files
    changes: list[Problem] = field(default_factory=list)
    left: list[Problem] = field(default_factory=list)  # for a person to judge

    def add(self, kind: str, entries: Iterable[Problem]) -> None:
        """Record entries of one kind."""
        listed = self.changes if kind in _CHANGES else self.left
        listed.extend(replace(entry, kind=kind, fatal=False) for entry in entries)

    def forget_repeats(self) -> None:
        """Keep only the first of equal entries."""
        self.changes = list(dict.fromkeys(self.changes))
        self.left = list(dict.fromkeys(self.left))

    def __str__(self) -> str:
        lines = _section("Changed", _CHANGES, self.changes)
        lines += _section("Left for you to judge", _LEFT, self.left)
        images = ", ".join(f"{count:,} {split}" for split, count in self.images.items())
        lines.append(
            f"Wrote {images} images as {self.format}; {self.linked:,} are hard links to the source's."
        )
        lines.append(f"Changes: {len(self.changes):,}. Left for you to judge: {len(self.left):,}.")
        held_back = {entry.image for entry in self.left if entry.kind == "held_back" and entry.image}
        if held_back:
            lines.append(f"Images held back, which are not in the result: {len(held_back):,}.")
        return "\n".join(printable(shown(line)) for line in lines)


def about(image: str, cause: str) -> Problem:
    """Return an entry about a whole image."""
    return Problem(image, None, cause, image=image)


def _section(title: str, headings: dict[str, str], entries: list[Problem]) -> list[str]:
    if not entries:
        return []
    lines = [title, "=" * len(title)]
    for kind, heading in headings.items():
        of_kind = [f"  {entry}" for entry in entries if entry.kind == kind]
        if of_kind:
            lines += [f"{heading}: {len(of_kind):,}", *of_kind, ""]
    return lines
