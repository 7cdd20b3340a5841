"""Both trainers take an archive."""

import shutil
from pathlib import Path

import pytest

import libreyolo_data as lyd

from .libreyolo_models import build, trainer_with_data
from .ultralytics_runs import set_up

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def archive(generated, tmp_path):
    return shutil.make_archive(str(tmp_path / "export"), "zip", generated("detect").parent)


def test_what_an_ultralytics_checkpoint_names_leads_back_to_the_archive(archive, tmp_path):
    named = set_up("detect", archive, tmp_path).args.data
    files = set_up("detect", named, tmp_path).source.splits.training("detect").files
    assert len(files) == 12 and Path(files[0]).is_relative_to(archive)


def test_a_feed_trains_from_an_archive(archive, tmp_path):
    trainer = trainer_with_data(
        build("detect", "YOLO9", "t"), lyd.feed(archive), tmp_path, imgsz=64, workers=0
    )
    assert sum(len(batch[0]) for batch in trainer.train_loader) == 12
