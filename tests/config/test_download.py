import bz2
import gzip
import io
import json
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import time

import pytest

import libreyolo_data as lyd
from libreyolo_data.config import datasets_dir
from libreyolo_data.config.description import BUNDLED
from libreyolo_data.formats import describe

from ..cli.test_cli import run
from ..helpers import encode, flat, noise, write
from .server import serve, zipped

ROW = "0 0.5 0.5 0.5 0.5\n"
SET = {"images/train/a.png": encode(noise(400, 400)), "labels/train/a.txt": ROW}
COMMAND = [sys.executable, "-m", "libreyolo_data.cli", "download"]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("libreyolo_data.config.download.FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve() as server:
        yield server


@pytest.fixture
def source(tmp_path, server):
    server.files["/d"] = zipped(SET)
    return (
        write(
            tmp_path,
            {"d.yaml": {"path": "set", "train": "images/train", "nc": 1, "download": f"{server.url}/d"}},
        )
        / "d.yaml"
    )


def tarred(files, link=False):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            info, data = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            info.size, info.type, info.linkname = (
                (0, tarfile.SYMTYPE, "../..") if link else (len(data), tarfile.REGTYPE, "")
            )
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("wrapper", ["", "anything/"])
def test_an_archive_is_fetched_once_and_a_users_files_stay(server, source, pack, wrapper):
    server.files["/d"] = pack({wrapper + name: content for name, content in SET.items()})
    write(datasets_dir(), {"set/notes.md": "mine", "set/labels/train/a.txt": ROW * 2})
    assert len(lyd.load(source)[0][1]["labels"]) == 2 == len(lyd.load(source)[0][1]["labels"])
    assert len(server.requests) == 1 and (datasets_dir() / "set/notes.md").exists()


def test_a_dropped_connection_resumes_and_a_busy_server_is_retried(server, source):
    server.faults = ["drop", 503, "drop"]
    assert len(lyd.load(source)) == 1
    assert [bool(asked) for _, asked in server.requests] == [False, True, True, True]


def test_a_failure_raises_and_leaves_no_dataset(server, source):
    server.faults = [503] * 9
    with pytest.raises(lyd.DownloadError, match="503"):
        lyd.load(source)
    server.faults, server.files["/d"] = [], b"<html>Sign in</html>"
    with pytest.raises(lyd.DownloadError, match="does not hold images/train"):
        lyd.load(source)
    assert not (datasets_dir() / "set").exists()


def test_a_killed_download_resumes_and_ranks_share_one(server, source):
    server.faults = ["stall"]
    with subprocess.Popen([*COMMAND, source]) as process:
        while not any(part.stat().st_size for part in datasets_dir().rglob("*.part")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert not (datasets_dir() / "set").exists()
    assert [rank.wait(60) for rank in [subprocess.Popen([*COMMAND, source]) for _ in range(3)]] == [0, 0, 0]
    assert [bool(asked) for _, asked in server.requests] == [False, True] and len(lyd.load(source)[0]) == 2


@pytest.mark.parametrize("name", ["../evil", "a/../../evil", "/evil", "..\\evil", "C:/evil", None])
def test_a_member_that_escapes_is_refused(server, source, name):
    server.files["/d"] = zipped(SET | {name: "x"}) if name else tarred({"images": ""}, link=True)
    with pytest.raises(lyd.DownloadError, match="outside|link"):
        lyd.load(source)
    assert not [path for path in datasets_dir().parent.rglob("*") if path.name in ("evil", "a.png")]


def test_what_would_not_fit_the_disk_is_refused(server, source, monkeypatch):
    server.files["/d"] = tarred(SET | {"zeros": bytes(40 << 20)})
    usage = shutil.disk_usage(source.parent)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=90 << 20))
    with pytest.raises(OSError, match="Unpacking d needs 40 MiB"):
        lyd.load(source)
    assert not (datasets_dir() / "set").exists()


def test_a_script_runs_only_when_allowed(server, source, capsys):
    script = f"from ultralytics.utils.downloads import download\ndownload(['{server.url}/d'], dir=Path(yaml['path']))"
    write(source.parent, {"d.yaml": {"path": "set", "train": "images/train", "nc": 1, "download": script}})
    with pytest.warns(lyd.DataWarning, match="allow_download_scripts"), pytest.raises(FileNotFoundError):
        lyd.load(source)
    assert not server.requests
    assert (
        run("download", source, "--allow-download-scripts") == 0 and "no sandbox" in capsys.readouterr().err
    )
    assert len(lyd.load(source)) == 1


def test_thirteen_configs_are_bundled_and_none_has_a_script():
    counts = {
        "coco8": 80,
        "coco128": 80,
        "coco": 80,
        "coco-val-only": 80,
        "coco1000": 80,
        "coco5000": 80,
        "coco-pose": 1,
    }
    counts |= {"coco8-pose": 1, "ade20k": 150, "cityscapes": 19, "cocostuff": 182, "gopro": 1, "sr8": 1}
    assert {path.stem: len(describe(path.stem + ".yml").names) for path in BUNDLED.iterdir()} == counts
    for name in counts:
        download = describe(name).keys.get("download", [])
        assert all(
            url.startswith("http")
            for url in ([download] if isinstance(download, str) else [step["url"] for step in download])
        )
    with pytest.raises(FileNotFoundError):
        describe("typo/coco8.yaml")


def served_locally(name, server, folder):
    """A bundled config with each of its hosts replaced by the loopback server."""
    return (
        write(
            folder,
            {"b.yaml": re.sub(r"https?://\S+/", f"{server.url}/", (BUNDLED / f"{name}.yaml").read_text())},
        )
        / "b.yaml"
    )


def test_the_coco_configs_fetch_only_what_a_split_needs(server, tmp_path):
    image, stems = encode(flat(), "JPEG"), [f"{n:04d}" for n in range(1001)]
    labels = {f"coco/labels/val2017/{stem}.txt": ROW for stem in stems} | {"coco/labels/train2017/t.txt": ROW}
    lists = {
        "coco/val2017.txt": "./images/val2017/0000.jpg",
        "coco/train2017.txt": "./images/train2017/t.jpg",
    }
    server.files = {"/coco2017labels-libreyolo.zip": zipped(labels | lists), "/instances_val2017.json": b"{}"}
    server.files |= {
        "/val2017.zip": zipped({f"val2017/{stem}.jpg": image for stem in stems}),
        "/train2017.zip": zipped({"train2017/t.jpg": image}),
    }
    assert len(lyd.load(served_locally("coco-val-only", server, tmp_path), split="val")) == 1
    assert len(lyd.load(served_locally("coco", server, tmp_path))) == 1
    assert [path for path, _ in server.requests][3:] == ["/train2017.zip"]
    thousand = served_locally("coco1000", server, tmp_path)
    assert [(len(d), d.files[0][-8:]) for d in (lyd.load(thousand, split=s) for s in ("train", "val"))] == [
        (800, "0000.jpg"),
        (200, "0800.jpg"),
    ]
    write(datasets_dir() / "coco5000", SET)  # as LibreYOLO's script leaves it
    assert len(lyd.load(served_locally("coco5000", server, tmp_path))) == 1


def test_coco8_pose_fetches_its_four_images_singly(server, tmp_path):
    people = [
        {
            "image_id": n,
            "category_id": 1,
            "bbox": [1, 1, 9, 9],
            "num_keypoints": n % 2,
            "keypoints": [5, 5, 2 * (n % 2)] * 17,
        }
        for n in range(11, -1, -1)
    ]
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in range(12)]
    text = json.dumps({"images": images, "annotations": people, "categories": [{"id": 1, "name": "person"}]})
    server.files = {f"/train2017/{n}.jpg": encode(flat(), "JPEG") for n in range(12)}
    server.files["/annotations_trainval2017.zip"] = zipped(
        {f"annotations/person_keypoints_{s}2017.json": text for s in ("train", "val")}
    )
    dataset = lyd.load(served_locally("coco8-pose", server, tmp_path))
    assert (dataset.task, dataset.index.ids.tolist(), len(server.requests)) == ("pose", [5, 7, 9, 11], 5)


@pytest.mark.parametrize("name", ["coco8-pose", "coco-pose"])
def test_a_pose_download_does_not_pass_for_libreyolos_own(server, tmp_path, monkeypatch, name):
    utils = pytest.importorskip("libreyolo.data.utils")
    person = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [1, 1, 9, 9],
        "num_keypoints": 17,
        "keypoints": [5, 5, 2] * 17,
    }
    images = [{"id": 1, "file_name": "1.jpg", "width": 64, "height": 48}]
    text = json.dumps(
        {"images": images, "annotations": [person], "categories": [{"id": 1, "name": "person"}]}
    )
    server.files["/annotations_trainval2017.zip"] = zipped(
        {f"annotations/person_keypoints_{split}2017.json": text for split in ("train", "val")}
    )
    server.files["/train2017/1.jpg"] = encode(flat(), "JPEG")
    server.files["/train2017.zip"] = zipped({"train2017/1.jpg": encode(flat(), "JPEG")})
    assert len(lyd.load(served_locally(name, server, tmp_path))) == 1

    scripts = []
    monkeypatch.setattr(utils, "DATASETS_DIR", datasets_dir())
    monkeypatch.setattr(utils, "_execute_download_script", lambda script, *_: scripts.append(script))
    config = utils.load_data_config(f"{name}.yaml", allow_scripts=True)
    assert config["path"] == str(datasets_dir() / name) and len(scripts) == 1


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_tar_cut_short_anywhere_is_refused_and_fetched_again(server, source, compress):
    files = {"images/train/a.png": encode(flat()), "labels/train/a.txt": ROW, "labels/train/b.txt": ROW}
    plain = gzip.decompress(tarred(files))
    with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
        last = archive.getmembers()[-1].offset
    whole = compress(plain)
    cuts = [compress(plain[:end]) for end in (last, last + 100, last + 515)]
    for cut in cuts if compress is bytes else [*cuts, whole[: len(whole) // 2], whole[:-3]]:
        server.files["/d"] = cut
        with pytest.raises(lyd.DownloadError, match="cut short"):
            lyd.load(source)
        assert not (datasets_dir() / "set").exists()
    server.files["/d"] = whole
    assert len(lyd.load(source)) == 1


def test_a_weak_etag_resumes_by_date(server, source):
    server.is_weak = True
    server.faults = ["drop"]
    assert len(lyd.load(source)) == 1
    assert server.statuses == [200, 206]


def test_a_wrapper_is_removed_although_other_files_lie_beside_it(server, source):
    wrapped = {f"any/{name}": content for name, content in SET.items()}
    server.files["/d"] = zipped(wrapped | {"README": "outer", "any/README": "inner", "docs/a.md": ""})
    assert len(lyd.load(source)) == 1
    assert (datasets_dir() / "set/README").read_text() == "inner"


def test_a_compressed_file_that_is_no_archive_is_kept_as_it_is(server, shapes_yaml, tmp_path):
    lyd.convert(shapes_yaml, tmp_path / "records", "tfrecord")
    packed = gzip.compress((tmp_path / "records/train.tfrecord").read_bytes())
    keys = {"path": "set", "train": "train.tfrecord.gz", "download": f"{server.url}/train.tfrecord.gz"}
    server.files["/train.tfrecord.gz"] = packed[:-20]
    with pytest.raises(lyd.DownloadError, match="cut short"):
        lyd.load(keys, "detect")
    server.files["/train.tfrecord.gz"] = packed
    assert len(lyd.load(keys, "detect")) == 40


def test_a_script_is_given_download_without_an_import(server, source):
    script = f"download('{server.url}/d', dir=path)\nassert ASSETS_URL"
    write(source.parent, {"d.yaml": {"path": "set", "train": "images/train", "nc": 1, "download": script}})
    assert len(lyd.load(source, allow_download_scripts=True)) == 1
