"""CLAHE, motion blur and JPEG compression after each side's default recipe, at 640 px, on all cores."""

import os
import time
from functools import partial

import pytest

from .contenders import ours, ultralytics
from .race import race

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def steps(probability):
    import albumentations as A

    return [A.CLAHE(p=probability), A.MotionBlur(p=probability), A.ImageCompression(p=probability)]


def ours_with_steps(data, probability):
    import albumentations as A

    run = ours(data, cpu_transforms=A.Compose(steps(probability)))

    def epoch():
        start = time.process_time()  # of every thread of the trainer's process
        images = run()["images"]
        return {"images": images, "trainer ms/image": 1000 * (time.process_time() - start) / images}

    return epoch


def ultralytics_with_steps(data, probability):
    return ultralytics(data, augmentations=steps(probability))


@pytest.mark.parametrize("probability", [0.5, 1.0], ids=["default", "every-image"])
def test_against_ultralytics(benchmark, data, probability):
    source = data("coco128")
    peer = partial(ultralytics_with_steps, source, probability)
    field = race(benchmark, partial(ours_with_steps, source, probability), ultralytics=peer)
    assert max(result["trainer ms/image"] for result in field["ours"].results) < 0.1
    assert field["ours"].rate >= 1.5 * field["ultralytics"].rate
