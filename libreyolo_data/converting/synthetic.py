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
from numpy.typing import NDArray

from ..io.option_names import checks_options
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

_GROUND = len(NAMES)  # the class of the pixels that no figure covers
_KEYPOINTS = np.array([[0, -0.3], [-0.4, 0.25], [0.4, 0.25]])  # top, left, right
_VISIBLE = 2

# What each task adds to the dataset's YAML.
_KEYS: dict[str, dict[str, Any]] = {
    "detect": {},
    "segment": {},
    "obb": {},
    "classify": {},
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
        scenes = {}
        for number in range(count):
            label = number % len(NAMES) if task == "classify" else None
            scenes[f"{number:05d}"] = random_scene(size, label, rng)
        for stem, scene in scenes.items():
            _save_sample(root, split, stem, scene, task)
        if task == "panoptic":
            _save_text(root / f"{split}.json", json.dumps(_panoptic_json(scenes)))
    keys = {"task": task, "train": "images/train", "val": "images/val", "names": list(NAMES)}
    keys |= _KEYS[task]
    _save_text(root / "data.yaml", yaml.safe_dump(keys, sort_keys=False))
    return root / "data.yaml"


def _save_sample(root: Path, split: str, stem: str, scene: Scene, task: str) -> None:
    image_folder = root / "images" / split
    if task == "classify":
        class_name = NAMES[scene.figures[0].label]
        _save_image(image_folder / class_name / f"{stem}.jpg", scene.pixels)
        return
    pixels: NDArray[Any] = scene.pixels
    if task == "restore":
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    _save_image(image_folder / f"{stem}.jpg", pixels)
    if task in _MAPS:
        _save_image(root / "maps" / split / f"{stem}.png", _MAPS[task](scene))
    else:
        _save_text(root / "labels" / split / f"{stem}.txt", _label_rows(scene, task))


def _save_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def _save_image(path: Path, pixels: NDArray[Any]) -> None:
    """Write (H, W) or (H, W, 3) RGB `pixels` of 8 or 16 bits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels.ndim == 3:
        pixels = pixels[..., ::-1]  # OpenCV takes BGR
    _, encoded = cv2.imencode(path.suffix, pixels)
    encoded.tofile(path)


def _label_rows(scene: Scene, task: str) -> str:
    """Return the scene's YOLO label file."""
    text = ""
    for figure in scene.figures:
        numbers = " ".join(f"{value:.6g}" for value in _coordinates(scene, figure, task))
        text += f"{figure.label} {numbers}\n"
    return text


def _coordinates(scene: Scene, figure: Figure, task: str) -> NDArray[np.float64]:
    """Return the numbers that follow the class in a figure's row."""
    own_outline = OUTLINES[figure.label]
    if task == "obb":
        left, top = own_outline.min(axis=0)
        right, bottom = own_outline.max(axis=0)
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        return scene.place(figure, corners).ravel()
    outline = scene.place(figure, own_outline)
    if task == "segment":
        return outline.ravel()
    centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
    box = np.concatenate([centre, np.ptp(outline, axis=0)])
    if task == "detect":
        return box
    visibilities = np.full(len(_KEYPOINTS), _VISIBLE)
    keypoints = np.column_stack([scene.place(figure, _KEYPOINTS), visibilities])
    return np.concatenate([box, keypoints.ravel()])


def _segment_classes(scene: Scene) -> list[int]:
    """Return the class of each value in `scene.instances`."""
    return [_GROUND] + [figure.label for figure in scene.figures]


def _panoptic_json(scenes: dict[str, Scene]) -> dict[str, Any]:
    images = []
    annotations = []
    for stem, scene in scenes.items():
        width, height = scene.size
        images.append({"id": stem, "file_name": f"{stem}.jpg", "width": width, "height": height})
        segments = [
            {"id": segment_id, "category_id": label}
            for segment_id, label in enumerate(_segment_classes(scene), start=1)
        ]
        annotations.append({"image_id": stem, "file_name": f"{stem}.png", "segments_info": segments})
    categories = []
    for label, name in enumerate([*NAMES, "ground"]):
        categories.append({"id": label, "name": name, "isthing": int(label != _GROUND)})
    return {"images": images, "annotations": annotations, "categories": categories}


def _class_mask(scene: Scene) -> NDArray[np.uint8]:
    classes = np.array(_segment_classes(scene), np.uint8)
    return classes[scene.instances]


def _segment_ids(scene: Scene) -> NDArray[np.uint8]:
    """Return (H, W, 3) RGB with each segment's id in red. Ids start at 1, since 0 means unlabelled."""
    ids = np.zeros_like(scene.pixels)
    ids[..., 0] = scene.instances + 1
    return ids


def _clean_image(scene: Scene) -> NDArray[np.uint8]:
    return scene.pixels


def _heights(scene: Scene) -> NDArray[np.float32]:
    """Return an (H, W) surface on which each figure is a smooth bump."""
    is_figure = (scene.instances > 0).astype(np.float32)
    smooth = cv2.GaussianBlur(is_figure, (0, 0), 3).astype(np.float32)
    return smooth * 8


def _depth_map(scene: Scene) -> NDArray[np.uint16]:
    millimetres = 2000 - 150 * _heights(scene)
    return millimetres.astype(np.uint16)


def _normal_map(scene: Scene) -> NDArray[np.uint16]:
    """Return (H, W, 3) unit vectors, with -1 to 1 spread over the 16 bits."""
    dy, dx = np.gradient(-_heights(scene))
    vectors = np.dstack([dx, dy, -np.ones_like(dx)])
    unit_vectors = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    return ((unit_vectors + 1) * 32767.5).round().astype(np.uint16)


def _edge_map(scene: Scene) -> NDArray[np.uint8]:
    is_edge = cv2.erode(scene.instances, np.ones((3, 3))) != scene.instances
    return is_edge * np.uint8(255)


# The target image of each task that has one.
_MAPS: dict[str, Callable[[Scene], NDArray[Any]]] = {
    "semantic": _class_mask,
    "panoptic": _segment_ids,
    "restore": _clean_image,
    "depth": _depth_map,
    "normals": _normal_map,
    "edges": _edge_map,
}
