"""One split of a dataset, whatever its format, as flat columns."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .columns import Ragged, Strings, Table
from .errors import ImageError, Problem


@dataclass(frozen=True, eq=False)
class Files(Table):
    """Where encoded images lie."""

    paths: Strings

    @classmethod
    def at(cls, paths: Iterable[str]) -> "Files":
        """Return whole files."""
        return cls(Strings(paths))

    @property
    def names(self) -> Strings:
        """What each is called in messages and in `dataset.files`."""
        return self.paths

    def read(self, row: int) -> bytes:
        """Return the bytes of one."""
        try:
            with open(self.paths[row], "rb", buffering=0) as file:
                return file.read(os.fstat(file.fileno()).st_size)
        except OSError as error:
            raise ImageError(f"{self.names[row]}: cannot be read ({error.strerror}).") from None


@dataclass(frozen=True, eq=False)
class Objects(Table):
    """Labelled objects. Coordinates are fractions of the image's width and height."""

    labels: np.ndarray  # (N,) int32 class ids
    boxes: np.ndarray  # (N, 4) float32 xyxy
    lines: np.ndarray | None = None  # (N,) int32 line in the label file


@dataclass(frozen=True)
class Schema:
    """What all samples of an index have in common."""

    task: str
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Index(Table):
    """The samples of one split. Nothing here needs an image to be opened."""

    images: Files
    objects: Ragged[Objects]
    label_files: Strings  # where each sample's objects came from; empty if nowhere
    schema: Schema
    problems: tuple[Problem, ...] = ()
    as_stored: np.ndarray | None = None  # (n,) bool: labels refer to the pixels as stored, whatever EXIF says

    def object_problems(self, rows: np.ndarray, kind: str, cause: str, fatal: bool = False) -> list[Problem]:
        """Return a problem for each object at `rows`, with its file and line. `cause` may use `{label}`."""
        objects = self.objects.values
        samples = np.searchsorted(self.objects.offsets, rows, "right") - 1
        return [
            Problem(
                self.label_files[sample],
                None if objects.lines is None else int(objects.lines[row]) or None,
                cause.format(label=objects.labels[row]),
                kind,
                fatal,
                self.images.names[sample],
            )
            for row, sample in zip(rows.tolist(), samples.tolist())
        ]
