"""Small generated datasets of coloured shapes, for demos, notebooks and tests."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from ..io.option_names import checks_options
from ..structures.columns import Ragged, to_offsets
from ..structures.outlines import rasterise, single_rings

NAMES = ("disc", "triangle", "brick")
_CIRCLE = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_OUTLINES = (  # in -1..1
    np.column_stack([np.cos(_CIRCLE), np.sin(_CIRCLE)]) * 0.7,
    np.array([[0, -0.9], [0.78, 0.45], [-0.78, 0.45]]),
    np.array([[-0.9, -0.4], [0.9, -0.4], [0.9, 0.4], [-0.9, 0.4]]),
)
_KEYPOINTS = np.array([[0, -0.3], [-0.4, 0.25], [0.4, 0.25]])  # top, left, right
_COLOURS = ((230, 70, 60), (70, 200, 90), (80, 120, 240))


@dataclass(frozen=True)
class _Scene:
    pixels: np.ndarray  # (H, W, 3) RGB
    instances: np.ndarray  # (H, W) 0 for the ground, k + 1 for shape k
    labels: list[int]
    poses: list[np.ndarray]  # (3, 2) from a shape's own x, y, 1 to pixels

    def place(self, shape: int, points: np.ndarray) -> np.ndarray:
        """Return a shape's own `points` as fractions of the image."""
        return (points @ self.poses[shape][:2] + self.poses[shape][2]) / self.pixels.shape[1::-1]

    @property
    def heights(self) -> np.ndarray:
        """Each shape as a smooth bump."""
        return cv2.GaussianBlur((self.instances > 0).astype(np.float32), (0, 0), 3) * 8


@checks_options()
def make_dataset(
    folder: str | os.PathLike[str],
    task: str = "detect",
    train: int = 128,
    val: int = 32,
    size: int = 256,
    seed: int = 0,
) -> Path:
    """Write a dataset for `task` into `folder`, which must be new or empty, and return its YAML."""
    root = Path(folder)
    if task not in _KEYS:
        raise ValueError(f"There is no task {task!r}. Choose from {', '.join(_KEYS)}.")
    if root.exists() and any(root.iterdir()):
        raise FileExistsError(f"{root} is not empty. Choose a new folder for the generated dataset.")
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        scenes = {
            f"{n:05d}": _scene(size, [n % 3] if task == "classify" else None, rng) for n in range(count)
        }
        for stem, scene in scenes.items():
            if task == "classify":
                _save(root / "images" / split / NAMES[scene.labels[0]] / f"{stem}.jpg", scene.pixels)
                continue
            pixels = (
                cv2.resize(scene.pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                if task == "restore"
                else scene.pixels
            )
            _save(root / "images" / split / f"{stem}.jpg", pixels)
            if task in _MAPS:
                _save(root / "maps" / split / f"{stem}.png", _MAPS[task](scene))
            else:
                _save(root / "labels" / split / f"{stem}.txt", _rows(scene, task))
        if task == "panoptic":
            _save(root / f"{split}.json", json.dumps(_panoptic(scenes)))
    keys = {"task": task, "train": "images/train", "val": "images/val", "names": list(NAMES)} | _KEYS[task]
    _save(root / "data.yaml", yaml.safe_dump(keys, sort_keys=False))
    return root / "data.yaml"


def _save(path: Path, content: str | np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        cv2.imencode(path.suffix, content[..., ::-1] if content.ndim == 3 else content)[1].tofile(path)


def _scene(size: int, labels: list[int] | None, rng: np.random.Generator) -> _Scene:
    """Return a mottled picture with one large shape of the given class, or one to four that do not touch."""
    width, height = rng.permutation([size // 2 * 2, size * 3 // 8 * 2]).tolist()
    pixels = cv2.resize(
        rng.integers(20, 90, (5, 5, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC
    )
    cell, quadrants = np.array([width, height]) / (1 if labels else 2), [0] if labels else rng.permutation(4)
    scene = _Scene(
        pixels,
        np.zeros((height, width), np.uint8),
        labels or rng.integers(3, size=rng.integers(1, 5)).tolist(),
        [],
    )
    for shape, (label, quadrant) in enumerate(zip(scene.labels, quadrants)):
        angle, radius = rng.uniform(0, 2 * np.pi), rng.uniform(0.3, 0.49) * cell.min()
        cos, sin = radius * np.cos(angle), radius * np.sin(angle)
        centre = cell * divmod(quadrant, 2) + rng.uniform(radius, cell - radius)
        scene.poses.append(np.array([[cos, sin], [-sin, cos], centre]))
        outline = scene.place(shape, _OUTLINES[label]) * (width, height)
        (patch,) = rasterise(single_rings(Ragged(outline, to_offsets([len(outline)]))), (width, height))
        pixels[patch.place][patch.pixels] = np.clip(_COLOURS[label] + rng.integers(-25, 25, 3), 0, 255)
        scene.instances[patch.place][patch.pixels] = shape + 1
    return scene


def _rows(scene: _Scene, task: str) -> str:
    rows = []
    for shape, label in enumerate(scene.labels):
        own = _OUTLINES[label]
        outline, (x1, y1), (x2, y2) = scene.place(shape, own), own.min(axis=0), own.max(axis=0)
        box = [*(outline.min(axis=0) + outline.max(axis=0)) / 2, *np.ptp(outline, axis=0)]
        values: dict[str, Any] = {
            "detect": box,
            "segment": outline.ravel(),
            "obb": scene.place(shape, np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])).ravel(),
            "pose": [*box, *np.column_stack([scene.place(shape, _KEYPOINTS), [2, 2, 2]]).ravel()],
        }
        rows.append(" ".join([str(label), *(f"{value:.6g}" for value in values[task])]) + "\n")
    return "".join(rows)


def _normals(scene: _Scene) -> np.ndarray:
    dy, dx = np.gradient(-scene.heights)
    vectors = np.dstack([dx, dy, -np.ones_like(dx)])
    return (
        ((vectors / np.linalg.norm(vectors, axis=2, keepdims=True) + 1) * 32767.5).round().astype(np.uint16)
    )


def _panoptic(scenes: dict[str, _Scene]) -> dict[str, Any]:
    categories = [{"id": i, "name": name, "isthing": int(i < 3)} for i, name in enumerate((*NAMES, "ground"))]
    images = [
        {"id": stem, "file_name": f"{stem}.jpg", "width": s.pixels.shape[1], "height": s.pixels.shape[0]}
        for stem, s in scenes.items()
    ]
    annotations = [
        {
            "image_id": stem,
            "file_name": f"{stem}.png",
            "segments_info": [
                {"id": i, "category_id": label} for i, label in enumerate([3, *scene.labels], 1)
            ],
        }
        for stem, scene in scenes.items()
    ]
    return {"images": images, "annotations": annotations, "categories": categories}


_MAPS: dict[str, Callable[[_Scene], np.ndarray]] = {
    "semantic": lambda scene: np.array([3, *scene.labels], np.uint8)[scene.instances],
    "panoptic": lambda scene: (scene.instances[..., None] + 1) * np.array([1, 0, 0], np.uint8),
    "restore": lambda scene: scene.pixels,
    "depth": lambda scene: (2000 - 150 * scene.heights).astype(np.uint16),
    "normals": _normals,
    "edges": lambda scene: (cv2.erode(scene.instances, np.ones((3, 3))) != scene.instances) * np.uint8(255),
}
_KEYS: dict[str, dict[str, Any]] = {
    **{task: {} for task in ("detect", "segment", "obb", "classify")},
    "pose": {"kpt_shape": [3, 3], "flip_idx": [0, 2, 1], "skeleton": [[1, 2], [1, 3]]},
    "semantic": {"masks_dir": "maps", "names": [*NAMES, "ground"]},
    "panoptic": {
        "annotations": {"train": "train.json", "val": "val.json"},
        "panoptic_dir": {"train": "maps/train", "val": "maps/val"},
        "names": [*NAMES, "ground"],
    },
    "restore": {"input_dir": "images", "target_dir": "maps", "scale": 2, "names": ["image"]},
    "depth": {"depths_dir": "maps", "depth_scale": 1000, "names": ["depth"]},
    "normals": {"normals_dir": "maps", "names": ["normal"]},
    "edges": {"edges_dir": "maps", "names": ["edge"]},
}
