"""What the integrations share. None of it needs a trainer."""

import subprocess
import sys

import pytest

import libreyolo_data as lyd
from libreyolo_data.integrations.common.schedule import Schedule, make_recipe
from libreyolo_data.integrations.common.validation_copy import export_validation
from libreyolo_data.structures.columns import Strings
from libreyolo_data.structures.index import Schema, Skeleton

from ..helpers import yolo


def copy_of(dataset):
    return export_validation(dataset, dataset.index.schema)


def test_it_imports_no_trainer():
    code = (
        "import sys\n"
        "from libreyolo_data.integrations.common import schedule, splits, validation_copy\n"
        "sys.exit(any('libreyolo' in name.split('.') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("epoch", "trainer_closes", "mosaic"), [(2, False, 1), (2, True, 0), (7, False, 1), (8, False, 0)]
)
def test_a_pass_gets_the_trainers_epoch_and_its_recipe(epoch, trainer_closes, mosaic, shapes):
    schedule = Schedule(
        current_epoch=lambda: epoch,
        closing_epoch=lambda: 8,
        recipe_at=lambda _, is_closed: lyd.Augment.none(mosaic=0 if is_closed else 1),
    )
    if trainer_closes:
        schedule.close_mosaic()
    scheduled = lyd.Loader(shapes, 8, 64, workers=0)
    schedule.begin_pass(scheduled)

    expected = lyd.Loader(shapes, 8, 64, workers=0, augment=lyd.Augment.none(mosaic=mosaic))
    expected.set_epoch(epoch)
    assert next(iter(scheduled)).images.equal(next(iter(expected)).images)


def test_keypoints_without_flip_idx_lose_both_flips():
    schema = Schema("pose", ("person",), Skeleton(3))
    with pytest.warns(lyd.DataWarning, match="flip_idx"):
        recipe = make_recipe({"hflip": 0.5, "vflip": 0.5, "degrees": 10}, schema)
    assert (recipe.hflip, recipe.vflip, recipe.degrees) == (0, 0, 10)


def test_a_copy_is_reused_until_a_label_or_an_image_changes(tmp_path, monkeypatch):
    source = yolo(tmp_path, ["0 0.5 0.5 0.5 0.5"])
    first = copy_of(lyd.load(source))
    with monkeypatch.context() as patch:
        patch.setattr(Strings, "__module__", "moved.elsewhere")
        assert copy_of(lyd.load(source)) == first

    next(tmp_path.glob("labels/train/*.txt")).write_text("0 0.5 0.5 0.5 0.25")
    relabelled = copy_of(lyd.load(source))
    image = next(tmp_path.glob("images/train/*"))
    image.write_bytes(image.read_bytes() + b"\0")
    assert len({first, relabelled, copy_of(lyd.load(source))}) == 3
    assert first.is_file()  # a checkpoint may name it
