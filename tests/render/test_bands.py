"""Batches of any number of bands, from both renderers."""

import functools

import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.device.self_check import rendering_fault

from ..helpers import needs_cuda, write

COUNTS = [1, 2, 4, 5, 10]
SIZES = [(60, 44), (37, 51), (48, 48), (190, 150)]  # the last is shrunk by more than two
ROWS = {"detect": "0 0.5 0.5 0.4 0.4\n", "segment": "0 0.2 0.2 0.7 0.3 0.5 0.8\n"}
INTERPRETED = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernel is compiled for CUDA")
ROUTES = [
    pytest.param({"render": "host"}, id="host"),
    pytest.param({"render": "device"}, id="interpreter", marks=INTERPRETED),
    pytest.param({"render": "device", "device": "cuda"}, id="cuda", marks=needs_cuda),
]
MIXES = {
    "segment": {"mosaic": 0.6, "mixup": 0.5, "copy_paste": 1.0, "degrees": 20, "value": 0.4},
    "classify": {"crop": 1.0, "cutmix": 1.0, "hflip": 0.5},
}


def picture(number, bands, zoom=1):
    """A smooth image, in which band k is the same whatever the other `bands` are."""
    coarse = np.random.default_rng(number).integers(0, 256, (200, 3, 3), np.uint8)
    return np.dstack([cv2.resize(coarse[band], np.multiply(SIZES[number], zoom)) for band in bands])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A function from some bands of the pictures to a dataset of those."""

    @functools.cache
    def make(bands, task="detect", zoom=1):
        keys = {"task": task, "channels": len(bands), "names": ["a", "b"]}
        files = {"data.yaml": {"train": "images", "val": "images", **keys}}
        for number in range(len(SIZES)):
            if task == "classify":
                files[f"images/{'ab'[number % 2]}/{number}.npy"] = picture(number, bands)
            else:
                files[f"images/{number}.npy"] = picture(number, bands, zoom if number < 3 else 1)
                files[f"labels/{number}.txt"] = ROWS[task]
        return lyd.load(write(tmp_path_factory.mktemp("bands"), files) / "data.yaml", task)

    return make


def first_batch(dataset, recipe=False, **options):
    if options.get("render") == "device":
        pytest.importorskip("triton")
    defaults = {"dtype": torch.uint8, "workers": 0, "shuffle": False}
    with lyd.Loader(dataset, 4, (40, 48), augment=recipe, **defaults | options) as loader:
        return next(iter(loader)).to("cpu")


def levels(batch):
    return batch.images.double().numpy()


def slow_warp(source, matrix, height, width):
    """Return (C, H, W) bilinear samples of `source`, and (H, W) how far inside it each one lies."""
    ys, xs = np.mgrid[:height, :width] + 0.5
    u, v, depth = np.tensordot(matrix, [xs, ys, np.ones_like(xs)], 1)
    x = u / depth - 0.5
    y = v / depth - 0.5
    last_y, last_x = np.subtract(source.shape[:2], 1)
    result = 0
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            values = source[row.clip(0, last_y).astype(int), column.clip(0, last_x).astype(int)]
            result = result + values.transpose(2, 0, 1) * (1 - abs(x - column)) * (1 - abs(y - row))
    return result, np.minimum.reduce([x, y, last_x - x, last_y - y])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("channels", COUNTS)
def test_every_band_is_warped_as_numpy_would(dataset, channels, route):
    steps = {"degrees": 30, "perspective": 0.001} if channels % 2 else {}
    recipe = lyd.Augment.none(scale=(0.7, 1.2), hflip=0.5, pad=7, **steps)
    batch = first_batch(dataset(range(channels)), recipe, **route)
    assert batch.images.shape == (4, channels, 40, 48) and batch.images.is_contiguous()
    for number, (image, matrix) in enumerate(zip(levels(batch), batch.matrices.double().numpy())):
        expected, depth = slow_warp(picture(number, range(channels)), matrix, 40, 48)
        assert (depth > 4).sum() > 200
        most = 1 if number < 3 else 6  # the reference does not average what it shrinks
        assert abs(image - expected)[:, depth > 4].max() <= most
        assert (image[:, depth < -4] == 7).all()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("task", "channels"), [*(("segment", n) for n in COUNTS), ("classify", 5)])
def test_bands_are_mixed_as_red_green_and_blue_are(dataset, task, channels, route):
    recipe = lyd.Augment.none(contrast=0.2, brightness=0.1, **MIXES[task])
    batch = first_batch(dataset(range(channels), task), recipe, **route)
    assert max(map(len, batch.sources)) > 1
    bands = (0, channels // 2, channels - 1)
    rgb = first_batch(dataset(bands, task), recipe)
    assert abs(levels(batch)[:, bands] - levels(rgb)).max() <= 3
    for name, tensor in rgb.tensors().items():
        assert name == "images" or torch.equal(batch.tensors()[name], tensor), name


def test_more_bands_than_opencv_has_channels(dataset):
    recipe = lyd.Augment.none(**MIXES["segment"])
    batch = first_batch(dataset(range(131), "segment", zoom=4), recipe)
    rgb = first_batch(dataset((0, 127, 130), "segment", zoom=4), recipe)
    assert abs(levels(batch)[:, (0, 127, 130)] - levels(rgb)).max() <= 2


@pytest.mark.parametrize("colour", ["host", "device"])
@pytest.mark.parametrize("channels", [1, 5])
def test_light_blur_and_erasing_reach_every_band(dataset, channels, colour):
    recipe = lyd.Augment.none(value=0.4, contrast=0.3, brightness=0.2, blur=1.0, erasing=1.0)
    bands = (0, channels // 2, channels - 1)
    batch = first_batch(dataset(range(channels)), recipe, colour=colour)
    assert abs(levels(batch)[:, bands] - levels(first_batch(dataset(bands), recipe))).max() <= 2


def test_each_band_gets_noise_of_its_own(dataset):
    noisy = first_batch(dataset(range(5)), lyd.Augment.none(noise=1.0, noise_std=0.2))
    noise = (levels(noisy) - levels(first_batch(dataset(range(5))))).transpose(1, 0, 2, 3).reshape(5, -1)
    assert (noise.std(axis=1) > 2).all()
    assert abs(np.corrcoef(noise) - np.eye(5)).max() < 0.1


def test_randaugment_treats_all_bands_alike(dataset):
    recipe = lyd.Augment.none(randaugment=12)
    images = levels(first_batch(dataset((0, 1, 2, 3, 0), "classify"), recipe))
    alone = levels(first_batch(dataset((3,), "classify"), recipe))
    assert (images[:, 0] == images[:, 4]).all() and (images[:3, 3:4] == alone[:3]).all()
    assert (alone != levels(first_batch(dataset((3,), "classify"), lyd.Augment.none()))).any()


@pytest.mark.parametrize(
    "recipe", [True, lyd.Augment(), lyd.Augment(degrees=10), lyd.Augment(hue=0), lyd.Augment(saturation=0)]
)
def test_default_hue_and_saturation_are_left_out(dataset, recipe):
    chosen = lyd.Loader(dataset(range(4)), augment=recipe).augment
    assert (chosen.hue, chosen.saturation, chosen.value, chosen.mosaic) == (0, 0, 0.4, 1)


@pytest.mark.parametrize("name", ["hue", "saturation", "hsv_shift", "greyscale", "channel_swap", "swap_rb"])
def test_asking_for_a_step_that_needs_rgb_raises(dataset, name):
    step = {name: (5, 5, 5) if name == "hsv_shift" else 0.1}
    for recipe in (lyd.Augment(**step), lyd.Augment.none(**step)):
        with pytest.raises(ValueError, match=f"cannot take {name}: it needs RGB.*channels: 4"):
            lyd.Loader(dataset(range(4)), augment=recipe)


@pytest.mark.parametrize("route", [*ROUTES, pytest.param({"colour": "device"}, id="stage")])
@pytest.mark.parametrize("normalize", [(0.5, 0.25), ((0.1, 0.2, 0.3, 0.4, 0.5), (0.5, 0.4, 0.3, 0.2, 0.1))])
def test_normalize_takes_one_number_or_one_per_band(dataset, normalize, route):
    plain = levels(first_batch(dataset(range(5)), **route))
    batch = first_batch(dataset(range(5)), dtype=torch.float32, normalize=normalize, **route)
    mean, std = (np.reshape(part, (-1, 1, 1)) for part in normalize)
    assert levels(batch) == pytest.approx((plain / 255 - mean) / std, abs=1e-5)


def test_options_for_rgb_are_refused(dataset):
    with pytest.raises(ValueError, match="4 channels, so normalize needs 4 means"):
        lyd.Loader(dataset(range(4)), normalize=((0.5,) * 3, (0.2,) * 3))
    with pytest.raises(ValueError, match="bgr=True needs RGB"):
        lyd.Loader(dataset(range(4)), bgr=True)


@pytest.mark.parametrize("channels", [1, 2, 4, 5])
def test_cpu_transforms_get_all_bands_and_may_not_move_them(dataset, channels):
    def invert(image):
        assert image.shape == (40, 48, channels)
        return cv2.bitwise_not(image)

    bands = dataset(range(channels))
    assert (levels(first_batch(bands, cpu_transforms=invert)) == 255 - levels(first_batch(bands))).all()
    with pytest.raises(ValueError, match="moves the pixels"):
        first_batch(bands, cpu_transforms=lambda image: image[::-1])


def test_gpu_transforms_move_all_bands(dataset):
    flipped = first_batch(dataset(range(5)), gpu_transforms=K.RandomHorizontalFlip(p=1))
    assert torch.equal(flipped.images, first_batch(dataset(range(5))).images.flip(3))


def test_adapters_pass_bands_on_or_say_why_not(dataset):
    batch = first_batch(dataset(range(4)))
    assert batch.for_torchvision()[0][0].shape == (4, 40, 48)
    pixels = batch.for_transformers(normalize=(0.5, 0.5), pixel_mask=False)["pixel_values"]
    assert pixels.numpy() == pytest.approx(levels(batch) / 127.5 - 1, abs=1e-5)
    with pytest.raises(ValueError, match="normalize needs 4 means"):
        batch.for_transformers()
    with pytest.raises(ValueError, match="channels: 5"):
        first_batch(dataset(range(5), "classify"), lyd.Augment.none()).for_torchvision()


@pytest.mark.parametrize("route", ROUTES[1:])
def test_the_device_checks_itself_and_leaves_grey_jpegs_to_the_host(dataset, tmp_path, route):
    pytest.importorskip("triton")
    device = torch.device(route.get("device", "cpu"))
    assert rendering_fault(dataset(range(5)).index, device, torch.float32) is None

    files = {"data.yaml": {"train": "images", "val": "images", "names": ["a"], "channels": 1}}
    files |= {"images/0.jpg": picture(0, [0])[..., 0], "labels/0.txt": ROWS["detect"]}
    grey = lyd.load(write(tmp_path, files) / "data.yaml")
    expected = levels(first_batch(grey))
    options = {"augment": False, "dtype": torch.uint8, "decode": "device", "cache": "device"}
    with lyd.Loader(grey, 4, (40, 48), **options, **route) as loader:
        for _ in range(2):
            (batch,) = loader
            assert abs(levels(batch.to("cpu")) - expected).max() <= 2
        assert (loader.stats.route.decode, loader.stats.decodes) == ("host", 1)
