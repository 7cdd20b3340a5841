"""What `lyd.UltralyticsTrainer` validates on, and how a run goes on after a mishap."""

import shutil

import pytest
import torch
import yaml

import libreyolo_data as lyd
from libreyolo_data.io.cache import cached
from libreyolo_data.loader import uploader

from ..helpers import shared
from .ultralytics_runs import in_stock_layout, set_up, train

pytest.importorskip("ultralytics")
REAL = {
    "detect": "coco8",
    "segment": "coco8-seg",
    "pose": "coco8-pose",
    "obb": "dota8",
    "classify": "imagenet10",
}


def real_photos(task, folder):
    root = shutil.copytree(shared("data", REAL[task]), folder, copy_function=shutil.copyfile)
    for path in (root, *root.rglob("*")):
        path.chmod(0o755)  # Ultralytics writes its label cache there
    if task == "classify":
        return root
    (source,) = root.glob("*.yaml")
    source.write_text(yaml.safe_dump(yaml.safe_load(source.read_text("utf-8")) | {"path": str(root)}))
    return source


def assert_same_batches(ours, stock):
    assert len(ours) == len(stock)
    for mine, theirs in zip(ours, stock):
        for key, expected in theirs.items():
            if key == "img":
                assert torch.equal(mine[key], expected)
            elif key in ("masks", "sem_masks"):
                assert (mine[key] != expected).float().mean() < 1e-4
            elif isinstance(expected, torch.Tensor):
                torch.testing.assert_close(mine[key], expected, rtol=0, atol=1e-4, msg=key)
            elif key not in ("im_file", "mask_file", "mode"):
                assert repr(mine[key]) == repr(expected), key


def stock_batches(trainer):
    loader = trainer.test_loader
    if trainer.args.task == "classify":  # it shuffles them
        loader = torch.utils.data.DataLoader(loader.dataset, loader.batch_size)
    return list(loader)


@pytest.mark.parametrize("task", REAL)
def test_real_photos_are_validated_on_the_stock_loaders_own_pixels(task, tmp_path):
    data = real_photos(task, tmp_path / "set")
    arguments = {"imgsz": 224, "batch": 2, "epochs": 2}
    ours = set_up(task, data, tmp_path, workers=2, **arguments).test_loader
    stock = stock_batches(set_up(task, data, tmp_path, is_stock=True, **arguments))

    assert_same_batches(list(ours), stock)
    assert sum(entry.size for entry in cached()) > 3 * 100 * 100 * len(ours.dataset)
    for batch in ours:
        batch["img"].zero_()  # a validator may change what it is given
    assert_same_batches(list(ours), stock)
    ours.close()
    assert not list(cached())


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("detect", {"classes": [0, 2], "single_cls": True}),
        ("detect", {"model": "rtdetr-l.yaml"}),
        ("segment", {"overlap_mask": False}),
        ("semantic", {}),
        ("depth", {}),
    ],
    ids=str,
)
def test_arguments_and_maps_mean_what_they_do_in_the_stock_loader(task, arguments, generated, tmp_path):
    data = in_stock_layout(generated(task), tmp_path / "set", task)
    ours = set_up(task, data, tmp_path, **arguments)
    stock = set_up(task, data, tmp_path, is_stock=True, **arguments)
    assert_same_batches(list(ours.test_loader), stock_batches(stock))


@pytest.mark.parametrize("cache", [None, False])
def test_an_explicit_no_cache_is_obeyed(cache, generated, tmp_path):
    trainer = set_up("detect", generated("detect"), tmp_path, cache=cache, epochs=3)
    for _ in range(2):
        list(trainer.train_loader), list(trainer.test_loader)
    assert trainer.train_loader.loader.stats.decodes == 24
    assert not [entry for entry in cached() if entry.path.name.startswith("ram-")]


def test_by_default_a_run_decodes_once_and_says_how_long_it_waited(generated, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr("ultralytics.utils.LOGGER.info", lambda line, *_: said.append(str(line)))
    model = train("detect", lyd.feed(generated("detect")), tmp_path, epochs=2, batch=12)
    assert model.trainer.train_loader.loader.stats.decodes == 12
    assert "training waited" in said[-1] and "as they were at training" in said[-1]
    assert "labels-as-at-training" in model.ckpt["train_args"]["data"]


def test_epochs_without_validation_give_no_best_weights_and_count_for_patience(generated, tmp_path):
    fitness_after = {1: 0.2, 3: 0.5, 5: 0.4, 7: 0.3}
    scored = []
    best = []

    class Scripted(lyd.UltralyticsTrainer):
        def get_validator(self):
            validator = super().get_validator()
            self.final_eval = lambda: None

            class Script(type(validator)):
                def __call__(_, trainer):
                    scored.append(trainer.epoch)
                    return {"fitness": fitness_after[trainer.epoch]}

            validator.__class__ = Script
            return validator

    def note_best(trainer):
        best.append(torch.load(trainer.best, weights_only=False)["epoch"])

    feed = lyd.feed(generated("detect"), val_every=2, sampler=range(4))
    callbacks = [("on_model_save", note_best)]
    train("detect", feed, tmp_path, trainer=Scripted, callbacks=callbacks, epochs=20, patience=3)
    assert scored == [1, 3, 5, 7]
    assert best[1:] == [1, 1, 3, 3, 3, 3, 3]


def test_a_feed_gives_wide_shuffled_mosaics_and_takes_a_sampler(generated, tmp_path):
    dataset = lyd.load(generated("detect"))
    val = lyd.load(generated("detect"), split="val")
    trainer = set_up("detect", lyd.feed(dataset, val, imgsz=(32, 64)), tmp_path, imgsz=96)
    first, second = (list(trainer.train_loader) for _ in range(2))
    assert {batch["img"].shape[2:] for batch in first} == {(32, 64)}
    assert first[0]["im_file"] != second[0]["im_file"] and trainer.train_loader.loader.augment.mosaic == 1

    (batch,) = set_up("detect", lyd.feed(dataset, val, sampler=[5, 5, 2]), tmp_path).train_loader
    assert batch["im_file"] == tuple(dataset.files[row] for row in (5, 5, 2))
    with pytest.raises(lyd.ConfigError, match="multiples of 32"):
        set_up("detect", lyd.feed(dataset, val, imgsz=(40, 64)), tmp_path)
    with pytest.raises(lyd.ConfigError, match="`rect` or `fraction`"):
        set_up("detect", lyd.feed(dataset, val, sampler=[1]), tmp_path, fraction=0.5)


def test_a_resumed_run_draws_the_epochs_of_an_unbroken_one_from_torchs_samplers(generated, tmp_path):
    feed = lyd.feed(generated("detect"), sampler=torch.utils.data.WeightedRandomSampler([1.0] * 12, 8))

    def files_of(epochs):
        trainer = set_up("detect", feed, tmp_path, batch=8)
        return [next(iter(trainer.train_loader))["im_file"] for trainer.epoch in epochs]

    first, second, third = files_of(range(3))
    assert first != second and files_of([2]) == [third]


def test_a_sampler_that_would_miss_most_of_the_data_is_refused(generated, tmp_path):
    dataset = lyd.load(generated("detect"))
    of_images = lyd.RepeatFactorSampler(dataset)
    with pytest.raises(lyd.ConfigError, match="among the tiles"):
        lyd.feed(dataset, tile=32, sampler=of_images)
    with pytest.raises(lyd.ConfigError, match="made for 12 samples"):
        set_up("detect", lyd.feed(dataset.tiled(32), dataset, sampler=of_images), tmp_path)
    with pytest.raises(ValueError, match="empty"):
        lyd.feed(dataset, sampler=[])
    for positions in ([0.1, 0.9], [True, False], [[0, 1]], "balanced"):
        with pytest.raises(TypeError, match="whole numbers"):
            list(lyd.Loader(dataset, 2, 32, sampler=positions))


def test_an_epoch_that_is_repeated_after_a_nan_has_other_draws(generated, tmp_path):
    trainer = set_up("detect", generated("detect"), tmp_path, batch=12)
    trainer.epoch = 1
    sums = []
    for trainer.nan_recovery_attempts in (0, 0, 1, 2):
        sums += [int(batch["img"].sum()) for batch in trainer.train_loader]
    assert sums[0] == sums[1] and len(set(sums)) == 3


def test_the_batch_is_halved_if_the_loader_has_no_room_on_the_device(generated, tmp_path, monkeypatch):
    def as_tensor(array, real=uploader.as_tensor):
        if array.ndim == 4 and len(array) > 4:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return real(array)

    monkeypatch.setattr(uploader, "as_tensor", as_tensor)
    assert train("detect", generated("detect"), tmp_path, batch=8).trainer.batch_size == 4


def test_automatic_batch_size_leaves_room_for_the_loader(generated, tmp_path, monkeypatch):
    asked = {}
    monkeypatch.setattr(
        "ultralytics.engine.trainer.check_train_batch_size", lambda **given: asked.update(given) or 3
    )
    monkeypatch.setattr(lyd.Loader, "device_bytes", lambda _: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: type("Card", (), {"total_memory": 8}))
    set_up("detect", generated("detect"), tmp_path, batch=-1)
    assert asked["batch"] == pytest.approx(0.6 * 6 / 8)


def test_a_data_argument_of_a_later_ultralytics_raises_unless_it_has_its_default(
    generated, tmp_path, monkeypatch
):
    from ultralytics.utils import DEFAULT_CFG, DEFAULT_CFG_DICT

    monkeypatch.setitem(DEFAULT_CFG_DICT, "raindrops", 0.0)
    monkeypatch.setattr(DEFAULT_CFG, "raindrops", 0.0, raising=False)
    set_up("detect", generated("detect"), tmp_path, raindrops=0.0, lr0=0.1, cos_lr=True)
    with pytest.raises(lyd.ConfigError, match="raindrops=0.5"):
        set_up("detect", generated("detect"), tmp_path, raindrops=0.5)


def test_no_argument_of_this_ultralytics_is_taken_for_an_unknown_one():
    from ultralytics.utils import DEFAULT_CFG_DICT, IterableSimpleNamespace

    from libreyolo_data.integrations.ultralytics.recipes import refuse_unknown

    assert refuse_unknown(IterableSimpleNamespace(**dict.fromkeys(DEFAULT_CFG_DICT, "changed"))) is None


def test_without_validation_no_val_split_is_needed(generated, tmp_path):
    feed = lyd.feed(lyd.load(generated("detect")))
    assert len(set_up("detect", feed, tmp_path, val=False).test_loader.dataset) == 12
    with pytest.raises(lyd.ConfigError, match="no `val` split"):
        set_up("detect", feed, tmp_path)


@pytest.mark.slow
def test_rtdetr_trains(generated, tmp_path):
    from ultralytics import RTDETR

    model = RTDETR("rtdetr-l.yaml")
    arguments = {
        "epochs": 1,
        "imgsz": 160,
        "batch": 4,
        "device": "cpu",
        "plots": False,
        "project": str(tmp_path),
    }
    model.train(data=generated("detect"), trainer=lyd.UltralyticsTrainer, **arguments)
    assert model.trainer.loss.isfinite() and model.trainer.train_loader.loader.augment.fit == "stretch"
