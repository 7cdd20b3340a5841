import gc
import os
import signal
import subprocess
import sys
import threading

import cv2
import pytest
import torch
from torch.utils.data import SequentialSampler, Subset

import libreyolo_data as lyd

from ..helpers import flat, needs_signals, same_batches, yolo

ROW = "0 0.5 0.5 0.5 0.5\n"
EVERYTHING = lyd.Augment(mixup=0.5, degrees=20, blur=0.5, noise=0.5, erasing=0.5, greyscale=0.2)


def our_threads():
    """The loaders' threads. Those that fetch remote files belong to the process."""
    named = [thread for thread in threading.enumerate() if thread.name.startswith("libreyolo-data")]
    return [thread for thread in named if "remote" not in thread.name]


def test_batches_depend_on_seed_and_epoch_but_not_on_workers(shapes):
    def epochs(**options):
        loader = lyd.Loader(shapes, 6, 64, augment=EVERYTHING, **options)
        return list(loader), list(loader)

    first, second = epochs(workers=0)
    assert not same_batches(first, second) and not same_batches(first, epochs(seed=1)[0])
    for workers in (1, 4):
        assert same_batches(
            [*first, *second], [batch for epoch in epochs(workers=workers) for batch in epoch]
        )
    loader = lyd.Loader(shapes, 6, 64, augment=EVERYTHING)
    loader.set_epoch(1)
    assert same_batches(list(loader), second)


@pytest.mark.parametrize(
    "hold", [lambda b: b.images, lambda b: b.images[1, :, 3:], lambda b: b.images.numpy()[1:]]
)
def test_memory_that_is_held_is_never_overwritten(shapes, hold):
    loader = lyd.Loader(shapes, 4, 128, workers=2)
    held = hold(next(iter(loader)))
    copy = torch.as_tensor(held).clone()
    addresses = [batch.images.data_ptr() for _ in range(3) for batch in loader]
    assert torch.equal(torch.as_tensor(held), copy)
    assert len(set(addresses)) <= 8 < len(addresses)


def test_each_image_is_decoded_once_an_epoch_and_is_the_main_image_once(tmp_path):
    loader = lyd.Loader(lyd.DetectDataset(yolo(tmp_path, [ROW] * 300)), 16, 32, workers=4)
    batches = list(loader)
    assert loader.stats.decodes == loader.stats.images == 300 and len(batches) == len(loader) == 19
    assert sorted(torch.cat([batch.indices for batch in batches]).tolist()) == list(range(300))
    assert (
        len({name for files in batches[0].sources for name in files}) > 32
    )  # partners come from a wide window


def test_evaluation_yields_every_image_once_and_maps_back(shapes_yaml):
    val = lyd.DetectDataset(shapes_yaml, "val")
    batches = list(lyd.Loader(val, 4, (50, 70)))
    assert [name for batch in batches for name in batch.files] == list(val.files)
    for batch in batches:
        restored = batch.boxes_to_original(batch.boxes, batch.batch_index)
        assert torch.allclose(restored, torch.cat([val[i][1]["boxes"] for i in batch.indices]), atol=1e-3)
        height, width = val[batch.indices[1]][0].shape[1:]
        assert batch.boxes_to_original(torch.tensor([[0.0, 0, 70, 50]]), 1)[0].tolist() == pytest.approx(
            [0, 0, width, height]
        )
        assert batch.boxes_to_original(torch.zeros(0, 4), 0).shape == (0, 4)


def test_a_mosaic_has_no_original(shapes):
    batch = next(iter(lyd.Loader(shapes, 2, 32)))
    with pytest.raises(ValueError, match="mix several images"):
        batch.boxes_to_original(batch.boxes, batch.batch_index)


def test_mosaic_closes_for_the_last_epochs(shapes):
    loader = lyd.Loader(shapes, 40, 32, augment=lyd.Augment(mixup=1, close_mosaic=2), epochs=4)
    assert [len(next(iter(loader)).sources[0]) for _ in range(4)] == [8, 8, 1, 1]


@pytest.mark.parametrize(
    ("epochs", "closed"), [(1, 0), (2, 0), (3, 1), (10, 3), (29, 9), (30, 10), (300, 10)]
)
def test_by_default_mosaic_closes_for_a_third_of_the_run_at_most(shapes, epochs, closed):
    for augment in (True, lyd.Augment(degrees=5)):
        loader = lyd.Loader(shapes, 1, 16, epochs=epochs, augment=augment)
        assert len(loader.batch_at(epochs - closed - 1, 0).sources[0]) == 4
        assert not closed or len(loader.batch_at(epochs - closed, 0).sources[0]) == 1


def test_a_given_close_mosaic_is_kept(shapes):
    loader = lyd.Loader(shapes, 1, 16, epochs=10, augment=lyd.Augment(close_mosaic=10))
    assert len(loader.batch_at(0, 0).sources[0]) == 1


def test_subsets_samplers_and_drop_last(shapes):
    subset = Subset(Subset(shapes, range(10, 20)), [5, 0, 9])
    (batch,) = lyd.Loader(subset, 2, 32, sampler=SequentialSampler(subset), drop_last=True)
    assert batch.files == [shapes.files[15], shapes.files[10]] and batch.indices.tolist() == [0, 1]
    assert {name for files in batch.sources for name in files} <= {shapes.files[i] for i in (15, 10, 19)}


def test_what_the_loader_would_bypass_raises(shapes_yaml):
    class Custom(lyd.DetectDataset):
        def __getitem__(self, position):
            return super().__getitem__(position)

    for dataset in (Custom(shapes_yaml), lyd.DetectDataset(shapes_yaml, transforms=lyd.ForTorchvision())):
        with pytest.raises(ValueError, match="torch's DataLoader"):
            lyd.Loader(Subset(dataset, [0]))


@pytest.mark.parametrize(
    "bad", [{"mosaic": 2}, {"scale": 0.5}, {"scale": (2, 1)}, {"fit": "zoom"}, {"hue": float("nan")}]
)
def test_a_bad_recipe_names_its_field(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        lyd.Augment(**bad)


@pytest.mark.parametrize("workers", [0, 3])
def test_a_corrupt_image_raises_in_the_caller_or_is_skipped(tmp_path, workers):
    source = yolo(tmp_path, [ROW] * 5, [flat(), b"junk", b"", b"\xff\xd8", flat()])
    with pytest.raises(lyd.ImageError, match=r"00[123]\.png"):
        list(lyd.Loader(lyd.DetectDataset(source), 2, 32, workers=workers))
    assert not our_threads()

    dataset = lyd.DetectDataset(source, on_error="skip")
    train = list(lyd.Loader(dataset, 2, 32, workers=workers))
    assert [len(batch) for batch in train] == [2, 2, 1]
    assert {name[-7:] for batch in train for files in batch.sources for name in files} == {
        "000.png",
        "004.png",
    }
    evaluated = lyd.Loader(dataset, 2, 32, workers=workers, augment=False, shuffle=False)
    assert [batch.indices.tolist() for batch in evaluated] == [[0], [4]]
    assert sorted(problem.file[-7:] for problem in dataset.problems) == ["001.png", "002.png", "003.png"]


def test_leaving_the_loop_leaves_no_thread_and_no_setting(shapes):
    loader, threads, state = lyd.Loader(shapes, 2, 64, workers=3), cv2.getNumThreads(), torch.get_rng_state()
    gc.disable()
    try:
        for _ in loader:
            assert our_threads()
            break
        assert not our_threads()
        with pytest.raises(KeyError):
            for _ in loader:
                raise KeyError
        assert not our_threads()
    finally:
        gc.enable()
    kept = iter(loader)
    next(kept)
    loader.close()
    assert not our_threads() and cv2.getNumThreads() == threads and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("processes", [False, None])
@needs_signals
def test_ctrl_c_ends_the_process(shapes_yaml, processes):
    code = f"""
import signal, threading, libreyolo_data as lyd
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
loader = lyd.Loader(lyd.load({str(shapes_yaml)!r}), 4, 640, workers=4, processes={processes})
for _ in range(14): next(iter(loader))
try:
    print(flush=True)
    for _ in range(500):
        for _ in loader: pass
except KeyboardInterrupt:
    print(threading.active_count())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        threading.Event().wait(0.3)
        os.kill(process.pid, signal.SIGINT)
        assert process.communicate(timeout=30)[0].strip() == "1"
