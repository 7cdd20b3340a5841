"""A trainer whose predictor keeps the noise of a large image trains on that noise."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data.integrations.common.runs import waiting_lines
from libreyolo_data.reading.noise import with_noise_kept

from ..helpers import encode, flat, write, yolo
from .ultralytics_runs import NO_AUGMENTATION, set_up

ROW = "0 0.5 0.5 0.25 0.25\n"
SIDE = 64


def grainy(deviation, seed=0):
    pixels = np.random.default_rng(seed).normal(128, deviation, (5 * SIDE, 5 * SIDE, 3))
    return pixels.round().astype(np.uint8)


def photos(root, deviations):
    images = [grainy(deviation, seed) for seed, deviation in enumerate(deviations)]
    return yolo(root, [ROW] * len(images), images)


def deviation_in(images):
    return images[..., 16:-16, 16:-16].float().std(dim=(2, 3)).mean().item()


def as_predicted(deviation):
    return cv2.resize(grainy(deviation), (SIDE, SIDE), interpolation=cv2.INTER_LINEAR).std()


@pytest.mark.parametrize(
    ("deviations", "side", "is_kept"),
    [
        ([12] * 4, SIDE, True),
        ([0, 0, 0, 12], SIDE, True),
        ([2] * 4, SIDE, False),
        ([0] * 7 + [12], SIDE, False),
        ([12] * 4, 3 * SIDE, False),  # nothing is reduced
    ],
)
def test_only_strong_noise_that_reducing_would_remove_is_kept(deviations, side, is_kept, tmp_path):
    index = lyd.load(photos(tmp_path, deviations)).index
    assert with_noise_kept(index, lambda width, _: side / width).schema.keeps_noise == is_kept


def test_a_broken_image_is_left_to_the_loader(tmp_path):
    source = photos(tmp_path, [12] * 4)
    write(tmp_path, {"images/train/000.png": b"nothing"})
    assert with_noise_kept(lyd.load(source).index, lambda *_: 0.2).schema.keeps_noise


def test_ultralytics_trains_on_the_noise_that_its_predictor_keeps(tmp_path):
    source = photos(tmp_path / "set", [12] * 4)
    # A cache of the same files, averaged, must not serve the trainer.
    with lyd.Loader(lyd.load(source), 4, SIDE, augment=False, cache="ram", workers=0) as plain:
        assert deviation_in(next(iter(plain)).images * 255) < as_predicted(12) / 3
        trainer = set_up("detect", source, tmp_path, cache="ram", **NO_AUGMENTATION)
        assert deviation_in(next(iter(trainer.train_loader))["img"]) > as_predicted(12) / 2
        assert "are noisy" in " ".join(waiting_lines(trainer.train_loader.loader, 0))
        assert "are noisy" not in " ".join(waiting_lines(plain, 0))
        trainer.train_loader.close()


@pytest.mark.parametrize(("name", "size", "is_kept"), [("YOLO9", "t", True), ("DEIMv2", "atto", False)])
def test_libreyolo_keeps_noise_for_the_families_that_predict_with_it(name, size, is_kept, tmp_path):
    from .libreyolo_models import build, trainer_with_data

    images = [np.tile(grainy(12, seed), (3, 3, 1)) for seed in range(4)]
    source = yolo(tmp_path / "set", [ROW] * 4, images)
    trainer = trainer_with_data(build("detect", name, size), lyd.feed(source), tmp_path, imgsz=192)
    assert trainer.train_loader.loader.dataset.index.schema.keeps_noise == is_kept


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("step", [2, 4, 8])
def test_picked_pixels_stay_where_they_were(orientation, step, tmp_path):
    """Red and green rise by one level a pixel, so a shift of half a pixel shows in their means."""
    source = yolo(tmp_path, [ROW])
    stored = flat(0, 251, 243)
    stored[..., 1], stored[..., 0] = np.indices(stored.shape[:2])
    write(tmp_path, {"images/train/000.png": encode(stored, orientation=orientation)})
    averaged = lyd.load(source)
    picked = averaged.with_index(
        averaged.index.replace(schema=replace(averaged.index.schema, keeps_noise=True))
    )

    def middle(dataset):
        loader = lyd.Loader(dataset, 1, 232 // step, fit="stretch", augment=False, cache=None, workers=0)
        return (next(iter(loader)).images[0, :2, 4:-4, 4:-4] * 255).mean(dim=(1, 2))

    whole = lyd.Loader(averaged, 1, 232, fit="stretch", augment=False, cache=None, workers=0)
    wanted = (next(iter(whole)).images[0, :2, 32:-32, 32:-32] * 255).mean(dim=(1, 2))
    assert (middle(picked) - wanted).abs().max() < 0.25
