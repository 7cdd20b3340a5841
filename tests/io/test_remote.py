"""Files in buckets and on web servers. Every server here is on loopback."""

import itertools
import json
import os
import pickle
import sys
import traceback
import uuid

import fsspec
import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data import RemoteError
from libreyolo_data.doctor import diagnose
from libreyolo_data.io.remote import buffer, client, drivers, folders, web
from libreyolo_data.io.remote.s3 import signed_headers
from libreyolo_data.io.remote.store import RemoteStore
from libreyolo_data.io.stores import Span
from libreyolo_data.structures.index import Files

from ..helpers import encode, noise, write
from .delay_proxy import delayed
from .web_server import serving

SECRET = "dummy-secret-4f9a1c"
BYTES = np.random.default_rng(0).bytes(300_000)
ROW = "0 0.5 0.5 0.25 0.25\n"


@pytest.fixture(autouse=True)
def _quick_and_offline(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(client, "PAUSES", (0, 0))


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a.bin").write_bytes(BYTES)
    with serving(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def s3():
    """moto's server behind 30 ms of delay: the proxy, the options for it, and a client that goes round it."""
    boto3 = pytest.importorskip("boto3")
    pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        moto.start()
        port = moto.get_host_and_port()[1]
        keys = {"aws_access_key_id": "dummy-key", "aws_secret_access_key": SECRET}
        direct = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys)
        direct.create_bucket(Bucket="bucket")
        with delayed(port) as proxy:
            yield proxy, {"key": "dummy-key", "secret": SECRET, "endpoint_url": proxy.url}, direct
        moto.stop()


def photos(root, count):
    files = {"data.yaml": {"train": "images/train", "val": "images/train", "names": ["a"]}}
    for number in range(count):
        files[f"images/train/{number:03d}.jpg"] = encode(noise(seed=number), "JPEG")
        files[f"labels/train/{number:03d}.txt"] = ROW
    return write(root, files) / "data.yaml"


def pixels(loader):
    return [batch.images.numpy().tobytes() for batch in loader]


def test_a_bucket_gives_the_batches_of_a_folder_and_a_disk_cache_ends_the_requests(s3, tmp_path):
    proxy, options, direct = s3
    source = photos(tmp_path, 24)
    for path in tmp_path.rglob("*.*"):
        direct.put_object(
            Bucket="bucket", Key=f"set/{path.relative_to(tmp_path).as_posix()}", Body=path.read_bytes()
        )
    dataset = lyd.load("s3://bucket/set/data.yaml", storage_options=options)
    local = lyd.Loader(lyd.load(source), 4, 64, seed=0)
    remote = lyd.Loader(dataset, 4, 64, seed=0, workers=2, processes=True, cache="disk")
    assert pixels(remote) == pixels(local)
    before = proxy.requests.value
    assert pixels(remote) == pixels(local)
    assert len(pixels(lyd.Loader(dataset, 4, 64, cache="disk"))) == 6
    assert proxy.requests.value == before

    written = [path for path in tmp_path.glob("../home*/**/*") if path.is_file()]
    assert written
    assert not any(SECRET.encode() in path.read_bytes() for path in written)
    assert SECRET not in repr([dataset, dataset.index.images.store, remote, remote.state_dict()])


def test_objects_with_any_name_cost_one_request_each_once_listed(s3):
    proxy, options, direct = s3
    names = ["plain", "a b+c%20#?&=.txt", "größe 猫"]
    for name in names:
        direct.put_object(Bucket="bucket", Key=f"odd/{name}", Body=name.encode())
    direct.put_object(Bucket="bucket", Key="odd/", Body=b"")
    store = RemoteStore(options)
    assert store.is_folder("s3://bucket/odd")
    assert store.list("s3://bucket/odd").files == set(names)
    store.read("s3://bucket/odd/plain", 99)
    store = pickle.loads(pickle.dumps(store))
    before = proxy.requests.value
    for name in names:
        path = f"s3://bucket/odd/{name}"
        assert store.is_file(path) and not store.exists(path + "x")
        assert store.size(path) == store.version(path)[0] == len(name.encode())
        assert Files.at([path], store).read(0) == name.encode()
    assert proxy.requests.value - before == len(names)


@pytest.mark.parametrize("fault", [500, 503, 429, "reset", "cut", "stall"])
def test_a_failed_read_is_tried_again_and_then_raises(server, monkeypatch, fault):
    monkeypatch.setattr(drivers, "STALL_SECONDS", 0.2 if fault == "stall" else 20)
    store = RemoteStore({"headers": {"X-Test": str(fault)}})
    url = f"{server.url}/a.bin"
    server.faults["a.bin"] = iter([fault])
    assert store.read(url, 1 << 20) == BYTES
    server.faults["a.bin"] = itertools.repeat(fault)
    with pytest.raises(RemoteError, match="a.bin cannot be read: 3 tries failed"):
        list(store.read_many([url], 1 << 20))


@pytest.mark.parametrize("fault", [500, 403, 404])
@pytest.mark.parametrize("name", ["002.txt", "002.jpg"])
def test_a_file_that_fails_is_neither_background_nor_skipped(server, tmp_path, name, fault):
    photos(tmp_path, 4)
    server.faults[name] = itertools.repeat(fault)
    with pytest.raises(RemoteError, match=name):
        list(lyd.Loader(lyd.load(f"{server.url}/data.yaml", on_error="skip"), 2, 64))


def test_the_error_of_a_worker_process_reaches_the_caller_without_secrets(server, tmp_path):
    photos(tmp_path, 4)
    options = {"headers": {"Authorization": f"Bearer {SECRET}"}}
    dataset = lyd.load(f"{server.url}/data.yaml", storage_options=options, on_error="skip")
    server.faults["002.jpg"] = itertools.repeat(403)
    with pytest.raises(RemoteError, match="002.jpg cannot be read: access is denied") as caught:
        list(lyd.Loader(dataset, 2, 64, workers=1, processes=True))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_secrets_that_a_driver_quotes_are_removed(monkeypatch):
    def fail(*_, **__):
        raise OSError(f"token {SECRET} refused by https://me:password@host/a?sig=signature")

    monkeypatch.setattr(fsspec.get_filesystem_class("memory"), "info", fail)
    with pytest.raises(RemoteError, match="refused by") as caught:
        RemoteStore({"nested": {"token": SECRET}}).is_file("memory://set/a")
    assert caught.value.__context__ is None
    assert not any(word in str(caught.value) for word in (SECRET, "password", "signature"))


def test_a_file_that_has_changed_since_its_listing_raises():
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{url}/shorter": b"1234", f"{url}/longer": b"1234"})
    store = RemoteStore()
    store.list(url)
    fsspec.filesystem("memory").pipe({f"{url}/shorter": b"12", f"{url}/longer": b"123456"})
    for name in ("shorter", "longer"):
        with pytest.raises(RemoteError, match=name):
            store.read(f"{url}/{name}", 99)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_any_seeks_and_reads_give_the_bytes_of_the_file(server, has_ranges):
    server.has_ranges = has_ranges
    rng = np.random.default_rng(1)
    store = RemoteStore()
    url = f"{server.url}/a.bin"
    for start, length in rng.integers(2, 320_000, (20, 2)).tolist():
        if length % 2:
            store.request(iter([Span(url, start, length)]))
        with store.open(url) as file:
            assert file.seek(0, os.SEEK_END) == len(BYTES)
            file.seek(start)
            assert file.read(length) + file.read(10) == BYTES[start : start + length + 10]


def test_the_buffer_gives_the_right_bytes_or_none_as_it_is_overwritten(monkeypatch):
    monkeypatch.setattr(buffer, "CAPACITY", 1000)
    monkeypatch.setattr(buffer, "_SLOTS", 16)
    rng = np.random.default_rng(2)
    small = buffer.buffer_for_forks()
    contents = {key: rng.bytes(rng.integers(1, 400)) for key in range(1, 200)}
    for key, data in contents.items():
        (ticket,) = small.claim([(key, 0, len(data), len(data))])
        small.put(ticket, buffer.Piece(0, data, folders.Entry(len(data))))
        assert small.take(key, 0, len(data)).data == data
        for earlier in range(max(key - 20, 1), key):
            piece = small.take(earlier, 0, 1)
            assert piece is None or piece.data == contents[earlier]
    assert small.claim([(key, 0, 200, 200) for key in (301, 302, 303)])[2] is None


def voc(root, count):
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    files = {"ImageSets/Main/train.txt": "\n".join(map(str, range(count)))}
    for number in range(count):
        files[f"JPEGImages/{number}.jpg"] = encode(noise(seed=number), "JPEG")
        files[f"Annotations/{number}.xml"] = f"<annotation><object><name>a</name>{box}</object></annotation>"
    write(root / "voc", files)
    return "voc"


def coco(root, count):
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)]
    boxes = [{"id": each, "image_id": each, "category_id": 1, "bbox": [2, 2, 9, 9]} for each in range(count)]
    labels = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    files = {f"images/{number}.jpg": encode(noise(seed=number), "JPEG") for number in range(count)}
    config = {"train": "images", "annotations": {"train": "train.json"}}
    write(root, files | {"train.json": json.dumps(labels), "data.yaml": config})
    return "data.yaml"


@pytest.mark.parametrize(("make", "lists"), [(voc, True), (coco, True), (coco, False)])
def test_opening_does_not_wait_for_each_image(server, tmp_path, make, lists):
    name = make(tmp_path, 120)
    server.lists, server.delay = lists, 0.01
    dataset = lyd.load(f"{server.url}/{name}")
    assert np.array_equal(
        dataset.index.objects.values.boxes, lyd.load(tmp_path / name).index.objects.values.boxes
    )
    assert len(dataset) == 120
    assert server.rounds < 90


@pytest.mark.parametrize("job", ["loader", "cached", "convert", "doctor", "loop"])
def test_reading_all_images_does_not_wait_for_each(server, tmp_path, job):
    photos(tmp_path, 120)
    dataset = lyd.load(f"{server.url}/data.yaml")
    server.delay, server.rounds = 0.02, 0
    if job == "convert":
        lyd.convert(dataset, tmp_path / "out", "coco")
    elif job == "loop":
        assert [dataset.index.images.header(row).upright for row in range(120)] == [(64, 48)] * 120
    elif job == "doctor":
        diagnose(dataset)
    else:
        list(lyd.Loader(dataset, 1, 64, workers=0, cache="disk" if job == "cached" else None))
    assert 0 < server.rounds < 50


def test_labels_on_a_server_without_listings_never_become_background(server, tmp_path):
    photos(tmp_path, 3)
    listed = "".join(f"./images/train/{number:03d}.jpg\n" for number in range(3))
    write(tmp_path, {"train.txt": listed, "data.yaml": {"train": "train.txt", "names": ["a"]}})
    server.lists = False
    with pytest.raises(RemoteError, match="labels/train cannot be listed"):
        lyd.load(f"{server.url}/data.yaml")


def test_a_token_in_the_url_goes_with_every_request_and_into_no_message(server, tmp_path):
    photos(tmp_path, 12)
    dataset = lyd.load(f"{server.url}/data.yaml?token={SECRET}")
    assert len(dataset.index.objects.values.labels) == 12
    assert all(path.endswith(f"?token={SECRET}") for path in server.requests)
    server.faults["002.jpg"] = itertools.repeat(500)
    with pytest.raises(RemoteError, match="002.jpg") as caught:
        list(lyd.Loader(dataset, 2, 64))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_folder_of_labels_that_cannot_be_listed_is_not_taken_for_empty(server, tmp_path):
    photos(tmp_path, 2)
    write(tmp_path, {"images/train/more/a.png": noise(), "labels/train/more/a.txt": ROW})
    (tmp_path / "labels/train/empty").mkdir()
    assert len(lyd.load(f"{server.url}/data.yaml").index.objects.values.labels) == 3
    (tmp_path / "labels/train/more/index.html").write_text("Nothing to see")
    with pytest.raises(RemoteError, match="more cannot be listed"):
        lyd.load(f"{server.url}/data.yaml")


@pytest.mark.parametrize("token", [None, "dummy-token"])
def test_requests_are_signed_as_botocore_signs_them(token):
    botocore = pytest.importorskip("botocore.auth")
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import ReadOnlyCredentials

    credentials = ReadOnlyCredentials("dummy-key", SECRET, token)
    host, path = "127.0.0.1:9000", "/bucket/a%20b/c~d.jpg"
    request = AWSRequest("GET", f"http://{host}{path}")
    botocore.S3SigV4Auth(credentials, "s3", "eu-west-1").add_auth(request)
    ours = signed_headers(host, path, "eu-west-1", credentials, request.headers["X-Amz-Date"])
    assert ours == {"host": host} | {name.lower(): value for name, value in request.headers.items()}


def test_what_is_past_a_limit_is_refused(server, monkeypatch):
    url = f"{server.url}/a.bin"
    with pytest.raises(OSError, match="larger than the limit"):
        RemoteStore().read(url, 1000)
    monkeypatch.setattr(folders, "MAX_FOLDER_ENTRIES", 0)
    with pytest.raises(RemoteError, match="more than the limit of 0 entries"):
        RemoteStore().list(server.url)
    monkeypatch.setattr(web, "MAX_BYTES_WITHOUT_RANGES", 1000)
    server.has_ranges = False
    with pytest.raises(RemoteError, match="only whole"):
        RemoteStore().open(url)


@pytest.mark.parametrize(
    ("protocol", "module", "command"),
    [
        ("gs", "gcsfs", "gcsfs"),
        ("az", "adlfs", "adlfs"),
        ("s3", "libreyolo_data.io.remote.s3", r"libreyolo-data\[s3\]"),
    ],
)
def test_a_missing_driver_names_its_install_command(monkeypatch, protocol, module, command):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, protocol, raising=False)
    with pytest.raises(RemoteError, match=f'Run `pip install "{command}"`'):
        RemoteStore({"endpoint_url": "http://127.0.0.1:1"}).is_file(f"{protocol}://bucket/data.yaml")


def test_the_bare_name_of_a_bucket_leads_to_no_other_bucket():
    fsspec.filesystem("memory").pipe("/bucket-of-mine.yaml", b"train: images\nnames: [cone]\n")
    with pytest.raises(lyd.DatasetNotFoundError, match="No dataset at memory://bucket-of-mine"):
        lyd.load("memory://bucket-of-mine")
