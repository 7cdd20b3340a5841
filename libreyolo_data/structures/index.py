"""One split of a dataset, whatever its format, as flat columns."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import ImageError, Problem
from ..io.images import Header, read_header
from ..io.stores import LOCAL, ByteStore, Span, too_large
from .columns import Ragged, Strings, Table
from .maps import MapKind
from .object_kinds import KIND_OF_TASK, ObjectKind
from .outlines import Outlines

MAX_FILE_BYTES = 2000 << 20  # what one read can return
_HEADER_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class Files(Table):
    """Where encoded images lie."""

    paths: Strings
    spans: np.ndarray | None = None  # (n, 2) int64 offset and length within the file; length 0 for all of it
    titles: Strings | None = None  # what to call those that are only part of a file
    store: ByteStore = LOCAL

    @classmethod
    def at(cls, paths: Iterable[str], store: ByteStore = LOCAL) -> "Files":
        """Return whole files."""
        return cls(Strings(paths), store=store)

    @cached_property
    def names(self) -> Strings:
        """What each is called in messages and in `dataset.files`."""
        if self.titles is None or self.titles.filled.all():
            return self.paths if self.titles is None else self.titles
        return Strings(title or path for title, path in zip(self.titles, self.paths))

    def name(self, row: int) -> str:
        """Return what one is called."""
        return (self.titles is not None and self.titles[row]) or self.paths[row]

    def _span(self, row: int) -> list[int]:
        return [0, 0] if self.spans is None else self.spans[row].tolist()

    def request(self, rows: Sequence[int]) -> None:
        """Have the store begin to fetch some."""
        self.store.request(Span(self.paths[row], *self._span(row)) for row in rows)

    def read(self, row: int, limit: int | None = None) -> bytes:
        """Return the bytes of one, or no more than the first `limit`."""
        path = self.paths[row]
        offset, length = self._span(row)
        try:
            with self.store.open(path) as file:
                length = length or file.seek(0, os.SEEK_END)
                if length > MAX_FILE_BYTES:
                    raise too_large(MAX_FILE_BYTES)
                file.seek(offset)
                return file.read(min(length, limit or length))
        except OSError as error:
            raise ImageError(f"{self.name(row)}: cannot be read ({error.strerror}).") from None

    def read_into(self, row: int, out: np.ndarray) -> bool:
        """Read the start of one straight into the bytes `out`, and return whether that filled them."""
        offset, _ = self._span(row)
        try:
            with self.store.open(self.paths[row]) as file:
                if offset:
                    file.seek(offset)
                return file.readinto(out.data) == len(out)  # type: ignore[attr-defined]
        except OSError:
            return False

    def version(self, row: int) -> tuple[int, int, int, int]:
        """Return what changes whenever the file of one does. Raises `OSError` if that is gone."""
        return self.store.version(self.paths[row])

    def header(self, row: int) -> Header:
        """Return the header of one, reading little more than that if it is a JPEG."""
        data = self.read(row, _HEADER_BYTES)
        if data.startswith(b"\xff\xd8"):
            with contextlib.suppress(ImageError):
                return read_header(data, self.name(row))
        return read_header(data if len(data) < _HEADER_BYTES else self.read(row), self.name(row))


@dataclass(frozen=True, eq=False)
class Objects(Table):
    """Labelled objects. Coordinates are fractions of the image's width and height."""

    labels: np.ndarray  # (N,) int32 class ids
    boxes: np.ndarray  # (N, 4) float32 xyxy
    lines: np.ndarray | None = None  # (N,) int32 line in the label file
    ids: np.ndarray | None = None  # (N,) int64 annotation id or segment id
    areas: np.ndarray | None = None  # (N,) float64 in pixels, as recorded; 0 if not
    crowds: np.ndarray | None = None  # (N,) bool: a region of many objects
    difficult: np.ndarray | None = None  # (N,) bool
    from_polygon: np.ndarray | None = None  # (N,) bool: the box is the extent of a polygon row
    ignored: np.ndarray | None = None  # (N,) bool: kept for export and evaluation, but no training object
    attributes: Strings | None = None  # COCO's `attributes` as JSON text, kept for export; empty if none
    keypoints: np.ndarray | None = None  # (N, K, 3) float32 x, y, visibility
    corners: np.ndarray | None = None  # (N, 4, 2) float32, of an oriented box
    # An instance's mask is one of these three. It has no rings if it is given as pixels.
    outlines: Outlines | None = None
    rles: Strings | None = None  # compressed COCO run lengths
    mask_files: Files | None = None
    mask_values: np.ndarray | None = None  # (N,) int64: its pixels in that file; 0 for all above 0


@dataclass(frozen=True)
class Skeleton:
    """What the K keypoints of an object mean."""

    count: int
    flip_idx: tuple[int, ...] | None = None  # after mirroring, point i is the old point flip_idx[i]
    names: tuple[str, ...] | None = None
    limbs: tuple[tuple[int, int], ...] = ()  # pairs of points, counted from 1
    oks_sigmas: tuple[float, ...] | None = None
    names_by_class: tuple[tuple[str, tuple[str, ...]], ...] = ()  # such a class uses only the first points


@dataclass(frozen=True)
class Schema:
    """What all samples of an index have in common."""

    task: str
    names: tuple[str, ...]
    skeleton: Skeleton | None = None
    maps: tuple[MapKind, ...] = ()
    things: frozenset[str] = frozenset()  # the classes of a panoptic dataset that are countable

    @property
    def kind(self) -> ObjectKind:
        """What an object is."""
        return KIND_OF_TASK[self.task]

    def is_thing(self, labels: np.ndarray) -> np.ndarray:
        """Return which of these class ids are countable."""
        return np.array([name in self.things for name in self.names], bool)[labels]


def no_objects(count: int) -> Ragged[Objects]:
    """Return the objects of `count` samples that have none."""
    return Ragged(Objects(np.zeros(0, np.int32), np.zeros((0, 4), np.float32)), np.zeros(count + 1, np.int64))


def trainable(objects: Ragged[Objects]) -> Ragged[Objects]:
    """Return `objects` without the ignored ones."""
    return objects if objects.values.ignored is None else objects.filter(~objects.values.ignored)


@dataclass(frozen=True, eq=False)
class Index(Table):
    """The samples of one split. Nothing here needs an image to be opened."""

    images: Files
    objects: Ragged[Objects]
    label_files: Strings  # where each sample's objects came from; empty if nowhere
    schema: Schema
    problems: tuple[Problem, ...] = ()
    as_stored: np.ndarray | None = None  # (n,) bool: labels refer to the pixels as stored, whatever EXIF says
    swapped: np.ndarray | None = None  # (n,) bool: the file has red and blue exchanged
    sizes: np.ndarray | None = (
        None  # (n, 2) int32 width and height that the labels were made for; 0 if unknown
    )
    ids: np.ndarray | None = None  # (n,) int64 image ids as recorded
    maps: Files | None = None  # the per-pixel target
    masks: Files | None = None  # where that is valid, or what to inpaint; empty if there is none
    codecs: np.ndarray | None = None  # (n,) references to the few `Codec`s that read `maps`
    pixel_ranges: np.ndarray | None = None  # (n, 3) float64 rows of `PixelRange`; zeros for none

    def object_problems(self, rows: np.ndarray, kind: str, cause: str, fatal: bool = False) -> list[Problem]:
        """Return a problem for each object at `rows`, with its file and line. `cause` may use `{label}`."""
        objects = self.objects.values
        samples = np.searchsorted(self.objects.offsets, rows, "right") - 1
        return [
            Problem(
                self.label_files[sample],
                None if objects.lines is None else int(objects.lines[row]) or None,
                (cause.format(label=objects.labels[row]) + self._whereabouts(row, sample)).lstrip(),
                kind,
                fatal,
                self.images.name(sample),
            )
            for row, sample in zip(rows.tolist(), samples.tolist())
        ]

    def _whereabouts(self, row: int, sample: int) -> str:
        objects = self.objects.values
        if objects.lines is not None and objects.lines[row]:
            return ""
        which = (
            f"object {row - self.objects.offsets[sample] + 1}"
            if objects.ids is None
            else f"id {objects.ids[row]}"
        )
        return f" ({which} of {os.path.basename(self.images.name(sample))})"
