"""Each driver that the manual names, against a server on loopback."""

import io
import traceback
import zipfile

import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data import RemoteError
from libreyolo_data.io.routing import admit, store_for
from libreyolo_data.io.stores import Span

from ..helpers import encode
from . import services

COUNT = 10
OFFLINE = {
    "no_proxy": "127.0.0.1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it would ask for the kind of bucket over gRPC
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@pytest.fixture(scope="module", params=["http", "s3", "gs", "az", "hf", "ftp", "sftp"])
def service(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        yield from getattr(services, request.param)(tmp_path_factory.mktemp(request.param))


def square(x):
    """A black image with a white square from (x, 8) to (x + 16, 24). All have one length."""
    pixels = np.zeros((64, 64, 3), np.uint8)
    pixels[8:24, x : x + 16] = 255
    return encode(pixels, "BMP")


def squares(places):
    files = {"data.yaml": b"train: images/train\nnames: [a]\n"}
    for number, x in enumerate(places):
        files[f"images/train/{number}.bmp"] = square(x)
        files[f"labels/train/{number}.txt"] = f"0 {(x + 8) / 64:.6f} 0.25 0.25 0.25\n".encode()
    return files


def packed(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def boxes_on_their_pixels(dataset, workers=0, **options):
    count = 0
    for batch in lyd.Loader(dataset, 1, 64, augment=False, workers=workers, **options):
        x1, y1, x2, y2 = batch.boxes[0].round().int().tolist()
        count += bool(batch.images[0, :, y1:y2, x1:x2].min() > 0.9)
    return count


def opened(service, name):
    """Return a new opening's store, and its path for a file or folder."""
    store = store_for(service.options)
    return store, admit(f"{service.url}/{name}", store)


def test_labels_lie_on_their_pixels_and_each_folder_is_listed_once(service):
    for name, data in squares(range(0, 4 * COUNT, 4)).items():
        service.put(f"set/{name}", data)
    dataset = lyd.load(f"{service.url}/set/data.yaml", storage_options=service.options)
    assert boxes_on_their_pixels(dataset, workers=2, processes=True) == COUNT
    if service.listed is not None:
        assert service.listed.count("set/labels/train") == service.listed.count("set/images/train") == 1


def test_a_zip_opens_and_its_replacement_is_not_served_from_the_cache(service):
    for x in (8, 40):
        service.put("set.zip", packed(squares([x])))
        dataset = lyd.load(f"{service.url}/set.zip", storage_options=service.options)
        assert dataset[0][1]["boxes"].tolist() == [[x, 8, x + 16, 24]]
        assert boxes_on_their_pixels(dataset, cache="disk") == 1


def test_a_missing_file_is_missing(service):
    service.put("some/a.txt", b"a")
    store, folder = opened(service, "some")
    assert not store.exists(f"{folder}/b.txt")
    assert isinstance(*store.read_many([f"{folder}/b.txt"], 99), FileNotFoundError)
    with pytest.raises(lyd.DatasetNotFoundError) as caught:
        lyd.load(f"{service.url}/nothing/data.yaml", storage_options=service.options)
    assert "dummy/" not in "".join(traceback.format_exception_only(caught.value))


def test_parts_of_a_file_can_be_read(service):
    data = np.random.default_rng(0).bytes(300_000)
    service.put("parts/a b.bin", data)
    store, path = opened(service, "parts/a b.bin")
    with store.open(path) as file:
        for start in (200_000, 10, 299_990, 100_000):
            file.seek(start)
            assert file.read(20) == data[start : start + 20]


@pytest.mark.parametrize("name", ["a.txt", "a.bin"])
def test_every_kind_of_read_notices_a_new_upload_of_the_same_size(service, name, monkeypatch):
    monkeypatch.setattr("libreyolo_data.io.remote.web._TICK_SECONDS", 0)
    service.put(f"again/{name}", b"old")
    store, path = opened(service, f"again/{name}")
    store.list(path.rpartition("/")[0])
    old = store.version(path)
    assert version_now(service, f"again/{name}") == old

    service.put(f"again/{name}", b"new")
    assert version_now(service, f"again/{name}") != old
    with pytest.raises(RemoteError, match="has changed"):
        list(store.read_many([path], 99))
    with pytest.raises(RemoteError, match="has changed"), store.open(path) as file:
        file.seek(1)
        file.read(1)
    store.request(iter([Span(path)]))
    with pytest.raises(RemoteError, match="has changed"):
        store.read(path, 99)


def version_now(service, name):
    store, path = opened(service, name)
    return store.version(path)


@pytest.mark.parametrize("service", ["ftp", "sftp"], indirect=True)
def test_a_wrong_password_is_not_tried_again(service):
    with pytest.raises(RemoteError, match="access is denied") as caught:
        lyd.load(service.url.replace("word@", "hunter2@") + "/data.yaml", storage_options=service.options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("service", ["ftp"], indirect=True)
def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(service):
    store, folder = opened(service, "withheld")
    with pytest.raises(RemoteError, match="access is denied"):
        store.list(folder)


def test_openings_from_before_and_after_an_upload_are_not_merged(service):
    for name, data in squares([8]).items():
        service.put(f"twice/{name}", data)
    old = lyd.load(f"{service.url}/twice/data.yaml", storage_options=service.options)
    again = lyd.load(f"{service.url}/twice/data.yaml", storage_options=service.options)
    assert boxes_on_their_pixels(old + again) == 2
    service.put("twice/labels/train/0.txt", b"0 0.5 0.5 0.5 0.5\n")
    new = lyd.load(f"{service.url}/twice/data.yaml", storage_options=service.options)
    with pytest.raises(lyd.ConfigError, match="changed between"):
        new + old
