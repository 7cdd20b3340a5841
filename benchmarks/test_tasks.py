"""The other tasks, each with the peer's recipe, sizes and dtype.

Where decoding alone is slower than a target allows, the target is to come within 20% of that floor.
"""

from functools import partial

import pytest

from .contenders import IMAGENET, decoding, libreyolo_maps, ours, torchvision, ultralytics
from .race import race

LETTERBOX = {"fit": "top-left", "resize": (1, 1)}


def check(benchmark, source, task, target, mine, **peers):
    field = race(
        benchmark, partial(ours, source, task, **mine), decoding=partial(decoding, source, task), **peers
    )
    wanted, floor = target * max(field[name].rate for name in peers), field["decoding"].rate
    assert field["ours"].rate >= (wanted if wanted <= floor else floor / 1.2)


@pytest.mark.parametrize(
    ("task", "target", "options"),
    [("segment", 3.5, {"mask_stride": 4, "overlap": True}), ("pose", 2.5, {}), ("obb", 2.5, {})],
)
def test_instances(benchmark, data, task, target, options):
    check(benchmark, data(task), task, target, options, ultralytics=partial(ultralytics, data(task), task))


def test_semantic(benchmark, data):
    """Ours takes the heavier side of each peer: Ultralytics' mosaic, and LibreYOLO's float32 and int64."""
    source, recipe = (
        data("semantic"),
        {"fit": "letterbox", "resize": (1, 1), "mosaic": 1, "scale": (0.5, 1.5), "translate": 0.1},
    )
    peers = {
        "ultralytics": partial(ultralytics, source, "semantic"),
        "libreyolo": partial(libreyolo_maps, source, "semantic"),
    }
    check(benchmark, source, "semantic", 2, {"dtype": "float32", "recipe": recipe}, **peers)


@pytest.mark.parametrize("randaugment", [False, True])
def test_classify(benchmark, data, randaugment):
    mine = {
        "dtype": "float32",
        "imgsz": 224,
        "normalize": IMAGENET,
        "recipe": {"randaugment": 2 * randaugment},
    }
    check(
        benchmark,
        data("classify"),
        "classify",
        2,
        mine,
        torchvision=partial(torchvision, data("classify"), randaugment),
    )


@pytest.mark.parametrize(
    ("task", "imgsz", "recipe"),
    [("restore", 256, {}), ("depth", 640, LETTERBOX), ("normals", 640, LETTERBOX), ("edges", 640, LETTERBOX)],
)
def test_maps(benchmark, data, task, imgsz, recipe):
    mine = {"dtype": "float32", "imgsz": imgsz, "recipe": recipe}
    check(benchmark, data(task), task, 2, mine, libreyolo=partial(libreyolo_maps, data(task), task, imgsz))
