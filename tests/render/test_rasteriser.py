"""`dataset[i]`, `Loader` and pycocotools set the same pixels for a polygon."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import libreyolo_data as lyd

from ..helpers import flat, write

WIDTH = 61
HEIGHT = 47

pytestmark = pytest.mark.filterwarnings("ignore")


def random_polygons(rng, reach):
    """One to three polygons that may cross themselves, with as few decimals as real files have."""
    polygons = []
    for _ in range(rng.integers(1, 4)):
        points = rng.uniform(-reach, (WIDTH + reach, HEIGHT + reach), (rng.integers(4, 9), 2))
        polygons.append(points.round(rng.integers(3)).ravel().tolist())
    return polygons


def coco_dataset(root, shapes):
    labels = {
        "images": [{"id": 0, "file_name": "a.png", "width": WIDTH, "height": HEIGHT}],
        "annotations": [{"image_id": 0, "category_id": 0, "segmentation": shape} for shape in shapes],
        "categories": [{"id": 0, "name": "a"}],
    }
    files = {
        "a.png": flat(0, WIDTH, HEIGHT),
        "a.json": labels,
        "d.yaml": {"train": ".", "annotations": {"train": "a.json"}},
    }
    return lyd.SegmentDataset(write(root, files) / "d.yaml")


@pytest.mark.parametrize("reach", [0, 3], ids=["inside", "overhanging"])
@pytest.mark.parametrize("seed", range(3))
def test_both_interfaces_draw_the_masks_of_pycocotools(tmp_path, seed, reach):
    rng = np.random.default_rng(seed)
    shapes = [random_polygons(rng, reach) for _ in range(300)]
    expected = [
        coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(shape, HEIGHT, WIDTH))) for shape in shapes
    ]
    dataset = coco_dataset(tmp_path, shapes)

    (batch,) = lyd.Loader(dataset, 1, None, augment=False, workers=0)

    assert np.count_nonzero(dataset[0][1]["masks"].numpy() != expected) == 0
    assert np.count_nonzero(batch.masks.numpy() != expected) == 0
