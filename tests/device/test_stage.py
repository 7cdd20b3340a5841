"""The device stage. Each test runs on CPU tensors, and on CUDA where there is one."""

import cv2
import kornia
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch.torch_version import TorchVersion
from torch.utils.data import Subset

import libreyolo_data as lyd
from libreyolo_data.augment.effects import colour_matrices

from ..helpers import extent, flat, needs_cuda, noise, same_batches, shared, write, yolo

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture
def static(tmp_path):
    return lyd.DetectDataset(yolo(tmp_path, [""] * 16, [noise(64, 64, seed) for seed in range(16)]))


def skip_old_crop(module):
    if isinstance(module, K.RandomCrop) and TorchVersion(kornia.__version__) < "0.9":
        pytest.skip("a crop that pads needs kornia 0.9")


def first(dataset, size=64, **options):
    return next(iter(lyd.Loader(dataset, 16, size, **options))).to("cpu")


def test_device_colour_matches_opencv_within_two_levels(static, device):
    recipe = lyd.Augment(hue=0.2, hsv_shift=(5, 30, 30), greyscale=0.2)
    host = first(static, augment=recipe, dtype=torch.uint8).images.int()
    staged = first(static, augment=recipe, dtype=torch.uint8, device=device, colour="device").images.int()
    uncoloured = first(static, augment=lyd.Augment(colour=0), dtype=torch.uint8).images.int()
    assert (host - staged).abs().max() <= 2 < (host - uncoloured).abs().float().mean()


@pytest.mark.parametrize(
    ("hue", "saturation", "value"), [(0.015, 1, 1), (0, 0.3, 1), (0, 1.7, 1), (0, 1, 0.6), (0, 1, 1.4)]
)
def test_the_colour_matrix_is_as_strong_as_true_hsv(hue, saturation, value):
    paths = sorted(shared("data", "coco128", "images", "train2017").iterdir())
    rgb = np.concatenate(
        [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)[::9, ::9].reshape(-1, 1, 3) for path in paths]
    ) / np.float32(255)
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV) * np.float32([1, saturation, value]) + np.float32(
        [360 * hue, 0, 0]
    )
    true = cv2.cvtColor(np.minimum(hsv, np.float32([720, 1, 1])), cv2.COLOR_HSV2RGB)
    ours = (rgb @ colour_matrices(*np.array([[hue], [saturation], [value]]))[0].T).clip(0, 1)

    def change(after):  # of the colour apart from its brightness, and of the brightness if that was asked for
        moved = after - rgb
        return moved if value != 1 else moved - moved.mean(axis=2, keepdims=True)

    assert np.abs(change(ours)).mean() == pytest.approx(np.abs(change(true)).mean(), rel=0.2)
    assert np.corrcoef(change(ours).ravel(), change(true).ravel())[0, 1] > 0.85


@pytest.mark.parametrize("colour", ["host", "device"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("normalize", [None, IMAGENET])
def test_dtype_and_normalisation(static, device, dtype, normalize, colour):
    expected = first(static, augment=False, dtype=torch.uint8).images / 255
    if normalize:
        expected = (expected - torch.tensor(normalize[0]).view(3, 1, 1)) / torch.tensor(normalize[1]).view(
            3, 1, 1
        )
    images = first(
        static, augment=False, dtype=dtype, normalize=normalize, device=device, colour=colour
    ).images
    assert images.dtype == dtype and images.is_contiguous()
    assert torch.allclose(images.float(), expected, atol=4 * torch.finfo(dtype).eps + 1e-6, rtol=0)


def test_each_effect_does_its_job_on_its_share_of_the_samples(static, device, tmp_path):
    plain = first(static, augment=False).images

    def changed(**steps):
        images = first(static, augment=lyd.Augment.none(**steps), device=device).images
        rows = ~torch.isclose(images, plain, atol=0.003).flatten(1).all(1)
        assert 2 < rows.sum() < 14
        return images[rows], plain[rows]

    after, before = changed(blur=0.5, blur_sigma=(1.5, 1.5))
    expected = cv2.GaussianBlur(before[0, 0].numpy(), (11, 11), 1.5, borderType=cv2.BORDER_REPLICATE)
    assert after[0, 0].numpy() == pytest.approx(expected, abs=1e-3)
    after, before = changed(greyscale=0.5)
    assert torch.allclose(after, kornia.color.rgb_to_grayscale(before).expand_as(after), atol=0.005)
    after, before = changed(noise=0.5, noise_std=0.1)
    assert 0.03 < (after - before).flatten(1).std(1).max() <= 0.1
    after, before = changed(erasing=0.5, erasing_area=(0.25, 0.25))
    assert ((after - before).abs() > 1e-3).any(1).float().mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    "module",
    [
        K.RandomHorizontalFlip(),
        K.RandomVerticalFlip(),
        K.RandomAffine(0, (0.2, 0.2), (0.7, 1.3), p=0.7),
        K.RandomAffine(30, shear=10),
        K.RandomRotation(40),
        K.RandomRotation90((2, 2)),
        K.RandomPerspective(0.3),
        K.RandomShear((-10, 10)),
        K.RandomTranslate((-0.2, 0.2), (-0.2, 0.2)),
        K.RandomResizedCrop((80, 70), (0.4, 1)),
        K.RandomCrop((90, 70), padding=8),
        torch.nn.Sequential(K.PadTo((108, 128)), K.RandomCrop((90, 100))),
        K.CenterCrop(60),
        K.Resize((150, 70)),
        K.LongestMaxSize(160),
        K.PadTo((140, 150)),
        K.AugmentationSequential(
            K.RandomHorizontalFlip(),
            K.RandomGaussianBlur(3, (0.1, 0.3)),
            K.RandomRotation(20),
            random_apply=2,
        ),
        torch.nn.Sequential(K.CenterCrop(50), K.PadTo((99, 99)), K.RandomVerticalFlip()),
    ],
    ids=lambda module: type(module).__name__,
)
def test_labels_follow_the_users_geometric_modules(bricks, device, module):
    skip_old_crop(module)
    recipe = lyd.Augment.none(pad=0, fit="stretch", min_visible=0)
    batch = first(bricks, (100, 120), augment=recipe, gpu_transforms=module, device=device)
    assert len(batch.boxes) == 16
    for image, label, box in zip(batch.images.numpy(), batch.labels, batch.boxes):
        assert box.tolist() == pytest.approx(extent(image[label] > 0.4), abs=1.0)


def test_a_crop_whose_matrix_an_old_kornia_gets_wrong_is_refused(static, monkeypatch):
    monkeypatch.setattr(kornia, "__version__", "0.8.2")
    with pytest.raises(ImportError, match='pip install "kornia>=0.9"'):
        first(static, gpu_transforms=K.RandomCrop((60, 60), padding=8))
    with pytest.raises((ImportError, ValueError), match="RandomCrop"):  # a new kornia refuses this one itself
        first(static, gpu_transforms=K.RandomCrop((60, 80)))


def test_a_module_cannot_label_an_object_that_was_too_small_to_paste(tmp_path):
    # Zooming in leaves a pixel of the object's width in view, and the module then makes that four.
    image = flat(0, 64, 64)
    image[24:40, 4:17] = 255
    polygon = np.array([4, 24, 17, 24, 17, 40, 4, 40]) / 64
    dataset = lyd.SegmentDataset(yolo(tmp_path, [" ".join(map(str, [0, *polygon]))] * 16, [image] * 16))
    recipe = lyd.Augment.none(copy_paste=1, scale=(2, 2), hflip=0.5, pad=0, min_side=4, min_visible=0)

    batch = first(dataset, augment=recipe, gpu_transforms=K.Resize((256, 256)))

    assert len(batch.masks) == 16
    for sample, mask in zip(batch.batch_index, batch.masks):
        assert batch.images[sample, 0][mask > 0].mean() > 0.5


def test_a_pasted_object_that_a_module_cuts_down_still_hides_what_is_below(tmp_path):
    red = flat((255, 0, 0), 64, 64)
    green = flat(0, 64, 64)
    green[:, :20, 1] = 255
    rows = ["0 0 0 1 0 1 1 0 1", "1 0 0 0.3125 0 0.3125 1 0 1"]
    dataset = lyd.SegmentDataset(yolo(tmp_path, rows * 8, [red, green] * 8))
    recipe = lyd.Augment.none(copy_paste=1, min_visible=0.15)

    batch = first(dataset, augment=recipe, gpu_transforms=K.CenterCrop(32), seed=1)

    is_red = batch.labels == 0
    pixels = batch.images[batch.batch_index[is_red], 0] > 0.5
    assert not pixels.all()
    assert torch.equal(batch.masks[is_red] > 0, pixels)


@pytest.mark.parametrize("module", [K.CenterCrop(24), K.RandomRotation((45, 45), p=1)], ids=["crop", "turn"])
def test_cutmix_shares_are_those_that_a_module_leaves(tmp_path, module):
    files = {f"train/{n % 2}/{n}.png": flat(np.eye(3)[n % 2] * 255, 64, 64) for n in range(16)}
    dataset = lyd.ClassifyDataset(write(tmp_path, files))

    batch = first(dataset, augment=lyd.Augment.none(cutmix=1), gpu_transforms=module)

    areas = batch.images[:, :2].sum(dim=(2, 3))
    assert batch.labels.numpy() == pytest.approx((areas / areas.sum(1, keepdim=True)).numpy(), abs=0.02)


@pytest.mark.parametrize(
    ("module", "with_zeros"),
    [
        (K.RandomAffine(30, padding_mode="border"), K.RandomAffine(30)),
        (K.PadTo((80, 80), pad_value=0.5), K.PadTo((80, 80))),
        (K.RandomCrop((64, 64), padding=16, fill=1), K.RandomCrop((64, 64), padding=16)),
    ],
    ids=lambda module: type(module).__name__,
)
def test_a_clean_image_is_padded_as_its_input_is(generated, module, with_zeros):
    skip_old_crop(module)
    dataset = lyd.load(generated("restore"))
    recipe = lyd.Augment.none(pad=200)
    with pytest.raises(ValueError, match="unlike its clean image. Pad with zeros"):
        first(dataset, augment=recipe, gpu_transforms=module)

    batch = first(dataset, augment=recipe, gpu_transforms=with_zeros)

    shrunk = torch.nn.functional.avg_pool2d(batch.targets, dataset.scale)
    assert ((shrunk - batch.images).abs() > 0.3).float().mean() < 0.01


def test_the_users_modules_draw_from_a_forked_seed(shapes, device):
    def run(workers):
        modules = [
            K.RandomAffine(20),
            K.ColorJiggle(0.3, 0.3),
            lyd.ImageOnly(lambda x: x * torch.rand_like(x)),
        ]
        loader = lyd.Loader(
            Subset(shapes, [0] * 8),
            4,
            32,
            augment=False,
            workers=workers,
            gpu_transforms=modules,
            device=device,
        )
        return [*loader, *loader]

    state = torch.get_rng_state()
    batches = run(0)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(3)
    assert same_batches(batches, run(3))
    assert len({batch.images.sum().item() for batch in batches}) == 4


def test_the_users_modules_see_unit_range_images(tmp_path, device):
    dataset = lyd.DetectDataset(yolo(tmp_path, [""], [flat(51, 64, 64)]))
    batch = first(
        dataset, augment=False, gpu_transforms=K.RandomInvert(p=1), normalize=(0.5, 0.1), device=device
    )
    assert torch.allclose(batch.images, torch.tensor(3.0))


@pytest.mark.parametrize(
    "module",
    [
        K.RandomElasticTransform(),
        K.RandomMixUpV2(),
        kornia.geometry.Hflip(),
        torch.nn.AvgPool2d(2),
        K.RandomAffine(9, padding_mode="reflection"),
        torch.flip,
    ],
)
def test_a_module_that_labels_cannot_follow_is_refused(shapes, module):
    with pytest.raises(ValueError, match=type(module).__name__):
        lyd.Loader(shapes, gpu_transforms=[K.RandomHorizontalFlip(), module])


@needs_cuda
def test_cuda_batches_need_no_sync_and_are_not_torn_under_a_slow_consumer(shapes):
    recipe = lyd.Augment(blur=0.5, noise=0.5, erasing=0.5)
    expected = [
        batch.images.cpu() for batch in lyd.Loader(shapes, 4, 320, augment=recipe, device="cuda", workers=0)
    ]
    seen = []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in lyd.Loader(shapes, 4, 320, augment=recipe, device="cuda", workers=4):
            torch.cuda._sleep(100_000_000)
            seen.append(batch.images.clone())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(torch.equal(a.cpu(), b) for a, b in zip(seen, expected))
