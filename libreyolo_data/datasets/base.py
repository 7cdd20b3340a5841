"""What the datasets of all tasks share."""

import copy
import html
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from typing_extensions import Self

from ..config import usual_split
from ..errors import DataError, DataWarning, ImageError, Problem, list_problems, shown
from ..formats import Source, open_index, prepare
from ..formats.labels.validation import OnError
from ..formats.records.measuring import measured
from ..index_ops.classes import remap, select
from ..index_ops.filtering import Labels
from ..index_ops.merging import merge_indexes, merging_notes
from ..index_ops.tiling import TileSize, checked_settings, tiled
from ..io.option_names import checks_options
from ..io.text import printable
from ..reading.map_codecs import Note
from ..reading.reading import Sample, read_sample, unreadable
from ..reading.scanning import readable_samples
from ..reading.sizes import image_sizes
from ..reading.substitution import substitute
from ..structures.index import Index, trainable
from ..viz.thumbnails import thumbnail_url

Transform = Callable[[Any, Any], tuple[Any, Any]]

# Keys of a dataset's description that users may try as options, by where they belong.
DESCRIPTION_KEYS = {
    f'the dataset itself: as `{key}: {value}` in its YAML, or as in lyd.load({{"path": ..., "format": ..., '
    f'"train": ..., "{key}": "{value}"}})': (key,)
    for key, value in {
        "box_format": "xywh",
        "keep_annotation": "latest",
        "image_key": "image",
        "choices_key": "choice",
    }.items()
}

# What a notebook shows of a dataset.
_SHOWN_IMAGES = 4
_SHOWN_NAMES = 100
_SHOWN_PROBLEMS = 5


class Dataset(torch.utils.data.Dataset):
    """One split of a dataset. `dataset[i]` is a uint8 (C, H, W) image at its own size, and its target.

    Args:
        source: A dataset YAML, a bundled name, or a file, folder, archive or URL in a supported format.
        split: `train`, `val` or `test`. By default `train`, or else the only one.
        transforms: A torchvision v2 transform, given the image and the target.
        on_error: `"skip"` leaves out images with malformed labels instead of raising.
        classes: Keep only the objects of these ids or names. Ids do not change.
        single_cls: Give every object class 0, named `object`.
        crowds: Train on COCO's crowd regions too.
        exif: `"ignore"` if the labels were drawn on the pixels as stored, not as a viewer shows them.
        format: Which labels to read, in a folder that holds several kinds.
        allow_download_scripts: Run a YAML's Python `download` block if the dataset is missing.
        storage_options: What fsspec needs to reach the URLs, such as keys or an endpoint.

    Attributes:
        problems: What was skipped or clipped, with file and line.
    """

    task: str

    @checks_options(elsewhere=DESCRIPTION_KEYS)
    def __init__(
        self,
        source: Source,
        split: str | None = None,
        *,
        transforms: Transform | None = None,
        on_error: OnError = "raise",
        classes: Sequence[int | str] | None = None,
        single_cls: bool = False,
        crowds: bool = False,
        exif: Literal["upright", "ignore"] = "upright",
        format: str | None = None,
        allow_download_scripts: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        config = prepare(source, split or "train", allow_download_scripts, format, storage_options)
        split = usual_split(split) if split else config.own_split(None)
        index = open_index(config, self.task, split, on_error=on_error, crowds=crowds, exif=exif)
        self._hold(select(index, classes, single_cls), str(config.source), split, on_error, transforms)
        if self.index.codecs is not None and len(self):
            self._read(0)  # a wrong convention then shows now, and not in the first epoch

    @classmethod
    def of_index(cls, index: Index, source: str, split: str, on_error: OnError) -> Self:
        """Return the dataset of an index that has been validated. `source` is what messages call it."""
        dataset = cls.__new__(cls)
        dataset.task = index.schema.task
        dataset._hold(index, source, split, on_error, transforms=None)
        return dataset

    def _hold(
        self, index: Index, source: str, split: str, on_error: OnError, transforms: Transform | None
    ) -> None:
        self.index: Index = index
        self.source = shown(source)
        self.split = split
        self.on_error = on_error
        self.transforms = transforms
        self.problems: list[Problem] = list(self.index.problems)
        self._recorded: set[Problem] = set()
        if on_error == "skip" and not self.is_training:
            self._leave_out_unreadable()

    @property
    def transforms(self) -> Transform | None:
        """What is applied to each image and target."""
        return self._transforms

    @transforms.setter
    def transforms(self, transforms: Transform | None) -> None:
        self._transforms = transforms
        self._safe_transforms = transforms
        if transforms is not None:
            from .safe_transforms import make_safe  # this imports torchvision, which is slow

            self._safe_transforms = make_safe(transforms, self.index.schema)

    @property
    def names(self) -> list[str]:
        """The class names, in id order."""
        return list(self.index.schema.names)

    @property
    def files(self) -> Sequence[str]:
        """The path or name of each sample's image."""
        return self.index.images.names

    @property
    def is_training(self) -> bool:
        """Whether this split is for training."""
        return self.split.startswith("train")

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, position: int) -> tuple[Any, Any]:
        from .tensors import to_pair  # this imports torchvision, which is slow

        sample = self._read(position)
        image, target = to_pair(sample, self.index.training_objects(sample.row), self.index.schema)
        if self._safe_transforms is None:
            return image, target
        return self._safe_transforms(image, target)

    def __repr__(self) -> str:
        counts = [f"{len(self)} images"]
        if self.index.whole_rows is not None:
            counts = [f"{len(self)} tiles of {len(np.unique(self.index.whole_rows))} images"]
        if self.index.schema.kind.has_labels:
            counts.append(f"{len(trainable(self.index.objects).values)} objects")
        counts.append(f"{len(self.names)} classes")
        counts.append(f"{len(self.problems)} problems")
        return f"{type(self).__name__}({self.split}: {', '.join(counts)})"

    def _repr_html_(self) -> str:
        lines = [repr(self), ", ".join(self.names[:_SHOWN_NAMES])]
        lines += list_problems(self.problems, _SHOWN_PROBLEMS).splitlines()
        text = "<br>".join(html.escape(printable(line)) for line in lines)

        rows = np.linspace(0, len(self) - 1, min(len(self), _SHOWN_IMAGES), dtype=int)
        pictures = ""
        for row in np.unique(rows).tolist():
            url = thumbnail_url(self.index, row)
            if url:
                pictures += f'<img src="{url}" style="height:180px;margin:2px;display:inline">'
        return f"<p>{text}</p>{pictures}"

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Dataset):
            return super().__add__(other)
        return merge(self, other)

    def with_index(self, index: Index) -> Self:
        """Return a dataset like this one, of other samples or classes."""
        dataset = copy.copy(self)
        dataset.index = index
        dataset.transforms = self.transforms  # setting them checks them against the new schema
        dataset.problems = list(self.problems)
        dataset._recorded = set(self._recorded)
        return dataset

    @checks_options()
    def remap(
        self,
        *,
        keep: Sequence[int | str] | None = None,
        drop: Sequence[int | str] = (),
        rename: Mapping[str, str] | None = None,
        order: Sequence[str] | None = None,
        empty: Literal["keep", "drop"] = "keep",
    ) -> Self:
        """Return the dataset with other classes, numbered from 0. An unknown name raises.

        Args:
            keep: Only these classes, in this order.
            drop: All but these.
            rename: Old names to new. Classes that get the same name are fused.
            order: The new names in id order; it may have more than the dataset uses.
            empty: What becomes of images that lose all their objects: background, or left out.
        """
        if empty not in ("keep", "drop"):
            raise ValueError('empty must be "keep" or "drop".')
        return self.with_index(remap(self.index, keep, drop, rename or {}, order, empty == "drop"))

    def filter(self, function: Callable[[Mapping[str, Any]], object]) -> Self:
        """Return the dataset of the samples for whose labels `function` is true. No image is decoded.

        It is given the entries of `dataset[i]`'s target as NumPy arrays, without masks and maps; `boxes` and
        `keypoints` are in pixels. It also gets `file`, `width`, `height`, and each object's name in `class_names`.
        """
        is_kept = [bool(function(Labels(self.index, row))) for row in range(len(self))]
        return self.with_index(self.index.take(np.array(is_kept, bool)))

    @checks_options()
    def tiled(self, size: TileSize, overlap: float = 0.2, *, empty: float | None = None) -> Self:
        """Return a dataset whose samples are regions of these images, at full resolution. Nothing is written.

        They lie on a grid that covers every pixel. A loader that trains draws their places anew each epoch.

        Args:
            size: The side of a tile in pixels, or (height, width).
            overlap: How much of a tile its neighbour in the grid shows too.
            empty: The share of training tiles that show no object. By default it is the grid's own.
        """
        checked_settings(self.index, size, overlap, empty)
        dataset = self.with_index(measured(self.index))
        known = set(dataset.problems)
        dataset.problems += [problem for problem in dataset.index.problems if problem not in known]
        if self.on_error == "skip":
            dataset._leave_out_unmeasurable()
        dataset.index = tiled(dataset.index, size, overlap, empty, training=self.is_training)
        return dataset

    def to_coco(self) -> Any:
        """Return the labels, crowds included, as a `pycocotools.coco.COCO` for `COCOeval`.

        An image's id is its position in this dataset, as in `batch.indices`; a category's is its class id.
        """
        from ..formats.coco.writer import to_pycocotools  # formats are imported only when they are needed

        return to_pycocotools(self.index)

    def record(self, problem: Problem) -> None:
        """Add what reading a sample showed to `problems`, and warn once."""
        if problem in self._recorded:
            return
        self._recorded.add(problem)
        self.problems.append(problem)
        message = f"Skipped {problem}" if problem.fatal else str(problem)
        warnings.warn(message, DataWarning, stacklevel=3)

    def note(self, notes: Iterable[Note]) -> None:
        """Record remarks about the dataset as a whole."""
        for note in sorted(notes):
            self.record(Problem(self.source, None, note.cause, note.kind))

    def _read(self, position: int) -> Sample:
        """Return the sample at `position`. In training with `on_error="skip"`, it may be a substitute."""
        rows = range(len(self))
        row = rows[operator.index(position)]
        result = self._sample_or_error(row)
        if isinstance(result, DataError):
            if self.on_error == "raise" or not self.is_training:
                raise result
            result = substitute(self.index, rows, row, result, self._sample_or_error, self.record)
        if isinstance(result, DataError):
            raise ImageError(f"No image of this dataset can be read. The last: {self.problems[-1]}")
        self.note(result.notes)
        return result

    def _sample_or_error(self, row: int) -> Sample | DataError:
        try:
            return read_sample(self.index, row)
        except DataError as error:
            return error

    def _leave_out_unmeasurable(self) -> None:
        # No tile can be laid on an image of unknown size.
        sizes = image_sizes(self.index, if_unreadable=(0, 0))
        is_measured = sizes[:, 0] > 0
        for row in np.flatnonzero(~is_measured).tolist():
            error = self._sample_or_error(row)
            if isinstance(error, DataError):
                self.record(unreadable(self.index, row, error))
        self.index = self.index.replace(sizes=sizes.astype(np.int32)).take(is_measured)

    def _leave_out_unreadable(self) -> None:
        # An evaluation split cannot substitute another sample, and its length must be known now.
        is_readable, problems = readable_samples(self.index)
        for problem in problems:
            self.record(problem)
        self.index = self.index.take(is_readable)


@checks_options()
def merge(*datasets: Dataset, complete: bool = False) -> Dataset:
    """Return one dataset with the samples of all, in order. Classes are matched by name, and no image is copied.

    Args:
        complete: The classes that a dataset lacks are truly absent from its images. By default they are unlabelled
            there, and that is printed.
    """
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise TypeError("merge takes datasets from lyd.load.")
    index = merge_indexes([dataset.index for dataset in datasets], complete)
    merged, notes = as_one(datasets, index, complete)
    if notes:
        print(notes)
    return merged


def as_one(datasets: Sequence[Dataset], index: Index, complete: bool = False) -> tuple[Dataset, str]:
    """Return the dataset of an `index` that was merged from `datasets`, and what to tell the user of that."""
    # A subclass may transform its samples in a `__getitem__` of its own.
    ways_to_transform = {(id(dataset.transforms), type(dataset).__getitem__) for dataset in datasets}
    if len(ways_to_transform) > 1:
        raise ValueError("These datasets have different transforms. Merge them first, then set `transforms`.")
    merged = datasets[0].with_index(index)
    merged.problems = [problem for dataset in datasets for problem in dataset.problems]
    merged.on_error = "skip" if all(dataset.on_error == "skip" for dataset in datasets) else "raise"
    sources = [(dataset.source, dataset.index.schema) for dataset in datasets]
    return merged, "\n".join(map(printable, merging_notes(sources, merged.index.schema, complete)))
