"""Steps that are one family's own, seen in the batches of the stock loader and of ours."""

import random

import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from ..helpers import box_row, flat, write, yolo
from .libreyolo_models import build, trainer_with_data

pytestmark = pytest.mark.filterwarnings("ignore")
SIDE = 96
CALM = {
    "hsv_prob": 0.0,
    "flip_prob": 0.0,
    "degrees": 0.0,
    "shear": 0.0,
    "translate": 0.0,
    "mosaic_scale": (1.0, 1.0),
}


def dataset(folder, image, row):
    yolo(folder, [row] * 16, [image] * 16)
    keys = {
        "path": str(folder),
        "train": "images/train",
        "val": "images/train",
        "names": ["a", "b", "c"],
        "nc": 3,
    }
    return write(folder, {"both.yaml": keys}) / "both.yaml"


@pytest.fixture(params=["stock", "fed"])
def first_batch(request, tmp_path):
    def batch(model, source, **settings):
        random.seed(0)
        data = str(source) if request.param == "stock" else lyd.feed(source)
        settings |= {"imgsz": SIDE, "batch": 16, "workers": 0, "epochs": 99}
        return next(iter(trainer_with_data(build(*model), data, tmp_path, **settings).train_loader))

    return batch


@pytest.mark.parametrize(("name", "size", "white"), [("YOLOX", "n", 255), ("YOLONAS", "s", 1)])
def test_a_shrunken_mixup_partner_is_padded_with_black(name, size, white, first_batch, tmp_path):
    source = dataset(tmp_path / "set", flat(114, SIDE, SIDE // 2), "0 0.5 0.5 0.9 0.9\n")
    settings = CALM | {"mixup_prob": 1.0, "mixup_scale": (0.5, 0.5)}
    images = first_batch(("detect", name, size), source, **settings)[0] * 255 / white
    expected = torch.full((SIDE, SIDE), 57.0)
    expected[: SIDE // 2, : SIDE // 2] = 114
    # The stock loader does not mix into a mosaic that shows no object.
    mixed = [image for image in images if image.min() < 113]
    assert len(mixed) > 8
    assert all((image - expected).abs().max() <= 1 for image in mixed)


def test_ppyoloe_turns_one_quarter_anticlockwise(first_batch, tmp_path):
    source = dataset(tmp_path / "set", flat(0, SIDE, SIDE), box_row(0, (10, 20, 30, 30), SIDE, SIDE))
    settings = CALM | {"mixup_prob": 0.0, "rot90_prob": 1.0}
    targets = first_batch(("detect", "PPYOLOE", "s"), source, **settings)[1]
    assert (targets[:, 0, 1:] - torch.tensor([25, SIDE - 20, 10, 20])).abs().max() <= 1


@pytest.mark.parametrize(
    ("warp", "centre"),
    [
        ({"degrees": (-30.0, -30.0)}, (33.3, 42.3)),
        ({"shear": [10.0, 10.0]}, (53.5, 28.8)),
        ({"translate": (0.25, 0.25)}, (74, 44)),
    ],
)
def test_a_warp_takes_a_range(warp, centre, first_batch, tmp_path):
    source = dataset(tmp_path / "set", flat(0, SIDE, SIDE), box_row(0, (40, 10, 60, 30), SIDE, SIDE))
    targets = first_batch(("detect", "YOLONAS", "s"), source, **CALM | warp | {"mixup_prob": 0.0})[1]
    assert (targets[:, 0, 1:3] - torch.tensor(centre)).abs().max() <= 0.5


@pytest.mark.parametrize("mode", ["flip", "mixup"])
def test_rfdetr_pastes_from_the_mirrored_image(mode, first_batch, tmp_path):
    source = dataset(tmp_path / "set", flat(0, SIDE, SIDE), "0 0.7 0.1 0.9 0.1 0.9 0.3 0.7 0.3\n")
    settings = {"copy_paste": 1.0, "copy_paste_mode": mode, "flip_prob": 0.0, "crop_resize_prob": 0.0}
    targets = first_batch(("segment", "RFDETR", "n"), source, multi_scale=False, **settings)[1]
    pasted = targets[targets[:, 1, 3] > 0, 1, 1:] / SIDE
    assert len(pasted) > 3
    # Mirrored, each of cx, cy, w and h is 0.2; then all are scaled alike, from the corner.
    assert (pasted - pasted.mean(dim=1, keepdim=True)).abs().max() < 0.02
    assert 0.09 < pasted.min() < pasted.max() < 0.31


@pytest.mark.parametrize("seed", range(4))
def test_mirrored_pastes_come_from_their_own_image_and_keep_their_masks(seed, tmp_path):
    images = [flat(0, 120, 80) for _ in range(3)]
    for label, image in enumerate(images):
        image[16:48, 12:60, label] = 255
    rows = [f"{label} 0.1 0.2 0.5 0.2 0.5 0.6 0.1 0.6\n" for label in range(3)]
    recipe = lyd.Augment.none(
        copy_paste=1,
        copy_paste_mode="flip",
        crop=0.5,
        crop_area=(0.5, 1),
        hflip=0.5,
        degrees=20 * (seed % 2),
        pad=0,
    )
    loader = lyd.Loader(
        lyd.load(yolo(tmp_path, rows, images), "segment"), 3, 128, augment=recipe, seed=seed, workers=0
    )
    batches = [batch for _ in range(4) for batch in loader]
    assert max(max(batch.counts) for batch in batches) == 2
    for batch in batches:
        assert torch.equal(batch.labels, batch.indices[batch.batch_index])
        for image, row, masks in zip(batch.images, batch.indices, batch.masks.split(batch.counts)):
            assert ((image[row] > 0.5) != masks.bool().any(dim=0)).float().mean() < 0.01


@pytest.mark.parametrize("fit", ["top-left", "letterbox"])
def test_a_partner_padded_with_black_keeps_its_boxes_on_its_pixels(fit, bricks):
    steps = {"mixup_partner": "lone", "mixup_scale": (0.4, 1.5), "mixup_pad": "black", "mixup_alpha": 1e6}
    recipe = lyd.Augment.none(mixup=1, fit=fit, hflip=0.5, vflip=0.5, pad=0, **steps)
    batch = next(iter(lyd.Loader(bricks, 24, 96, augment=recipe, workers=0)))
    expected = np.zeros(batch.images.shape, bool)
    for sample, label, (x1, y1, x2, y2) in zip(batch.batch_index, batch.labels, batch.boxes.round().long()):
        expected[sample, label, y1:y2, x1:x2] = True
    assert (expected != (batch.images > 0.25).numpy()).mean(axis=(1, 2, 3)).max() < 0.01


def test_an_offset_may_not_take_a_warp_past_its_limit():
    with pytest.raises(ValueError, match="warp_offset must keep shear"):
        lyd.Augment(shear=30, warp_offset=(0, -30, 0))
