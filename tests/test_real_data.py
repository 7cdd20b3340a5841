"""Published datasets open unedited, with their published counts."""

import pytest
import torch

import libreyolo_data as lyd

from .helpers import shared


@pytest.mark.parametrize(
    ("source", "task", "split", "images", "objects"),
    [
        ("coco128", "detect", "train", 128, 929),
        ("coco8/coco8.yaml", "detect", "train", 4, 13),
        ("coco8", "detect", "val", 4, 17),
        ("coco8-seg", "detect", "val", 4, 17),
        ("coco8-pose", "detect", "val", 4, 14),
        ("roboflow-chess", "detect", "train", 24, 174),
        ("roboflow-chess/data.yaml", "detect", "valid", 8, 49),
        ("roboflow-chess/data.yaml", "detect", "test", 6, 62),
    ],
)
def test_counts(source, task, split, images, objects):
    dataset = lyd.load(shared("data", source), task, split)
    assert len(dataset) == images
    assert sum(len(target["labels"]) for _, target in dataset) == objects
    assert sum(len(batch.labels) for batch in lyd.Loader(dataset, 16, 96, augment=False)) == objects


def test_coco128_reports_its_two_orphan_labels():
    with pytest.warns(lyd.DataWarning, match="label files with no image: 2"):
        dataset = lyd.load(shared("data", "coco128"))
    assert [problem.file[-7:] for problem in dataset.problems] == ["656.txt", "659.txt"]


def test_default_recipe_has_the_known_density_and_padding():
    loader = lyd.Loader(
        lyd.load(shared("data", "coco128")), 16, 640, augment=lyd.Augment(colour=0, pad=1), dtype=torch.uint8
    )
    counts = [
        (len(b.labels) / 16, (b.images[..., ::8, ::8] == 1).all(1).float().mean())
        for _ in range(8)
        for b in loader
    ]
    objects, padding = torch.tensor(counts).mean(0).tolist()
    assert objects == pytest.approx(13.4, rel=0.07)
    assert padding == pytest.approx(0.14, abs=0.02)
