"""Both trainers validate on the right labels, whatever the format. See `tests/formats/exporters.py`."""

import pytest
import torch

import libreyolo_data as lyd

from ..formats.exporters import WIDTH
from ..formats.test_every_reader import bright_boxes, readers
from .ultralytics_runs import set_up

pytestmark = pytest.mark.filterwarnings("ignore")


@readers(tasks=["detect"])
def test_ultralytics_validates_on_labels_that_lie_on_their_pixels(reader, tmp_path):
    root = reader.write(tmp_path / "set")
    trainer = set_up("detect", str(root), tmp_path / "runs", imgsz=WIDTH)

    (batch,) = trainer.test_loader

    found = bright_boxes(batch["img"], list(trainer.data["names"].values()))
    height, width = batch["img"].shape[2:]
    centres, sides = (batch["bboxes"] * torch.tensor([width, height, width, height])).chunk(2, dim=1)
    assert len(found) == 3
    boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=1)
    assert torch.allclose(boxes, torch.cat([box for box, _ in found]), atol=1)
    assert batch["cls"].flatten().tolist() == [int(label) for _, label in found]


@pytest.fixture(scope="module")
def detector():
    pytest.importorskip("libreyolo")
    from .libreyolo_models import build

    return build("detect", "YOLO9", "t")


@readers(tasks=["detect"])
def test_a_perfect_detector_scores_one_in_libreyolos_validation(reader, detector, tmp_path, monkeypatch):
    from libreyolo.validation import DetectionValidator

    root = reader.write(tmp_path / "set")
    names = lyd.load(root, "detect").names

    def predictions(validator, images, batch):
        found = bright_boxes(images, names)
        return [{"boxes": box, "classes": label, "scores": torch.ones(1)} for box, label in found]

    monkeypatch.setattr(DetectionValidator, "_inference", lambda validator, images: images)
    monkeypatch.setattr(DetectionValidator, "_postprocess_predictions", predictions)

    feed = lyd.feed(root, task="detect")
    metrics = detector.val(data=feed, imgsz=WIDTH, workers=0, verbose=False, save_dir=str(tmp_path / "runs"))

    assert metrics["metrics/mAP50-95"] == pytest.approx(1)
