"""Many tiles, classes or points take linear time. The limit is many times that, and far below quadratic time."""

import contextlib
import time

import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from .helpers import flat, write


@contextlib.contextmanager
def within_seconds(limit):
    start = time.process_time()
    yield
    assert time.process_time() - start < limit


def test_adding_tiles_does_not_search_all_of_their_image():
    record = {"image": flat(0, 1600, 1600), "boxes": [[1, 1, 3, 3]], "labels": ["a"]}
    tiles = lyd.from_records([record], split="val").tiled(8, overlap=0)
    batch = lyd.Loader(tiles, 200, 8, workers=0).batch_at(0, 100)
    evaluator = lyd.Evaluator(tiles)

    with within_seconds(3):
        for _ in range(25):
            evaluator.add(batch, [{}] * len(batch))


def test_many_classes_are_renamed_kept_and_dropped():
    names = [f"c{number}" for number in range(30_000)]
    dataset = lyd.from_records([{"image": flat(), "boxes": [[8, 8, 24, 24]], "labels": [1]}], names=names)

    with within_seconds(5):
        renamed = dataset.remap(
            keep=names, drop=range(0, len(names), 2), rename={n: n.upper() for n in names}
        )

    assert renamed.names == [name.upper() for name in names[1::2]]
    assert dataset.remap(keep=torch.tensor([2, 1])).names == ["c2", "c1"]


def test_many_ungrouped_keypoints_each_find_their_object(tmp_path):
    corners = np.mgrid[0:800:8, 0:800:8].reshape(2, -1).T.tolist()
    shapes = [
        {"label": "ant", "shape_type": "rectangle", "points": [[x, y], [x + 6, y + 6]]} for x, y in corners
    ]
    shapes += [{"label": "head", "shape_type": "point", "points": [[x + 6, y]]} for x, y in corners[::-1]]
    files = {
        "train/a.png": flat(0, 800, 800),
        "train/a.json": {"shapes": shapes, "imagePath": "a.png", "imageWidth": 800, "imageHeight": 800},
        "data.yaml": {"format": "labelme", "train": "train", "keypoints": ["head"]},
    }
    write(tmp_path, files)

    with within_seconds(10):
        dataset = lyd.load(tmp_path / "data.yaml", "pose")

    _, target = dataset[0]
    assert np.asarray(target["keypoints"])[:, 0, :2] == pytest.approx(np.add(corners, [6, 0]), abs=0.01)
