"""What a web server says of versions, waits and encodings, and what a query means."""

import gzip
import itertools
import os
import time
import uuid
from email.utils import formatdate

import fsspec
import pytest

import libreyolo_data as lyd
from libreyolo_data import RemoteError
from libreyolo_data.errors import ConfigError
from libreyolo_data.io.remote import client, web
from libreyolo_data.io.remote.store import RemoteStore
from libreyolo_data.io.routing import admit, store_for
from libreyolo_data.structures.index import Files

from ..helpers import needs_any_name, write
from .test_services import boxes_on_their_pixels, packed, square, squares
from .web_server import Answer, serving

OLD = formatdate(1_700_000_000, usegmt=True)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(client, "PAUSES", (0, 0))
    monkeypatch.setattr(web, "_TICK_SECONDS", 0)
    with serving(write(tmp_path, {"a.bin": b"old"})) as running:
        running.file = f"{running.url}/a.bin"
        yield running


@pytest.mark.parametrize(
    ("headers", "is_sure"),
    [
        ({}, False),
        ({"ETag": '"1"'}, True),
        ({"ETag": 'W/"1"'}, False),
        ({"Last-Modified": OLD}, True),
        ({"Last-Modified": "now"}, False),
        ({"Last-Modified": "now", "ETag": '"1"'}, False),
    ],
)
def test_only_a_sure_version_outlives_its_opening(server, headers, is_sure):
    now = formatdate(time.time() + 1, usegmt=True)
    server.validators = lambda *_: {name: now if value == "now" else value for name, value in headers.items()}
    store = RemoteStore()
    assert store.version(server.file) == store.version(server.file)
    assert (RemoteStore().version(server.file) == store.version(server.file)) == is_sure


def test_a_time_in_whole_seconds_is_sure_only_once_it_is_long_past(tmp_path):
    path = write(tmp_path, {"a.bin": b"old"}) / "a.bin"
    for age, is_sure in ((5, False), (500, True)):
        os.utime(path, (int(time.time()) - age,) * 2)
        assert (RemoteStore().version(path.as_uri()) == RemoteStore().version(path.as_uri())) == is_sure


def test_whatever_may_choose_a_file_is_part_of_its_version(server):
    server.validators = lambda *_: {"ETag": '"1"', "Last-Modified": OLD}
    urls = [server.file, f"{server.file}?a=1", f"{server.file}?a=2", server.file.replace("://", "://ann:1@")]
    versions = {RemoteStore().version(url) for url in urls}
    versions.add(RemoteStore({"params": {"a": "1"}}).version(server.file))
    assert len(versions) == 5


def test_a_file_of_an_index_page_is_held_to_its_first_read(server, tmp_path):
    server.validators = lambda _, path: {"ETag": f'"{path.read_text()}"'}
    store = RemoteStore()
    store.list(server.url)
    assert store.read(server.file, 99) == b"old"
    old = store.version(server.file)
    assert len(server.requests) == 2
    (tmp_path / "a.bin").write_bytes(b"new")
    with pytest.raises(RemoteError, match="a.bin has changed"):
        store.read(server.file, 99)
    assert store.version(server.file) == old


@pytest.mark.parametrize(
    ("validators", "requests"),
    [
        pytest.param(lambda method, _: {"ETag": '"1"' if method == "HEAD" else 'W/"1"'}, 1, id="weakened"),
        pytest.param(lambda _, count: {"ETag": f'"{count}"', "Last-Modified": OLD}, 1, id="tag-of-each-node"),
        pytest.param(lambda method, _: {"ETag": f'"{method}"'}, 2, id="tag-of-each-method"),
        pytest.param(lambda _, count: {"ETag": f'"{count}"'}, 1, id="tag-of-each-answer"),
        pytest.param(
            lambda _, count: {"Last-Modified": formatdate(time.time() + count)}, 1, id="moving-date"
        ),
    ],
)
def test_a_server_whose_validators_vary_is_not_refused(server, validators, requests):
    counts = itertools.count()
    server.validators = lambda method, _: validators(method, next(counts))
    store = RemoteStore()
    store.version(server.file)
    assert store.read(server.file, 99) == b"old"
    server.requests.clear()
    assert store.read(server.file, 99) == b"old"
    assert len(server.requests) == requests


@pytest.mark.parametrize("is_redirected", [False, True])
@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/%61.bin?type=a%2Fb&name=UTF-8%27%27a&sig=%7e+[1]",) * 2,
        ("/a.bin?name=größe 1", "/a.bin?name=gr%C3%B6%C3%9Fe%201"),
    ],
)
def test_a_url_is_sent_as_it_was_written(server, written, sent, is_redirected):
    location = written.encode().decode("latin-1")
    server.faults["moved"] = itertools.repeat(Answer(302, {"Location": location}))
    assert RemoteStore().read(server.url + ("/moved" if is_redirected else written), 99) == b"old"
    assert server.requests[-1] == sent


def test_a_signature_need_only_be_good_for_its_archive(server, tmp_path):
    write(tmp_path, {"set.zip": packed(squares([8]))})
    assert len(lyd.load(f"{server.url}/set.zip?sig=1")) == 1
    assert set(server.requests) == {"/set.zip?sig=1"}


@pytest.mark.parametrize(
    "name", ["100%.bin", "a#b [1]+größe.bin", pytest.param("a%20b?.bin", marks=needs_any_name)]
)
def test_a_listed_name_may_hold_the_characters_of_a_url(server, tmp_path, name):
    write(tmp_path, {f"odd/{name}": b"odd"})
    store = RemoteStore()
    (listed,) = store.list(f"{server.url}/odd").files
    assert store.read(f"{server.url}/odd/{listed}", 99) == b"odd"


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry-After": "1"}),
        (429, {"RateLimit": '"resolvers";r=0;t=1'}),
        (503, {"Retry-After": "in two seconds"}),
    ],
)
def test_a_server_is_left_alone_for_as_long_as_it_asks(server, status, headers):
    start = time.monotonic()
    if status == 503:
        headers = {"Retry-After": formatdate(int(time.time()) + 2, usegmt=True)}
    server.faults["a.bin"] = iter([Answer(status, headers)])
    assert RemoteStore().read(server.file, 99) == b"old"
    assert time.monotonic() - start >= 1
    server.faults["a.bin"] = iter([Answer(status, {"Retry-After": "3600"})])
    with pytest.raises(RemoteError, match="wait of 3,600 seconds, which is past the limit of 300"):
        RemoteStore().read(server.file, 99)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_file_that_is_stored_compressed_is_read_decoded(server, tmp_path, has_ranges):
    data = os.urandom(100_000).hex().encode()
    stored = gzip.compress(data)
    write(tmp_path, {"a.json": stored, "a.tar.gz": stored})
    server.has_ranges = has_ranges
    server.validators = lambda *_: {"Content-Encoding": "gzip"}
    store, url = RemoteStore(), f"{server.url}/a.json"
    assert store.size(url) == len(data)
    assert store.read(url, 1 << 20) == RemoteStore().read(url, 1 << 20) == data
    with store.open(url) as file:
        file.seek(150_000)
        assert file.read(10) == data[150_000:150_010]
    assert store.read(f"{server.url}/a.tar.gz", 1 << 20) == stored


def test_a_driver_that_lists_a_folder_to_open_a_file_lists_it_once(monkeypatch):
    listed = []

    class Listing(fsspec.AbstractFileSystem):
        protocol = "listing"

        def ls(self, path, detail=True):
            if path not in self.dircache:
                listed.append(path)
                time.sleep(0.02)
                self.dircache[path] = [{"name": f"set/{n}", "type": "file", "size": 1} for n in range(40)]
            return self.dircache[path]

        def cat_file(self, path):
            return b"a"

    monkeypatch.setitem(fsspec.get_filesystem_class.__globals__["_registry"], "listing", Listing)
    paths = [f"listing://set/{number}" for number in range(40)]
    assert list(RemoteStore({"name": uuid.uuid4().hex}).read_many(paths, 9)) == [b"a"] * 40
    assert listed == ["set"]


def as_archive(url, query, _):
    return lyd.load(f"{url}/set.zip{query}")


def as_folder(url, query, _):
    return lyd.load(f"{url}/data.yaml{query}")


def as_records(url, query, x, name="0.bmp"):
    image = f"{url}/images/train/{name}{query}"
    return lyd.from_records([{"image": image, "boxes": [[x, 8, x + 16, 24]], "labels": ["a"]}])


@pytest.fixture
def projects(server, tmp_path):
    """The server, with a square at 8 for no query and for project 1, and at 40 for project 2."""
    for folder, x in ((".", 8), ("1", 8), ("2", 40)):
        files = squares([x]) | {"set.zip": packed(squares([x]))}
        write(tmp_path / folder, files)
    return server.url


@pytest.mark.parametrize("open_one", [as_archive, as_folder, as_records])
@pytest.mark.parametrize("query", ["?project=1", ""])
def test_datasets_that_differ_only_in_their_query_are_not_merged(projects, open_one, query):
    first, second = open_one(projects, query, 8), open_one(projects, "?project=2", 40)
    for one, other in ((first, second), (second, first)):
        with pytest.raises(ConfigError, match="different logins or queries") as caught:
            one + other
        assert "project" not in str(caught.value)


@pytest.mark.parametrize("open_one", [as_archive, as_records])
def test_datasets_that_differ_only_in_their_login_are_not_merged(projects, open_one):
    first, second = (open_one(projects.replace("://", f"://{name}:1@"), "", 8) for name in ("ann", "bob"))
    with pytest.raises(ConfigError, match="different logins or queries"):
        first + second


@pytest.mark.parametrize("open_one", [as_archive, as_records])
@pytest.mark.parametrize("signature", ["?X-Amz-Date={0}&X-Amz-Signature={0}", "?sv=1&se={0}&sig={0}"])
def test_one_file_with_two_signatures_is_merged(projects, open_one, signature):
    first, second = (open_one(projects, signature.format(number), 8) for number in (1, 2))
    assert boxes_on_their_pixels(first + second) == 2


def test_other_files_of_one_server_are_merged_and_keep_their_own_queries(projects, tmp_path):
    write(tmp_path, {"2/images/train/1.bmp": square(40), "2/other.zip": packed(squares([40]))})
    records = as_records(projects, "?project=1", 8) + as_records(projects, "?project=2", 40, "1.bmp")
    archives = as_archive(projects, "", 8) + lyd.load(f"{projects}/other.zip?project=2")
    assert boxes_on_their_pixels(records + archives) == 4


def test_an_archive_that_has_changed_between_two_openings_is_not_merged(projects, tmp_path):
    os.utime(tmp_path / "set.zip", (1_700_000_000,) * 2)
    first = as_archive(projects, "", 8)
    (tmp_path / "set.zip").write_bytes(packed(squares([40])))
    with pytest.raises(ConfigError, match="changed between the openings"):
        first + as_archive(projects, "", 40)


def test_a_sample_is_known_by_its_query_and_not_by_the_link_that_leads_to_it(tmp_path):
    def identity(place):
        store = store_for()
        return Files.at([admit(str(place), store)], store).identity(0)

    assert identity("http://127.0.0.1/a.png?project=1") != identity("http://127.0.0.1/a.png?project=2")
    signed = "http://127.0.0.1/a.png?X-Amz-Signature="
    assert identity(f"{signed}1") == identity(f"{signed}2")
    (tmp_path / "real").mkdir()
    if os.name == "posix":
        (tmp_path / "link").symlink_to(tmp_path / "real")
        assert identity(tmp_path / "link/a.png") == identity(tmp_path / "real/a.png")
