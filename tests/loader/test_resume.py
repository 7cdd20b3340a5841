"""Going on mid-epoch, several ranks, and what the loader says of its waits."""

import copy
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.utils.data import RandomSampler

import libreyolo_data as lyd
from libreyolo_data.loader.stats import Stats

from ..helpers import free_port, needs_fork, same_batches, yolo


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return lyd.load(
        yolo(tmp_path_factory.mktemp("many"), [f"0 0.5 0.5 {0.2 + n / 999} 0.5" for n in range(300)])
    )


@pytest.mark.parametrize("stop", [1, 27, 30])
@pytest.mark.parametrize("workers", [0, 3])
def test_a_state_goes_on_with_the_same_batches_and_replays_nothing(many, stop, workers):
    loader, resumed = lyd.Loader(many, 10, 32), lyd.Loader(many, 10, 32, workers=workers)
    batches = iter(loader)
    for _ in range(stop):
        next(batches)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(stop // 30)  # as training loops do
    assert same_batches([*batches] or [*loader], [*resumed])
    assert stop != 27 or resumed.stats.decodes <= 120


def test_a_state_of_version_1_loads(many):
    loader = lyd.Loader(many, 10, 32)
    settings = {"samples": 300, "batch_size": 10, "seed": 0, "shuffle": True, "world_size": 1}
    loader.load_state_dict({"version": 1, "epoch": 2, "position": 29, "settings": settings})
    assert same_batches(list(loader), [loader.batch_at(2, 29)])


def test_a_state_of_version_1_from_an_epochs_end_begins_the_next(many):
    loader = lyd.Loader(many, 10, 32)
    settings = {"samples": 300, "batch_size": 10, "seed": 0, "shuffle": True, "world_size": 1}
    loader.load_state_dict({"version": 1, "epoch": 3, "position": 0, "settings": settings})
    assert same_batches([next(iter(loader))], [loader.batch_at(3, 0)])


def test_a_random_samplers_order_is_part_of_the_state(many):
    loader, resumed = (lyd.Loader(many, 50, 32, sampler=RandomSampler(many)) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert same_batches(list(batches), list(resumed))
    with pytest.raises(ValueError, match="set_epoch"):
        loader.batch_at(5, 0)


def test_a_state_for_other_settings_is_refused(many):
    loader = lyd.Loader(many, 10, 32)
    next(iter(loader))
    with pytest.raises(ValueError, match="batch_size was 10"):
        lyd.Loader(many, 20, 32).load_state_dict(loader.state_dict())


def test_any_past_batch_can_be_rebuilt(many):
    loader = lyd.Loader(many, 10, 32, augment=lyd.Augment(mixup=0.5, noise=0.5, close_mosaic=1), epochs=2)
    first, second = list(loader), list(loader)
    assert same_batches([loader.batch_at(0, 17), loader.batch_at(1, 29)], [first[17], second[29]])
    assert loader.state_dict()["epoch"] == 2


@pytest.mark.parametrize("mode", ["plain", pytest.param("lightning", marks=pytest.mark.slow)])
def test_two_ranks_train_equally_evaluate_each_image_once_and_resume(tmp_path, mode):
    pytest.importorskip("lightning" if mode == "lightning" else "accelerate")
    source = yolo(tmp_path / "set", ["0 0.5 0.5 0.5 0.5"] * 9)
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    subprocess.run(
        [sys.executable, *launch, "-m", "tests.loader.ranks", mode, source],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        check=True,
    )
    a, b = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert [len(rows) for rows in a["train"]] == [len(rows) for rows in b["train"]] == [4, 1, 4, 1]
    for epoch in (slice(0, 2), slice(2, 4)):
        assert {row for rows in a["train"][epoch] + b["train"][epoch] for row in rows} == set(range(9))
    assert a["train"][:2] != a["train"][2:]
    assert sorted(row for rows in a["val"] + b["val"] for row in rows) == list(range(9))
    assert mode == "lightning" or a["decodes"] == b["decodes"] == 0  # each reads what the other cached
    for (whole_a, resumed_a), (whole_b, resumed_b) in zip(a["resumes"], b["resumes"], strict=True):
        assert len(whole_a) == 9 and whole_a != whole_b
        assert resumed_a == [whole_a] * 2 and resumed_b == [whole_b] * 2


def test_a_wait_is_put_down_to_its_stage_and_a_slow_trainer_waits_for_nothing(shapes):
    slow = lyd.ImageOnly(lambda images: time.sleep(0.2) or images)
    loader = lyd.Loader(shapes, 8, 32, gpu_transforms=slow)
    list(loader)
    assert loader.stats.waited_in["device"] >= 1 and any("device takes" in tip for tip in loader.advice())
    loader = lyd.Loader(shapes, 20, 32)
    for _ in loader:
        time.sleep(2)
    assert loader.stats.elsewhere >= 3 and "keeps up" in loader.advice()[0]


def test_starting_the_workers_is_not_put_down_to_a_batch(shapes):
    with lyd.Loader(shapes, 20, 32, processes=True) as loader:
        list(loader)
    assert any("Starting a pass" in tip for tip in loader.advice())
    assert loader.stats.waited_in["decode"] < loader.stats.waited_in["start"] <= loader.stats.waited


@pytest.mark.parametrize(
    ("has_masks", "remedy"), [(True, "pass mask_stride=4"), (False, "use a smaller imgsz")]
)
def test_advice_on_slow_targets_fits_the_task(has_masks, remedy):
    tip, _ = Stats(waited_in={"labels": 1.0}).advice(0, False, False, has_masks, False)
    assert tip.startswith(f"Targets take longest: {remedy}")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@needs_fork
def test_a_fork_after_the_start_gets_the_same_batches_or_an_error(shapes):
    loader = lyd.Loader(shapes, 4, 32, dtype=torch.uint8, cache="disk")
    expected, started = loader.batch_at(1, 0).images.numpy(), iter(loader)
    next(started)
    if not (child := os.fork()):
        code = 1
        try:
            with pytest.raises(RuntimeError, match="fork"):
                next(started)
            code = int((next(iter(loader)).images.numpy() != expected).any())
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0 and len(list(started)) == 9


def test_a_shallow_copy_of_a_used_sampler_gets_its_own_epochs(shapes):
    sampler = torch.utils.data.DistributedSampler(shapes, num_replicas=1, rank=0)
    first = lyd.Loader(shapes, batch_size=8, imgsz=32, sampler=sampler)
    second = lyd.Loader(shapes, batch_size=8, imgsz=32, sampler=copy.copy(sampler))
    assert second.batch_at(1, 0).files == first.batch_at(1, 0).files
    second.sampler.set_epoch(5)
    assert first.state_dict()["epoch"] == 0
    assert second.state_dict()["epoch"] == 5
