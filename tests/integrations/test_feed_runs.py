"""A fed run from its arguments to its end: what it accepts, how it resumes, and what it leaves behind."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset
from libreyolo_data.integrations.libreyolo import setup
from libreyolo_data.integrations.libreyolo.batches import TrainerLoader
from libreyolo_data.io.storage import cache_dir

from ..helpers import flat, free_port, write, yolo
from .libreyolo_models import build, train, trainer_with_data

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def source(tmp_path):
    return make_dataset(tmp_path / "set", train=8, val=2, size=64)


def check_resumed(runs):
    unbroken = runs["unbroken"]
    assert len(set(unbroken)) == 8
    assert runs["first"] == unbroken[:2]
    assert runs["second"] == unbroken[2:7]
    assert runs["third"] == unbroken[6:]  # LibreYOLO saves only at an epoch's end


def test_a_resumed_run_gets_the_batches_of_an_unbroken_one(source, tmp_path):
    from .feed_resume import runs

    check_resumed(runs(source, tmp_path))


@pytest.mark.slow
def test_two_resumed_ranks_get_the_batches_of_unbroken_ones(source, tmp_path):
    launch = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    subprocess.run(
        [sys.executable, "-m", *launch, "-m", "tests.integrations.feed_resume", source, tmp_path],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"},
        check=True,
        cwd=tmp_path,
    )
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    for runs in ranks:
        check_resumed(runs)
    assert not set(ranks[0]["unbroken"]) & set(ranks[1]["unbroken"])


def children():
    alive = (child for child in psutil.Process().children(recursive=True) if child.status() != "zombie")
    return {child.pid for child in alive if "resource_tracker" not in " ".join(child.cmdline())}


@pytest.fixture
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_leaves_no_process_and_no_ram_cache(fails, source, tmp_path, monkeypatch, without_collector):
    monkeypatch.setattr(
        setup, "Loader", lambda *given, **options: lyd.Loader(*given, processes=True, **options)
    )
    before = children()
    during = []
    convert = TrainerLoader._convert

    def watched(loader, batch):
        during.append((children() - before, list(cache_dir().glob("*/ram-*"))))
        if fails and len(during) == 3:  # in the second epoch, when the validator has its workers too
            raise KeyboardInterrupt
        return convert(loader, batch)

    monkeypatch.setattr(TrainerLoader, "_convert", watched)
    kept = None  # as a notebook keeps the last traceback
    try:
        train(
            build("detect", "PICODET", "s"),
            lyd.feed(source),
            tmp_path,
            imgsz=64,
            epochs=2,
            workers=1,
            cache="ram",
        )
    except KeyboardInterrupt as error:
        kept = error

    assert (kept is not None) == fails
    assert all(during[2])
    assert not children() - before
    assert not list(cache_dir().glob("*/ram-*"))


@pytest.mark.parametrize(
    ("cache", "folders"), [("RAM", ["ram"]), (" yes", ["ram"]), ("false", []), ("none", [])]
)
def test_cache_takes_libreyolos_spellings(cache, folders, source, tmp_path):
    trainer = trainer_with_data(
        build("detect", "PICODET", "s"), lyd.feed(source), tmp_path, imgsz=64, cache=cache, seed=-1
    )
    next(iter(trainer.train_loader))
    assert [path.name[:3] for path in cache_dir().glob("*/ram-*")] == folders


@pytest.mark.parametrize(("policy", "operations"), [("none", 0), ("False", 0), (" RandAugment", 2)])
def test_auto_augment_takes_libreyolos_spellings(policy, operations, generated, tmp_path):
    model = build("classify", "MobileNetV4", "s")
    trainer = trainer_with_data(model, lyd.feed(generated("classify")), tmp_path, auto_augment=policy)
    assert trainer.train_loader.loader.augment.randaugment == operations


def test_flip_idx_may_be_an_argument_of_train(tmp_path):
    points = "".join(f" {0.1 + 0.01 * point} {0.1 + 0.04 * point} 2" for point in range(17))
    folder = tmp_path / "set"
    yolo(folder, [f"0 0.2 0.5 0.3 0.9{points}\n"] * 2, [flat()] * 2)
    keys = {"train": "images/train", "val": "images/train", "names": ["person"], "kpt_shape": [17, 3]}
    source = write(folder, {"pose.yaml": keys}) / "pose.yaml"
    settings = {"flip_idx": list(range(17))[::-1], "flip_prob": 1.0, "affine_prob": 0.0}
    trainer = trainer_with_data(build("pose", "EC", "s"), lyd.feed(source), tmp_path, imgsz=640, **settings)
    first_point = next(iter(trainer.train_loader))[1][0, 0, 5:7] / 640
    assert first_point.tolist() == pytest.approx([1 - 0.26, 0.74], abs=0.002)


@pytest.mark.parametrize(
    ("mistyped", "right"), [("on_eror", "on_error"), ("vall", "val"), ("crowd", "crowds")]
)
def test_a_mistyped_option_names_the_right_one(mistyped, right, shapes):
    with pytest.raises(TypeError, match=f"feed has no option `{mistyped}`.*`{right}`"):
        lyd.feed(shapes, **{mistyped: True})
