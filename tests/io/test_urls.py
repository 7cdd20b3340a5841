"""A URL serves wherever a path does, is shown as it was written, and keeps its secrets."""

import json
import os
import uuid

import fsspec
import pytest

import libreyolo_data as lyd
from libreyolo_data.converting.splitting import write_splits
from libreyolo_data.doctor import diagnose
from libreyolo_data.errors import ConfigError, DatasetNotFoundError, LabelError, shown
from libreyolo_data.formats import describe
from libreyolo_data.io.routing import Access
from libreyolo_data.io.storage import cache_dir
from tests.helpers import write
from tests.io.test_archives import contents, export, zipped
from tests.io.web_server import serving


@pytest.fixture
def bucket():
    url = f"memory://{uuid.uuid4().hex}"
    memory = fsspec.filesystem("memory")
    memory.pipe({f"{url}/set/{name}": data for name, data in export().items()})
    yield url
    memory.rm(url, recursive=True)


@pytest.fixture
def local(tmp_path):
    write(tmp_path / "folder", export())
    return lyd.load(tmp_path / "folder")


def test_a_url_is_a_source(bucket, local):
    for source in (f"{bucket}/set", f"{bucket}/set/", f"{bucket}/set/data.yaml"):
        dataset = lyd.load(source)
        assert contents(dataset) == contents(local)
        assert dataset.files[0] == f"{bucket}/set/train/images/a.jpg"
        assert dataset.source == f"{bucket}/set/data.yaml"


def test_a_yaml_and_its_lists_may_name_urls(tmp_path, bucket, local):
    lines = "\n".join(f"{bucket}/set/train/images/{stem}.jpg" for stem in "abc")
    write(tmp_path, {"list.txt": lines})
    for keys in (
        f"path: {bucket}/set\ntrain: train/images",
        f"train: {bucket}/set/train/images",
        "train: list.txt",
    ):
        write(tmp_path, {"data.yaml": f"{keys}\nnames: [cat, dog]"})
        assert contents(lyd.load(tmp_path / "data.yaml"))[:4] == contents(local)[:4]


def test_a_remote_archive_opens(tmp_path, bucket, local):
    fsspec.filesystem("memory").put(str(zipped(tmp_path / "a.zip", export())), f"{bucket}/a.zip")
    dataset = lyd.load(f"{bucket}/a.zip")
    assert contents(dataset) == contents(local)
    assert dataset.files[0] == f"{bucket}/a.zip/train/images/a.jpg"


def test_errors_name_real_urls(bucket):
    fsspec.filesystem("memory").pipe(f"{bucket}/set/train/labels/a.txt", b"1 0.5 0.5 0.1 0.1\nnonsense\n")
    with pytest.raises(LabelError, match=f" {bucket}/set/train/labels/a.txt:2"):
        lyd.load(f"{bucket}/set", "detect")
    with pytest.raises(DatasetNotFoundError, match=f"No dataset at {bucket}/other"):
        lyd.load(f"{bucket}/other")


def test_the_tools_take_urls(tmp_path, bucket):
    assert lyd.convert(f"{bucket}/set", tmp_path / "coco", "coco").objects == 7
    with pytest.raises(ConfigError, match="local folder"):
        lyd.convert(tmp_path / "coco", f"{bucket}/out", "yolo")
    write_splits([f"{bucket}/set"], tmp_path / "split", val=0.5)
    files = [file for split in ("train", "val") for file in lyd.load(tmp_path / "split", split=split).files]
    assert sorted(map(os.path.basename, files)) == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]

    fsspec.filesystem("memory").pipe(f"{bucket}/set/train/images/a.jpg", b"no image")
    report = json.dumps(diagnose(f"{bucket}/set", progress=False).to_dict())
    assert f"{bucket}/set/train/images/a.jpg" in report
    assert report.count("memory:") == report.count("memory://")


def test_merged_datasets_keep_their_own_options(bucket, local):
    remote = lyd.load(f"{bucket}/set", storage_options={"skip_instance_cache": True})
    assert contents(local + remote)[1] == contents(local)[1] * 2
    with pytest.raises(ConfigError, match="different storage_options"):
        remote + lyd.load(f"{bucket}/set")


def test_a_description_shows_no_secret(bucket):
    url = bucket.replace("://", "://ann:hunter2@")
    config = describe(
        {"train": f"{url}/set/train/images", "names": ["a"]}, storage_options={"key": "hunter3"}
    )
    assert "hunter" not in repr(config) + repr(config.store)


def test_a_secret_goes_only_to_its_own_host():
    access = Access(None)
    assert access.admit("https://ann:p@ss@one.test/set/data.yaml?sig=1") == "https://one.test/set/data.yaml"
    assert access.admit("https://one.test/other/a.jpg?sig=2") == "https://one.test/other/a.jpg"
    assert access.full_url("https://one.test/set/a.jpg") == "https://ann:p@ss@one.test/set/a.jpg?sig=1"
    assert access.full_url("https://one.test/other/a.jpg") == "https://one.test/other/a.jpg?sig=2"
    assert access.full_url("https://two.test/set/a.jpg") == "https://two.test/set/a.jpg"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'https://ann:p@ss@host/a?sig=1&b=2' is gone.", "'https://host/a' is gone."),
        ("s3://KEY:se/cr+et@bucket/a.txt is gone", "s3://bucket/a.txt is gone"),
        (
            "http://host:8000/a@2x.png and zip://c:/a@2x.png",
            "http://host:8000/a@2x.png and zip://c:/a@2x.png",
        ),
        ("ftp://a:/hunter2@host/a and ftp://me@work.test:hun/t@er2@host/a", "ftp://host/a and ftp://host/a"),
        ("http://ann:12/hunter2@host/a and ftp://ann:hun@te/r2@host/a", "http://host/a and ftp://host/a"),
        (
            "(http://host/a b.jpg?name=UTF-8''a&sig=1) or http://host/a?hunter2",
            "(http://host/a b.jpg) or http://host/a",
        ),
        ("Is it hf://datasets/me/set@main/a? Or http://localhost:80/set@v1/a?",) * 2,
        ("See https://token@host/a?key=1.", "See https://host/a."),
        ("abfs://container@account/a and /data/c:/a.jpg", "abfs://container@account/a and /data/c:/a.jpg"),
    ],
)
def test_messages_show_urls_without_secrets(text, expected):
    assert shown(text) == expected


def test_a_signed_url_opens_and_its_token_is_kept_out_of_what_is_written(tmp_path, local):
    zipped(tmp_path / "folder" / "a.zip", export())
    with serving(tmp_path / "folder") as server:
        for name in ("data.yaml", "a.zip"):
            source = f"{server.url}/{name}?token=hunter2"
            dataset = lyd.load(source)
            assert contents(dataset) == contents(local)
            write_splits([source], tmp_path / "out" / name, val=0.5)
            report = diagnose(source, progress=False)
            written = [*(tmp_path / "out").rglob("*.*"), *cache_dir().rglob("source")]
            texts = [path.read_text() for path in written if path.is_file()]
            assert "hunter2" not in repr((dataset.source, dataset.index, report.to_dict(), texts))
