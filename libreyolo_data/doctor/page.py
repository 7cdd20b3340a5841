"""The findings as one self-contained HTML page."""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..structures.index import Index
from ..structures.object_kinds import BOXED_KINDS
from ..viz.pages import render
from ..viz.thumbnails import thumbnail_url
from .context import CheckContext
from .findings import Finding

CELLS = 32  # along each side of a heat map
_CROWDED_BELOW = 0.2  # of the image; sizes crowd on a linear scale if half of them are smaller
_MOST_DECADES = 4  # of a log scale; smaller sizes are drawn at its low end

_THUMBNAILS_PER_FINDING = 6
_PAIRS_PER_FINDING = 4  # that get thumbnails
_MOST_CLASSES = 100


class Cell(NamedTuple):
    """A square of a heat map, counted from the top left."""

    x: int
    y: int
    opacity: str
    boxes: int


class Tick(NamedTuple):
    """A mark on an axis."""

    position: float  # from 0 at the left or the top to 1
    text: str


@dataclass(frozen=True)
class HeatMap:
    """How many boxes fall in each cell of a square."""

    title: str
    x_title: str
    y_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    cells: list[Cell]
    caption: str


_LINEAR_TICKS = [Tick(share, f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)]


def box_heat_maps(xywh: NDArray[np.float64]) -> list[HeatMap]:
    """Return the plots of (N, 4) centres and sizes, which are fractions of their images."""
    boxes = xywh.clip(0, 1)
    centres = HeatMap(
        title="Box centres",
        x_title="from the left",
        y_title="from the top",
        x_ticks=_LINEAR_TICKS,
        y_ticks=_LINEAR_TICKS,
        cells=_cells(boxes[:, 0], boxes[:, 1]),
        caption="Where the boxes lie in their images.",
    )
    return [centres, _size_map(boxes[:, 2:])]


def _size_map(sizes: NDArray[np.float64]) -> HeatMap:
    is_crowded = np.median(sizes) < _CROWDED_BELOW
    positions, ticks = _on_log_scale(sizes) if is_crowded else (sizes, _LINEAR_TICKS)
    scale = " (log scale)" if is_crowded else ""
    return HeatMap(
        title="Box sizes",
        x_title=f"width{scale}",
        y_title=f"height{scale}",
        x_ticks=ticks,
        y_ticks=[Tick(1 - tick.position, tick.text) for tick in ticks],
        cells=_cells(positions[:, 0], 1 - positions[:, 1]),
        caption="Sides as shares of the image's.",
    )


def _on_log_scale(sizes: NDArray[np.float64]) -> tuple[NDArray[np.float64], list[Tick]]:
    """Return the positions from 0 to 1 of (N, 2) `sizes`, and a tick for each power of ten."""
    logs = np.log10(np.maximum(sizes, 10.0**-_MOST_DECADES))
    decades = int(np.ceil(-logs.min()))
    ticks = [Tick(1 - decade / decades, f"{100 / 10**decade:g}%") for decade in range(decades + 1)]
    return 1 + logs / decades, ticks


def _cells(x: NDArray[np.float64], y: NDArray[np.float64]) -> list[Cell]:
    """Return the cells that hold any of the (N,) points, whose coordinates run from 0 to 1."""
    counts, _, _ = np.histogram2d(x, y, CELLS, [(0, 1), (0, 1)])
    # On a log scale, a cell with one box still shows beside a cell with thousands.
    fullest = max(counts.max(), 2)
    opacities = 0.15 + 0.85 * np.log(np.maximum(counts, 1)) / np.log(fullest)
    cells = []
    for column, row in np.argwhere(counts).tolist():
        cells.append(Cell(column, row, f"{opacities[column, row]:.2f}", int(counts[column, row])))
    return cells


class _Picture(NamedTuple):
    name: str
    url: str | None  # None for one of a pair that cannot be decoded
    split: str = ""  # given for one of a pair


@dataclass(frozen=True)
class _ClassBars:
    splits: list[str]
    rows: list[tuple[str, list[int]]]  # a class's name, and its objects in each split
    most: int  # the objects of the commonest class, whose bar has the full width
    hidden: int  # the rarer classes that get no row


def render_page(
    context: CheckContext,
    findings: list[Finding],
    stats: dict[str, Any],
    summary: dict[str, int],
    skipped_checks: list[str],
) -> str:
    """Return the page. Every name is escaped, and the page allows itself no script and no network."""
    return render(
        __package__,
        "page.html",
        stats=stats,
        summary=summary,
        skipped_checks=skipped_checks,
        findings=zip(findings, _pictures(context, findings)),
        classes=_class_bars(context),
        plots=_box_heat_maps(context),
        cells=CELLS,
    )


def _pictures(context: CheckContext, findings: list[Finding]) -> list[list[_Picture]]:
    """Return, for each finding, thumbnails of the first images that it names. Those of a pair follow each other."""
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

    def pictures_of(finding: Finding) -> list[_Picture]:
        if finding.pairs:
            copies = itertools.chain.from_iterable(finding.pairs[:_PAIRS_PER_FINDING])
            return [_Picture(copy.file, url_of(copy.file), copy.split) for copy in copies]
        names = list(dict.fromkeys(place.image for place in finding.locations if place.image))
        pictures = [_Picture(name, url_of(name)) for name in names[:_THUMBNAILS_PER_FINDING]]
        return [picture for picture in pictures if picture.url]

    return [pictures_of(finding) for finding in findings]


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


def _box_heat_maps(context: CheckContext) -> list[HeatMap]:
    boxes_of_splits = [split.xywh for split in context.with_kind(*BOXED_KINDS)]
    if not any(len(boxes) for boxes in boxes_of_splits):
        return []
    return box_heat_maps(np.concatenate(boxes_of_splits))
