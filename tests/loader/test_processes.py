"""Worker processes give what threads do, and never outlive their loader or overwrite what is held."""

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys

import kornia.augmentation as K
import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.loader.processes.blocks import Block
from libreyolo_data.loader.processes.children import forks_workers
from libreyolo_data.loader.processes.files import SharedFile
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import flat, linux_only, needs_fork, noise, same_batches, yolo
from .test_loader import EVERYTHING, ROW

pytestmark = pytest.mark.usefixtures("way")
LARGE = 160  # a side at which arrays are shared, and not sent along


def helpers(parent=None):
    """The workers below a process, with those that forked them."""
    found = psutil.Process(parent).children(True)
    return [each for each in found if is_worker(each)]


def is_worker(process):
    with contextlib.suppress(psutil.Error):  # it has just ended
        return "libreyolo_data.loader.processes.worker" in process.cmdline()
    return False


def process_count(workers):
    return workers + forks_workers()


def open_files(process=None):
    process = process or psutil.Process()
    return process.num_handles() if psutil.WINDOWS else process.num_fds()


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    gc.collect()
    before = helpers()
    yield
    gc.collect()
    assert helpers() == before


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    images = [noise(140 + n % 40, LARGE, n) for n in range(300)]
    return lyd.load(yolo(tmp_path_factory.mktemp("many"), [ROW] * 300, images))


def both(dataset, *arguments, workers=2, **options):
    return (
        lyd.Loader(dataset, *arguments, workers=workers, processes=True, **options),
        lyd.Loader(dataset, *arguments, workers=0, **options | {"cache": None}),
    )


@pytest.mark.parametrize("task", KIND_OF_TASK)
def test_every_task_gives_the_same_batches_cached_or_not(generated, task):
    ours, plain = both(lyd.load(generated(task)), 5, LARGE, cache="ram")
    assert same_batches([*ours, *ours], [*plain, *plain]) and ours.stats.decodes == 12


@pytest.mark.parametrize("seed", range(5))
def test_any_batch_size_and_worker_count_give_the_same_batches_from_one_decode_each(many, seed):
    rng = np.random.default_rng(seed)
    size, workers = (1, 7, 16, 64, 140)[seed], int(rng.integers(1, 6))
    dtype = (torch.uint8, torch.float32)[seed % 2]
    ours, plain = both(
        many, size, 64, workers=workers, seed=seed, dtype=dtype, augment=lyd.Augment(mixup=0.5)
    )
    assert same_batches(list(ours), list(plain)) and ours.stats.decodes == len(many)


def test_a_recipe_that_changes_and_a_resumed_pass_reach_the_workers(many):
    ours, plain = both(many, 20, 64, epochs=2, augment=lyd.Augment(close_mosaic=1))
    for _ in zip(range(12), plain):
        pass
    ours.load_state_dict(plain.state_dict())
    assert same_batches(list(ours), [plain.batch_at(0, at) for at in range(12, 15)])
    assert same_batches(list(ours), list(plain))


@pytest.mark.parametrize("task", ["segment", "semantic"])
def test_targets_follow_the_users_modules(generated, task):
    ours, plain = both(lyd.load(generated(task)), 4, LARGE, gpu_transforms=K.RandomAffine(20, p=1))
    assert same_batches(list(ours), list(plain))


def test_passes_that_are_left_or_overlap_do_not_disturb_each_other(shapes):
    ours, plain = both(shapes, 4, LARGE, augment=EVERYTHING)
    for _ in range(20):  # more than there are blocks to lose
        assert same_batches([next(iter(ours))], [next(iter(plain))])
    assert len(helpers()) == process_count(2)
    first, second = zip(*zip(ours, ours))
    assert same_batches([*first, *second], [*plain, *plain])


def test_batches_that_are_all_kept_stay_whole_and_use_few_descriptors(many):
    ours, plain = both(many, 1, LARGE, dtype=torch.uint8)
    before, kept = open_files(), [batch.images[0, :, 3:].numpy() for batch in ours]
    assert psutil.WINDOWS or open_files() < before + 50  # there, the workers' own files stay open too
    list(ours), ours.close()
    assert all(np.array_equal(a, b.images[0, :, 3:]) for a, b in zip(kept, plain, strict=True))


@needs_fork
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_keeps_its_batch_and_starts_workers_of_its_own(shapes):
    ours, plain = both(shapes, 4, LARGE, dtype=torch.uint8)
    expected, started = [next(iter(plain)).images.numpy() for _ in range(2)], iter(ours)
    held, (wait, go) = next(started).images.numpy(), os.pipe()
    if not (child := os.fork()):
        code = 1
        try:
            os.read(wait, 1)
            with pytest.raises(RuntimeError, match="fork"):
                next(started)
            code = int(not np.array_equal([held, next(iter(ours)).images.numpy()], expected))
            ours.close()
        finally:
            os._exit(code)
    del held
    assert sum(map(len, started)) == 36
    os.write(go, b" ")
    assert os.waitpid(child, 0)[1] == 0 and same_batches(
        list(ours), [plain.batch_at(1, n) for n in range(10)]
    )


def test_a_bad_image_raises_in_the_caller_or_is_skipped(tmp_path):
    source = yolo(tmp_path, [ROW] * 4, [flat(), b"junk", flat(), flat()])
    with pytest.raises(lyd.ImageError, match=r"001\.png: not an image[^\n]*$"):
        list(lyd.Loader(lyd.load(source), 2, 32, processes=True))
    for split in ("train", "val"):
        ours, plain = both(lyd.load(source, split=split, on_error="skip"), 1, 32)
        batches = list(ours)
        assert len(ours.dataset.problems) == 1 and same_batches(batches, list(plain))


def test_a_full_cache_is_told_once(shapes, monkeypatch):
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE_GB", "0.0002")
    ours, plain = both(shapes, 5, 64, cache="disk")
    with pytest.warns(lyd.DataWarning, match="CACHE_GB") as caught:
        assert same_batches([*ours, *ours], [*plain, *plain])
    assert len(caught) == 1 and 40 < ours.stats.decodes < 80


def test_a_killed_worker_is_reported_and_the_next_pass_works(many):
    ours, plain = both(many, 4, 64)
    with pytest.raises(RuntimeError, match="ended with status" if psutil.WINDOWS else "lack of memory"):
        for number, _ in enumerate(ours):
            if not number:
                helpers()[-1].kill()
    plain.set_epoch(1)
    assert not helpers() and same_batches(list(ours), list(plain))


@linux_only
def test_workers_outlast_a_schedulers_signals_and_need_neither_torch_nor_dev_shm(shapes):
    loader = lyd.Loader(shapes, 4, LARGE, processes=True)
    list(loader)
    before = helpers()
    for process in before:
        mapped = [each.path for each in process.memory_maps()]
        assert not any("libtorch" in path or "/dev/shm" in path for path in mapped)
        process.send_signal(signal.SIGUSR1), process.terminate()
    assert len(list(loader)) == 10 and helpers() == before
    loader.close()
    assert not helpers() and len(list(loader)) == 10


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)", "raise KeyboardInterrupt"])
def test_workers_end_with_a_script_that_has_no_main_guard(shapes_yaml, tmp_path, ending):
    (script := tmp_path / "train.py").write_text(
        "import os, socket, sys, libreyolo_data as lyd\nsocket.setdefaulttimeout(0.001)\n"
        "batches = iter(lyd.Loader(lyd.load(sys.argv[1]), 2, 64, workers=2, processes=True))\n"
        f"print(len(next(batches)), flush=True)\ninput()\n{ending}"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, script, shapes_yaml], text=True, **pipes) as process:
        assert process.stdout.readline() == "2\n" and len(helpers(process.pid)) == process_count(2)
        # The workers inherit the pipes, so this returns only when they too have ended.
        assert "libreyolo_data" not in process.communicate("\n", timeout=30)[1]


def test_processes_take_over_once_there_is_enough_work_and_a_used_loader_pickles(many):
    loader = lyd.Loader(many, 50, 32, workers=1, cache="ram")
    assert [len(helpers()) for _ in range(2) if list(loader)] == [0, process_count(1)]
    copy = pickle.loads(pickle.dumps(loader))
    assert same_batches(list(copy), list(loader)) and copy.stats.decodes == len(many)


def test_a_pillow_plug_in_keeps_the_work_in_this_process(many, monkeypatch):
    monkeypatch.setitem(Image.OPEN, "OURS", (lambda *_: None, lambda _: False))
    loader = lyd.Loader(many, 300, 32)
    assert len([*loader, *loader]) == 2 and not helpers()
    with pytest.raises(ValueError, match="plug-in"):
        list(lyd.Loader(many, processes=True))


@linux_only
def test_a_block_gives_back_the_memory_of_a_rare_large_value():
    block = Block()
    for size in (40 << 20, 1 << 20):
        block.rewind()
        block.put([np.full(size, 7, np.uint8), "text"])
        array, text = Block(SharedFile(os.dup(block.file.descriptor))).get()
        assert (len(array), array.min(), text) == (size, 7, "text")
    assert os.fstat(block.file.descriptor).st_blocks * 512 < 4 << 20
