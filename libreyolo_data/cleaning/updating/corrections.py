"""Putting newer labels in place of older ones, and listing how they differ."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from ...errors import ConfigError, Problem
from ...index_ops.differences import SAME_PLACE, Differences, differences
from ...index_ops.repeats import joined
from ...io.locations import name_of
from ...reading.reading import labelled_view
from ...structures.columns import Rows
from ...structures.index import Index
from ...structures.unlabelled import unlabelled_classes
from ..change_log import NEW, Update, about
from ..repeats import labels_of


def corrected(both: Index, known: int, digests: list[bytes], homes: list[str], ledger: Update) -> Index:
    """Return the first `known` samples, with the labels of those later ones that have the same files.

    Args:
        digests, homes: Of each sample, the digest of its file and the name of its split.
    """
    pairs = _pairs(both, known, digests, homes, ledger)
    # A sample may correct several copies of its image, and each gets its own.
    entries = both.take(np.concatenate([np.arange(known), pairs[:, 1]]))
    old_rows = pairs[:, 0]
    new_rows = known + np.arange(len(pairs))
    owners = np.concatenate([np.arange(known), old_rows])

    if entries.schema.maps:
        is_changed = _changed_maps(entries, old_rows, new_rows, homes, ledger)
        is_new = entries.objects.owners >= known
        is_kept = is_new == np.isin(owners, old_rows[is_changed])[entries.objects.owners]
    else:
        found = _differences(entries, old_rows, new_rows)
        _record(entries, owners, found, homes, ledger)
        is_changed = found.images
        changed = np.concatenate([found.moved, found.relabelled])
        is_kept = entries.objects.owners < known
        is_kept[np.append(found.removed, changed[:, 0])] = False
        is_kept[np.append(found.added, changed[:, 1])] = True
        entries = _with_inherited(entries, changed)
        _record_rivals(entries, old_rows, new_rows, is_kept, ledger)
        entries = _without_replaced_regions(entries, old_rows, new_rows, ledger)

    keeps_some = np.isin(old_rows, entries.objects.owners[is_kept])
    for row in old_rows[keeps_some & (entries.objects.counts[new_rows] == 0)].tolist():
        cause = "has no object in the newer source, and keeps those of classes that the source lacks"
        ledger.add("unsaid", [about(entries.images.name(row), cause)])
    for old_row, new_row in zip(old_rows[is_changed & keeps_some], new_rows[is_changed & keeps_some]):
        _check_same_view(entries, old_row, new_row)
    label_rows = np.arange(known)
    label_rows[old_rows[is_changed]] = new_rows[is_changed]
    result = joined(entries, owners, label_rows, is_kept)
    old = entries.take(np.arange(known))
    return result.replace(images=old.images, ids=old.ids, swapped=old.swapped, pixel_ranges=old.pixel_ranges)


def _differences(entries: Index, old_rows: Rows, new_rows: Rows) -> Differences:
    """Compare the (P,) old and new samples in what the newer source speaks of."""
    objects = entries.objects.values
    is_new = np.isin(entries.objects.owners, new_rows)
    is_labelled = ~unlabelled_classes(entries, new_rows)
    is_labelled[np.searchsorted(new_rows, entries.objects.owners[is_new]), objects.labels[is_new]] = True
    # Most formats cannot hold these flags, so a source that has none says nothing by that.
    positions = np.arange(len(objects))
    if objects.crowds is not None and not objects.crowds[is_new].any():
        positions = np.flatnonzero(~objects.crowds)
    if objects.difficult is not None and not objects.difficult[is_new].any():
        objects = objects.replace(difficult=None)
    compared = entries.objects.holding(objects).filter(np.isin(np.arange(len(objects)), positions))
    pairs = np.column_stack([old_rows, new_rows])
    found = differences(
        entries.replace(objects=compared), pairs, is_labelled, np.full(len(pairs), SAME_PLACE)
    )
    removed, added, moved, relabelled = (positions[rows] for rows in found[:-1])
    return Differences(removed, added, moved, relabelled, found.images)


def _with_inherited(entries: Index, changed: Rows) -> Index:
    """Give the later of each (M, 2) labels the earlier one's id, and its attributes if it has none."""
    objects = entries.objects.values
    sources = np.arange(len(objects))
    sources[changed[:, 1]] = changed[:, 0]
    if objects.ids is not None:
        objects = objects.replace(ids=objects.ids[sources])
    if objects.attributes is not None:
        sources[objects.attributes.filled] = np.flatnonzero(objects.attributes.filled)
        objects = objects.replace(attributes=objects.attributes.take(sources))
    return entries.replace(objects=entries.objects.holding(objects))


def _without_replaced_regions(entries: Index, old_rows: Rows, new_rows: Rows, ledger: Update) -> Index:
    """Return `entries` without the old samples' unlabelled shapes, if the newer source has such shapes too."""
    shapes = entries.unlabelled_shapes
    if shapes is None or not shapes.counts[new_rows].any():
        return entries
    for old_row, new_row in zip(old_rows.tolist(), new_rows.tolist()):
        old, new = shapes[old_row].values, shapes[new_row].values
        if old.shape != new.shape or not np.allclose(old, new, rtol=0, atol=SAME_PLACE):
            cause = f"had {len(shapes[old_row])}, and now has {len(shapes[new_row])} as the newer source draws them"
            ledger.add("regions", [about(entries.images.name(old_row), cause)])
    return entries.replace(unlabelled_shapes=shapes.filter(~np.isin(shapes.owners, old_rows)))


def _record_rivals(
    entries: Index, old_rows: Rows, new_rows: Rows, is_kept: NDArray[np.bool_], ledger: Update
) -> None:
    """Record the new labels that lie on one of a class which their source lacks. They may be meant to replace it."""
    is_unlabelled = unlabelled_classes(entries, new_rows)
    pairs = np.column_stack([old_rows, new_rows])[is_unlabelled.any(axis=1)]
    kept = entries.replace(objects=entries.objects.filter(is_kept))
    found = differences(
        kept, pairs, np.ones((len(pairs), is_unlabelled.shape[1]), bool), np.zeros(len(pairs))
    )
    names = [entries.schema.names[label] for label in kept.objects.values.labels.tolist()]
    old_owners, new_owners = kept.objects.owners[found.relabelled.T]
    is_rival = is_unlabelled[
        np.searchsorted(new_rows, new_owners), kept.objects.values.labels[found.relabelled[:, 0]]
    ]
    for (old, new), row in zip(found.relabelled[is_rival].tolist(), old_owners[is_rival].tolist()):
        cause = f"a new {names[new]} lies on a {names[old]}; if it replaces that, pass complete=True"
        ledger.add("rival", [about(entries.images.name(row), cause)])


def _pairs(both: Index, known: int, digests: list[bytes], homes: list[str], ledger: Update) -> Rows:
    """Return (P, 2) each known sample that has newer labels, and the sample that has those."""
    names = list(both.images.names)
    says_something = both.label_files.filled | (both.objects.counts > 0) | (not both.schema.kind.has_boxes)
    new_rows_of = defaultdict(list)
    for row in range(known, len(both)):
        new_rows_of[digests[row]].append(row)

    pairs = []
    for row in range(known):
        copies = new_rows_of.get(digests[row], []) if digests[row] else []
        candidates = [copy for copy in copies if says_something[copy]]
        if copies and not candidates and both.objects.offsets[row] < both.objects.offsets[row + 1]:
            ledger.add(
                "unsaid", [about(names[copies[0]], f"has no label file, so {names[row]} keeps its labels")]
            )
        if len(candidates) > 1:
            candidates = [
                copy for copy in candidates if name_of(names[copy]) == name_of(names[row])
            ] or candidates
            candidates = [copy for copy in candidates if homes[copy] == homes[row]] or candidates
            _check_agree(both, candidates)
        if candidates:
            pairs.append((row, candidates[0]))
            if homes[row] != homes[candidates[0]] and NEW not in (homes[row], homes[candidates[0]]):
                cause = f"stays in {homes[row]}, though the newer source has it in {homes[candidates[0]]}"
                ledger.add("other_split", [about(names[row], cause)])
    return np.array(pairs, np.int64).reshape(-1, 2)


def _check_agree(index: Index, copies: list[int]) -> None:
    first, *others = copies
    for other in others:
        if labels_of(index, other) != labels_of(index, first):
            raise ConfigError(
                f"{index.label_files[first]} and {index.label_files[other]} label the same image differently, "
                f"{index.images.name(first)}, so it is not clear which is the newer. Remove one set of its labels."
            )


def _check_same_view(index: Index, old_row: int, new_row: int) -> None:
    differs = labelled_view(index, old_row) != labelled_view(index, new_row)
    if differs and index.images.read(old_row) == index.images.read(
        new_row
    ):  # or else one is the upright copy
        raise ConfigError(
            f"{index.images.name(old_row)} is a turned photo. Of its old and new labels, one set is for the stored "
            "pixels and one for the upright ones, so they cannot be joined. Export all of its classes together."
        )


def _changed_maps(
    entries: Index, old_rows: Rows, new_rows: Rows, homes: list[str], ledger: Update
) -> NDArray[np.bool_]:
    """Return which (P,) samples have other per-pixel targets, and record those."""
    pairs = zip(old_rows.tolist(), new_rows.tolist())
    is_changed = np.array([labels_of(entries, old) != labels_of(entries, new) for old, new in pairs], bool)
    for row in old_rows[is_changed].tolist():
        ledger.count(
            homes[row], "whole targets", "relabelled", about(entries.images.name(row), "has a new target")
        )
    return is_changed


def _record(entries: Index, owners: Rows, found: Differences, homes: list[str], ledger: Update) -> None:
    """Record each label that differs, under its image in the older dataset."""
    objects = entries.objects.values
    image_rows = owners[entries.objects.owners].tolist()
    images = list(entries.images.names)
    names = [entries.schema.names[label] for label in objects.labels.tolist()]

    def place(at: int) -> str:
        if not entries.schema.kind.has_boxes:
            return ""
        return " at ({:.3f}, {:.3f}, {:.3f}, {:.3f})".format(*objects.boxes[at].tolist())

    def count(kind: str, at: int, cause: str) -> None:
        row = image_rows[at]
        ledger.count(homes[row], names[at], kind, Problem(images[row], None, cause, kind, image=images[row]))

    for at in found.removed.tolist():
        count("removed", at, f"{names[at]}{place(at)}")
    for at in found.added.tolist():
        count("added", at, f"{names[at]}{place(at)}")
    for old, new in found.moved.tolist():
        change = (
            "has other points, flags or attributes" if place(old) == place(new) else f"is now{place(new)}"
        )
        count("moved", old, f"{names[old]}{place(old)} {change}")
    for old, new in found.relabelled.tolist():
        count("relabelled", old, f"{names[old]}{place(old)} is now {names[new]}{place(new)}")
