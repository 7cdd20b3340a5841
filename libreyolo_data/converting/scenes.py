"""Random pictures of coloured shapes on a mottled ground."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ..structures.columns import Ragged, to_offsets
from ..structures.outlines import rasterise, single_rings

NAMES = ("disc", "triangle", "brick")
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
OUTLINES = (  # (points, 2) for each class, in the shape's own coordinates, which run from -1 to 1
    np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) * 0.7,
    np.array([[0, -0.9], [0.78, 0.45], [-0.78, 0.45]]),
    np.array([[-0.9, -0.4], [0.9, -0.4], [0.9, 0.4], [-0.9, 0.4]]),
)
_COLOURS = ((230, 70, 60), (70, 200, 90), (80, 120, 240))


@dataclass(frozen=True)
class Figure:
    """One shape in a scene."""

    label: int
    turn: NDArray[np.float64]  # (2, 2) turns and scales the shape's own coordinates into pixels
    centre: NDArray[np.float64]  # (2,) x, y in pixels


@dataclass(frozen=True)
class Scene:
    """A picture, and all that its labels are made from."""

    pixels: NDArray[np.uint8]  # (H, W, 3) RGB
    instances: NDArray[np.uint8]  # (H, W) 0 for the ground, k + 1 for figure k
    figures: list[Figure]

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        height, width = self.instances.shape
        return width, height

    def place(self, figure: Figure, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return (N, 2) `points` in a figure's own coordinates as fractions of the image."""
        return (points @ figure.turn + figure.centre) / self.size


def random_scene(size: int, label: int | None, rng: np.random.Generator) -> Scene:
    """Return a picture with one large figure of the class `label`, or else one to four that do not touch."""
    # Both sides are even, so that the picture can be halved.
    long_side = size // 2 * 2
    short_side = size * 3 // 8 * 2
    width, height = rng.permutation([long_side, short_side]).tolist()
    blotches = rng.integers(20, 90, (5, 5, 3), np.uint8)
    pixels = cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC).astype(np.uint8)
    scene = Scene(pixels, instances=np.zeros((height, width), np.uint8), figures=[])

    # Each figure has a cell to itself: a quarter of the picture, or all of it.
    if label is None:
        cell_size = np.array([width, height]) / 2
        cells = rng.permutation(4).tolist()
        count = rng.integers(1, 5)
        labels = rng.integers(len(NAMES), size=count).tolist()
    else:
        cell_size = np.array([width, height], np.float64)
        cells = [0]
        labels = [label]
    for figure_label, cell in zip(labels, cells):
        figure = _random_figure(figure_label, cell, cell_size, rng)
        colour = np.clip(_COLOURS[figure_label] + rng.integers(-25, 25, 3), 0, 255)
        _paint(scene, figure, colour)
    return scene


def _random_figure(label: int, cell: int, cell_size: NDArray[np.float64], rng: np.random.Generator) -> Figure:
    angle = rng.uniform(0, 2 * np.pi)
    radius = rng.uniform(0.3, 0.49) * cell_size.min()
    cos = radius * np.cos(angle)
    sin = radius * np.sin(angle)
    column, row = divmod(cell, 2)
    cell_corner = cell_size * (column, row)
    centre = cell_corner + rng.uniform(radius, cell_size - radius)
    return Figure(label, turn=np.array([[cos, sin], [-sin, cos]]), centre=centre)


def _paint(scene: Scene, figure: Figure, colour: NDArray[np.int64]) -> None:
    """Add `figure` to the scene."""
    outline = scene.place(figure, OUTLINES[figure.label]) * scene.size
    polygons = Ragged(outline, to_offsets([len(outline)]))
    (patch,) = rasterise(single_rings(polygons), scene.size)
    scene.figures.append(figure)
    scene.pixels[patch.place][patch.pixels] = colour
    scene.instances[patch.place][patch.pixels] = len(scene.figures)
