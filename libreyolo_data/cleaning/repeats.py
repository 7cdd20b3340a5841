"""Removing rows and images that say nothing new. Only what is exactly the same counts."""

import contextlib
import hashlib
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ..errors import ImageError
from ..index_ops.differences import pixel_mask
from ..index_ops.repeats import identity
from ..io.stores import ByteStore
from ..reading.reading import eighth_size, read_sample
from ..structures.index import Files, Index, Objects
from .change_log import Cleaning, about

Digests = dict[str, NDArray[np.bytes_]]  # by split, the (n,) digest of each image's file
_Place = tuple[str, int]  # a split, and a row of it
_DISJOINT = ("test", "val", "train")  # the splits that must share no image


def without_repeated_rows(index: Index, ledger: Cleaning) -> Index:
    """Return `index` without the objects that equal an earlier one of their image in every way."""
    if index.schema.maps:  # outlines are painted in order, so a repeat may cover what lies between
        return index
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
    shape = tuple(part for part in identity(objects, row) if part)  # a split may lack a column that is blank
    return (shape, *flags, attributes, pixel_mask(objects, row))


def labels_of(index: Index, row: int) -> frozenset[object]:
    """Return all that the objects or the per-pixel targets of one image say, in no order."""
    if index.schema.maps:
        maps = read_sample(index, row, eighth_size).maps
        return frozenset(enumerate(hashlib.blake2b(values.tobytes()).digest() for values in maps))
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
    """Return the copies of one file that are to go, and record why. The first that has objects stays."""
    labelled = [(split, row) for split, row in places if labels_of(indexes[split], row)]
    home = (labelled or places)[0][0]
    places = sorted(places, key=lambda place: place[0] != home)
    first_row = places[0][1]
    first = indexes[home].images.name(first_row)
    kept = {labels_of(indexes[home], first_row): first}
    surplus = []
    for split, row in places[1:]:
        name = indexes[split].images.name(row)
        labels = labels_of(indexes[split], row)
        is_unlabelled = not labels and not indexes[split].label_files[row]
        if labels not in kept and (split == home or not is_unlabelled):
            outcome = "both are kept" if split == home else f"only those in {home} are kept"
            cause = f"is the same file as {first}, with other labels; {outcome}"
            ledger.add("labels_differ", [about(name, cause)])
        if split != home:
            twin = f"{home} lists it too" if name == first else f"{home} has it as {first}"
            reason = _reason_to_yield(split, home, lacks_labels=bool(labelled) and not labels)
            ledger.add("leak", [about(name, f"taken out of {split}, since {twin}{reason}")])
            surplus.append((split, row))
        elif labels in kept:
            is_same_path = kept[labels] == name
            cause = f"is listed again in {split}" if is_same_path else f"repeats {kept[labels]} in {split}"
            ledger.add("repeated_image", [about(name, cause)])
            surplus.append((split, row))
        else:
            kept[labels] = name
    return surplus


def _reason_to_yield(split: str, home: str, lacks_labels: bool) -> str:
    """Return why `split` loses an image to `home`, where it is usually the other way round."""
    if _DISJOINT.index(home) < _DISJOINT.index(split):
        return ""
    if lacks_labels:
        return f", with labels that {split} lacks"
    return f", and {home} would be empty without the images that it shares"


def record_twins_of_held_back(
    held_back: dict[str, list[str]],
    indexes: dict[str, Index],
    digests: Digests,
    store: ByteStore,
    ledger: Cleaning,
) -> None:
    """Record the images that stay, although another split has the same file among those that are `held_back`."""
    places_of: dict[bytes, list[tuple[str, str]]] = {}
    for split in _DISJOINT:
        for image in held_back.get(split, []):
            with contextlib.suppress(ImageError):  # an image inside a record is no file
                digest = hashlib.sha1(Files.at([image], store).read(0)).digest()
                # NumPy drops the zeros at the end of the scan's digests.
                places_of.setdefault(digest.rstrip(b"\0"), []).append((split, image))
    for split in [split for split in _DISJOINT if split in indexes]:
        for row, digest in enumerate(digests[split].tolist()):
            for other, image in places_of.get(digest, []):
                if other != split:
                    cause = f"stays in {split}, but is the same file as {image}, which {other} holds back"
                    ledger.add("held_twin", [about(indexes[split].images.name(row), cause)])
