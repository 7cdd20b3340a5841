"""The record of all that `clean` or `update` changed, and of all that it left to a person."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import Problem, shown
from ..io.locations import folder_of, prefix_of
from ..io.text import printable

LOG_NAME = "changes.log"
NEW = "the new images"  # in place of a split, for those that have none yet
_LEFT_EXAMPLES = 3  # of each kind, on the screen
_CLASS_EXAMPLES = 8
_TABLE_ROWS = 12
_WIDEST_NAME = 24  # characters
_LABEL_CHANGES = {
    "added": "Labels added to existing images",
    "removed": "Labels removed",
    "moved": "Labels moved or reshaped",
    "relabelled": "Labels that have another class",
}

# The heading of each kind of entry, in the order in which they are listed.
_CHANGES = {
    "new_image": "New images",
    **_LABEL_CHANGES,
    "regions": "Images that have other unlabelled regions",
    "unreadable": "Images left out, since they are missing or cannot be read",
    "unlisted": "Images left out with any labels that they have, since they are in no split",
    "repeated_row": "Repeated rows removed",
    "repeated_image": "Repeated images removed",
    "leak": "Images taken out of a split, since another has a copy",
    "no_area": "Objects of no area removed",
    "clipped": "Boxes cut at the edge of their image",
    "cut_polygon": "Polygons cut at the edge of their image",
    "rectangle": "Boxes written as rectangular polygons, since the task is segment",
    "background": "Images that had no label file, and are now marked as background",
    "fields": "Fields left out",
    "class": "Classes added, dropped, renamed or renumbered",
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
    "unsaid": "Images that keep labels of which the newer source says nothing",
    "rival": "New labels on old ones of a class that the newer source lacks; both are kept",
    "look_alike": "New images that look like old ones, and are kept beside them with their own labels",
    "other_split": "Images that the newer source has in another split",
    "overhang": "Polygons and oriented boxes that still reach past the edge of their image",
    "near_leak": "Images in different splits that look alike",
    "near_image": "Images in one split that look alike",
    "near_row": "Nearly equal boxes of one class",
    "note": "Other notes on the source",
}


@dataclass
class Cleaning:
    """What `clean` did. Each entry names a file of the source, and its `kind` says what happened."""

    _HELD_BACK = "which are not in the result"

    yaml: Path | None = None  # opens the result, if one was written
    log: Path | None = None  # holds `str(self)`
    format: str = ""
    images: dict[str, int] = field(default_factory=dict)  # by split
    linked: int = 0  # images that are hard links to the source's files
    changes: list[Problem] = field(default_factory=list)
    left: list[Problem] = field(default_factory=list)  # for a person to judge
    notes: list[str] = field(default_factory=list)  # what was taken for granted
    folders: list[str] = field(default_factory=list)  # paths on the screen start in these

    def add(self, kind: str, entries: Iterable[Problem]) -> None:
        """Record entries of one kind."""
        listed = self.changes if kind in _CHANGES else self.left
        listed.extend(replace(entry, kind=kind, fatal=False) for entry in entries)

    def forget_repeats(self) -> None:
        """Keep only the first of equal entries."""
        self.changes = list(dict.fromkeys(self.changes))
        self.left = list(dict.fromkeys(self.left))

    def __str__(self) -> str:
        lines = _section("Changed", _CHANGES, self.changes) + _section(
            "Left for you to judge", _LEFT, self.left
        )
        return "\n".join(printable(shown(line)) for line in [*lines, *self._totals(), *self.notes])

    def summary(self) -> str:
        """Return what fits a screen: counts and examples, with what needs a person last."""
        lines = _section("Changed", _CHANGES, self.changes, examples=1)
        lines += self._totals()
        if self.yaml is not None:
            places = [f"Open the result with {self.yaml}", f"Every change is listed in {self.log}"]
        else:
            places = [
                "Nothing was written. To write this version, give it a folder with --out or `destination`."
            ]
        left = [*_section("Left for you to judge", _LEFT, self.left, examples=_LEFT_EXAMPLES), *self.notes]
        lines = [*map(self._shortened, lines), *places, "", *map(self._shortened, left)]
        return "\n".join(printable(shown(line)) for line in lines).rstrip()

    def _shortened(self, line: str) -> str:
        for folder in self.folders:
            if folder != folder_of(folder):
                line = line.replace(prefix_of(folder), "")
        return line

    def _totals(self) -> list[str]:
        images = ", ".join(f"{count:,} {split}" for split, count in self.images.items())
        lines = [f"Wrote {images} images as {self.format}; {self.linked:,} are hard links to the source's."]
        if self.yaml is None:
            lines = [f"It would have {images} images."]
        lines.append(f"Changes: {len(self.changes):,}. Left for you to judge: {len(self.left):,}.")
        held_back = {entry.image for entry in self.left if entry.kind == "held_back" and entry.image}
        if held_back:
            lines.append(f"Images held back, {self._HELD_BACK}: {len(held_back):,}.")
        return lines


@dataclass
class Update(Cleaning):
    """What `update` did, or would do."""

    _HELD_BACK = "which keep any older labels or else are not in the result"

    new_images: Counter[str] = field(default_factory=Counter)  # by split
    labels: Counter[tuple[str, str, str]] = field(
        default_factory=Counter
    )  # by split, class and kind of change

    def count(self, split: str, name: str, kind: str, entry: Problem) -> None:
        """Record that a label of the class `name` was added, removed, moved or relabelled."""
        if split != NEW:  # an image that is new counts once, with its last labels
            self.labels[split, name, kind] += 1
        self.changes.append(entry if entry.kind == kind else replace(entry, kind=kind))

    def _totals(self) -> list[str]:
        new_images = ", ".join(f"{count:,} in {split}" for split, count in sorted(self.new_images.items()))
        return [*self._table(), f"New images: {new_images or 'none'}.", *super()._totals()]

    def _table(self) -> list[str]:
        """Return the changed labels by class and split. The rows with the fewest changes are summed."""
        if not self.labels:
            return ["No label changes."]
        totals = Counter[tuple[str, str]]()
        for (split, name, _), count in self.labels.items():
            totals[name, split] += count
        listed = {place for place, _ in totals.most_common(_TABLE_ROWS)}
        rows: dict[tuple[str, str], Counter[str]] = {place: Counter() for place in sorted(listed)}
        for (split, name, kind), count in sorted(self.labels.items()):
            rows.setdefault((name if (name, split) in listed else "(others)", split), Counter())[kind] += (
                count
            )
        cells = [(" ".join(name.split())[:_WIDEST_NAME], split, row) for (name, split), row in rows.items()]
        width = max(len("class"), *(len(name) for name, _, _ in cells))
        lines = [f"{'class':{width}}  {'split':8}" + "".join(f"{kind:>11}" for kind in _LABEL_CHANGES)]
        for name, split, row in cells:
            lines.append(
                f"{name:{width}}  {split:8}" + "".join(f"{row[kind]:>11,}" for kind in _LABEL_CHANGES)
            )
        return [*lines, ""]


def about(image: str, cause: str) -> Problem:
    """Return an entry about a whole image."""
    return Problem(image, None, cause, image=image)


def _section(
    title: str, headings: dict[str, str], entries: list[Problem], examples: int | None = None
) -> list[str]:
    """Return the entries by kind: all of them, or no more than so many `examples` of each."""
    if not entries:
        return []
    lines = [title, "=" * len(title)]
    for kind, heading in headings.items():
        of_kind = [entry for entry in entries if entry.kind == kind]
        if of_kind:
            listed = of_kind[: _CLASS_EXAMPLES if examples and kind == "class" else examples]
            more = ", such as" if len(listed) < len(of_kind) else ""
            lines += [f"{heading}: {len(of_kind):,}{more}", *(f"  {entry}" for entry in listed)]
            lines += [""] if examples is None else []
    return lines if examples is None else [*lines, ""]
