"""Tiles of 8,000 px JPEGs, against Ultralytics reading the same tiles cut beforehand.

Each side has its default recipe, 640 px, batch 16, all cores and no cache.
"""

import shutil
from functools import partial

import cv2
import numpy as np
import pytest

import libreyolo_data as lyd

from .contenders import BATCH, ultralytics
from .data import labelled, real, repeat
from .race import race

SIDE = 8000
TILE = 640
PATCH = 400  # a photo is shrunk to about this, so that it has detail in every pixel
LARGEST = 120  # pixels. Objects are small, as on aerial images; larger ones would add tiles to the grid's.
IMAGES = 10  # of 256 tiles each
JPEG = [cv2.IMWRITE_JPEG_QUALITY, 90]


def label_text(labels, boxes):
    """`boxes` are xyxy, as shares of the image."""
    centres_and_sizes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    return "".join(
        f"{label} {' '.join(f'{value:.6f}' for value in box)}\n"
        for label, box in zip(labels, centres_and_sizes)
    )


def patchwork(path, side=SIDE):
    """Write one large JPEG of coco128's photos, and return the text of its labels."""
    photos = labelled(real("coco128", "images"), real("coco128", "labels"))
    patches = [
        cv2.resize(cv2.imread(str(photo)), (PATCH, PATCH), interpolation=cv2.INTER_AREA)
        for photo, _ in photos
    ]
    count = side // PATCH
    pixels = np.empty((side, side, 3), np.uint8)
    text = ""
    for (row, column), number in np.ndenumerate(
        np.random.default_rng(0).integers(len(photos), size=(count, count))
    ):
        pixels[row * PATCH : (row + 1) * PATCH, column * PATCH : (column + 1) * PATCH] = patches[number]
        values = np.array(photos[number][1].split(), float).reshape(-1, 5)
        boxes = np.hstack([values[:, 1:3] - values[:, 3:] / 2, values[:, 1:3] + values[:, 3:] / 2]).clip(0, 1)
        is_small = values[:, 3:].max(axis=1) * PATCH <= LARGEST
        boxes = (boxes[is_small] + np.tile([column, row], 2)) / count
        text += label_text(values[is_small, 0].astype(int), boxes)
    assert cv2.imwrite(str(path), pixels, JPEG)
    return text


def write_datasets(root):
    """Return the YAML of the large images, and that of their tiles as files."""
    large = root / "large.jpg"
    text = patchwork(large)
    one_image = lyd.load(repeat(root / "one", [(large, text)], 1)).tiled(TILE).index
    pixels = cv2.imread(str(large))
    tiles = []
    for row, (x1, y1, x2, y2) in enumerate(one_image.regions.tolist()):
        path = root / f"{row}.jpg"
        assert cv2.imwrite(str(path), pixels[y1:y2, x1:x2], JPEG)
        objects = one_image.training_objects(row)
        tiles.append((path, label_text(objects.labels, objects.boxes)))
    return repeat(root / "whole", [(large, text)], IMAGES), repeat(root / "cut", tiles, IMAGES * len(tiles))


@pytest.fixture
def whole_and_cut(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE", str(tmp_path / "cache"))
    yield write_datasets(tmp_path)
    shutil.rmtree(tmp_path)


def ours_tiled(data):
    import torch

    loader = lyd.Loader(lyd.load(data).tiled(TILE), BATCH, TILE, dtype=torch.uint8, cache=None)

    def epoch():
        before = loader.stats.decodes
        tiles = sum(len(batch.images) for batch in loader)
        return {"images": tiles, "decodes per image": (loader.stats.decodes - before) / IMAGES}

    return epoch


def test_against_ultralytics_on_tiles_cut_beforehand(benchmark, whole_and_cut):
    whole, cut = whole_and_cut
    field = race(benchmark, partial(ours_tiled, whole), ultralytics=partial(ultralytics, cut))
    assert field["ours"].results[-1]["images"] >= 2000
    assert field["ours"].results[-1]["decodes per image"] == 1
    assert field["ours"].peak_mb < 3000
    assert field["ours"].rate >= 2 * field["ultralytics"].rate
