"""Small generated datasets of coloured shapes, for demos, notebooks and tests."""

import os
from pathlib import Path

import cv2
import numpy as np
import yaml

NAMES = ("disc", "triangle", "brick")
_OUTLINES = (  # in -1..1
    np.stack([np.cos(np.linspace(0, 2 * np.pi, 24, False)), np.sin(np.linspace(0, 2 * np.pi, 24, False))], 1),
    np.array([[0, -1], [0.87, 0.5], [-0.87, 0.5]]),
    np.array([[-0.9, -0.45], [0.9, -0.45], [0.9, 0.45], [-0.9, 0.45]]),
)
_COLOURS = ((230, 70, 60), (70, 200, 90), (80, 120, 240))


def make_dataset(
    folder: str | os.PathLike[str], train: int = 128, val: int = 32, size: int = 256, seed: int = 0
) -> Path:
    """Write a detection dataset into `folder`, which must be new or empty, and return its YAML."""
    root = Path(folder)
    if root.exists() and any(root.iterdir()):
        raise FileExistsError(f"{root} is not empty. Choose a new folder for the generated dataset.")
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number in range(count):
            pixels, shapes = _scene(size, rng)
            cv2.imencode(".jpg", pixels[..., ::-1])[1].tofile(root / "images" / split / f"{number:05d}.jpg")
            rows = [_row(label, outline / pixels.shape[1::-1]) for label, outline in shapes]
            (root / "labels" / split / f"{number:05d}.txt").write_text("".join(rows))
    keys = {"train": "images/train", "val": "images/val", "names": list(NAMES)}
    (root / "data.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    return root / "data.yaml"


def _scene(size: int, rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """Return a mottled picture with one to four shapes that do not touch, and their classes and outlines."""
    width, height = rng.permutation([size, size * 3 // 4]).tolist()
    pixels = cv2.resize(
        rng.integers(20, 90, (5, 5, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC
    )
    shapes, cell = [], np.array([width, height]) / 2
    for quadrant in rng.permutation(4)[: rng.integers(1, 5)]:
        label, angle = int(rng.integers(len(NAMES))), rng.uniform(0, 2 * np.pi)
        radius = rng.uniform(0.25, 0.48) * cell.min()
        centre = cell * divmod(quadrant, 2) + rng.uniform(radius, cell - radius)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        outline = centre + radius * _OUTLINES[label] @ turn
        colour = np.clip(_COLOURS[label] + rng.integers(-25, 25, 3), 0, 255).tolist()
        cv2.fillConvexPoly(pixels, ((outline - 0.5) * 16).round().astype(np.int32), colour, cv2.LINE_8, 4)
        shapes.append((label, outline))
    return pixels, shapes


def _row(label: int, outline: np.ndarray) -> str:
    low, high = outline.min(axis=0), outline.max(axis=0)
    return " ".join([str(label), *(f"{value:.6f}" for value in (*(low + high) / 2, *(high - low)))]) + "\n"
