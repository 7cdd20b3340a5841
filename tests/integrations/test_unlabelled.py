"""Both trainers leave unlabelled regions out of their class loss and their scores."""

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.batch.points import cell_centres

from .ultralytics_runs import NO_AUGMENTATION, set_up

FIRST, SECOND = 0, 1


def two_sources(path, split="train", complete=False):
    """The images twice, labelled once for each of two classes."""
    dataset = lyd.load(path, split=split)
    names = dataset.names
    parts = [dataset.remap(rename=dict.fromkeys(names, name)) for name in ("first", "second")]
    return lyd.merge(*parts, complete=complete)


def feed_of(path, **options):
    return lyd.feed(two_sources(path, **options), val=two_sources(path, "val", **options))


def logit_gradients(losses, step):
    """Return the (B, cells, classes) gradient that each class loss gives its logits, and its targets."""
    logits = []

    def keep(_, arguments):
        arguments[0].retain_grad()
        logits.append(arguments)

    for loss in losses:
        loss.register_forward_pre_hook(keep)
    step().sum().backward()
    return [(each.grad, targets) for each, targets in logits]


def cells_of(batch):
    size = batch.images.shape[2:]
    grids = [(size[0] // stride, size[1] // stride) for stride in (8, 16, 32)]
    return batch.labelled_at(torch.cat([cell_centres(size, grid, "cpu") for grid in grids]))


def check_gradients(gradients, labelled, count):
    assert len(gradients) == count and 0.05 < (~labelled).float().mean() < 0.5
    for gradient, targets in gradients:
        # A tiny object may be given a cell beside its box.
        assert (
            not gradient[~labelled & (targets == 0)].any() and (gradient[labelled] != 0).float().mean() > 0.99
        )


@pytest.mark.parametrize(
    ("task", "model", "count"),
    [
        ("detect", "yolo11n.yaml", 1),
        ("segment", "yolo26n-seg.yaml", 2),
        ("pose", "yolo26n-pose.yaml", 2),
        ("obb", "yolo11n-obb.yaml", 1),
    ],
)
def test_ultralytics_pushes_no_score_down_in_a_region(generated, tmp_path, task, model, count):
    trainer = set_up(task, feed_of(generated(task)), tmp_path, model=model)
    from libreyolo_data.integrations.ultralytics.unlabelled import class_losses

    given = next(iter(trainer.train_loader))
    labelled = cells_of(given["lyd_batch"])
    batch = trainer.preprocess_batch(given)
    losses = [loss.bce for loss in class_losses(trainer.model)]
    check_gradients(logit_gradients(losses, lambda: trainer.model.train()(batch)[0]), labelled, count)


def test_ultralytics_masks_a_batch_that_it_has_resized(generated, tmp_path):
    trainer = set_up("detect", feed_of(generated("detect")), tmp_path, imgsz=96, multi_scale=0.9)
    sizes = set()
    for given in trainer.train_loader:
        batch = trainer.preprocess_batch(given)
        sizes.add(batch["img"].shape[2])
        assert trainer.model.train()(batch)[0].isfinite().all()
    assert len(sizes) > 1


def test_without_regions_the_criterion_is_ultralytics_own(generated, tmp_path):
    trainer = set_up("detect", feed_of(generated("detect"), complete=True), tmp_path)
    trainer.model.train()(trainer.preprocess_batch(next(iter(trainer.train_loader))))
    assert type(trainer.model.criterion.bce) is torch.nn.BCEWithLogitsLoss


def test_rtdetr_warns_once(generated, tmp_path):
    trainer = set_up("detect", feed_of(generated("detect")), tmp_path, model="yolov8n-rtdetr.yaml")
    with pytest.warns(lyd.DataWarning, match="trains as background") as caught:
        for batch in trainer.train_loader:
            trainer.preprocess_batch(batch)
    assert len(caught) == 1


@pytest.mark.parametrize("task", ["detect", "obb"])
@pytest.mark.parametrize("complete", [False, True])
def test_ultralytics_counts_no_prediction_in_a_region(generated, tmp_path, task, complete):
    trainer = set_up(task, feed_of(generated(task), complete=complete), tmp_path, **NO_AUGMENTATION)
    validator = trainer.validator
    validator.data, validator.device, validator.training = trainer.data, trainer.device, True
    validator.init_metrics(trainer.model)
    for batch in trainer.test_loader:
        preds = []
        for sample in range(len(batch["img"])):
            truth = validator._prepare_batch(sample, batch)
            # Each object is found, and with more confidence taken for the other source's class too.
            confidences = torch.tensor([0.5, 0.9]).repeat_interleave(len(truth["cls"]))
            classes = torch.cat([truth["cls"], 1 - truth["cls"]])
            preds.append({"bboxes": truth["bboxes"].repeat(2, 1), "conf": confidences, "cls": classes})
        validator.update_metrics(preds, batch)
    assert (validator.get_stats()["metrics/mAP50(B)"] > 0.99) != complete


@pytest.mark.parametrize(("name", "count"), [("YOLO9", 1), ("YOLO9E2E", 2)])
def test_yolo9_pushes_no_score_down_in_a_region(generated, tmp_path, name, count):
    from libreyolo_data.integrations.libreyolo.unlabelled import _losses

    from .libreyolo_models import build, trainer_with_data

    trainer = trainer_with_data(
        build("detect", name, "t"), feed_of(generated("detect")), tmp_path, imgsz=96, workers=0
    )
    loader = trainer.train_loader
    seen = []
    convert = loader._convert
    loader._convert = lambda batch: seen.append(batch) or convert(batch)
    batches = iter(loader)
    images, targets, _, _ = next(batches)
    trainer.model.train()
    losses = [loss.cls_loss.bce for loss in _losses(trainer)]
    gradients = logit_gradients(losses, lambda: trainer.on_forward(images, targets)["total_loss"])
    assert len(gradients) >= count
    check_gradients(gradients, cells_of(seen[0]), len(losses))
    del batches
    assert all(type(loss.cls_loss.bce) is torch.nn.BCEWithLogitsLoss for loss in _losses(trainer))


def test_other_libreyolo_families_warn(generated, tmp_path):
    from .libreyolo_models import build, trainer_with_data

    with pytest.warns(lyd.DataWarning, match="yolox trains as background"):
        trainer_with_data(build("detect", "YOLOX", "n"), feed_of(generated("detect")), tmp_path, imgsz=96)


@pytest.mark.parametrize("tile", [None, 96])
@pytest.mark.parametrize(("task", "name", "size"), [("detect", "YOLO9", "t"), ("obb", "YOLONAS", "s")])
def test_libreyolo_scores_no_prediction_in_a_region(tmp_path, monkeypatch, task, name, size, tile):
    from libreyolo_data.integrations.libreyolo import results

    from .libreyolo_models import build

    kept = []

    def keep(self, records, rows, found, real=results._Excusing._kept):
        left = real(self, records, rows, found)
        is_left = np.isin([id(each) for each in records], [id(each) for each in left])
        kept.append((np.array(rows), found.labels, is_left))
        return left

    monkeypatch.setattr(results._Excusing, "_kept", keep)
    val = two_sources(lyd.make_dataset(tmp_path / "set", task, train=1, val=2, size=128), "val")
    val = val.remap(order=["first", "second", "third"])
    torch.manual_seed(0)
    build(task, name, size).val(
        data=lyd.feed(val, val=val, tile=tile),
        imgsz=96,
        conf=1e-6,
        workers=0,
        save_dir=str(tmp_path),
        verbose=False,
    )
    ((rows, labels, is_left),) = kept
    is_unlabelled = labels == np.where(rows < 2, SECOND, FIRST)
    assert is_unlabelled.any() and (is_left != is_unlabelled).all()
