"""Detection with each side's default recipe, 640 px, batch 16, all cores, no cache, the peer's dtype."""

from functools import partial

import pytest

from .contenders import decoding, libreyolo, ours, ultralytics
from .race import race

NO_COLOUR = {"colour": 0.0}


@pytest.mark.parametrize(("name", "target"), [("coco128", 4), ("coco-tiny", 3), ("large", 2.3)])
def test_against_ultralytics(benchmark, data, name, target):
    field = race(benchmark, partial(ours, data(name)), ultralytics=partial(ultralytics, data(name)))
    assert field["ours"].peak_mb < field["ultralytics"].peak_mb
    assert field["ours"].rate >= target * field["ultralytics"].rate


def test_against_libreyolo(benchmark, data):
    source = data("coco128")
    field = race(benchmark, partial(ours, source, dtype="float32"), libreyolo=partial(libreyolo, source))
    assert field["ours"].rate >= 8 * field["libreyolo"].rate
    assert field["ours"].peak_mb < field["libreyolo"].peak_mb


def test_without_colour(benchmark, data):
    """Our colour matrix is cheaper than an HSV round trip; this shows the lead without that difference."""
    source = data("coco128")
    peer = partial(ultralytics, source, hsv_h=0.0, hsv_s=0.0, hsv_v=0.0)
    field = race(benchmark, partial(ours, source, recipe=NO_COLOUR), ultralytics=peer)
    assert field["ours"].rate >= 2 * field["ultralytics"].rate


def test_cached(benchmark, data):
    source = data("coco-tiny")
    field = race(
        benchmark, partial(ours, source, cache="ram"), ultralytics=partial(ultralytics, source, cache="ram")
    )
    assert field["ours"].rate >= 5 * field["ultralytics"].rate


def test_evaluation(benchmark, data):
    source = data("coco-tiny")
    field = race(benchmark, partial(ours, source, split="val"), decoding=partial(decoding, source))
    assert field["ours"].rate >= field["decoding"].rate / 1.2


@pytest.mark.parametrize(("name", "imgsz"), [("small-detect", 160), ("crowded-detect", 640)])
def test_other_images(benchmark, data, name, imgsz):
    peer = partial(ultralytics, data(name), imgsz=imgsz)
    field = race(benchmark, partial(ours, data(name), imgsz=imgsz), ultralytics=peer)
    assert field["ours"].rate >= 2 * field["ultralytics"].rate
