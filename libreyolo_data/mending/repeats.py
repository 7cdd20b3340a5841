"""Removing rows and images that say nothing new. Only what is exactly the same counts."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ..curate.repeats import identity
from ..structures.index import Index, Objects
from .ledger import Cleaning, about

Digests = dict[str, NDArray[np.bytes_]]  # by split, the (n,) digest of each image's file
_Place = tuple[str, int]  # a split, and a row of it
_DISJOINT = ("test", "val", "train")  # the splits that must share no image


def without_repeated_rows(index: Index, ledger: Cleaning) -> Index:
    """Return `index` without the objects that equal an earlier one of their image in every way."""
    objects = index.objects.values
    owners = index.objects.owners
    seen = set()
    is_repeat = np.zeros(len(objects), bool)
    for row in _rows_that_share_a_box(objects, owners).tolist():
        key = (owners[row], _label(objects, row))
        is_repeat[row] = key in seen
        seen.add(key)
    if not is_repeat.any():
        return index
    ledger.add(
        "repeated_row", index.object_problems(np.flatnonzero(is_repeat), "", "repeats an earlier object")
    )
    return index.replace(objects=index.objects.filter(~is_repeat))


def _rows_that_share_a_box(objects: Objects, owners: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, in order, the few objects whose image has another with the same class and box."""
    table = np.column_stack([owners.astype(np.int32), objects.labels, objects.boxes.view(np.int32)])
    keys = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}").ravel()
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return np.flatnonzero(sizes[groups] > 1)


def _label(objects: Objects, row: int) -> tuple[object, ...]:
    """Return all that one object says, apart from its id."""
    flags = [column is not None and bool(column[row]) for column in (objects.crowds, objects.difficult)]
    attributes = "" if objects.attributes is None else objects.attributes[row]
    files = objects.mask_files
    mask = files.read(row) if files is not None and files.paths[row] else b""
    mask_value = 0 if objects.mask_values is None else int(objects.mask_values[row])
    shape = tuple(part for part in identity(objects, row) if part)  # a split may lack a column that is blank
    return (shape, *flags, attributes, mask, mask_value)


def _labels(index: Index, row: int) -> frozenset[object]:
    """Return all that the objects of one image say, in no order."""
    start, end = index.objects.offsets[row : row + 2].tolist()
    return frozenset(_label(index.objects.values, at) for at in range(start, end))


def images_to_keep(
    indexes: dict[str, Index], digests: Digests, ledger: Cleaning
) -> dict[str, NDArray[np.bool_]]:
    """Return which (n,) images of each split are neither a repeat within it nor a leak from another."""
    copies = Counter[bytes]()
    for of_split in digests.values():
        copies.update(of_split.tolist())
    places_of: dict[tuple[str, bytes], list[_Place]] = {}
    for split in _by_claim(digests):
        # Any other split, such as `trainval`, shares images by design, and is compared only with itself.
        circle = "" if split in _DISJOINT else split
        for row, digest in enumerate(digests[split].tolist()):
            if copies[digest] > 1:
                places_of.setdefault((circle, digest), []).append((split, row))

    is_kept = {split: np.ones(len(index), bool) for split, index in indexes.items()}
    for places in places_of.values():
        for split, row in _surplus(places, indexes, ledger):
            is_kept[split][row] = False
    return is_kept


def _by_claim(digests: Digests) -> list[str]:
    """Return the splits, so that an image which several have stays in the first of them."""
    order = [split for split in _DISJOINT if split in digests]
    # Many a YAML names train as its val, or val as its test. Taking the twins out of it would leave nothing.
    for split in order[1:]:
        before = [digests[other] for other in order[: order.index(split)]]
        if np.isin(digests[split], np.concatenate(before)).all():
            order.remove(split)
            order.insert(0, split)
    return order + [split for split in digests if split not in order]


def _surplus(places: list[_Place], indexes: dict[str, Index], ledger: Cleaning) -> list[_Place]:
    """Return the copies of one file that are to go, and record why. The first of `places` stays."""
    home, first_row = places[0]
    first = indexes[home].images.name(first_row)
    kept = {_labels(indexes[home], first_row): first}
    surplus = []
    for split, row in places[1:]:
        name = indexes[split].images.name(row)
        labels = _labels(indexes[split], row)
        if labels not in kept:
            outcome = "both are kept" if split == home else f"only those in {home} are kept"
            cause = f"is the same file as {first}, with other labels; {outcome}"
            ledger.add("labels_differ", [about(name, cause)])
        if split != home:
            ledger.add("leak", [about(name, f"taken out of {split}, since {home} has it as {first}")])
            surplus.append((split, row))
        elif labels in kept:
            ledger.add("repeated_image", [about(name, f"repeats {kept[labels]} in {split}")])
            surplus.append((split, row))
        else:
            kept[labels] = name
    return surplus
