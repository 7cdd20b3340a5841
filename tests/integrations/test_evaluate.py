"""`lyd.evaluate` with both trainers' models."""

import pytest

import libreyolo_data as lyd

from .ultralytics_runs import train


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_an_ultralytics_checkpoint_is_scored_and_knows_its_training_images(tmp_path, task):
    data = lyd.make_dataset(tmp_path / "set", task, train=4, val=2, size=64)
    checkpoint = train(task, str(data), tmp_path / "runs").trainer.last
    on_val = lyd.evaluate(checkpoint, data)
    assert on_val.trained_on == 0 and len(on_val.predictions()) == 2
    assert any(len(each["boxes"]) for each in on_val.predictions())
    with pytest.warns(lyd.DataWarning, match="trained on 4 of these 4"):
        lyd.evaluate(checkpoint, data, split="train", tile=48).suspects()
    assert len(lyd.evaluate(checkpoint, tmp_path / "set/images/val").predictions()) == 2


@pytest.mark.parametrize(
    ("task", "name", "size"),
    [
        ("detect", "PICODET", "s"),
        ("pose", "YOLONAS", "n"),
        ("obb", "YOLONAS", "s"),
        pytest.param("segment", "DFINE", "s", marks=pytest.mark.slow),
    ],
)
def test_a_libreyolo_model_gives_its_own_predictions(tmp_path, task, name, size):
    from .libreyolo_models import build

    model = build(task, name, size)
    lyd.make_dataset(tmp_path / "set", train=2, val=1, size=64)
    (found,) = lyd.evaluate(model, tmp_path / "set/images/val", imgsz=160).predictions()
    own = model(found["file"], conf=0.001, iou=0.6, imgsz=160)
    scores = (own.obb if task == "obb" else own.boxes).conf
    assert len(found["scores"]) == len(scores) and found["scores"].sum() == pytest.approx(
        float(scores.sum()), rel=0.01
    )
