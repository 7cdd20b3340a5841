"""A dataset as the checks see it: each split read as it is written, with nothing clipped or left out."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..config import Config
from ..converting.sources import ReadOptions
from ..errors import ConfigError, DataError, Problem
from ..formats import choose_task, read_index
from ..formats.labels.validation import OnError, audit
from ..formats.records.measuring import with_sizes
from ..io.urls import is_url
from ..structures.index import Files, Index, Objects
from ..structures.object_kinds import ObjectKind
from .findings import DoctorConfig, Finding, Severity
from .scan import UNREADABLE, Scan, scan_images

_OVERLAPPING_SPLITS = ("trainval", "minival")  # these share images with the other splits by design


@dataclass(eq=False)
class Split:
    """One split that could be read."""

    name: str
    index: Index
    scan: Scan | None = None  # set once its images are decoded
    tile: tuple[int, int] | None = None  # the size of the tiles that its images are cut into, if they are

    def __post_init__(self) -> None:
        self.index = with_sizes(self.index)

    @property
    def objects(self) -> Objects:
        """The N objects of all its images."""
        return self.index.objects.values

    @cached_property
    def problems(self) -> list[Problem]:
        """All that the loader would raise or report. Read it only after any scan."""
        problems = [*self.index.problems, *audit(self.index)]
        if self.scan is not None:
            problems += self.scan.problems
        return _with_missing_images(problems, self.index.images)

    def problems_of_kind(self, kind: str) -> list[Problem]:
        """Return the problems whose id is `kind`."""
        return [problem for problem in self.problems if problem.kind == kind]

    @cached_property
    def is_refused(self) -> NDArray[np.bool_]:
        """Which of the (n,) images have a fault that stops the loader. What they show is not known."""
        refused = {problem.image for problem in self.problems if problem.fatal}
        return np.array([name in refused for name in self.index.images.names], bool)

    @property
    def opens_with_skip(self) -> bool:
        """Whether something to use is left without the refused images."""
        is_usable = ~self.is_refused
        if self.index.schema.kind.has_labels:
            is_usable &= self.index.objects.counts > 0
        return bool(is_usable.any())

    @cached_property
    def is_measured(self) -> NDArray[np.bool_]:
        """Which of the (N,) objects have true coordinates: not those whose image the reader failed to measure."""
        failed = {problem.image for problem in self.index.problems if problem.kind in UNREADABLE}
        is_read = np.array([name not in failed for name in self.index.images.names], bool)
        return is_read[self.index.objects.owners]

    @cached_property
    def class_counts(self) -> NDArray[np.int64]:
        """The (classes,) number of objects of each named class."""
        labels = self.objects.labels
        class_count = len(self.index.schema.names)
        is_named = (labels >= 0) & (labels < class_count)
        return np.bincount(labels[is_named], minlength=class_count)

    @cached_property
    def xywh(self) -> NDArray[np.float64]:
        """The (N, 4) centre and size of each object, as fractions of its image."""
        boxes = self.objects.boxes.astype(np.float64)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        sizes = boxes[:, 2:] - boxes[:, :2]
        return np.concatenate([centres, sizes], axis=1)

    @cached_property
    def image_sizes(self) -> NDArray[np.int64]:
        """The (N, 2) width and height of each object's image in pixels; zeros where it was not decoded."""
        if self.tile is not None and self.index.sizes is not None:  # tiling has measured them all
            return self.index.sizes[self.index.objects.owners].astype(np.int64)
        if self.scan is None:
            return np.zeros((len(self.objects), 2), np.int64)
        return self.scan.sizes[self.index.objects.owners]

    @property
    def background(self) -> int:
        """The number of images that load without objects."""
        if not self.index.schema.kind.has_labels:
            return 0
        return int(np.count_nonzero((self.index.objects.counts == 0) & ~self.is_refused))

    def image_place(self, row: int | np.integer) -> Problem:
        """Return an image as a place that a finding can point to."""
        name = self.index.images.name(int(row))
        return Problem(name, None, "", image=name)

    def object_places(self, rows: NDArray[np.int64]) -> list[Problem]:
        """Return objects as places that a finding can point to, each with its file and line."""
        return self.index.object_problems(rows, kind="", cause="")


def _with_missing_images(problems: list[Problem], images: Files) -> list[Problem]:
    """Return `problems`, with the images that failed to decode because they are not there called missing."""
    corrupt = {problem.image for problem in problems if problem.kind == "images.corrupt"}
    paths = {name: path for name, path in zip(images.names, images.paths) if name in corrupt}
    missing = {name for name, path in paths.items() if not images.store.exists(path)}
    told_apart = []
    for problem in problems:
        is_missing = problem.kind == "images.corrupt" and problem.image in missing
        told_apart.append(replace(problem, kind="files.missing_image") if is_missing else problem)
    return told_apart


def file_place(path: str) -> Problem:
    """Return a file as a place that a finding can point to."""
    return Problem(path, None, "")


def _files_of(places: list[Problem]) -> list[Any]:
    """Return each file once, as a `Path`, or as a string if it is a URL, which a `Path` would spoil."""
    files = dict.fromkeys(place.file for place in places)
    return [file if is_url(file) else Path(file) for file in files]


@dataclass(eq=False)
class CheckContext:
    """Everything that checks work from, and the ways in which they make findings."""

    config: Config | None  # None for a dataset that is already open
    task: str
    settings: DoctorConfig
    splits: dict[str, Split] = field(default_factory=dict)
    failures: dict[str, DataError] = field(default_factory=dict)  # of the splits that could not be read
    check_ids: frozenset[str] = frozenset()  # of the checks that run
    on_error: OnError = "raise"  # as the loader is to be given, and so is `crowds`
    crowds: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, which all splits share."""
        if not self.splits:
            return ()
        first = next(iter(self.splits.values()))
        return first.index.schema.names

    def with_kind(self, *kinds: ObjectKind) -> Iterator[Split]:
        """Yield the splits, if their objects are of one of these kinds."""
        for split in self.splits.values():
            if split.index.schema.kind in kinds:
                yield split

    def scanned(self) -> Iterator[tuple[Split, Scan]]:
        """Yield the splits whose images were decoded, each with its scan."""
        for split in self.splits.values():
            if split.scan is not None:
                yield split, split.scan

    def finding(
        self,
        severity: Severity,
        message: str,
        split: str | None = None,
        places: Iterable[Problem] = (),
        count: int | None = None,
        **details: Any,
    ) -> Finding:
        """Return a finding, which the runner gives its check's id. Only the first `places` are consumed."""
        examples = list(itertools.islice(places, self.settings.max_examples))
        return Finding(
            check_id="",
            severity=severity,
            message=message,
            split=split,
            paths=_files_of(examples),
            count=None if count is None else int(count),
            details=details,
            locations=examples,
        )

    def counted_finding(
        self,
        severity: Severity,
        what: str,
        split: str | None,
        places: Iterable[Problem],
        count: int,
        **details: Any,
    ) -> Finding:
        """Return a finding whose message is `what` and then the count, as in "Empty files: 3."."""
        return self.finding(severity, f"{what}: {count:,}.", split, places, count, **details)

    def refusal(self, split: Split, what: str, problems: list[Problem]) -> Finding:
        """Return a finding about faults that stop the loader. Each must be corrected, so all are listed."""
        is_skipped = self.on_error == "skip" and split.opens_with_skip
        severity = Severity.WARNING if is_skipped else Severity.ERROR
        finding = self.counted_finding(severity, what, split.name, (), len(problems))
        return replace(finding, paths=_files_of(problems), locations=problems)

    def object_findings(
        self, split: Split, is_marked: NDArray[np.bool_], severity: Severity, what: str, **details: Any
    ) -> Iterator[Finding]:
        """Yield a finding about the objects where `is_marked` (N,) is true, if there are any."""
        rows = np.flatnonzero(is_marked)
        if len(rows):
            places = split.object_places(rows[: self.settings.max_examples])
            yield self.counted_finding(severity, what, split.name, places, len(rows), **details)

    def image_findings(
        self, split: Split, is_marked: NDArray[np.bool_], severity: Severity, what: str
    ) -> Iterator[Finding]:
        """Yield a finding about the images where `is_marked` (images,) is true, if there are any."""
        rows = np.flatnonzero(is_marked)
        if len(rows):
            yield self.counted_finding(severity, what, split.name, map(split.image_place, rows), len(rows))

    def problem_findings(
        self, kind: str, what: str, severity: Severity = Severity.WARNING
    ) -> Iterator[Finding]:
        """Yield what the readers found of one kind. Whatever stops the loader is an error."""
        for split in self.splits.values():
            problems = split.problems_of_kind(kind)
            fatal = [problem for problem in problems if problem.fatal]
            if fatal:
                yield self.refusal(split, what, fatal)
            tolerated = [problem for problem in problems if not problem.fatal]
            if tolerated:
                yield self.counted_finding(severity, what, split.name, tolerated, len(tolerated))

    def stats(self) -> dict[str, Any]:
        """Return the dataset's figures."""
        splits = {}
        for name, split in self.splits.items():
            splits[name] = {
                "images": len(split.index),
                "instances": len(split.objects),
                "background": split.background,
            }
        train_counts = {}
        if "train" in self.splits:
            counts = self.splits["train"].class_counts.tolist()
            train_counts = {name: count for name, count in zip(self.names, counts) if count}
        return {
            "yaml": str(self.config.source) if self.config else "dataset",
            "root": str(self.config.root) if self.config else "",
            "nc": len(self.names) or None,
            "splits": splits,
            "train_instance_counts": train_counts,
            "images_scanned": any(split.scan is not None for split in self.splits.values()),
            "task": self.task,
        }


def read_context(
    config: Config, task: str | None, settings: DoctorConfig, options: ReadOptions
) -> CheckContext:
    """Read every split that can be read."""
    readable = _without_class_count(config)
    task = task or choose_task(readable, list(readable.splits), "likeliest")
    config = replace(config, ignores_exif=options.exif == "ignore")
    context = CheckContext(config, task, settings, on_error=options.on_error, crowds=options.crowds)
    for name in config.splits:
        if name in _OVERLAPPING_SPLITS and len(config.splits) > 1 and name != config.own_split("train"):
            continue
        try:
            index = read_index(readable, name, task)
        except DataError as error:
            context.failures[name] = error
            continue
        if options.exif == "ignore":
            index = index.replace(as_stored=np.ones(len(index), bool))
        if context.splits and index.schema.names != context.names:
            context.failures[name] = ConfigError(
                f"{config.source}: `{name}` has other classes than the split before it. Give `names`."
            )
        else:
            context.splits[name] = Split(name, index)
    return context


def _without_class_count(config: Config) -> Config:
    """Return `config` without `nc` if it has `names`, so that labels are checked even if the two disagree."""
    keys = dict(config.keys)
    if keys.get("names"):
        keys.pop("nc", None)
    return replace(config, keys=keys)


def scan_splits(context: CheckContext, progress: bool) -> None:
    """Decode the images of every split. Splits that have the same files share one scan."""
    for split in context.splits.values():
        split.scan = _scan_of_same_files(context, split)
        if split.scan is None:
            title = f"Decoding {split.name}"
            split.scan = scan_images(split.index, title, context.settings.workers, progress)


def _scan_of_same_files(context: CheckContext, split: Split) -> Scan | None:
    for other, scan in context.scanned():
        has_same_images = other.index.images.names == split.index.images.names
        if has_same_images and other.index.label_files == split.index.label_files:
            return scan
    return None
