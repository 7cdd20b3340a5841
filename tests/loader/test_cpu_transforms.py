"""The user's own steps run in the workers, give the same batches anywhere, and never leave a label behind."""

import dataclasses
import os
import pickle
import random
import sys
import threading
import time
import types

import cv2
import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import libreyolo_data as lyd
from libreyolo_data.loader.routing import Router

from ..helpers import noise, same_batches, yolo

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
A = pytest.importorskip("albumentations")

CALLING_THREAD = {"workers": 0}
THREADS = {"workers": 3, "processes": False}
PROCESSES = {"workers": 2}
SETTINGS = {"level": 0}


@pytest.fixture(scope="module")
def dataset(generated):
    return lyd.load(generated("detect"))


def loader_of(dataset, steps, imgsz=64, **options):
    options = {"workers": 0, "dtype": torch.uint8} | options
    return lyd.Loader(dataset, 4, imgsz, cpu_transforms=steps, **options)


def batches(dataset, steps, **options):
    with loader_of(dataset, steps, **options) as loader:
        return list(loader)


def images(dataset, steps, **options):
    return torch.cat([batch.images for batch in batches(dataset, steps, **options)])


def invert(image, **_):
    return 255 - image


def invert_in_place(image):
    return np.subtract(255, image, out=image)


def fill_with_setting(image):
    return np.full_like(image, SETTINGS["level"])


class Inverts(A.ImageOnlyTransform):
    def apply(self, image, **_):
        return 255 - image


class Mirrors(A.ImageOnlyTransform):
    def apply(self, image, **_):
        return image[:, ::-1]


class OwnFlip(A.HorizontalFlip):
    pass


def old_pipeline():
    boxes = A.BboxParams("yolo", label_fields=["classes"])
    points = A.KeypointParams("xy", label_fields=["joints"])
    nested = A.OneOf([A.Sequential([A.SomeOf([A.InvertImg(p=1), A.NoOp()], n=2)], p=1)], p=1)
    return A.Compose([nested], bbox_params=boxes, keypoint_params=points, strict=True)


@pytest.mark.parametrize(
    "steps",
    [
        invert,
        invert_in_place,
        A.InvertImg(p=1),
        Inverts(p=1),
        A.Lambda(image=invert),
        A.ReplayCompose([A.InvertImg(p=1)]),
        old_pipeline(),
        [A.InvertImg(p=1), lambda image: 255 - image, invert],
    ],
    ids=lambda steps: type(steps).__name__,
)
def test_steps_get_the_finished_sample_and_change_nothing_else(dataset, steps):
    expected = batches(dataset, None)
    for batch in expected:
        batch.images.copy_(255 - batch.images)
    assert same_batches(batches(dataset, steps), expected)


@pytest.mark.parametrize("task", ["segment", "pose", "semantic", "classify", "restore"])
def test_no_target_is_changed(generated, task):
    dataset = lyd.load(generated(task), task)
    expected = batches(dataset, [])
    for batch in expected:
        batch.images.copy_(255 - batch.images)
    assert same_batches(batches(dataset, invert), expected)


def test_steps_see_rgb_before_the_order_of_channels_and_normalising(dataset):
    def red(image):
        assert image.shape == (64, 64, 3) and image.dtype == np.uint8 and image.flags.c_contiguous
        return np.full_like(image, (255, 0, 0))

    result = images(dataset, red, bgr=True, dtype=torch.float32, normalize=(0.5, 0.5))
    assert torch.allclose(result, torch.tensor([-1.0, -1, 1]).view(3, 1, 1))


def test_padding_to_the_largest_image_is_left_out(tmp_path):
    pixels = [noise(40, 70), noise(90, 50), noise(33, 35)]
    dataset = lyd.load(yolo(tmp_path, [""] * 3, pixels), split="val")
    (batch,) = batches(dataset, invert, imgsz=None)
    for image, source in zip(batch.images.permute(0, 2, 3, 1).numpy(), pixels):
        expected = np.full((70, 90, 3), 114)
        expected[: source.shape[0], : source.shape[1]] = 255 - source
        assert np.array_equal(image, expected)


def test_writing_into_the_input_reaches_no_cache(dataset):
    with loader_of(dataset, invert_in_place, imgsz=128, augment=False, shuffle=False, cache="ram") as loader:
        assert same_batches(list(loader), list(loader))


def random_steps():
    """Steps that draw from every kind of generator."""
    pipeline = A.Compose([A.RandomGamma(), A.GaussNoise()])
    held = [np.random.default_rng(), random.Random(), np.random.RandomState(), torch.Generator()]

    def stamp(image):
        image[0, :7, 0] = [
            random.randrange(256),
            np.random.randint(256),
            torch.randint(256, ()).item(),
            held[0].integers(256),
            held[1].randrange(256),
            held[2].randint(256),
            torch.randint(256, (), generator=held[3]).item(),
        ]
        image[0, 7:8] = cv2.randu(np.zeros((1, 3), np.uint8), 0, 256)
        return image

    own = A.Compose([A.OneOf([A.CLAHE(), A.MotionBlur()]), A.CoarseDropout(), A.ImageCompression()])
    return [own, lambda image: pipeline(image=image)["image"], stamp]


def test_batches_are_the_same_with_any_workers_and_each_sample_draws_anew(dataset):
    steps = random_steps()
    with loader_of(dataset, steps) as loader:
        expected = [*loader, *loader]
    for options in (THREADS, PROCESSES):
        with loader_of(dataset, steps, **options) as loader:
            assert same_batches([*loader, *loader], expected)
    stamps = torch.cat([batch.images[:, 0, 0, :8] for batch in expected])
    assert len(stamps.unique(dim=0)) == 24 and stamps.unique(dim=1).shape[1] == 8
    assert all(len(draws.unique()) > 12 for draws in stamps.T)


def test_a_pipeline_in_a_module_of_the_users_is_seeded(dataset):
    module = types.ModuleType("augmentations")
    module.pipeline = A.Compose([A.GaussNoise(p=1)])

    def noisy(image):
        return module.pipeline(image=image)["image"]

    assert same_batches(batches(dataset, noisy), batches(dataset, noisy))


def test_threads_share_no_pipeline(dataset):
    steps = A.Compose([A.GaussNoise(p=1), A.MotionBlur(), A.ColorJitter()], seed=1)
    before = steps.py_random.getstate()
    assert same_batches(batches(dataset, steps, **THREADS), batches(dataset, steps))
    assert steps.py_random.getstate() == before


def test_batch_at_a_resumed_loader_and_a_pickled_one_repeat_the_batches(dataset):
    loader = loader_of(dataset, random_steps())
    copy = pickle.loads(pickle.dumps(loader))
    running = iter(loader)
    first = next(running)
    state = loader.state_dict()
    rest = list(running)
    assert same_batches([copy.batch_at(0, 0)], [first])
    copy.load_state_dict(state)
    assert same_batches(list(copy), rest)


@pytest.mark.parametrize("options", [CALLING_THREAD, THREADS], ids=["calling-thread", "threads"])
def test_the_callers_own_draws_are_untouched(dataset, options):
    def slow(image):
        time.sleep(0.002)
        return np.full_like(image, random.randrange(80) + np.random.randint(80) + int(torch.randint(80, ())))

    def draws_during(loop):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        draws = []
        for _ in loop:
            for _ in range(5):
                time.sleep(0.001)
                draws += [random.random(), np.random.rand(), torch.rand(()).item()]
        return draws

    assert draws_during(loader_of(dataset, slow, **options)) == draws_during(range(3))


def test_leaving_a_pass_ends_threads_that_wait_for_their_turn(dataset):
    before = threading.active_count()
    with loader_of(dataset, invert, **THREADS) as loader:
        next(iter(loader))
    assert threading.active_count() == before


def test_workers_are_processes_without_torch_or_the_version_check(dataset, monkeypatch):
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE")
    trainer = os.getpid()

    def report(image):
        facts = [os.getpid() != trainer, "torch" not in sys.modules, "NO_ALBUMENTATIONS_UPDATE" in os.environ]
        return np.full_like(image, facts)

    assert (images(dataset, [A.CLAHE(), report], **PROCESSES) == 1).all()


def test_workers_see_a_global_as_it_is_when_a_pass_begins(dataset, monkeypatch):
    with loader_of(dataset, fill_with_setting, **PROCESSES) as loader:
        for level in (7, 9):
            monkeypatch.setitem(SETTINGS, "level", level)
            assert all((batch.images == level).all() for batch in loader)


def test_a_closure_that_cannot_be_pickled_runs_in_threads(dataset):
    lock = threading.Lock()

    def locked(image):
        with lock:
            return 255 - image

    assert same_batches(batches(dataset, locked, **PROCESSES), batches(dataset, invert))
    with pytest.raises(ValueError, match=r"cpu_transforms cannot be sent.*lock"):
        batches(dataset, locked, workers=2, processes=True)


@pytest.mark.parametrize(
    "options", [CALLING_THREAD, THREADS, PROCESSES], ids=["here", "threads", "processes"]
)
def test_an_exception_keeps_its_type_and_names_the_file(dataset, options):
    class Spoilt(Exception):
        pass

    def fails(image):
        raise Spoilt("no good")

    with pytest.raises(Spoilt) as caught:
        batches(dataset, fails, augment=False, shuffle=False, **options)
    assert str(caught.value) == f"cpu_transforms: fails failed on {dataset.files[0]}. Spoilt: no good"


def test_an_exception_that_takes_no_message_still_names_the_file(dataset):
    with pytest.raises(RuntimeError, match=r"failed on .*\.jpg.*UnicodeDecodeError"):
        batches(dataset, lambda image: b"\xff".decode())


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda image: None, TypeError, "returned None"),
        (lambda image: {"image": image}, TypeError, "returned a dict"),
        (lambda image: image[1:], ValueError, r"shape \(63, 64, 3\).*shape \(64, 64, 3\)"),
        (lambda image: image[..., 0], ValueError, r"shape \(64, 64\)"),
        (lambda image: image / 255, ValueError, "returned float64"),
    ],
)
def test_a_wrong_result_raises(dataset, function, error, message):
    with pytest.raises(error, match=message):
        batches(dataset, function)


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        (A.HorizontalFlip(), "hflip="),
        (OwnFlip(), "hflip="),
        (A.VerticalFlip(), "vflip="),
        (A.RandomRotate90(), "rot90="),
        (A.Rotate(), "degrees="),
        (A.Affine(), "shear="),
        (A.Perspective(), "perspective="),
        (A.RandomCrop(8, 8), "crop="),
        (A.RandomResizedCrop((8, 8)), "crop="),
        (A.Resize(8, 8), "imgsz="),
        (A.ElasticTransform(), "No field does the same"),
        (A.MaskDropout(), "erasing="),
        (A.Normalize(), "normalize="),
        (A.ToFloat(), "dtype="),
        (A.ToTensorV2(), "dtype="),
        (A.Lambda(image=invert, mask=invert), "function for labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_step_that_cannot_run_is_refused_by_name_with_the_remedy(dataset, step, remedy):
    for steps in (step, [invert, A.Compose([A.CLAHE(), A.OneOf([A.Blur(), step])])]):
        with pytest.raises(ValueError, match=f"{type(step).__name__} .*{remedy}"):
            loader_of(dataset, steps)


def test_every_field_that_a_refusal_names_exists():
    from libreyolo_data.loader.cpu_transforms.albumentations_steps import _FIELDS

    named = {part.partition("=")[0] for fields in _FIELDS.values() for part in fields.split(", ")}
    assert named <= {field.name for field in dataclasses.fields(lyd.Augment)}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (v2.ColorJitter(0.1), "ColorJitter is torchvision's"),
        (A.CLAHE, "the class CLAHE"),
        ("clahe", "not str"),
    ],
)
def test_what_is_no_function_of_an_array_is_refused(dataset, steps, message):
    with pytest.raises(TypeError, match=message):
        loader_of(dataset, steps)


@pytest.mark.parametrize(
    "function",
    [
        np.fliplr,
        np.rot90,
        Mirrors(p=1),
        lambda image: np.flipud(image) // 2,
        lambda image: np.roll(image, 10, axis=1),
        lambda image: cv2.resize(image[20:, 20:], image.shape[:2]),
        lambda image: image[:, ::-1] if random.random() < 0.3 else image,
    ],
)
def test_a_function_that_moves_pixels_raises_before_such_a_batch_is_given(dataset, function):
    with pytest.raises(ValueError, match=r"moves the pixels of .*\.jpg.*hflip="):
        batches(dataset, function, imgsz=128)


def turned(image, degrees, interpolation=cv2.INTER_LINEAR):
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return cv2.warpAffine(image, matrix, (width, height), flags=interpolation)


@pytest.mark.parametrize("imgsz", [64, (96, 160), 640])
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda image: np.roll(image, 8, axis=1), id="right"),
        pytest.param(lambda image: cv2.blur(np.roll(image, -8, axis=0), (3, 3)) // 2, id="up-and-blurred"),
        pytest.param(lambda image: turned(image, 3), id="turn"),
        pytest.param(lambda image: turned(image, -3, cv2.INTER_NEAREST), id="nearest-turn"),
    ],
)
def test_a_shift_of_8_pixels_and_a_turn_of_3_degrees_raise_at_any_size(dataset, function, imgsz):
    with pytest.raises(ValueError, match="moves the pixels"):
        next(iter(loader_of(dataset, function, imgsz)))


@pytest.mark.parametrize("imgsz", [64, 192])
@pytest.mark.parametrize(
    "step",
    [
        A.MotionBlur((3, 11), p=1),
        A.GlassBlur(p=1),
        A.MedianBlur(p=1),
        A.Downscale(p=1),
        A.GaussNoise(p=1),
        A.CoarseDropout((10, 20), p=1),
        A.ChromaticAberration(0.05, 0.1, p=1),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_function_that_smears_or_hides_pixels_is_let_through(dataset, step, imgsz):
    assert len(images(dataset, lambda image: step(image=image)["image"], imgsz=imgsz)) == len(dataset)


@pytest.mark.parametrize(
    "function",
    [
        lambda image: cv2.blur(image, (15, 15)),
        lambda image: np.dstack([cv2.Canny(image, 50, 150)] * 3),
        lambda image: np.dstack([cv2.equalizeHist(plane) for plane in cv2.split(image)]),
        lambda image: image ^ np.random.default_rng().integers(0, 256, image.shape, np.uint8),
        lambda image: cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 3])[1], 1),
    ],
    ids=["blur", "edges", "equalised", "unseeded-noise", "jpeg"],
)
def test_a_drastic_function_that_moves_nothing_is_let_through(dataset, function):
    assert not torch.equal(images(dataset, function, imgsz=128), images(dataset, None, imgsz=128))


def test_a_function_may_move_pixels_under_a_label_for_the_whole_image(generated):
    dataset = lyd.load(generated("classify"), "classify")
    assert torch.equal(images(dataset, np.fliplr), images(dataset, None).flip(3))


@pytest.mark.parametrize("option", ["render", "decode", "cache", "colour"])
def test_asking_for_the_device_raises(dataset, option):
    with pytest.raises(ValueError, match=f'{option}="device" cannot be used, since cpu_transforms'):
        loader_of(dataset, invert, **{option: "device"})


def test_on_a_gpu_the_host_renders():
    router = Router(torch.device("cuda"), "auto", "auto", "auto", cache=None, has_cpu_transforms=True)
    route = router.choose(lyd.Augment(), builder=None, dtype=torch.float32)
    assert str(route).startswith("The host decodes and renders, since cpu_transforms")


def test_advice_names_slow_steps(dataset):
    loader = loader_of(dataset, lambda image: time.sleep(0.02) or image)
    list(loader)
    assert any("cpu_transforms take longest" in line for line in loader.advice())
