"""The page's heat maps of where boxes lie and how large they are."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CELLS = 32  # along each side of a heat map
_CROWDED_BELOW = 0.2  # of the image; sizes crowd on a linear scale if half of them are smaller
_MOST_DECADES = 4  # of a log scale; smaller sizes are drawn at its low end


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
