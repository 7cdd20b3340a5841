"""What LibreYOLO's validators draw from in a fed run, and the options that say how such a run goes."""

import logging
import pickle
import shutil
import threading

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageFilter

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset
from libreyolo_data.device.buffers import Buffers
from libreyolo_data.integrations.common.runs import STALE_COPY
from libreyolo_data.integrations.common.validation import ValLoader, pack, unpack
from libreyolo_data.integrations.libreyolo import scored, setup
from libreyolo_data.io.cache import cached

from ..helpers import shared, write
from .libreyolo_models import EVERY, build, libreyolo, train, trainer_with_data

pytestmark = pytest.mark.filterwarnings("ignore")
PICODET = ("detect", "PICODET", "s")
YOLO9 = ("detect", "YOLO9", "t")
LABELLED = {"detect": "coco8", "segment": "coco8-seg", "pose": "coco8-pose", "obb": "dota8"}
# Their `train()` takes None for an argument that was not given.
DROP_NONE = {("GTR", "semantic"), ("GTR", "pose"), ("GTR", "depth")}


@pytest.fixture
def source(tmp_path):
    return make_dataset(tmp_path / "set", train=4, val=3, size=64)


@pytest.fixture
def reads(monkeypatch):
    """The rows that validation has decoded."""
    rows = []
    read = scored.read_sample
    monkeypatch.setattr(scored, "read_sample", lambda index, row: rows.append(row) or read(index, row))
    return rows


def kept_bytes():
    return sum(entry.size for entry in cached() if entry.path.name.startswith("ram-"))


def real_photos(task, folder):
    """Return a dataset of photos that LibreYOLO reads too."""
    if task == "classify":
        return shared("data", "imagenet10")
    if task in LABELLED:
        (source,) = shared("data", LABELLED[task]).glob("*.yaml")
        keys = yaml.safe_load(source.read_text("utf-8")) | {"path": str(source.parent), "download": None}
        keys["nc"] = len(keys["names"])
        return write(folder, {"data.yaml": keys}) / "data.yaml"
    images, targets = {"semantic": ("images", "masks"), "depth": ("images", "depths")}.get(
        task, ("inputs", "targets")
    )
    for name in (images, targets):
        (folder / name / "val").mkdir(parents=True)
    keys = {"path": str(folder), "train": f"{images}/val", "val": f"{images}/val"}
    if task == "semantic":
        for path in sorted(shared("data", "camvid", "val").iterdir())[:3]:
            shutil.copyfile(path, folder / "images/val" / path.name)
            shutil.copyfile(shared("data", "camvid", "valannot", path.name), folder / "masks/val" / path.name)
        keys |= {"masks_dir": "masks", "names": list("abcdefghijkl")}
    elif task == "depth":
        for number, path in enumerate(sorted(shared("data", "depth-7scenes").glob("*.jpg"))[:3]):
            shutil.copyfile(path, folder / f"images/val/{number}.jpg")
            shutil.copyfile(str(path).replace("color.jpg", "depth.png"), folder / f"depths/val/{number}.png")
        keys |= {"depths_dir": "depths", "depth_scale": 1000, "names": ["depth"]}
    else:
        for number, path in enumerate(sorted(shared("data", "set5", "HR").iterdir())[:3]):
            clean = Image.open(path).convert("RGB").crop((90, 90, 150 + 9 * number, 160))
            clean.save(folder / f"targets/val/{number}.png")
            clean.filter(ImageFilter.BLUR).save(folder / f"inputs/val/{number}.png")
        keys |= {"input_dir": "inputs", "target_dir": "targets", "names": ["image"]}
    return write(folder, {"data.yaml": keys}) / "data.yaml"


def without_paths(batch):
    images, targets, infos, ids = batch
    for info in infos:
        if isinstance(info, dict):
            info.pop("img_path", None), info.pop("target_path", None)
    return images, targets, infos, ids


def assert_same_batches(ours, stock):
    for mine, theirs in zip(map(without_paths, ours), map(without_paths, stock), strict=True):
        assert torch.equal(mine[0], theirs[0])
        torch.testing.assert_close(mine[1], theirs[1], rtol=1e-6, atol=1e-3)
        assert mine[2:] == theirs[2:]


def validator_of(trainer):
    """Return the validator that a trainer builds, without running it."""
    from libreyolo.validation.base import BaseValidator

    built = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseValidator, "run", lambda validator: built.append(validator) or {})
        trainer.save_dir = trainer._get_save_dir()
        trainer._validate_epoch(0)
    return built[0]


QUICK = {"YOLO9", "PICODET", "MobileNetV4", "Segformer", "NAFNet"}
WITH_LOADERS = [
    pytest.param(*each.values, id=each.id, marks=() if each.values[1] in QUICK else pytest.mark.slow)
    for each in EVERY
    if each.values[0] != "pose"
]


@pytest.mark.parametrize(("task", "name", "size", "imgsz"), WITH_LOADERS)
def test_real_photos_are_validated_on_the_stock_loaders_own_batches(task, name, size, imgsz, tmp_path, reads):
    data = real_photos(task, tmp_path / "set")
    model = build(task, name, size)
    settings = {"imgsz": imgsz, "batch": 2, "epochs": 2}
    stock = validator_of(trainer_with_data(model, str(data), tmp_path, workers=0, **settings))
    expected = list(stock._setup_dataloader())
    trainer = trainer_with_data(model, lyd.feed(data, task=task), tmp_path, **settings)
    ours = validator_of(trainer)._setup_dataloader()

    assert isinstance(ours, ValLoader)
    assert_same_batches(list(ours), expected)
    for batch in ours:
        batch[0].zero_()  # a validator may change what it is given
    assert_same_batches(list(validator_of(trainer)._setup_dataloader()), expected)
    assert sorted(reads) == list(range(len(ours.dataset)))
    if task != "depth" and name != "RFDETR":  # those have values that are no bytes
        assert kept_bytes() < 0.6 * sum(batch[0].nbytes for batch in expected) + 20_000
    ours.close()
    assert not kept_bytes()


@pytest.mark.parametrize("tile", [None, 48])
def test_images_of_one_name_and_their_tiles_keep_their_own_pixels(tile, tmp_path):
    first, second = (lyd.load(make_dataset(tmp_path / str(size), train=2, size=size)) for size in (80, 64))
    model = build(*PICODET)
    feed = lyd.feed(first + second, val=first + second, tile=tile)
    trainer = trainer_with_data(model, feed, tmp_path, imgsz=64)
    ours = validator_of(trainer)
    on_the_copy = type(ours)(model, ours.config.update(num_workers=0))
    assert_same_batches(list(ours._setup_dataloader()), list(on_the_copy._setup_dataloader()))


def test_a_pose_model_is_shown_the_pixels_that_it_would_read_itself(tmp_path, monkeypatch, reads):
    data = real_photos("pose", tmp_path / "set")
    model = build("pose", "YOLONAS", "n")
    inputs = []
    forward = model._forward
    monkeypatch.setattr(model, "_forward", lambda images: inputs.append(images.clone()) or forward(images))
    for given in (str(data), lyd.feed(data, task="pose")):
        model.val(data=given, imgsz=160, workers=2, verbose=False, save_dir=str(tmp_path / "val"))
    assert sorted(reads) == [0, 1, 2, 3]
    assert torch.equal(torch.cat(inputs[:4]), torch.cat(inputs[4:]))


@pytest.mark.slow
@pytest.mark.parametrize("model", [("pose", "YOLONAS", "n"), ("classify", "MobileNetV4", "s")], ids=str)
def test_the_validators_of_all_epochs_share_what_is_kept(model, tmp_path, reads):
    task = model[0]
    train(
        build(*model), lyd.feed(real_photos(task, tmp_path / "set"), task=task), tmp_path, imgsz=96, epochs=2
    )
    assert reads and len(reads) == len(set(reads))
    assert list(tmp_path.rglob("best.pt")) and not kept_bytes()


@pytest.mark.slow
def test_a_run_with_a_feeds_options_resumes_with_them(source, tmp_path, reads):
    feed = lyd.feed(source, imgsz=(64, 96), val_every=2, sampler=range(4))
    train(build(*YOLO9), feed, tmp_path, epochs=2, eval_interval=2)
    last = next(tmp_path.rglob("last.pt"))
    libreyolo.LibreYOLO(str(last), device="cpu").train(data=feed, resume=True, epochs=6)
    saved = torch.load(last, weights_only=True)
    assert (saved["epoch"], saved["imgsz_h"], saved["imgsz_w"]) == (5, 64, 96)
    assert len(reads) == 2 * 3  # once in each run


def test_values_that_are_no_bytes_are_kept_as_they_are():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 7))
    images = pixels.astype(np.float32) / 255
    for array in (images, pixels[:, 0]):
        packed, packing = pack(array)
        restored = unpack(packed, packing, Buffers(pinned=False, spare=1))
        assert packed.dtype == np.uint8 and restored.dtype == array.dtype and np.array_equal(restored, array)
    images[-1, -1, -1, -1] = np.nextafter(images[-1, -1, -1, -1], 2, dtype=np.float32)
    for array in (images, pixels[:, 0] + 200, pixels[:, 0] - 200):
        assert pack(array)[1] is None


def test_by_default_a_run_decodes_once_and_says_how_long_it_waited(
    source, tmp_path, reads, caplog, monkeypatch
):
    from libreyolo.data.cache import normalize_cache

    monkeypatch.setattr(logging.getLogger("libreyolo"), "propagate", True)
    with caplog.at_level(logging.INFO, "libreyolo"):
        train(build(*PICODET), lyd.feed(source), tmp_path, imgsz=64, epochs=2)

    assert sorted(reads) == [0, 1, 2]
    assert "training waited" in caplog.text and STALE_COPY in caplog.text
    assert not kept_bytes()
    assert not [thread for thread in threading.enumerate() if thread.name == "libreyolo-data"]
    saved = torch.load(next(tmp_path.rglob("best.pt")), weights_only=True)["config"]["cache"]
    assert normalize_cache(saved) is None  # so LibreYOLO alone can resume it
    assert setup.stored_cache({"cache": saved}) == setup.stored_cache({})


@pytest.mark.parametrize(
    ("given", "passes"),
    [({}, 1), ({"cache": "auto"}, 1), ({"cache": None}, 2), ({"cache": False}, 2)],
    ids=str,
)
def test_an_explicit_no_cache_is_obeyed(given, passes, source, tmp_path, reads):
    trainer = trainer_with_data(build(*PICODET), lyd.feed(source), tmp_path, imgsz=64, epochs=3, **given)
    val_loader = validator_of(trainer)._setup_dataloader()
    for _ in range(2):
        list(trainer.train_loader), list(val_loader)
    assert (trainer.train_loader.loader.stats.decodes, len(reads)) == (4 * passes, 3 * passes)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "name", "size", "imgsz"), EVERY)
def test_each_family_passes_on_only_a_cache_that_it_was_given(task, name, size, imgsz, tmp_path, monkeypatch):
    from libreyolo.training.trainer import BaseTrainer

    class Reached(BaseException):
        pass

    def stop(trainer, *_, **arguments):
        raise Reached(setup.stored_cache(arguments))

    def cache_for(**given):
        with pytest.raises(Reached) as reached:
            train(model, feed, tmp_path, imgsz=imgsz, **given)
        return reached.value.args[0]

    feed = lyd.feed(real_photos(task, tmp_path / "set"), task=task)
    model = build(task, name, size)
    monkeypatch.setattr(BaseTrainer, "__init__", stop)
    assert cache_for() == setup.stored_cache({})
    assert cache_for(cache=False) is False
    drops_none = (name, task) in DROP_NONE
    assert cache_for(cache=None) == (setup.stored_cache({}) if drops_none else None)


def test_a_pass_that_fails_leaves_no_thread(source, tmp_path):
    trainer = trainer_with_data(build(*PICODET), lyd.feed(source), tmp_path, imgsz=64, batch=1)
    unfinished = iter(validator_of(trainer)._setup_dataloader())
    next(unfinished)
    trainer._fed_validation.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "libreyolo-data"]


def test_a_feed_sets_the_shape_of_training_and_validation(source, tmp_path):
    feed = lyd.feed(source, imgsz=(64, 96))
    trainer = trainer_with_data(build(*YOLO9), feed, tmp_path, epochs=20, imgsz=192)
    assert next(iter(trainer.train_loader))[0].shape == (4, 3, 64, 96)
    assert trainer.train_loader.loader.augment.mosaic == 1
    assert next(iter(validator_of(trainer)._setup_dataloader()))[0].shape == (3, 3, 64, 96)


def test_a_feeds_sampler_gives_the_images_of_an_epoch(source, tmp_path):
    feed = lyd.feed(source, sampler=[3, 3, 1, 0, 3, 1])
    loader = trainer_with_data(build(*PICODET), feed, tmp_path, imgsz=64, batch=2).train_loader
    names = list(lyd.load(source).index.images.names)
    assert len(loader) == 3
    assert [names.index(file) for batch in loader.loader for file in batch.files] == [3, 3, 1, 0, 3, 1]


@pytest.mark.parametrize(
    ("model", "of_feed", "of_train", "message"),
    [
        (("detect", "DEIMv2", "atto"), {"imgsz": (64, 96)}, {}, "pass imgsz=96 to train"),
        (PICODET, {"imgsz": (64, 96)}, {}, "multiples of 64"),
        (PICODET, {"sampler": [0, 1]}, {"class_balanced": True}, "does not go with"),
        (PICODET, {"val_every": 2}, {"eval_interval": 3}, "Leave one out"),
        (PICODET, {"val_every": 2}, {"val": False}, "Leave one out"),
    ],
    ids=str,
)
def test_an_option_that_cannot_be_honoured_raises(model, of_feed, of_train, message, source, tmp_path):
    with pytest.raises(lyd.ConfigError, match=message):
        trainer_with_data(build(*model), lyd.feed(source, **of_feed), tmp_path, **of_train)


@pytest.mark.parametrize(("given", "interval"), [({}, 10), ({"val_every": 1}, 1)], ids=str)
def test_without_val_every_a_family_keeps_its_own_interval(given, interval, source, tmp_path):
    feed = pickle.loads(pickle.dumps(lyd.feed(source, **given)))
    trainer = trainer_with_data(build(*PICODET), feed, tmp_path, eval_interval=10)
    assert trainer.config.eval_interval == interval


def test_with_val_every_a_run_stops_only_at_a_validation(source, tmp_path, monkeypatch):
    from libreyolo.validation import DetectionValidator

    scores = [0.1, 0.3, 0.2, 0.9]
    monkeypatch.setattr(DetectionValidator, "run", lambda _: {"metrics/mAP50-95": scores.pop(0)})
    feed = lyd.feed(source, val_every=2)
    train(build(*PICODET), feed, tmp_path, imgsz=64, epochs=9, patience=1, eval_interval=2, workers=0)
    best, last = (
        torch.load(next(tmp_path.rglob(name)), weights_only=True) for name in ("best.pt", "last.pt")
    )
    assert (best["epoch"], last["epoch"], scores) == (3, 5, [0.9])
