"""`lyd.UltralyticsTrainer`, beside Ultralytics' own trainers."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import libreyolo_data as lyd

from ..helpers import flat, yolo
from . import ultralytics_runs
from .ultralytics_runs import MODELS, NO_AUGMENTATION, in_stock_layout, set_up, train


@pytest.fixture
def stock_data(generated, tmp_path):
    return lambda task: in_stock_layout(generated(task), tmp_path / "set", task)


def files_under(folder):
    return sorted(path for path in Path(folder).rglob("*"))


def by_image(trainer):
    """Return each training image's part of its batch, by the name of its file."""
    samples = {}
    for batch in trainer.train_loader:
        for place, file in enumerate(batch["im_file"]):
            sample = {
                key: batch[key][place]
                for key in ("img", "semantic_mask", "depth", "sem_masks")
                if key in batch
            }
            if "bboxes" in batch:
                rows = torch.nonzero(batch["batch_idx"] == place)[:, 0]
                order = batch["bboxes"][rows, :2].sum(1).argsort()
                sample |= {
                    key: batch[key][rows[order]] for key in ("cls", "bboxes", "keypoints") if key in batch
                }
            if "masks" in batch and trainer.args.overlap_mask:
                sample["masks"] = batch["masks"][place] == order[:, None, None] + 1
            elif "masks" in batch:
                sample["masks"] = batch["masks"][rows[order]] > 0
            if "masks" in batch:  # the loss ignores the class of a pixel that no instance covers
                sample["sem_masks"] = sample["sem_masks"] * sample["masks"].any(0)
            samples[os.path.basename(file)] = sample
    return samples


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("detect", {}),
        ("detect", {"rect": True, "classes": [0, 2], "fraction": 0.5}),
        ("detect", {"single_cls": True, "fraction": 8, "cache": "ram"}),
        ("segment", {"mask_ratio": 1}),
        ("segment", {"overlap_mask": False, "mask_ratio": 2}),
        ("pose", {}),
        ("obb", {}),
        ("semantic", {"classes": [0, 1]}),
        ("semantic", {"rect": True}),
        ("depth", {}),
    ],
    ids=str,
)
def test_without_augmentation_batches_equal_the_stock_loaders(task, arguments, stock_data, tmp_path):
    data = stock_data(task)
    arguments = NO_AUGMENTATION | arguments | {"imgsz": 128}
    ours = by_image(set_up(task, data, tmp_path, **arguments))
    stock = by_image(set_up(task, data, tmp_path, is_stock=True, **arguments))

    assert ours.keys() == stock.keys()
    for name, expected in stock.items():
        assert ours[name].keys() == expected.keys()
        for key, theirs in expected.items():
            mine = ours[name][key]
            assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype), key
            difference = (mine.float() - theirs.float()).abs()
            if not difference.numel():
                continue
            if key == "img":
                assert difference.mean() < 6
            elif key == "bboxes":
                is_oblong = (theirs[:, 2] - theirs[:, 3]).abs() > 1e-3  # a square has two angles
                assert difference[:, :4].max() * 128 <= 1 and (difference[is_oblong, 4:] < 0.02).all()
            elif key in ("cls", "keypoints"):
                assert difference.max() * 128 <= 1
            else:
                assert (difference > 0.05).float().mean() < 0.08, key


def test_without_augmentation_a_classifier_gets_the_stock_images_and_classes(stock_data, tmp_path):
    data = stock_data("classify")
    arguments = NO_AUGMENTATION | {"fraction": 0.5, "batch": 6}
    (ours,) = set_up("classify", data, tmp_path, **arguments).train_loader
    (stock,) = set_up("classify", data, tmp_path, is_stock=True, **arguments).train_loader

    distances = (ours["img"][:, None] - stock["img"]).abs().mean(dim=(2, 3, 4))
    assert ours["img"].dtype == stock["img"].dtype and distances.amin(1).max() < 0.06
    assert ours["cls"].tolist() == stock["cls"][distances.argmin(1)].tolist()


@pytest.mark.parametrize("plots", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("task", MODELS)
def test_every_task_trains_and_leaves_the_dataset_alone(task, plots, stock_data, tmp_path):
    data = stock_data(task)
    before = files_under(tmp_path / "set")

    model = train(task, data, tmp_path / "runs", plots=plots, cls_pw=0.5, multi_scale=0.25, imgsz=96)

    run = model.trainer.save_dir
    assert model.trainer.loss.isfinite()
    assert (run / "train_batch0.jpg").exists() == plots
    assert files_under(tmp_path / "set") == before
    checkpoint = (run / "weights" / "last.pt").read_bytes()
    assert b"libreyolo_data" not in checkpoint
    assert model.ckpt["train_args"]["data"] == str(data)


@pytest.mark.parametrize("task", MODELS)
def test_a_feed_of_datasets_is_scored_whole(task, generated, tmp_path):
    train_set = lyd.load(generated(task), task)
    val = torch.utils.data.Subset(lyd.load(generated(task), task, "val"), [1, 2, 4])

    trainer = set_up(task, lyd.feed(train_set, val=val), tmp_path)

    assert len(trainer.train_loader.dataset) == 12 and len(trainer.test_loader.dataset) == 3
    assert sorted(trainer.data["names"].values()) == sorted(train_set.names)


class Stop(Exception):
    pass


def test_a_run_from_coco_json_resumes_into_the_batches_of_an_unbroken_one(generated, tmp_path):
    lyd.convert(generated("detect"), tmp_path / "coco", "coco")
    seen = []

    class Recording(lyd.UltralyticsTrainer):
        def preprocess_batch(self, batch):
            seen.append(
                (
                    self.epoch,
                    len(batch["cls"]),
                    int(batch["img"].sum()),
                    self.train_loader.loader.augment.mosaic,
                )
            )
            return super().preprocess_batch(batch)

    def stop_in_second_epoch(trainer):
        if trainer.epoch == 1:
            raise Stop

    arguments = {
        "trainer": Recording,
        "epochs": 3,
        "close_mosaic": 1,
        "val": False,
        "batch": 12,
        "exist_ok": True,
    }
    with pytest.raises(Stop):
        callbacks = [("on_train_epoch_end", stop_in_second_epoch)]
        train("detect", tmp_path / "coco", tmp_path, callbacks=callbacks, **arguments)
    from ultralytics import YOLO

    model = YOLO(tmp_path / "train" / "weights" / "last.pt")
    model.train(resume=True, trainer=Recording, workers=0)

    assert [(epoch, mosaic) for epoch, _, _, mosaic in seen] == [(0, 1), (1, 1), (1, 1), (2, 0)]
    assert seen[1] == seen[2] != seen[0]
    assert model.val(project=str(tmp_path), plots=False).nt_per_class.sum() == sum(
        len(target["labels"]) for _, target in lyd.load(generated("detect"), split="val")
    )


def test_a_run_from_a_feed_does_not_resume_without_it(generated, tmp_path):
    copy = set_up("detect", lyd.feed(generated("detect")), tmp_path).args.data
    with pytest.raises(lyd.ConfigError, match="data= again"):
        set_up("detect", copy, tmp_path)
    with pytest.raises(FileNotFoundError, match="UltralyticsTrainer-again"):
        set_up("detect", copy, tmp_path, is_stock=True)


def test_augmentations_and_a_feeds_transforms_reach_the_training_images(generated, tmp_path):
    import albumentations

    feed = lyd.feed(generated("detect"), cpu_transforms=lambda image: image // 2)
    arguments = NO_AUGMENTATION | {"augmentations": [albumentations.ToGray(p=1)]}

    images = next(iter(set_up("detect", feed, tmp_path, **arguments).train_loader))["img"]

    assert images.max() <= 127 and torch.equal(images[:, 0], images[:, 2])


def test_an_augmentation_that_moves_pixels_is_refused_in_the_trainers_words(generated, tmp_path):
    import albumentations

    with pytest.raises(lyd.ConfigError, match="^augmentations: .*HorizontalFlip.*fliplr"):
        set_up("detect", generated("detect"), tmp_path, augmentations=[albumentations.HorizontalFlip()])


def test_a_detector_pastes_the_polygons_of_its_labels(stock_data, tmp_path):
    data = stock_data("segment")
    arguments = NO_AUGMENTATION | {"copy_paste": 1.0, "imgsz": 128, "batch": 12}
    (ours,) = set_up("detect", data, tmp_path, **arguments).train_loader
    (stock,) = set_up("detect", data, tmp_path, is_stock=True, **arguments).train_loader

    assert "masks" not in ours
    assert len(ours["cls"]) == pytest.approx(len(stock["cls"]), rel=0.05)
    assert len(ours["cls"]) > 1.2 * len(lyd.load(data).index.objects.values)


def test_automatic_batch_size_is_told_the_most_objects_in_an_image(generated, tmp_path, monkeypatch):
    asked = {}
    monkeypatch.setattr(
        "ultralytics.engine.trainer.check_train_batch_size", lambda **given: asked.update(given) or 3
    )

    trainer = set_up("detect", generated("detect"), tmp_path, batch=-1)

    most = max(len(target["labels"]) for _, target in lyd.load(generated("detect")))
    assert (asked["max_num_obj"], asked["dataset_size"], len(trainer.train_loader)) == (4 * most, 12, 4)


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("detect", {"split": "train"}, "split must be"),
        ("detect", {"split": "test"}, "no `test` split"),
        ("detect", {"cache": "rom"}, "cache must be"),
        ("detect", {"model": "yolov8s-world.yaml"}, "WorldDetect"),
        ("semantic", {"single_cls": True}, "single_cls"),
    ],
    ids=str,
)
def test_what_cannot_keep_its_meaning_raises_before_training(task, arguments, message, generated, tmp_path):
    with pytest.raises(lyd.ConfigError, match=message):
        set_up(task, generated(task), tmp_path, **arguments)


def test_a_val_image_that_ultralytics_would_leave_out_is_scored(tmp_path):
    row = "0 0.5 0.5 0.5 0.5"
    dataset = lyd.load(yolo(tmp_path / "set", [row, row], [flat(9, 40, 40), flat(9, 40, 8)]))
    (batch,) = set_up("detect", lyd.feed(dataset, val=dataset), tmp_path).test_loader
    assert len(batch["cls"]) == 2


@pytest.mark.parametrize("version", ["8.3.200", "8.4.12", "8.5.0", "9.0.0"])
def test_another_version_is_refused(version, monkeypatch):
    monkeypatch.setattr("ultralytics.__version__", version)
    with pytest.raises(ImportError, match=f"{version} is installed"):
        lyd.UltralyticsTrainer(overrides={})


def test_a_feed_needs_no_libreyolo(generated, tmp_path, monkeypatch):
    def version(name, real=importlib.metadata.version):
        return real("not-installed" if name == "libreyolo" else name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    feed = lyd.feed(generated("detect"))

    assert len(set_up("detect", feed, tmp_path).train_loader) == 3
    with pytest.raises(ImportError, match=r"libreyolo-data\[libreyolo\]"):
        os.fspath(feed)


@pytest.mark.slow
def test_two_ranks_share_each_epoch_out(generated, tmp_path):
    subprocess.run([sys.executable, ultralytics_runs.__file__, generated("detect"), tmp_path], check=True)

    first, second = (json.loads((tmp_path / f"seen-{rank}.json").read_text()) for rank in (0, 1))
    assert len(first) == len(second) == 6
    assert sorted(first + second) == sorted(lyd.load(generated("detect")).files)
    assert (tmp_path / "train" / "weights" / "best.pt").exists()
