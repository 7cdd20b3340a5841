import contextlib
import errno
import gc
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from filelock import FileLock

import libreyolo_data as lyd
from libreyolo_data.io import memory
from libreyolo_data.io.cache import PIXELS, cached
from libreyolo_data.io.storage import cache_dir
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..cli.test_cli import run
from ..helpers import encode, flat, noise, same_batches, write, yolo


def epochs(dataset, count=2, size=64, **options):
    loader = lyd.Loader(dataset, 5, size, **options)
    return [batch for _ in range(count) for batch in loader], loader.stats.decodes


@pytest.mark.parametrize("mode", ["ram", "disk"])
@pytest.mark.parametrize("task", KIND_OF_TASK)
def test_cached_batches_equal_uncached_ones_and_are_decoded_once(generated, task, mode):
    dataset = lyd.load(generated(task))
    batches, decodes = epochs(dataset, 3, 40, cache=mode)
    assert same_batches(batches, epochs(dataset, 3, 40)[0]) and decodes == len(dataset)


@pytest.mark.parametrize(("files", "task"), [*zip(KIND_OF_TASK, KIND_OF_TASK), ("segment", "semantic")])
def test_processes_read_what_threads_have_cached(generated, files, task):
    dataset = lyd.load(generated(files), task)
    (first, filled), (second, again) = (epochs(dataset, 1, cache="disk", processes=p) for p in (False, True))
    assert (filled, again) == (len(dataset), 0) and same_batches(first, second)


def test_a_disk_cache_serves_later_runs_but_never_another_size_or_reading(tmp_path):
    source = yolo(tmp_path, ["0 0.5 0.5 0.5 0.5"] * 4, [noise(300, 200, seed) for seed in range(4)])
    assert [epochs(lyd.load(source), 1, size, cache="disk")[1] for size in (64, 64, 256, 64)] == [4, 0, 4, 0]
    for size in (64, 256):
        assert same_batches(
            epochs(lyd.load(source), 1, size, cache="disk")[0], epochs(lyd.load(source), 1, size)[0]
        )
    assert epochs(lyd.load(source, exif="ignore"), 1, cache="disk")[1] == 4


def test_changed_labels_change_cached_maps(generated):
    dataset = lyd.load(generated("semantic"))
    epochs(dataset, 1, cache="disk")
    other = dataset.remap(keep=["ground", "disc"])
    assert same_batches(epochs(other, cache="disk")[0], epochs(other)[0])


def test_a_file_that_changes_is_read_again_even_with_its_old_size_and_time(tmp_path):
    image = write(tmp_path, {"images/a.bmp": flat(1), "labels/a.txt": "0 0.5 0.5 0.5 0.5"}) / "images/a.bmp"
    loader, before = (
        lyd.Loader(lyd.load(tmp_path), 1, None, augment=False, dtype=torch.uint8, cache="disk"),
        image.stat(),
    )
    assert [next(iter(loader)).images.max() for _ in range(2)] == [1, 1]
    time.sleep(0.02)
    write(tmp_path, {"images/a.bmp": flat(2)})
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert next(iter(loader)).images.max() == 2
    image.unlink()
    with pytest.raises(lyd.ImageError, match=r"a\.bmp"):
        next(iter(loader))


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data)), lambda data: data[:-7]]
)
@pytest.mark.parametrize("suffix", ["data", "log"])
def test_torn_files_are_never_used(shapes, damage, suffix):
    expected = epochs(shapes, 1, cache="disk")[0]
    (path,) = cache_dir().rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    batches, decodes = epochs(shapes, 1, cache="disk")
    assert same_batches(batches, expected) and decodes


def test_writers_that_run_together_and_are_killed_leave_a_sound_cache(shapes, shapes_yaml):
    code = (
        f"import libreyolo_data as lyd\nfor _ in lyd.Loader(lyd.load({str(shapes_yaml)!r}), 1, 64, "
        "cache='disk'): print(flush=True); input()"
    )
    writers = [
        subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    for writer in writers:
        with writer:
            writer.stdout.readline()
            writer.kill()
    batches, decodes = epochs(shapes, cache="disk")
    assert same_batches(batches, epochs(shapes)[0]) and 0 < decodes < len(shapes)


def test_a_ram_cache_is_shared_and_goes_with_its_last_user(shapes):
    first, second = (lyd.Loader(shapes, 8, 64, cache="ram") for _ in range(2))
    list(first), list(second)
    assert (first.stats.decodes, second.stats.decodes) == (40, 0)
    del first
    gc.collect()
    assert len(list(cached())) == 1
    del second
    gc.collect()
    assert not list(cached())


@pytest.mark.parametrize("processes", [False, True])
def test_closing_gives_up_a_ram_cache_and_a_later_pass_fills_it_again(shapes, processes):
    loader = lyd.Loader(shapes, 8, 64, workers=2, processes=processes, cache="ram")
    sizes = []
    for _ in range(2):
        with loader:
            assert len([*loader, *loader]) == 10
            sizes += [size for _, size, _ in cached()]
        assert not list(cached())
    assert loader.stats.decodes == 2 * len(shapes)
    assert sizes[0] == sizes[1]


def test_a_ram_cache_that_nobody_swept_goes_when_the_next_is_used(shapes):
    left = write(cache_dir(PIXELS, "ram-" + "0" * 32), {"a.user": "", "a.data": "pixels"})
    with lyd.Loader(shapes, 8, 64, cache="ram") as loader:
        list(loader)
        assert not left.exists()


def full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("target", "value", "message"),
    [
        ("io.memory.available_memory", lambda: 400_000, "memory is short"),
        ("io.memory._DISK_RESERVE", 2**60, "nearly full"),
        ("loader.cache.store.Store.put", full, "No space"),
    ],
)
def test_a_shortage_is_told_once_and_the_run_goes_on(shapes, monkeypatch, target, value, message):
    monkeypatch.setattr(f"libreyolo_data.{target}", value)
    with pytest.warns(lyd.DataWarning, match=message) as caught:
        batches, decodes = epochs(shapes, cache="ram")
    assert len(caught) == 1 and same_batches(batches, epochs(shapes)[0]) and decodes > 60


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/a/b",
            {
                "a/memory.max": "1000",
                "a/memory.stat": "anon 400\nfile 500",
                "a/b/memory.max": "max",
                "a/b/memory.stat": "anon 1",
            },
        ),
        ("7:memory:/x", {"memory/memory.limit_in_bytes": "700", "memory/memory.stat": "total_rss 100"}),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, files):
    monkeypatch.setattr(memory, "_CGROUPS", write(tmp_path, files | {"own": line}))
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.available_memory() == 600


def test_the_command_lists_and_clears(shapes, capsys):
    epochs(shapes, 1, cache="disk")
    assert run("cache") == 0 and shapes.source in capsys.readouterr().out
    assert run("cache", "another", "--clear") == 0 and list(cached())
    assert run("cache", "--clear") == 0 and not list(cached())


def test_only_the_caches_own_folders_are_cleared_and_validation_copies_stay(shapes, tmp_path):
    name = "0" * 32
    kept = [
        write(cache_dir("validation-videos", name), {"source": "camera"}),
        write(cache_dir("pixels-v1", "holiday"), {"source": "camera"}),
        write(cache_dir("archives-v1", name), {"a.zip": ""}),
        write(tmp_path / "elsewhere", {"source": "camera"}),
    ]
    with contextlib.suppress(OSError):  # Windows asks for a privilege
        cache_dir("pixels-v1", name).symlink_to(kept[-1])
    validation = write(cache_dir("validation-v1", name), {"source": "a", "data.yaml": ""})
    epochs(shapes, 1, cache="disk")
    assert run("cache", "--clear") == 0
    assert [entry.path for entry in cached()] == [validation]
    assert run("cache", "validation", "--clear") == 0
    assert not validation.exists() and all(any(folder.iterdir()) for folder in kept)


def test_entries_of_earlier_releases_go_unless_a_run_may_need_them(shapes):
    name = "0" * 32
    pixels = write(cache_dir("pixels-v1", f"disk-{name}"), {"source": "a", "a.data": ""})
    in_use = write(cache_dir("pixels-v1", f"ram-{name}"), {"source": "a"})
    old_copy = write(cache_dir("records-v1", name), {"source": "a", "a.tfrecord": ""})
    os.utime(old_copy / "a.tfrecord", (10**9, 10**9))
    if (old_copy / "a.tfrecord").stat().st_atime != 10**9:
        pytest.skip("needs to set a file's access time, which Wine does not")
    fresh_copy = write(cache_dir("archives-v1", name), {"source": "a", "a.copy": ""})
    validation = write(cache_dir("validation-v1", name), {"source": "a"})
    with FileLock(in_use / "a.user"):
        epochs(shapes, 1, cache="disk")
    assert not pixels.exists() and not old_copy.parent.exists()
    assert in_use.exists() and fresh_copy.exists() and validation.exists()


@pytest.mark.parametrize("task", ["detect", "semantic"])
def test_files_that_were_only_linked_or_written_again_are_not_decoded_again(tmp_path, task):
    source = lyd.make_dataset(tmp_path / "set", task, train=4, val=1, size=64)
    expected, _ = epochs(lyd.load(source, task), 1, cache="disk")
    for number, path in enumerate(sorted((tmp_path / "set").rglob("*.*"))):
        if number % 2:
            os.link(path, tmp_path / str(number))
        else:
            path.write_bytes(path.read_bytes())
    found, decodes = epochs(lyd.load(source, task), 1, cache="disk")
    assert decodes == 0 and same_batches(found, expected)


def test_another_pixel_range_is_decoded_anew(tmp_path):
    write(
        tmp_path,
        {"images/a.png": np.arange(4096, dtype=np.uint16).reshape(64, 64), "labels/a.txt": "0 0.5 0.5 1 1"},
    )
    for high in (4095, 8000):
        dataset = lyd.load({"path": str(tmp_path), "train": "images", "nc": 1, "pixel_range": [0, high]})
        assert same_batches(epochs(dataset, 1, cache="disk")[0], epochs(dataset, 1)[0])


def decodes_by_pass(loader, passes):
    totals = [0]
    for _ in range(passes):
        list(loader)
        totals.append(loader.stats.decodes)
    return np.diff(totals).tolist()


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize(
    ("options", "decodes"),
    [
        ({"epochs": 3}, [40, 0, 0]),
        ({}, [40, 40, 0]),
        ({"epochs": 3, "cache": None}, [40] * 3),
        ({"cache": False}, [40] * 3),
    ],
    ids=str,
)
def test_by_default_a_run_of_several_epochs_is_cached(shapes, options, decodes, processes):
    with lyd.Loader(shapes, 8, 64, processes=processes, **options) as loader:
        assert decodes_by_pass(loader, 3) == decodes
    assert not list(cached())


def test_a_single_pass_keeps_nothing(shapes):
    for loader in (lyd.Loader(shapes, 8, 64), lyd.Loader(shapes, 8, 64, epochs=1)):
        list(loader)
        loader.batch_at(0, 0)
        assert not list(cached())


def test_auto_shares_a_quarter_of_the_memory_keeps_what_fits_and_gives_it_back(
    shapes, shapes_yaml, monkeypatch, recwarn
):
    def kept():
        return sum(entry.size for entry in cached())

    monkeypatch.setattr(memory, "available_memory", lambda: 4 * 400_000)
    train = lyd.Loader(shapes, 8, 96, epochs=9, workers=0)
    other = lyd.Loader(
        lyd.load(shutil.copytree(shapes_yaml.parent, cache_dir("set"))), 8, 96, epochs=9, workers=0
    )
    plain = lyd.Loader(shapes, 8, 96, epochs=9, cache=None)
    assert same_batches([*train, *train], [*plain, *plain])
    list(other), list(other)
    assert 300_000 < kept() < 410_000
    assert 40 < train.stats.decodes < 80 and other.stats.decodes > 75

    monkeypatch.setattr(memory, "available_memory", lambda: 4 * 100_000)
    assert same_batches(list(train), list(plain))
    assert kept() < 110_000 and not recwarn


def test_auto_leaves_images_alone_that_take_no_decoding(tmp_path):
    files = {"images/a.bmp": encode(noise(), "BMP"), "labels/a.txt": "0 0.5 0.5 0.5 0.5"}
    assert decodes_by_pass(lyd.Loader(lyd.load(write(tmp_path, files)), 1, 32, epochs=3), 2) == [1, 1]
