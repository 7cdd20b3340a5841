"""Opening a COCO JSON of train2017's size, and loading from TFRecords."""

import json
from functools import partial

import numpy as np
import pytest

import libreyolo_data as lyd

from .contenders import opening, ours, pycocotools
from .race import race

IMAGES = 118_000
POLYGONS = 860_000
POINTS = 24  # of each polygon


@pytest.fixture(scope="module")
def train2017(tmp_path_factory):
    root = tmp_path_factory.mktemp("coco")
    rng = np.random.default_rng(0)
    (root / "train").mkdir()
    images = [
        {
            "id": n,
            "file_name": f"{n:012d}.jpg",
            "width": 640,
            "height": 480,
            "license": 1,
            "coco_url": "u" * 56,
            "flickr_url": "u" * 64,
        }
        for n in range(IMAGES)
    ]
    for image in images:
        (root / "train" / image["file_name"]).touch()
    shapes = [
        json.dumps(
            {
                "segmentation": [points.ravel().tolist()],
                "area": 702.1057,
                "iscrowd": 0,
                "bbox": [*points.min(0), *np.ptp(points, axis=0).round(2)],
            }
        )[:-1]
        for points in rng.uniform(0, 480, (1000, POINTS, 2)).round(2)
    ]
    owners = rng.integers(IMAGES, size=POLYGONS).tolist()
    annotations = ",".join(
        f'{shapes[n % 1000]}, "image_id": {owner}, "category_id": {n % 80}, "id": {n}}}'
        for n, owner in enumerate(owners)
    )
    head = json.dumps({"images": images, "categories": [{"id": n, "name": f"c{n}"} for n in range(80)]})[:-1]
    (root / "train.json").write_text(f'{head}, "annotations": [{annotations}]}}')
    yield str(root / "train.json")
    (root / "train.json").unlink()


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_coco_json(benchmark, train2017, task):
    field = race(benchmark, partial(opening, train2017, task), pycocotools=partial(pycocotools, train2017))
    assert field["ours"].rate >= 2.5 * field["pycocotools"].rate
    assert field["ours"].peak_mb < field["pycocotools"].peak_mb / 2


def test_records_against_files(benchmark, data, tmp_path):
    records = lyd.convert(lyd.load(data("coco128")), tmp_path / "records", "tfrecord", shards=4).yaml
    field = race(benchmark, partial(ours, records), files=partial(ours, data("coco128")))
    assert field["ours"].rate >= 0.9 * field["files"].rate
