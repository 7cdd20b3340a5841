"""The fixes that a person accepted on the review page: their file, and applying them."""

import hashlib
import os
from collections import defaultdict
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..config.nearby import written_parts
from ..errors import ConfigError, Problem, list_problems
from ..index_ops.repeats import file_digests, identity, joined
from ..io.locations import shared_start
from ..io.text import read_text
from ..structures.columns import Ragged, concat, to_offsets
from ..structures.geometry import box_areas, enclosing_boxes, intersect
from ..structures.index import Index, Objects
from ..structures.outlines import single_rings
from .change_log import Cleaning, about

VERSION = 1
_SAME_BOX = 0.05  # pixels
Box = tuple[float, float, float, float]  # xyxy in pixels


class ReviewedShape(Struct, omit_defaults=True):
    """A label, or what is proposed for one, in the pixels of its image."""

    name: str  # of its class
    box: Box
    points: list[tuple[float, float]] = []  # of a mask's outline, or an oriented box's corners
    keypoints: list[tuple[float, float, float]] = []
    digest: str = ""  # of all of a label's coordinates


class Fix(Struct):
    """One suspect, and what a person made of it."""

    kind: Literal["missing", "wrong_class", "loose", "spurious"]
    file: str
    sha1: str  # of the image's file
    size: tuple[int, int]
    label: ReviewedShape | None  # None if it is missing
    proposal: ReviewedShape | None  # None if the label is spurious
    neighbours: list[ReviewedShape]  # of a missing label: those that its box overlaps
    decision: Literal["accepted", "rejected", "open"] = "open"


class Fixes(Struct):
    """The file that the review page saves."""

    version: int
    task: str
    names: list[str]  # the classes that were reviewed
    fixes: list[Fix]


def labels_at(index: Index, row: int, size: tuple[int, int], box: Box) -> dict[int, ReviewedShape]:
    """Return the labels of one sample that overlap `box`, by their positions among all objects."""
    objects = index.objects.values
    start, end = index.objects.offsets[row : row + 2].tolist()
    boxes = objects.boxes[start:end].astype(np.float64) * (*size, *size)
    shapes = {}
    for at in (start + np.flatnonzero(box_areas(intersect(boxes, np.array(box))) > 0)).tolist():
        digest = hashlib.sha1(repr(identity(objects, at)[1:]).encode()).hexdigest()[:16]
        name = index.schema.names[objects.labels[at]]
        shapes[at] = ReviewedShape(name, tuple(boxes[at - start].round(3).tolist()), digest=digest)
    return shapes


def read_fixes(path: str | os.PathLike[str]) -> Fixes:
    """Return the fixes in the file that a review page saved."""
    file = Path(path).expanduser()
    try:
        document = msgspec.json.decode(read_text(str(file)), type=Fixes)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{file} is not the fixes.json that a review page saves: {error}.") from None
    if document.version != VERSION:
        raise ConfigError(f"{file}: `version` is {document.version}, and this release reads {VERSION}.")
    return document


def with_fixes(indexes: dict[str, Index], document: Fixes, ledger: Cleaning) -> dict[str, Index]:
    """Return the splits with the accepted fixes. Raise if any no longer fits them."""
    places_of = defaultdict(list)
    for split, index in indexes.items():
        for row, digest in enumerate(file_digests(index)):
            places_of[digest.hex()].append((index.images.name(row), split, row))

    edits = {split: _Edits(index, document, ledger) for split, index in indexes.items()}
    refusals = []
    fixes_of = defaultdict(list)
    for fix in document.fixes:
        fixes_of[fix.sha1].append(fix)
    for sha1, fixes in fixes_of.items():
        copies = places_of[sha1]
        accepted = [fix for fix in fixes if fix.decision == "accepted"]
        if not copies:
            cause = "the dataset has no such image, or it has changed, or its labels cannot be read"
            refusals += [Problem(fix.file, None, cause) for fix in accepted]
            continue
        own_copy = {fix.file: _nearest_path(fix.file, [name for name, _, _ in copies]) for fix in fixes}
        for name, split, row in copies:
            # A copy that nobody decided on follows one that somebody did, since it may be the copy that is kept.
            is_reviewed = name in own_copy.values()
            files = [file for file in own_copy if own_copy[file] == name] or list(own_copy)
            causes = [edits[split].apply(fix, row) for fix in accepted if fix.file == files[0]]
            refusals += [Problem(name, None, cause) for cause in causes if cause and is_reviewed]
    if refusals:
        raise ConfigError(
            f"Nothing was written, since {len(refusals):,} of the fixes no longer fit the dataset:\n"
            f"{list_problems(refusals)}\nApply them to the version that was reviewed, or review this one."
        )
    return {split: own.result() for split, own in edits.items()}


def _nearest_path(path: str, others: list[str]) -> str:
    """Return the one of `others` that ends most like `path`, which may be of another machine."""
    backwards = written_parts(path)[::-1]
    return max(others, key=lambda other: len(shared_start([backwards, written_parts(other)[::-1]])))


class _Edits:
    """The changes to one split, given the file that they come from."""

    def __init__(self, index: Index, document: Fixes, ledger: Cleaning) -> None:
        self._index = index
        self._is_same_task = document.task == index.schema.task
        self._task = document.task
        self._names = set(document.names)
        self._cured: set[tuple[str, int]] = set()  # the lines of the labels that are redrawn or removed
        self._ledger = ledger
        self._is_kept = np.ones(len(index.objects.values), bool)
        self._added: list[tuple[int, Objects]] = []

    def apply(self, fix: Fix, row: int) -> str | None:
        """Make one fix to a sample, or return why it cannot be made."""
        index = self._index
        label, proposal = fix.label, fix.proposal
        if (label is None) != (fix.kind == "missing") or (proposal is None) != (fix.kind == "spurious"):
            return f"the fix lacks a part that the kind {fix.kind} needs, or has one too many"
        for shape in filter(None, (label, proposal)):
            if shape.name not in index.schema.names:
                return f"the dataset has no class {shape.name!r}. If it was renamed for the review, rename it here too"
        if fix.kind in ("missing", "loose") and not self._is_same_task:
            return f'the proposal is for the task {self._task}, and not {index.schema.task}. Pass task="{self._task}"'

        if label is None:
            assert proposal is not None
            near = labels_at(index, row, fix.size, proposal.box)
            present = [each for each in near.values() if each.name in self._names]
            is_known = [any(self._is_same(each, known) for known in fix.neighbours) for each in present]
            if len(present) != len(fix.neighbours) or not all(is_known):
                return f"the labels around the missing {_described(proposal)} have changed"
            self._add(row, self._drawn(proposal, fix.size), "added", _described(proposal))
            return None

        near = labels_at(index, row, fix.size, label.box)
        repeats = [at for at, each in near.items() if self._is_kept[at] and self._is_same(each, label)]
        if not repeats:
            return f"the label {_described(label)} has changed, or is gone"
        self._is_kept[repeats] = False  # a row that is written twice is one label
        old = index.objects.values.take(np.array(repeats[:1]))
        if old.lines is not None and fix.kind != "wrong_class":
            self._cured.add((index.label_files[row], int(old.lines[0])))
        if proposal is None:
            self._ledger.add("removed", [about(index.images.name(row), _described(label))])
        elif fix.kind == "wrong_class":
            labels = np.array([index.schema.names.index(proposal.name)], np.int32)
            self._add(
                row, old.replace(labels=labels), "relabelled", f"{_described(label)} is now {proposal.name}"
            )
        else:
            new = self._drawn(proposal, fix.size).replace(
                labels=old.labels,
                ids=old.ids,
                difficult=old.difficult,
                attributes=old.attributes,
                keypoints=old.keypoints,
            )
            self._add(row, new, "moved", f"{_described(label)} is now {_described(proposal)}")
        return None

    def _is_same(self, label: ReviewedShape, reviewed: ReviewedShape) -> bool:
        is_in_place = np.abs(np.subtract(label.box, reviewed.box)).max() <= _SAME_BOX
        has_more_than_a_box = self._is_same_task and self._task != "detect"
        return (
            label.name == reviewed.name
            and is_in_place
            and (label.digest == reviewed.digest or not has_more_than_a_box)
        )

    def _add(self, row: int, objects: Objects, kind: str, cause: str) -> None:
        self._added.append((row, objects))
        self._ledger.add(kind, [about(self._index.images.name(row), cause)])

    def _drawn(self, shape: ReviewedShape, size: tuple[int, int]) -> Objects:
        """Return a proposal as one object of the split's task."""
        schema = self._index.schema

        def fractions(points: object) -> NDArray[np.float32]:
            return (np.array(points).reshape(1, -1, 2) / size).astype(np.float32)

        labels = np.array([schema.names.index(shape.name)], np.int32)
        drawn = Objects(labels, fractions(shape.box).reshape(1, 4))
        if self._index.objects.values.from_polygon is not None:
            drawn = drawn.replace(from_polygon=np.array([schema.kind.has_masks]))
        if schema.kind.has_corners:
            drawn = drawn.replace(
                corners=fractions(shape.points), boxes=enclosing_boxes(fractions(shape.points)).clip(0, 1)
            )
        if schema.kind.has_masks:
            polygon = Ragged(fractions(shape.points)[0], to_offsets([len(shape.points)]))
            drawn = drawn.replace(
                outlines=single_rings(polygon), boxes=enclosing_boxes(fractions(shape.points))
            )
        if schema.skeleton:
            keypoints = np.array([shape.keypoints]) / (*size, 1)
            drawn = drawn.replace(keypoints=keypoints.astype(np.float32))
        return drawn

    def result(self) -> Index:
        """Return the split with all fixes made. New and changed labels come last in their images."""
        index = self._index
        rows = np.array([row for row, _ in self._added], np.int64)
        values = concat([index.objects.values, *(objects for _, objects in self._added)])
        counts = np.concatenate([index.objects.counts, np.ones(len(rows), np.int64)])
        owners = np.concatenate([np.arange(len(index)), rows])
        problems = tuple(each for each in index.problems if (each.file, each.line) not in self._cured)
        entries = index.take(owners).replace(objects=Ragged(values, to_offsets(counts)), problems=problems)
        return joined(
            entries, owners, np.arange(len(index)), np.append(self._is_kept, np.ones(len(rows), bool))
        )


def _described(shape: ReviewedShape) -> str:
    return "{} at ({:.0f}, {:.0f}, {:.0f}, {:.0f})".format(shape.name, *shape.box)
