"""A dataset as the checks see it: each split read as it is written, with nothing clipped or left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..config import Config
from ..errors import ConfigError, DataError, Problem
from ..formats import fitting_tasks, format_name, read_index
from ..formats.common.validation import audit
from ..structures.index import Index
from ..structures.object_kinds import ObjectKind
from .report import Finding, Severity
from .scan import Scan
from .settings import DoctorConfig


@dataclass(eq=False)
class Split:
    """One split that could be read."""

    name: str
    index: Index
    scan: Scan | None = None

    @cached_property
    def problems(self) -> list[Problem]:
        """All that the loader would raise or report. Read it only after any scan."""
        return [*self.index.problems, *audit(self.index), *(self.scan.problems if self.scan else ())]

    @cached_property
    def class_counts(self) -> np.ndarray:
        """The objects of each named class."""
        labels, count = self.index.objects.values.labels, len(self.index.schema.names)
        return np.bincount(labels[(labels >= 0) & (labels < count)], minlength=count)

    @cached_property
    def xywh(self) -> np.ndarray:
        """Each object's centre and size, as fractions."""
        boxes = self.index.objects.values.boxes.astype(np.float64)
        return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], axis=1)

    @cached_property
    def image_sizes(self) -> np.ndarray:
        """The (N, 2) size of each object's image; zeros where it was not decoded."""
        return (np.zeros((len(self.index), 2)) if self.scan is None else self.scan.sizes)[
            self.index.objects.owners
        ]

    @property
    def background(self) -> int:
        """The images without objects."""
        return int((self.index.objects.counts == 0).sum()) if self.index.schema.kind.has_labels else 0


@dataclass(eq=False)
class Exam:
    """Everything that checks work from."""

    config: Config | None  # None for a dataset that is already open
    task: str
    settings: DoctorConfig
    splits: dict[str, Split] = field(default_factory=dict)
    failures: dict[str, DataError] = field(default_factory=dict)  # of the splits that could not be read

    @property
    def names(self) -> tuple[str, ...]:
        """The class names."""
        return next((split.index.schema.names for split in self.splits.values()), ())

    def with_kind(self, *kinds: ObjectKind) -> Iterator[Split]:
        """Yield the splits, if their objects are of one of these kinds."""
        return (split for split in self.splits.values() if split.index.schema.kind in kinds)

    def scanned(self) -> Iterator[tuple[Split, Scan]]:
        """Yield the splits whose images were decoded."""
        return ((split, split.scan) for split in self.splits.values() if split.scan)

    def finding(
        self,
        severity: Severity,
        message: str,
        split: str | None,
        places: Iterable[Problem] = (),
        count: int | None = None,
        **details: Any,
    ) -> Finding:
        """Return a finding, which the runner gives its check's id. Only the first `places` are drawn."""
        examples = [place for _, place in zip(range(self.settings.max_examples), places)]
        paths = list(dict.fromkeys(Path(place.file) for place in examples))
        return Finding(
            "", severity, message, split, paths, count if count is None else int(count), details, examples
        )

    def of_objects(
        self, split: Split, marks: np.ndarray, severity: Severity, what: str, **details: Any
    ) -> Iterator[Finding]:
        """Yield a finding about the marked objects, if there are any."""
        if len(rows := np.flatnonzero(marks)):
            places = split.index.object_problems(rows[: self.settings.max_examples], "", "")
            yield self.finding(severity, f"{what}: {len(rows):,}.", split.name, places, len(rows), **details)

    def of_images(
        self, split: Split, marks: np.ndarray, severity: Severity, what: str, **details: Any
    ) -> Iterator[Finding]:
        """Yield a finding about the marked images, if there are any."""
        if len(rows := np.flatnonzero(marks)):
            yield self.finding(
                severity, f"{what}: {len(rows):,}.", split.name, images_at(split, rows), len(rows), **details
            )

    def stats(self) -> dict[str, Any]:
        """Return the dataset's figures."""
        splits = {
            name: {
                "images": len(split.index),
                "instances": len(split.index.objects.values),
                "background": split.background,
            }
            for name, split in self.splits.items()
        }
        counts = self.splits["train"].class_counts.tolist() if "train" in self.splits else []
        return {
            "yaml": str(self.config.source if self.config else "dataset"),
            "root": str(self.config.root if self.config else ""),
            "nc": len(self.names) or None,
            "splits": splits,
            "train_instance_counts": {name: count for name, count in zip(self.names, counts) if count},
            "images_scanned": any(self.scanned()),
            "task": self.task,
        }


def images_at(split: Split, rows: Iterable[int]) -> Iterator[Problem]:
    """Yield the images at `rows` as places."""
    return (
        Problem(name, None, "", image=name) for name in (split.index.images.name(int(row)) for row in rows)
    )


def examine(config: Config, task: str | None, settings: DoctorConfig) -> Exam:
    """Read every split that can be read."""
    # With the names and `nc` at odds, which is a finding, the labels are still worth checking.
    readable = replace(
        config, keys={k: v for k, v in config.keys.items() if k != "nc" or not config.keys.get("names")}
    )
    exam = Exam(config, task or _likely_task(readable), settings)
    for name in config.splits:
        if name in ("trainval", "minival") and len(config.splits) > 1:
            continue  # these overlap the others by design
        try:
            index = read_index(readable, name, exam.task)
            if exam.splits and index.schema.names != exam.names:
                raise ConfigError(
                    f"{config.source}: `{name}` has other classes than the split before it. Give `names`."
                )
            exam.splits[name] = Split(name, index)
        except DataError as error:
            exam.failures[name] = error
    return exam


def _likely_task(config: Config) -> str:
    for split in config.splits:
        try:
            fitting = fitting_tasks(config, split)
        except DataError:
            continue  # reported when the split is read
        return (
            "segment" if "segment" in fitting and format_name(config) in ("coco", "tfrecord") else fitting[0]
        )
    return "detect"
