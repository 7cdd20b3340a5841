"""The findings as one self-contained HTML page."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray

from ..io.text import printable
from ..structures.index import Index
from ..structures.object_kinds import BOXED_KINDS
from ..viz.thumbnails import thumbnail_url
from .context import CheckContext
from .findings import Finding

_THUMBNAILS_PER_FINDING = 6
_MOST_CLASSES = 100
_CELLS = 32  # along each side of a heat map


class _Picture(NamedTuple):
    name: str
    url: str


@dataclass(frozen=True)
class _ClassBars:
    splits: list[str]
    rows: list[tuple[str, list[int]]]  # a class's name, and its objects in each split
    most: int  # the objects of the commonest class, whose bar has the full width
    hidden: int  # the rarer classes that get no row


class _Cell(NamedTuple):
    x: int
    y: int
    opacity: str
    boxes: int


@dataclass(frozen=True)
class _HeatMap:
    title: str
    across: str  # what the horizontal axis shows
    upright: str  # what the vertical axis shows
    cells: list[_Cell]


def _template() -> str:
    return files(__package__).joinpath("page.html").read_text(encoding="utf-8")


def is_page(path: Path) -> bool:
    """Whether the file starts as every page of the doctor does."""
    start = _template().partition("{{")[0]
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(start)) == start


def render_page(
    context: CheckContext,
    findings: list[Finding],
    stats: dict[str, Any],
    summary: dict[str, int],
    skipped_checks: list[str],
) -> str:
    """Return the page. Every name is escaped, and the page allows itself no script and no network."""
    environment = jinja2.Environment(
        autoescape=True, finalize=lambda value: printable(str(value)), trim_blocks=True
    )
    template = environment.from_string(_template())
    return template.render(
        stats=stats,
        summary=summary,
        skipped_checks=skipped_checks,
        findings=zip(findings, _pictures(context, findings)),
        classes=_class_bars(context),
        plots=_box_heat_maps(context),
        cells=_CELLS,
    )


def _pictures(context: CheckContext, findings: list[Finding]) -> list[list[_Picture]]:
    """Return, for each finding, thumbnails of the first images that it names."""
    samples: dict[str, tuple[Index, int]] = {}
    for split in context.splits.values():
        for row, name in enumerate(split.index.images.names):
            samples[name] = (split.index, row)

    @cache  # several findings often name the same image
    def url_of(name: str) -> str | None:
        if name not in samples:
            return None
        index, row = samples[name]
        return thumbnail_url(index, row)

    pictures_of_each = []
    for finding in findings:
        names = list(dict.fromkeys(place.image for place in finding.locations if place.image))
        pictures = []
        for name in names[:_THUMBNAILS_PER_FINDING]:
            url = url_of(name)
            if url:
                pictures.append(_Picture(name, url))
        pictures_of_each.append(pictures)
    return pictures_of_each


def _class_bars(context: CheckContext) -> _ClassBars:
    names = context.names
    counts = np.array([split.class_counts for split in context.splits.values()])
    counts = counts.reshape(len(context.splits), len(names))  # two axes, even if no split could be read
    totals = counts.sum(axis=0)
    rows = []
    if totals.any():
        commonest_first = np.argsort(-totals, kind="stable")
        for label in commonest_first[:_MOST_CLASSES]:
            rows.append((names[label], counts[:, label].tolist()))
    return _ClassBars(
        splits=list(context.splits), rows=rows, most=totals.max(initial=1), hidden=len(names) - len(rows)
    )


def _box_heat_maps(context: CheckContext) -> list[_HeatMap]:
    boxes_of_splits = [split.xywh for split in context.with_kind(*BOXED_KINDS)]
    if not any(len(boxes) for boxes in boxes_of_splits):
        return []
    x, y, width, height = np.concatenate(boxes_of_splits).clip(0, 1).T
    return [
        _HeatMap("Box centres", "left to right", "top to bottom", _cells(x, y)),
        _HeatMap("Box sizes", "width, 0 to 1", "height, 0 at the bottom", _cells(width, 1 - height)),
    ]


def _cells(x: NDArray[np.float64], y: NDArray[np.float64]) -> list[_Cell]:
    """Return the cells that hold any of the (N,) points, whose coordinates run from 0 to 1."""
    counts, _, _ = np.histogram2d(x, y, _CELLS, [(0, 1), (0, 1)])
    # On a log scale, a cell with one box still shows beside a cell with thousands.
    fullest = max(counts.max(), 2)
    opacities = 0.15 + 0.85 * np.log(np.maximum(counts, 1)) / np.log(fullest)
    cells = []
    for column, row in np.argwhere(counts).tolist():
        cells.append(_Cell(column, row, f"{opacities[column, row]:.2f}", int(counts[column, row])))
    return cells
