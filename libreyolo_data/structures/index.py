"""One split of a dataset, whatever its format, as flat columns."""

import contextlib
import io
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from ..errors import ImageError, Problem, SourceLostError
from ..io.embedded import join_stores
from ..io.images import Header, jpeg_segments, read_header
from ..io.images.raw import raw_size
from ..io.storage import digest
from ..io.stores import LOCAL, MAX_READ_BYTES, ByteStore, Span, Version, too_large
from .columns import Ragged, Strings, Table
from .geometry import Polygons
from .maps import MapKind
from .object_kinds import KIND_OF_TASK, ObjectKind
from .outlines import Outlines

HEADER_BYTES = 1 << 16
_SAME_BOX = 0.01  # pixels
NOMINAL_SIDE = 1 << 15  # larger than any image, and a power of two, so that dividing by it rounds nothing


@dataclass(frozen=True, eq=False)
class Files(Table):
    """Where encoded images lie."""

    paths: Strings
    spans: NDArray[np.int64] | None = None  # (n, 2) offset and length within the file; length 0 for all of it
    titles: Strings | None = None  # what to call those that are only part of a file
    store: ByteStore = LOCAL

    @classmethod
    def at(cls, paths: Iterable[str], store: ByteStore = LOCAL) -> "Files":
        """Return whole files."""
        return cls(Strings(paths), store=store)

    @cached_property
    def names(self) -> Strings:
        """What each is called in messages and in `dataset.files`."""
        if self.titles is None:
            return self.paths
        if self.titles.filled.all():
            return self.titles
        return Strings(title or path for title, path in zip(self.titles, self.paths))

    def joined_with(self, others: Sequence[Self]) -> Self:
        return self.replace(store=join_stores([files.store for files in (self, *others)]))

    def name(self, row: int) -> str:
        """Return what one is called."""
        title = "" if self.titles is None else self.titles[row]
        return title or self.paths[row]

    def _span(self, row: int) -> list[int]:
        """Return the offset and length of one."""
        return [0, 0] if self.spans is None else self.spans[row].tolist()

    def identity(self, row: int) -> str:
        """Return a digest of where one lies. Names may repeat: any records in memory start with `image-0`."""
        spelt_alike = getattr(self.store, "identity", str)  # only a store that routes knows other spellings
        return digest(spelt_alike(self.paths[row]), self._span(row))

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
                if length > MAX_READ_BYTES:
                    raise too_large(MAX_READ_BYTES)
                file.seek(offset)
                return file.read(min(length, limit or length))
        except SourceLostError:
            raise
        except OSError as error:
            raise ImageError(f"{self.name(row)}: cannot be read ({error.strerror}).") from None

    def read_into(self, row: int, out: NDArray[np.uint8]) -> bool:
        """Read the start of one straight into the bytes `out`, and return whether that filled them."""
        offset, length = self._span(row)
        try:
            with self.store.open(self.paths[row]) as file:
                if offset:
                    file.seek(offset)
                if isinstance(file, io.BytesIO) and not length and len(file.getvalue()) != len(out):
                    return False  # a user's function gave other bytes than before, which no version shows
                return file.readinto(out.data) == len(out)  # type: ignore[attr-defined]
        except OSError:
            return False

    def version(self, row: int) -> Version:
        """Return what changes whenever the file of one does. Raises `OSError` if that is gone."""
        return self.store.version(self.paths[row])

    def header(self, row: int) -> Header:
        """Return the header of one, reading little more than that if it is a JPEG."""
        data = self.read(row, HEADER_BYTES)
        if data.startswith(jpeg_segments.START_BYTES):
            with contextlib.suppress(ImageError):
                return read_header(data, self.name(row))
        if len(data) >= HEADER_BYTES and not raw_size(data):
            data = self.read(row)
        return read_header(data, self.name(row))


@dataclass(frozen=True, eq=False)
class Recorded(Table):
    """What a COCO file says of N objects, where the other columns round, clip or renumber it.

    Scores equal pycocotools' only with the file's own numbers. An object of another format has zeros.
    """

    boxes: NDArray[np.float64]  # (N, 4) x, y, width, height in pixels; NaN if there is no `bbox`
    category_ids: NDArray[np.int64]  # (N,)
    places: NDArray[np.int32]  # (N,) among the annotations of its image, from 0
    states_area: NDArray[np.bool_]  # (N,) it has an `area`, which may be 0


@dataclass(frozen=True, eq=False)
class Objects(Table):
    """Labelled objects. Coordinates are fractions of the image's width and height; see `Index.unmeasured`."""

    labels: NDArray[np.int32]  # (N,) class ids
    boxes: NDArray[np.float32]  # (N, 4) xyxy
    lines: NDArray[np.int32] | None = None  # (N,) line in the label file
    ids: NDArray[np.int64] | None = None  # (N,) annotation id or segment id
    areas: NDArray[np.float64] | None = None  # (N,) in pixels, as recorded; 0 if not
    crowds: NDArray[np.bool_] | None = None  # (N,) a region of many objects
    difficult: NDArray[np.bool_] | None = None  # (N,)
    from_polygon: NDArray[np.bool_] | None = None  # (N,) its text row is a polygon, and no box
    ignored: NDArray[np.bool_] | None = None  # (N,) kept for export and evaluation, but no training object
    attributes: Strings | None = None  # COCO's `attributes` as JSON text, kept for export; empty if none
    keypoints: NDArray[np.float32] | None = None  # (N, K, 3) x, y, visibility
    corners: NDArray[np.float32] | None = None  # (N, 4, 2) of an oriented box
    # An instance's mask is one of these three. It has no rings if it is given as pixels.
    outlines: Outlines | None = None
    rles: Strings | None = None  # compressed COCO run lengths
    mask_files: Files | None = None
    mask_values: NDArray[np.int64] | None = None  # (N,) its pixels in that file; 0 for all above 0
    recorded: Recorded | None = None

    def flags(self, name: str) -> NDArray[np.bool_]:
        """Return an (N,) column of flags, such as "crowds". One that is absent is all false."""
        column = getattr(self, name)
        return np.zeros(len(self), bool) if column is None else column

    def is_as_recorded(self, sizes: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Return which objects lie at their recorded box, apart from clipping. CVAT's rotated boxes do not.

        Args:
            sizes: (N, 2) width and height of each object's image.
        """
        if self.recorded is None:
            return np.zeros(len(self), bool)
        limits = np.tile(sizes, 2)
        corners = self.recorded.boxes.copy()
        corners[:, 2:] += corners[:, :2]
        distances = np.abs(corners.clip(0, limits) - self.boxes.clip(0, 1) * limits)
        return (distances <= _SAME_BOX).all(axis=1)


class CocoCategory(NamedTuple):
    """A category of a COCO file, and the class that it has become."""

    id: int
    name: str  # in the file
    label: int  # its class id, or -1 if it has no class


@dataclass(frozen=True, eq=False)
class CocoFile:
    """What holds for all samples of one COCO file."""

    categories: tuple[CocoCategory, ...]
    repeated_ids: int  # how many annotations have the id of an earlier one


@dataclass(frozen=True, eq=False)
class CocoImages(Table):
    """What COCO files say of the whole images of n samples. A sample of another format has blanks."""

    ids: Strings  # as JSON, since an id may be a number or text
    files: NDArray[np.object_]  # (n,) references to the few `CocoFile`s
    left_out: Ragged[Objects]  # those of no area, which opening drops and pycocotools scores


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
    channels: int = 3  # of its images; three are red, green and blue
    # The classes whose objects were taken out, by `classes=` or `ignore_classes`. Only merging asks.
    unused: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    # Images are reduced by picking pixels, and not by averaging them. `reading.noise` says when.
    keeps_noise: bool = field(default=False, compare=False, repr=False)

    @property
    def kind(self) -> ObjectKind:
        """What an object is."""
        return KIND_OF_TASK[self.task]

    def is_thing(self, labels: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Return which of these class ids are countable."""
        return np.array([name in self.things for name in self.names], bool)[labels]


def no_objects(count: int) -> Ragged[Objects]:
    """Return the objects of `count` samples that have none."""
    empty = Objects(labels=np.zeros(0, np.int32), boxes=np.zeros((0, 4), np.float32))
    return Ragged(empty, np.zeros(count + 1, np.int64))


def trainable(objects: Ragged[Objects]) -> Ragged[Objects]:
    """Return `objects` without the ignored ones."""
    return objects if objects.values.ignored is None else objects.filter(~objects.values.ignored)


class SampleKey(NamedTuple):
    """What a sample is known by, wherever it stands in a subset or a merged dataset."""

    image: str  # its `Files.identity`
    region: tuple[int, ...]  # xyxy of a tile; empty for a whole image
    labels: int  # a checksum of its classes and boxes, which tells several samples of one image apart


@dataclass(frozen=True, eq=False)
class Index(Table):
    """The samples of one split. Nothing here needs an image to be opened."""

    images: Files
    objects: Ragged[Objects]
    label_files: Strings  # where each sample's objects came from; empty if nowhere
    schema: Schema
    problems: tuple[Problem, ...] = ()
    # (n,) where labels refer to the pixels as stored, whatever EXIF says.
    as_stored: NDArray[np.bool_] | None = None
    swapped: NDArray[np.bool_] | None = None  # (n,) the file has red and blue exchanged
    # (n, 2) width and height that the labels were made for; 0 if unknown.
    sizes: NDArray[np.int32] | None = None
    ids: NDArray[np.int64] | None = None  # (n,) image ids as recorded, if all are numbers
    coco: CocoImages | None = None
    maps: Files | None = None  # the per-pixel target
    masks: Files | None = None  # where that is valid, or what to inpaint; empty if there is none
    codecs: NDArray[np.object_] | None = None  # (n,) references to the few `Codec`s that read `maps`
    pixel_ranges: NDArray[np.float64] | None = None  # (n, 3 + 2 C) rows of `PixelRange`; zeros for none
    # (n,) the labels came in pixels with no size, so they are fractions of a square of `NOMINAL_SIDE` pixels.
    # Their coordinates are read only through `reading.scaling`.
    unmeasured: NDArray[np.bool_] | None = None
    # What nobody labelled. These are read through `structures.unlabelled`, and tiles have those of `tiling.whole`.
    unlabelled_classes: NDArray[np.uint8] | None = (
        None  # (n, classes / 8) a bit for each, true of all the image
    )
    unlabelled_shapes: Ragged[Polygons] | None = (
        None  # in fractions of the image; no class is labelled in them
    )
    # In a tiled index, a sample is a region of an image. `sizes` and the objects are then those of the regions.
    tiling: "Tiling | None" = None
    whole_rows: NDArray[np.int64] | None = None  # (n,) the sample's image, as a row of `tiling.whole`
    regions: NDArray[np.int32] | None = None  # (n, 4) xyxy in pixels of that image

    @cached_property
    def crowd_regions(self) -> NDArray[np.bool_] | None:
        """(N,) which objects are crowds that are not trained on, or None if none is."""
        objects = self.objects.values
        if objects.crowds is None or objects.ignored is None or not self.schema.kind.has_boxes:
            return None
        is_region = objects.crowds & objects.ignored
        return is_region if is_region.any() else None

    @cached_property
    def has_unlabelled(self) -> bool:
        """Whether any sample has an unlabelled region, be it a crowd."""
        whole = self if self.tiling is None else self.tiling.whole
        has_classes = whole.unlabelled_classes is not None and bool(whole.unlabelled_classes.any())
        has_shapes = whole.unlabelled_shapes is not None and len(whole.unlabelled_shapes.values) > 0
        return has_classes or has_shapes or self.crowd_regions is not None

    def is_unmeasured(self, row: int) -> bool:
        """Whether one sample's objects are still to be scaled to its image."""
        return self.unmeasured is not None and bool(self.unmeasured[row])

    def key(self, row: int) -> SampleKey:
        """Return what one sample is known by."""
        region = () if self.regions is None else tuple(self.regions[row].tolist())
        start, end = self.objects.offsets[row : row + 2].tolist()
        objects = self.objects.values
        checksum = zlib.crc32(objects.labels[start:end].tobytes() + objects.boxes[start:end].tobytes())
        return SampleKey(self.images.identity(row), region, checksum)

    def coco_ids(self) -> list[int | str | None]:
        """Return the id of each sample's image in its COCO file, or None if it is from no such file."""
        if self.coco is None:
            return [None] * len(self)
        return [json.loads(text) if text else None for text in self.coco.ids]

    def coco_files(self) -> dict[CocoFile, list[int]]:
        """Return the samples that were read from each COCO file. Its path is their entry of `label_files`."""
        samples_of_file = defaultdict(list)
        if self.coco is not None:
            for sample in np.flatnonzero(self.coco.ids.filled).tolist():
                samples_of_file[self.coco.files[sample]].append(sample)
        return dict(samples_of_file)

    def training_objects(self, row: int) -> Objects:
        """Return the objects of one sample, without the ignored ones."""
        objects = self.objects[row]
        return objects if objects.ignored is None else objects.take(~objects.ignored)

    def object_problems(
        self, rows: NDArray[np.integer], kind: str, cause: str, fatal: bool = False
    ) -> list[Problem]:
        """Return a problem for each object at `rows`, with its file and line. `cause` may use `{label}`."""
        objects = self.objects.values
        samples = np.searchsorted(self.objects.offsets, rows, "right") - 1
        problems = []
        for row, sample in zip(rows.tolist(), samples.tolist()):
            line = 0 if objects.lines is None else int(objects.lines[row])
            text = cause.format(label=objects.labels[row])
            if not line:
                text += f" ({self._object_name(row, sample)})"
            file = self.label_files[sample]
            problems.append(Problem(file, line or None, text.lstrip(), kind, fatal, self.images.name(sample)))
        return problems

    def _object_name(self, row: int, sample: int) -> str:
        """Return what to call an object that has no line in a label file."""
        ids = self.objects.values.ids
        image = os.path.basename(self.images.name(sample))
        if ids is not None:
            return f"id {ids[row]} of {image}"
        number = row - self.objects.offsets[sample] + 1
        return f"object {number} of {image}"


@dataclass(frozen=True, eq=False)
class Tiling:
    """What the regions of a tiled index were cut from, and how."""

    whole: Index  # of the whole images, with all their `sizes`
    size: tuple[int, int]  # the width and height of a tile
    overlap: float  # of neighbours in the grid, as a share of `size`
    empty: float | None  # the share of training tiles that show no object; None for the grid's own
    objects: Ragged[Objects]  # those of `whole`, with every mask as an outline, which is quick to cut
    counts: NDArray[np.int64]  # (m,) how many tiles each image was given
    cover: Ragged[NDArray[np.int64]]  # for each image, xyxy tiles that between them show each object whole
