"""An archive reads as the folder that was packed into it, or is refused."""

import gc
import gzip
import io
import os
import pickle
import random
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import libreyolo_data as lyd
from libreyolo_data.converting.splitting import write_splits
from libreyolo_data.doctor import diagnose
from libreyolo_data.errors import ArchiveError, DataWarning, ImageError, LabelError
from libreyolo_data.io.archives import members
from libreyolo_data.io.cache import COPIES, cached
from libreyolo_data.io.routing import store_for
from libreyolo_data.io.storage import cache_dir
from tests.cli.test_cli import run
from tests.helpers import encode, noise, shared, write

from ..helpers import native

YAML = b"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat, dog]\n"
ROW = b"1 0.5 0.5 0.25 0.5\n"


def export():
    """The files of a small dataset, laid out as Roboflow does."""
    files = {"data.yaml": YAML, "README.roboflow.txt": b"Exported."}
    for seed, (split, stem) in enumerate([("train", "a"), ("train", "b"), ("train", "c"), ("valid", "d")]):
        files[f"{split}/images/{stem}.jpg"] = encode(noise(seed=seed), "JPEG")
        files[f"{split}/labels/{stem}.txt"] = ROW * (stem != "c") + b"0 0.2 0.2 0.1 0.%d\n" % (seed + 1)
    return files


def zipped(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, data)
    return path


def tarred(path, files, compression="", format=tarfile.PAX_FORMAT, links=()):
    with tarfile.open(path, f"w:{compression}", format=format) as archive:
        for name, data in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            member.mtime = 1.5  # pax gives this a header of its own
            archive.addfile(member, io.BytesIO(data))
        for name, kind, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return path


def renamed(files, rename):
    return {rename(name): data for name, data in files.items()}


def with_mac_files(files):
    forks = {f"__MACOSX/set/{os.path.dirname(name)}/._{os.path.basename(name)}": b"fork" for name in files}
    return renamed(files, "set/{}".format) | forks | {".DS_Store": b"", "set/train/images/._a.jpg": b"fork"}


PACKINGS = {
    "stored.zip": zipped,
    "deflated.ZIP": lambda path, files: zipped(path, files, zipfile.ZIP_DEFLATED),
    "bzip2.zip": lambda path, files: zipped(path, files, zipfile.ZIP_BZIP2),
    "lzma.zip": lambda path, files: zipped(path, files, zipfile.ZIP_LZMA),
    "mac.zip": lambda path, files: zipped(path, with_mac_files(files)),
    "windows.zip": lambda path, files: zipped(path, renamed(files, lambda name: name.replace("/", "\\"))),
    "dotted.tar": lambda path, files: tarred(path, renamed(files, "./{}".format)),
    "gnu.tar": lambda path, files: tarred(
        path, renamed(files, ("é" * 90 + "/{}").format), "", tarfile.GNU_FORMAT
    ),
    "ustar.tar": lambda path, files: tarred(
        path, renamed(files, ("x" * 99 + "/{}").format), "", tarfile.USTAR_FORMAT
    ),
    "pax.tar.gz": lambda path, files: tarred(path, renamed(files, ("é" * 90 + "/{}").format), "gz"),
    "set.tar.bz2": lambda path, files: tarred(path, files, "bz2"),
    "set.tar.xz": lambda path, files: tarred(path, files, "xz"),
}


def contents(dataset):
    index = dataset.index
    images = [index.images.read(row) for row in range(len(index))]
    objects = index.objects.values
    problems = [problem.kind for problem in dataset.problems]
    return dataset.names, images, objects.labels.tolist(), objects.boxes.tolist(), problems


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "folder", export())
    return tmp_path / "folder"


@pytest.mark.parametrize("name", PACKINGS)
def test_an_archive_reads_as_its_folder(tmp_path, folder, name):
    archive = PACKINGS[name](tmp_path / name, export())
    for split in ("train", "val"):
        assert contents(lyd.load(archive, split=split)) == contents(lyd.load(folder, split=split))
    is_compressed_tar = ".tar." in name
    assert [entry.source for entry in cached()] == [str(archive)] * is_compressed_tar


@pytest.mark.parametrize(
    "name", ["roboflow-chess", "roboflow-chess-coco", "voc-bccd", "tfrecord-raccoon", "cvat-yolo"]
)
@pytest.mark.filterwarnings("ignore::libreyolo_data.errors.DataWarning")
def test_real_exports_read_as_their_folders(tmp_path, name):
    source = shared("data", name)
    archive = shutil.make_archive(str(tmp_path / name), "zip", source)
    assert contents(lyd.load(archive, "detect")) == contents(lyd.load(source, "detect"))


def test_zip64_is_read(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    archive = zipped(tmp_path / "a.zip", export())
    assert b"PK\x06\x06" in archive.read_bytes()
    assert contents(lyd.load(archive)) == contents(lyd.load(folder))


def test_names_in_the_dos_code_page_are_read(tmp_path):
    archive = zipped(tmp_path / "a.zip", {"cafX.txt": b"1"})
    archive.write_bytes(archive.read_bytes().replace(b"cafX", "café".encode("cp437")))
    assert store_for().list(str(archive)).files == {"café.txt"}


def test_a_yaml_may_name_paths_and_patterns_in_archives(tmp_path, folder):
    zipped(tmp_path / "set[1].zip", with_mac_files(export()))
    text = "train: set[1].zip/set/**/images/*.jpg\nval: set[1].zip/set/valid/images\nnames: [cat, dog]\n"
    write(tmp_path, {"outer.yaml": text})
    assert contents(lyd.load(tmp_path / "outer.yaml", split="val")) == contents(lyd.load(folder, split="val"))
    names = [os.path.basename(file) for file in lyd.load(tmp_path / "outer.yaml").files]
    assert names == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]


def test_a_packed_yaml_means_the_files_beside_it(tmp_path, folder):
    text = f"path: {folder}\ntrain: train/images\nnames: [cat, dog]\ndownload: print(1)\n"
    archive = zipped(tmp_path / "a.zip", export() | {"data.yaml": text})
    assert lyd.load(archive).files[0] == native(f"{archive}/train/images/a.jpg")


def test_a_folder_may_be_named_like_an_archive(tmp_path, folder):
    assert len(lyd.load(folder.rename(tmp_path / "export.zip"))) == 3


@pytest.mark.parametrize("processes", [False, True])
def test_the_loader_gives_the_batches_of_the_folder(tmp_path, folder, processes):
    archive = zipped(tmp_path / "a.zip", export(), zipfile.ZIP_DEFLATED)
    with lyd.Loader(lyd.load(archive), 2, 32, workers=1, processes=processes) as loader:
        found = [(batch.images.tolist(), batch.boxes.tolist()) for batch in loader]
    expected = lyd.Loader(lyd.load(folder), 2, 32, workers=0)
    assert found == [(batch.images.tolist(), batch.boxes.tolist()) for batch in expected]


def test_an_archive_is_converted_split_and_checked(tmp_path, folder):
    archive = zipped(tmp_path / "a.zip", export())
    assert lyd.convert(archive, tmp_path / "coco", "coco").objects == 7
    write_splits([archive], tmp_path / "split", val=0.5)
    parts = [lyd.load(tmp_path / "split", split=split) for split in ("train", "val")]
    assert sorted(os.path.basename(file) for part in parts for file in part.files) == [
        f"{x}.jpg" for x in "abcd"
    ]
    found = [
        [each.check_id for each in diagnose(source, progress=False).findings] for source in (archive, folder)
    ]
    assert found[0] == found[1]


def test_merged_datasets_keep_their_files(tmp_path, folder):
    sources = [folder, zipped(tmp_path / "a.zip", export()), tarred(tmp_path / "a.tgz", export(), "gz")]
    merged = pickle.loads(pickle.dumps(lyd.merge(*map(lyd.load, sources))))
    assert contents(merged)[1] == contents(lyd.load(folder))[1] * 3


def test_a_label_with_no_image_is_reported(tmp_path):
    archive = zipped(tmp_path / "a.zip", export() | {"train/labels/gone.txt": ROW})
    with pytest.warns(DataWarning):
        problems = lyd.load(archive).problems
    assert native(f"{archive}/train/labels/gone.txt") in str(problems[0])


def test_a_damaged_label_never_becomes_background(tmp_path):
    archive = zipped(tmp_path / "a.zip", export())
    archive.write_bytes(archive.read_bytes().replace(b"0 0.2 0.2 0.1 0.3\n", b" " * 18))
    with pytest.raises(LabelError, match=r"c\.txt.*checksum"):
        lyd.load(archive)
    with pytest.warns(DataWarning):
        assert [os.path.basename(file) for file in lyd.load(archive, on_error="skip").files] == [
            "a.jpg",
            "b.jpg",
        ]


def test_a_damaged_image_raises(tmp_path):
    archive = zipped(tmp_path / "a.zip", export())
    archive.write_bytes(archive.read_bytes().replace(b"JFIF", b"JFIX", 1))
    with pytest.raises(ImageError, match=r"a\.jpg.*checksum"):
        lyd.load(archive)[0]


def replace_in_secret(archive, pack):
    """Move one label, and keep the archive's size, time and inode."""
    before = archive.stat()
    time.sleep(0.02)  # the system's clock for files is coarse
    pack(archive, export() | {"train/labels/a.txt": export()["train/labels/a.txt"].replace(b"0.5", b"0.4")})
    os.utime(archive, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert archive.stat().st_size == before.st_size


@pytest.mark.parametrize("name", ["stored.zip", "dotted.tar"])
def test_a_replaced_archive_is_an_error_that_skipping_does_not_hide(tmp_path, folder, name):
    archive = PACKINGS[name](tmp_path / name, export())
    old = lyd.load(archive, on_error="skip") + lyd.load(folder, on_error="skip")
    replace_in_secret(archive, PACKINGS[name])
    assert contents(lyd.load(archive))[3] != contents(lyd.load(folder))[3]
    with pytest.raises(ArchiveError, match="has changed"):
        old[0]
    with pytest.raises(ArchiveError, match="has changed"):
        list(lyd.Loader(old, 2, 32, workers=1))
    with pytest.raises(lyd.ConfigError, match="changed between"):
        old + lyd.load(archive)


@pytest.mark.parametrize("name", ["stored.zip", "dotted.tar"])
def test_linking_or_touching_an_archive_is_no_change(tmp_path, folder, name):
    archive = PACKINGS[name](tmp_path / name, export())
    dataset = lyd.load(archive)
    os.link(archive, tmp_path / "backup")
    os.utime(archive, (10**9, 10**9))
    assert contents(dataset) == contents(lyd.load(folder))


def with_records(path, files):
    """Write a TFRecord of the same dataset."""
    scratch = Path(tempfile.mkdtemp(dir=path.parent))
    lyd.convert(write(scratch / "yolo", files), scratch / "records", "tfrecord")
    (record,) = (scratch / "records").glob("train*.tfrecord*")
    path.write_bytes(gzip.compress(record.read_bytes()) if path.suffix == ".gz" else record.read_bytes())
    return path


def test_a_tfrecord_may_be_touched_but_not_replaced(tmp_path):
    source = with_records(tmp_path / "train.tfrecord", export())
    dataset = lyd.load(source, on_error="skip")
    expected = contents(dataset)
    os.utime(source, (10**9, 10**9))
    assert contents(dataset) == expected
    replace_in_secret(source, with_records)
    with pytest.raises(ArchiveError, match="has changed"):
        list(lyd.Loader(dataset, 2, 32, workers=0))


def test_an_xz_stream_may_be_padded(tmp_path, folder):
    archive = tarred(tmp_path / "a.tar.xz", export(), "xz")
    archive.write_bytes(archive.read_bytes() + bytes(4096))
    assert contents(lyd.load(archive)) == contents(lyd.load(folder))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs GNU tar")
@pytest.mark.parametrize("option", ["--format=v7", "--label=backup", "--listed-incremental=../snapshot"])
def test_rarer_tars_of_gnu_tar_are_read(tmp_path, folder, option):
    subprocess.run(["tar", "-cf", "../a.tar", option, "."], cwd=folder, check=True)
    assert contents(lyd.load(tmp_path / "a.tar")) == contents(lyd.load(folder))


COPIED = {"set.tar.xz": PACKINGS["set.tar.xz"], "train.tfrecord.gz": with_records}


@pytest.mark.parametrize("name", COPIED)
def test_a_copy_stays_while_it_is_used_and_no_longer(tmp_path, name):
    source = COPIED[name](tmp_path / name, export())
    old = pickle.loads(pickle.dumps(lyd.load(source)))
    expected = contents(old)
    gc.collect()
    COPIED[name](source, export() | {"train/labels/a.txt": ROW * 50})
    assert len(lyd.load(source).index.objects[0]) == 50
    gc.collect()
    assert run("cache", "--clear") == 0
    assert contents(old) == expected and len(list(cached())) == 1
    del old
    gc.collect()
    assert run("cache", "--clear") == 0 and not list(cached())


@pytest.mark.parametrize("name", COPIED)
def test_a_lost_copy_is_an_error_that_skipping_does_not_hide(tmp_path, name):
    dataset = lyd.load(COPIED[name](tmp_path / name, export()), on_error="skip")
    shutil.rmtree(cache_dir(COPIES))
    with pytest.raises(ArchiveError, match="deleted from the cache"):
        list(lyd.Loader(dataset, 2, 32, workers=0))


def test_a_name_is_taken_from_its_unicode_path_field_unless_that_is_stale(tmp_path):
    def member(plain, summed, real):
        info = zipfile.ZipInfo(plain)
        body = struct.pack("<BL", 1, zlib.crc32(summed)) + real.encode()
        info.extra = struct.pack("<2H", 0x7075, len(body)) + body
        return info, b"1"

    archive = zipped(
        tmp_path / "a.zip", [member("_.txt", b"_.txt", "猫.txt"), member("b.txt", b"_", "狗.txt")]
    )
    assert store_for().list(str(archive)).files == {"猫.txt", "b.txt"}


def test_a_zip_whose_count_has_overflowed_is_read(tmp_path):
    # macOS writes no zip64 record, and counts modulo 65,536.
    archive = zipped(tmp_path / "a.zip", export())
    data = archive.read_bytes()
    archive.write_bytes(data[:-14] + struct.pack("<2H", 2, 2) + data[-10:])
    assert len(store_for().match(f"{archive}/**")) == len(export())


@pytest.mark.parametrize("fills_record", [True, False])
def test_a_tar_whose_tail_was_never_written_is_refused(tmp_path, fills_record):
    files = {f"{name}.txt": ROW * 9 for name in "abc"}
    data = tarred(tmp_path / "a.tar", files, format=tarfile.USTAR_FORMAT).read_bytes()
    size = len(data) if fills_record else 8 * 512
    within_files = [512, 600, 1536, 1600, 2560, 2600]
    for written in within_files if fills_record else [*within_files, 1024, 2048]:
        write(tmp_path, {f"{written}.tar": data[:written].ljust(size, b"\0")})
        with pytest.raises(ArchiveError, match="cut short"):
            store_for().list(str(tmp_path / f"{written}.tar"))
    write(tmp_path, {"whole.tar": data[:size]})
    assert store_for().list(str(tmp_path / "whole.tar")).files == set(files)


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../a.txt", "a/../../a.txt", "/etc/a.txt", "C:\\a.txt", "..\\a.txt"])
def test_names_that_leave_the_archive_are_refused(tmp_path, pack, name):
    with pytest.raises(ArchiveError, match="outside the archive"):
        lyd.load(pack(tmp_path / "a.zip", export() | {name: b""}))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_repeated_name_is_refused_in_a_zip_and_is_an_update_in_a_tar(tmp_path):
    files = [("a.txt", b"old"), ("a.txt", b"new")]
    with pytest.raises(ArchiveError, match="two different files called 'a.txt'"):
        lyd.load(zipped(tmp_path / "a.zip", files))
    assert store_for().read(native(f"{tarred(tmp_path / 'a.tar', files)}/a.txt"), 10) == b"new"


def test_links_lead_only_to_files_in_the_archive(tmp_path):
    links = [("b/soft", tarfile.SYMTYPE, "../a/file"), ("b/hard", tarfile.LNKTYPE, "a/file")]
    archive = tarred(tmp_path / "a.tar", {"a/file": b"data"}, links=links)
    paths = [native(f"{archive}/{name}") for name, _, _ in links]
    assert list(store_for().read_many(paths, 10)) == [b"data"] * 2
    write(tmp_path, {"outside.txt": "1"})
    for target in (str(tmp_path / "outside.txt"), "../outside.txt", "link"):
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        with pytest.raises(ArchiveError, match="is a link"):
            lyd.load(zipped(tmp_path / "a.zip", [(link, target)]))


def test_archives_past_a_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "FREE_BYTES", 1 << 20)
    zeros = {"a.jpg": bytes(2 << 20)}
    for bomb in (
        zipped(tmp_path / "a.zip", zeros, zipfile.ZIP_DEFLATED),
        tarred(tmp_path / "a.tgz", zeros, "gz"),
    ):
        with pytest.raises(ArchiveError, match="200 times its size"):
            lyd.load(bomb)
    assert not any(entry.size > 1000 for entry in cached())
    with pytest.raises(ArchiveError, match="64 folders"):
        lyd.load(zipped(tmp_path / "deep.zip", {"a/" * 1500 + "a.jpg": b""}))
    monkeypatch.setattr(members, "MAX_MEMBERS", 5)
    for pack in (zipped, tarred):
        with pytest.raises(ArchiveError, match="limit of 5 files"):
            lyd.load(pack(tmp_path / "many.zip", export()))


def test_encrypted_overlapping_and_foreign_files_are_refused(tmp_path):
    data = zipped(tmp_path / "a.zip", export()).read_bytes()
    entry = data.index(b"PK\x01\x02")
    cases = {
        "encrypted": data[: entry + 8] + b"\1" + data[entry + 9 :],
        "overlap": data[: entry + 20] + struct.pack("<L", entry) + data[entry + 24 :],
        "cut short": data[:-30],
        "no zip or tar": b"<html>Please sign in</html>",
        "cannot be decompressed": gzip.compress(data)[:-30],
    }
    for number, (message, content) in enumerate(cases.items()):
        write(tmp_path, {f"{number}.zip": content})
        with pytest.raises(ArchiveError, match=message):
            lyd.load(tmp_path / f"{number}.zip")


def test_a_tar_that_is_cut_anywhere_is_refused(tmp_path):
    data = tarred(tmp_path / "a.tar", {"a": b"1" * 700, "b": b"2"}).read_bytes()
    for length in range(300, 6 * 512, 106):
        write(tmp_path, {f"{length}.tar": data[:length]})
        with pytest.raises(ArchiveError, match="cut short"):
            store_for().list(str(tmp_path / f"{length}.tar"))


def test_a_changed_byte_never_changes_what_a_zip_gives(tmp_path):
    files = {"a/one.txt": ROW * 9, "a/two.txt": b"0" + ROW}
    data = zipped(tmp_path / "a.zip", files, zipfile.ZIP_DEFLATED).read_bytes()
    rng = random.Random(0)
    for at in range(len(data)):
        path = tmp_path / f"{at}.zip"
        path.write_bytes(data[:at] + bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :])
        try:
            store = store_for()
            found = [store.read(file, 1000) for file in store.match(f"{path}/**")]
        except OSError:
            continue
        assert sorted(found) == sorted(files.values())


@pytest.mark.parametrize("name", ["stored.zip", "deflated.ZIP", "dotted.tar"])
def test_threads_read_parts_of_a_large_member(tmp_path, name):
    data = random.Random(0).randbytes(1_200_000)
    path = f"{PACKINGS[name](tmp_path / name, {'a.txt': b'1', 'b.tfrecord': data, 'c.txt': b'2'})}/b.tfrecord"
    store = store_for()

    def part(offset):
        with store.open(path) as file:
            file.seek(offset)
            return file.read(5000)

    offsets = range(0, len(data), 99_900)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(part, offsets)) == [data[offset : offset + 5000] for offset in offsets]
