"""A run leaves nothing behind, however it ends, and takes no more as it goes on."""

import contextlib
import gc
import os
import platform
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
import weakref
from pathlib import Path
from unittest import mock

import kornia.augmentation as K
import psutil
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.io.cache import cached
from libreyolo_data.loader import prefetch
from libreyolo_data.loader.builder import HostBatch
from libreyolo_data.loader.processes import pool
from libreyolo_data.loader.uploader import Uploader
from libreyolo_data.reading.reading import read_sample

from ..helpers import (
    linux_only,
    needs_cuda,
    needs_fork,
    needs_named_pipes,
    needs_signals,
    same_batches,
    write,
    yolo,
)
from .test_loader import ROW
from .test_processes import LARGE, both, helpers, process_count

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=["threads", "processes", "spawned"])
def processes(request, monkeypatch):
    if request.param == "spawned":
        monkeypatch.setenv("LIBREYOLO_DATA_WORKERS", "spawn")
    return request.param != "threads"


def soon(is_so):
    deadline = time.monotonic() + 15
    while not is_so() and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_so()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def trainer(code, *arguments, cwd=None):
    """Run `code` in a Python of its own."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=cwd
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def forked(action=lambda: None):
    """Keep a forked process for the length of the block. It then runs `action`, which must not raise."""
    wait, go = os.pipe()
    if not (child := os.fork()):
        try:
            os.read(wait, 1)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    try:
        yield
    finally:
        os.write(go, b" ")
        status = os.waitpid(child, 0)[1]
        os.close(wait)
        os.close(go)
    assert status == 0


def shared_blocks():
    """The bytes in each block of shared memory that this process has open."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if re.search(r"/(memfd:)?libreyolo-data\w* \(deleted\)", os.readlink(link)):
                sizes[link.stat().st_ino] = link.stat().st_blocks * 512
    return sizes


def resources():
    gc.collect()
    return {
        "processes": psutil.Process().children(True),
        "threads": threading.enumerate(),
        "descriptors": psutil.Process().num_fds(),
        "caches": list(cached()),
        "handlers": [signal.getsignal(number) for number in signal.Signals],
        "blocked signals": signal.pthread_sigmask(signal.SIG_BLOCK, []),
    }


@pytest.mark.parametrize("ending", ["returns", "raises", "is-dropped"])
@needs_signals
def test_a_run_leaves_nothing_behind(shapes, processes, ending):
    def run():
        loader = lyd.Loader(shapes, 4, LARGE, workers=2, processes=processes, cache="ram")
        with contextlib.nullcontext() if ending == "is-dropped" else loader:
            for _ in loader:
                assert list(cached())
                if ending == "raises":
                    raise ZeroDivisionError

    before = resources()
    with contextlib.suppress(ZeroDivisionError):
        run()
    after = resources()
    # The connections and threads of earlier tests of remote files may end meanwhile.
    assert set(after.pop("threads")) <= set(before.pop("threads"))
    assert after.pop("descriptors") <= before.pop("descriptors")
    assert after == before


@linux_only
def test_a_batch_that_outlives_its_loader_keeps_only_its_own_block(shapes):
    gc.collect()
    before = len(shared_blocks())
    with lyd.Loader(shapes, 4, LARGE, workers=2, processes=True) as loader:
        batch = next(iter(loader))
    assert len(shared_blocks()) == before + 1
    del batch
    assert len(shared_blocks()) == before


@pytest.mark.parametrize(
    ("processes", "number"),
    [("threads", "SIGKILL"), ("processes", "SIGTERM"), ("spawned", "SIGKILL"), ("threads", "SIGINT")],
    indirect=["processes"],
)
@needs_signals
def test_a_signal_leaves_no_process_and_no_ram_cache_even_with_reads_stalled(tmp_path, processes, number):
    number = signal.Signals[number]
    code = f"""
    import os, signal, sys, libreyolo_data as lyd
    signal.signal(signal.SIGINT, signal.default_int_handler)
    loader = lyd.Loader(lyd.load(sys.argv[1]), 2, 32, shuffle=False, augment=False, workers=2,
                        processes={processes}, cache="ram")
    for file in list(loader.dataset.files)[2:]:
        os.unlink(file)
        os.mkfifo(file)
    for batch in loader:
        print(flush=True)
    """
    with trainer(code, yolo(tmp_path, [ROW] * 8)) as process:
        assert process.stdout.readline() == "\n"
        family = psutil.Process(process.pid).children(True)
        assert list(cached())
        for each in family:
            each.terminate()  # as a scheduler would
        process.send_signal(number)
        assert process.wait(15) == -number
    assert soon(lambda: all(map(has_ended, family)))
    assert not list(cached())


@needs_fork
def test_workers_end_with_a_killed_trainer_whose_fork_lives_on(shapes_yaml, way):
    code = """
    import os, sys, libreyolo_data as lyd
    loader = lyd.Loader(lyd.load(sys.argv[1]), 8, 32, workers=1, processes=True)
    list(loader)
    if os.fork():
        print(flush=True)
    sys.stdin.read()
    os._exit(0)
    """
    with trainer(code, shapes_yaml) as process:
        process.stdout.readline()
        workers = helpers(process.pid)
        process.kill()
        assert len(workers) == process_count(1)
        assert soon(lambda: all(map(has_ended, workers)))


@needs_named_pipes
def test_a_loop_can_be_left_while_reads_are_stalled(tmp_path, monkeypatch, processes):
    monkeypatch.setattr(pool, "_CANCEL_PATIENCE", 0.2)
    monkeypatch.setattr(prefetch, "_PATIENCE", 0.2)
    dataset = lyd.load(yolo(tmp_path, [ROW] * 2), split="val")
    loader = lyd.Loader(dataset, 1, 32, workers=2, processes=processes)
    expected = list(loader)
    stalled = Path(dataset.files[1])
    image = stalled.rename(tmp_path / "image")
    os.mkfifo(stalled)
    pipe = os.open(stalled, os.O_RDWR)
    end_stall = threading.Timer(10, os.close, [pipe])
    end_stall.start()

    for _ in loader:
        time.sleep(0.3)  # for a worker to begin the second image
        break

    assert end_stall.is_alive()
    end_stall.cancel()
    os.close(pipe)
    image.replace(stalled)
    assert same_batches(list(loader), expected)
    loader.close()


@linux_only
def test_host_memory_and_descriptors_are_flat_over_100_passes(generated, processes):
    def run(passes):
        for number in range(passes):
            for _ in loader:
                if number % 3 == 2:
                    break
        gc.collect()
        workers = helpers()
        return (
            tracemalloc.get_traced_memory()[0],
            sum(each.memory_full_info().uss for each in workers) + sum(shared_blocks().values()),
            psutil.Process().num_fds() + sum(each.num_fds() for each in workers),
        )

    dataset = lyd.load(generated("detect"))
    with lyd.Loader(dataset, 6, 96, workers=1, processes=processes, cache="ram") as loader:
        run(3)
        tracemalloc.start()
        try:
            own, workers, descriptors = run(10)
            own_later, workers_later, descriptors_later = run(100)
        finally:
            tracemalloc.stop()
    batch = 6 * 3 * 96 * 96 * 4
    assert own_later - own < 3 * batch
    assert workers_later - workers < 10 * batch
    assert descriptors_later - descriptors <= 4  # a block's mapping opens one when it is first used


def test_a_loader_takes_one_stream_for_all_its_passes(shapes, monkeypatch):
    """The loader is on the CPU, but for an uploader that takes a fake stream and gets batches with no tensors."""
    stream_type = mock.Mock()
    monkeypatch.setattr(torch.cuda, "Stream", stream_type)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    guard = mock.MagicMock()
    monkeypatch.setattr(torch.cuda, "device", guard)
    monkeypatch.setattr("libreyolo_data.loader.builder.Builder.build", lambda *_: HostBatch())
    construct = Uploader.__init__
    monkeypatch.setattr(Uploader, "__init__", lambda self, _: construct(self, torch.device("cuda", 0)))
    loader = lyd.Loader(shapes, 20, 32, processes=False)
    for _ in range(3):
        list(loader)
        loader.close()
    assert stream_type.call_count == 1
    guard.assert_called_with(torch.device("cuda", 0))
    assert stream_type.return_value.query.call_count >= 3 * len(loader)


@needs_cuda
@pytest.mark.parametrize("render", ["host", "device"])
def test_device_and_pinned_memory_are_flat_over_100_passes_and_closing_unpins(shapes, processes, render):
    def pinned():
        return torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)

    def run(passes):
        for _ in range(passes):
            assert sum(map(len, loader)) == len(shapes)
        torch.cuda.synchronize()
        return torch.cuda.memory_reserved(), pinned()

    gc.collect()
    pinned_before = pinned()
    with lyd.Loader(shapes, 8, 320, device="cuda", workers=2, processes=processes, render=render) as loader:
        reserved_early, pinned_early = run(20)
        reserved_late, pinned_late = run(100)
    assert reserved_late - reserved_early <= 64 << 20
    assert pinned_late - pinned_early <= 32 << 20
    if hasattr(getattr(torch, "accelerator", None), "empty_host_cache"):
        assert pinned() <= pinned_before


@needs_fork
def test_a_forked_process_and_its_parent_do_not_see_each_others_edits(shapes):
    ours, plain = both(shapes, 4, LARGE)
    batches = iter(ours)
    images = next(batches).images.numpy()
    expected = images.copy()

    def edit():
        assert (images == expected).all()
        images[1] = -1

    with forked(edit):
        images[0] = -2
    assert (images[1:] == expected[1:]).all()
    images = None  # its block now serves later batches
    assert all(same_batches([batch], [plain.batch_at(0, at)]) for at, batch in enumerate(batches, 1))
    ours.close()


@pytest.mark.parametrize("forks_stay", [False, True])
@needs_fork
def test_a_fork_in_every_step_neither_kills_nor_restarts_the_workers(generated, forks_stay):
    options = {"workers": 1, "gpu_transforms": K.RandomAffine(20, p=1)}
    ours, plain = both(lyd.load(generated("semantic")), 1, LARGE, **options)
    workers = []
    with ours, contextlib.ExitStack() as forks:
        for _ in range(2):
            for batch, expected in zip(ours, plain, strict=True):
                forks.enter_context(forked())
                if not forks_stay:
                    forks.close()
                assert same_batches([batch], [expected])
            forks.enter_context(forked())
            workers.append(helpers())
    assert workers[0]
    assert workers[0] == workers[1]


def test_workers_start_after_a_change_of_folder_and_with_the_standard_streams_closed(shapes_yaml, tmp_path):
    trap = "raise SystemExit('imported from the new folder')"
    write(tmp_path, {"new/random.py": trap, "new/vendor/numpy.py": trap})
    code = """
    import os, sys
    sys.path.insert(0, "vendor")
    import torch, libreyolo_data as lyd
    dataset = lyd.load(sys.argv[1])
    expected = list(lyd.Loader(dataset, 8, 160, workers=0))
    loader = lyd.Loader(dataset, 8, 160, workers=1, processes=True, cache="ram")
    os.chdir("new")
    os.closerange(0, 3)
    for batch, other in zip(loader, expected, strict=True):
        assert torch.equal(batch.images, other.images)
        assert not any("memfd" in os.path.realpath(f"/proc/self/fd/{stream}") for stream in range(3))
    """
    with trainer(code, shapes_yaml, cwd=tmp_path) as process:
        assert process.wait(60) == 0


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's malloc")
def test_threads_leave_the_trainers_malloc_as_it_was(shapes_yaml):
    code = """
    import sys, numpy as np, psutil, libreyolo_data as lyd
    list(lyd.Loader(lyd.load(sys.argv[1]), 8, 32, processes=False))
    array = np.ones(24 << 20, np.uint8)
    with_array = psutil.Process().memory_info().rss
    del array
    print(with_array - psutil.Process().memory_info().rss)
    """
    with trainer(code, shapes_yaml) as process:
        assert int(process.stdout.read()) > 20 << 20


def test_a_thread_frees_one_image_for_each_that_it_reads_and_the_rest_with_the_pass(shapes, monkeypatch):
    images = []
    alive_at_read = []

    def read(*arguments):
        alive_at_read.append(sum(image() is not None for image in images))
        sample = read_sample(*arguments)
        images.append(weakref.ref(sample))
        return sample

    monkeypatch.setattr("libreyolo_data.loader.fetching.read_sample", read)
    loader = lyd.Loader(shapes, 4, 32, augment=False, workers=0)
    list(loader)
    assert alive_at_read == [0, 1, 2] + [3] * 37
    assert not any(image() for image in images)
