"""Decoding and rendering on the device, against the host.

These run on CUDA where there is one, and otherwise run the same kernels in Triton's interpreter.
"""

import contextlib
import gc
import io
import os
import pickle
import subprocess
import sys
import threading
import time
from unittest import mock

import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import simplejpeg
import torch
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.device import decoding
from libreyolo_data.io.cache import cached
from libreyolo_data.io.storage import cache_dir
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import encode, needs_cuda, noise, random_geometry, same_batches, shared, slow, write, yolo

kernels = pytest.importorskip("libreyolo_data.device.kernels", reason="needs Triton")
pytest.importorskip("torchcodec")
pytestmark = pytest.mark.cuda

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROW = "0 0.5 0.5 0.4 0.4\n"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def on_device(dataset, batch_size=4, imgsz=64, **options):
    defaults = {"device": DEVICE, "render": "device", "dtype": torch.uint8}
    return lyd.Loader(dataset, batch_size, imgsz, **defaults | options)


def on_host(dataset, batch_size=4, imgsz=64, **options):
    return lyd.Loader(dataset, batch_size, imgsz, **{"dtype": torch.uint8, "workers": 0} | options)


def differences(ours, expected):
    """Assert that all but the images are equal, and return how far off each value of those is."""
    found = []
    for batch, other in zip(ours, expected, strict=True):
        tensors = batch.to("cpu").tensors()
        wanted = other.to("cpu").tensors()
        assert (batch.sources, batch.counts, tensors.keys()) == (other.sources, other.counts, wanted.keys())
        assert batch.images.device.type == DEVICE and batch.images.is_contiguous()
        for name, tensor in tensors.items():
            assert (tensor.dtype, tensor.shape) == (wanted[name].dtype, wanted[name].shape), name
            assert name == "images" or torch.equal(tensor, wanted[name]), name
        found.append((tensors["images"].double() - wanted["images"].double()).abs().flatten())
    return torch.cat(found)


def photo(width, height, seed=0):
    """Soft colours under fine grey detail."""
    detail = cv2.GaussianBlur(noise(width, height, seed)[..., :1], (0, 0), 1)[..., None]
    return cv2.resize(noise(5, 4, seed), (width, height)) // 2 + detail // 2


def files_dataset(root, contents, split="train", **options):
    files = {"data.yaml": {"train": "images", "val": "images", "names": ["a"]}}
    for name, content in contents.items():
        files[f"images/{name}"] = content
        files[f"labels/{name.rpartition('.')[0]}.txt"] = ROW
    return lyd.load(write(root, files) / "data.yaml", "detect", split, **options)


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    """Noise, in which the slightest shift shows. At 64 px, nothing shrinks by more than two."""
    images = [noise(40 + 3 * n, 64 - 2 * n, n) for n in range(8)]
    return lyd.load(yolo(tmp_path_factory.mktemp("static"), [ROW] * 8, images))


@pytest.fixture
def jpegs(tmp_path):
    return files_dataset(tmp_path, {f"{n}.jpg": photo(60 + 4 * n, 50, n) for n in range(8)})


@pytest.mark.parametrize("is_training", [True, False], ids=["training", "evaluation"])
@pytest.mark.parametrize("task", KIND_OF_TASK)
def test_every_task_equals_the_host_through_worker_processes(generated, task, is_training):
    dataset = lyd.load(generated(task), split="val")
    options = {"imgsz": 128, "augment": is_training, "batch_size": 3}
    with on_device(dataset, decode="host", workers=2, processes=is_training, **options) as loader:
        assert differences(loader, on_host(dataset, **options)).max() <= 2
    assert (loader.stats.route.render, loader.stats.decodes) == ("device", 6)


@pytest.mark.parametrize(
    "steps",
    [
        {"crop": 1.0},
        {"zoom_out": 1.0, "zoom_out_side": 1.9},
        {"iou_crop": 1.0},
        {"rot90": 1.0},
        {"fit": "top-left", "pad": 7},
        {"fit": "stretch"},
        {"fit": "cover", "resize": (0.7, 2.0), "random_place": True},
        {"fit": "native"},
        {"multi_scale": (40, 71, 96)},
        {"mosaic": 1.0, "mosaic_shift": 1.0},
        {"mosaic": 0.5, "mixup": 0.7, "mixup_alpha": 1.0},
        {"mosaic": 1.0, "mixup": 1.0, "mixup_partner": "lone", "mixup_scale": (0.6, 1.5)},
        {"degrees": 180, "affine": 0.7},
        {"shear": 15, "mosaic": 0.5},
        {"scale": (0.55, 3.0), "translate": 0.4, "pivot": "corner"},
        {"perspective": 0.002, "mosaic": 1.0},
        {"hflip": 0.5, "vflip": 0.5},
        {"hue": 0.015, "saturation": 0.7, "value": 0.4, "degrees": 5},
        {"contrast": 0.3, "brightness": 0.2, "channel_swap": 0.5, "greyscale": 0.3, "hsv_shift": (5, 30, 30)},
    ],
    ids=lambda steps: "-".join(steps),
)
def test_each_field_gives_the_hosts_pixels_within_two_levels(static, steps):
    recipe = lyd.Augment.none(**steps)
    assert differences(on_device(static, augment=recipe), on_host(static, augment=recipe)).max() <= 2


@pytest.mark.parametrize("seed", range(6))
def test_any_geometry_that_shrinks_a_lot_is_within_one_level_on_average(tmp_path, seed):
    rng = np.random.default_rng(seed)
    images = [noise(*rng.integers(30, 260, 2).tolist(), n) for n in range(4)]
    dataset = lyd.load(yolo(tmp_path, [ROW] * 4, images))
    recipe = random_geometry(rng, rotate=seed % 2, scale=(0.3, 1.0), mixup=0.3)
    options = {"imgsz": rng.integers(33, 90, 2).tolist(), "augment": recipe, "seed": seed}
    assert differences(on_device(dataset, **options), on_host(dataset, **options)).mean() < 0.25


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("classify", {"cutmix": 0.5, "mixup": 0.4}),
        ("segment", {"copy_paste": 0.8, "mixup": 0.5, "mosaic": 0.5, "degrees": 20}),
        ("segment", {"copy_paste": 1.0, "copy_paste_mode": "flip", "crop": 0.5, "warp_offset": (20, 5, 0.1)}),
        (
            "detect",
            {
                "mixup": 1.0,
                "mixup_partner": "lone",
                "mixup_scale": (0.4, 1.2),
                "mixup_pad": "black",
                "hflip": 0.5,
                "vflip": 0.5,
            },
        ),
        ("semantic", {"mosaic": 1.0, "degrees": 30}),
    ],
)
def test_laying_images_over_each_other_equals_the_host(generated, task, steps):
    dataset = lyd.load(generated(task), split="val")
    options = {"imgsz": 96, "augment": lyd.Augment.none(**steps), "batch_size": 6}
    with on_device(dataset, decode="host", processes=True, **options) as loader:
        assert differences(loader, on_host(dataset, **options)).max() <= 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("options", [{}, {"normalize": IMAGENET, "bgr": True}], ids=["plain", "normalised"])
def test_dtype_normalisation_and_channel_order(static, dtype, options):
    level = 1 / 255 / (0.224 if options else 1)
    found = differences(
        on_device(static, 8, dtype=dtype, **options), on_host(static, 8, dtype=dtype, **options)
    )
    assert found.max() <= 2.2 * level + 4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("task", ["segment", "semantic", "restore"])
def test_the_kornia_stage_follows_the_kernel(generated, task):
    dataset = lyd.load(generated(task), split="val")
    options = {
        "imgsz": 128,
        "device": DEVICE,
        "augment": lyd.Augment.for_task(task, blur=0.5, noise=0.5, erasing=0.5),
        "gpu_transforms": K.RandomAffine(20, p=1),
        "bgr": True,
    }
    with on_device(dataset, decode="host", processes=True, **options) as loader:
        assert differences(loader, on_host(dataset, render="host", **options)).max() <= 2


@pytest.mark.parametrize("decode", ["host", pytest.param("device", marks=needs_cuda)])
def test_the_window_slides_and_each_image_is_decoded_once_at_any_worker_count(tmp_path, decode):
    """The images are large enough to stay in the workers' ring, which is refilled several times over."""
    count = 1200 if DEVICE == "cuda" else 240
    side = 160 if decode == "host" else 240
    contents = [encode(noise(side, side, seed), "JPEG", quality=100) for seed in range(7)]
    dataset = files_dataset(tmp_path, {f"{n:04d}.jpg": contents[n % 7] for n in range(count)})
    options = {"batch_size": 16, "imgsz": 8, "augment": lyd.Augment.none(fit="native", mosaic=0.05)}
    with on_device(dataset, decode=decode, workers=2, processes=True, **options) as loader:
        batches = list(loader)
    assert loader.stats.decodes == count and loader.stats.device_decodes == count * (decode == "device")
    assert same_batches([batches[7]], [loader.batch_at(0, 7)])
    if decode == "host":
        assert differences(batches, on_host(dataset, **options)).max() <= 1
    else:  # two decoders differ on coloured noise
        assert same_batches(batches, list(on_device(dataset, decode=decode, workers=0, **options)))


@pytest.mark.parametrize("imgsz", [224, 100, 20], ids=["whole", "halved", "an eighth"])
@pytest.mark.parametrize("exif", ["upright", "ignore"])
def test_decoded_jpegs_are_turned_and_reduced_as_on_the_host(tmp_path, imgsz, exif):
    contents = {f"{n}.jpg": encode(photo(213, 155, n), "JPEG", n, quality=92) for n in range(1, 9)}
    dataset = files_dataset(tmp_path, contents, "val", exif=exif)
    loader = on_device(dataset, 8, imgsz, decode="device")
    assert differences(loader, on_host(dataset, 8, imgsz)).mean() < 1
    assert loader.stats.device_decodes == 8


def test_only_baseline_ycbcr_and_grey_jpegs_go_to_the_device(tmp_path):
    pixels = photo(64, 48)
    cmyk = io.BytesIO()
    Image.fromarray(pixels).convert("CMYK").save(cmyk, "JPEG")
    usual = {
        f"{name}.jpg": simplejpeg.encode_jpeg(pixels, colorsubsampling=name) for name in ("444", "422", "420")
    }
    usual["grey.jpg"] = encode(pixels[..., 0], "JPEG")
    usual["really-a-jpeg.png"] = usual["444.jpg"]
    others = {
        "411.jpg": simplejpeg.encode_jpeg(pixels, colorsubsampling="411"),
        "cmyk.jpg": cmyk.getvalue(),
        "progressive.jpg": encode(pixels, "JPEG", progressive=True),
        "really-a-png.jpg": encode(pixels),
        "rgb.jpg": encode(pixels, "JPEG", keep_rgb=True),
        "tiny.jpg": encode(pixels[:9, :9], "JPEG"),
    }
    dataset = files_dataset(tmp_path, usual | others, "val")
    loader = on_device(dataset, 1, decode="device")
    for batch, expected in zip(loader, on_host(dataset, 1), strict=True):
        found = differences([batch], [expected])
        assert found.mean() < 1 if os.path.basename(batch.files[0]) in usual else found.max() <= 1
    assert (loader.stats.device_decodes, loader.stats.decodes) == (len(usual), len(dataset))


@pytest.mark.parametrize("name", ["coco8", "large-photos"])
def test_real_photos_agree_within_one_level_on_average(name):
    dataset = lyd.load(next(shared("data", name).glob("*.yaml")), "detect", "train")
    options = {"imgsz": 640 if DEVICE == "cuda" else 256}
    assert differences(on_device(dataset, decode="device", **options), on_host(dataset, **options)).mean() < 1


def damaged(data):
    middle = len(data) // 2
    return {
        "cut.jpg": data[:middle],
        "marker.jpg": data[:middle] + b"\xff\xd3" + data[middle + 2 :],
        "z.jpg": b"?",
    }


@pytest.mark.parametrize("name", ["cut.jpg", "marker.jpg", "z.jpg"])
def test_a_bad_file_raises_as_on_the_host_in_every_epoch(tmp_path, name):
    good = encode(photo(96, 96), "JPEG")
    dataset = files_dataset(tmp_path, {"a.jpg": good, name: damaged(good)[name]})
    with pytest.raises(lyd.ImageError) as expected:
        list(on_host(dataset))
    loader = on_device(dataset, decode="device")
    for _ in range(2):
        with pytest.raises(lyd.ImageError) as caught:
            list(loader)
        assert str(caught.value) == str(expected.value)


@pytest.mark.parametrize("augment", [True, False])
def test_bad_files_are_skipped_as_on_the_host(tmp_path, augment):
    contents = {f"{n}.jpg": encode(photo(96, 96, n), "JPEG") for n in range(4)}
    ours, plain = (
        files_dataset(tmp_path, contents | damaged(contents["0.jpg"]), on_error="skip") for _ in range(2)
    )
    options = {"batch_size": 2, "augment": augment, "shuffle": False}
    with on_device(ours, decode="device", processes=True, **options) as loader:
        assert differences(loader, on_host(plain, **options)).mean() < 1
    assert len(ours.problems) == 3 and ours.problems == plain.problems


def test_a_file_is_checked_once_until_it_changes(jpegs, monkeypatch):
    checks = []
    decode = simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: checks.append(1) or decode(*a, **k))
    first, second = (list(on_device(jpegs, decode="device", augment=False)) for _ in range(2))
    assert len(checks) == 8 and same_batches(first, second)
    assert [source for _, _, source in cached()] == [jpegs.source]

    path = jpegs.files[3]
    before = os.stat(path)
    time.sleep(0.02)
    with open(path, "r+b") as file:
        file.seek(before.st_size // 2)
        file.write(b"\xff\xd9")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(lyd.ImageError, match=r"3\.jpg"):
        list(on_device(jpegs, decode="device"))


def test_torn_or_unwritable_verdicts_change_no_batch(jpegs, monkeypatch):
    expected = list(on_device(jpegs, decode="device", augment=False))
    for log in cache_dir().rglob("*.log"):
        log.write_bytes(bytes(16) + log.read_bytes()[16:-5])
    assert same_batches(list(on_device(jpegs, decode="device", augment=False)), expected)
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE", jpegs.files[0])
    with pytest.warns(lyd.DataWarning, match="checked anew") as caught:
        assert same_batches(list(on_device(jpegs, decode="device", augment=False)), expected)
    assert len(caught) == 1


def test_a_file_that_the_decoder_refuses_does_not_fail_its_batch(jpegs, monkeypatch):
    import torchcodec.decoders

    real = torchcodec.decoders.decode_jpeg
    refused = os.path.getsize(jpegs.files[5])

    def decode_jpeg(files, **options):
        if options and refused in map(len, files):
            raise RuntimeError("Failed to decode batch: 4")
        return real(files, **options)

    monkeypatch.setattr(torchcodec.decoders, "decode_jpeg", decode_jpeg)
    assert differences(on_device(jpegs, 8, decode="device"), on_host(jpegs, 8)).mean() < 1


def test_large_images_are_decoded_a_few_at_a_time(jpegs, monkeypatch):
    expected = list(on_device(jpegs, 8, decode="device"))
    counts = []
    decode = decoding._decode_all
    monkeypatch.setattr(
        decoding, "_decode_all", lambda files, device: counts.append(len(files)) or decode(files, device)
    )
    monkeypatch.setattr(decoding, "_MOST_DECODED_BYTES", 30_000)
    assert same_batches(list(on_device(jpegs, 8, decode="device")), expected)
    assert sum(counts) == 8 and max(counts) <= 3


@pytest.mark.parametrize(
    ("task", "decode"),
    [("detect", "device"), ("semantic", "host"), slow("detect", "host"), slow("semantic", "device")],
)
def test_the_devices_cache_changes_no_batch_and_ends_decoding(generated, task, decode):
    dataset = lyd.load(generated(task), split="val")
    options = {"batch_size": 3, "imgsz": 48, "augment": True, "decode": decode}
    plain = on_device(dataset, workers=0, **options)
    with on_device(dataset, cache="device", processes=True, **options) as loader:
        assert same_batches([*loader, *loader], [*plain, *plain]) and loader.stats.decodes == 6
        copy = pickle.loads(pickle.dumps(loader))
    expected = list(plain)
    for emptied in (loader, copy):
        with emptied:
            assert same_batches(list(emptied), expected) and emptied.stats.decodes == 12


def test_the_devices_cache_keeps_to_its_budget_and_decodes_the_rest(tmp_path, monkeypatch):
    dataset = files_dataset(tmp_path, {f"{n}.jpg": photo(64, 64, n) for n in range(8)})
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE_GB", str(3.5 * 64 * 64 * 3 / 2**30))
    loader = on_device(dataset, cache="device", decode="device")
    plain = on_device(dataset, decode="device")
    with pytest.warns(lyd.DataWarning, match="CACHE_GB") as caught:
        assert same_batches([*loader, *loader], [*plain, *plain])
    assert len(caught) == 1 and loader.stats.decodes == 8 + 5


def test_the_devices_cache_follows_a_changed_file_and_a_changed_recipe(tmp_path):
    dataset = files_dataset(tmp_path, {f"{n}.png": noise(128, 128, n) for n in range(2)}, "val")
    loader = on_device(dataset, imgsz=32, cache="device")
    list(loader)
    time.sleep(0.02)
    write(tmp_path, {"images/1.png": noise(50, 200, 9)})
    assert same_batches(list(loader), list(on_device(dataset, imgsz=32))) and loader.stats.decodes == 3
    loader.augment = zoomed = lyd.Augment.none(scale=(8, 8))
    assert same_batches(list(loader), list(on_device(dataset, imgsz=32, augment=zoomed)))


@pytest.mark.parametrize("decode", ["host", "device"])
def test_the_devices_cache_follows_a_mask_that_settles_the_orientation_anew(tmp_path, decode):
    mask = np.arange(60 * 40, dtype=np.uint8).reshape(60, 40) % 2
    write(tmp_path, {"images/a.jpg": encode(photo(40, 60), "JPEG", 6), "masks/a.png": mask})
    dataset = lyd.load({"path": str(tmp_path), "val": "images", "nc": 2}, "semantic")
    loader = on_device(dataset, cache="device", decode=decode)
    list(loader)
    write(tmp_path, {"masks/a.png": mask.T.copy()})
    assert same_batches(list(loader), list(on_device(dataset, decode=decode)))


def test_the_route_is_unknown_until_it_is_settled(static):
    loader = on_device(static, decode="host")
    assert loader.stats.route is None and loader.advice() == ["No batch has been drawn yet."]
    loader.batch_at(0, 0)
    assert str(loader.stats.route) == "The host decodes and the device renders."


@pytest.mark.parametrize("cache", ["ram", "device"])
@pytest.mark.parametrize("limit", ["4 GB", "-1", "nan"])
def test_a_budget_that_is_no_number_is_named(static, monkeypatch, cache, limit):
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE_GB", limit)
    with pytest.raises(ValueError, match="LIBREYOLO_DATA_CACHE_GB"):
        list(on_device(static, cache=cache))


def test_a_ram_cache_serves_the_devices_renderer(jpegs):
    loader = on_device(jpegs, cache="ram")
    plain = on_device(jpegs, decode="host")
    assert same_batches([*loader, *loader], [*plain, *plain]) and loader.stats.decodes == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"render": "gpu"}, "render must be"),
        ({"render": "host", "decode": "device"}, "Leave `decode` out"),
        ({"render": "host", "cache": "device"}, 'cache="ram"'),
        ({"decode": "device", "cache": "disk"}, 'cache="device"'),
        ({"colour": "host"}, "colour"),
        ({"augment": lyd.Augment.for_task("classify", randaugment=2)}, "RandAugment"),
    ],
)
def test_options_that_contradict_each_other_raise_at_once(generated, options, message):
    with pytest.raises(ValueError, match=message):
        on_device(lyd.load(generated("classify")), **options)


def test_the_cpu_is_no_device_to_render_on_outside_the_interpreter(static, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="cuda"):
        lyd.Loader(static, render="device")


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(
    ("render", "cause"), [(no_compiler, "C compiler"), (lambda work, addresses, out: out.fill_(9), "differs")]
)
def test_auto_says_once_that_the_kernel_is_broken_and_uses_the_host(static, monkeypatch, render, cause):
    monkeypatch.setattr(kernels, "render", render)
    loader = on_device(static, render="auto", cache="device")
    plain = on_host(static, device=DEVICE, render="host")
    with pytest.warns(lyd.DataWarning, match=cause) as caught:
        assert same_batches([*loader, *loader], [*plain, *plain])
    assert len(caught) == 1 and loader.stats.route.render == "host"
    assert cause in str(loader.stats) and cause in loader.advice()[-1]


def test_auto_tries_the_decoder_out_too(jpegs, monkeypatch):
    monkeypatch.setattr("libreyolo_data.loader.routing.has_jpeg_engine", lambda _: True)
    loader = on_device(jpegs, 8, render="auto", cache="device")
    list(loader)
    assert "The device decodes and renders." in str(loader.stats) and loader.stats.device_decodes == 8

    monkeypatch.setitem(sys.modules, "torchcodec.decoders", None)
    loader = on_device(jpegs, 8, render="auto", cache="device")
    with pytest.warns(lyd.DataWarning, match="torchcodec"):
        list(loader)
    assert str(loader.stats).startswith("The host decodes and the device renders, since")


@pytest.mark.parametrize("render", ["auto", "device"])
def test_running_out_of_memory_reaches_the_loop_and_the_next_pass_works(static, monkeypatch, render):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with on_device(static, render=render, cache="device", processes=True) as loader:
        with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
            patch.setattr(kernels, "render", out_of_memory)
            list(loader)
        loader.set_epoch(0)
        assert differences(loader, on_host(static)).max() <= 2 and loader.stats.route.render == "device"


def test_one_thread_does_the_device_work_and_ends_with_the_pass(static, monkeypatch):
    threads = set()
    render = kernels.render
    monkeypatch.setattr(kernels, "render", lambda *a: threads.add(threading.current_thread()) or render(*a))
    for _ in zip(range(3), on_device(static, 1, workers=3, decode="host")):
        pass
    (thread,) = threads
    assert thread is not threading.current_thread() and not thread.is_alive()


@pytest.mark.parametrize(
    ("name", "status", "expected"),
    [
        ("NVIDIA GeForce RTX 4070 Ti", 7, False),  # NVJPEG_STATUS_ARCH_MISMATCH
        ("NVIDIA H100 80GB HBM3", 7, False),
        ("NVIDIA GeForce RTX 5090", 0, True),
        ("NVIDIA GeForce RTX 4090", None, False),
        ("NVIDIA RTX A3000", None, False),
        ("Tesla T4", None, False),
        ("NVIDIA A100-SXM4-40GB", None, True),
    ],
)
def test_nvjpeg_is_asked_for_its_engine_and_else_only_known_cards_have_one(
    monkeypatch, name, status, expected
):
    nvjpeg = None if status is None else mock.Mock(**{"nvjpegCreateEx.return_value": status})
    monkeypatch.setattr(decoding, "_loaded_nvjpeg", lambda: nvjpeg)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    assert decoding.has_jpeg_engine.__wrapped__(torch.device("cuda", 0)) == expected


@pytest.mark.skipif(DEVICE == "cuda", reason="the other tests compile for the card at hand")
def test_the_kernels_compile_for_every_architecture():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.device.compile_kernels"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["75", "80", "86", "89", "90", "100", "120"]


@needs_cuda
@pytest.mark.parametrize(
    ("options", "route"),
    [
        ({}, "device"),
        ({"colour": "host"}, "host"),
        ({"augment": lyd.Augment.for_task("classify", randaugment=2)}, "host"),
        ({"fit": "native"}, "host"),
        ({"batch_size": 2000, "imgsz": 4000}, "host"),
    ],
)
def test_what_auto_chooses_on_a_gpu(tmp_path, options, route):
    data = encode(np.zeros((4000, 4000, 3), np.uint8), "JPEG")
    dataset = lyd.load(write(tmp_path, {f"train/{n % 2}/{n}.jpg": data for n in range(400)}), "classify")
    loader = lyd.Loader(dataset, **{"batch_size": 2, "imgsz": 64, "device": "cuda"} | options)
    run, _ = loader._prepare(0, 0, True)
    assert run.route.render == route


@needs_cuda
@pytest.mark.parametrize(
    "options", [{"render": "host"}, {"decode": "host"}, {}, {"cache": "device"}], ids=str
)
def test_batches_from_processes_are_not_torn_under_a_slow_consumer_and_memory_is_flat(shapes, options):
    recipe = lyd.Augment(multi_scale=(320, 480, 640))
    options = {"augment": recipe, "device": "cuda", **options}
    expected = [batch.images.cpu() for batch in lyd.Loader(shapes, 4, workers=0, **options)]
    gc.collect()
    before = torch.cuda.memory_allocated()
    with lyd.Loader(shapes, 4, workers=4, processes=True, **options) as loader:
        seen = []
        for batch in loader:
            torch.cuda._sleep(30_000_000)
            seen.append(batch.images.clone())
        assert all(torch.equal(a.cpu(), b) for a, b in zip(seen, expected, strict=True))
        del seen, batch
        reserved = []
        for _ in range(100):
            assert sum(len(batch) for batch in loader) == 40
            reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[19] + (64 << 20)
    assert torch.cuda.memory_allocated() == before


@needs_cuda
@pytest.mark.parametrize("render", ["host", "device"])
def test_large_arrays_cross_the_bus_from_registered_memory(tmp_path, monkeypatch, render):
    from libreyolo_data.loader.uploader import Uploader

    pinned = []
    upload = Uploader._start

    def spy(self, host, renderer):
        work = host.device_work
        arrays = [each.data for each in work.arrivals.values()] if work else [host.arrays["images"]]
        pinned.extend(torch.from_numpy(np.asarray(array)).is_pinned() for array in arrays)
        return upload(self, host, renderer)

    monkeypatch.setattr(Uploader, "_start", spy)
    dataset = lyd.load(yolo(tmp_path, [ROW] * 12, [noise(200, 200, n) for n in range(12)]))
    with lyd.Loader(dataset, 4, 200, device="cuda", render=render, processes=True) as loader:
        list(loader)
    assert pinned == [True] * (12 if render == "device" else 3)


@needs_cuda
def test_memory_that_cuda_refuses_to_register_is_copied_all_the_same(static, monkeypatch):
    monkeypatch.setattr("libreyolo_data.device.buffers._PORTABLE", 0xFFFF)
    with lyd.Loader(
        static, 4, 200, device="cuda", render="host", dtype=torch.uint8, processes=True
    ) as loader:
        assert differences(loader, on_host(static, 4, 200)).max() <= 2
