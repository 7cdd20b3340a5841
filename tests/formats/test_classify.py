import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as F

import libreyolo_data as lyd
from libreyolo_data.render.randaugment import OPERATIONS

from ..helpers import flat, write


@pytest.fixture
def colours(tmp_path):
    """Each image fills the channel of its class."""
    files = {
        f"train/{'abc'[n % 3]}/{n}.png": flat(1) * np.eye(3, dtype=np.uint8)[n % 3] * 255 for n in range(24)
    }
    return lyd.load(write(tmp_path, files))


def test_ids_come_from_the_train_folders(tmp_path):
    write(
        tmp_path,
        dict.fromkeys(
            ["train/a/1.png", "train/Z/x/1.png", "train/10/1.png", "train/2/1.png", "valid/a/1.png"], flat()
        ),
    )
    val = lyd.load(tmp_path, split="val")
    assert val.names == ["10", "2", "Z", "a"] and val[0][1] == 3
    with pytest.raises(FileNotFoundError, match="no `test` split"):
        lyd.load(tmp_path, split="test")
    write(tmp_path, {"valid/new/1.png": flat(), "valid/loose.png": flat()})
    with pytest.raises(lyd.LabelError, match=r"(?s)loose.png: is in no class.*'new' is not a class"):
        lyd.load(tmp_path, split="val")


@pytest.mark.parametrize("steps", [{"mixup": 1}, {"cutmix": 1}, {"mixup": 0.3, "cutmix": 0.3}])
def test_soft_targets_are_the_shares_of_the_pixels(colours, steps):
    (batch,) = lyd.Loader(colours, 24, 48, augment=lyd.Augment.for_task("classify", **steps))
    assert torch.allclose(batch.labels, batch.images.mean((2, 3)), atol=0.005)
    assert (batch.labels.amax(1) < 0.95).any()


def test_random_crops_keep_to_their_area_and_shape(colours):
    recipe = lyd.Augment.for_task("classify", crop_area=(0.2, 0.5), crop_ratio=(1, 1.5), hflip=0)
    (batch,) = lyd.Loader(colours, 24, 100, augment=recipe)
    width, height = batch.matrices[:, 0, 0] * 100, batch.matrices[:, 1, 1] * 100
    assert batch.labels.dtype == torch.int64 and torch.equal(
        batch.labels, batch.images.mean((2, 3)).argmax(1)
    )
    assert 0.19 < (width * height / 64 / 48).min() < 0.3 < 0.4 < (width * height / 64 / 48).max() < 0.52
    assert ((width / height - 1.25).abs() < 0.3).all() and batch.images.amax(1).min() == 1


def test_evaluation_is_torchvisions_resize_and_centre_crop(generated):
    dataset = lyd.load(generated("classify"), split="val")
    (batch,) = lyd.Loader(dataset, 6, 84, dtype=torch.uint8)
    for found, (image, _) in zip(batch.images, dataset):
        assert (found.int() - F.center_crop(F.resize(image, [96]), [84])).abs().max() <= 1


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("brightness", lambda image: F.adjust_brightness(image, 1.45)),
        ("saturation", lambda image: F.adjust_saturation(image, 1.45)),
        ("contrast", lambda image: F.adjust_contrast(image, 1.45)),
        ("sharpness", lambda image: F.adjust_sharpness(image, 1.45)),
        ("posterise", lambda image: F.posterize(image, 6)),
        ("solarise", lambda image: F.solarize(image, 127.5)),
        ("autocontrast", F.autocontrast),
        ("equalise", F.equalize),
        ("rotate", lambda image: F.rotate(image, 15, F.InterpolationMode.BILINEAR)),
        ("translate_x", lambda image: F.affine(image, 0, [round(image.shape[2] * 75 / 331), 0], 1, [0, 0])),
        ("shear_x", lambda image: F.affine(image, 0, [0, 0], 1, [-8.53, 0], F.InterpolationMode.BILINEAR)),
    ],
)
def test_randaugments_operations_match_torchvisions(generated, name, twin):
    image = lyd.load(generated("classify"))[0][0]
    ours = OPERATIONS[name](image.permute(1, 2, 0).contiguous().numpy(), 0.5, 0).transpose(2, 0, 1)
    assert np.abs(ours - twin(image).int().numpy()).mean() < (4 if name == "equalise" else 1)


def test_randaugment_changes_most_images(generated):
    dataset = lyd.load(generated("classify"))
    plain, changed = (
        next(iter(lyd.Loader(dataset, 12, 64, augment=lyd.Augment.none(randaugment=n), shuffle=False)))
        for n in (0, 2)
    )
    assert (plain.images != changed.images).flatten(1).any(1).sum() >= 10
