"""Training LibreYOLO models through `feed`."""

import dataclasses
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset
from libreyolo_data.integrations.libreyolo.batches import TrainerLoader

from ..helpers import ON_WINDOWS, box_row, encode, flat, free_port, shared, slow, write, yolo
from .libreyolo_models import EVERY, MODELS, build, train, trainer_with_data

pytestmark = pytest.mark.filterwarnings("ignore")
PICODET = ("detect", "PICODET", "s")
QUICK = {
    "detect-PICODET-s",
    "segment-DFINE-s",
    "pose-YOLONAS-n",
    "obb-YOLONAS-s",
    "semantic-Segformer-b0",
    "classify-MobileNetV4-s",
    "restore-NAFNet-s",
    "depth-GTR-s",
}
# One model for each row of the table, where it is quick to build.
ROWS = (
    QUICK
    | {
        f"detect-{name}"
        for name in (
            "YOLO9-t",
            "RTDETR-r18",
            "YOLOX-n",
            "RTMDet-t",
            "YOLONAS-s",
            "PPYOLOE-s",
            "DEIMv2-atto",
            "EC-s",
            "GTR-s",
        )
    }
    | {"segment-EC-s", "pose-EC-s", "obb-GTR-s"}
)


def all_but_slow(quick):
    return pytest.mark.parametrize(
        ("task", "name", "size", "imgsz"),
        [
            pytest.param(
                *p.values,
                id=p.id,
                marks=() if p.id in quick else (pytest.mark.slow, pytest.mark.timeout(1800)),
            )
            for p in EVERY
        ],
    )


@pytest.fixture
def source(task, tmp_path):
    """A dataset that LibreYOLO's own loader reads too."""
    path = make_dataset(tmp_path / "set", task, train=4, val=3, size=200)
    if task == "restore":
        path.write_text(
            path.read_text()
            .replace("scale: 2", "")
            .replace("images", "maps")
            .replace("target_dir: maps", "target_dir: clean")
        )
        shutil.copytree(path.parent / "maps", path.parent / "clean")
    if task == "pose":  # several pose families know only people
        for file in path.parent.rglob("*.txt"):
            rows = [line.split() for line in file.read_text().splitlines()]
            file.write_text("".join(" ".join(["0", *row[1:5], *(row[5:] * 6)[:51]]) + "\n" for row in rows))
        write(
            path.parent,
            {
                "data.yaml": {
                    "train": "images/train",
                    "val": "images/val",
                    "names": ["person"],
                    "kpt_shape": [17, 3],
                    "flip_idx": list(range(17)),
                }
            },
        )
    return path.parent / "images" if task == "classify" else path


@pytest.fixture
def fed(monkeypatch):
    """Counts the batches that trainers take from our loader."""
    seen, convert = [], TrainerLoader._convert
    monkeypatch.setattr(
        TrainerLoader, "_convert", lambda self, batch: seen.append(batch.files) or convert(self, batch)
    )
    return seen


@all_but_slow({"detect-PICODET-s", "pose-YOLONAS-n", "classify-MobileNetV4-s"})
def test_one_epoch_trains_and_validates(task, name, size, imgsz, source, tmp_path, fed):
    # These validate only at sizes that take minutes on a CPU.
    validates = (task, name) not in {("detect", "DOMEDETR"), ("semantic", "GTR"), ("semantic", "UNet")}
    train(
        build(task, name, size),
        lyd.feed(source),
        tmp_path,
        imgsz=imgsz,
        eval_interval=int(validates),
        no_aug_epochs=0,
        batch=2 if imgsz == 640 else 4,
    )
    assert fed and list(tmp_path.rglob("best.pt" if validates else "last.pt"))


def stock_samples(trainer, task):
    """LibreYOLO's own samples with augmentation off, in order."""
    loader = trainer.train_loader
    dataset = loader.dataset
    if task == "classify":
        from libreyolo.data.augment.classify import build_classify_transforms

        dataset._impl.transform = build_classify_transforms(trainer.config.imgsz, False, square_resize=True)
    elif hasattr(dataset, "augment"):
        dataset.augment = False
    elif hasattr(dataset, "close_mosaic"):
        dataset.close_mosaic()
    return loader.collate_fn([dataset[i] for i in range(4)])


@all_but_slow(ROWS)
def test_without_augmentation_a_batch_equals_the_stock_loaders(task, name, size, imgsz, source, tmp_path):
    def trainer_for(data):
        trainer = trainer_with_data(build(task, name, size), data, tmp_path, imgsz=imgsz, workers=0)
        off = (
            "flip_prob",
            "hsv_prob",
            "mixup_prob",
            "degrees",
            "rot90_prob",
            "rgb2bgr_prob",
            "affine_prob",
            "brightness_contrast_prob",
            "crop_resize_prob",
            "multi_scale",
        )
        for key in (
            key
            for key in off
            if hasattr(trainer.config, key) and task not in ("semantic", "depth", "restore")
        ):
            setattr(trainer.config, key, 0)
        trainer._setup_data()
        return trainer

    stock = stock_samples(trainer_for(str(source)), task)
    loader = trainer_for(lyd.feed(source)).train_loader
    loader.dataset.close_mosaic()
    inner = loader.loader
    loader._schedule.begin_pass(inner)
    recipe = inner.augment
    if task in ("classify", "semantic", "depth", "restore"):  # whose random steps no argument turns off
        recipe = lyd.Augment.none(
            pad=recipe.pad, fit={"cover": "top-left", "native": "stretch"}.get(recipe.fit, recipe.fit)
        )
    inner.augment = recipe
    batch = next(iter(inner))
    ours, order = loader._convert(batch), batch.indices.argsort()
    if task == "restore":
        inner.augment = lyd.Augment.none(fit="native")
        inner._workers._builder = dataclasses.replace(inner._builder, size=None)
        pairs = [trainer_for(str(source)).train_loader.dataset]
        pairs[0].augment = False
        batch = next(iter(inner))
        for image, target, row in zip(*loader._convert(batch)[:2], batch.indices):
            for found, expected in zip((image, target), pairs[0][row]):
                assert torch.allclose(found[:, : expected.shape[1], : expected.shape[2]], expected, atol=1e-6)
        return

    assert ours[0].shape == stock[0].shape and ours[0].is_contiguous() and ours[1].dtype == stock[1].dtype
    assert (ours[0][order] - stock[0]).abs().mean() < 0.004 * (stock[0].max() - stock[0].min())
    found, expected = ours[1][order], stock[1]
    if task in ("classify", "semantic", "depth"):
        assert (found != expected).float().mean() < 0.01
        return
    slots = found.shape[1]
    assert not expected[:, slots:, 1:].any()
    expected, pixel = expected[:, :slots], 1 if expected[..., 1:5].max() > 1.5 else 1 / imgsz
    assert torch.equal(found[..., 0], expected[..., 0])
    if task == "obb":  # a disc's box is a square, whose angle is a matter of convention
        is_long = expected[..., 3] > 1.3 * expected[..., 4]
        assert torch.allclose(found[..., 5][is_long], expected[..., 5][is_long], atol=0.03)
        found, expected = found[..., :5], expected[..., :5]
    assert torch.allclose(found, expected, atol=pixel, rtol=0)
    if (
        task == "segment"
    ):  # OpenCV's fill, which LibreYOLO uses, adds a rim of a pixel, and two at a sharp tip
        masks, theirs = ours[4][order].float(), stock[4][:, :slots].float()
        assert ours[4].dtype == stock[4].dtype and not (masks > torch.max_pool2d(theirs, 3, 1, 1)).any()
        rim = max(imgsz // 160 + 1, 2)
        assert not (theirs > torch.max_pool2d(masks, 2 * rim + 1, 1, rim)).any()


@pytest.mark.slow
def test_yolo9s_default_augmentation_has_the_stock_statistics(tmp_path):
    keys = {
        "path": str(shared("data", "coco128")),
        "train": "images/train2017",
        "val": "images/train2017",
        "names": [str(n) for n in range(80)],
    }
    source = write(tmp_path, {"d.yaml": keys}) / "d.yaml"

    workers = 0 if ON_WINDOWS else 2  # there, the stock loader's would import torch anew in each epoch

    def statistics(data):
        trainer = trainer_with_data(
            build("detect", "YOLO9", "t"), data, tmp_path, imgsz=640, batch=16, epochs=99, workers=workers
        )
        boxes, colours = [], []
        for trainer.current_epoch in range(16):
            for images, targets, *_ in trainer.train_loader:
                boxes.append(targets[targets[..., 0] >= 0, 1:])
                colours.append(images[..., ::16, ::16].clone())
        boxes, colours = torch.cat(boxes), torch.cat(colours)
        sides = (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt().quantile(torch.tensor([0.25, 0.5, 0.75]))
        return [
            len(boxes) / len(colours),
            *sides.tolist(),
            *colours.mean((0, 2, 3)).tolist(),
            *colours.std((0, 2, 3)).tolist(),
        ]

    assert statistics(lyd.feed(source)) == pytest.approx(statistics(str(source)), rel=0.05)


@pytest.mark.slow
def test_records_train_resume_and_leave_checkpoints_that_need_no_feed(shapes_yaml, tmp_path, fed):
    lyd.convert(shapes_yaml, tmp_path / "records", "tfrecord").yaml.unlink()
    feed = pickle.loads(pickle.dumps(lyd.feed(tmp_path / "records")))
    train(build(*PICODET), feed, tmp_path, imgsz=96, batch=20)
    last, first_epoch = next(tmp_path.rglob("last.pt")), list(fed)
    assert (
        b"libreyolo_data" not in last.read_bytes() and torch.load(last, weights_only=True) and len(fed) == 2
    )

    import libreyolo

    with pytest.raises(FileNotFoundError):
        train(libreyolo.LibreYOLO(str(last), device="cpu"), None, tmp_path, resume=True, epochs=2, imgsz=96)
    train(
        libreyolo.LibreYOLO(str(last), device="cpu"),
        feed,
        tmp_path,
        resume=True,
        epochs=2,
        imgsz=96,
        batch=20,
    )
    assert len(fed) == 4 and fed[2:] != first_epoch


def test_a_plain_string_still_gets_the_stock_loader(shapes_yaml, tmp_path):
    feed = lyd.feed(shapes_yaml)
    assert isinstance(
        trainer_with_data(build(*PICODET), str(shapes_yaml), tmp_path).train_loader,
        torch.utils.data.DataLoader,
    )
    assert isinstance(trainer_with_data(build(*PICODET), feed, tmp_path).train_loader, TrainerLoader)


def test_validation_sees_what_our_reader_sees(tmp_path):
    from libreyolo.data import load_data_config
    from libreyolo.data.dataset import YOLODataset

    stored = flat(0)
    stored[6:18, 8:24] = 255
    rotated = lyd.load(
        yolo(tmp_path / "a", [box_row(1, (30, 8, 42, 24), 48, 64)], [encode(stored, "JPEG", 6)])
    )
    merged = (
        lyd.load(yolo(tmp_path / "b", ["\ufeff0.0 0.25 0.25 0.25 0.25"], [stored], names=["c"])) + rotated
    )
    config = load_data_config(
        trainer_with_data(build(*PICODET), lyd.feed(merged, val=merged), tmp_path).config.data
    )
    theirs = YOLODataset(
        img_files=config["val_img_files"], label_files=config["val_label_files"], img_size=(64, 64)
    )
    found = sorted((theirs.pull_item(i)[:2] for i in range(len(theirs))), key=lambda pair: pair[1][0, 4])
    for (pixels, rows), (image, target) in zip(found, merged, strict=True):
        assert np.array_equal(pixels[..., ::-1], image.permute(1, 2, 0))
        assert rows[0] == pytest.approx([*target["boxes"][0].tolist(), target["labels"].item()], abs=0.01)


def test_data_arguments_keep_their_meaning(tmp_path):
    source = yolo(tmp_path / "set", ["0 0.5 0.5 0.5 0.5\n" * 400] * 7 + ["2 0.5 0.5 0.5 0.5\n"])

    def targets(**settings):
        loader = trainer_with_data(
            build("detect", "YOLO9", "t"), lyd.feed(source), tmp_path, imgsz=(64, 96), **settings
        ).train_loader
        batches = list(loader)
        assert len(batches) == len(loader) and batches[0][0].shape == (4, 3, 64, 96)
        return (
            torch.cat([batch[1][..., 0].flatten() for batch in batches])
            .add(1)
            .long()
            .bincount(minlength=4)[1:]
            .tolist()
        )

    assert targets() == [2800, 0, 1]
    assert targets(classes=[2]) == [0, 0, 1] and targets(single_cls=True) == [2801, 0, 0]
    assert targets(min_samples=80) == [28000, 0, 10] and targets(min_samples=80, class_balanced=True)[2] > 15


def test_the_detr_recipe_changes_size_until_its_tail(shapes_yaml, tmp_path):
    trainer = trainer_with_data(
        build("detect", "DFINE", "s"),
        lyd.feed(shapes_yaml),
        tmp_path,
        imgsz=256,
        epochs=20,
        base_size_repeat=1,
    )
    assert (
        len({batch[0].shape[3] for batch in trainer.train_loader}) > 2
        and trainer.train_loader.loader.augment.iou_crop
    )
    trainer.current_epoch = 16
    assert {batch[0].shape[3] for batch in trainer.train_loader} == {
        256
    } and trainer.train_loader.loader.augment.steps == ["hflip"]


def test_what_cannot_be_honoured_raises_before_training(shapes_yaml, generated, tmp_path, monkeypatch):
    with pytest.raises(lyd.ConfigError, match="degrees=25"):
        train(build("detect", "DEIMv2", "atto"), lyd.feed(shapes_yaml), tmp_path, degrees=25.0)
    with pytest.raises(lyd.ConfigError, match="auto_augment='augmix'"):
        train(
            build("classify", *MODELS["classify"][0][:2]),
            lyd.feed(generated("classify")),
            tmp_path,
            auto_augment="augmix",
        )
    with pytest.raises(lyd.ConfigError, match="no validation data"):
        train(build(*PICODET), lyd.feed(lyd.load(shapes_yaml)), tmp_path)
    broken = lyd.load(yolo(tmp_path / "set", ["", ""], [flat(), encode(flat())[:-30]]), split="val")
    with pytest.raises(lyd.ImageError, match=r"001\.png"):
        train(build(*PICODET), lyd.feed(broken, val=broken), tmp_path)
    monkeypatch.setattr("libreyolo_data.integrations.libreyolo.families.FAMILIES", ())
    with pytest.raises(lyd.ConfigError, match="'picodet'"):
        train(build(*PICODET), lyd.feed(shapes_yaml), tmp_path)


@pytest.mark.parametrize("launch", ["torchrun", slow("spawn")])
def test_two_ranks_train_on_disjoint_halves(shapes_yaml, tmp_path, launch):
    command = [
        sys.executable,
        *(
            [
                "-m",
                "torch.distributed.run",
                "--nproc-per-node=2",
                "--master-addr=127.0.0.1",
                f"--master-port={free_port()}",
            ]
            if launch == "torchrun"
            else []
        ),
    ]
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "FEED_LOG": str(tmp_path),
        "OMP_NUM_THREADS": "1",
    }
    subprocess.run(
        [*command, Path(__file__).with_name("feed_ranks.py"), launch, shapes_yaml],
        env=environment,
        check=True,
        cwd=tmp_path,
    )
    first, second = (
        {name for line in (tmp_path / f"{rank}.log").read_text().splitlines() for name in json.loads(line)}
        for rank in (0, 1)
    )
    assert len(first) == len(second) == 20 and not first & second and list(tmp_path.rglob("best.pt"))
